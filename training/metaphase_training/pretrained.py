"""Starting from trained weights: ImageNet's in timm's layout, a smaller EfficientNet's, or a bundle's."""

from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from metaphase.errors import reported_as
from metaphase.networks.efficientnet import build_efficientnet
from metaphase_training.errors import TrainingError

_STEM_AND_HEAD = {"conv_stem": "_conv_stem", "bn1": "_bn0", "conv_head": "_conv_head", "bn2": "_bn1"}
_SHARED = {"conv_dw": "_depthwise_conv", "se.conv_reduce": "_se_reduce", "se.conv_expand": "_se_expand"}
_FIRST_STAGE = _SHARED | {"bn1": "_bn1", "conv_pw": "_project_conv", "bn2": "_bn2"}
_LATER_STAGES = _SHARED | {
    "conv_pw": "_expand_conv",
    "bn1": "_bn0",
    "bn2": "_bn1",
    "conv_pwl": "_project_conv",
    "bn3": "_bn2",
}


def fetch(source: str) -> Path:
    """`source` is a file, or a model on Hugging Face."""
    with reported_as(TrainingError, f"{source}: cannot get these pretrained weights"):
        if source.endswith((".safetensors", ".pkl", ".pth")):
            return Path(source).resolve(strict=True)
        from huggingface_hub import constants, hf_hub_download

        # Its environment variable is read at import, which a host program or another library may have done already.
        constants.HF_HUB_DISABLE_TELEMETRY = True
        return Path(hf_hub_download(source, "model.safetensors"))


def load_resnet(backbone: nn.Module, source: str) -> None:
    with reported_as(TrainingError, f"{source}: does not fit the backbone"):
        weights = load_file(fetch(source))
        backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})


def load_efficientnet(network: Any, source: str, smaller_variant: str | None = None) -> None:
    """Everything but the classifier. If `source` is of a smaller variant, `network` is grown from it."""
    if smaller_variant:
        load_efficientnet(small := build_efficientnet(smaller_variant, network._fc.out_features), source)
        grow_efficientnet(small, network)
        return
    with reported_as(TrainingError, f"{source}: does not fit the first phase's EfficientNet"):
        weights = load_file(fetch(source))
        blocks = sorted({tuple(map(int, name.split(".")[1:3])) for name in weights if name.startswith("blocks.")})
        layers = dict(_STEM_AND_HEAD)
        for index, (stage, block) in enumerate(blocks):
            names = _LATER_STAGES if stage else _FIRST_STAGE
            layers |= {f"blocks.{stage}.{block}.{theirs}": f"_blocks.{index}.{ours}" for theirs, ours in names.items()}
        state = {f"_fc.{name}": tensor for name, tensor in network._fc.state_dict().items()}
        for name, tensor in weights.items():
            layer, _, parameter = name.rpartition(".")
            if layer in layers:
                state[f"{layers[layer]}.{parameter}"] = tensor
        network.load_state_dict(state)


@torch.no_grad()
def keep_share_of_change(tuned: nn.Module, start: nn.Module, share: float) -> None:
    """Move `tuned` back towards `start`, so that it does not forget what a few examples fail to show."""
    for now, before in zip(tuned.state_dict().values(), start.state_dict().values(), strict=True):
        if now.is_floating_point():
            now.lerp_(before.to(now), 1 - share)


@torch.no_grad()
def grow_efficientnet(small: Any, large: Any) -> None:
    """Make `large` give `small`'s outputs: old channels and blocks are copied, and new ones have no effect yet."""
    for name in ("_conv_stem", "_bn0", "_conv_head", "_bn1", "_fc"):
        _embed(getattr(small, name), getattr(large, name))
    for old_stage, new_stage in zip(_stages(small), _stages(large), strict=True):
        for old, new in zip(old_stage, new_stage, strict=False):
            for name, layer in old.named_children():
                _embed(layer, getattr(new, name))
        for new in new_stage[len(old_stage) :]:
            new._bn2.weight.zero_()


def _stages(network: Any) -> list[list[Any]]:
    return [list(blocks) for _, blocks in groupby(network._blocks, lambda block: block._block_args.output_filters)]


def _embed(old: nn.Module, new: nn.Module) -> None:
    target: dict[str, Tensor] = new.state_dict()
    for name, tensor in old.state_dict().items():
        if tensor.ndim > 1:
            target[name][: len(tensor)] = 0  # old outputs ignore new inputs
        target[name][tuple(map(slice, tensor.shape))] = tensor
