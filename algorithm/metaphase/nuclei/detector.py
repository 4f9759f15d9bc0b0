"""From an image of either stain to its nuclei."""

import os
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from metaphase.bundles.bundle import Bundle
from metaphase.bundles.description import NucleiDescription, Stain
from metaphase.bundles.runners import Device, Engine
from metaphase.detector import Detector
from metaphase.errors import ImageError, MetaphaseError
from metaphase.images.image import Image
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.nuclei.fluorescence import normalise_fluorescence
from metaphase.nuclei.normalise import StainNormaliser
from metaphase.nuclei.search import search
from metaphase.nuclei.stain import nuclear_channel, recognise_stain
from metaphase.report.content import nuclei_content
from metaphase.result import Result, make_table, positions

if TYPE_CHECKING:
    from shapely import Geometry

StainChoice = Literal["auto", "he", "fluorescence"]


class NucleiDetector(Detector[NucleiDescription]):
    """Finds nuclei in any number of H&E or fluorescence images, with one bundle."""

    task = "nuclei"
    coarsest_mpp = 2.0

    def __init__(
        self,
        model: str | os.PathLike[str] | Bundle = "nuclei",
        device: Device | Engine = "auto",
        *,
        stain: StainChoice = "auto",
        channel: str | int | None = None,
        report: bool = True,
    ) -> None:
        if stain not in get_args(StainChoice):
            raise MetaphaseError(f"unknown stain {stain!r}; choose from {', '.join(get_args(StainChoice))}")
        if stain == "he" and channel is not None:
            raise MetaphaseError("--channel picks a fluorescence channel, so it cannot go with --stain he")
        super().__init__(model, NucleiDescription, device, report)
        self._stain: StainChoice = stain if channel is None else "fluorescence"
        self._channel = channel

    def detect_within(self, image: Image, outline: "Geometry | None") -> Result:
        stain = recognise_stain(image) if self._stain == "auto" else self._stain
        stage = next((stage for stage in self.bundle.description.stages if stage.stain == stain), None)
        if stage is None:
            raise ImageError(f"{image.name}: its stain is {stain}, for which {self.bundle.folder} has no network")
        tissue, channel = stained_tissue(image, stain, self._channel, outline)
        seen = tissue
        if stain == "he" and (steps := self.bundle.description.normalise):
            seen = StainNormaliser(steps.mixture, self._runner(steps.mixture), self._runner(steps.repair))(tissue)
        xy, score = search(seen, self._runner(stage), stage, self.engine.tile_px)
        xy = np.minimum(xy * np.divide(seen.image.mpp, image.mpp), (image.width - 0.5, image.height - 0.5))
        table = make_table(xy, stage.calibration.apply(score))
        table = table[tissue.within_outline(positions(table))]
        report = nuclei_content(tissue, positions(table)) if self.report else None
        threshold = round(stage.calibration.apply(np.array(stage.centre_threshold)).item(), 4)
        return self._result(tissue, table, threshold, report, stain=stain, channel=channel)


def stained_tissue(
    image: Image, stain: Stain, wanted: str | int | None = None, outline: "Geometry | None" = None
) -> tuple[Tissue, int | None]:
    """The tissue, on the image as the stain's UNet takes it; and for fluorescence, the channel used."""
    if stain == "he":
        return find_tissue(image, outline, sharp_colours=False), None
    channel = nuclear_channel(image, wanted)
    return normalise_fluorescence(image, channel, outline), channel
