"""Choosing where a bundle's networks run."""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol, get_args

import numpy as np

from metaphase.bundles.description import Stage
from metaphase.errors import BundleError

Device = Literal["auto", "cpu", "cuda"]


class Runner(Protocol):
    """A loaded network. Several threads may call it at once."""

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]: ...


class Engine(Protocol):
    name: str
    tile_px: int
    batch_size: int

    def load(self, folder: Path, stage: Stage) -> Runner: ...


def choose_engine(device: Device) -> Engine:
    if device not in get_args(Device):
        raise BundleError(f"unknown device {device!r}; choose from {', '.join(get_args(Device))}")
    if device != "cpu" and cuda_is_usable():
        from metaphase.bundles.torch_engine import TorchEngine

        return TorchEngine("cuda")
    if device == "cuda":
        raise BundleError("--device cuda needs an NVIDIA GPU and metaphase's `cuda` extra")
    from metaphase.bundles.onnx_engine import OnnxEngine

    return OnnxEngine()


def cuda_is_usable() -> bool:
    """Asks the driver first, because importing torch takes longer than a whole image on the CPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if not all(map(find_spec, ("torch", "torchvision", "efficientnet_pytorch", "safetensors"))) or driver.cuInit(0):
        return False
    import torch

    return torch.cuda.is_available()
