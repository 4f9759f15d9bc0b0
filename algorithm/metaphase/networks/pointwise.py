"""A CycleGAN generator that sees one colour at a time, so it cannot redraw a shape."""

import torch
from torch import Tensor, nn

from metaphase.mitosis.normalise import BAND_EDGES


class PointwiseGenerator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        statistics = 3 * (len(BAND_EDGES) - 1)
        self.condition = nn.Sequential(
            nn.Linear(statistics, 4 * width), nn.SiLU(), nn.Linear(4 * width, 4 * width), nn.SiLU()
        )
        self.modulation = nn.Linear(4 * width, 2 * width)
        self.affine = nn.Linear(4 * width, 12)
        self.expand = nn.Linear(3, width)
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.project = nn.Linear(width, 3)
        for parameter in (*self.affine.parameters(), *self.project.parameters()):
            nn.init.zeros_(parameter)  # starts as the identity

    def forward(self, colours: Tensor, statistics: Tensor) -> Tensor:
        """Map `colours` (N × pixels × RGB, 0 to 1) of images with `statistics` (N × bands·3)."""
        style = self.condition((statistics - 0.5) * 4)
        gain, bias = self.modulation(style)[:, None].chunk(2, dim=2)
        affine = self.affine(style).reshape(-1, 4, 3)
        centred = colours - 0.5
        curved = self.project(self.mix(self.expand(centred * 4) * (1 + gain) + bias))
        return colours + torch.bmm(centred, affine[:, :3]) + affine[:, 3:] + curved / 4
