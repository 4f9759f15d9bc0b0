"""The parts of an image that were labelled, each as an image of its own."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from metaphase.annotations.labels import Labels
from metaphase.images.image import Image, Raster
from metaphase.images.outlines import points_within
from metaphase.images.tiles import tile_grid
from metaphase.nuclei.stain import recognise_stain

LARGEST_WHOLE_PIXELS = 2**27
_LONGEST_PX, _AROUND_POINTS_PX, _SHORTEST_PX = 8192, 1024, 16


@dataclass(frozen=True, eq=False)
class Window:
    area: shapely.Polygon

    @property
    def corners(self) -> np.ndarray:
        return np.reshape(self.area.bounds, (2, 2)).round().astype(int)

    def holding(self, xy: np.ndarray) -> np.ndarray:
        """The points within, counted from the window's corner."""
        return xy[points_within(self.area, xy)] - self.corners[0]

    def cut(self, image: Image) -> Image:
        """Around its area it is empty: glass, or darkness."""
        start, stop = self.corners
        pixels = image.read(*start.tolist(), *stop.tolist()).copy()
        if self.area.area < 0.999 * self.area.envelope.area:
            inside = np.zeros(pixels.shape[:2], np.uint8)
            rings = [(shapely.get_coordinates(ring) - start).astype(np.int32) for ring in shapely.get_rings(self.area)]
            cv2.fillPoly(inside, rings, (1,))
            pixels[inside == 0] = pixels.max() if recognise_stain(image) == "he" else pixels.min()
        raster = Raster(pixels, "YXC", image.raster.alpha, image.raster.channel_names)
        return replace(image, raster=raster, bounds_origin=(0, 0))


def labelled_windows(labels: Labels, size: tuple[int, int]) -> list[Window | None]:
    """None stands for the whole image. Nobody labels a whole slide, so without outlines it counts near its points."""
    area = labels.outline
    if area is None and size[0] * size[1] <= LARGEST_WHOLE_PIXELS:
        return [None]
    if area is None:
        xy = np.concatenate([np.empty((0, 2)), *labels.points.values()])
        area = shapely.union_all(shapely.box(*(xy - _AROUND_POINTS_PX / 2).T, *(xy + _AROUND_POINTS_PX / 2).T))
    parts = shapely.get_parts(area & shapely.box(0, 0, *size))
    return [window for part in parts if part.area for window in cut_up(part, _LONGEST_PX)]


def cut_up(area: shapely.Polygon, longest_px: int) -> list[Window]:
    start, stop = Window(area).corners
    width, height = np.maximum(1, stop - start).tolist()
    boxes = [shapely.box(*np.add(tile.core, np.tile(start, 2))) for tile in tile_grid(width, height, longest_px)]
    windows = [Window(part) for part in shapely.get_parts(shapely.intersection(area, boxes)) if part.area]
    return [window for window in windows if np.ptp(window.corners, axis=0).min() >= _SHORTEST_PX]
