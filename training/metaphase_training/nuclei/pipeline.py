"""A nuclei recipe, from images to a finished bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metaphase.bundles.bundle import weights_path
from metaphase.bundles.description import NucleiDescription, NucleiStage, Stain
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.images.resample import Resampled
from metaphase_training.card import finish_bundle, markdown_table, model_card
from metaphase_training.context import Run
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.errors import TrainingError
from metaphase_training.export import CALIBRATION_IMAGES, CALIBRATION_PX, export_int8
from metaphase_training.nuclei.material import MODEL_LABELLED, Labelled, load_labelled, split_by_stain
from metaphase_training.nuclei.recolour import recoloured
from metaphase_training.nuclei.thresholds import calibrated, tune_thresholds
from metaphase_training.nuclei.unet import train_unet
from metaphase_training.pretrained import fetch
from metaphase_training.schema.nuclei import NucleiRecipe, StainRecipe

log = logging.getLogger(__name__)


def check_nuclei(recipe: NucleiRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    require_points(splits.train, "nucleus", f"{data}: the train split")
    for stain, members in split_by_stain(splits.fully_labelled()).items():
        if (network := recipe.network_for(stain)) is None:
            raise TrainingError(f"{members.train[0].listed.path}: its stain is {stain}, which the recipe leaves out")
        require_points(members.val, "nucleus", f"{data}: the val split's {stain}")
        if network.pretrained:
            fetch(network.pretrained)


def train_nuclei(recipe: NucleiRecipe, splits: Splits, run: Run) -> None:
    """One UNet for each stain in the train split."""
    stages, figures, pretrained = [], {}, set()
    by_stain = split_by_stain(splits.fully_labelled())
    for stain in by_stain:
        network = recipe.network_for(stain)
        assert network is not None
        used = {own: members for own, members in by_stain.items() if own == stain or network.borrowed}
        train = [image for own, members in used.items() for image in _seen_by(network, members.train, own)]
        val = [image for own, members in used.items() for image in _seen_by(network, members.val, own)]
        stage, figures[stain] = make_stage(train, val, network, run)
        stages.append(stage)
        pretrained.add(network.pretrained)

    purpose = (
        "Finds the centres of nuclei with a UNet-ResNet18 for each stain, trained on Voronoi labels made from points."
    )
    card = model_card(recipe.name, purpose, "nucleus", splits, pretrained, figures_section(figures))
    finish_bundle(run.out, NucleiDescription(name=recipe.name, stages=tuple(stages)), figures, card)


def make_unet(train: Sequence[Labelled], val: Sequence[Labelled], recipe: StainRecipe, run: Run) -> None:
    """A UNet and its int8 graph in the output folder. Weights that are already there are kept."""
    if not weights_path(run.out, recipe.stage).exists():
        train_unet(train, val, recipe, run)
    log.info("%s: quantising", recipe.stage.name)
    chosen = np.random.default_rng(run.seed).permutation(len(train))[:CALIBRATION_IMAGES]
    views = [Resampled(train[index].tissue.image, recipe.stage.mpp) for index in chosen.tolist()]
    export_int8(run.out, recipe.stage, [view.read(0, 0, CALIBRATION_PX, CALIBRATION_PX) for view in views])


def make_stage(
    train: Sequence[Labelled], val: Sequence[Labelled], recipe: StainRecipe, run: Run
) -> tuple[NucleiStage, dict]:
    """That UNet's stage with the thresholds and calibration that val chooses, and its figures there."""
    make_unet(train, val, recipe, run)
    unet = OnnxEngine().load(run.out, recipe.stage)
    stage, figures = tune_thresholds(val, unet, recipe)
    if real := [image for image in val if not image.borrowed and image.domain != MODEL_LABELLED]:
        stage = calibrated(stage, real, unet)
    log.info("%s: F1 %.3f on val", stage.name, figures["f1"])
    return stage, figures


def figures_section(figures: dict[Stain, dict]) -> str:
    header = "stain", "images", "κe", "κc", "precision", "recall", "F1"
    table = markdown_table(header, [(stain, *found.values()) for stain, found in figures.items()])
    method = "Measured on the CPU path, by Hungarian matching within 5 µm. Val chose the model and its thresholds."
    return f"{method}\n\n{table}"


def _seen_by(network: StainRecipe, examples: Sequence[Example], own: Stain) -> list[Labelled]:
    images = load_labelled(examples, own, network.stage, network.labels)
    return images if own == network.stage.stain else [recoloured(image, network.stage.stain) for image in images]
