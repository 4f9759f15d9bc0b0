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
        self, judge: Callable[[np.ndarray], np.ndarray], xy: np.ndarray, mpp: float, side: int, label: str
    ) -> np.ndarray:
        """`judge`'s answers for the squares centred on `xy`, which must not be empty."""
        view = Resampled(self.image, mpp)

        def judge_batch(centres: np.ndarray) -> np.ndarray:
            strip = np.concatenate([view.read_around(centre, side) for centre in centres])
            return judge(self.recolour(strip).reshape(-1, side, side, 3))

        return np.concatenate(
            parallel_map(judge_batch, np.array_split(xy, math.ceil(len(xy) / self.batch_size)), label)
        )
