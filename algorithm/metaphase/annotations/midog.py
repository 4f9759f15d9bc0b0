"""MIDOG's and MIDOG++'s annotation JSON."""

import json
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from metaphase.annotations.labels import Labels, gathered
from metaphase.annotations.table import read_table
from metaphase.errors import TableError, reported_as

_CATEGORIES = {1: "mitosis", 2: "lookalike"}
_SCANNERS = ("Hamamatsu XR", "Hamamatsu S360", "Aperio CS2", "Leica GT450")  # of 50 images each, from id 1
_UNLABELLED_IDS = range(151, 201)  # listed, but nobody looked for figures in them
_SLIDES_FILE = "datasets_xvalidation.csv"


@dataclass(frozen=True)
class MidogImage:
    number: int
    stem: str
    domain: str
    labels: Labels | None  # None if the image was never labelled

    @property
    def scanner(self) -> str | None:
        return _SCANNERS[(self.number - 1) // 50] if 1 <= self.number <= 200 else None


def read_midog(path: Path) -> list[MidogImage]:
    with reported_as(TableError, f"{path}: not MIDOG's annotation JSON"):
        content = json.loads(path.read_bytes())
        points: dict[int, list] = {image["id"]: [] for image in content["images"]}
        for annotation in content["annotations"]:
            points[annotation["image_id"]].append((_CATEGORIES[annotation["category_id"]], _centre(annotation["bbox"])))
        return [
            MidogImage(
                image["id"],
                PureWindowsPath(image["file_name"]).stem,
                image.get("tumor_type") or "unnamed",
                gathered(points[image["id"]]) if points[image["id"]] or image["id"] not in _UNLABELLED_IDS else None,
            )
            for image in content["images"]
        ]


def read_midog_slides(annotations: Path) -> dict[int, str]:
    """MIDOG++'s own split by image id, if its table lies beside the JSON or one folder up."""
    tables = [path for folder in annotations.absolute().parents[:2] if (path := folder / _SLIDES_FILE).is_file()]
    rows = read_table(tables[0], ("slide", "dataset")) if tables else []
    return {int(row.number("slide")): row.text("dataset").lower() for row in rows}


def _centre(box: list) -> np.ndarray:
    corners = np.array(box, float).reshape(2, 2)
    if not (corners[1] > corners[0]).all():
        raise ValueError("a bbox is not x1, y1, x2, y2; COCO's x, y, width, height would be misread")
    return corners.mean(axis=0)
