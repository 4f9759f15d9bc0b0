"""PNG and JPEG."""

import logging
from pathlib import Path

import numpy as np
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from metaphase.images.header import MM_PER_INCH, Header
from metaphase.images.image import Pair, Raster

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's remarks on colour profiles


def read_png_header(path: Path) -> Header:
    def decode() -> Raster:
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour

        return Raster.from_array(imagecodecs.png_decode(path.read_bytes()))

    with PngImagePlugin.PngImageFile(path) as picture:
        return Header(*picture.size, decode, _spacing_mm(picture))


def read_jpeg_header(path: Path) -> Header:
    def decode() -> Raster:
        # Pillow, because imagecodecs fills a truncated JPEG with grey and says nothing.
        with JpegImagePlugin.JpegImageFile(path) as picture:
            return Raster.from_array(np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture))

    with JpegImagePlugin.JpegImageFile(path) as picture:
        return Header(*picture.size, decode, _spacing_mm(picture))


def _spacing_mm(picture: ImageFile.ImageFile) -> Pair | None:
    x, y = picture.info.get("dpi", (0, 0))
    return (MM_PER_INCH / x, MM_PER_INCH / y) if x and y else None
