"""Scanners' own formats, through OpenSlide."""

import logging
from pathlib import Path

import numpy as np
import openslide

from metaphase.images.header import Header
from metaphase.images.image import MAX_STREAMED_PIXELS, Level, Raster

logging.getLogger("openslide").addHandler(logging.NullHandler())


def read_header(path: Path) -> Header:
    with openslide.OpenSlide(path) as slide:
        size, stated = slide.dimensions, dict(slide.properties)
    x, y = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")

    def decode() -> Raster:
        slide = openslide.OpenSlide(path)
        finest, *others = (Raster(_SlideLevel(slide, level), alpha="straight") for level in range(slide.level_count))
        levels = [Level(raster, (by, by)) for raster, by in zip(others, slide.level_downsamples[1:], strict=True)]
        return Raster(finest.samples, alpha=finest.alpha, levels=tuple(levels))

    return Header(
        *size,
        decode,
        spacing_mm=(x / 1000, y / 1000) if x and y else None,
        described_mpp=(x, y) if x and y else None,
        max_pixels=MAX_STREAMED_PIXELS,
        bounds_origin=(int(stated.get("openslide.bounds-x", 0)), int(stated.get("openslide.bounds-y", 0))),
    )


def dicom_series(path: Path) -> str:
    """What the files of one DICOM slide share. Any other file stands for itself."""
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.properties["dicom.SeriesInstanceUID"]
    except (openslide.OpenSlideError, KeyError):
        return path.name


class _SlideLevel:
    def __init__(self, slide: openslide.OpenSlide, level: int) -> None:
        self._slide, self._level, self._shrink = slide, level, slide.level_downsamples[level]
        self.shape = (*slide.level_dimensions[level][::-1], 4)

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        (top, bottom, _), (left, right, _) = map(slice.indices, region[:2], self.shape)
        corner = round(left * self._shrink), round(top * self._shrink)
        return np.asarray(self._slide.read_region(corner, self._level, (right - left, bottom - top)))[..., region[2]]
