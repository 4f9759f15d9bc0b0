"""A mitosis recipe, from images to a finished bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metaphase.bundles.bundle import Bundle, weights_path
from metaphase.bundles.description import MitosisDescription, PixelStage
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import Runner
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.detector import MitosisDetector
from metaphase.mitosis.normalise import colour_statistics, fit_recolouring
from metaphase_training.card import finish_bundle
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.export import (
    CALIBRATION_IMAGES,
    CALIBRATION_PX,
    export_float,
    export_int8,
    export_sharing_weights,
)
from metaphase_training.loop import Run
from metaphase_training.mitosis.card import mitosis_card
from metaphase_training.mitosis.detector import train_detector
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.threshold import (
    THRESHOLDS,
    choose_min_score,
    choose_threshold,
    sweep,
    validation_figures,
)
from metaphase_training.mitosis.verifier import train_verifier
from metaphase_training.pretrained import fetch
from metaphase_training.recipe import MitosisRecipe, NormaliseRecipe
from metaphase_training.translation.assessment import draw_normalisation, scanner_distance
from metaphase_training.translation.normaliser import check_target, train_normaliser

log = logging.getLogger(__name__)


def check_mitosis(recipe: MitosisRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    require_points([e for e in splits.train if e.source.figures], "mitosis", f"{data}: the train split")
    require_points(_scorable(splits.val), "mitosis", f"{data}: the val split")
    if recipe.normalise:
        check_target(splits.train, recipe.normalise.stage.target)
    for source in filter(None, (recipe.propose.pretrained, recipe.verify.pretrained)):
        fetch(source)


def train_mitosis(recipe: MitosisRecipe, splits: Splits, run: Run) -> None:
    """A stage whose weights are already in the output folder is not trained again."""
    generator = _normaliser(recipe.normalise, splits, run) if recipe.normalise else None
    propose, verify = recipe.propose.stage, recipe.verify.stage
    if not weights_path(run.out, propose).exists():
        train_detector(Material(splits.train, generator, propose.mpp, run.device), recipe.propose, run)
    if not weights_path(run.out, verify).exists():
        train_verifier(Material(splits.train, generator, verify.mpp, run.device), recipe.verify, run)

    log.info("Exporting and quantising")
    export_int8(run.out, propose, _calibration_crops(splits.train, generator, propose, run.seed))
    export_sharing_weights(run.out, verify, np.zeros((*[verify.pixels(verify.crop_um)] * 2, 3), np.uint8))

    log.info("Choosing the thresholds on val")
    fields = [example for example in _scorable(splits.val) if not example.source.centred]
    detector = OnnxEngine().load(run.out, propose)
    min_score = choose_min_score(fields, generator, detector, propose, recipe.propose.candidates_per_mm2)
    propose = propose.model_copy(update={"min_score": min_score})
    normalise = recipe.normalise.stage if recipe.normalise else None
    draft = MitosisDescription(
        name=recipe.name, normalise=normalise, propose=propose, verify=verify, scoring=recipe.scoring, threshold=0
    )
    sweeps = sweep(MitosisDetector(Bundle(run.out, draft), "cpu"), _scorable(splits.val))
    chosen = choose_threshold(sweeps)
    description = draft.model_copy(update={"threshold": float(THRESHOLDS[chosen])})
    figures: dict = {
        "sets": validation_figures(sweeps, chosen),
        "scanner_distance": scanner_distance(splits.val, generator) if generator else None,
    }
    for name, found in figures["sets"].items():
        log.info("%s: recall %.3f%s", name, found["recall"], "" if found["centred"] else f", F1 {found['f1']:.3f}")
    finish_bundle(run.out, description, figures, mitosis_card(description, recipe, splits, figures))


def _normaliser(recipe: NormaliseRecipe, splits: Splits, run: Run) -> Runner:
    if not weights_path(run.out, recipe.stage).exists():
        train_normaliser(splits.train, recipe, run)
    inputs = np.zeros((1, 2, 3), np.float32), colour_statistics(np.zeros((1, 3), np.uint8))[None]
    export_float(run.out, recipe.stage, inputs, [{1: "colours"}, {}])
    generator = OnnxEngine().load(run.out, recipe.stage)
    draw_normalisation(splits.val, generator, run.out / "normalisation.png")
    return generator


def _scorable(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.fully_labelled]


def _calibration_crops(
    examples: Sequence[Example], generator: Runner | None, stage: PixelStage, seed: int
) -> list[np.ndarray]:
    """Crops around figures, which excite the network most."""
    random = np.random.default_rng(seed)
    with_figures = [example for example in examples if len(example.points("mitosis"))]
    crops = []
    for index in random.permutation(len(with_figures))[:CALIBRATION_IMAGES]:
        image, centre = with_figures[index].open(), with_figures[index].points("mitosis")[0]
        recolour = fit_recolouring(generator, find_tissue(image).colours)
        crops.append(recolour(Resampled(image, stage.mpp).read_around(centre, CALIBRATION_PX)))
    return crops
