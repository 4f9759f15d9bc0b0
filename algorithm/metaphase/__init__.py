"""Find mitotic figures and nuclei in histology images."""

import os

from metaphase.bundles.runners import Device
from metaphase.detector import Region
from metaphase.errors import BundleError, ImageError, MetaphaseError, PixelSizeError, TableError
from metaphase.images.reader import ImageSource
from metaphase.mitosis.detector import MitosisDetector
from metaphase.mitosis.hotspot import DEFAULT_AREA_MM2
from metaphase.nuclei.detector import NucleiDetector, StainChoice
from metaphase.result import Result
from metaphase.version import VERSION as __version__

__all__ = [
    "BundleError",
    "ImageError",
    "MetaphaseError",
    "MitosisDetector",
    "NucleiDetector",
    "PixelSizeError",
    "Result",
    "TableError",
    "__version__",
    "detect_mitoses",
    "detect_nuclei",
]


def detect_mitoses(
    image: ImageSource,
    mpp: float | None = None,
    *,
    model: str | os.PathLike[str] = "mitosis",
    device: Device = "auto",
    region: Region = None,
    hotspot_area: float = DEFAULT_AREA_MM2,
    nottingham: bool = False,
    per_nuclei: bool = False,
) -> Result:
    """Find the mitotic figures in one H&E file or RGB array. For many images, keep a `MitosisDetector`."""
    detector = MitosisDetector(model, device, hotspot_area=hotspot_area, nottingham=nottingham, per_nuclei=per_nuclei)
    return detector.detect(image, mpp, region=region)


def detect_nuclei(
    image: ImageSource,
    mpp: float | None = None,
    *,
    model: str | os.PathLike[str] = "nuclei",
    device: Device = "auto",
    region: Region = None,
    stain: StainChoice = "auto",
    channel: str | int | None = None,
) -> Result:
    """Find the nuclei in one H&E or fluorescence file or array. For many images, keep a `NucleiDetector`."""
    return NucleiDetector(model, device, stain=stain, channel=channel).detect(image, mpp, region=region)
