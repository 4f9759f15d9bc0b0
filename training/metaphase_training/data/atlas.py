"""Every training image in one tensor on the training device, so that crops cost no copying or worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Views:
    """Where each of N square crops looks. Outside `low` to `high`, the image is mirrored."""

    image: Tensor
    centre: Tensor  # N × 2, in the image's pixels
    warp: Tensor  # N × 2 × 2: a step in the crop -> a step in the image
    low: Tensor
    high: Tensor

    def locate(self, side: int, stride: int = 1) -> tuple[Tensor, Tensor]:
        """The image position under each cell of the crop (N × cells × cells × 2), and -1 where mirrored, else 1."""
        steps = (torch.arange(side // stride, device=self.warp.device) + 0.5) * stride - side / 2
        along_x, along_y = self.warp[:, None, None, :, 0], self.warp[:, None, None, :, 1]
        low, span = self.low[:, None, None], (self.high - self.low)[:, None, None]
        unfolded = self.centre[:, None, None] - low + along_x * steps[:, None] + along_y * steps[:, None, None]
        beyond = unfolded % (2 * span) - span
        return low + span - beyond.abs(), -beyond.sign()


class Atlas:
    def __init__(self, images: Sequence[np.ndarray], mpp: float, device: torch.device) -> None:
        """`images` are height × width × channels, 8-bit, all at `mpp`."""
        self.mpp, self.device = mpp, device
        self.sizes = torch.tensor([image.shape[1::-1] for image in images], device=device)
        areas = self.sizes.prod(dim=1)
        self._starts = areas.cumsum(0) - areas
        flat = np.concatenate([image.reshape(-1, image.shape[2]) for image in images])
        self._pixels = torch.from_numpy(flat).to(device)

    def upright_views(self, image: Tensor, centre: Tensor) -> Views:
        warp = torch.eye(2, device=self.device).expand(len(image), 2, 2)
        return Views(image, centre, warp, torch.zeros_like(centre), self.sizes[image].float())

    def cut(self, views: Views, side: int) -> Tensor:
        """Bilinear crops: N × channels × side × side, 0 to 1."""
        size = self.sizes[views.image][:, None, None]
        position = torch.minimum((views.locate(side)[0] - 0.5).clamp(min=0), size - 1)
        corner = position.long()
        across, down = (position - corner).split(1, dim=3)
        right, below = (corner < size - 1).unbind(3)
        width = size[..., 0]
        index = self._starts[views.image][:, None, None] + corner[..., 1] * width + corner[..., 0]
        upper, lower = (
            torch.lerp(self._at(row), self._at(row + right), across) for row in (index, index + below * width)
        )
        return (torch.lerp(upper, lower, down) / 255).permute(0, 3, 1, 2)

    def _at(self, index: Tensor) -> Tensor:
        return self._pixels[index].float()
