"""A mitosis recipe, from images to a finished bundle."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from metaphase.bundles.bundle import Bundle, weights_path
from metaphase.bundles.description import MitosisDescription, PixelStage, ScoutStage, scout_stage
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import Runner
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.detector import MitosisDetector
from metaphase.mitosis.normalise import fit_recolouring
from metaphase_training.card import finish_bundle
from metaphase_training.context import Run
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.export import (
    CALIBRATION_IMAGES,
    CALIBRATION_PX,
    export_colour_generator,
    export_int8,
    export_sharing_weights,
)
from metaphase_training.mitosis.atypical import calibrate_atypical
from metaphase_training.mitosis.card import mitosis_card
from metaphase_training.mitosis.detector import train_detector
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.scout import train_scout
from metaphase_training.mitosis.threshold import (
    THRESHOLDS,
    calibrate,
    choose_min_score,
    choose_threshold,
    sweep,
    validation_figures,
)
from metaphase_training.mitosis.verifier import train_verifier
from metaphase_training.pretrained import fetch
from metaphase_training.recipe import load_recipe, merged
from metaphase_training.schema.mitosis import MitosisRecipe, NormaliseRecipe, ProposeRecipe, VerifyRecipe
from metaphase_training.translation.assessment import draw_normalisation, scanner_distance
from metaphase_training.translation.normaliser import check_target, train_normaliser

log = logging.getLogger(__name__)


def with_own_target(recipe: MitosisRecipe, splits: Splits) -> MitosisRecipe:
    """Users' data lacks the shipped recipe's target scanner. Their commonest domain takes its place."""
    domains, shipped = Counter(example.listed.domain for example in splits.train), load_recipe("mitosis").model_dump()
    target = recipe.normalise and recipe.normalise.stage.target
    if target != shipped["normalise"]["stage"]["target"] or target in domains or not domains:
        return recipe
    own = {"normalise": {"stage": {"target": domains.most_common(1)[0][0]}}}
    return MitosisRecipe.model_validate(merged(recipe.model_dump(), own))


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
    make_detector(recipe.propose, scout_stage(propose, recipe.scoring), splits.train, generator, run)
    make_verifier(recipe.verify, splits.train, generator, run)

    log.info("Choosing the thresholds on val")
    fields = [example for example in _scorable(splits.val) if not example.source.centred]
    detector = OnnxEngine().load(run.out, propose)
    min_score = choose_min_score(fields, generator, detector, propose, recipe.propose.candidates_per_mm2)
    propose = propose.model_copy(update={"min_score": min_score})
    normalise = recipe.normalise.stage if recipe.normalise else None
    draft = MitosisDescription(
        name=recipe.name, normalise=normalise, propose=propose, verify=verify, scoring=recipe.scoring, threshold=0
    )
    uncalibrated = MitosisDetector(Bundle(run.out, draft), "cpu", report=False)
    calibration, sweeps = calibrate(sweep(uncalibrated, _scorable(splits.val)))
    chosen = choose_threshold(sweeps)
    threshold = float(THRESHOLDS[chosen])
    atypical_calibration, atypical = calibrate_atypical(sweeps, threshold)
    description = draft.model_copy(
        update={"calibration": calibration, "atypical_calibration": atypical_calibration, "threshold": threshold}
    )
    figures: dict = {
        "sets": validation_figures(sweeps, chosen),
        "atypical": atypical,
        "scanner_distance": scanner_distance(splits.val, generator) if generator else None,
    }
    for name, found in figures["sets"].items():
        log.info("%s: recall %.3f%s", name, found["recall"], "" if found["centred"] else f", F1 {found['f1']:.3f}")
    finish_bundle(run.out, description, figures, mitosis_card(description, recipe, splits, figures))


def make_detector(
    recipe: ProposeRecipe, scout: ScoutStage | None, examples: Sequence[Example], generator: Runner | None, run: Run
) -> None:
    material = cache(partial(Material, examples, generator, recipe.stage.mpp, run))
    if not weights_path(run.out, recipe.stage).exists():
        train_detector(material(), recipe, run)
    if scout and not weights_path(run.out, scout).exists():
        train_scout(material(), recipe, scout, run)
    log.info("Quantising the detector")
    crops = _calibration_crops(examples, generator, recipe.stage, run.seed)
    for stage in filter(None, (recipe.stage, scout)):
        export_int8(run.out, stage, crops)


def make_verifier(recipe: VerifyRecipe, examples: Sequence[Example], generator: Runner | None, run: Run) -> None:
    if not weights_path(run.out, recipe.stage).exists():
        train_verifier(Material(examples, generator, recipe.stage.mpp, run), recipe, run)
    log.info("Exporting the verifier")
    side = recipe.stage.pixels(recipe.stage.crop_um)
    export_sharing_weights(run.out, recipe.stage, np.zeros((side, side, 3), np.uint8))


def _normaliser(recipe: NormaliseRecipe, splits: Splits, run: Run) -> Runner:
    if not weights_path(run.out, recipe.stage).exists():
        train_normaliser(splits.train, recipe, run)
    export_colour_generator(run.out, recipe.stage)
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
