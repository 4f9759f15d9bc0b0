"""Annotation files that each belong to one image, and are named after it."""

import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import shapely

from metaphase.annotations.labels import LABELS, UNNAMED, Labels, gathered, meaning
from metaphase.annotations.shapes import SHAPE_SUFFIXES, is_left_out, joined_outline, read_shapes
from metaphase.annotations.table import TABLE_SUFFIXES, read_headless_table, read_point_rows, table_columns
from metaphase.errors import TableError
from metaphase.images.reader import IMAGE_SUFFIXES, read_header

LARGEST_OBJECT_PX = 250  # a wider shape outlines what was labelled

_MITOS = re.compile(r"([AH])(\d\d)_\d\d[A-Da-d]{2}")
_MITOS_SCANNERS = {"A": ("Aperio", 0.2455), "H": ("Hamamatsu", 0.2273)}
_MITOS_ENDING = re.compile(r"(_not)?_mitosis$", re.IGNORECASE)
_ENDING = re.compile(r"[ _.-](masks?|labels?|seg|gt|annotations?|points)$", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(masks?|labels?|gt|ground[ _-]?truth)([ _-].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """What a public set's file names say about an image."""

    case: str = ""
    domain: str = ""
    mpp: float | None = None


def is_sidecar(path: Path, root: Path) -> bool:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return path.suffix.lower() in SHAPE_SUFFIXES + TABLE_SUFFIXES
    in_mask_folder = any(map(_MASK_FOLDER.fullmatch, path.relative_to(root).parts[:-1]))
    return in_mask_folder or bool(_ENDING.search(path.stem))


def is_mitos_overlay(path: Path) -> bool:
    """MITOS-ATYPIA comes with a copy of each frame that has its labels drawn on."""
    return path.suffix.lower() in IMAGE_SUFFIXES and bool(_MITOS.match(path.stem) and _MITOS_ENDING.search(path.stem))


def is_tupac(path: Path) -> bool:
    return path.stem.isdecimal() and path.parent.name.isdecimal()


def image_stems(sidecar: Path) -> list[str]:
    """The stems that its image may have, likeliest first."""
    stems = [sidecar.stem, _MITOS_ENDING.sub("", _ENDING.sub("", sidecar.stem))]
    return [*stems, *(Path(stem).stem for stem in stems if Path(stem).suffix.lower() in IMAGE_SUFFIXES)]


def origin_of(image: Path) -> Origin:
    if frame := _MITOS.fullmatch(image.stem):
        return Origin(frame[2], *_MITOS_SCANNERS[frame[1]])  # A03 and H03 are two scans of one slide
    return Origin(case=image.parent.name) if is_tupac(image) else Origin()


def read_sidecars(paths: list[Path], image: Path) -> Labels:
    parts = [_read_sidecar(path, image) for path in paths]
    for (path, part), (other_path, other) in combinations(zip(paths, parts, strict=True), 2):
        if part.points.keys() & other.points.keys():
            raise TableError(f"{path}: {other_path} labels the same image, so its points would count twice; keep one")
    outlines = [part.outline for part in parts if part.outline is not None]
    points = [pair for part in parts for pair in part.points.items()]
    return gathered(points, shapely.union_all(outlines) if outlines else None)


def _read_sidecar(path: Path, image: Path) -> Labels:
    if path.suffix.lower() in SHAPE_SUFFIXES:
        return _drawn_labels(path, image)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _table_labels(path)
    from metaphase.annotations.masks import read_mask_centres

    if image.is_file() and len({(h.width, h.height) for h in map(read_header, (path, image))}) > 1:
        raise TableError(f"{path}: the mask's size is not that of {image}")
    return gathered([(UNNAMED, read_mask_centres(path))])


def _drawn_labels(path: Path, image: Path) -> Labels:
    header = read_header(image) if image.is_file() else None
    points, areas, lines = [], [], set()
    for shape in read_shapes(path, header.bounds_origin if header else (0, 0)):
        parts = shapely.get_parts(shape.geometry)
        sides = np.diff(shapely.bounds(parts).reshape(-1, 2, 2), axis=1)
        if shape.geometry.area and (sides.max() > LARGEST_OBJECT_PX or is_left_out(shape)):
            areas.append(shape)
        elif shape.geometry.length and not shape.geometry.area:
            lines.add(meaning(shape.name))
        else:
            apart = np.ptp(np.reshape(shape.geometry.bounds, (2, 2)), axis=0).max() > LARGEST_OBJECT_PX / 2
            objects = parts if apart or not shape.geometry.area else [shape.geometry]
            points.append((meaning(shape.name), shapely.get_coordinates(shapely.centroid(objects))))
    # Beside other marks, a line is taken for a ruler. Passing over arrows would make their cells negatives.
    if lines and (lines & set(LABELS) or not points):
        raise TableError(
            f"{path}: lines and arrows cannot mark cells; put a point or an outline on each, or delete them"
        )
    if areas and all(map(is_left_out, areas)):
        whole = shapely.box(0, 0, *((header.width, header.height) if header else (1e9, 1e9)))
        return gathered(points, whole.difference(shapely.union_all([shape.geometry for shape in areas])))
    return gathered(points, joined_outline(areas) if areas else None)


def _table_labels(path: Path) -> Labels:
    ending = _MITOS_ENDING.search(path.stem)
    label = ("lookalike" if ending[1] else "mitosis") if ending else "mitosis" if is_tupac(path) else UNNAMED
    if table_columns(path, ("x", "y")):
        return gathered([(named or label, xy) for _, named, xy in read_point_rows(path)])
    if label == UNNAMED:
        raise TableError(f"{path}: no header line names x and y, so its columns may be x, y or row, column")
    rows = read_headless_table(path)
    xy = np.array([[row.number("1"), row.number("2")] for row in rows]).reshape(-1, 2)
    return gathered([(label, xy if ending else xy[:, ::-1])])  # TUPAC16 gives the row first
