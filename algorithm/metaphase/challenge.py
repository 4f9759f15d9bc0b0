"""The grand-challenge.org entry: an input folder in, the platform's JSON out. Only a failure writes to stderr."""

import argparse
import os
import sys
from pathlib import Path

from metaphase.annotations.grand_challenge import multiple_points_text
from metaphase.cohort import folder_names
from metaphase.console import command_line, complain
from metaphase.detector import Detector
from metaphase.errors import MetaphaseError
from metaphase.files import write_folder
from metaphase.images.reader import decode_image, find_images, read_header
from metaphase.mitosis.detector import MitosisDetector
from metaphase.nuclei.detector import NucleiDetector
from metaphase.result import POINT_NAMES

ASSUMED_MPP = 0.25
OUTPUT_FILES = {"mitosis": "mitotic-figures.json", "nuclei": "nuclei.json"}

# The 2022 and 2025 layout. Those years rank every candidate; 2021 counts every listed point as a detection.
_RANKED_FOLDER = "histopathology-roi-cropout"


def main() -> None:
    parser = argparse.ArgumentParser(description="Run metaphase as a grand-challenge.org algorithm.")
    parser.add_argument(
        "--task", type=_task, default=os.environ.get("METAPHASE_TASK") or "mitosis", help="mitosis or nuclei"
    )
    parser.add_argument("--input", type=Path, default=Path("/input"))
    parser.add_argument("--output", type=Path, default=Path("/output"))
    parser.add_argument("--model", help="a shipped model's name, or a bundle's folder")
    parser.add_argument(
        "--points", choices=("auto", "accepted", "all"), default="auto", help="which mitosis candidates to list"
    )
    options = parser.parse_args()
    with command_line():
        detector = (MitosisDetector if options.task == "mitosis" else NucleiDetector)(options.model or options.task)
        sys.exit(not process_folder(detector, options.input, options.output, options.points))


def process_folder(detector: Detector, source: Path, output: Path, points: str = "auto") -> bool:
    """One image gives the platform's single file; several get a folder each. Returns whether all succeeded."""
    paths = find_images(source)
    if not paths:
        raise MetaphaseError(f"{source}: holds no TIFF, PNG, JPEG or MHA image")
    folders = [output / name for name in folder_names(paths, source)] if len(paths) > 1 else [output]
    succeeded = True
    for path, folder in zip(paths, folders, strict=True):
        try:
            list_all = points == "all" or (points == "auto" and _RANKED_FOLDER in path.parts)
            write_folder(folder, {OUTPUT_FILES[detector.task]: _points_text(detector, path, list_all)})
        except MetaphaseError as error:
            complain(str(error))
            succeeded = False
    return succeeded


def _points_text(detector: Detector, path: Path, list_all: bool) -> str:
    header = read_header(path)
    assumed = None if header.believable_mpp else ASSUMED_MPP
    if assumed:
        print(f"{path}: no believable pixel size; assuming {assumed} µm per pixel")
    result = detector.detect(decode_image(path, header, assumed))
    print(f"{path}: {result.count} found")
    table, name = result.candidates if list_all else result.table, POINT_NAMES[result.task]
    names = [name if score >= result.threshold else "non-mitotic figure" for score in table["score"]]
    # As the platform does: the file's own spacing, even a placeholder, and 1 where it has none.
    return multiple_points_text(table, names, header.spacing_mm or (1.0, 1.0))


def _task(name: str) -> str:
    if name.strip().lower() not in OUTPUT_FILES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(OUTPUT_FILES)}")
    return name.strip().lower()
