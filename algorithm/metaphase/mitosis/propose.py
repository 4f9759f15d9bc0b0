"""Stage 2: RetinaNet candidates, found tile by tile and then scored one by one."""

import math

import numpy as np

from metaphase.bundles.description import ProposeStage
from metaphase.bundles.runners import Runner
from metaphase.images.image import Image
from metaphase.images.resample import Resampled
from metaphase.images.tiles import Tile
from metaphase.images.tissue import Tissue
from metaphase.mitosis.anchors import decode_anchors, suppress_overlaps
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.normalise import Recolour
from metaphase.neighbours import suppress_neighbours
from metaphase.parallel import parallel_map

MARGIN_PX = 32
# Any nucleus cut by the image's edge joins its mirror image into a shape like a figure, centred on that edge.
_EDGE_UM = 1.5
_VOTE_POWER = 4  # an anchor weighs its score to this power, so that the many weak ones do not outvote the strong


def propose(
    image: Image,
    tissue: Tissue,
    recolour: Recolour,
    detector: Runner,
    stage: ProposeStage,
    tile_px: int,
    margin_px: int = MARGIN_PX,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores of the candidates on tissue, best first."""
    view = Resampled(image, stage.mpp)

    def search(tile: Tile) -> np.ndarray:
        pixels = recolour(view.read(*tile.origin, *tile.size))
        hits = decode_anchors(detector(pixels[None]), stage, stage.min_score)
        owned = tile.owns(hits.anchor_xy + tile.origin)
        if stage.max_overlap is not None:
            # A box's best anchor may differ between two tiles, so both report it, and the distance rule keeps one.
            hits = suppress_overlaps(hits, stage.max_overlap)
            owned = tile.owns(hits.xy + tile.origin, stage.pixels(stage.min_distance_um / 2))
        return np.column_stack([hits.xy + tile.origin, hits.score])[owned]

    tiles = tissue.tiles(
        view, stage.tile_px - 2 * margin_px if stage.tile_px else tile_px, margin_px, stage.multiple_px
    )
    found = np.concatenate([np.empty((0, 3)), *parallel_map(search, tiles, "Proposing")])
    xy, score = found[:, :2] * view.scale, found[:, 2]

    to_edge_um = np.minimum(xy, (image.width, image.height) - xy) * image.mpp
    usable = (to_edge_um >= _EDGE_UM).all(axis=1) & tissue.covers(xy)
    xy, score = xy[usable], score[usable]
    kept = suppress_neighbours(xy * image.mpp, score, stage.min_distance_um)
    return xy[kept], score[kept]


def second_look(
    cropper: Cropper, xy: np.ndarray, shrink: np.ndarray, detector: Runner, stage: ProposeStage
) -> tuple[np.ndarray, np.ndarray]:
    """The detector's mean position and score over four quarter turns of a crop centred on each candidate.

    Those from a tile depend on where the figure falls among the anchors, so they change when the image shifts.
    """
    side = math.ceil(stage.pixels(stage.second_look_um) / stage.multiple_px) * stage.multiple_px
    nudge = stage.pixels(stage.anchors[0].stride_um / 2)
    corners = np.array([(0, 0), (1, 1), (0, 1), (1, 0)]) * nudge

    def judge(crops: np.ndarray) -> np.ndarray:
        views = [np.rot90(crops, turn, (1, 2))[:, y : y + side, x : x + side] for turn, (x, y) in enumerate(corners)]
        hits = decode_anchors(detector(np.ascontiguousarray(np.concatenate(views))), stage, min_score=0)
        turn, crop = np.divmod(hits.sample, len(crops))
        centre = side / 2 + nudge - corners[turn]
        near = np.linalg.norm(hits.anchor_xy - centre, axis=1) < 3 * nudge
        best = np.zeros(len(corners) * len(crops))
        np.maximum.at(best, hits.sample[near], hits.score[near])
        # As complex numbers, which a power of i turns upright again.
        shifts = (hits.xy - centre) @ (1, 1j) * 1j**turn
        votes = near * hits.score**_VOTE_POWER
        x, y, total = (np.bincount(crop, votes * values) for values in (shifts.real, shifts.imag, 1))
        return np.column_stack([x / (total + 1e-12), y / (total + 1e-12), best.reshape(len(corners), -1).mean(axis=0)])

    found = cropper.apply(judge, xy, stage.mpp * shrink, side + 2 * nudge, "Looking again")
    px_per_um = shrink[:, None] / cropper.image.mpp
    edge_px = _EDGE_UM * px_per_um
    return np.clip(xy + found[:, :2] * stage.mpp * px_per_um, edge_px, cropper.image.size - edge_px), found[:, 2]
