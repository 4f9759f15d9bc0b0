"""The three stages, joined."""

import os

import numpy as np

from metaphase.bundles.bundle import Bundle
from metaphase.bundles.description import MitosisDescription
from metaphase.bundles.runners import Device, Engine
from metaphase.detector import Detector
from metaphase.images.image import Image
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import fit_recolouring
from metaphase.mitosis.propose import propose
from metaphase.mitosis.verify import verify
from metaphase.result import Result, make_table


class MitosisDetector(Detector[MitosisDescription]):
    """Finds mitotic figures in any number of H&E images, with one bundle."""

    task = "mitosis"
    coarsest_mpp = 1.05

    def __init__(self, model: str | os.PathLike[str] | Bundle = "mitosis", device: Device | Engine = "auto") -> None:
        super().__init__(model, MitosisDescription, device)

    def _detect(self, image: Image) -> Result:
        stages, engine = self.bundle.description, self.engine
        tissue = find_tissue(image)
        recolour = fit_recolouring(self._runner(stages.normalise) if stages.normalise else None, tissue.colours)
        xy, proposed = propose(image, tissue, recolour, self._runner(stages.propose), stages.propose, engine.tile_px)
        verdicts = np.empty((0, 2))
        if len(xy):
            verdicts = verify(image, xy, recolour, self._runner(stages.verify), stages.verify, engine.batch_size)
        verified, atypical = verdicts.T
        candidates = make_table(
            xy, np.sqrt(proposed * verified), detector_score=proposed, verifier_score=verified, atypical=atypical
        )
        return self._result(tissue, candidates, stages.threshold)
