"""Where an image holds stained tissue, and not glass, ink or dust."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

from metaphase.errors import ImageError
from metaphase.images.image import Image
from metaphase.images.outlines import cells_within, points_within, tiles_touching
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile, tile_grid
from metaphase.parallel import parallel_map

if TYPE_CHECKING:
    from shapely import Geometry

SAMPLE_UM = 1.0
SAMPLES_PER_CELL = 8  # a side
_BLOCK_CELLS = 64
_COLOUR_SAMPLES = 200_000
_PATCHES, _PATCH_CELLS = 1500, 4  # a smaller sample shifts all of a slide's scores; each patch costs a tile's decoding
_DARKEST_UM2 = 14.0  # without this much, a figure is as dark in a 32 µm crop as in its whole frame
_MOST_DROPPED = 0.05

# All in 8-bit levels.
_MIN_TEXTURE = 2.0  # tissue varies within a cell; glass and a stroke of ink hardly do
_CLEAR_TEXTURE = 6.0  # beyond a scanner's noise
_MIN_STAIN = 3.0  # both dyes absorb green most
_GLASS = 225
_GLASS_RANGE = 12  # a block whose small copy varies less holds no tissue
_GLANCE_UM = 16.0

_GREYSCALE_SHARE = 0.35  # of the cells: clearly textured, but without colour


@dataclass(frozen=True)
class Tissue:
    image: Image
    mask: np.ndarray  # one flag per cell
    cell_px: np.ndarray  # a cell's width and height at full resolution
    colours: np.ndarray  # an even sample of stained pixels without the darkest speck, N × RGB
    outline: "Geometry | None" = None  # the work is limited to this

    @cached_property
    def measured(self) -> np.ndarray:
        """The cells that count as area. `mask` also has those that an outline only touches."""
        return self.mask if self.outline is None else cells_within(self.outline, self.mask, self.cell_px)

    @property
    def area_mm2(self) -> float:
        image = self.image
        widths, heights = (
            np.diff(np.minimum(np.arange(count + 1) * cell, length))
            for count, cell, length in zip(
                self.mask.shape[::-1], self.cell_px, (image.width, image.height), strict=True
            )
        )
        return float(heights @ np.einsum("rc,c->r", self.measured, widths)) * image.mpp[0] * image.mpp[1] / 1e6

    def covers(self, xy: np.ndarray) -> np.ndarray:
        column, row = np.clip(xy // self.cell_px, 0, np.array(self.mask.shape[::-1]) - 1).astype(int).T
        return self.mask[row, column]

    def within_outline(self, xy: np.ndarray) -> np.ndarray:
        return np.ones(len(xy), bool) if self.outline is None else points_within(self.outline, xy)

    def limited_to(self, outline: "Geometry | None") -> "Tissue":
        if outline is None:
            return self
        touched = cells_within(outline.buffer(np.hypot(*self.cell_px) / 2), self.mask, self.cell_px)
        return replace(self, mask=touched, outline=outline)

    def tiles(self, view: Resampled, longest: int, margin: int, multiple: int) -> list[Tile]:
        """The tiles of `view` whose cores hold tissue."""

        def holds_tissue(tile: Tile) -> bool:
            left, top, right, bottom = (np.reshape(tile.core, (2, 2)) * view.scale / self.cell_px).ravel()
            return bool(self.mask[int(top) : math.ceil(bottom), int(left) : math.ceil(right)].any())

        return list(filter(holds_tissue, tile_grid(*view.size, longest, margin, multiple)))

    def some_tiles(self, view: Resampled, longest: int, count: int) -> list[Tile]:
        """Up to `count` tiles with tissue, always the same ones."""
        tiles = self.tiles(view, longest, 0, 1)
        return [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))[:count]]

    def shown_by(self, image: Image) -> "Tissue":
        """The same mask on another rendering of the image, perhaps at another pixel size. It has no outline."""
        return replace(self, image=image, cell_px=self.cell_px * self.image.mpp / image.mpp, outline=None)


def find_tissue(image: Image, outline: "Geometry | None" = None, *, sharp_colours: bool = True) -> Tissue:
    """Judge cells of about 8 µm, from a pixel in every µm, in one pass over the image.

    An image that cannot be H&E is refused, since "no tissue" would read as a count of 0.
    """
    if image.colour_channels == 2 or len(image.raster.channel_names) > 3:
        raise ImageError(f"{image.name}: it has {image.colour_channels} channels, where H&E in RGB is needed")
    level, small = image.level_for(SAMPLE_UM), image.level_for(_GLANCE_UM)
    step = np.maximum(1, np.round(SAMPLE_UM / np.array(level.mpp))).astype(int)
    cell_px = step * SAMPLES_PER_CELL
    columns, rows = np.ceil(level.size / cell_px).astype(int).tolist()
    stained, colourless = np.zeros((2, rows, columns), np.uint8)
    colours = np.zeros((rows, columns, _colours_per_cell(rows * columns), 3), np.uint8)

    def survey(block: Tile) -> None:
        cells = np.s_[block.top : block.bottom, block.left : block.right]
        corners = np.reshape(block.core, (2, 2)) * cell_px
        if small is not level and _is_flat(small, corners * level.mpp / small.mpp):
            return
        pixels = level.read_rgb(*corners.ravel().tolist())
        samples = np.ascontiguousarray(pixels[:: step[1], :: step[0]])
        missing = [-length % SAMPLES_PER_CELL for length in samples.shape[:2]]
        samples = cv2.copyMakeBorder(samples, 0, missing[0], 0, missing[1], cv2.BORDER_REFLECT)
        stained[cells], colourless[cells] = _judge_cells(samples, block.size)
        by_cell = samples.reshape(block.size[1], SAMPLES_PER_CELL, block.size[0], SAMPLES_PER_CELL, 3)
        # Steps of 27 visit all 64 samples of a cell, well spread.
        row, column = np.divmod(np.arange(colours.shape[2]) * 27 % SAMPLES_PER_CELL**2, SAMPLES_PER_CELL)
        colours[cells] = by_cell[:, row, :, column].transpose(1, 2, 0, 3)

    full_cell_px = cell_px * (np.array(level.mpp) / image.mpp)
    blocks = tiles_touching(outline, tile_grid(columns, rows, _BLOCK_CELLS), full_cell_px)
    parallel_map(survey, blocks, "Finding tissue")
    mask = _tidy(stained)
    if not mask.any() and colourless.mean() > _GREYSCALE_SHARE:
        raise ImageError(f"{image.name}: it is greyscale, where H&E in colour is needed")
    sampled = mask & stained.astype(bool)
    sample = colours[sampled].reshape(-1, 3)
    tissue = Tissue(image, mask, full_cell_px, sample).limited_to(outline)
    if sharp_colours and level is not image and tissue.mask.any():
        sample, sampled = _sharp_colours(tissue), tissue.mask
    sample = sample[:: max(1, len(sample) // _COLOUR_SAMPLES) | 1]
    return replace(tissue, colours=_typical(sample, np.count_nonzero(sampled) * np.prod(cell_px * level.mpp)))


def _sharp_colours(tissue: Tissue) -> np.ndarray:
    """From full resolution, since a pyramid's averaging lightens the darkest colours."""
    image, side = tissue.image, _PATCH_CELLS
    any_below_right = cv2.dilate(tissue.mask.view(np.uint8), np.ones((side, side), np.uint8), anchor=(0, 0))
    patches = np.argwhere(any_below_right[::side, ::side]) * side
    # At random, since even steps can fall on a few columns of a rectangular region.
    chosen = np.sort(np.random.default_rng(0).permutation(len(patches))[:_PATCHES])

    def read(corner: list[int]) -> np.ndarray:
        row, column = corner
        cells = tissue.mask[row : row + side, column : column + side]
        start = np.minimum((column, row) * tissue.cell_px, np.subtract(image.size, 1)).astype(int)
        pixels = image.read_rgb(*start.tolist(), *(start + cells.shape[::-1] * tissue.cell_px).astype(int).tolist())
        on_tissue = cells.repeat(SAMPLES_PER_CELL, axis=0).repeat(SAMPLES_PER_CELL, axis=1)
        return cv2.resize(pixels, on_tissue.shape[::-1], interpolation=cv2.INTER_NEAREST)[on_tissue]

    return np.concatenate(parallel_map(read, patches[chosen].tolist(), "Sampling colours"))


