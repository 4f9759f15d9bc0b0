"""Places to centre training crops on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metaphase_training.data.chance import pick

NO_WEIGHT = 1e-20  # divides in place of a total of 0, so that weightless sites stay so


@dataclass(frozen=True)
class Sites:
    image: Tensor
    xy_um: Tensor
    weight: Tensor

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, index: Tensor | slice) -> "Sites":
        return Sites(self.image[index], self.xy_um[index], self.weight[index])

    def __add__(self, other: "Sites") -> "Sites":
        return Sites(*(torch.cat(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def draw(self, count: int) -> "Sites":
        return self[pick(self.weight, count)]

    def weighted(self, weight: Tensor) -> "Sites":
        return Sites(self.image, self.xy_um, weight)

    def with_total(self, total: float) -> "Sites":
        return self.weighted(self.weight * total / self.weight.sum().clamp(min=NO_WEIGHT))

    def to(self, device: torch.device) -> "Sites":
        return Sites(*(tensor.to(device) for tensor in vars(self).values()))
