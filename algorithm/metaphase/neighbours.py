"""Keeping one point of each cluster."""

from collections import defaultdict
from itertools import product

import numpy as np


def suppress_neighbours(xy: np.ndarray, score: np.ndarray, distance: float) -> np.ndarray:
    """Indices of the points with no better kept point within `distance`, best first."""
    kept: list[int] = []
    buckets: defaultdict[tuple[int, int], list[complex]] = defaultdict(list)
    points, cells = (xy @ (1, 1j)).tolist(), (xy // distance).astype(int).tolist()
    for index in np.argsort(-score, kind="stable").tolist():
        column, row = cells[index]
        around = product(range(column - 1, column + 2), range(row - 1, row + 2))
        if all(abs(points[index] - other) > distance for cell in around for other in buckets.get(cell, ())):
            kept.append(index)
            buckets[column, row].append(points[index])
    return np.array(kept, dtype=int)
