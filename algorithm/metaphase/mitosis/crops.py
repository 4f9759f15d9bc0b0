"""Normalised crops around candidates, in batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metaphase.images.image import Image
from metaphase.images.resample import Resampled
from metaphase.mitosis.normalise import Recolour
from metaphase.parallel import parallel_map


@dataclass(frozen=True)
class Cropper:
    image: Image
    recolour: Recolour
    batch_size: int

    def apply(
        self, judge: Callable[[np.ndarray], np.ndarray], xy: np.ndarray, mpp: np.ndarray, side: int, label: str
    ) -> np.ndarray:
        """`judge`'s answers for the squares centred on `xy`, which must not be empty, each at its own `mpp`."""

        def judge_batch(some: np.ndarray) -> np.ndarray:
            strip = np.concatenate([Resampled(self.image, mpp[index]).read_around(xy[index], side) for index in some])
            return judge(self.recolour(strip).reshape(-1, side, side, 3))

        batches = np.array_split(np.arange(len(xy)), math.ceil(len(xy) / self.batch_size))
        return np.concatenate(parallel_map(judge_batch, batches, label))
