"""Benchmark images, tiled from val frames full of tumour."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import PIL.Image
import SimpleITK
import tifffile

from metaphase.annotations.dataset import read_image_list
from speed import MPP, SIZES

_FRAME = 1660, 1480


def frame_mosaic(data: Path) -> np.ndarray:
    listed = read_image_list(data / "mitosis/mitos14-frames/images.csv", "val")
    frames = [np.asarray(PIL.Image.open(image.path).crop((0, 0, *_FRAME))) for image in listed[::3]]
    return np.vstack([np.hstack(frames[row * 5 : row * 5 + 5]) for row in range(4)])


def fluorescence_mosaic(data: Path) -> np.ndarray:
    """In 16 bits, as cameras save it."""
    listed = read_image_list(data / "nuclei/fluorescence/images.csv", "val")
    strip = np.hstack([np.asarray(PIL.Image.open(image.path).convert("L"), np.uint16) << 4 for image in listed])
    return np.tile(strip, (11, 2))


def write_inputs(data: Path, folder: Path) -> None:
    """`folder/<size>.<format>/image.<format>`: the field as TIFF, and the region in every format.

    Also both sizes in fluorescence, and a cohort.
    """
    mosaic = frame_mosaic(data)

    def path(name: str) -> Path:
        (folder / name).mkdir()
        return folder / name / f"image{Path(name).suffix}"

    for name, (width, height) in SIZES.items():
        tifffile.imwrite(path(f"{name}.tif"), mosaic[:height, :width], resolution=(1e4 / MPP,) * 2, resolutionunit=3)
        tifffile.imwrite(path(f"fluorescence-{name}.tif"), fluorescence_mosaic(data)[:height, :width])
    region = np.ascontiguousarray(mosaic[: SIZES["region"][1], : SIZES["region"][0]])
    PIL.Image.fromarray(region).save(path("region.jpg"), quality=90)
    PIL.Image.fromarray(region).save(path("region.png"), compress_level=1)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(region, isVector=True), path("region.mha"), useCompression=True)
    (folder / "cohort").mkdir()
    for index, (row, column) in enumerate(product(range(5), range(8))):
        field = mosaic[1024 * row :, 1024 * column :][:1024, :1024]
        PIL.Image.fromarray(field).save(folder / f"cohort/{index}.jpg", quality=90)


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), Path(sys.argv[2]))
