"""An image seen at another pixel size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from metaphase.images.image import Image


@dataclass(frozen=True)
class Resampled:
    """`image` at `mpp` µm per pixel. Both share the top left corner, so positions differ by `scale` alone."""

    image: Image
    mpp: float

    @property
    def scale(self) -> np.ndarray:
        """Full-resolution pixels per resampled pixel, along x and y."""
        return self.mpp / np.array(self.image.mpp)

    @property
    def size(self) -> tuple[int, int]:
        width, height = np.ceil(np.array([self.image.width, self.image.height]) / self.scale - 1e-6)
        return int(width), int(height)

    def read(self, left: float, top: float, width: int, height: int) -> np.ndarray:
        """8-bit RGB of a region, which may start between pixels. Past its edges the image is mirrored."""
        level = self.image.level_for(self.mpp)
        x = _Span(left, width, self.mpp / level.mpp[0], level.width)
        y = _Span(top, height, self.mpp / level.mpp[1], level.height)
        pixels = level.read_rgb(x.start, y.start, x.stop, y.stop)
        if x.bin > 1 or y.bin > 1:
            ragged = (-pixels.shape[0] % y.bin, -pixels.shape[1] % x.bin)
            if any(ragged):
                pixels = cv2.copyMakeBorder(pixels, 0, ragged[0], 0, ragged[1], cv2.BORDER_REPLICATE)
            binned_size = pixels.shape[1] // x.bin, pixels.shape[0] // y.bin
            pixels = cv2.resize(pixels, binned_size, interpolation=cv2.INTER_AREA)
        to_source = np.array([[x.step, 0, x.first], [0, y.step, y.first]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REFLECT)

    def read_whole(self) -> np.ndarray:
        return self.read(0, 0, *self.size)

    def read_around(self, centre_px: np.ndarray, side: int) -> np.ndarray:
        """A square centred on a full-resolution position."""
        left, top = centre_px / self.scale - side / 2
        return self.read(left, top, side, side)


class _Span:
    """One axis of a read: average whole bins of source pixels, then interpolate what remains of the scale.

    Bins lie on a grid fixed to the image, so a pixel's value does not depend on the region asked for.
    """

    def __init__(self, origin: float, length: int, scale: float, limit: int) -> None:
        self.bin = max(1, int(scale + 0.25))
        self.step = scale / self.bin
        bins = math.ceil(limit / self.bin)
        low, high = origin * self.step - 1, (origin + length) * self.step + 1
        # What overhangs one edge is mirrored from inside it.
        first_bin = max(0, math.floor(min(low, 2 * bins - high)))
        end_bin = min(bins, math.ceil(max(high, -low)))
        self.start, self.stop = first_bin * self.bin, min(limit, end_bin * self.bin)
        self.first = (origin + 0.5) * self.step - 0.5 - first_bin
