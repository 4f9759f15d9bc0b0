"""An image's pixels as stored, and their conversion to 8-bit RGB."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np

from metaphase.errors import ImageError, reported_as

Alpha = Literal["none", "straight", "premultiplied"]
Pair = tuple[float, float]

# Above this, a TIFF is decoded region by region; other formats have to fit in memory.
MAX_DECODED_PIXELS = 2**30
MAX_STREAMED_PIXELS = 2**36

MAX_AREA_MM2 = 6000  # a double-width slide has 3,750

_DEPTH_PROBE_PX = 8192
_LEVEL_SLACK = 1.05  # scanners' 20× is a little coarser than 0.5 µm/px
_ALL = slice(None)


@dataclass(frozen=True)
class Level:
    """A smaller copy in a pyramid."""

    raster: "Raster"
    shrink: Pair  # full-resolution pixels for each of its own, along x and y


@dataclass(frozen=True)
class Raster:
    """Stored samples. `samples` is an array, or anything that decodes to one when it is sliced."""

    samples: Any
    axes: str = "YXC"  # a letter for each dimension: Y, X, C, or "-" for one of length 1
    alpha: Alpha = "none"
    channel_names: tuple[str, ...] = ()  # for separately acquired channels; empty for grey and RGB
    levels: tuple[Level, ...] = ()  # finest first

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Raster":
        """Rows, columns and optionally channels; a second or fourth channel is alpha."""
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
            raise ValueError(f"expected numbers as height × width × channels, got {array.dtype} {array.shape}")
        channels = np.atleast_3d(array).shape[2]
        alpha: Alpha = "straight" if channels in (2, 4) else "none"
        return cls(array, "YXC"[: array.ndim], alpha, ("",) * channels if channels > 4 else ())

    def length(self, axis: str) -> int:
        return self.samples.shape[self.axes.index(axis)] if axis in self.axes else 1

    def read(self, left: int, top: int, right: int, bottom: int, channels: slice = _ALL) -> np.ndarray:
        """A region, as height × width × channels."""
        picks = {"Y": slice(top, bottom), "X": slice(left, right), "C": channels, "-": 0}
        region = np.asarray(self.samples[tuple(picks[axis] for axis in self.axes)])
        kept = self.axes.replace("-", "")
        return np.atleast_3d(region.transpose([kept.index(axis) for axis in "YXC" if axis in kept]))


@dataclass(frozen=True)
class Image:
    name: str
    raster: Raster
    mpp: Pair  # µm per pixel along x and y
    bounds_origin: tuple[int, int] = (0, 0)  # where the scanned part of a slide begins

    @property
    def width(self) -> int:
        return self.raster.length("X")

    @property
    def height(self) -> int:
        return self.raster.length("Y")

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def colour_channels(self) -> int:
        return self.raster.length("C") - (self.raster.alpha != "none")

    def level_for(self, mpp: float) -> "Image":
        """The smallest copy in its pyramid that is fine enough for `mpp`."""
        return next((level for level in self._levels[::-1] if max(level.mpp) <= _LEVEL_SLACK * mpp), self)

    def without_levels(self) -> "Image":
        return replace(self, raster=replace(self.raster, levels=()))

    @cached_property
    def _levels(self) -> list["Image"]:
        x, y = self.mpp
        return [
            Image(self.name, level.raster, (x * level.shrink[0], y * level.shrink[1])) for level in self.raster.levels
        ]

    def read(self, left: int, top: int, right: int, bottom: int, channels: slice = _ALL) -> np.ndarray:
        with reported_as(ImageError, f"{self.name}: cannot be decoded"):
            return self.raster.read(left, top, right, bottom, channels)

    def read_rgb(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """A region as 8-bit RGB, with anything transparent blended onto white."""
        stored = self.read(left, top, right, bottom)
        colour = stored[..., : min(3, self.colour_channels)]
        if colour.dtype != np.uint8:
            colour = _to_bytes(colour, self._white)
        if colour.shape[2] < 3:
            colour = cv2.cvtColor(colour[..., 0], cv2.COLOR_GRAY2RGB)
        if self.raster.alpha == "none":
            return colour
        if stored.dtype == np.uint8 and stored.shape[2] == 4:  # far quicker than copying the strided view
            colour = cv2.cvtColor(stored, cv2.COLOR_RGBA2RGB)
        alpha = stored[..., -1] if stored.dtype == np.uint8 else _to_bytes(stored[..., -1], self._white)
        if alpha.min() == 255:
            return colour
        opacity = alpha[..., None] / np.float32(255)
        covered = colour if self.raster.alpha == "premultiplied" else colour * opacity
        return np.clip(covered + 255.5 - 255 * opacity, 0, 255).astype(np.uint8)

    @cached_property
    def _white(self) -> int:
        """The value of white. Cameras put 10, 12 or 14 bits into 16, and floats run to 1 or to 255."""
        left, top = (max(0, (length - _DEPTH_PROBE_PX) // 2) for length in (self.width, self.height))
        probe = self.read(left, top, left + _DEPTH_PROBE_PX, top + _DEPTH_PROBE_PX)[::4, ::4, : self.colour_channels]
        brightest = np.nan_to_num(probe).max()
        if brightest < 2:
            return 1
        return next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), 2**32 - 1)


def _to_bytes(samples: np.ndarray, white: int) -> np.ndarray:
    if samples.dtype.kind == "u" and white > 1:
        return np.minimum(samples >> (white.bit_length() - 8), 255).astype(np.uint8)
    return np.clip(np.nan_to_num(samples * np.float32(255 / white), nan=255) + 0.5, 0, 255).astype(np.uint8)
