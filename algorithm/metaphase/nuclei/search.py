"""Running the UNet over the tissue, tile by tile."""

import math

import numpy as np

from metaphase.bundles.description import NucleiStage
from metaphase.bundles.runners import Runner
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile
from metaphase.images.tissue import Tissue
from metaphase.neighbours import suppress_neighbours
from metaphase.nuclei.centres import Posteriors, find_centres
from metaphase.parallel import parallel_map

_MARGIN_UM = 8  # a large nucleus's radius; twice as much gains nothing on val
# Two tiles may put one nucleus's peak this far apart, on either side of their seam.
_SEAM_UM = 2.5


def search(tissue: Tissue, unet: Runner, stage: NucleiStage, tile_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores of the nuclei on tissue."""
    view = Resampled(tissue.image, stage.mpp)
    stride, seam = stage.output_stride_px, _SEAM_UM / stage.mpp

    def search_tile(tile: Tile) -> np.ndarray:
        (logits,) = unet(view.read(*tile.origin, *tile.size)[None])
        # Without the mirrored surround, a nucleus cut by the image's edge peaks inside the image.
        left, top = start = np.maximum(0, np.negative(tile.origin)) // stride
        right, bottom = np.maximum(start + 1, np.subtract(view.size, tile.origin) // stride)
        posteriors = Posteriors.from_logits(logits[0, :, top:bottom, left:right])
        found = find_centres(posteriors, stage.edge_threshold, stage.centre_threshold)
        xy = (found[:, :2] + start) * stride + tile.origin
        # The neighbour reports up to `seam` into this core, and its twin here may lie as far again.
        return np.column_stack([xy, found[:, 2], ~tile.owns(xy, -2 * seam)])[tile.owns(xy, seam)]

    step = stage.coarsest_stride_px
    tiles = tissue.tiles(view, tile_px, math.ceil(stage.pixels(_MARGIN_UM) / step) * step, step)
    found = np.concatenate([np.empty((0, 4)), *parallel_map(search_tile, tiles, "Finding nuclei")])
    at_seam = found[found[:, 3] == 1]
    found = np.concatenate([found[found[:, 3] == 0], at_seam[suppress_neighbours(at_seam[:, :2], at_seam[:, 2], seam)]])
    xy = found[:, :2] * view.scale
    on_tissue = tissue.covers(xy)
    return xy[on_tissue], found[on_tissue, 2]
