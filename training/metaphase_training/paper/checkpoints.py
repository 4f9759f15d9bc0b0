"""Tensors from other projects' checkpoints, without running any code that they hold."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from metaphase.errors import reported_as
from metaphase_training.errors import TrainingError

_ARRAY_PARTS = {("numpy", "ndarray"), ("numpy", "dtype"), ("collections", "OrderedDict"), ("_codecs", "encode")} | {
    (f"numpy.{core}.{module}", name)
    for core in ("core", "_core")
    for module, name in (("multiarray", "_reconstruct"), ("numeric", "_frombuffer"))
}
_WRAPPERS = ("model", "state_dict", "model_state_dict")


class _ArraysOnly(pickle.Unpickler):
    """For detectron2's model zoo, whose files are pickled NumPy arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module.replace(".core.", "._core."), name)


def read_tensors(path: Path) -> dict[str, Tensor]:
    with reported_as(TrainingError, f"{path}: cannot be read"):
        try:
            content = _unpack(path)
        except pickle.UnpicklingError as error:
            raise ValueError(
                "it is damaged or holds pickled code, which is never run; save its state_dict alone"
            ) from error
        content = next((content[key] for key in _WRAPPERS if key in content), content)
        arrays = {name: value for name, value in content.items() if isinstance(value, Tensor | np.ndarray)}
        return {name.removeprefix("module."): torch.as_tensor(value).clone() for name, value in arrays.items()}


def _unpack(path: Path) -> dict:
    if path.suffix == ".safetensors":
        return load_file(path)
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            return _ArraysOnly(file, encoding="latin1").load()
    return torch.load(path, map_location="cpu", weights_only=True)
