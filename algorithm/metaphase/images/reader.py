"""The one way in for pixels: files and arrays become an `Image`."""

import os
from pathlib import Path

import numpy as np

from metaphase.errors import ImageError, PixelSizeError, reported_as
from metaphase.files import is_hidden
from metaphase.images.header import Header, checked_mpp
from metaphase.images.image import Image, Raster

ImageSource = str | os.PathLike[str] | np.ndarray | Image

ARRAY_NAME = "<array>"
IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".mha", ".svs", ".btf")


def find_images(folder: Path) -> list[Path]:
    """Every image in `folder` and below it."""
    named_like_images = (path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in named_like_images if not path.is_dir() and not is_hidden(path, folder))


def open_image(source: ImageSource, mpp: float | None = None) -> Image:
    """Decode `source`. Its pixel size is `mpp`, else the file's own."""
    if isinstance(source, Image):
        return source
    if isinstance(source, str | os.PathLike):
        return decode_image(Path(source), read_header(Path(source)), mpp)
    if mpp is None:
        raise PixelSizeError(f"{ARRAY_NAME}: it has no pixel size; pass mpp, in µm per pixel")
    with reported_as(ImageError, ARRAY_NAME):
        return Image(ARRAY_NAME, Raster.from_array(np.asarray(source)), checked_mpp(mpp, ARRAY_NAME))


def read_header(path: Path) -> Header:
    """The format is told from the content, since files are often misnamed."""
    with reported_as(ImageError, f"{path}: cannot be read"):
        with path.open("rb") as file:
            start = file.read(8)
        if start.startswith((b"II", b"MM")):
            from metaphase.images import tiff

            return tiff.read_header(path)
        if start.startswith((b"\x89PNG", b"\xff\xd8")):
            from metaphase.images import pictures

            return pictures.read_png_header(path) if b"PNG" in start else pictures.read_jpeg_header(path)
        if start and path.suffix.lower() == ".mha":
            from metaphase.images import metaimage

            return metaimage.read_header(path)
        raise ValueError("it is not a TIFF, PNG, JPEG or MHA image" if start else "the file is empty")


def decode_image(path: Path, header: Header, mpp: float | None) -> Image:
    if header.width * header.height > header.max_pixels:
        raise ImageError(
            f"{path}: {header.width} × {header.height} px is over the limit of {header.max_pixels:,} pixels "
            "for this kind of file; tiled TIFF has the highest limit"
        )
    size = header.believable_mpp if mpp is None else checked_mpp(mpp, str(path))
    if size is None:
        stated = header.stated_mpp
        cause = f"its pixel size of {stated[0]:.4g} µm is not believable" if stated else "it states no pixel size"
        raise PixelSizeError(f"{path}: {cause}; give the µm per pixel with --mpp (about 0.25 for a 40× scan)")
    with reported_as(ImageError, f"{path}: cannot be decoded"):
        return Image(str(path), header.decode(), size)
