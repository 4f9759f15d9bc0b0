"""metaphase's own point tables: `detections.csv` and `candidates.csv`."""

from pathlib import Path

import numpy as np

from metaphase.annotations.table import read_table

COLUMNS = ("x_px", "y_px", "score")


def points_text(table: np.ndarray) -> str:
    lines = [table.dtype.names or (), *table.tolist()]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def read_points(path: Path) -> np.ndarray:
    """N × 3: x, y and score."""
    return np.array([[row.number(name) for name in COLUMNS] for row in read_table(path, COLUMNS)]).reshape(-1, 3)
