"""A fluorescence channel, min-max normalised, and where it shows tissue."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from metaphase.images.image import Image, Raster
from metaphase.images.outlines import tiles_touching
from metaphase.images.tiles import Tile, tile_grid
from metaphase.images.tissue import Tissue
from metaphase.parallel import parallel_map

if TYPE_CHECKING:
    from shapely import Geometry

_SURVEY_UM, _CELL_UM = 0.5, 2.0
_BLOCK_CELLS, _PART_CELLS = 256, 2048
_RANGE_SAMPLES = 2**23
_SURROUND_CELLS = 15  # wider than a nucleus
_NOISE_MULTIPLE = 5.0
_MIN_CORRELATION = 0.33
_RANGE_PERCENTILES = (0.5, 99.5)
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


@dataclass(frozen=True)
class _Channel:
    """One channel as 8-bit samples, computed when sliced. `low` becomes 0, and `high` 255."""

    image: Image
    index: int
    low: float = 0
    high: float = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.height, self.image.width

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        levels = self.despeckled(region[1].start, region[0].start, region[1].stop, region[0].stop)
        gain = 255 / (self.high - self.low)
        return cv2.addWeighted(levels, gain, levels, 0, -gain * self.low, dtype=cv2.CV_8U)  # one pass, which clips

    def despeckled(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """No pixel outshines all of its neighbours, which removes hot pixels and leaves nuclei."""
        x, y = min(left, 1), min(top, 1)
        levels = self.image.read(left - x, top - y, right + 1, bottom + 1, slice(self.index, self.index + 1))[..., 0]
        if levels.dtype not in (np.uint8, np.uint16):  # OpenCV is quickest on these two, and refuses some others
            levels = np.nan_to_num(levels.astype(np.float32), copy=False, posinf=0, neginf=0)
        levels = np.minimum(levels, cv2.dilate(levels, _NEIGHBOURS, borderType=cv2.BORDER_REFLECT_101))
        return levels[y : y + bottom - top, x : x + right - left]


def normalise_fluorescence(image: Image, channel: int, outline: "Geometry | None" = None) -> Tissue:
    """The tissue, on an image that holds the normalised channel.

    The range is that of 2 µm means, around what stands clear of the noise: a stray pixel cannot set it,
    a few nuclei on an empty field can, and noise alone is never stretched into shapes.
    """
    level = image.level_for(_SURVEY_UM)
    cell_px = np.maximum(2, np.round(_CELL_UM / np.array(level.mpp))).astype(int)
    full_cell_px = cell_px * (np.array(level.mpp) / image.mpp)
    columns, rows = np.ceil(level.size / cell_px).astype(int).tolist()
    mask, step = np.zeros((rows, columns), bool), max(1, rows * columns // _RANGE_SAMPLES)
    grounds, peaks, loudest = [np.empty(0)], [np.empty(0)], 0.0
    # A slide is judged in parts, to bound memory.
    for part in tiles_touching(outline, tile_grid(columns, rows, _PART_CELLS, 3 * _SURROUND_CELLS), full_cell_px):
        start, stop = np.maximum(0, part.origin), np.minimum(np.add(part.origin, part.size), (columns, rows))
        means, noise = _survey(_Channel(level, channel), cell_px, start, stop)
        bright = _morph(_stands_out(means, noise).view(np.uint8), cv2.MORPH_ERODE, 2)
        near = _morph(_morph(bright, cv2.MORPH_DILATE, 7), cv2.MORPH_CLOSE, 2 * _SURROUND_CELLS + 1).astype(bool)
        core = np.s_[part.top - start[1] : part.bottom - start[1], part.left - start[0] : part.right - start[0]]
        if near[core].any():
            mask[part.top : part.bottom, part.left : part.right] = near[core]
            grounds.append(means[near][::step].copy())
            peaks.append(means[bright > 0][::step].copy())
            loudest = max(loudest, float(noise.max()))
    low, high = 0.0, 1.0
    if loudest:
        low = float(np.percentile(np.concatenate(grounds), _RANGE_PERCENTILES[0]))
        high = max(float(np.percentile(np.concatenate(peaks), _RANGE_PERCENTILES[1])), low + loudest)

    def normalised(raster: Raster) -> Raster:
        levels = tuple(replace(smaller, raster=normalised(smaller.raster)) for smaller in raster.levels)
        return Raster(_Channel(replace(image, raster=raster), channel, low, high), "YX", levels=levels)

    shown = replace(image, raster=normalised(image.raster))
    return Tissue(shown, mask, full_cell_px, np.empty((0, 3), np.uint8)).limited_to(outline)


def _survey(
    channel: _Channel, cell_px: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each cell from `start` to `stop`, and how far pixel noise alone would move it."""
    columns, rows = (stop - start).tolist()
    means, noise = np.zeros((2, rows, columns), np.float32)

    def survey(block: Tile) -> None:
        cells = np.s_[block.top : block.bottom, block.left : block.right]
        levels = channel.despeckled(*((np.reshape(block.core, (2, 2)) + start) * cell_px).ravel().tolist())
        missing = np.negative(levels.shape) % cell_px[::-1]
        levels = cv2.copyMakeBorder(levels, 0, missing[0], 0, missing[1], cv2.BORDER_REFLECT).astype(np.float32)
        means[cells] = cv2.resize(levels, block.size, interpolation=cv2.INTER_AREA)
        # For white noise this Laplacian's deviation is √20 times the noise's; smooth shapes add little to it.
        noise[cells] = cv2.meanStdDev(cv2.Laplacian(levels, -1))[1].item() / np.sqrt(20 * cell_px.prod())

    parallel_map(survey, tile_grid(columns, rows, _BLOCK_CELLS), "Finding tissue")
    whole_levels = channel.image.read(0, 0, 1, 1).dtype.kind != "f"  # these turn a smooth gradient into steps
    return means, np.maximum(noise, 0.3 if whole_levels else 1e-3 * np.abs(means).max())


def _stands_out(means: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Which cells are clearly brighter than their surroundings."""
    reach = _SURROUND_CELLS // 2
    continued = np.pad(
        means, reach, "reflect", reflect_type="odd"
    )  # a gradient goes on, and makes no ridge at the edge
    contrast = means - cv2.blur(continued, (_SURROUND_CELLS,) * 2)[reach:-reach, reach:-reach]
    # Nuclei span several cells. Where neighbouring cells are unrelated, the variation is noise, however smooth.
    if np.sum(contrast[1:] * contrast[:-1]) < _MIN_CORRELATION * np.sum(contrast**2):
        noise = np.maximum(noise, contrast.std())
    return contrast > _NOISE_MULTIPLE * noise


def _morph(mask: np.ndarray, operation: int, cells: int) -> np.ndarray:
    return cv2.morphologyEx(mask, operation, np.ones((cells, cells), np.uint8))
