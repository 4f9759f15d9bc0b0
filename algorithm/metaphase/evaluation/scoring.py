"""Scoring a run's output folder against a labelled set."""

import json
import os
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from metaphase.annotations.dataset import ListedImage, in_split
from metaphase.annotations.labels import LABELS, TASK_LABELS, Labels
from metaphase.annotations.points import read_points
from metaphase.annotations.sets import open_set
from metaphase.cohort.folders import result_owner
from metaphase.errors import MetaphaseError
from metaphase.evaluation.metrics import (
    ImageMatch,
    by_domain,
    count_greedy_matches,
    count_optimal_matches,
    ranked_hits,
    summarise,
)
from metaphase.images.header import checked_mpp
from metaphase.images.outlines import points_within
from metaphase.progress import track
from metaphase.result import CANDIDATES_FILE, DETECTIONS_FILE, SUMMARY_FILE


def evaluate_run(predictions: Path, truth: Path, split: str | None = None, images: Path | None = None) -> dict:
    """Figures for all images together, and for each domain. Every labelled image must have a result."""
    found = open_set(truth, images)
    owners = {path.parent: result_owner(path.parent) for path in sorted(predictions.glob(f"*/{DETECTIONS_FILE}"))}
    if not owners:
        raise MetaphaseError(f"{predictions}: holds no results; give the folder that was --out")
    task = _task(found.names, {owner[1] for owner in owners.values() if owner}, predictions)
    labels = found.for_task(task).labels
    scored = in_split([image for image in found.images if image.path in labels], split, truth)
    sources = {folder: owner and owner[0] for folder, owner in owners.items() if not owner or owner[1] in (task, None)}

    matches = []
    for image, folder in track(_result_folders(scored, found.images, sources, predictions), "Scoring", len(scored)):
        matches.append(_match(image, folder, labels[image.path], task))
    return {"task": task, **by_domain(matches, partial(summarise, with_ap=task == "mitosis"))}


def _task(labels: set[str], ran: set[str | None], predictions: Path) -> str:
    labelled = {"nuclei" if label == "nucleus" else "mitosis" for label in labels & set(LABELS)} or set(TASK_LABELS)
    possible = labelled & ((ran - {None}) or labelled)
    if not possible:
        raise MetaphaseError(f"{predictions}: these are not results for {min(labelled)}, which the truth labels")
    return min(possible)


def _result_folders(
    images: list[ListedImage], listed: list[ListedImage], sources: dict[Path, str | None], predictions: Path
) -> list[tuple[ListedImage, Path]]:
    """By the image's full path; for a run made elsewhere, by its folder and stem, or its stem, if those are unique."""
    by_path = {source: folder for folder, source in sources.items()}
    by_name = defaultdict(list)
    for folder, source in sources.items():
        for name in _names(PurePath(source.replace("\\", "/"))) if source else [folder.name]:
            by_name[name].append(folder)
    uses = Counter(name for image in listed for name in _names(image.path))
    found, missing = [], []
    for image in images:
        only = next((by_name[name][0] for name in _names(image.path) if len(by_name[name]) == uses[name] == 1), None)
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


def _names(path: PurePath) -> list[str]:
    return [f"{path.parent.name}/{path.stem}", path.stem]


def _match(image: ListedImage, folder: Path, labels: Labels, task: str) -> ImageMatch:
    def labelled(points: np.ndarray) -> np.ndarray:
        return points if labels.outline is None else points[points_within(labels.outline, points[:, :2])]

    mpp = _pixel_size(image, folder)
    truth, accepted = labelled(labels.of(TASK_LABELS[task])) * mpp, labelled(read_points(folder / DETECTIONS_FILE))
    if task == "nuclei":
        counts = count_optimal_matches(truth, accepted[:, :2] * mpp)
        return ImageMatch(image.case, image.domain, counts, np.empty(0), np.empty(0, bool))
    ranked = labelled(read_points(folder / CANDIDATES_FILE)) if (folder / CANDIDATES_FILE).exists() else accepted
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
        raise image.row.error(f"no mpp here, nor in {folder / SUMMARY_FILE}") from error
