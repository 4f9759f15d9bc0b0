"""One job: an input folder in, the platform's JSON out."""

from pathlib import Path

from metaphase.annotations.grand_challenge import OUTPUT_FILES, REJECTED_NAME, multiple_points_text
from metaphase.cohort.folders import folder_names
from metaphase.console import complain
from metaphase.detector import Detector
from metaphase.errors import MetaphaseError, reported_as
from metaphase.files import write_folder
from metaphase.images.finding import find_images
from metaphase.images.reader import FORMATS, decode_image, read_header
from metaphase.result import POINT_NAMES

ASSUMED_MPP = 0.25

# The 2022 and 2025 layout. Those years rank every candidate; 2021 counts every listed point as a detection.
_RANKED_FOLDER = "histopathology-roi-cropout"


def process_folder(detector: Detector, source: Path, output: Path, points: str, file_name: str | None) -> list[str]:
    """One image gives the platform's single file; several get a folder each. Prints and returns the failures."""
    paths = find_images(source)
    failures = [] if paths else [f"{source}: no file in this folder is {FORMATS}"]
    folders = [output] if len(paths) == 1 else [output / name for name in folder_names(paths, source)]
    for path, folder in zip(paths, folders, strict=True):
        try:
            with reported_as(MetaphaseError, f"{path}: could not be processed"):
                text = _points_text(
                    detector, path, points == "all" or (points == "auto" and _RANKED_FOLDER in path.parts)
                )
            with reported_as(MetaphaseError, f"{folder}: cannot be written"):
                write_folder(folder, {file_name or OUTPUT_FILES[detector.task]: text})
        except MetaphaseError as error:
            failures.append(str(error))
    for failure in failures:
        complain(failure)
    return failures


def _points_text(detector: Detector, path: Path, list_all: bool) -> str:
    header = read_header(path)
    assumed = None if header.believable_mpp else ASSUMED_MPP
    if assumed:
        print(f"{path}: no believable pixel size; assuming {assumed} µm per pixel")
    result = detector.detect(decode_image(path, header, assumed))
    print(f"{path}: {result.count} found", flush=True)
    table = result.candidates if list_all else result.table
    names = [POINT_NAMES[result.task] if score >= result.threshold else REJECTED_NAME for score in table["score"]]
    # As the platform does: the file's own spacing, even a placeholder, and 1 where it has none.
    return multiple_points_text(table, names, header.spacing_mm or (1.0, 1.0))
