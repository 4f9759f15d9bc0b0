"""The CycleGAN objective (Zhu et al. 2017), for any pair of generators."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from metaphase_training.loop import Objective

_CYCLE_WEIGHT = 10.0
_IDENTITY_WEIGHT = 5.0


@dataclass(frozen=True)
class Styled:
    """Images, N × RGB × height × width, and the colour statistics of the whole images they were cut from."""

    images: Tensor
    style: Tensor


@dataclass(frozen=True)
class TranslationBatch:
    source: Styled
    target: Tensor
    disguised: Styled  # `target`, perhaps recoloured; the generator must give `target` back


class CycleGan(Objective):
    """`network` maps a source style to the target, and `back` maps the target to a given source style."""

    betas = (0.5, 0.99)

    def __init__(
        self,
        generator: Callable[[], nn.Module],
        critic: Callable[[], nn.Module],
        draw: Callable[[int], TranslationBatch],
    ) -> None:
        super().__init__()
        self.network, self.back = generator(), generator()
        self.critics = nn.ModuleDict({"source": critic(), "target": critic()})
        self._draw = draw

    def loss(self, batch: int) -> Tensor:
        return self.batch_loss(self._draw(batch))

    def pictures(self) -> Tensor:
        """Rows of sources, their translations, and targets."""
        drawn = self._draw(4)
        return torch.cat([drawn.source.images, self.network(drawn.source.images, drawn.source.style), drawn.target])

    def batch_loss(self, drawn: TranslationBatch) -> Tensor:
        real = {"source": drawn.source.images, "target": drawn.target}
        style = drawn.source.style
        fake = {"target": self.network(real["source"], style), "source": self.back(real["target"], style)}
        cycle = l1_loss(self.back(fake["target"], style), real["source"])
        cycle = cycle + l1_loss(self.network(fake["source"], style), real["target"])
        identity = l1_loss(self.network(drawn.disguised.images, drawn.disguised.style), real["target"])

        # One backward pass serves both sides: the critics are frozen while they judge for the generators.
        self.critics.requires_grad_(False)
        fooling = sum(_squared_error(critic(fake[side]), 1) for side, critic in self.critics.items())
        self.critics.requires_grad_(True)
        judging = sum(
            _squared_error(critic(real[side]), 1) + _squared_error(critic(fake[side].detach()), 0)
            for side, critic in self.critics.items()
        )
        return _CYCLE_WEIGHT * cycle + _IDENTITY_WEIGHT * identity + fooling + judging / 2


def _squared_error(verdicts: Tensor, wanted: float) -> Tensor:
    return torch.mean((verdicts.float() - wanted) ** 2)
