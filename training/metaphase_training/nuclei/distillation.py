"""A narrow decoder that learns a trained UNet's posteriors, on that UNet's encoder."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div

from metaphase.networks.build import build_network
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.loop import Objective, fit
from metaphase_training.schema.nuclei import StainRecipe

# A teacher's posteriors are far less noisy than labels, so few crops and a high learning rate serve.
_MOST_STEPS, _LARGEST_BATCH, _RATE_FACTOR = 4000, 16, 3


class _Imitation(Objective):
    network: Any

    def __init__(self, teacher: Any, draw: Callable[[int], Tensor], recipe: StainRecipe, run: Run) -> None:
        super().__init__()
        self.teacher, self.draw, self.run = teacher.requires_grad_(False), draw, run
        self.network = build_network(recipe.stage)
        self.network.body.backbone = teacher.body.backbone

    def loss(self, batch: int) -> Tensor:
        self.teacher.eval()
        planes = self.teacher.standardised(as_levels(self.draw(batch)))
        with self.run.mixed_precision():
            encoded = self.teacher.body.backbone(planes)
            own, taught = (unet.body.decode(encoded).float().log_softmax(1) for unet in (self.network, self.teacher))
        return kl_div(own, taught, reduction="none", log_target=True).sum(dim=1).mean()


def distil_decoder(teacher: nn.Module, draw: Callable[[int], Tensor], recipe: StainRecipe, run: Run) -> nn.Module:
    """The recipe's network. `draw` gives that many augmented crops."""
    torch.manual_seed(run.seed)
    objective = _Imitation(teacher, draw, recipe, run)
    schedule = recipe.schedule.capped(_MOST_STEPS, _LARGEST_BATCH, _RATE_FACTOR)
    fit(objective, schedule, run, f"{recipe.stage.name}-distilled")
    return objective.network
