"""`metaphase train --from`: a bundle adapted to a few images.

Its thresholds are kept and no model is selected, so the held-out cases judge it without having shaped it.
"""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely

from metaphase.annotations.labels import TASK_LABELS
from metaphase.bundles.bundle import DESCRIPTION_FILE, Bundle, find_bundle, open_bundle
from metaphase.bundles.description import FORMAT_VERSION, MitosisDescription, NormaliseStage, NucleiDescription
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.errors import BundleError, reported_as
from metaphase.files import write_text
from metaphase.images.reader import read_header
from metaphase.mitosis.detector import MitosisDetector
from metaphase.nuclei.detector import NucleiDetector
from metaphase.nuclei.normalise import StainNormaliser
from metaphase_training.card import finish_bundle, markdown_table, model_card
from metaphase_training.context import Run
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.data.windows import cut_up
from metaphase_training.errors import TrainingError
from metaphase_training.export import copy_stage, export_colour_generator
from metaphase_training.mitosis.pipeline import make_detector, make_verifier
from metaphase_training.nuclei.material import decoded, load_labelled, split_by_stain
from metaphase_training.nuclei.pipeline import make_unet
from metaphase_training.schema.fine_tuning import FineTuneRecipe
from metaphase_training.schema.mitosis import ProposeRecipe, VerifierPhase, VerifyRecipe
from metaphase_training.schema.nuclei import StainRecipe
from metaphase_training.scoring import score_bundle
from metaphase_training.translation.normaliser import adapt_normaliser

log = logging.getLogger(__name__)


def open_start(model: str) -> Bundle:
    with reported_as(BundleError, model):
        task = json.loads((find_bundle(model) / DESCRIPTION_FILE).read_bytes())["task"]
    kind: Any = MitosisDescription if task == "mitosis" else NucleiDescription
    return open_bundle(model, kind)


