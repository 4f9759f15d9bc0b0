"""Labelled images of one stain in the colours of the other, by a fixed formula, so that each UNet learns from both."""

from dataclasses import replace

import cv2
import numpy as np

from metaphase.bundles.description import Stain
from metaphase.nuclei.fluorescence import normalise_fluorescence
from metaphase_training.data.appearance import STAINS
from metaphase_training.nuclei.material import Labelled


def recoloured(image: Labelled, stain: Stain) -> Labelled:
    """`image`, which is of the other stain, made to look like `stain`."""
    if stain == "he":
        return replace(image.with_pixels(_as_he(image.pixels[..., 0], image.mpp)), borrowed=True)
    dye = image.with_pixels(_as_fluorescence(image.pixels)).tissue.image
    return replace(image.with_pixels(normalise_fluorescence(dye, 0).image.read_rgb(0, 0, *dye.size)), borrowed=True)


def _as_fluorescence(pixels: np.ndarray) -> np.ndarray:
    """Haematoxylin, less what the cytoplasm took up."""
    haematoxylin = -np.log((pixels + np.float32(8)) / 263) @ np.linalg.inv(STAINS)[:, 0]
    ground, top = np.percentile(haematoxylin, (50, 99.8))
    return (np.clip((haematoxylin - ground) / max(top - ground, 0.1), 0, 1) * 255).astype(np.uint8)


def _as_he(brightness: np.ndarray, mpp: float) -> np.ndarray:
    """Brightness becomes haematoxylin, on a mottled ground of eosin."""
    random = np.random.default_rng(int(brightness.sum()))
    grains = [cv2.GaussianBlur(random.standard_normal(brightness.shape), (0, 0), um / mpp) for um in (0.5, 1.5, 5)]
    eosin = np.maximum(0, 0.45 + 0.06 * sum(grain / grain.std() for grain in grains))
    haze = cv2.GaussianBlur(brightness, (0, 0), 4 / mpp)  # out-of-focus light, which brightfield lacks
    nuclear = np.clip((brightness - 0.7 * haze) / 110, 0, 1.2)
    dyes = np.stack([1.6 * nuclear + 0.2 * eosin, eosin * (1 - 0.6 * nuclear)], axis=-1)
    return (245 * np.exp(-dyes @ np.array(STAINS[:2]))).astype(np.uint8)
