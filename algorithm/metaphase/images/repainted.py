"""An image passed through a network in tiles that fade into each other, so that no colour jumps at a seam."""

from collections.abc import Callable
from functools import lru_cache
from threading import Lock

import numpy as np

from metaphase.images.image import Image, Raster
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile, tile_grid

Paint = Callable[[np.ndarray], np.ndarray]  # RGB levels to RGB levels, height × width × 3

_STRIDE_PX = 4
_CACHE_BYTES = 2**29


def repainted(view: Resampled, paint: Paint, tile_px: int) -> Image:
    """`view` as `paint` shows it, which sees at most `tile_px` a side. Tiles are painted when they are first read."""
    return Image(view.image.name, Raster(_Blended(view, paint, tile_px)), (view.mpp, view.mpp))


class _Blended:
    def __init__(self, view: Resampled, paint: Paint, tile_px: int) -> None:
        self._view, self._paint, self.shape = view, paint, (*view.size[::-1], 3)
        margin = max(1, tile_px // 16 // _STRIDE_PX) * _STRIDE_PX
        self._tiles = tile_grid(*view.size, tile_px - 2 * margin, margin, _STRIDE_PX)
        self._starts = np.array([tile.origin for tile in self._tiles])
        self._stops = self._starts + [tile.size for tile in self._tiles]
        self._locks = [Lock() for _ in self._tiles]
        self._painted = lru_cache(_CACHE_BYTES // (3 * tile_px**2))(self._paint_tile)

    def _paint_tile(self, tile: Tile) -> np.ndarray:
        return np.clip(self._paint(self._view.read(*tile.origin, *tile.size)) + 0.5, 0, 255).astype(np.uint8)

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        start = np.array([region[1].start, region[0].start])
        stop = np.minimum([region[1].stop, region[0].stop], self.shape[1::-1])
        sums = np.zeros((*(stop - start)[::-1], 3), np.float32)
        weights = np.zeros_like(sums[..., :1])
        for index in np.flatnonzero(((self._starts < stop) & (self._stops > start)).all(axis=1)):
            tile = self._tiles[index]
            with self._locks[index]:
                pixels = self._painted(tile)
            low, high = np.maximum(start, self._starts[index]), np.minimum(stop, self._stops[index])
            within, placed = (tuple(map(slice, (low - at)[::-1], (high - at)[::-1])) for at in (tile.origin, start))
            down, across = (
                _fade(length, tile.margin)[part] for length, part in zip(pixels.shape, within, strict=False)
            )
            weight = np.outer(down, across)[..., None]
            sums[placed] += pixels[within] * weight
            weights[placed] += weight
        return (sums / weights + 0.5).astype(np.uint8)


def _fade(length: int, margin: int) -> np.ndarray:
    steps = np.arange(length, dtype=np.float32) + 0.5
    return np.minimum(np.minimum(steps, length - steps) / (2 * margin), 1) ** 2
