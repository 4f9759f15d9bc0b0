"""Label masks: binary, by class, or with a value or colour for each object. Zero is background."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from metaphase.errors import TableError
from metaphase.images.reader import open_image

_PIECES_PER_OBJECT = 1.5


def read_mask_centres(path: Path) -> np.ndarray:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise TableError(f"{path}: JPEG changes a mask's values; save it as PNG or TIFF")
    image = open_image(path, mpp=1)
    channels = image.read(0, 0, *image.size)[..., : image.colour_channels].astype(np.int64)
    packed = channels @ 65537 ** np.arange(channels.shape[2])
    values = np.union1d(packed, 0)
    objects = np.searchsorted(values, packed) * (packed != 0)
    pieces = []  # area, and the sums of x and y, of each connected piece of each value
    for value, box in enumerate(ndimage.find_objects(objects), start=1):
        if box:
            piece, _ = ndimage.label(objects[box] == value, np.ones((3, 3)))
            rows, columns = np.nonzero(piece)
            weights = np.ones(len(rows)), columns + box[1].start + 0.5, rows + box[0].start + 0.5
            pieces.append(np.column_stack([np.bincount(piece[rows, columns] - 1, weight) for weight in weights]))
    if not pieces:
        return np.empty((0, 2))
    one_value_each = sum(map(len, pieces)) <= _PIECES_PER_OBJECT * len(pieces)
    sums = np.array([part.sum(axis=0) for part in pieces]) if one_value_each else np.concatenate(pieces)
    if sums[:, 0].max() > packed.size / 2:
        raise TableError(f"{path}: one object covers most of the mask; the background must be 0")
    return sums[:, 1:] / sums[:, :1]
