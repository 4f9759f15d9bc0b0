"""TIFF and its relatives, through tifffile."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from metaphase.images.header import MM_PER_INCH, Header
from metaphase.images.image import MAX_DECODED_PIXELS, MAX_STREAMED_PIXELS, Alpha, Level, Pair, Raster
from metaphase.images.tiled import TiledLevel
from metaphase.parallel import thread_count

# tifffile logs its doubts about a file; what matters reaches the user as an error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

STREAM_ABOVE_PIXELS = 2**26

_MM_PER_RESOLUTION_UNIT = {2: MM_PER_INCH, 3: 10.0, 4: 1.0, 5: 0.001}
_UM_PER_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["µm", "μm", "um", "\\u00B5m", "micron", "microns"], 1.0
)
_ALPHA: dict[int, Alpha] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}


def read_header(path: Path) -> Header | None:
    """None for a scanner's dialect, which is OpenSlide's to read."""
    with tifffile.TiffFile(path) as tiff:
        if tiff.pages and _is_dialect(path, tiff):
            return None
        if not tiff.series:
            raise ValueError("the file is truncated or holds no image")
        series = tiff.series[0]
        page = series.keyframe
        for part in filter(None, series.pages):
            ends = np.add(part.dataoffsets, part.databytecounts) if part.dataoffsets else [np.inf]
            if part.parent is tiff and np.max(ends) > tiff.filehandle.size:
                raise ValueError("the file is truncated")
        axes = _axes(series.axes, series.shape)
        alpha = _ALPHA.get(page.extrasamples[-1], "none") if page.extrasamples else "none"
        has_channels = "C" in axes and page.photometric == PHOTOMETRIC.MINISBLACK and alpha == "none"
        names = _channel_names(tiff, series.shape[axes.index("C")]) if has_channels else ()
        plain = _decodes_to_grey_or_rgb(page)
        streamable = plain and page.is_tiled and all(part and part.parent is tiff for part in series.pages)

        def decode() -> Raster:
            if not plain:
                import imagecodecs

                return Raster(imagecodecs.tiff_decode(path.read_bytes(), asrgb=True), alpha="premultiplied")
            if streamable and page.imagewidth * page.imagelength > STREAM_ABOVE_PIXELS:
                return _streamed(path, alpha, names)
            return Raster(tifffile.imread(path, maxworkers=thread_count()), axes, alpha, names)

        unit = page.tags.valueof("ResolutionUnit")
        return Header(
            page.imagewidth,
            page.imagelength,
            decode,
            spacing_mm=_pixel_size(page, _MM_PER_RESOLUTION_UNIT.get(unit)),
            described_mpp=_described_mpp(tiff, page),
            max_pixels=MAX_STREAMED_PIXELS if streamable else MAX_DECODED_PIXELS,
        )


def _is_dialect(path: Path, tiff: Any) -> bool:
    """Plain pyramids and Aperio's are decoded here, which is faster, unless their colours need converting."""
    page = tiff.pages.first
    if tiff.is_ome or not (page.is_tiled or tiff.is_ndpi):
        return False
    from openslide import OpenSlide

    plain = OpenSlide.detect_format(path) in (None, "generic-tiff", "aperio")
    return not plain or page.compression == COMPRESSION.APERIO_JP2000_YCBC


def _streamed(path: Path, alpha: Alpha, names: tuple[str, ...]) -> Raster:
    with tifffile.TiffFile(path) as tiff:
        tiled = [level for level in tiff.series[0].levels if level.keyframe.is_tiled]
        blank = tiled[0].keyframe.photometric != PHOTOMETRIC.MINISBLACK
        full, *smaller = (Raster(TiledLevel(path, list(level.pages), blank), "YXC", alpha, names) for level in tiled)
    levels = [Level(raster, (_shrink(full, raster, "X"), _shrink(full, raster, "Y"))) for raster in smaller]
    return replace(full, levels=tuple(levels))


def _shrink(full: Raster, level: Raster, axis: str) -> float:
    """Pyramids shrink by whole factors and round their sizes, so the ratio of the sizes is a little off."""
    ratio = full.length(axis) / level.length(axis)
    return round(ratio) if abs(full.length(axis) / round(ratio) - level.length(axis)) < 1 else ratio


def _decodes_to_grey_or_rgb(page: Any) -> bool:
    """tifffile converts YCbCr only inside JPEG; libtiff converts that, palettes and CMYK anywhere."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)


def _axes(stored: str, shape: tuple[int, ...]) -> str:
    others = [axis for axis, length in zip(stored, shape, strict=True) if axis not in "YX" and length > 1]
    if len(others) > 1 or set(others) & set("ZT"):
        raise ValueError(f"it is a stack of images (axes {stored}); save one plane")
    return "".join(axis if axis in "YX" else "C" if axis in others else "-" for axis in stored)


def _channel_names(tiff: Any, count: int) -> tuple[str, ...]:
    names = (tiff.imagej_metadata or {}).get("Labels", [])
    if tiff.is_ome:
        names = [
            channel.get("Name") or channel.get("Fluor", "") for channel in _ome_pixels(tiff).iterfind("{*}Channel")
        ]
    return tuple(names) if len(names) == count else ("",) * count


def _ome_pixels(tiff: Any) -> ElementTree.Element:
    return next(ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image/{*}Pixels"))


def _pixel_size(page: Any, unit: float | None) -> Pair | None:
    x, y = (page.tags.valueof(tag, (0, 1)) for tag in ("XResolution", "YResolution"))
    return (unit * x[1] / x[0], unit * y[1] / y[0]) if unit and x[0] and y[0] else None


def _described_mpp(tiff: Any, page: Any) -> Pair | None:
    if tiff.is_ome:
        sizes = {key.removeprefix("PhysicalSize"): value for key, value in _ome_pixels(tiff).items()}
        if "X" in sizes and "Y" in sizes:
            x, y = (float(sizes[axis]) * _UM_PER_UNIT.get(sizes.get(f"{axis}Unit", "µm"), 0) for axis in "XY")
            return x, y
    if tiff.is_imagej and (unit := _UM_PER_UNIT.get(tiff.imagej_metadata.get("unit"))):
        return _pixel_size(page, unit)
    if aperio := re.search(r"\|MPP = (\d*[.,]?\d+)", page.description):
        size = float(aperio[1].replace(",", "."))
        return size, size
    # The TIFF standard's default unit is the inch, though the platform ignores a resolution without one.
    return None if "ResolutionUnit" in page.tags else _pixel_size(page, MM_PER_INCH * 1000)
