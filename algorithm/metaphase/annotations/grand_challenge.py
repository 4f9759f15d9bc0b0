"""grand-challenge.org's "Multiple points" file: the one place where positions are in millimetres."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from metaphase.bundles.description import Probability, Settings
from metaphase.errors import TableError, reported_as

OUTPUT_FILES = {"mitosis": "mitotic-figures.json", "nuclei": "nuclei.json"}
ACCEPTED_NAME, REJECTED_NAME = "mitotic figure", "non-mitotic figure"


class Point(Settings):
    point: tuple[float, float, float]
    name: str | None = None
    probability: Probability | None = None
    type: Literal["Point"] = "Point"

    @property
    def position_um(self) -> tuple[float, ...]:
        return tuple(millimetres * 1000 for millimetres in self.point)


class _Version(Settings):
    major: NonNegativeInt
    minor: NonNegativeInt


class _MultiplePoints(Settings):
    type: Literal["Multiple points"]
    version: _Version
    points: tuple[Point, ...]
    name: str = ""


def read_multiple_points(path: Path) -> tuple[Point, ...]:
    """Refuses what the platform would refuse."""
    with reported_as(TableError, f"{path}: not a valid Multiple points file"):
        return _MultiplePoints.model_validate_json(path.read_bytes(), strict=True).points


def multiple_points_text(table: np.ndarray, names: list[str], spacing_mm: tuple[float, float]) -> str:
    points = [
        {"point": [x * spacing_mm[0], y * spacing_mm[1], 0], "name": name, "probability": score}
        for (x, y, score, *_), name in zip(table.tolist(), names, strict=True)
    ]
    content = {"type": "Multiple points", "version": {"major": 1, "minor": 0}, "points": points}
    return json.dumps(content, allow_nan=False) + "\n"
