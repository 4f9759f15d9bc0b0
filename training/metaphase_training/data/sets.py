"""The images that a recipe names, with their points."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from metaphase.annotations.dataset import IMAGES_FILE, POINTS_FILE, LabelledPoints, ListedImage, read_image_list
from metaphase.images.image import Image
from metaphase.images.reader import open_image
from metaphase_training.errors import TrainingError
from metaphase_training.recipe import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    source: Source
    listed: ListedImage
    labels: LabelledPoints | None

    @property
    def fully_labelled(self) -> bool:
        return self.labels is not None and not fnmatchcase(self.listed.case, self.source.unlabelled_cases)

    def open(self) -> Image:
        return open_image(self.listed.path, self.listed.mpp)

    def points(self, label: str) -> np.ndarray:
        return self.labels.of(self.listed, label) if self.labels else np.empty((0, 2))


@dataclass(frozen=True)
class Splits:
    """Test images are never loaded."""

    train: list[Example]
    val: list[Example]


def load_splits(data: Path, sources: Sequence[Source]) -> Splits:
    """`data` holds the recipe's sets, or is itself the only set."""
    if (data / IMAGES_FILE).is_file():
        sources = [Source(folder=".")]
    examples = [example for source in sources for example in _read_set(data / source.folder, source)]
    held_out = {example.listed.case for example in examples if example.listed.split != "train"}
    train = [example for example in examples if example.listed.split == "train"]
    if leaking := held_out & {example.listed.case for example in train}:
        log.info("Not training on cases that are also held out: %s", ", ".join(sorted(leaking)))
    splits = Splits(
        train=[example for example in train if example.listed.case not in held_out],
        val=[example for example in examples if example.listed.split == "val"],
    )
    for example in splits.train + splits.val:
        if not example.listed.path.is_file():
            raise example.listed.row.error(f"there is no file {example.listed.path}")
    return splits


def _read_set(folder: Path, source: Source) -> list[Example]:
    images = read_image_list(folder / IMAGES_FILE)
    for image in images:
        if image.split not in ("train", "val", "test"):
            raise image.row.error(f"the split is {image.split!r}; it must be train, val or test")
    labels = LabelledPoints(folder / POINTS_FILE, images) if (folder / POINTS_FILE).is_file() else None
    return [Example(source, image, labels) for image in images]


def require_points(examples: Sequence[Example], label: str, where: str) -> None:
    if not any(len(example.points(label)) for example in examples):
        raise TrainingError(f"{where} has no point labelled {label}")
