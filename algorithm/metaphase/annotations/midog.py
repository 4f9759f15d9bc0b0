"""MIDOG's and MIDOG++'s annotation JSON."""

import json
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from metaphase.errors import TableError, reported_as

_FIGURE_CATEGORY = 1  # 2 is a look-alike
_UNLABELLED_IDS = range(151, 201)  # the Leica GT450 scans: listed, but nobody looked for figures in them


@dataclass(frozen=True)
class MidogImage:
    stem: str
    domain: str
    figures_px: np.ndarray | None  # None if the image was never labelled


def read_midog(path: Path) -> list[MidogImage]:
    with reported_as(TableError, f"{path}: not MIDOG's annotation JSON"):
        content = json.loads(path.read_bytes())
        boxes: dict[int, list] = {image["id"]: [] for image in content["images"]}
        for annotation in content["annotations"]:
            if annotation["category_id"] == _FIGURE_CATEGORY:
                boxes[annotation["image_id"]].append(annotation["bbox"])
        annotated = {annotation["image_id"] for annotation in content["annotations"]}
        return [
            MidogImage(
                PureWindowsPath(image["file_name"]).stem,
                image.get("tumor_type") or "unnamed",
                _centres(boxes[image["id"]])
                if image["id"] in annotated or image["id"] not in _UNLABELLED_IDS
                else None,
            )
            for image in content["images"]
        ]


def _centres(boxes: list) -> np.ndarray:
    corners = np.array(boxes, float).reshape(len(boxes), 2, 2)
    if not (corners[:, 1] > corners[:, 0]).all():
        raise ValueError("a bbox is not x1, y1, x2, y2; COCO's x, y, width, height would be misread")
    return corners.mean(axis=1)
