"""Convolutional CycleGAN generators. Planes run from -1 to 1."""

from torch import Tensor, nn
from torch.nn.functional import interpolate


class ResidualGenerator(nn.Module):
    """Adds a correction to its input, so it starts as the identity.

    It has no normalisation layers, so a pixel's colour does not depend on the tile that it is in.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.fine = _activated(3, width)
        self.middle = _activated(width, 2 * width, stride=2)
        self.coarse = _activated(2 * width, 3 * width, stride=2)
        self.blocks = nn.ModuleList(
            nn.Sequential(_activated(3 * width, 3 * width), nn.Conv2d(3 * width, 3 * width, 3, padding=1))
            for _ in range(blocks)
        )
        self.to_middle = nn.Conv2d(3 * width, 2 * width, 1)
        self.to_fine = nn.Sequential(_activated(2 * width, 2 * width), nn.Conv2d(2 * width, width, 1))
        self.correction = nn.Sequential(nn.LeakyReLU(0.2), last := nn.Conv2d(width, 3, 3, padding=1))
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, planes: Tensor) -> Tensor:
        fine = self.fine(planes)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        for block in self.blocks:
            coarse = coarse + block(coarse)
        middle = middle + interpolate(self.to_middle(coarse), scale_factor=2.0)
        return planes + self.correction(fine + interpolate(self.to_fine(middle), scale_factor=2.0))


class ResnetGenerator(nn.Module):
    """The generator of Zhu et al. 2017. Layers are numbered as in their checkpoints, so that those load."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.model = nn.Sequential(
            nn.ReflectionPad2d(3),
            *_normalised(nn.Conv2d(3, width, 7)),
            *_normalised(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *_normalised(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
            *(_ResnetBlock(4 * width) for _ in range(blocks)),
            *_normalised(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, output_padding=1)),
            *_normalised(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, output_padding=1)),
            nn.ReflectionPad2d(3),
            nn.Conv2d(width, 3, 7),
            nn.Tanh(),
        )

    def forward(self, planes: Tensor) -> Tensor:
        return self.model(planes)


class _ResnetBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = ([nn.ReflectionPad2d(1), *_normalised(nn.Conv2d(channels, channels, 3))] for _ in range(2))
        self.conv_block = nn.Sequential(*first, *second[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv_block(features)


def _activated(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2))


def _normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU()]
