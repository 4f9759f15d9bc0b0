"""The paper's EfficientNet: labelled boxes, copied and turned before training, and shifted and flipped during it."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from metaphase.bundles.weights import save_network
from metaphase.networks.build import build_network
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.data.chance import Chance
from metaphase_training.loop import Objective, fit
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.mining import look_at
from metaphase_training.pretrained import load_efficientnet
from metaphase_training.schema.paper import ClassifierRecipe


class ClassifierObjective(Objective):
    betas = (0.9, 0.999)

    def __init__(self, train: Material, val: Material, recipe: ClassifierRecipe, run: Run) -> None:
        super().__init__()
        self.network, self.material, self.val, self.recipe, self.run = (
            build_network(recipe.stage),
            train,
            val,
            recipe,
            run,
        )
        self.side = recipe.stage.pixels(recipe.stage.crop_um)
        self.boxes, self.kinds = train.labelled_boxes()
        # The offline set is fixed once: each box as it is, then its copies, each turned and perhaps flipped.
        chance = Chance(len(self.boxes) * (1 + recipe.offline_copies), run.device)
        angle = chance.uniform(0, 2 * math.pi)
        self.turns = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).reshape(-1, 2, 2)
        self.turns[:, :, 1] *= chance.normal(1, 1).sign()
        self.turns[: len(self.boxes)] = torch.eye(2)

    def loss(self, batch: int) -> Tensor:
        crops, kinds = self._draw_crops(batch)
        with self.run.mixed_precision(depthwise=True):
            logits = self.network(as_levels(crops))[:, 0]
        return binary_cross_entropy_with_logits(logits.float(), 1.0 - kinds)

    def pictures(self) -> Tensor:
        return self._draw_crops(32)[0]

    def validate(self, network: nn.Module) -> float:
        """The loss on val's boxes, negated."""
        boxes, kinds = self.val.labelled_boxes()
        logits = torch.cat(look_at(network, self.val, boxes, self.side, self.run, lambda outputs, _: outputs[:, 0]))
        return -binary_cross_entropy_with_logits(logits.float(), 1.0 - kinds).item()

    def _draw_crops(self, count: int) -> tuple[Tensor, Tensor]:
        atlas, chance = self.material.atlas, Chance(count, self.run.device)
        copy = torch.randint(len(self.turns), (count,), device=self.run.device)
        sites, reach = self.boxes[copy % len(self.boxes)], self.recipe.shift * self.side
        views = atlas.upright_views(sites.image, sites.xy_um / atlas.mpp + chance.uniform(-reach, reach, 2))
        crops = atlas.cut(replace(views, warp=self.turns[copy] * chance.normal(1, 1, 2).sign()), self.side)
        return crops, self.kinds[copy % len(self.boxes)]


def train_classifier(train: Material, val: Material, recipe: ClassifierRecipe, run: Run) -> None:
    torch.manual_seed(run.seed)
    objective = ClassifierObjective(train, val, recipe, run)
    if recipe.pretrained:
        load_efficientnet(objective.network.body, recipe.pretrained, recipe.pretrained_variant)
    fit(objective, recipe.schedule.over(len(objective.turns)), run, recipe.stage.name)
    save_network(objective.network, run.out, recipe.stage, "float32")
