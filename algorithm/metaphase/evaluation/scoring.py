"""Scoring a run's output folder against a labelled set."""

import json
import os
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from metaphase.annotations.dataset import IMAGES_FILE, POINTS_FILE, LabelledPoints, ListedImage, read_image_list
from metaphase.annotations.points import read_points
from metaphase.annotations.table import read_table
from metaphase.cohort import result_owner
from metaphase.errors import MetaphaseError, TableError
from metaphase.evaluation.metrics import (
    ImageMatch,
    by_domain,
    count_greedy_matches,
    count_optimal_matches,
    ranked_hits,
    summarise,
)
from metaphase.images.header import checked_mpp
from metaphase.progress import track
from metaphase.result import CANDIDATES_FILE, DETECTIONS_FILE, SUMMARY_FILE

_LABEL = {"mitosis": "mitosis", "nuclei": "nucleus"}


def evaluate_run(predictions: Path, truth: Path, split: str | None = None) -> dict:
    """Figures for all images together, and for each domain. Every listed image must have a result."""
    image_list, point_list = _truth_files(truth)
    listed = read_image_list(image_list)
    images, points = read_image_list(image_list, split), LabelledPoints(point_list, listed)
    owners = {path.parent: result_owner(path.parent) for path in sorted(predictions.glob(f"*/{DETECTIONS_FILE}"))}
    if not owners:
        raise MetaphaseError(f"{predictions}: holds no results; give the folder that was --out")
    task = _task(points.labels, {owner[1] for owner in owners.values() if owner}, predictions)
    sources = {folder: owner and owner[0] for folder, owner in owners.items() if not owner or owner[1] in (task, None)}

    matches = []
    for image, folder in track(_result_folders(images, listed, sources, predictions), "Scoring", len(images)):
        matches.append(_match(image, folder, points.of(image, _LABEL[task]), task))
    return {"task": task, **by_domain(matches, partial(summarise, with_ap=task == "mitosis"))}


def _truth_files(truth: Path) -> tuple[Path, Path]:
    if truth.is_dir():
        return truth / IMAGES_FILE, truth / POINTS_FILE
    if "x" in next((row.cells for row in read_table(truth, ("file",))), ("x",)):
        return truth.with_name(IMAGES_FILE), truth
    return truth, truth.with_name(POINTS_FILE)


def _task(labels: set[str], ran: set[str | None], predictions: Path) -> str:
    labelled = {"nuclei" if label == "nucleus" else "mitosis" for label in labels} or set(_LABEL)
    possible = labelled & ((ran - {None}) or labelled)
    if not possible:
        raise MetaphaseError(f"{predictions}: these are not results for {min(labelled)}, which the truth labels")
    return min(possible)


def _result_folders(
    images: list[ListedImage], listed: list[ListedImage], sources: dict[Path, str | None], predictions: Path
) -> list[tuple[ListedImage, Path]]:
    """By the image's full path; for a run made elsewhere, by its stem if nothing else has that stem."""
    by_path = {source: folder for folder, source in sources.items()}
    by_stem = defaultdict(list)
    for folder, source in sources.items():
        by_stem[PurePath(source.replace("\\", "/")).stem if source else folder.name].append(folder)
    uses = Counter(image.path.stem for image in listed)
    found, missing = [], []
    for image in images:
        namesakes = by_stem[image.path.stem]
        only = namesakes[0] if len(namesakes) == uses[image.path.stem] == 1 else None
        if result := by_path.get(os.path.realpath(image.path), only):
            found.append((image, result))
        else:
            missing.append(image.path.name)
    if missing:
        raise MetaphaseError(
            f"{predictions}: no result for {len(missing)} of {len(images)} listed images, such as {missing[0]}; "
            "run them, or pick rows with --split"
        )
    return found


def _match(image: ListedImage, folder: Path, truth_px: np.ndarray, task: str) -> ImageMatch:
    mpp = _pixel_size(image, folder)
    truth, accepted = truth_px * mpp, read_points(folder / DETECTIONS_FILE)
    if task == "nuclei":
        counts = count_optimal_matches(truth, accepted[:, :2] * mpp)
        return ImageMatch(image.case, image.domain, counts, np.empty(0), np.empty(0, bool))
    ranked = read_points(folder / CANDIDATES_FILE) if (folder / CANDIDATES_FILE).exists() else accepted
    counts = count_greedy_matches(truth, accepted[:, :2] * mpp)
    return ImageMatch(
        image.case, image.domain, counts, ranked[:, 2], ranked_hits(truth, ranked[:, :2] * mpp, ranked[:, 2])
    )


def _pixel_size(image: ListedImage, folder: Path) -> tuple[float, float]:
    if image.mpp is not None:
        return checked_mpp(image.mpp, f"{image.row.path}, line {image.row.line}")
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        return summary["mpp_x"], summary["mpp_y"]
    except (OSError, ValueError, KeyError) as error:
        raise TableError(
            f"{image.row.path}, line {image.row.line}: no mpp here, nor in {folder / SUMMARY_FILE}"
        ) from error
