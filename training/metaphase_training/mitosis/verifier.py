"""Training EfficientNet on figures and the detector's false positives: small first, then grown."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from metaphase.bundles.weights import load_network, save_network
from metaphase.networks.build import build_network
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels, recompress, rescan, restain
from metaphase_training.data.chance import Chance, per_image
from metaphase_training.loop import fit, round_starts
from metaphase_training.mitosis.detector import load_negatives
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.mining import MiningObjective, hardest, look_at
from metaphase_training.mitosis.scenes import draw_cells, draw_surroundings
from metaphase_training.mitosis.sites import Sites
from metaphase_training.pretrained import grow_efficientnet, keep_share_of_change, load_efficientnet
from metaphase_training.schema.mitosis import VerifierPhase, VerifyRecipe

_FIGURE_SHARE = 0.35
_OFF_CENTRE_UM = 1.0
_LABEL_SMOOTHING = 0.02
_ATYPICAL_WEIGHT = 0.3
_BYTES_PER_CROP = 100e6  # B6's activations, with room to spare
_CPU_BATCH = 64


class VerifierObjective(MiningObjective):
    def __init__(
        self, material: Material, proposed: Sites, recipe: VerifyRecipe, phase: VerifierPhase, run: Run
    ) -> None:
        super().__init__(
            build_network(recipe.stage.model_copy(update={"variant": phase.variant})), material, proposed, run
        )
        self.proposed, self.recipe, self.phase = proposed, recipe, phase
        self.side = recipe.stage.pixels(recipe.stage.crop_um)
        on_gpu = run.device.type == "cuda"
        self.largest_batch = (
            torch.cuda.get_device_properties().total_memory // _BYTES_PER_CROP if on_gpu else _CPU_BATCH
        )
        atypical_share = material.atypical.nanmean().nan_to_num(0.5).clamp(0.05, 0.95)
        self._atypical_odds = (1 - atypical_share) / atypical_share

    def before_step(self, step: int) -> None:
        if step in round_starts(self.phase.schedule.steps, self.phase.mining_rounds):
            self.negatives = self.proposed.with_total(1) + self._mine()

    def loss(self, batch: int) -> Tensor:
        crops, figure = self.draw_crops(batch)
        with self.run.mixed_precision(depthwise=True):
            mitosis, atypical = self.network(as_levels(crops)).float().unbind(1)

        wanted = torch.where(
            torch.arange(batch, device=crops.device) < len(figure), 1 - _LABEL_SMOOTHING, _LABEL_SMOOTHING
        )
        flags = self.material.atypical[figure]
        typing = binary_cross_entropy_with_logits(
            atypical[: len(figure)], flags.nan_to_num(), flags.isfinite().float(), pos_weight=self._atypical_odds
        )
        return binary_cross_entropy_with_logits(mitosis, wanted) + _ATYPICAL_WEIGHT * typing

    def pictures(self) -> Tensor:
        return self.draw_crops(16)[0]

    def draw_crops(self, count: int) -> tuple[Tensor, Tensor]:
        material, augmentation = self.material, self.recipe.augmentation
        place = Chance(count, material.device).normal(_OFF_CENTRE_UM / material.atlas.mpp, 2)
        cells = draw_cells(
            material, self.negatives, max(1, round(_FIGURE_SHARE * count)), self.side, place, augmentation
        )
        surroundings, _ = draw_surroundings(material, count, self.side, augmentation)
        shown = torch.where(per_image(surroundings).happens(augmentation.paste), cells.disc, 1)
        crops = restain(torch.lerp(surroundings, cells.pixels, shown), augmentation.colour)
        return recompress(rescan(crops, material.atlas.mpp)), cells.figure

    def _mine(self) -> Sites:
        logits = look_at(self.network, self.material, self.proposed, self.side, self.run, lambda out, _: out[:, 0])
        # Each round of the detector's mining added a weight of 1, and found much the same places.
        rounds = max(1, round(self.proposed.weight.sum().item()))
        return hardest(self.proposed.weighted(torch.cat(logits).float()), self.material, rounds)


def train_verifier(material: Material, recipe: VerifyRecipe, run: Run) -> None:
    proposed = load_negatives(run)
    # Drawn too often, the few hardest are learnt by heart.
    softened = material.shared_by_source(proposed.weighted(proposed.weight**recipe.hardness), "negatives")
    proposed = softened.with_total(proposed.weight.sum().item())
    previous = None
    for number, phase in enumerate(recipe.phases, start=1):
        torch.manual_seed(run.seed)
        objective = VerifierObjective(material, proposed, recipe, phase, run).to(run.device)
        if previous is not None:
            grow_efficientnet(previous.network.body, objective.network.body)
            objective.negatives = previous.negatives
        elif run.start:
            objective.network.load_state_dict(load_network(run.start, recipe.stage).state_dict())
        elif recipe.pretrained:
            load_efficientnet(objective.network.body, recipe.pretrained)
        fit(objective, phase.schedule, run, f"{recipe.stage.name}-{number}-{phase.variant}")
        previous = objective
    if run.start:
        keep_share_of_change(objective.network, load_network(run.start, recipe.stage), run.kept_change)
    save_network(objective.network, run.out, recipe.stage, "int8")
