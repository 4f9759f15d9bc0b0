"""The three stages, joined."""

import os
from dataclasses import replace

import numpy as np

from metaphase.bundles.bundle import Bundle
from metaphase.bundles.description import MitosisDescription
from metaphase.bundles.runners import Device, Engine
from metaphase.detector import Detector
from metaphase.images.image import Image
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.normalise import Recolour, fit_recolouring
from metaphase.mitosis.propose import propose, second_look
from metaphase.mitosis.verify import verify
from metaphase.neighbours import suppress_neighbours
from metaphase.result import Result, make_table


class MitosisDetector(Detector[MitosisDescription]):
    """Finds mitotic figures in any number of H&E images, with one bundle."""

    task = "mitosis"
    coarsest_mpp = 1.05

    def __init__(self, model: str | os.PathLike[str] | Bundle = "mitosis", device: Device | Engine = "auto") -> None:
        super().__init__(model, MitosisDescription, device)

    def _detect(self, image: Image) -> Result:
        stages = self.bundle.description
        tissue = find_tissue(image)
        recolour = fit_recolouring(self._runner(stages.normalise) if stages.normalise else None, tissue.colours)
        found = np.concatenate([self._candidates(tissue, recolour, shrink) for shrink in stages.scoring.shrinks])
        xy, (proposed, verified, atypical) = found[:, :2], found[:, 2:].T
        score = proposed**stages.scoring.detector_weight * verified ** (1 - stages.scoring.detector_weight)
        kept = suppress_neighbours(xy * image.mpp, score, stages.propose.min_distance_um)
        others = {"detector_score": proposed[kept], "verifier_score": verified[kept], "atypical": atypical[kept]}
        return self._result(tissue, make_table(xy[kept], score[kept], **others), stages.threshold)

    def _candidates(self, tissue: Tissue, recolour: Recolour, shrink: float) -> np.ndarray:
        """Rows of x, y, the detector's score and the verifier's outputs."""
        stages, (mpp_x, mpp_y) = self.bundle.description, tissue.image.mpp
        image = replace(tissue.image, mpp=(mpp_x / shrink, mpp_y / shrink))
        detector, cropper = self._runner(stages.propose), Cropper(image, recolour, self.engine.batch_size)
        xy, score = propose(image, tissue, recolour, detector, stages.propose, self.engine.tile_px)
        if len(xy) and stages.propose.second_look_um:
            score = second_look(cropper, xy, detector, stages.propose)
            xy, score = (values[score >= stages.propose.min_score] for values in (xy, score))
        verdicts = verify(cropper, xy, self._runner(stages.verify), stages.verify) if len(xy) else np.empty((0, 2))
        return np.column_stack([xy, score, verdicts])
