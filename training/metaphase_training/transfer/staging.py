"""Labelled nuclei set into scenes of the other stain, by a fixed formula.

Recolouring is not enough. Fluorescence shows nothing but nuclei, small and tightly packed, and a UNet that learns
from those takes every fibre of H&E for one. H&E's nuclei stand apart, and one that learns from those misses crowds.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
from scipy.spatial import KDTree

from metaphase.bundles.description import Stain
from metaphase.images.tiles import tile_grid
from metaphase.neighbours import suppress_neighbours
from metaphase.parallel import parallel_map
from metaphase_training.data.appearance import STAINS
from metaphase_training.nuclei.material import Labelled
from metaphase_training.nuclei.recolour import recoloured
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.schema.nuclei import VoronoiRecipe

_SCENE_PX = 256
_NUCLEUS_UM = 5.0  # the greatest radius in fluorescence
_CROWDED_UM = 5.0  # the least distance between two centres
_APART_UM = (4.0, 8.0)
_SPINDLE_SHARE = 0.25
_DIMMEST = 0.3  # of the brighter nuclei in a scene

# From a zoomed plane of dye, its centres, and its true and shown pixel sizes, to a scene and its centres.
Painter = Callable[[np.ndarray, np.ndarray, float, float, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def staged(images: Sequence[Labelled], stain: Stain, rule: VoronoiRecipe) -> list[Labelled]:
    return list(chain(*parallel_map(lambda image: _scenes(image, stain, rule), images, "Recolouring")))


def _scenes(image: Labelled, stain: Stain, rule: VoronoiRecipe) -> list[Labelled]:
    """A scene in `stain` for each part of `image`, each with its own zoom, crowding and ground."""
    random, mpp, scenes = np.random.default_rng(int(image.pixels.sum())), image.mpp, []
    paint, zooms = _STAGINGS[stain]
    dye = (image if stain == "he" else recoloured(image, stain)).pixels[..., 0].astype(np.float32)
    for tile in tile_grid(*image.tissue.image.size, _SCENE_PX):
        zoom, xy = np.exp(random.uniform(*np.log(zooms))), image.centres_um / mpp
        part = dye[tile.top : tile.bottom, tile.left : tile.right]
        plane = cv2.resize(part, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA)
        pixels, xy = paint(plane, (xy[tile.owns(xy)] - tile.origin) * zoom, mpp / zoom, mpp, random)
        scene, size = replace(image.with_pixels(pixels), centres_um=xy * mpp, borrowed=True), pixels.shape[1::-1]
        tissue = replace(scene.tissue, mask=np.ones((1, 1), bool), cell_px=np.array(size))
        scenes.append(replace(scene, tissue=tissue, labels=voronoi_labels(xy * mpp, size, mpp, rule)))
    return scenes


def _he_scene(
    plane: np.ndarray, xy: np.ndarray, mpp: float, shown_mpp: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    dye, xy = _thinned(plane, xy, mpp, random)
    if random.random() < _SPINDLE_SHARE:
        stretch = np.exp(random.uniform(0.2, 0.5)) ** np.array([1, -1])
        dye, xy = cv2.resize(dye, None, fx=stretch[0], fy=stretch[1]), xy * stretch
    return _in_stroma(dye, shown_mpp, random), xy


def _fluorescence_scene(
    plane: np.ndarray, xy: np.ndarray, mpp: float, shown_mpp: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Mirrored copies of the nuclei fill the gaps between them. Then all are blurred, and lit by haze."""
    size, scene, centres = np.array(plane.shape[::-1]), plane * random.uniform(0, 0.6) ** 2, np.empty((0, 2))
    filled = cv2.morphologyEx(plane, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    plane = _blur(plane + random.uniform(0.3, 1) * (filled - plane), 0.5)
    for flips in [(1, 1), (-1, 1), (1, -1), (-1, -1)][: random.integers(1, 5) if len(xy) else 0]:
        layer, own = plane[:: flips[1], :: flips[0]], np.where(np.array(flips) > 0, xy, size - xy)
        kept = KDTree(centres).query(own)[0] > _CROWDED_UM / shown_mpp
        mask, nearest = _cut_out(own, kept, plane.shape, 1.3 * _NUCLEUS_UM / mpp, 0.9 / mpp)
        light = layer * mask * _evening_gains(layer, own, mpp, random)[nearest] * 150
        scene, centres = np.maximum(scene, light) + 0.3 * np.minimum(scene, light), np.vstack([centres, own[kept]])
    scene = _blur(scene, random.uniform(0.2, 1.1)) + random.uniform(0, 0.9) * _blur(scene, random.uniform(4, 10))
    levels = np.clip(scene * 255 / max(np.percentile(scene, 99.7), 1), 0, 255).astype(np.uint8)
    return np.dstack([levels] * 3), centres


_STAGINGS: dict[Stain, tuple[Painter, tuple[float, float]]] = {  # and the range of zooms
    "he": (_he_scene, (0.95, 2.2)),
    "fluorescence": (_fluorescence_scene, (0.65, 1.15)),
}


def _cut_out(
    xy: np.ndarray, kept: np.ndarray, shape: tuple[int, ...], radius_px: float, rounding_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """A soft mask of the kept nuclei, and the nearest nucleus to each pixel."""
    distance, nearest = KDTree(xy).query(np.stack(np.meshgrid(*map(np.arange, shape[::-1])), axis=-1) + 0.5)
    return np.clip(_blur(kept[nearest] & (distance < radius_px), rounding_px) * 5 - 2.2, 0, 1), nearest


def _brightness(plane: np.ndarray, xy: np.ndarray, mpp: float) -> np.ndarray:
    return _at(_blur(np.maximum(plane, 0), 1.2 / mpp), xy) + 1


def _evening_gains(plane: np.ndarray, xy: np.ndarray, mpp: float, random: np.random.Generator) -> np.ndarray:
    """What brings each nucleus to about 1."""
    brightness = _brightness(plane, xy, mpp)
    typical = np.median(brightness)
    return np.exp(random.normal(0, 0.25, len(xy))) / np.maximum(brightness, _DIMMEST * typical) ** 0.8 / typical**0.2


def _at(plane: np.ndarray, xy: np.ndarray) -> np.ndarray:
    column, row = np.clip(xy, 0, np.subtract(plane.shape[::-1], 1)).astype(int).T
    return plane[row, column]


def _thinned(
    plane: np.ndarray, xy: np.ndarray, mpp: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The dye of the nuclei that are kept, about 1 in each; and their centres. Dim ones are dropped."""
    if not len(xy):
        return np.zeros_like(plane), xy
    plane = np.maximum(0, plane - 0.5 * _blur(plane, 4 / mpp))  # out-of-focus light, which brightfield lacks
    brightness = _brightness(plane, xy, mpp)
    crowding = _at(_grain(plane.shape, 20 / mpp, random), xy) + random.normal(-0.3, 0.7)
    kept = (random.logistic(0, 0.5, len(xy)) < crowding) & (brightness > _DIMMEST * np.percentile(brightness, 90))
    # Fluorescence hides the border between touching nuclei. Left so, they teach the UNet to split large ones.
    apart = suppress_neighbours(xy[kept], brightness[kept], random.uniform(*_APART_UM) / mpp)
    kept = np.isin(np.arange(len(xy)), np.flatnonzero(kept)[apart])
    mask, nearest = _cut_out(xy, kept, plane.shape, _NUCLEUS_UM / mpp, 0.9 / mpp)
    borders = cv2.morphologyEx(nearest.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    mask *= np.clip(1 - 1.5 * _blur(borders, 0.4 / mpp), 0, 1)
    dye = np.minimum(plane * _evening_gains(plane, xy, mpp, random)[nearest], 1.6) * mask
    # Tumour nuclei are often pale within their rim, with specks of chromatin.
    hollow = np.clip(random.normal(random.uniform(0, 0.6), 0.2, len(xy)), 0, 0.85)[nearest]
    within = np.clip(_blur(dye > 0.45, 0.8 / mpp) * 3 - 1.9, 0, 1)
    dye += random.uniform(0, 1) * np.maximum(0, dye - _blur(dye, 0.8 / mpp))  # a sharper rim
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
