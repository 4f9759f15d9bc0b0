"""What a review page shows. It is gathered while the image is open, so that a result need not keep the image."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from metaphase.files import sampled_digest
from metaphase.images.tissue import Tissue
from metaphase.mitosis.hotspot import Hotspot
from metaphase.report import pictures
from metaphase.result import positions

_NEAR_MISSES = 200  # besides all in the hotspot
_NUCLEI_FIELD_UM = np.array([1000.0, 750.0])


def mitosis_content(tissue: Tissue, candidates: np.ndarray, threshold: float, hotspot: Hotspot) -> dict[str, Any]:
    xy, accepted = positions(candidates), candidates["score"] >= threshold
    in_hotspot = (np.abs(xy - hotspot.centre) <= hotspot.size / 2 + 1e-6).all(axis=1)
    shown = np.flatnonzero(in_hotspot | (np.arange(len(xy)) < accepted.sum() + _NEAR_MISSES))
    shown = shown[np.lexsort((xy[shown, 0], xy[shown, 1] // 256))]  # in the order that a slide is stored
    crops = dict(zip(shown.tolist(), pictures.crops(tissue.image, xy[shown], in_hotspot[shown]), strict=True))
    names = candidates.dtype.names or ()
    return _shared_content(tissue, xy[accepted], hotspot.corners) | {
        "context_um": pictures.CONTEXT_UM,
        "candidates": [
            dict(zip(names, candidates[index].tolist(), strict=True), picture=crops[index]) for index in sorted(crops)
        ],
    }


def nuclei_content(tissue: Tissue, xy: np.ndarray) -> dict[str, Any]:
    """The overlay shows the densest field."""
    image, grid = tissue.image, pictures.density(tissue.image, xy)
    size = np.minimum(_NUCLEI_FIELD_UM / image.mpp, image.size)
    peak = (np.array(np.unravel_index(grid.argmax(), grid.shape)) + 0.5) / grid.shape
    start = np.clip(peak[::-1] * image.size - size / 2, 0, image.size - size)
    within = ((xy >= start) & (xy <= start + size)).all(axis=1)
    return _shared_content(tissue, xy, np.array([start, start + size])) | {"nuclei": xy[within].round(1).tolist()}


def _shared_content(tissue: Tissue, xy: np.ndarray, field: np.ndarray) -> dict[str, Any]:
    image, overview = tissue.image, pictures.overview(tissue)
    is_file = Path(image.name).is_file()
    place = f"{os.path.realpath(image.name)!a} {image.size}" if is_file else overview
    return {
        # The browser keeps decisions under these two. Cameras and containers give one path to many images.
        "key": hashlib.sha256(place.encode()).hexdigest(),
        "digest": sampled_digest(Path(image.name)) if is_file else None,
        "overview": overview,
        "density": pictures.density(image, xy).round(2).tolist(),
        "field": field.ravel().tolist(),
        "tiles": pictures.field_tiles(image, field),
        "outline": _rings(tissue),
    }


def _rings(tissue: Tissue) -> list[list[list[float]]]:
    if tissue.outline is None:
        return []
    import shapely

    rings = shapely.get_rings(shapely.get_parts(tissue.outline.simplify(4)))
    return [shapely.get_coordinates(ring).round(1).tolist() for ring in rings]
