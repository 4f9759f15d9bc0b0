"""The detector's candidates in the image at each of a bundle's sizes."""

from dataclasses import dataclass, replace

import numpy as np

from metaphase.bundles.description import ProposeStage, Scoring
from metaphase.bundles.runners import Engine, Runner
from metaphase.images.image import Image
from metaphase.images.tissue import Tissue
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.normalise import Recolour
from metaphase.mitosis.propose import propose, second_look


@dataclass(frozen=True)
class View:
    """The image at one size, and the detector's candidates in it."""

    cropper: Cropper
    xy: np.ndarray
    score: np.ndarray


def find_views(
    tissue: Tissue, recolour: Recolour, detector: Runner, stage: ProposeStage, scoring: Scoring, engine: Engine
) -> list[View]:
    """One view for each of `scoring.shrinks`. Only a second look can score another size's candidates."""
    shared = None
    if (search := scoring.search) and stage.second_look_um:
        lenient = stage.model_copy(
            update={
                "min_score": stage.min_score * search.min_score_share,
                "min_distance_um": stage.min_distance_um / search.shrink,
            }
        )
        # Its scores are not kept, so a tile needs only the narrowest margin that the network's strides allow.
        searched = _shrunk(tissue.image, search.shrink)
        shared = propose(searched, tissue, recolour, detector, lenient, engine.tile_px, stage.multiple_px)

    def view(image: Image) -> View:
        cropper = Cropper(image, recolour, engine.batch_size)
        xy, score = shared or propose(image, tissue, recolour, detector, stage, engine.tile_px)
        if len(xy) and stage.second_look_um:
            xy, score = second_look(cropper, xy, detector, stage)
        return View(cropper, xy[score >= stage.min_score], score[score >= stage.min_score])

    return [view(_shrunk(tissue.image, shrink)) for shrink in scoring.shrinks]


def _shrunk(image: Image, shrink: float) -> Image:
    return replace(image, mpp=(image.mpp[0] / shrink, image.mpp[1] / shrink))
