"""Four-class labels from points, as in the paper's section 2.2."""

from contextlib import suppress

import numpy as np
from scipy.spatial import Delaunay, KDTree, QhullError

from metaphase.nuclei.centres import VoronoiClass
from metaphase_training.schema.nuclei import VoronoiRecipe


def voronoi_labels(centres_um: np.ndarray, size: tuple[int, int], mpp: float, recipe: VoronoiRecipe) -> np.ndarray:
    """A `VoronoiClass` for each pixel of an image of `size` (width, height)."""
    labels = np.full(size[::-1], VoronoiClass.BACKGROUND, np.uint8)
    centres = np.unique(centres_um, axis=0)
    if not len(centres):
        return labels
    pixels = (np.stack(np.meshgrid(*map(np.arange, size)), axis=-1) + 0.5) * mpp
    distances, nearest = KDTree(centres).query(pixels, k=2)
    own, other = distances.transpose(2, 0, 1)
    labels[:] = VoronoiClass.OBJECT
    if len(centres) > 1:
        apart = np.linalg.norm(centres[nearest[..., 0]] - centres[nearest[..., 1]], axis=-1)
        labels[(other**2 - own**2) / (2 * apart) < recipe.edge_width_um / 2] = VoronoiClass.EDGE
    reach = np.minimum(_farthest_neighbour(centres), recipe.max_radius_um or np.inf)
    labels[own > reach[nearest[..., 0]]] = VoronoiClass.BACKGROUND
    labels[(own <= recipe.centre_radius_um) & (labels == VoronoiClass.OBJECT)] = VoronoiClass.CENTRE
    return labels


def _farthest_neighbour(centres: np.ndarray) -> np.ndarray:
    """Cells are neighbours where Delaunay's triangles join them. Points on one line have no triangles, and no limit."""
    with suppress(QhullError):
        starts, neighbours = Delaunay(centres).vertex_neighbor_vertices
        owners, farthest = np.repeat(np.arange(len(centres)), np.diff(starts)), np.zeros(len(centres))
        np.maximum.at(farthest, owners, np.linalg.norm(centres[owners] - centres[neighbours], axis=1))
        return farthest
    return np.full(len(centres), np.inf)
