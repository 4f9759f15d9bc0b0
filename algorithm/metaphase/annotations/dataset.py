"""A labelled set: `images.csv` lists the images, and `points.csv` their points."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metaphase.annotations.table import Row, read_table
from metaphase.errors import TableError

IMAGES_FILE, POINTS_FILE = "images.csv", "points.csv"
LABELS = ("mitosis", "lookalike", "nucleus")


@dataclass(frozen=True)
class ListedImage:
    path: Path
    mpp: float | None
    case: str
    split: str
    domain: str
    row: Row  # for columns that only some sets have


def read_image_list(path: Path, split: str | None = None) -> list[ListedImage]:
    """Only `file` is required. An image without a case is its own case."""
    images: dict[Path, ListedImage] = {}
    for row in read_table(path, ("file",)):
        image = ListedImage(
            path=_listed_path(row),
            mpp=row.number("mpp") if row.text("mpp") else None,
            case=row.text("case") or row.text("file"),
            split=row.text("split").lower(),
            domain=row.text("domain") or "unnamed",
            row=row,
        )
        if images.setdefault(image.path, image).row.cells != row.cells:
            raise row.error(f"{row.text('file')} is also on line {images[image.path].row.line}, with other values")
    chosen = [image for image in images.values() if split is None or image.split == split.lower()]
    if not chosen:
        splits = ", ".join(sorted({image.split for image in images.values() if image.split})) or "none"
        raise TableError(f"{path}: lists no image" + (f" in split {split!r}; its splits: {splits}" if split else ""))
    return chosen


class LabelledPoints:
    """The points of a `points.csv`, each of which belongs to one of `images`."""

    def __init__(self, path: Path, images: list[ListedImage]) -> None:
        listed = {image.path for image in images}
        self._points: defaultdict[tuple[Path, str], list[tuple[float, float]]] = defaultdict(list)
        for row in read_table(path, ("file", "x", "y", "label")):
            image, label = _listed_path(row), row.text("label").lower()
            if image not in listed:
                raise row.error(f"{row.text('file')} is not in the list of images")
            if label not in LABELS:
                raise row.error(f"the label {row.text('label')!r} is not one of {', '.join(LABELS)}")
            self._points[image, label].append((row.number("x"), row.number("y")))

    @property
    def labels(self) -> set[str]:
        return {label for _, label in self._points}

    def of(self, image: ListedImage, label: str) -> np.ndarray:
        return np.array(self._points.get((image.path, label), [])).reshape(-1, 2)


def _listed_path(row: Row) -> Path:
    if not row.text("file"):
        raise row.error("the file column is empty")
    return Path(os.path.normpath(row.path.parent / row.text("file").replace("\\", "/")))
