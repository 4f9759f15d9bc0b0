"""Telling H&E from fluorescence, and picking the nuclear channel."""

import re

import numpy as np

from metaphase.bundles.description import Stain
from metaphase.errors import ImageError
from metaphase.images.image import Image
from metaphase.images.tiles import tile_grid

# Dyes first: the plain words also occur in the names of antibodies.
_NUCLEAR_NAMES = (
    re.compile(r"dapi|hoechst|draq|syto|(?<![a-z])to-?pro|propidium", re.IGNORECASE),
    re.compile(r"nucle(us|i|ar)|(?<![a-z])dna(?![a-z]|\W?pk)|h2b", re.IGNORECASE),
)
_RGB_NAMES = ("red", "green", "blue")
_GLIMPSE_TILE_PX, _GLIMPSE_TILES, _GLIMPSE_STEP = 512, 64, 4
_GLIMPSE_SPAN_PX = 2048


def recognise_stain(image: Image) -> Stain:
    """Brightfield is dark things on a light ground, and fluorescence is the reverse."""
    names = image.raster.channel_names
    if _nuclear_channels(names) or len(names) not in (0, 3):
        return "fluorescence"
    red, green, blue = _glimpse(image).T
    if np.mean(np.ptp([red, green, blue], axis=0) > 6) < 0.01:
        darkest, median, brightest = np.percentile(green, (0.5, 50, 99.5))
        if image.colour_channels == 3 and median > 200:  # a slide that is nearly all glass
            return "he"
        return "he" if brightest > 180 and median - darkest > 1.2 * (brightest - median) else "fluorescence"
    lit = np.maximum(red, blue) > 30  # neither unscanned nor under black ink
    glass = np.minimum(np.minimum(red, blue), green) > 200
    pale = (np.minimum(red, blue) > 130) & (green > 70)  # enough of this outweighs any amount of ink
    if glass.mean() > 0.1 or pale.mean() > 0.25:
        return "he"
    return "he" if np.mean(np.minimum(red, blue) > 70) > 0.5 * lit.mean() > 0 else "fluorescence"


def nuclear_channel(image: Image, wanted: str | int | None) -> int:
    """`wanted` is a name or an index. Without one: the only channel, the one named for a nuclear dye, or blue."""
    names = image.raster.channel_names or (_RGB_NAMES if image.colour_channels >= 3 else ("grey",))
    listing = ", ".join(f"{index} ({name or 'unnamed'})" for index, name in enumerate(names))
    if wanted is not None:
        text = str(wanted).strip().casefold()
        if text.isdecimal() and int(text) < len(names):
            return int(text)
        if len(matches := [index for index, name in enumerate(names) if name.strip().casefold() == text]) == 1:
            return matches[0]
        raise ImageError(f"{image.name}: --channel {wanted} names no single channel; it has {listing}")
    if len(names) == 1:
        return 0
    if names == _RGB_NAMES:
        contrast = _glimpse(image).std(axis=0)
        return 2 if contrast[2] >= 0.15 * contrast.max() else int(contrast.argmax())
    if matches := _nuclear_channels(names):
        return matches[0]
    raise ImageError(f"{image.name}: no channel is named for a nuclear stain; pick one with --channel: {listing}")


def _nuclear_channels(names: tuple[str, ...]) -> list[int]:
    return [index for pattern in _NUCLEAR_NAMES for index, name in enumerate(names) if pattern.search(name)]


def _glimpse(image: Image) -> np.ndarray:
    """RGB pixels from all over the image, N × 3."""
    image = image.level_for(max(image.size) * image.mpp[0] / _GLIMPSE_SPAN_PX)
    tiles = tile_grid(image.width, image.height, _GLIMPSE_TILE_PX)
    chosen = np.random.default_rng(0).permutation(len(tiles))[:_GLIMPSE_TILES]
    step = _GLIMPSE_STEP * (1 + len(chosen) // 16)
    return np.concatenate([image.read_rgb(*tiles[index].core)[::step, ::step].reshape(-1, 3) for index in chosen])
