"""The three stages, joined."""

import os
from functools import cached_property

import numpy as np

from metaphase.bundles.bundle import Bundle, open_bundle
from metaphase.bundles.runners import Device, Engine, Runner, choose_engine
from metaphase.errors import ImageError, PixelSizeError
from metaphase.images.image import Image
from metaphase.images.reader import ImageSource, open_image
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.mitosis.normalise import fit_recolouring
from metaphase.mitosis.propose import propose
from metaphase.mitosis.verify import verify
from metaphase.result import Result, make_table

COARSEST_MPP = 1.05
_GREYSCALE_SHARE = 0.5


class MitosisDetector:
    """Loads a bundle once, for any number of images."""

    task = "mitosis"

    def __init__(self, model: str | os.PathLike[str] | Bundle = "mitosis", device: Device | Engine = "auto") -> None:
        self.bundle = model if isinstance(model, Bundle) else open_bundle(model)
        self.engine = choose_engine(device) if isinstance(device, str) else device
        folder, stages = self.bundle.folder, self.bundle.description
        self._generator = self.engine.load(folder, stages.normalise) if stages.normalise else None
        self._detector = self.engine.load(folder, stages.propose)

    @cached_property
    def _verifier(self) -> Runner:
        """The slowest network to load, and an image without candidates does not need it."""
        return self.engine.load(self.bundle.folder, self.bundle.description.verify)

    def detect(self, source: ImageSource, mpp: float | None = None) -> Result:
        """Find the mitotic figures in a file or an RGB array. `mpp` overrides the file's µm per pixel."""
        stages = self.bundle.description
        image = open_image(source, mpp)
        tissue = _find_he_tissue(image)
        recolour = fit_recolouring(self._generator, tissue.colours)
        xy, proposed = propose(image, tissue, recolour, self._detector, stages.propose, self.engine.tile_px)
        verdicts = np.empty((0, 2))
        if len(xy):
            verdicts = verify(image, xy, recolour, self._verifier, stages.verify, self.engine.batch_size)
        verified, atypical = verdicts.T
        candidates = make_table(
            xy, np.sqrt(proposed * verified), detector_score=proposed, verifier_score=verified, atypical=atypical
        )
        return Result(
            task=self.task,
            candidates=candidates,
            threshold=stages.threshold,
            source=None if image.name == "array" else os.path.realpath(image.name),
            size_px=(image.width, image.height),
            mpp_xy=image.mpp,
            tissue_area_mm2=tissue.area_mm2,
            model=stages.name,
            device=self.engine.name,
        )


def _find_he_tissue(image: Image) -> Tissue:
    """Refuses images where a count of 0 would be a wrong answer."""
    if max(image.mpp) > COARSEST_MPP:
        raise PixelSizeError(
            f"{image.name}: {max(image.mpp):.3g} µm per pixel is too coarse to show a mitosis (limit {COARSEST_MPP})"
        )
    if image.colour_channels > 4:
        raise ImageError(f"{image.name}: it has {image.colour_channels} channels; mitoses need H&E in RGB")
    tissue = find_tissue(image)
    if not tissue.area_mm2 and tissue.colourless_share > _GREYSCALE_SHARE:
        raise ImageError(f"{image.name}: it is greyscale; mitoses need H&E in colour")
    return tissue
