"""A labelled set: `images.csv` lists the images, and `points.csv` their points."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from metaphase.annotations.labels import Labels, gathered
from metaphase.annotations.table import Row, read_point_rows, read_table
from metaphase.errors import TableError

IMAGES_FILE, POINTS_FILE = "images.csv", "points.csv"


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
    return in_split(list(images.values()), split, path)


def in_split(images: list[ListedImage], split: str | None, path: Path) -> list[ListedImage]:
    chosen = [image for image in images if split is None or image.split == split.lower()]
    if not chosen:
        splits = ", ".join(sorted({image.split for image in images if image.split})) or "none"
        raise TableError(
            f"{path}: lists no image to use" + (f" in split {split!r}; its splits: {splits}" if split else "")
        )
    return chosen


def read_point_list(path: Path, images: list[ListedImage], all_listed: bool = True) -> dict[Path, Labels]:
    """The points of a `points.csv`, by image. Unless `images` is the whole list, a file's name is enough."""
    listed, namesakes = {image.path for image in images}, defaultdict(list)
    for image in [] if all_listed else images:
        for name in (image.path.name, image.path.stem):
            namesakes[name].append(image.path)
    owners: dict[str, Path] = {}
    points = defaultdict(list)
    for row, label, xy in read_point_rows(path, "file"):
        if (text := row.text("file")) not in owners:
            named = _listed_path(row)
            if named not in listed and all_listed:
                raise row.error(f"{text} is not in the list of images")
            if named not in listed and len(namesakes[named.name]) > 1:
                raise row.error(f"several images are named {named.name}; give the path from this table")
            owners[text] = named if named in listed else next(iter(namesakes[named.name]), named)
        points[owners[text]].append((label, xy))
    return {image: gathered(own) for image, own in points.items()}


def _listed_path(row: Row) -> Path:
    if not row.text("file"):
        raise row.error("the file column is empty")
    return Path(os.path.normpath(row.path.parent / row.text("file").replace("\\", "/")))
