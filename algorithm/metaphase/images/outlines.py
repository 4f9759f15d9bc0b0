"""What lies within an outline. shapely is imported only when there is one."""

from typing import TYPE_CHECKING

import numpy as np

from metaphase.images.tiles import Tile

if TYPE_CHECKING:
    from shapely import Geometry


def points_within(outline: "Geometry", xy: np.ndarray) -> np.ndarray:
    import shapely

    return shapely.intersects_xy(outline, *xy.T)


def cells_within(outline: "Geometry", mask: np.ndarray, cell_px: np.ndarray) -> np.ndarray:
    """The cells of `mask` whose centres are within."""
    import shapely

    shapely.prepare(outline)
    within = np.zeros_like(mask)
    for row in np.flatnonzero(mask.any(axis=1)):
        (columns,) = mask[row].nonzero()
        within[row, columns] = shapely.intersects_xy(outline, (columns + 0.5) * cell_px[0], (row + 0.5) * cell_px[1])
    return within


def tiles_touching(outline: "Geometry | None", tiles: list[Tile], scale: np.ndarray) -> list[Tile]:
    """`scale` takes the tiles to full-resolution pixels."""
    if outline is None:
        return tiles
    import shapely

    boxes = shapely.box(*(np.array([tile.core for tile in tiles]) * np.tile(scale, 2)).T)
    return [tile for tile, touches in zip(tiles, shapely.intersects(outline, boxes), strict=True) if touches]
