"""From an image of either stain to its nuclei."""

import os
from typing import Literal, get_args

from metaphase.bundles.bundle import Bundle
from metaphase.bundles.description import NucleiDescription, Stain
from metaphase.bundles.runners import Device, Engine
from metaphase.detector import Detector
from metaphase.errors import ImageError, MetaphaseError
from metaphase.images.image import Image
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.nuclei.fluorescence import normalise_fluorescence
from metaphase.nuclei.search import search
from metaphase.nuclei.stain import nuclear_channel, recognise_stain
from metaphase.result import Result, make_table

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
    ) -> None:
        if stain not in get_args(StainChoice):
            raise MetaphaseError(f"unknown stain {stain!r}; choose from {', '.join(get_args(StainChoice))}")
        if stain == "he" and channel is not None:
            raise MetaphaseError("--channel picks a fluorescence channel, so it cannot go with --stain he")
        super().__init__(model, NucleiDescription, device)
        self._stain: StainChoice = stain if channel is None else "fluorescence"
        self._channel = channel

    def _detect(self, image: Image) -> Result:
        stain = recognise_stain(image) if self._stain == "auto" else self._stain
        stage = next((stage for stage in self.bundle.description.stages if stage.stain == stain), None)
        if stage is None:
            raise ImageError(f"{image.name}: its stain is {stain}, for which {self.bundle.folder} has no network")
        tissue, channel = stained_tissue(image, stain, self._channel)
        xy, score = search(tissue, self._runner(stage), stage, self.engine.tile_px)
        return self._result(tissue, make_table(xy, score), stage.centre_threshold, stain=stain, channel=channel)


def stained_tissue(image: Image, stain: Stain, wanted: str | int | None = None) -> tuple[Tissue, int | None]:
    """The tissue, on the image as the stain's UNet takes it; and for fluorescence, the channel used."""
    if stain == "he":
        return find_tissue(image), None
    channel = nuclear_channel(image, wanted)
    return normalise_fluorescence(image, channel), channel
