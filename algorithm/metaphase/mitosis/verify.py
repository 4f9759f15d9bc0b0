"""Stage 3: EfficientNet's verdict on each candidate."""

import numpy as np

from metaphase.bundles.description import VerifyStage
from metaphase.bundles.runners import Runner
from metaphase.mitosis.anchors import sigmoid
from metaphase.mitosis.crops import Cropper


def verify(cropper: Cropper, xy: np.ndarray, verifier: Runner, stage: VerifyStage) -> np.ndarray:
    """A score for each candidate and each of the stage's outputs."""
    return cropper.apply(
        lambda crops: sigmoid(verifier(crops)[0]), xy, stage.mpp, stage.pixels(stage.crop_um), "Verifying"
    )
