"""Every training image in one tensor on the training device or, if too many, in one file that crops are read from."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from metaphase_training.context import Run

_CROPS_PER_MAP = 16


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
    def __init__(self, images: Iterable[np.ndarray], mpp: float, run: Run) -> None:
        """`images` are height × width × channels, 8-bit, all at `mpp`. Only one is in memory at a time."""
        self.mpp, self.device = mpp, run.device
        run.checkpoints.mkdir(parents=True, exist_ok=True)
        self._file, sizes = TemporaryFile(dir=run.checkpoints), []  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for image in images:
            self._file.write(np.ascontiguousarray(image).data)
            sizes.append(image.shape[1::-1])
            self._channels = image.shape[2]
        self._file.flush()
        self.sizes = torch.tensor(sizes, device=run.device)
        areas = self.sizes.prod(dim=1)
        self._starts = areas.cumsum(0) - areas
        self._pixels = None
        if self._file.tell() <= run.memory_gb * 1e9:
            self._file.seek(0)
            self._pixels = torch.from_numpy(np.fromfile(self._file, np.uint8).reshape(-1, self._channels)).to(
                run.device
            )
            self._file.close()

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
        if self._pixels is not None:
            return self._pixels.index_select(0, index.flatten()).view(*index.shape, -1).float()
        # Mapped anew for a few crops at a time, so that the pages that were read do not stay with this process.
        parts = [
            np.asarray(np.memmap(self._file, np.uint8, "r").reshape(-1, self._channels)[part.numpy()])
            for part in index.cpu().split(_CROPS_PER_MAP)
        ]
        return torch.from_numpy(np.concatenate(parts)).to(self.device).float()
