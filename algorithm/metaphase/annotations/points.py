"""metaphase's own point tables: `detections.csv` and `candidates.csv`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from metaphase.annotations.table import read_table

COLUMNS = ("x", "y", "score")  # tables may call these x_px and y_px


_ROWS_AT_ONCE = 10_000


def formatted_rows(table: np.ndarray, row_format: str, separator: str = "") -> Iterator[str]:
    """In pieces, since a slide has millions of nuclei."""
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[start : start + _ROWS_AT_ONCE].tolist()
        yield separator * bool(start) + separator.join([row_format % tuple(row) for row in rows])


def points_text(table: np.ndarray) -> Iterator[str]:
    names = table.dtype.names or ()
    yield ",".join(names) + "\n"
    yield from formatted_rows(table, ",".join(["%r"] * len(names)) + "\n")


def read_points(path: Path) -> np.ndarray:
    """N × 3: x, y and score."""
    numbers = (row.number(name) for row in read_table(path, COLUMNS) for name in COLUMNS)
    return np.fromiter(numbers, float).reshape(-1, 3)
