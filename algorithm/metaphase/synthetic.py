"""A synthetic H&E field, drawn from ellipses and noise, for the demo and for tests. No model is trained on it.

python -m metaphase.synthetic sample.tif
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tifffile

from metaphase.neighbours import suppress_neighbours

MPP = 0.25
_HAEMATOXYLIN, _EOSIN = (0.65, 0.80, 0.36), (0.14, 0.80, 0.30)
_SPACING_PX = 46
_CELL_PX = 96


@dataclass(frozen=True)
class Sample:
    pixels: np.ndarray
    nuclei: np.ndarray  # every cell's centre, the dividing ones first
    mitoses: np.ndarray

    def save(self, path: Path) -> None:
        per_cm = 1e4 / MPP
        tifffile.imwrite(path, self.pixels, resolution=(per_cm, per_cm), resolutionunit="centimeter")


def draw_sample(width: int = 1536, height: int = 1024, mitoses: int = 8, seed: int = 0) -> Sample:
    random = np.random.default_rng(seed)
    spots = random.uniform(20, (width - 20, height - 20), (width * height // 400, 2)).round()
    centres = spots[suppress_neighbours(spots, np.ones(len(spots)), _SPACING_PX)]
    centres = centres[np.argsort(((centres < 64) | (centres > (width - 64, height - 64))).any(axis=1), kind="stable")]

    shape = height + _CELL_PX, width + _CELL_PX
    chromatin = 0.16 + 0.04 * _noise(random, shape, 2)
    cytoplasm = 0.55 + 0.08 * _noise(random, shape, 1.5) + 0.09 * _noise(random, shape, 9)
    for index, (x, y) in enumerate(centres.astype(int)):
        cell = np.s_[y : y + _CELL_PX, x : x + _CELL_PX]
        dye, cleared = _dividing_cell(random) if index < mitoses else _resting_nucleus(random)
        chromatin[cell] += dye
        cytoplasm[cell] *= 1 - cleared
    density = chromatin[..., None] * _HAEMATOXYLIN + cytoplasm[..., None] * _EOSIN
    half = _CELL_PX // 2
    light = cv2.GaussianBlur(245 * np.exp(-density), (0, 0), 0.9)[half:-half, half:-half]
    return Sample(np.clip(light, 0, 255).astype(np.uint8), centres, centres[:mitoses])


def _resting_nucleus(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An oval with a dark rim and fine chromatin."""
    along, across = _axes(random)
    radius = np.hypot(along / random.uniform(15, 20), across / random.uniform(12, 15))
    inside = np.clip((1 - radius) * 10, 0, 1)
    grain = 0.1 * _noise(random, radius.shape, 1.3)
    return inside * (random.uniform(0.5, 0.75) + grain + 0.35 * radius**6), 0.4 * inside


def _dividing_cell(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A ragged plate of chromosomes in pale cytoplasm."""
    along, across = _axes(random)
    plate = np.zeros_like(along)
    for place in np.linspace(-15, 15, 22):
        tilt, offset = random.normal(0, 0.45), random.normal(0, 2)
        arm = np.hypot((along - place - tilt * across) / 2, (across - offset) / random.uniform(4, 8))
        plate += np.clip((1.2 - arm) * 2, 0, 1)
    return 2.4 * np.tanh(0.7 * plate), 0.35 * np.clip((27 - np.hypot(along, across)) / 3, 0, 1)


def _axes(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(_CELL_PX) - _CELL_PX / 2 + 0.5
    turned = (steps + 1j * steps[:, None]) * np.exp(1j * random.uniform(0, np.pi))
    return turned.real, turned.imag


def _noise(random: np.random.Generator, shape: tuple[int, ...], grain_px: float) -> np.ndarray:
    smooth = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), grain_px)
    return smooth / smooth.std()


if __name__ == "__main__":
    sample = draw_sample()
    sample.save(Path(sys.argv[1]))
    print(f"{sys.argv[1]}: synthetic, with {len(sample.mitoses)} mitoses among {len(sample.nuclei)} nuclei")
