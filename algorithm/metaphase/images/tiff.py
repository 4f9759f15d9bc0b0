"""TIFF and its relatives, through tifffile."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from metaphase.images.header import MM_PER_INCH, Header
from metaphase.images.image import MAX_DECODED_PIXELS, MAX_STREAMED_PIXELS, Alpha, Level, Pair, Raster
from metaphase.images.series import channel_names, image_series
from metaphase.images.tiled import TiledLevel
from metaphase.parallel import thread_count

# tifffile logs its doubts about a file; what matters reaches the user as an error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

STREAM_ABOVE_PIXELS = 2**26

_CHANNEL_AXES = "CSEIQ"  # channels, samples, wavelengths, and pages of no stated kind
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
        series: Any = tiff.series[index := image_series(tiff)]
        page = series.keyframe
        for part in series.pages:
            ends = np.add(part.dataoffsets, part.databytecounts) if part.dataoffsets else [np.inf]
            if part.parent is tiff and np.max(ends) > tiff.filehandle.size:
                raise ValueError("the file is truncated")
        axes = _axes(series.axes, series.shape)
        alpha = _ALPHA.get(page.extrasamples[-1], "none") if page.extrasamples else "none"
        has_channels = "C" in axes and page.photometric == PHOTOMETRIC.MINISBLACK and alpha == "none"
        names = channel_names(tiff, series, series.shape[axes.index("C")]) if has_channels else ()
        plain = _decodes_to_grey_or_rgb(page)
        streamable = plain and page.is_tiled and all(part.parent is tiff for part in series.pages)

        def decode() -> Raster:
            if not plain:
                import imagecodecs

                return Raster(imagecodecs.tiff_decode(path.read_bytes(), page.index, asrgb=True), alpha="premultiplied")
            if streamable and page.imagewidth * page.imagelength > STREAM_ABOVE_PIXELS:
                return _streamed(path, index, alpha, names)
            return Raster(tifffile.imread(path, series=index, maxworkers=thread_count()), axes, alpha, names)

        unit = page.tags.valueof("ResolutionUnit")
        return Header(
            page.imagewidth,
            page.imagelength,
            decode,
            spacing_mm=_pixel_size(page, _MM_PER_RESOLUTION_UNIT.get(unit)),
            described_mpp=_described_mpp(tiff, series),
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


def _streamed(path: Path, index: int, alpha: Alpha, names: tuple[str, ...]) -> Raster:
    with tifffile.TiffFile(path) as tiff:
        tiled = [level for level in tiff.series[index].levels if level.keyframe.is_tiled]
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
    if len(others) > 1 or set(others) - set(_CHANNEL_AXES):
        raise ValueError(f"it is a stack of images (axes {stored}); save one plane")
    return "".join(axis if axis in "YX" else "C" if axis in others else "-" for axis in stored)


def _pixel_size(page: Any, unit: float | None) -> Pair | None:
    x, y = (page.tags.valueof(tag, (0, 1)) for tag in ("XResolution", "YResolution"))
    return (unit * x[1] / x[0], unit * y[1] / y[0]) if unit and x[0] and y[0] else None


def _described_mpp(tiff: Any, series: Any) -> Pair | None:
    page = series.keyframe
    if tiff.is_ome and series.mpp:
        return round(series.mpp[0], 12), round(series.mpp[1], 12)  # tifffile derives it from the whole width
    if tiff.is_imagej and (unit := _UM_PER_UNIT.get(tiff.imagej_metadata.get("unit"))):
        return _pixel_size(page, unit)
    if aperio := re.search(r"\|MPP = (\d*[.,]?\d+)", page.description):
        size = float(aperio[1].replace(",", "."))
        return size, size
    # The TIFF standard's default unit is the inch, though the platform ignores a resolution without one.
    return None if "ResolutionUnit" in page.tags else _pixel_size(page, MM_PER_INCH * 1000)
