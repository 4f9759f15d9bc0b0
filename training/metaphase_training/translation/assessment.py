"""What normalisation does to colour: a distance between scanners, and a picture."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from metaphase.bundles.runners import Runner
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import fit_recolouring
from metaphase.sheets import draw_sheet
from metaphase_training.data.sets import Example

_SIDE = 256
_COLUMNS = 6
_QUANTILES = np.linspace(0.025, 0.975, 20)


def scanner_distance(examples: Sequence[Example], generator: Runner) -> dict[str, float] | None:
    """Mean CIE76 ΔE between two scans of one tissue, before and after. None if no rows share a `pair`.

    Scans are not aligned pixel by pixel, so matching quantiles of L*, a* and b* are compared.
    """
    pairs = defaultdict(list)
    for example in examples:
        if name := example.listed.row.text("pair"):
            pairs[example.source.folder, name].append(example)
    distances = []
    for pair in (pair for pair in pairs.values() if len(pair) == 2):
        first, second = (np.array([_lab_quantiles(pixels) for pixels in _before_and_after(e, generator)]) for e in pair)
        distances.append(np.linalg.norm(first - second, axis=2).mean(axis=1))
    if not distances:
        return None
    before, after = np.mean(distances, axis=0).tolist()
    return {"pairs": len(distances), "before": round(before, 2), "after": round(after, 2)}


def draw_normalisation(examples: Sequence[Example], generator: Runner, path: Path) -> None:
    """One image of each domain, as scanned and, below it, normalised."""
    domains = {example.listed.domain: example for example in examples}
    pairs = [[(domain, pixels) for pixels in _before_and_after(e, generator)] for domain, e in domains.items()]
    draw_sheet([row for group in batched(pairs, _COLUMNS) for row in zip(*group, strict=True)], _SIDE, path)


def _before_and_after(example: Example, generator: Runner) -> tuple[np.ndarray, np.ndarray]:
    image = example.open()
    view = Resampled(image, image.mpp[0])
    side = min(*view.size, 2 * _SIDE)
    pixels = view.read(0, 0, side, side)
    return pixels, fit_recolouring(generator, find_tissue(image).colours)(pixels)


def _lab_quantiles(pixels: np.ndarray) -> np.ndarray:
    return np.quantile(cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2Lab).reshape(-1, 3), _QUANTILES, axis=0)
