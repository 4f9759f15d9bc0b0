"""What a file says before its pixels are decoded, and which of it to believe."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from metaphase.errors import PixelSizeError
from metaphase.images.image import MAX_DECODED_PIXELS, Pair, Raster

MIN_MPP, MAX_MPP = 0.02, 10.0
MM_PER_INCH = 25.4


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    decode: Callable[[], Raster]
    spacing_mm: Pair | None = None  # as grand-challenge.org reads it, however implausible
    described_mpp: Pair | None = None  # from a vendor's or an editor's own metadata
    max_pixels: int = MAX_DECODED_PIXELS
    bounds_origin: tuple[int, int] = (0, 0)

    @property
    def stated_mpp(self) -> Pair | None:
        if self.described_mpp or not self.spacing_mm:
            return self.described_mpp
        return self.spacing_mm[0] * 1000, self.spacing_mm[1] * 1000

    @property
    def believable_mpp(self) -> Pair | None:
        stated = self.stated_mpp
        if stated and all(MIN_MPP <= size <= MAX_MPP and not math.isclose(size, 1) for size in stated):
            return stated
        return None


def checked_mpp(mpp: float, name: str) -> Pair:
    """A pixel size that the user gave."""
    if not MIN_MPP <= mpp <= MAX_MPP:
        raise PixelSizeError(
            f"{name}: a pixel size of {mpp:g} is not believable; give µm per pixel, {MIN_MPP} to {MAX_MPP:g}"
        )
    return float(mpp), float(mpp)
