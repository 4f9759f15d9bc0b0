"""PNG, JPEG and BMP."""

import logging
import threading
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, Image, ImageFile, JpegImagePlugin, PngImagePlugin

from metaphase.images.header import MM_PER_INCH, Header
from metaphase.images.image import Pair, Raster

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's remarks on colour profiles

_LIMIT_LOCK = threading.Lock()


def read_header(path: Path, start: bytes) -> Header:
    """`start` is the file's first bytes."""
    if start.startswith(b"\x89PNG"):
        return _png_header(path)
    return _pillow_header(
        BmpImagePlugin.BmpImageFile if start.startswith(b"BM") else JpegImagePlugin.JpegImageFile, path
    )


def _png_header(path: Path) -> Header:
    def decode() -> Raster:
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour

        return Raster.from_array(imagecodecs.png_decode(path.read_bytes()))

    with _open(PngImagePlugin.PngImageFile, path) as picture:
        return Header(*picture.size, decode, _spacing_mm(picture))


def _pillow_header(kind: type[ImageFile.ImageFile], path: Path) -> Header:
    def decode() -> Raster:
        # Pillow, because imagecodecs fills a truncated JPEG with grey and says nothing.
        with _open(kind, path) as picture:
            plain = picture.mode in ("L", "RGB", "RGBA")
            return Raster.from_array(np.asarray(picture if plain else picture.convert("RGB")))

    with _open(kind, path) as picture:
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
