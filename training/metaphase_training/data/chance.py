"""Random draws on a device, shaped for broadcasting."""

import torch
from torch import Tensor


class Chance:
    """One draw for each of `count` samples; `shape` follows the sample's dimension."""

    def __init__(self, count: int, device: torch.device, shape: tuple[int, ...] = ()) -> None:
        self._count, self._device, self._shape = count, device, shape

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self._count, *(shape or self._shape), device=self._device).uniform_(low, high)

    def normal(self, deviation: float, *shape: int) -> Tensor:
        return torch.randn(self._count, *(shape or self._shape), device=self._device) * deviation

    def happens(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability


def per_image(images: Tensor) -> Chance:
    return Chance(len(images), images.device, (1, 1, 1))


def pick(weights: Tensor, count: int) -> Tensor:
    """Indices drawn with replacement, in proportion to `weights`."""
    totals = weights.cumsum(0)
    draws = torch.rand(count, device=weights.device) * totals[-1]
    return torch.searchsorted(totals, draws, right=True).clamp(max=len(weights) - 1)
