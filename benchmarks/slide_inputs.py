"""Slides of any size, tiled from val frames: JPEG tiles at 0.25 µm/px, and levels at 4 and 16 times that."""

import math
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from inputs import frame_mosaic
from speed import MPP

TILE_PX, PERIOD_PX = 256, 4096  # tissue repeats, so that each level's tiles are encoded once
# The simplest scanner's dialect that is left to OpenSlide.
TRESTLE = {"software": "MedScan", "description": "OverlapsXY= 0 0 0 0 0 0"}


def write_slide(pattern: np.ndarray, path: Path, tissue_mm2: float, total_mm2: float, tags: dict) -> None:
    """Tissue fills whole periods from the top left; the rest is glass."""
    period_mm2 = (PERIOD_PX * MPP / 1000) ** 2
    columns = math.ceil(math.sqrt(total_mm2 / period_mm2))
    rows = math.ceil(total_mm2 / period_mm2 / columns)
    glass = np.random.default_rng(0).normal(242, 1.5, pattern.shape).astype(np.uint8)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrink in (1, 4, 16):
            across = PERIOD_PX // shrink // TILE_PX
            kinds = []
            for full in (glass, pattern):
                level = cv2.resize(full, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
                tiles = level.reshape(across, TILE_PX, across, TILE_PX, 3).swapaxes(1, 2)
                kinds.append([[imagecodecs.jpeg8_encode(tile.copy(), level=85) for tile in row] for row in tiles])
            encoded = (
                kinds[y // across * columns + x // across < round(tissue_mm2 / period_mm2)][y % across][x % across]
                for y in range(rows * across)
                for x in range(columns * across)
            )
            shape = rows * PERIOD_PX // shrink, columns * PERIOD_PX // shrink, 3
            options = {"tile": (TILE_PX, TILE_PX), "compression": "jpeg", "subfiletype": int(shrink > 1)}
            per_cm = {"resolution": (1e4 / MPP / shrink,) * 2, "resolutionunit": "centimeter"}
            file.write(encoded, shape=shape, dtype=np.uint8, metadata=None, **options, **per_cm, **tags)


if __name__ == "__main__":
    mosaic = frame_mosaic(Path(sys.argv[1]))[1500 : 1500 + PERIOD_PX, 2000 : 2000 + PERIOD_PX]
    for name in sys.argv[3:]:  # <tissue>-in-<total>[-openslide], in mm²
        tissue, _, total, *dialect = name.split("-")
        write_slide(mosaic, Path(sys.argv[2], f"{name}.tif"), float(tissue), float(total), TRESTLE if dialect else {})
