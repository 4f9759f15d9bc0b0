"""Stage 1: the CycleGAN's generator, turned into one colour table for each image or run over its tiles."""

from collections.abc import Callable

import numpy as np
import PIL.Image
from PIL.ImageFilter import Color3DLUT

from metaphase.bundles.description import RedrawStage
from metaphase.bundles.runners import Runner
from metaphase.images.repainted import repainted
from metaphase.images.resample import Resampled
from metaphase.images.tissue import Tissue

Recolour = Callable[[np.ndarray], np.ndarray]

# Shares of the tissue's pixels, darkest first: chromatin at one end, cytoplasm and stroma at the other.
BAND_EDGES = (0.0, 0.02, 0.1, 0.35, 0.7, 1.0)

_TABLE_SIDE = 17
_LEVELS = np.linspace(0, 1, _TABLE_SIDE, dtype=np.float32)
_TABLE_COLOURS = np.stack(np.meshgrid(_LEVELS, _LEVELS, _LEVELS, indexing="ij")[::-1], axis=-1).reshape(1, -1, 3)


def colour_statistics(colours: np.ndarray) -> np.ndarray:
    """The mean colour, 0 to 1, of each brightness band of `colours` (N × RGB, 8-bit)."""
    ordered = colours[np.argsort(colours.sum(axis=1, dtype=np.uint16), kind="stable")]
    edges = (np.array(BAND_EDGES) * len(colours)).astype(int)
    bands = [ordered[start : max(stop, start + 1)].mean(axis=0) for start, stop in zip(edges, edges[1:], strict=False)]
    return (np.concatenate(bands) / 255).astype(np.float32)


def redrawn(tissue: Tissue, generator: Runner, stage: RedrawStage) -> Tissue:
    """The same tissue as a convolutional generator draws it, at the stage's pixel size."""
    view = Resampled(tissue.image, stage.mpp)
    return tissue.shown_by(repainted(view, lambda pixels: generator(pixels[None])[0][0], stage.tile_px))


def fit_recolouring(generator: Runner | None, tissue_colours: np.ndarray) -> Recolour:
    """A function that gives any region of the image the target scanner's colours."""
    if generator is None or not len(tissue_colours):
        return lambda pixels: pixels
    (mapped,) = generator(_TABLE_COLOURS, colour_statistics(tissue_colours)[None])
    table = Color3DLUT(_TABLE_SIDE, mapped[0].clip(0, 1))
    return lambda pixels: np.asarray(PIL.Image.fromarray(pixels).filter(table))
