"""Scoring the container's output as each year's MIDOG evaluation does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metaphase.annotations.grand_challenge import (
    ACCEPTED_NAME,
    OUTPUT_FILES,
    REJECTED_NAME,
    Point,
    read_multiple_points,
)
from metaphase.annotations.midog import MidogImage, read_midog
from metaphase.errors import MetaphaseError, TableError
from metaphase.evaluation.metrics import (
    MITOSIS_RADIUS_UM,
    ImageMatch,
    by_domain,
    claim_in_order,
    count_greedy_matches,
    summarise,
)
from metaphase.images.finding import find_images
from metaphase.images.header import checked_mpp
from metaphase.images.reader import read_header

_OUTPUT_FILE = OUTPUT_FILES["mitosis"]
_BOX_UM, _MIN_OVERLAP = 22.5, 0.5
_DEFAULT_PROBABILITY = 0.5
_MAX_POSITION_UM = 10_000
_FROC_THRESHOLDS, _FROC_FALSE_PER_IMAGE = 40, np.linspace(0, 8, 50)


@dataclass(frozen=True)
class _Submitted(ImageMatch):
    truth: np.ndarray
    xy: np.ndarray


def evaluate_submission(output: Path, annotations: Path, year: int, image_folder: Path, mpp: float | None) -> dict:
    """As on the platform, only the images that have a result are scored."""
    listed = {image.stem: image for image in read_midog(annotations)}
    files = {} if mpp is not None else {path.stem: path for path in find_images(image_folder) if path.stem in listed}
    matches = []
    for stem, path in _result_files(output, list(files or listed)).items():
        if stem not in listed:
            raise MetaphaseError(f"{path}: {annotations} lists no image named {stem}")
        if labels := listed[stem].labels:
            truth = labels.of("mitosis") * _spacing_um(stem, files, image_folder, mpp)
            matches.append(_match(listed[stem], truth, _checked_points(path, year), year))
    if not matches:
        raise MetaphaseError(
            f"{output}: holds no {_OUTPUT_FILE} for a labelled image; give the container's output folder"
        )

    def figures_of(members: Sequence) -> dict:
        return summarise(members, with_ap=year >= 2022) | ({"froc": _froc(members)} if year >= 2025 else {})

    not_run = sum(image.labels is not None for image in listed.values()) - len(matches)
    return {"task": "mitosis", "year": year, "not_run": not_run, **by_domain(matches, figures_of)}


def _result_files(output: Path, stems: list[str]) -> dict[str, Path]:
    found = {path.parent.name: path for path in sorted(output.glob(f"*/{_OUTPUT_FILE}"))}
    single = output if output.is_file() else output / _OUTPUT_FILE
    if found or not single.is_file():
        return found
    if len(stems) > 1:
        raise MetaphaseError(f"{single}: does not say which image it is for; give that job's input folder as --images")
    return dict.fromkeys(stems, single)


def _spacing_um(stem: str, files: dict[str, Path], folder: Path, mpp: float | None) -> np.ndarray:
    if mpp is not None:
        return np.array(checked_mpp(mpp, "--mpp"))
    if stem not in files:
        raise MetaphaseError(
            f"{folder}: has no image {stem}, whose spacing puts its labels in mm; give --images or --mpp"
        )
    header = read_header(files[stem])
    if not header.spacing_mm or not header.believable_mpp:
        raise MetaphaseError(
            f"{files[stem]}: its tags give no believable spacing, so its result is not in real millimetres"
        )
    return np.multiply(header.spacing_mm, 1000)


def _checked_points(path: Path, year: int) -> Sequence[Point]:
    points = read_multiple_points(path)
    for number, point in enumerate(points if year >= 2025 else (), start=1):
        if point.name not in (ACCEPTED_NAME, REJECTED_NAME) or point.probability is None:
            raise TableError(
                f"{path}: point {number} needs a probability, and {ACCEPTED_NAME} or {REJECTED_NAME} as its name"
            )
        if not all(-MITOSIS_RADIUS_UM <= value <= _MAX_POSITION_UM for value in point.position_um[:2]):
            raise TableError(f"{path}: point {number} lies outside 0 to 10 mm, which aborts the {year} evaluation")
    return points


def _match(image: MidogImage, truth: np.ndarray, points: Sequence[Point], year: int) -> _Submitted:
    xyz = np.array([point.position_um for point in points]).reshape(-1, 3)
    xy = xyz[:, :2]
    scores = np.array([_DEFAULT_PROBABILITY if point.probability is None else point.probability for point in points])
    if year == 2021:  # every listed point counts, and so does its z
        counts = count_greedy_matches(np.pad(truth, ((0, 0), (0, 1))), xyz)
    else:
        counts = count_greedy_matches(truth, xy[[point.name in (None, ACCEPTED_NAME) for point in points]])
    shared = np.maximum(0, _BOX_UM - np.abs(xy[:, None] - truth)).prod(axis=2)
    overlaps = shared / (2 * _BOX_UM**2 - shared)
    choices = [np.argsort(-row)[: np.count_nonzero(row >= _MIN_OVERLAP)] for row in overlaps]
    return _Submitted(image.stem, image.domain, counts, scores, claim_in_order(choices, scores), truth, xy)


def _froc(matches: Sequence[_Submitted]) -> float:
    """The area under recall from 0 to 8 false positives per image, so at most 8."""
    scores = np.concatenate([match.scores for match in matches])
    if not len(scores):
        return 0.0
    thresholds = np.linspace(scores.min(), scores.max(), _FROC_THRESHOLDS)[::-1]
    found, false, missed = np.sum(
        [[count_greedy_matches(match.truth, match.xy[match.scores >= low]) for low in thresholds] for match in matches],
        axis=0,
    ).T
    recall = np.interp(_FROC_FALSE_PER_IMAGE, false / len(matches), found / np.maximum(1, found + missed), left=0)
    return float(np.trapezoid(recall, _FROC_FALSE_PER_IMAGE))
