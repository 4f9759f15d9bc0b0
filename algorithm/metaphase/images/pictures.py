"""PNG and JPEG."""

import logging
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from metaphase.images.header import MM_PER_INCH, Header
from metaphase.images.image import Pair, Raster

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's remarks on colour profiles

_LIMIT_LOCK = threading.Lock()


def read_png_header(path: Path) -> Header:
    def decode() -> Raster:
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour

        return Raster.from_array(imagecodecs.png_decode(path.read_bytes()))

    with _open(PngImagePlugin.PngImageFile, path) as picture:
        return Header(*picture.size, decode, _spacing_mm(picture))


def read_jpeg_header(path: Path) -> Header:
    def decode() -> Raster:
        # Pillow, because imagecodecs fills a truncated JPEG with grey and says nothing.
        with _open(JpegImagePlugin.JpegImageFile, path) as picture:
            return Raster.from_array(np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture))

    with _open(JpegImagePlugin.JpegImageFile, path) as picture:
        return Header(*picture.size, decode, _spacing_mm(picture))


def _open(kind: type[ImageFile.ImageFile], path: Path) -> ImageFile.ImageFile:
    """The reader has its own limit on size. Pillow's is lower, and global, so it is lifted only for the header."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return kind(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _spacing_mm(picture: ImageFile.ImageFile) -> Pair | None:
    x, y = picture.info.get("dpi", (0, 0))
    return (MM_PER_INCH / x, MM_PER_INCH / y) if x and y else None
