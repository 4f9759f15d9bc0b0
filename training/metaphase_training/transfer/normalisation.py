"""Training H&E normalisation: DCGMM, its template, and the CycleGAN that repairs it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metaphase.bundles.bundle import weights_path
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.weights import save_network
from metaphase.images.tissue import Tissue
from metaphase.mitosis.normalise import colour_statistics
from metaphase.networks.mixture import StainMixture, gaussians, hue_saturation_density, moments
from metaphase.nuclei.normalise import StainNormaliser
from metaphase.parallel import parallel_map
from metaphase.sheets import draw_sheet
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.data.crops import TissueCrops, glimpse
from metaphase_training.export import IMAGE_AXES, export_float, export_pixel_network
from metaphase_training.loop import Objective, fit
from metaphase_training.nuclei.material import decoded
from metaphase_training.schema.transfer import MixtureRecipe, StainNormalisationRecipe
from metaphase_training.translation.convolutional import CropCycleGan

_CROP_PX = 96
_SHEET_IMAGES, _SHEET_PX = 8, 160


class MixtureObjective(Objective):
    """The network is the E step. The M step fits each crop's own Gaussians, and the loss is their likelihood."""

    network: StainMixture

    def __init__(self, crops: TissueCrops, recipe: MixtureRecipe) -> None:
        super().__init__()
        self.network, self.crops = StainMixture(recipe.stage.classes, recipe.stage.width), crops

    def loss(self, batch: int) -> Tensor:
        colours = hue_saturation_density(as_levels(self.crops.draw(batch, _CROP_PX)))
        sums = moments(colours, self.network.memberships(colours))
        mean, deviation = (table[..., None] for table in gaussians(sums))
        log_density = -(((colours.flatten(2)[:, None] - mean) / deviation) ** 2 / 2 + deviation.log()).sum(dim=2)
        log_share = (sums[..., :1] / _CROP_PX**2 + 1e-6).log()
        return -(log_density + log_share).logsumexp(dim=1).mean()


def make_normaliser(tissues: Sequence[Tissue], recipe: StainNormalisationRecipe, run: Run) -> StainNormaliser:
    """Both networks in the output folder. Weights that are already there are kept."""
    mixture, repair = recipe.mixture.stage, recipe.repair.stage
    template = _most_typical(tissues, recipe.template_share)
    if not weights_path(run.out, mixture).exists():
        _train_mixture(tissues, template, recipe.mixture, run)
    pixels = np.zeros((1, 16, 24, 3), np.uint8)
    export_float(run.out, mixture, [pixels, np.ones((1, mixture.classes, 7), np.float32)], [IMAGE_AXES, {}])
    unrepaired = StainNormaliser(mixture, OnnxEngine().load(run.out, mixture), None)

    if not weights_path(run.out, repair).exists():
        torch.manual_seed(run.seed)
        moved = parallel_map(lambda tissue: decoded(unrepaired(tissue), repair.mpp), tissues, "Normalising")
        source, target = (TissueCrops(side, repair.mpp, run) for side in (moved, template))
        gan = CropCycleGan(source, target, recipe.repair, run)
        fit(gan, recipe.repair.schedule, run, repair.name)
        save_network(gan.network.translator, run.out, repair, "float32")
    export_pixel_network(run.out, repair)
    normaliser = replace(unrepaired, repair=OnnxEngine().load(run.out, repair))

    shown = tissues[:: math.ceil(len(tissues) / _SHEET_IMAGES)]
    steps = {
        "template": template[:_SHEET_IMAGES],
        "as scanned": shown,
        "DCGMM": list(map(unrepaired, shown)),
        "repaired": list(map(normaliser, shown)),
    }
    rows = [[(step, glimpse(tissue, _SHEET_PX)) for tissue in members] for step, members in steps.items()]
    draw_sheet(rows, _SHEET_PX, run.out / "normalisation.png")
    return normaliser


def _most_typical(tissues: Sequence[Tissue], share: float) -> list[Tissue]:
    """The images whose colours are nearest the median's: a set that looks alike."""
    styles = np.array([colour_statistics(tissue.colours) for tissue in tissues])
    order = np.linalg.norm(styles - np.median(styles, axis=0), axis=1).argsort(kind="stable")
    return [tissues[index] for index in order[: math.ceil(share * len(tissues))]]


def _train_mixture(tissues: Sequence[Tissue], template: Sequence[Tissue], recipe: MixtureRecipe, run: Run) -> None:
    torch.manual_seed(run.seed)
    objective = MixtureObjective(TissueCrops(tissues, recipe.stage.mpp, run), recipe)
    fit(objective, recipe.schedule, run, recipe.stage.name)
    network = objective.network.cpu().requires_grad_(False)

    def mixture(*inputs: np.ndarray) -> list[np.ndarray]:
        return [output.numpy() for output in network(*map(torch.tensor, inputs))]

    sums = sum(map(StainNormaliser(recipe.stage, mixture, None).moments, template))
    network.template.copy_(torch.tensor(sums)[0])
    save_network(network, run.out, recipe.stage, "float32")
