"""grand-challenge.org's "Multiple points" file: the one place where positions are in millimetres."""

import json

import numpy as np


def multiple_points_text(table: np.ndarray, names: list[str], spacing_mm: tuple[float, float]) -> str:
    points = [
        {"point": [x * spacing_mm[0], y * spacing_mm[1], 0], "name": name, "probability": score}
        for (x, y, score, *_), name in zip(table.tolist(), names, strict=True)
    ]
    content = {"type": "Multiple points", "version": {"major": 1, "minor": 0}, "points": points}
    return json.dumps(content, allow_nan=False) + "\n"