def check_fine_tune(recipe: FineTuneRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    start = open_start(recipe.start).description
    labelled = _held_out(splits, start.task)
    if start.task == "mitosis" and (
        start.propose.network != "retinanet-resnet18"
        or not isinstance(start.normalise, NormaliseStage | None)
        or not start.verify
        or len(start.verify.outputs) < 2
    ):
        raise TrainingError(f"{recipe.start}: only the shipped kind of networks can be fine-tuned, not the paper's")
    if not labelled.train + labelled.val:
        if start.task == "nuclei" or not start.normalise:
            raise TrainingError(f"{data}: holds no labels, and {recipe.start} has no scanner normalisation to fit")
        return
    require_points(labelled.train, TASK_LABELS[start.task], f"{data}: too few labels: what is left to train on")
    require_points(labelled.val, TASK_LABELS[start.task], f"{data}: too few labels: what is held out")
    for stain in split_by_stain(labelled) if start.task == "nuclei" else ():
        if stain not in [stage.stain for stage in start.stages]:
            raise TrainingError(f"{data}: holds {stain} images, for which {recipe.start} has no network")


def fine_tune(recipe: FineTuneRecipe, splits: Splits, run: Run) -> None:
    start = _pinned(open_start(recipe.start), run)
    task, run = start.description.task, replace(run, start=start.folder)
    description = start.description.model_copy(update={"name": recipe.name, "format_version": FORMAT_VERSION})
    labelled = _held_out(splits, task)
    if not labelled.train:
        figures, section = _fit_normalisation(recipe, description, splits.train + splits.val, run)
    else:
        if task == "mitosis":
            description = _without_scout(description)
            _tune_mitosis(recipe, description, labelled, run)
        else:
            _tune_nuclei(recipe, description, labelled, run)
        figures, section = _compare(start, Bundle(run.out, description), labelled)
    purpose = f"Fine-tuned from the bundle `{start.description.name}`, whose model card names its data and their terms."
    card = model_card(recipe.name, purpose, TASK_LABELS[task], labelled if labelled.train else splits, [], section)
    finish_bundle(run.out, description, figures, card)


def _pinned(start: Bundle, run: Run) -> Bundle:
    """The run's own copy, so that it resumes from the same weights after `start` has changed, as by an upgrade."""
    folder = run.checkpoints / ".start"  # hidden, or a container given this run would find two bundles
    if not (folder / DESCRIPTION_FILE).exists():
        for stage in start.description.networks:
            copy_stage(start.folder, folder, stage)
        write_text(folder / DESCRIPTION_FILE, start.description.model_dump_json(indent=2))
    return open_start(str(folder))


def _held_out(splits: Splits, task: str) -> Splits:
    """With a single case, about a quarter of its parts is held out."""
    labelled = splits.fully_labelled()
    if labelled.val or not labelled.train:
        return labelled
    parts = [
        part for example in labelled.train for part in (_quarters(example) if len(labelled.train) < 4 else [example])
    ]
    parts.sort(key=lambda part: -len(part.points(TASK_LABELS[task])))
    return Splits([part for index, part in enumerate(parts) if index % 4 != 1], parts[1::4])


def _quarters(example: Example) -> list[Example]:
    header = read_header(example.listed.path)
    area = example.window.area if example.window else shapely.box(0, 0, header.width, header.height)
    left, top, right, bottom = area.bounds
    return [
        replace(example, window=part) for part in cut_up(area, max(256, math.ceil(max(right - left, bottom - top) / 2)))
    ]


def _without_scout(stages: MitosisDescription) -> MitosisDescription:
    """It would pass over the figures that only the tuned detector knows."""
    search = stages.scoring.search and stages.scoring.search.model_copy(update={"scout_channels": None})
    return stages.model_copy(update={"scoring": stages.scoring.model_copy(update={"search": search})})


def _tune_mitosis(recipe: FineTuneRecipe, stages: MitosisDescription, splits: Splits, run: Run) -> None:
    assert run.start and stages.verify
    generator = None
    if stages.normalise:
        copy_stage(run.start, run.out, stages.normalise)
        generator = OnnxEngine().load(run.out, stages.normalise)
    propose = ProposeRecipe(stage=stages.propose, pretrained=None, schedule=recipe.propose, mining_rounds=2)
    phase = VerifierPhase(variant=stages.verify.variant, schedule=recipe.verify, mining_rounds=0)
    verify = VerifyRecipe(stage=stages.verify, pretrained=None, phases=(phase,))
    run = _tempered(run, splits.train, "mitosis", recipe.halfway_figures)
    make_detector(propose, None, splits.train, generator, run)
    make_verifier(verify, splits.train, generator, run)


def _tune_nuclei(recipe: FineTuneRecipe, stages: NucleiDescription, splits: Splits, run: Run) -> None:
    assert run.start
    by_stain = split_by_stain(splits)
    for network in stages.networks:
        if network.name not in by_stain:
            copy_stage(run.start, run.out, network)
    for stage in (stage for stage in stages.stages if stage.stain in by_stain):
        labels = recipe.labels_for(stage.stain)
        images = load_labelled(by_stain[stage.stain].train, stage.stain, stage, labels)
        if stage.stain == "he" and (steps := stages.normalise):
            normalise = StainNormaliser(
                steps.mixture, *(OnnxEngine().load(run.out, s) for s in (steps.mixture, steps.repair))
            )
            images = [replace(image, tissue=decoded(normalise(image.tissue), stage.mpp)) for image in images]
        unet = StainRecipe(stage=stage, pretrained=None, labels=labels, schedule=recipe.nuclei)
        make_unet(images, [], unet, _tempered(run, by_stain[stage.stain].train, "nucleus", recipe.halfway_nuclei))


def _tempered(run: Run, examples: list[Example], label: str, halfway: int) -> Run:
    """The fewer the labels, the less of the change in weights is kept."""
    count = max(1, sum(len(example.points(label)) for example in examples))
    return replace(run, kept_change=count / (count + halfway))


def _compare(start: Bundle, tuned: Bundle, splits: Splits) -> tuple[dict, str]:
    kind = MitosisDetector if start.description.task == "mitosis" else NucleiDetector
    figures = {
        when: score_bundle(kind(bundle, "cpu", report=False), splits.val)
        for when, bundle in (("before", start), ("after", tuned))
    }
    cases = {example.listed.case for example in splits.val}
    held_out = f"{len(cases)} held-out case" + "s" * (len(cases) > 1)
    if cases & {example.listed.case for example in splits.train}:
        held_out = "held-out parts of the only case, which flatters it"
    before, after = (found["f1"] for found in figures.values())
    log.info("F1 on %s: %.3f before, %.3f after", held_out, before, after)
    if after < before:
        log.info("The starting bundle did better; keep using it, or label more images")
    table = markdown_table(("", *figures["before"]), [(when, *found.values()) for when, found in figures.items()])
    return figures, f"On {held_out}, at the starting bundle's thresholds.\n\n{table}"


def _fit_normalisation(
    recipe: FineTuneRecipe, stages: MitosisDescription, examples: list[Example], run: Run
) -> tuple[dict, str]:
    assert run.start and isinstance(stages.normalise, NormaliseStage)
    log.info("There are no labels, so only the scanner normalisation is fitted")
    before, after = adapt_normaliser(examples, stages.normalise, recipe.normalise, run)
    export_colour_generator(run.out, stages.normalise)
    for network in stages.networks[1:]:
        copy_stage(run.start, run.out, network)
    finding = f"Distance from the target's colours, in 8-bit levels: {before:.2f} before, {after:.2f} after"
    log.info(finding)
    return {"colour_distance": {"before": before, "after": after}}, f"{finding}. Without labels, F1 is unknown."
