"""`metaphase train`: a recipe and a data folder become a bundle."""

import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path

import torch
from pydantic import TypeAdapter

from metaphase.annotations.dataset import LABELS
from metaphase.bundles.runners import Device, choose_engine
from metaphase.errors import reported_as
from metaphase.files import is_hidden, write_folder
from metaphase.parallel import thread_count
from metaphase_training.data.sets import Splits, load_splits
from metaphase_training.errors import TrainingError
from metaphase_training.loop import Run
from metaphase_training.mitosis.pipeline import check_mitosis, train_mitosis
from metaphase_training.nuclei.pipeline import check_nuclei, train_nuclei
from metaphase_training.recipe import AnyRecipe, Recipe, load_recipe

log = logging.getLogger(__name__)

RECORD_FILE = "recipe.json"
_PIPELINES: dict[str, tuple[Callable, Callable]] = {
    "mitosis": (check_mitosis, train_mitosis),
    "nuclei": (check_nuclei, train_nuclei),
}


def train(recipe: str, data: Path, out: Path, device: Device = "auto") -> None:
    """Train into `out`, or go on with the run that is there."""
    settings = load_recipe(recipe)
    splits = load_splits(data, settings.sources)
    check, make_bundle = _PIPELINES[settings.task]
    check(settings, splits, data)
    run = Run(out, settings.seed, torch.device(choose_engine(device).name), settings.checkpoint_seconds)
    _claim(out, settings, splits)
    torch.set_num_threads(thread_count())
    log.info("Training on %d images, validating on %d, on %s", len(splits.train), len(splits.val), run.device)
    make_bundle(settings, splits, run)
    log.info("The bundle is in %s", out)


def _claim(out: Path, settings: Recipe, splits: Splits) -> None:
    """Refuse a folder that holds anything but this same run."""
    record = {"recipe": settings.model_dump(mode="json"), "train_labels_sha256": _fingerprint(splits)}
    path = out / RECORD_FILE
    if path.exists():
        with reported_as(TrainingError, str(path)):
            stored = json.loads(path.read_bytes())
            same = TypeAdapter(AnyRecipe).validate_python(stored["recipe"]) == settings
        if not same or stored["train_labels_sha256"] != record["train_labels_sha256"]:
            raise TrainingError(f"{out}: holds a run with another recipe or other data; choose another --out")
    elif out.exists() and not all(is_hidden(entry, out) for entry in out.iterdir()):
        raise TrainingError(f"{out}: is not empty; choose another --out")
    else:
        write_folder(out, {RECORD_FILE: json.dumps(record, indent=1, ensure_ascii=False) + "\n"})


def _fingerprint(splits: Splits) -> str:
    rows = [
        (example.listed.path.name, example.listed.mpp, [example.points(label).tolist() for label in LABELS])
        for example in splits.train
    ]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
