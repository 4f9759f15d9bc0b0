"""What people draw in QuPath, ASAP and ImageScope, as named shapes in full-resolution pixels."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
import shapely.affinity
import shapely.geometry

from metaphase.annotations.labels import meaning
from metaphase.errors import TableError, reported_as
from metaphase.images.image import Image

SHAPE_SUFFIXES = (".geojson", ".json", ".xml")

_LEFT_OUT = ("ignore", "exclu")
_ELLIPSE, _ARROW, _RULER = "2", "3", "4"  # ImageScope's types of region that have two vertices


@dataclass(frozen=True)
class Shape:
    name: str  # its class or group; empty for none
    geometry: shapely.Geometry


def read_shapes(path: Path, bounds_origin: tuple[int, int] = (0, 0)) -> list[Shape]:
    """QuPath counts from a slide's `bounds_origin`; the others count from the corner of the whole slide."""
    with reported_as(TableError, f"{path}: not QuPath's GeoJSON, nor ASAP's or ImageScope's XML"):
        if path.suffix.lower() == ".xml":
            return list(_xml_shapes(ElementTree.parse(path).getroot()))
        return [
            Shape(shape.name, shapely.affinity.translate(shape.geometry, *bounds_origin))
            for shape in _geojson_shapes(json.loads(path.read_bytes()))
        ]


def read_outline(path: Path, image: Image) -> shapely.Geometry:
    """Every area drawn in the file, less those that are named as left out."""
    areas = [shape for shape in read_shapes(path, image.bounds_origin) if shape.geometry.area]
    outline = joined_outline(areas)
    if outline.is_empty:
        raise TableError(f"{path}: it outlines no area; draw polygons or rectangles")
    if not outline.intersects(shapely.box(0, 0, *image.size)):
        raise TableError(f"{path}: its outlines lie outside {image.name}; they must be in full-resolution pixels")
    shapely.prepare(outline)
    return outline


def joined_outline(areas: list[Shape]) -> shapely.Geometry:
    kept, dropped = (
        shapely.union_all([shape.geometry for shape in areas if is_left_out(shape) == side]) for side in (False, True)
    )
    return kept.difference(dropped)


def is_left_out(shape: Shape) -> bool:
    return shape.name.casefold().startswith(_LEFT_OUT)


def _name(group: str, caption: str) -> str:
    """A shape's own caption is free text, so it counts only where it rules the shape out."""
    left_out = (name for name in (group, caption) if name.casefold().startswith(_LEFT_OUT))
    return next(left_out, caption if meaning(caption) == "lookalike" else group)


def _geojson_shapes(content: dict | list) -> Iterator[Shape]:
    if isinstance(content, list) or content["type"] == "FeatureCollection":
        for feature in content if isinstance(content, list) else content["features"]:
            yield from _geojson_shapes(feature)
    elif geometry := content.get("nucleusGeometry") or content.get("geometry", content):
        properties = content.get("properties") or {}
        named = properties.get("classification") or {}
        name = named if isinstance(named, str) else named.get("name") or ": ".join(named.get("names", ()))
        yield Shape(_name(name, str(properties.get("name"))), _valid(shapely.geometry.shape(geometry)))


def _xml_shapes(root: ElementTree.Element) -> Iterator[Shape]:
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root is {root.tag}")
    for annotation in root.iter("Annotation"):
        yield from _asap_shapes(annotation) if root.tag == "ASAP_Annotations" else _imagescope_shapes(annotation)


def _asap_shapes(annotation: ElementTree.Element) -> Iterator[Shape]:
    group, kind = annotation.get("PartOfGroup", "None"), annotation.get("Type")
    xy = _positions(sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0))))
    if len(xy) and kind != "Measurement":
        geometry = _valid(shapely.MultiPoint(xy)) if kind in ("Dot", "PointSet") else _enclosed(xy)
        yield Shape(_name("" if group == "None" else group, annotation.get("Name", "")), geometry)


def _imagescope_shapes(layer: ElementTree.Element) -> Iterator[Shape]:
    for region in layer.iter("Region"):
        xy, kind = _positions(region.iter("Vertex")), region.get("Type")
        if not len(xy) or kind == _RULER:
            continue
        if kind == _ELLIPSE:  # from two corners of its bounding box
            xy = xy.mean(axis=0) + np.ptp(xy, axis=0) / 2 * shapely.get_coordinates(shapely.Point(0, 0).buffer(1))
        caption = "excluded" if region.get("NegativeROA") == "1" else region.get("Text", "")
        geometry = _valid(shapely.LineString(xy)) if kind == _ARROW else _enclosed(xy)
        yield Shape(_name(layer.get("Name", ""), caption), geometry)


def _positions(corners: Iterable[ElementTree.Element]) -> np.ndarray:
    """ASAP writes numbers as its user's language does, so perhaps with a decimal comma."""
    return np.array([[float(corner.attrib[axis].replace(",", ".")) for axis in "XY"] for corner in corners])


def _enclosed(xy: np.ndarray) -> shapely.Geometry:
    area = _valid(shapely.Polygon(xy)) if len(xy) > 2 else shapely.Point()
    return area if area.area else _valid(shapely.Point(xy.mean(axis=0)))


def _valid(geometry: shapely.Geometry) -> shapely.Geometry:
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    return geometry if geometry.is_valid else shapely.make_valid(geometry)
