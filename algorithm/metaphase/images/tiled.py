"""One level of a tiled TIFF, decoded tile by tile when it is sliced."""

from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

_CACHE_BYTES = 2**26


class TiledLevel:
    """Height × width × channels, from one page or from a page for each channel. Threads may read at once."""

    def __init__(self, path: Path, pages: list[Any], blank: bool) -> None:
        """A tile that was never scanned is white if `blank`, else black."""
        key = pages[0].keyframe
        self._path, self._dtype, self._decode, self._tables = path, key.dtype, key.decode, key.jpegtables
        self._tile = key.tilelength, key.tilewidth
        self._grid = -(-key.imagelength // key.tilelength), -(-key.imagewidth // key.tilewidth)
        self._offsets, self._lengths = (
            np.array([getattr(page, name) for page in pages]).reshape(-1, *self._grid)
            for name in ("dataoffsets", "databytecounts")
        )
        self._samples = len(pages) * key.samplesperpixel // len(self._offsets)
        self.shape = key.imagelength, key.imagewidth, len(pages) * key.samplesperpixel
        self._fill = np.iinfo(key.dtype).max if blank and key.dtype.kind == "u" else 0
        tile_bytes = key.tilelength * key.tilewidth * self._samples * key.dtype.itemsize
        self._decoded = lru_cache(max(1, _CACHE_BYTES // tile_bytes))(self._decode_tile)

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        (top, bottom, _), (left, right, _), (first, last, _) = map(slice.indices, region, self.shape)
        height, width = self._tile
        planes = range(first // self._samples, -(-last // self._samples))
        pixels = np.empty((bottom - top, right - left, len(planes), self._samples), self._dtype)
        rows, columns = range(top // height, -(-bottom // height)), range(left // width, -(-right // width))
        for plane, row, column in product(planes, rows, columns):
            y, x = row * height - top, column * width - left
            part = pixels[max(y, 0) : y + height, max(x, 0) : x + width, plane - planes.start]
            part[:] = self._decoded(plane, row, column)[max(-y, 0) :, max(-x, 0) :][: len(part), : part.shape[1]]
        skipped = planes.start * self._samples
        return pixels.reshape(*pixels.shape[:2], len(planes) * self._samples)[..., first - skipped : last - skipped]

    def _decode_tile(self, plane: int, row: int, column: int) -> np.ndarray:
        if not (length := self._lengths[plane, row, column]):
            return np.full((*self._tile, self._samples), self._fill, self._dtype)
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._offsets[plane, row, column])
            data = file.read(length)
        return self._decode(data, row * self._grid[1] + column, jpegtables=self._tables)[0][0]
