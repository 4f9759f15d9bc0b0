"""What the two tasks' detectors share."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from metaphase.bundles.bundle import Bundle, open_bundle
from metaphase.bundles.description import Description, Stage
from metaphase.bundles.runners import Device, Engine, Runner, choose_engine
from metaphase.errors import PixelSizeError
from metaphase.images.image import Image
from metaphase.images.reader import ARRAY_NAME, ImageSource, open_image
from metaphase.images.tissue import Tissue
from metaphase.result import Result

if TYPE_CHECKING:
    from shapely import Geometry

Region = str | os.PathLike[str] | None


class Detector[D: Description](ABC):
    """Loads a bundle's networks once, in the background: the slowest to load is the last that an image needs."""

    task: ClassVar[str]
    coarsest_mpp: ClassVar[float]

    def __init__(
        self, model: str | os.PathLike[str] | Bundle[D], kind: type[D], device: Device | Engine, report: bool
    ) -> None:
        self.report = report
        self.bundle = model if isinstance(model, Bundle) else open_bundle(model, kind)
        self.engine = choose_engine(device) if isinstance(device, str) else device
        loader = ThreadPoolExecutor(1)
        self._loading = {
            stage.name: loader.submit(self.engine.load, self.bundle.folder, stage)
            for stage in self.bundle.description.networks
        }
        loader.shutdown(wait=False)

    def wait_until_loaded(self) -> None:
        """Raises `BundleError` if a network cannot be loaded."""
        for stage in self.bundle.description.networks:
            self._runner(stage)

    def detect(self, source: ImageSource, mpp: float | None = None, *, region: Region = None) -> Result:
        """Run on a file, or on an array of height × width × channels. `mpp` overrides the file's µm per pixel.

        `region` is a file of outlines from QuPath or ASAP, to which the work is limited.
        """
        image = open_image(source, mpp)
        if max(image.mpp) > self.coarsest_mpp:
            raise PixelSizeError(
                f"{image.name}: {max(image.mpp):.3g} µm per pixel is too coarse for {self.task} detection; "
                f"the limit is {self.coarsest_mpp}"
            )
        if region is None:
            return self.detect_within(image, None)
        from metaphase.annotations.shapes import read_outline

        result = self.detect_within(image, read_outline(Path(region), image))
        return replace(result, region=os.path.realpath(region))

    @abstractmethod
    def detect_within(self, image: Image, outline: "Geometry | None") -> Result: ...

    def _runner(self, stage: Stage) -> Runner:
        return self._loading[stage.name].result()

    def _result(
        self, tissue: Tissue, candidates: np.ndarray, threshold: float, report: dict | None, **details: Any
    ) -> Result:
        image = tissue.image
        return Result(
            task=self.task,
            candidates=candidates,
            threshold=threshold,
            source=None if image.name == ARRAY_NAME else os.path.realpath(image.name),
            size_px=(image.width, image.height),
            mpp_xy=image.mpp,
            tissue_area_mm2=tissue.area_mm2,
            model=self.bundle.description.name,
            device=self.engine.name,
            details=details,
            bounds_origin_px=image.bounds_origin,
            report=report,
        )