def _is_flat(image: Image, corners: np.ndarray) -> bool:
    start = np.minimum(corners[0], np.subtract(image.size, 1)).astype(int)
    return bool(
        np.ptp(image.read_rgb(*start.tolist(), *np.ceil(corners[1]).astype(int).tolist())[..., 1]) < _GLASS_RANGE
    )


def _typical(colours: np.ndarray, area_um2: float) -> np.ndarray:
    """Without glass, and without the darkest speck: in a small field, a figure would set the colours, and fade."""
    dropped = int(len(colours) * _DARKEST_UM2 / max(area_um2, _DARKEST_UM2 / _MOST_DROPPED))
    kept = colours[:, 1] < _GLASS
    if dropped:
        kept[np.argpartition(colours.sum(axis=1, dtype=np.uint16), dropped)[:dropped]] = False
    return colours[kept]


def _colours_per_cell(cells: int) -> int:
    """Every sample up to a 2 mm² region, so that glass around it changes nothing; fewer beyond, to bound memory."""
    return int(np.clip(2**24 // cells, 1, SAMPLES_PER_CELL**2))


def _judge_cells(samples: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    def cell_means(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    red, green, blue = cell_means(samples).transpose(2, 0, 1)
    variance = cell_means(np.square(samples[..., 1], dtype=np.float32)) - green**2
    stain = (red + blue) / 2 - green
    ink = (green - red > 20) | (blue - red > 110) | (np.maximum(red, blue) < 55)
    stained = (variance > _MIN_TEXTURE**2) & (stain > _MIN_STAIN) & ~ink
    return stained, (variance > _CLEAR_TEXTURE**2) & (np.abs(stain) < 1) & (np.abs(red - blue) < 2)


def _tidy(stained: np.ndarray) -> np.ndarray:
    """Join loose tissue, drop specks and the rims of ink strokes, then fill holes the size of a few nuclei."""
    mask = stained
    for operation, cells in ((cv2.MORPH_CLOSE, 3), (cv2.MORPH_OPEN, 3), (cv2.MORPH_CLOSE, 5)):
        mask = cv2.morphologyEx(mask, operation, np.ones((cells, cells), np.uint8))
    return mask.astype(bool)
