"""A small folder laid out like the MIDOG download, made from the labelled sets."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import tifffile

from metaphase.annotations.sets import open_set
from metaphase.images.reader import open_image
from metaphase.images.resample import Resampled

MPP = 0.25
_CATEGORIES = {"mitosis": 1, "lookalike": 2}


def labelled_crops(data: Path, split: str, side: int, centred_on: tuple[str, ...]) -> list[tuple[np.ndarray, list]]:
    """Around each labelled point, off centre: the pixels, and the x, y and category of each point in them."""
    found, random, crops = open_set(data / "mitosis/mitos14-frames"), np.random.default_rng(0), []
    for image in (image for image in found.images if image.split == split):
        view, labels = Resampled(open_image(image.path, image.mpp), MPP), found.labels[image.path]
        for xy in np.concatenate([labels.of(label) for label in centred_on]) / view.scale:
            corner = np.clip(xy - random.uniform(0.25, 0.75, 2) * side, 0, np.subtract(view.size, side)).round()
            points = [
                (*at, number) for name, number in _CATEGORIES.items() for at in labels.of(name) / view.scale - corner
            ]
            crops.append((view.read(*corner, side, side), [p for p in points if 0 <= min(p[:2]) <= max(p[:2]) < side]))
    return [crops[index] for index in random.permutation(len(crops))]


def write_midog(folder: Path, images: dict[int, tuple[np.ndarray, list]]) -> None:
    (folder / "images").mkdir(parents=True)
    content = {"images": [], "categories": [{"id": 1, "name": "mitotic figure"}], "annotations": []}
    for number, (pixels, points) in images.items():
        name = f"{number:03}.tiff"
        tifffile.imwrite(folder / "images" / name, pixels, resolution=(1e4 / MPP,) * 2, resolutionunit="centimeter")
        content["images"].append({"id": number, "file_name": name})
        content["annotations"] += [
            {"image_id": number, "category_id": kind, "bbox": [x - 25, y - 25, x + 25, y + 25]} for x, y, kind in points
        ]
    (folder / "MIDOG.json").write_text(json.dumps(content))


def write_training_folder(data: Path, folder: Path, count: int) -> None:
    """Each labelled image is two crops side by side. Aperio scans stand in for the Leica's, as ids from 151."""
    side = 160
    crops, images = labelled_crops(data, "train", side, ("mitosis", "lookalike"))[: 2 * count], {}
    for number, ((left, first), (right, second)) in enumerate(zip(crops[::2], crops[1::2], strict=False), start=1):
        images[number] = np.hstack([left, right]), first + [(x + side, y, kind) for x, y, kind in second]
    scans = open_set(data / "unlabelled/scanner-pairs").images
    targets = [image for image in scans if image.split == "train" and "aperio" in image.domain and image.case != "H11"]
    for number, image in enumerate(targets[: min(50, count)], start=151):
        images[number] = np.asarray(PIL.Image.open(image.path)), []
    write_midog(folder, images)
