"""Fluorescent nuclei set into drawn tissue, by a fixed formula.

Fluorescence shows nothing but nuclei, and its labelled images are packed with small ones. A UNet that learns from
them as they are takes every fibre of H&E for a nucleus. So they are thinned, enlarged and given a stroma.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from metaphase.images.tiles import tile_grid
from metaphase_training.data.appearance import STAINS
from metaphase_training.nuclei.material import Labelled
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.recipe import VoronoiRecipe

_SCENE_PX = 256
_ZOOMS = (0.95, 1.8)
_NUCLEUS_UM = 5.0  # the greatest radius, before enlarging
_DIMMEST = 0.3  # of the brighter nuclei in a scene


def staged_as_he(image: Labelled, rule: VoronoiRecipe) -> list[Labelled]:
    """A scene for each part of `image`, each with its own zoom, crowding and stroma."""
    random, mpp, scenes = np.random.default_rng(int(image.pixels.sum())), image.mpp, []
    for tile in tile_grid(*image.tissue.image.size, _SCENE_PX):
        zoom = np.exp(random.uniform(*np.log(_ZOOMS)))
        part = image.pixels[tile.top : tile.bottom, tile.left : tile.right, 0].astype(np.float32)
        plane = cv2.resize(part, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
        xy = image.centres_um / mpp
        dye, xy = _thinned(plane, (xy[tile.owns(xy)] - tile.origin) * zoom, mpp / zoom, random)
        scene = replace(image.with_pixels(_in_stroma(dye, mpp, random)), centres_um=xy * mpp, borrowed=True)
        tissue = replace(scene.tissue, mask=np.ones((1, 1), bool), cell_px=np.array(plane.shape[::-1]))
        scenes.append(replace(scene, tissue=tissue, labels=voronoi_labels(xy * mpp, plane.shape[::-1], mpp, rule)))
    return scenes


def _thinned(
    plane: np.ndarray, xy: np.ndarray, mpp: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The dye of the nuclei that are kept, about 1 in each; and their centres. Dim ones are dropped."""
    if not len(xy):
        return np.zeros_like(plane), xy
    column, row = np.minimum(xy, np.subtract(plane.shape[::-1], 1)).astype(int).T
    plane = np.maximum(0, plane - 0.5 * _blur(plane, 4 / mpp))  # out-of-focus light, which brightfield lacks
    brightness = _blur(plane, 1.2 / mpp)[row, column] + 1
    crowding = _grain(plane.shape, 20 / mpp, random)[row, column] + random.normal(-0.5, 0.5)
    kept = (random.logistic(0, 0.5, len(xy)) < crowding) & (brightness > _DIMMEST * np.percentile(brightness, 90))
    distance, nearest = KDTree(xy).query(np.stack(np.meshgrid(*map(np.arange, plane.shape[::-1])), axis=-1) + 0.5)
    own = kept[nearest] & (distance < _NUCLEUS_UM / mpp)
    rounded = np.clip(_blur(own, 0.9 / mpp) * 5 - 2.2, 0, 1)
    gain = np.exp(random.normal(0, 0.25, len(xy))) / brightness**0.8 / np.median(brightness) ** 0.2
    dye = np.minimum(plane * gain[nearest], 1.6) * rounded
    # Tumour nuclei are often pale within their rim, with specks of chromatin.
    hollow = np.clip(random.normal(random.uniform(0, 0.6), 0.2, len(xy)), 0, 0.85)[nearest]
    within = np.clip(_blur(dye > 0.45, 0.8 / mpp) * 3 - 1.9, 0, 1)
    return dye * (1 - hollow * within * (1 - 0.5 * _grain(plane.shape, 0.4 / mpp, random))), xy[kept]


def _in_stroma(dye: np.ndarray, mpp: float, random: np.random.Generator) -> np.ndarray:
    """Fibres in places and grainy cytoplasm in others, both with some haematoxylin, and with clear gaps."""

    def grain(um: float) -> np.ndarray:
        return _grain(dye.shape, um / mpp, random)

    def patches(um: float, above: float, sharpness: float) -> np.ndarray:
        return np.clip((grain(um) - above) * sharpness, 0, 1)

    rows, columns = np.indices(dye.shape, np.float32)
    bent = [(axis + grain(12) * 5 / mpp).astype(np.float32) for axis in (columns, rows)][:: random.choice((-1, 1))]
    streaks = _grain((max(dye.shape),) * 2, (random.uniform(0.3, 1.2) / mpp, 6 / mpp), random)
    fibrous = patches(15, random.normal(-0.5, 0.7), 1)
    cytoplasm = 0.6 * grain(0.4) + 0.6 * grain(1) + 0.5 * grain(2.5)
    texture = (
        fibrous * cv2.remap(streaks, bent[0], bent[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        + (1 - fibrous) * cytoplasm
    )
    gaps = np.maximum(patches(random.uniform(1, 4), random.uniform(0.3, 1.5), 3), patches(12, 1.3, 6))
    bodies = patches(random.uniform(1.5, 3), 0.8, 3) * random.uniform(0, 0.7)  # red cells, collagen, cytoplasm
    texture += 0.5 * grain(0.6) + 0.4 * grain(1.5)
    ground = np.exp(random.uniform(0.15, 0.45) * texture + 0.25 * grain(8) + bodies) * (1 - 0.9 * gaps)
    ground += (1 - ground) * np.clip(2 * dye, 0, 0.8)
    haematoxylin = ground * random.uniform(0.1, 0.6) * (1 - 0.6 * fibrous) + dye * random.uniform(0.5, 1.4)
    eosin = ground * random.uniform(0.1, 0.55) * (1 + 0.5 * fibrous) * (1 - 0.3 * dye)
    return (
        (245 * np.exp(-np.stack([haematoxylin, eosin], axis=-1) @ np.array(STAINS[:2]))).clip(0, 255).astype(np.uint8)
    )


def _grain(shape: tuple[int, ...], sigma_px: float | tuple[float, float], random: np.random.Generator) -> np.ndarray:
    """Smooth noise with a deviation of 1."""
    across, down = np.broadcast_to(sigma_px, 2)
    spread = (np.fft.rfftfreq(shape[1]) * across) ** 2 + (np.fft.fftfreq(shape[0])[:, None] * down) ** 2
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal(shape)) * np.exp(-2 * np.pi**2 * spread), shape)
    return ((noise - noise.mean()) / (noise.std() + 1e-9)).astype(np.float32)


def _blur(plane: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(plane.astype(np.float32), (0, 0), sigma_px)
