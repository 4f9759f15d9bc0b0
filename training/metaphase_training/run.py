"""`metaphase train`: a recipe and a data folder become a bundle."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import PartialState
from pydantic import TypeAdapter

from metaphase.annotations.labels import LABELS
from metaphase.bundles.runners import Device, choose_engine
from metaphase.errors import reported_as
from metaphase.files import sampled_digest, write_folder
from metaphase.listing import is_users
from metaphase.parallel import thread_count
from metaphase_training.context import Run
from metaphase_training.data.sets import Splits, load_splits
from metaphase_training.errors import TrainingError
from metaphase_training.fine_tuning import check_fine_tune, fine_tune, open_start
from metaphase_training.mitosis.pipeline import check_mitosis, train_mitosis, with_own_target
from metaphase_training.nuclei.pipeline import check_nuclei, train_nuclei
from metaphase_training.paper.pipeline import check_paper, train_paper
from metaphase_training.recipe import AnyRecipe, load_recipe
from metaphase_training.schema.common import Recipe
from metaphase_training.schema.fine_tuning import FineTuneRecipe
from metaphase_training.schema.mitosis import MitosisRecipe
from metaphase_training.transfer.experiments import check_experiments, run_experiments
from metaphase_training.transfer.pipeline import check_transfer, train_transfer

log = logging.getLogger(__name__)

RECORD_FILE = "recipe.json"
_PIPELINES: dict[str, tuple[Callable, Callable]] = {
    "mitosis": (check_mitosis, train_mitosis),
    "mitosis-paper": (check_paper, train_paper),
    "fine-tune": (check_fine_tune, fine_tune),
    "nuclei": (check_nuclei, train_nuclei),
    "nuclei-transfer": (check_transfer, train_transfer),
    "nuclei-experiments": (check_experiments, run_experiments),
}


def train(
    recipe: str,
    data: Path,
    out: Path,
    device: Device = "auto",
    *,
    start: str | None = None,
    unlabelled: Path | None = None,
    mpp: float | None = None,
) -> None:
    """Train into `out`, or go on with the run that is there."""
    team = PartialState(cpu=choose_engine(device).name == "cpu")
    logging.getLogger(__package__).setLevel(logging.WARNING if team.process_index else logging.INFO)
    settings = load_recipe(recipe)
    task = settings.task.partition("-")[0]
    if isinstance(settings, FineTuneRecipe) and (start or settings.start):
        settings = settings.model_copy(update={"start": start or settings.start})
        task = open_start(settings.start).description.task
    elif start or isinstance(settings, FineTuneRecipe):
        raise TrainingError("--from and the `fine-tune` recipe go together; leave RECIPE out, or base it on that one")
    splits = load_splits(data, settings.sources, task, settings.split, unlabelled=unlabelled, mpp=mpp)
    if isinstance(settings, MitosisRecipe):
        settings = with_own_target(settings, splits)
    check, make_bundle = _PIPELINES[settings.task]
    check(settings, splits, data)
    with team.main_process_first():
        _claim(out, settings, splits)
    run = Run(
        out,
        settings.seed,
        team.device,
        settings.checkpoint_seconds,
        settings.memory_gb,
        rank=team.process_index,
        processes=team.num_processes,
    )
    torch.set_num_threads(max(1, thread_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    where = f"{run.processes} × {run.device.type}" if run.processes > 1 else run.device
    log.info("Training on %d images, validating on %d, on %s", len(splits.train), len(splits.val), where)
    make_bundle(settings, splits, run)
    log.info("Finished: %s", out)
    run.wait_for_all()
    team.destroy_process_group()


def _claim(out: Path, settings: Recipe, splits: Splits) -> None:
    """Refuse a folder that holds anything but this same run."""
    marks = _fingerprints(splits)
    record = {"recipe": settings.model_dump(mode="json"), **marks}
    path = out / RECORD_FILE
    if path.exists():
        with reported_as(TrainingError, str(path)):
            stored = json.loads(path.read_bytes())
            same = TypeAdapter(AnyRecipe).validate_python(stored["recipe"]) == settings
        if not same or any(stored.get(key, mark) != mark for key, mark in marks.items()):
            raise TrainingError(
                f"{out}: holds a run with another recipe (see {RECORD_FILE}) or other data; choose another --out"
            )
    elif out.exists() and any(is_users(entry.name) for entry in out.iterdir()):
        raise TrainingError(f"{out}: is not empty; choose another --out")
    else:
        write_folder(out, {RECORD_FILE: json.dumps(record, indent=1, ensure_ascii=False) + "\n"})


def _fingerprints(splits: Splits) -> dict[str, str]:
    labels = [
        (example.listed.path.name, example.listed.mpp, [example.points(label).tolist() for label in LABELS])
        for example in splits.train
    ]
    images = list(map(sampled_digest, dict.fromkeys(example.listed.path for example in splits.train)))
    return {
        key: hashlib.sha256(json.dumps(rows).encode()).hexdigest()
        for key, rows in (("train_labels_sha256", labels), ("train_images_sha256", images))
    }
