"""What people draw in QuPath, ASAP and ImageScope, as named shapes in full-resolution pixels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
import shapely.affinity
import shapely.geometry

from metaphase.errors import TableError, reported_as
from metaphase.images.image import Image

SHAPE_SUFFIXES = (".geojson", ".json", ".xml")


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
    return shape.name.casefold().startswith(("ignore", "exclu"))


def _geojson_shapes(content: dict | list) -> Iterator[Shape]:
    if isinstance(content, list) or content["type"] == "FeatureCollection":
        for feature in content if isinstance(content, list) else content["features"]:
            yield from _geojson_shapes(feature)
    elif geometry := content.get("nucleusGeometry") or content.get("geometry", content):
        named = (content.get("properties") or {}).get("classification") or {}
        name = named if isinstance(named, str) else named.get("name") or ": ".join(named.get("names", ()))
        yield Shape(name, _valid(shapely.geometry.shape(geometry)))


def _xml_shapes(root: ElementTree.Element) -> Iterator[Shape]:
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root is {root.tag}")
    for annotation in root.iter("Annotation"):
        if root.tag == "ASAP_Annotations":
            name, kind = annotation.get("PartOfGroup", "None"), annotation.get("Type")
            corners = sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
            if corners and kind != "Measurement":
                yield Shape("" if name == "None" else name, _drawn(corners, closed=kind not in ("Dot", "PointSet")))
            continue
        for region in annotation.iter("Region"):
            if corners := list(region.iter("Vertex")):
                name = "excluded" if region.get("NegativeROA") == "1" else annotation.get("Name", "")
                yield Shape(name, _drawn(corners, closed=True))


def _drawn(corners: list[ElementTree.Element], closed: bool) -> shapely.Geometry:
    """ASAP writes numbers as its user's language does, so perhaps with a decimal comma."""
    xy = np.array([[float(corner.attrib[axis].replace(",", ".")) for axis in "XY"] for corner in corners])
    if not closed:
        return _valid(shapely.MultiPoint(xy))
    area = _valid(shapely.Polygon(xy)) if len(xy) > 2 else shapely.Point()
    return area if area.area else _valid(shapely.Point(xy.mean(axis=0)))


def _valid(geometry: shapely.Geometry) -> shapely.Geometry:
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    return geometry if geometry.is_valid else shapely.make_valid(geometry)
