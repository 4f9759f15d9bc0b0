"""The pictures that a page embeds."""

import base64
import math
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from metaphase.images.image import Image
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile, tile_grid
from metaphase.images.tissue import Tissue
from metaphase.parallel import parallel_map

CONTEXT_UM = 64.0
_OVERVIEW_PX, _READ_PX = 1200, 2048
_CHEAP_PIXELS = 2**27
_FIELD_MPP, _FIELD_TILE_PX, _MOST_FIELD_PIXELS = 0.5, 1024, 2**25
_CROP_MPP, _MANY_CROPS, _CROPS_AT_ONCE = 0.25, 1500, 32
_DENSITY_CELLS, _DENSITY_UM = 96, 100.0


def overview(tissue: Tissue) -> str:
    """The whole image. Where there is no small copy to read, only its tissue."""
    image = tissue.image
    span_um = max(np.multiply(image.size, image.mpp))
    view = Resampled(image, max(span_um / _OVERVIEW_PX, *image.mpp))
    level = image.level_for(view.mpp)
    # Whole bins of the level's pixels average several times faster than any other scale.
    view = replace(view, mpp=level.mpp[0] * math.ceil(view.mpp / level.mpp[0] - 1e-6))
    side = max(1, round(_READ_PX * level.mpp[0] / view.mpp))
    cheap = level.width * level.height <= _CHEAP_PIXELS
    pixels = np.full((*view.size[::-1], 3), 245 if len(tissue.colours) else 0, np.uint8)

    def read(tile: Tile) -> None:
        pixels[tile.top : tile.bottom, tile.left : tile.right] = view.read(*tile.origin, *tile.size)

    parallel_map(read, tile_grid(*view.size, side) if cheap else tissue.tiles(view, side, 0, 1), "Drawing the overview")
    return _jpeg(pixels)


def field_tiles(image: Image, corners: np.ndarray) -> list[dict[str, Any]]:
    """What lies between `corners`, at 20×. Each tile's box is in full-resolution pixels."""
    start, stop = np.clip(corners, 0, image.size)
    area_um2 = np.prod((stop - start) * image.mpp)
    view = Resampled(image, max(_FIELD_MPP, math.sqrt(area_um2 / _MOST_FIELD_PIXELS)))
    origin = np.floor(start / view.scale)

    def draw(tile: Tile) -> dict[str, Any]:
        left, top = origin + tile.origin
        box = np.array([left, top, *tile.size]) * np.tile(view.scale, 2)
        return {"box": box.tolist(), "picture": _jpeg(view.read(left, top, *tile.size))}

    size = np.ceil(stop / view.scale - origin).astype(int).tolist()
    return parallel_map(draw, tile_grid(size[0], size[1], _FIELD_TILE_PX), "Drawing the field")


def crops(image: Image, xy: np.ndarray, important: np.ndarray) -> list[str]:
    """Each point in its context, at 40×; among very many, at 20× unless it is `important`."""
    mpp = np.where(important | (len(xy) <= _MANY_CROPS), _CROP_MPP, 2 * _CROP_MPP).tolist()

    def draw(indices: np.ndarray) -> list[str]:
        return [_jpeg(_context(Resampled(image, mpp[i]), xy[i])) for i in indices]

    batches = np.array_split(np.arange(len(xy)), math.ceil(len(xy) / _CROPS_AT_ONCE) or 1)
    return [crop for batch in parallel_map(draw, batches, "Drawing figures") for crop in batch]


def _context(view: Resampled, xy: np.ndarray) -> np.ndarray:
    """Grey beyond the image's edge, where a mirror image would mislead."""
    side = round(CONTEXT_UM / view.mpp)
    pixels = view.read_around(xy, side)
    x, y = np.arange(side) + 0.5 - side / 2 + (xy / view.scale)[:, None]
    pixels[(y < 0) | (y > view.size[1])] = pixels[:, (x < 0) | (x > view.size[0])] = 200
    return pixels


def density(image: Image, xy: np.ndarray) -> np.ndarray:
    """Points per mm² on a grid over the image, smoothed."""
    span_um = np.multiply(image.size, image.mpp)
    columns, rows = np.ceil(span_um / span_um.max() * _DENSITY_CELLS).astype(int)
    counts = np.histogram2d(xy[:, 1], xy[:, 0], (rows, columns), ((0, image.height), (0, image.width)))[0]
    sigma = float(np.clip(_DENSITY_UM / span_um.max() * _DENSITY_CELLS, 1.2, 5))
    return cv2.GaussianBlur(counts, (0, 0), sigma, borderType=cv2.BORDER_REFLECT) * counts.size / span_um.prod() * 1e6


def _jpeg(pixels: np.ndarray) -> str:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()
