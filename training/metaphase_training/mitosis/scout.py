"""The scout: a pruned copy of the detector that learns to answer as the whole one does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from metaphase.bundles.description import ScoutStage
from metaphase.bundles.weights import load_network, save_network
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.loop import Objective, fit
from metaphase_training.mitosis.detector import DetectorObjective, load_negatives
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.pruning import prune
from metaphase_training.schema.mitosis import ProposeRecipe

_MOST_STEPS, _LARGEST_BATCH, _RATE_FACTOR = 5000, 4, 0.5
_PRUNING_BATCHES = 12
_LEAST_WEIGHT = 0.03  # of an anchor; its score is added, since only the high-scoring few become candidates


class _Imitation(Objective):
    network: Any

    def __init__(self, teacher: Any, student: nn.Module, draw: Callable[[int], Tensor], run: Run) -> None:
        super().__init__()
        self.teacher, self.network, self.draw, self.run = teacher.requires_grad_(False), student, draw, run

    def loss(self, batch: int) -> Tensor:
        self.eval()  # both keep the teacher's batch statistics, to which pruning fitted the kernels
        planes = self.teacher.standardised(self.draw(batch))
        with self.run.mixed_precision():
            own, taught = (network.body.features(planes).float() for network in (self.network, self.teacher))
        own_logits, taught_logits = self.network.body.logits(own), self.teacher.body.logits(taught)
        weight = _LEAST_WEIGHT + own_logits.detach().maximum(taught_logits).sigmoid()
        # Matching the features too keeps the teacher's box deltas.
        error = (own_logits - taught_logits).square() + (own - taught).square() / taught.var()
        return (weight * error).mean() / weight.mean()


def train_scout(material: Material, recipe: ProposeRecipe, stage: ScoutStage, run: Run) -> None:
    """From the finished detector, on scenes like those that it was trained on."""
    scenes = DetectorObjective(material, recipe, run)
    scenes.negatives = load_negatives(run)
    teacher = load_network(run.out, recipe.stage).to(run.device)
    schedule = recipe.schedule.capped(_MOST_STEPS, _LARGEST_BATCH, _RATE_FACTOR).model_copy(update={"weight_decay": 0})

    def draw(count: int) -> Tensor:
        return as_levels(scenes.draw_scenes(count)[0])

    torch.manual_seed(run.seed)
    scout = prune(teacher, stage, [draw(schedule.batch) for _ in range(_PRUNING_BATCHES)])
    fit(_Imitation(teacher, scout, draw, run), schedule, run, stage.name)
    save_network(scout, run.out, stage, "float16")
