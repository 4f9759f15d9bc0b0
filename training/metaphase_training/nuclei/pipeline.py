"""A nuclei recipe, from images to a finished bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metaphase.bundles.bundle import weights_path
from metaphase.bundles.description import NucleiDescription, NucleiStage, Stain
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.images.resample import Resampled
from metaphase.nuclei.detector import stained_tissue
from metaphase.nuclei.stain import recognise_stain
from metaphase_training.card import finish_bundle, markdown_table, model_card
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.errors import TrainingError
from metaphase_training.export import CALIBRATION_IMAGES, CALIBRATION_PX, export_int8
from metaphase_training.loop import Run
from metaphase_training.nuclei.material import load_labelled
from metaphase_training.nuclei.recolour import Recoloured
from metaphase_training.nuclei.thresholds import tune_thresholds
from metaphase_training.nuclei.unet import train_unet
from metaphase_training.pretrained import fetch
from metaphase_training.recipe import NucleiRecipe

log = logging.getLogger(__name__)


def check_nuclei(recipe: NucleiRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    require_points(splits.train, "nucleus", f"{data}: the train split")
    for stain, members in _by_stain(splits).items():
        if (network := recipe.network_for(stain)) is None:
            raise TrainingError(f"{members.train[0].listed.path}: its stain is {stain}, which the recipe leaves out")
        require_points(members.val, "nucleus", f"{data}: the val split's {stain}")
        if network.pretrained:
            fetch(network.pretrained)


def train_nuclei(recipe: NucleiRecipe, splits: Splits, run: Run) -> None:
    """One UNet for each stain in the train split. One whose weights are in the output folder is not trained again."""
    stages, figures, pretrained = [], {}, set()
    by_stain = _by_stain(splits)
    for stain, own in by_stain.items():
        network = recipe.network_for(stain)
        assert network is not None
        members = _with_borrowed(stain, by_stain) if network.borrowed else own
        if not weights_path(run.out, network.stage).exists():
            train_unet(load_labelled(members.train, network), load_labelled(members.val, network), network, run)
        log.info("%s: quantising, and choosing the thresholds on val", stain)
        export_int8(run.out, network.stage, _calibration_crops(members.train, network.stage, run.seed))
        unet = OnnxEngine().load(run.out, network.stage)
        stage, figures[stain] = tune_thresholds(members.val, unet, network.stage, network.borrowed)
        log.info("%s: F1 %.3f on val", stain, figures[stain]["f1"])
        stages.append(stage)
        pretrained.add(network.pretrained)

    purpose = (
        "Finds the centres of nuclei with a UNet-ResNet18 for each stain, trained on Voronoi labels made from points."
    )
    header = "stain", "images", "κe", "κc", "precision", "recall", "F1"
    table = markdown_table(header, [(stain, *found.values()) for stain, found in figures.items()])
    method = "Measured on the CPU path, by Hungarian matching within 5 µm. Val chose the model and both thresholds."
    card = model_card(recipe.name, purpose, "nucleus", splits, pretrained, f"{method}\n\n{table}")
    finish_bundle(run.out, NucleiDescription(name=recipe.name, stages=tuple(stages)), figures, card)


def _by_stain(splits: Splits) -> dict[Stain, Splits]:
    stains = {e: recognise_stain(e.open()) for e in splits.train + splits.val if e.fully_labelled}
    return {
        stain: Splits(*([e for e in split if stains.get(e) == stain] for split in (splits.train, splits.val)))
        for stain in dict.fromkeys(stains[example] for example in splits.train if example in stains)
    }


def _with_borrowed(stain: Stain, by_stain: dict[Stain, Splits]) -> Splits:
    def seen_as_stain(example: Example, own: Stain) -> Example:
        return example if own == stain else Recoloured(example.source, example.listed, example.labels, stain)

    return Splits(
        train=[seen_as_stain(example, own) for own, members in by_stain.items() for example in members.train],
        val=[seen_as_stain(example, own) for own, members in by_stain.items() for example in members.val],
    )


def _calibration_crops(examples: Sequence[Example], stage: NucleiStage, seed: int) -> list[np.ndarray]:
    crops = []
    for index in np.random.default_rng(seed).permutation(len(examples))[:CALIBRATION_IMAGES]:
        image = stained_tissue(examples[index].open(), stage.stain)[0].image
        crops.append(Resampled(image, stage.mpp).read(0, 0, CALIBRATION_PX, CALIBRATION_PX))
    return crops
