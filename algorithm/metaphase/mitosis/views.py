"""The detector's candidates, each seen at several sizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metaphase.bundles.description import ProposeStage, Scoring
from metaphase.bundles.runners import Runner
from metaphase.images.tissue import Tissue
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.grain import local_shrinks
from metaphase.mitosis.propose import MARGIN_PX, propose, second_look


class Views(NamedTuple):
    """A row for each size at which a candidate passed the detector."""

    xy: np.ndarray
    score: np.ndarray
    shrink: np.ndarray


def find_views(
    tissue: Tissue,
    cropper: Cropper,
    scout: Runner,
    detector: Runner,
    stage: ProposeStage,
    scoring: Scoring,
    tile_px: int,
) -> Views:
    """Views for each of `scoring.shrinks`. Only a second look can score another size's candidates, or the scout's."""

    def search(network: Runner, shrink: float, rule: ProposeStage, margin_px: int) -> Views:
        shrunk = replace(tissue.image, mpp=(tissue.image.mpp[0] / shrink, tissue.image.mpp[1] / shrink))
        xy, score = propose(shrunk, tissue, cropper.recolour, network, rule, tile_px, margin_px)
        return Views(xy, score, local_shrinks(cropper, xy, scoring.fine_grain))

    shared = None
    if scoring.search and stage.second_look_um:
        lenient = {
            "min_score": stage.min_score * scoring.search.min_score_share,
            "min_distance_um": stage.min_distance_um / scoring.search.shrink,
        }
        # Its scores are not kept, so a tile needs only the narrowest margin that the network's strides allow.
        shared = search(scout, scoring.search.shrink, stage.model_copy(update=lenient), stage.multiple_px)

    def at_size(shrink: float) -> Views:
        xy, score, local = shared or search(detector, shrink, stage, MARGIN_PX)
        if len(xy) and stage.second_look_um:
            xy, score = second_look(cropper, xy, shrink * local, detector, stage)
        passed = score >= stage.min_score
        return Views(xy[passed], score[passed], shrink * local[passed])

    return Views(*map(np.concatenate, zip(*map(at_size, scoring.shrinks), strict=True)))
