"""The paper's recipe, from images to a finished bundle. Its thresholds are the paper's, and are not tuned."""

import logging
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from metaphase.bundles.bundle import Bundle, weights_path
from metaphase.bundles.description import MitosisDescription, Scoring
from metaphase.bundles.runners import choose_engine
from metaphase.bundles.weights import save_network
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.mitosis.detector import MitosisDetector
from metaphase_training.card import finish_bundle, markdown_table, model_card
from metaphase_training.context import Run
from metaphase_training.data.crops import TissueCrops
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.errors import TrainingError
from metaphase_training.export import export_pixel_network
from metaphase_training.loop import fit
from metaphase_training.mitosis.material import Material
from metaphase_training.paper.classifier import train_classifier
from metaphase_training.pretrained import fetch
from metaphase_training.schema.paper import PaperRecipe, RedrawRecipe
from metaphase_training.scoring import score_bundle
from metaphase_training.translation.convolutional import CropCycleGan
from metaphase_training.translation.normaliser import check_target

log = logging.getLogger(__name__)


def check_paper(recipe: PaperRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    for label in ("mitosis", "lookalike"):
        require_points(splits.train, label, f"{data}: the train split")
        require_points(splits.val, label, f"{data}: the val split")
    check_target(splits.train, recipe.normalise.stage.target)
    if all(example.listed.domain == recipe.normalise.stage.target for example in splits.train):
        raise TrainingError(f"{data}: the CycleGAN needs images of another domain than its target")
    if not find_spec("detectron2"):
        raise TrainingError("this recipe needs detectron2; `make paper-env` installs conda-forge's build")
    for source in filter(None, (recipe.propose.pretrained, recipe.verify.pretrained)):
        fetch(source)


def train_paper(recipe: PaperRecipe, splits: Splits, run: Run) -> None:
    """A stage whose weights are already in the output folder is not trained again."""
    from metaphase_training.paper.detector import train_detectron2

    normalise, propose, verify = recipe.normalise.stage, recipe.propose.stage, recipe.verify.stage
    if not weights_path(run.out, normalise).exists():
        _train_generator(splits.train, recipe.normalise, run)
    export_pixel_network(run.out, normalise)
    engine, labelled = choose_engine(run.device.type), splits.fully_labelled()  # type: ignore[arg-type]
    if not weights_path(run.out, verify).exists():
        generator = engine.load(run.out, normalise)
        train, val = (Material(part, generator, propose.mpp, run, normalise) for part in (labelled.train, labelled.val))
        if not weights_path(run.out, propose).exists():
            train_detectron2(train, recipe.propose, run)
        train_classifier(train, val, recipe.verify, run)
    log.info("Exporting, and scoring on val and test")
    export_pixel_network(run.out, propose)
    export_pixel_network(run.out, verify)

    description = MitosisDescription(
        name=recipe.name,
        normalise=normalise,
        propose=propose,
        verify=verify,
        scoring=Scoring(detector_weight=0),
        threshold=recipe.threshold,
    )
    detector = MitosisDetector(Bundle(run.out, description), engine, report=False)
    figures = {
        name: score_bundle(detector, part) for name, part in (("val", labelled.val), ("test", labelled.test)) if part
    }
    for name, found in figures.items():
        log.info("%s: precision %.3f, recall %.3f, F1 %.3f", name, found["precision"], found["recall"], found["f1"])
    table = markdown_table(("split", *figures["val"]), [(name, *found.values()) for name, found in figures.items()])
    purpose = "Finds mitotic figures in H&E images with a ResNet CycleGAN, RetinaNet-R50-FPN and EfficientNet."
    method = "A hit lies within 7.5 µm. No figure was measured on MIDOG's hidden test set."
    pretrained = recipe.propose.pretrained, recipe.verify.pretrained
    card = model_card(recipe.name, purpose, "mitosis", splits, pretrained, f"{method}\n\n{table}")
    finish_bundle(run.out, description, figures, card)


def _train_generator(examples: Sequence[Example], recipe: RedrawRecipe, run: Run) -> None:
    def tissues(is_target: bool) -> Iterator[Tissue]:
        return (find_tissue(e.open()) for e in examples if (e.listed.domain == recipe.stage.target) == is_target)

    torch.manual_seed(run.seed)
    source, target = (TissueCrops(tissues(side), recipe.stage.mpp, run) for side in (False, True))
    gan = CropCycleGan(source, target, recipe, run)
    # As in CycleGAN's own code, an epoch is as long as the larger side has patches.
    patches = max(
        np.maximum(1, side.sizes // recipe.stage.pixels(recipe.crop_um)).prod(axis=1).sum() for side in (source, target)
    )
    fit(gan, recipe.schedule.over(int(patches)), run, recipe.stage.name)
    if gan.inverts_brightness():
        raise TrainingError(f"{run.out}: the generator swaps nuclei and background; train with another seed")
    save_network(gan.network.translator, run.out, recipe.stage, "float32")
