"""Among small cells, figures are small too, so the networks are shown them enlarged."""

import cv2
import numpy as np

from metaphase.mitosis.crops import Cropper

_MPP, _SIDE_PX = 0.5, 96
_FINE_UM, _COARSE_UM = (0.7, 1.4), (2.8, 5.6)  # each band is a difference of two Gaussians
_LEAST_SHRINK = 0.65


def local_shrinks(cropper: Cropper, xy: np.ndarray, fine_grain: float) -> np.ndarray:
    """1 for each candidate, or less where the grain around it is below `fine_grain`.

    Grain is coarse contrast over fine contrast: about 1 in breast carcinoma, and 0.6 in lymphoma.
    """
    if not (fine_grain and len(xy)):
        return np.ones(len(xy))

    def grains(crops: np.ndarray) -> np.ndarray:
        reds = crops[..., 0].astype(np.float32)  # eosin hardly absorbs red, so this shows the nuclei
        return np.array([_contrast(red, _COARSE_UM) / _contrast(red, _FINE_UM) for red in reds])

    grain = cropper.apply(grains, xy, np.full(len(xy), _MPP), _SIDE_PX, "Measuring cells")
    return np.clip(grain / fine_grain, _LEAST_SHRINK, 1)


def _contrast(plane: np.ndarray, sigmas_um: tuple[float, float]) -> float:
    sharper, softer = (cv2.GaussianBlur(plane, (0, 0), sigma / _MPP) for sigma in sigmas_um)
    return float((sharper - softer).std()) + 1e-3  # a flat crop has a grain of 1
