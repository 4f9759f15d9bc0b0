"""Fluorescence labels without the points that mark fragments, nuclei out of the focal plane, or nothing."""

from dataclasses import replace

import cv2
import numpy as np

from metaphase_training.nuclei.material import Labelled
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.schema.nuclei import VoronoiRecipe

_BRIGHT_PERCENTILE = 75
_MEASURED_UM = 1.0


def without_faint_points(image: Labelled, rule: VoronoiRecipe) -> Labelled:
    """Left in, they contradict the ghosts, and the UNet learns to tell those by their blur instead of their light."""
    if not rule.faintest or not len(image.centres_um):
        return image
    size = image.tissue.image.size
    column, row = np.clip(image.centres_um / image.mpp, 0, np.subtract(size, 1)).astype(int).T
    brightness = cv2.GaussianBlur(image.pixels[..., 0], (0, 0), _MEASURED_UM / image.mpp)[row, column]
    kept = image.centres_um[brightness >= rule.faintest * np.percentile(brightness, _BRIGHT_PERCENTILE)]
    return replace(image, centres_um=kept, labels=voronoi_labels(kept, size, image.mpp, rule))
