"""Stage 2: RetinaNet candidates, tile by tile."""

import numpy as np

from metaphase.bundles.description import ProposeStage
from metaphase.bundles.runners import Runner
from metaphase.images.image import Image
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile
from metaphase.images.tissue import Tissue
from metaphase.mitosis.anchors import decode_anchors
from metaphase.mitosis.normalise import Recolour
from metaphase.neighbours import suppress_neighbours
from metaphase.parallel import parallel_map

MARGIN_PX = 32
COARSEST_STRIDE_PX = 16
# Any nucleus cut by the image's edge joins its mirror image into a shape like a figure, centred on that edge.
_EDGE_UM = 1.5


def propose(
    image: Image, tissue: Tissue, recolour: Recolour, detector: Runner, stage: ProposeStage, tile_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores of the candidates on tissue, best first."""
    view = Resampled(image, stage.mpp)

    def search(tile: Tile) -> np.ndarray:
        pixels = recolour(view.read(*tile.origin, *tile.size))
        hits = decode_anchors(detector(pixels[None]), stage, stage.min_score)
        return np.column_stack([hits.xy + tile.origin, hits.score])[tile.owns(hits.anchor_xy + tile.origin)]

    tiles = tissue.tiles(view, tile_px, MARGIN_PX, COARSEST_STRIDE_PX)
    found = np.concatenate([np.empty((0, 3)), *parallel_map(search, tiles, "Proposing")])
    xy, score = found[:, :2] * view.scale, found[:, 2]

    to_edge_um = np.minimum(xy, (image.width, image.height) - xy) * image.mpp
    usable = (to_edge_um >= _EDGE_UM).all(axis=1) & tissue.covers(xy)
    xy, score = xy[usable], score[usable]
    kept = suppress_neighbours(xy * image.mpp, score, stage.min_distance_um)
    return xy[kept], score[kept]
