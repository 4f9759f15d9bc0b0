"""A run's curves and sample pictures, for TensorBoard."""

from pathlib import Path

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid


class Board:
    def __init__(self, folder: Path | None, first_step: int) -> None:
        """Without a folder it writes nothing. A resumed run replaces what was logged after its checkpoint."""
        self._writer = folder and SummaryWriter(str(folder), purge_step=first_step + 1)

    def scalars(self, step: int, **values: float | None) -> None:
        for name, value in values.items():
            if self._writer and value is not None:
                self._writer.add_scalar(name, value, step)

    def pictures(self, step: int, images: Tensor | None) -> None:
        if self._writer and images is not None:
            self._writer.add_image("samples", make_grid(images.float().clamp(0, 1).cpu(), nrow=4), step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
