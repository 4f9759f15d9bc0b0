"""Find mitotic figures in histology images."""

import os

from metaphase.bundles.runners import Device
from metaphase.errors import BundleError, ImageError, MetaphaseError, PixelSizeError, TableError
from metaphase.images.reader import ImageSource
from metaphase.mitosis.detector import MitosisDetector
from metaphase.result import Result
from metaphase.version import VERSION as __version__

__all__ = [
    "BundleError",
    "ImageError",
    "MetaphaseError",
    "MitosisDetector",
    "PixelSizeError",
    "Result",
    "TableError",
    "__version__",
    "detect_mitoses",
]


def detect_mitoses(
    image: ImageSource, mpp: float | None = None, *, model: str | os.PathLike[str] = "mitosis", device: Device = "auto"
) -> Result:
    """Find the mitotic figures in one H&E file or RGB array. For many images, keep a `MitosisDetector`."""
    return MitosisDetector(model, device).detect(image, mpp)
