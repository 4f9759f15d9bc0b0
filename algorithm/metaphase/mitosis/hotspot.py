"""The upright 4:3 rectangle of a given area that holds the most figures."""

import heapq
from dataclasses import dataclass

import cv2
import numpy as np

from metaphase.images.tissue import Tissue

DEFAULT_AREA_MM2 = 2.0
_PLACES = 33  # tried along each axis, among those that hold the same figures


@dataclass(frozen=True)
class Hotspot:
    """In full-resolution pixels. It overhangs an image that is smaller than it."""

    centre: np.ndarray
    size: np.ndarray
    area_mm2: float
    count: int
    tissue_area_mm2: float

    @property
    def corners(self) -> np.ndarray:
        return self.centre + np.outer((-0.5, 0.5), self.size)


def find_hotspot(xy: np.ndarray, tissue: Tissue, area_mm2: float) -> Hotspot:
    """Of the places that hold the fullest set of figures, it takes the one with the most tissue."""
    image = tissue.image
    size = np.sqrt(area_mm2 * np.array([4 / 3, 3 / 4])) * 1000 / image.mpp
    inside = fullest_window(xy, size)
    spare = np.subtract(image.size, size)
    low, high = np.where(spare > 0, 0, spare / 2), np.where(spare > 0, spare, spare / 2)
    if len(inside):
        low, high = np.clip([inside.max(axis=0) - size, inside.min(axis=0)], low, high)
    # Short of the extremes, where a figure would lie on the very edge.
    steps = np.linspace(0.02, 0.98, _PLACES)
    shares = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    starts = low + (high - low) * shares[np.abs(shares - 0.5).sum(axis=1).argsort(kind="stable")]
    areas = _tissue_areas(tissue, starts, starts + size)
    best = np.argmax(areas >= areas.max() * 0.999)
    return Hotspot(starts[best] + size / 2, size, area_mm2, len(inside), float(areas[best]))


def fullest_window(xy: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The most points that any closed rectangle of `size` holds.

    Some best rectangle has a point on its left edge. A run of such edges can do no better than one rectangle as
    wide as them all, so runs are halved, most promising first, until a single edge leads.
    """
    xy = xy[xy[:, 0].argsort(kind="stable")]
    ends = np.searchsorted(xy[:, 0], xy[:, 0] + size[0], side="right")

    def bound(first: int, last: int) -> tuple[int, int, int, float]:
        y = np.sort(xy[first : ends[last], 1])
        counts = np.searchsorted(y, y + size[1], side="right") - np.arange(len(y))
        return -int(counts.max()), last - first, first, y[counts.argmax()]

    runs = [bound(0, len(xy) - 1)] if len(xy) else []
    while runs:
        _, span, first, top = heapq.heappop(runs)
        if not span:
            strip = xy[first : ends[first]]
            return strip[(strip[:, 1] >= top) & (strip[:, 1] <= top + size[1])]
        heapq.heappush(runs, bound(first, first + span // 2))
        heapq.heappush(runs, bound(first + span // 2 + 1, first + span))
    return xy


def _tissue_areas(tissue: Tissue, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """In mm², with the share of each cell that a rectangle cuts."""
    image, sums = tissue.image, cv2.integral(tissue.measured.view(np.uint8))
    (left, top), (right, bottom) = ((np.clip(corner, 0, image.size) / tissue.cell_px).T for corner in (starts, stops))

    def cells_before(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        column, row = np.minimum(x.astype(int), sums.shape[1] - 2), np.minimum(y.astype(int), sums.shape[0] - 2)
        upper, lower = (
            sums[at, column] + (x - column) * (sums[at, column + 1] - sums[at, column]) for at in (row, row + 1)
        )
        return upper + (y - row) * (lower - upper)

    cells = (
        cells_before(right, bottom) - cells_before(left, bottom) - cells_before(right, top) + cells_before(left, top)
    )
    return np.maximum(cells, 0) * np.prod(tissue.cell_px * image.mpp) / 1e6
