"""Where a run writes, what it runs on, and how its processes keep in step."""

from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor


@dataclass(frozen=True)
class Run:
    out: Path
    seed: int
    device: torch.device
    checkpoint_seconds: float = 60
    memory_gb: float = 1.5  # for one set of images; more are read from a file
    start: Path | None = None  # the bundle whose weights are fine-tuned
    kept_change: float = 1  # the share of fine-tuning's change in weights that is saved
    rank: int = 0
    processes: int = 1

    @property
    def checkpoints(self) -> Path:
        return self.out / "checkpoints"

    def mixed_precision(self, depthwise: bool = False) -> torch.autocast:
        """bfloat16 where the hardware has it. Emulated, or on a CPU's depthwise convolutions, it is the slower."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported() and not depthwise
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)

    def mean(self, tensor: Tensor) -> Tensor:
        """Over the processes."""
        return reduce(tensor, "mean") if self.processes > 1 else tensor

    def average_in_place(self, tensors: list[Tensor]) -> None:
        if self.processes > 1:
            means = self.mean(torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def wait_for_all(self) -> None:
        if self.processes > 1:
            PartialState().wait_for_everyone()
