"""Stage 3: EfficientNet's verdict on each candidate."""

import math

import numpy as np

from metaphase.bundles.description import VerifyStage
from metaphase.bundles.runners import Runner
from metaphase.images.image import Image
from metaphase.images.resample import Resampled
from metaphase.mitosis.anchors import sigmoid
from metaphase.mitosis.normalise import Recolour
from metaphase.parallel import parallel_map


def verify(
    image: Image, xy: np.ndarray, recolour: Recolour, verifier: Runner, stage: VerifyStage, batch_size: int
) -> np.ndarray:
    """A probability for each candidate and each of the stage's outputs."""
    view, side = Resampled(image, stage.mpp), stage.pixels(stage.crop_um)

    def judge(centres: np.ndarray) -> np.ndarray:
        strip = np.concatenate([view.read_around(centre, side) for centre in centres])
        return sigmoid(verifier(recolour(strip).reshape(-1, side, side, 3))[0])

    batches = np.array_split(xy, math.ceil(len(xy) / batch_size))
    return np.concatenate(parallel_map(judge, batches, "Verifying"))
