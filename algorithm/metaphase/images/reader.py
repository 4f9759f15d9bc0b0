"""The one way in for pixels: files and arrays become an `Image`."""

import os
from pathlib import Path

import numpy as np

from metaphase.errors import ImageError, PixelSizeError, reported_as
from metaphase.images.header import Header, checked_mpp
from metaphase.images.image import MAX_AREA_MM2, Image, Pair, Raster

ImageSource = str | os.PathLike[str] | np.ndarray | Image

ARRAY_NAME = "<array>"
_SLIDE_SUFFIXES = (".mrxs", ".vms", ".vmu", ".svslide", ".czi", ".dcm")  # not TIFF inside
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".svs", ".ndpi", ".scn", ".bif", ".avs")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".mha", *_TIFF_SUFFIXES, *_SLIDE_SUFFIXES)
# Refused by name: a .vsi would open as a TIFF, but holds only a preview.
UNREADABLE_SUFFIXES = (
    ".vsi",
    ".isyntax",
    ".i2syntax",
    ".kfb",
    ".sdpc",
    ".nd2",
    ".lif",
    ".oib",
    ".oir",
    ".ims",
    ".jp2",
)
FORMATS = "a TIFF, PNG, JPEG, BMP or MHA image, or a slide"
_DICOM_MARK = slice(128, 132)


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
            start = file.read(_DICOM_MARK.stop)
        if path.suffix.lower() in UNREADABLE_SUFFIXES:
            raise ValueError(f"{path.suffix} files are not supported; convert it to OME-TIFF")
        is_slide = bool(start) and (path.suffix.lower() in _SLIDE_SUFFIXES or start[_DICOM_MARK] == b"DICM")
        if start.startswith((b"II", b"MM")) and not is_slide:
            from metaphase.images import tiff

            if header := tiff.read_header(path):
                return header
            is_slide = True
        if is_slide:
            from metaphase.images import slide

            return slide.read_header(path)
        if start.startswith((b"\x89PNG", b"\xff\xd8", b"BM")):
            from metaphase.images import pictures

            return pictures.read_header(path, start)
        if start and path.suffix.lower() == ".mha":
            from metaphase.images import metaimage

            return metaimage.read_header(path)
        raise ValueError(f"it is not {FORMATS}" if start else "the file is empty")


def decode_image(path: Path, header: Header, mpp: float | None) -> Image:
    if header.width * header.height > header.max_pixels:
        raise ImageError(
            f"{path}: {header.width} × {header.height} px is over the limit of {header.max_pixels:,} pixels "
            "for this kind of file; slides and tiled TIFF have the highest limit"
        )
    size = pixel_size(path, header, mpp)
    if (area := header.width * header.height * size[0] * size[1] / 1e6) > MAX_AREA_MM2:
        raise ImageError(f"{path}: its {area:,.0f} mm² are over the limit of {MAX_AREA_MM2:,}; check its pixel size")
    with reported_as(ImageError, f"{path}: cannot be decoded"):
        return Image(str(path), header.decode(), size, header.bounds_origin)


def pixel_size(path: Path, header: Header, mpp: float | None) -> Pair:
    size = header.believable_mpp if mpp is None else checked_mpp(mpp, str(path))
    if size is None:
        stated = header.stated_mpp
        cause = f"its pixel size of {stated[0]:.4g} µm is not believable" if stated else "it states no pixel size"
        raise PixelSizeError(f"{path}: {cause}; give the µm per pixel with --mpp (about 0.25 for a 40× scan)")
    return size
