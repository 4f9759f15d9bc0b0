"""A network's weights as safetensors: float32, or with kernels in float16 or int8."""

from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from metaphase.bundles.bundle import weights_path
from metaphase.bundles.description import Stage
from metaphase.errors import BundleError, reported_as
from metaphase.files import staged_file
from metaphase.networks.build import build_network

Storage = Literal["float32", "float16", "int8"]
SCALE_SUFFIX = ".scale"


def save_network(network: nn.Module, folder: Path, stage: Stage, storage: Storage) -> None:
    stored: dict[str, Tensor] = {}
    for name, tensor in network.state_dict().items():
        tensor = tensor.detach().cpu().contiguous()
        if tensor.ndim < 4 or storage == "float32":
            stored[name] = tensor
        elif storage == "int8":
            scale = tensor.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-12) / 127
            stored[name], stored[name + SCALE_SUFFIX] = (tensor / scale).round().to(torch.int8), scale
        else:
            stored[name] = tensor.half()
    with staged_file(weights_path(folder, stage)) as path:
        path.write_bytes(save(stored))


def load_network(folder: Path, stage: Stage) -> nn.Module:
    """The stage's network in float32, ready to evaluate."""
    path = weights_path(folder, stage)
    with reported_as(BundleError, f"{path}: cannot be loaded"):
        stored = load_file(path)
        state = {
            name: tensor.float() * stored.get(name + SCALE_SUFFIX, 1) if tensor.ndim == 4 else tensor
            for name, tensor in stored.items()
            if not name.endswith(SCALE_SUFFIX)
        }
        with torch.device("meta"):
            network = build_network(stage)
        network.load_state_dict(state, assign=True)
    return network.eval()
