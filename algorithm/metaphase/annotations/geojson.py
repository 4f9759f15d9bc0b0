"""Points as GeoJSON, with the properties that QuPath reads."""

import json

import numpy as np


def geojson_text(table: np.ndarray, name: str) -> str:
    score_names = (table.dtype.names or ())[2:]
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [x, y]},
            "properties": {
                "objectType": "annotation",
                "classification": {"name": name},
                "measurements": dict(zip(score_names, scores, strict=True)),
            },
        }
        for x, y, *scores in table.tolist()
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}) + "\n"
