"""Points as GeoJSON, with the properties that QuPath reads."""

import json
from collections.abc import Iterator

import numpy as np

from metaphase.annotations.points import formatted_rows


def geojson_text(table: np.ndarray, name: str, bounds_origin: tuple[int, int]) -> Iterator[str]:
    """QuPath shows only the scanned part of a slide, and counts from its corner."""
    moved = table.copy()
    for column, origin in zip(("x_px", "y_px"), bounds_origin, strict=True):
        moved[column] = np.round(table[column] - origin, 2)
    feature = {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [None, None]},
        "properties": {
            "objectType": "annotation",
            "classification": {"name": name},
            "measurements": dict.fromkeys((table.dtype.names or ())[2:]),
        },
    }
    yield '{"type": "FeatureCollection", "features": ['
    yield from formatted_rows(moved, json.dumps(feature).replace("null", "%r"), ", ")
    yield "]}\n"
