"""Tiles whose cores cover an image exactly once."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Tile:
    """A core that answers for its own pixels, and a margin of context around it."""

    left: int
    top: int
    right: int
    bottom: int
    margin: int = 0

    @property
    def core(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.right, self.bottom

    @property
    def origin(self) -> tuple[int, int]:
        return self.left - self.margin, self.top - self.margin

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left + 2 * self.margin, self.bottom - self.top + 2 * self.margin

    def owns(self, xy: np.ndarray, slack: float = 0) -> np.ndarray:
        """Whether each point lies in the core, grown by `slack` on every side."""
        return ((xy + slack >= (self.left, self.top)) & (xy - slack < (self.right, self.bottom))).all(axis=1)


def tile_grid(width: int, height: int, longest: int, margin: int = 0, multiple: int = 1) -> list[Tile]:
    """Cores of nearly equal size, at most `longest` a side.

    Their edges lie on multiples of `multiple`, a network's stride, so that tiling does not shift its grid.
    """
    columns, rows = (_cuts(length, longest, multiple) for length in (width, height))
    return [Tile(left, top, right, bottom, margin) for top, bottom in rows for left, right in columns]


def _cuts(length: int, longest: int, multiple: int) -> list[tuple[int, int]]:
    units = math.ceil(length / multiple)
    count = math.ceil(units / max(1, longest // multiple))
    return list(pairwise(units * index // count * multiple for index in range(count + 1)))
