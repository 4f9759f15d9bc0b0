"""Narrowing a trained detector's residual blocks, by least squares."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, unfold
from torchvision.models.resnet import BasicBlock

from metaphase.bundles.description import ScoutStage
from metaphase.networks.build import build_network

_TAPS = 9  # of a 3 × 3 kernel
_RIDGE = 1e-3


@torch.no_grad()
def prune(wide: nn.Module, stage: ScoutStage, samples: Sequence[Tensor]) -> nn.Module:
    """`stage`'s network, as like `wide` on `samples` (batches of levels) as its fewer inner channels allow."""
    narrow = build_network(stage).to(samples[0].device).eval()
    state = wide.state_dict()
    narrow.load_state_dict(
        {name: state[name] for name, own in narrow.state_dict().items() if own.shape == state[name].shape}, strict=False
    )
    for name, block in narrow.named_modules():
        if isinstance(block, BasicBlock):
            _fit_block(block, wide.eval().get_submodule(name), wide, samples)
    return narrow


def _fit_block(narrow: Any, wide: Any, network: nn.Module, samples: Sequence[Tensor]) -> None:
    moments = _input_moments(wide.conv2, network, samples)
    gain = wide.bn2.weight / (wide.bn2.running_var + wide.bn2.eps).sqrt()
    kernels = pad(wide.conv2.weight.flatten(1), (0, 1)).double().T
    kept = _most_needed(moments, kernels * gain, narrow.conv1.out_channels)
    narrow.conv1.weight.copy_(wide.conv1.weight[kept])
    narrow.bn1.load_state_dict(
        {name: part[kept] if part.ndim else part for name, part in wide.bn1.state_dict().items()}
    )
    rows = _rows(kept, len(moments))
    refitted = torch.linalg.solve(moments[rows][:, rows], moments[rows] @ kernels)
    narrow.conv2.weight.copy_(refitted[:-1].T.reshape(narrow.conv2.weight.shape))
    narrow.bn2.running_mean -= refitted[-1]


def _input_moments(convolution: nn.Conv2d, network: nn.Module, samples: Sequence[Tensor]) -> Tensor:
    """The summed products of every two taps that `convolution` reads, and of a last one that is always 1."""
    size = convolution.in_channels * _TAPS + 1
    moments = samples[0].new_zeros((size, size), dtype=torch.float64)

    def add(_: nn.Module, inputs: tuple[Tensor]) -> None:
        taps = pad(unfold(inputs[0], 3, padding=1).mT.flatten(0, 1), (0, 1), value=1)
        moments.add_(taps.T @ taps)

    with convolution.register_forward_pre_hook(add):
        for levels in samples:
            network(levels)
    moments.diagonal().add_(_RIDGE * moments.diagonal().mean())
    return moments


def _most_needed(moments: Tensor, kernels: Tensor, count: int) -> Tensor:
    """Drops one channel at a time: the one that the others can best make up for (Optimal Brain Surgeon)."""
    inverse = moments.inverse()
    kept = torch.arange(len(moments) // _TAPS, device=moments.device)
    while len(kept) > count:
        rows = _rows(kept, len(moments))[:-1].view(-1, _TAPS)
        blocks = inverse[rows[:, :, None], rows[:, None]]
        changes = torch.linalg.solve(blocks, kernels[rows])
        least = (kernels[rows] * changes).sum(dim=(1, 2)).argmin()
        coupling = inverse[:, rows[least]]
        kernels = kernels - coupling @ changes[least]
        inverse = inverse - coupling @ torch.linalg.solve(blocks[least], coupling.T)
        kept = kept[kept != kept[least]]
    return kept


def _rows(channels: Tensor, size: int) -> Tensor:
    """Those channels' taps, and the constant one."""
    return pad(
        (channels[:, None] * _TAPS + torch.arange(_TAPS, device=channels.device)).flatten(), (0, 1), value=size - 1
    )
