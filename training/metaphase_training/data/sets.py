"""The images that a recipe names, with their points, split by case."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from metaphase.annotations.dataset import IMAGES_FILE, ListedImage
from metaphase.annotations.labels import Labels
from metaphase.annotations.sets import open_set
from metaphase.errors import PixelSizeError
from metaphase.images.image import Image
from metaphase.images.reader import open_image, pixel_size, read_header
from metaphase_training.data.windows import LARGEST_WHOLE_PIXELS, Window, labelled_windows
from metaphase_training.errors import TrainingError
from metaphase_training.schema.common import Source, SplitShares

log = logging.getLogger(__name__)

OWN_SET = Source(folder=".")
_SPLITS = ("train", "val", "test")
_DEFAULT_SHARES = SplitShares()


@dataclass(frozen=True, eq=False)
class Example:
    source: Source
    listed: ListedImage
    labels: Labels | None
    window: Window | None = None  # the part of the image that is used, if not all

    @property
    def fully_labelled(self) -> bool:
        return self.labels is not None and not fnmatchcase(self.listed.case, self.source.unlabelled_cases)

    def open(self) -> Image:
        image = open_image(self.listed.path, self.listed.mpp)
        if self.window:
            return self.window.cut(image)
        # At full resolution, as mitoses are sought. Only an unlabelled slide is larger, and it needs its pyramid.
        return image.without_levels() if image.width * image.height <= LARGEST_WHOLE_PIXELS else image

    def points(self, label: str) -> np.ndarray:
        xy = self.labels.of(label) if self.labels else np.empty((0, 2))
        return self.window.holding(xy) if self.window else xy


@dataclass(frozen=True)
class Splits:
    train: list[Example]
    val: list[Example]
    test: list[Example] = field(default_factory=list)  # only ever reported on

    def where(self, wanted: Callable[[Example], bool]) -> "Splits":
        return Splits(*(list(filter(wanted, split)) for split in (self.train, self.val, self.test)))

    def fully_labelled(self) -> "Splits":
        return self.where(lambda example: example.fully_labelled)

    def without_labels(self, examples: Sequence[Example]) -> "Splits":
        return replace(self, train=[replace(e, labels=None) if e in examples else e for e in self.train])


def load_splits(
    data: Path,
    sources: Sequence[Source],
    task: str,
    shares: SplitShares = _DEFAULT_SHARES,
    *,
    unlabelled: Path | None = None,
    mpp: float | None = None,
) -> Splits:
    """`data` holds the recipe's sets, or is itself the only set."""
    if (data / IMAGES_FILE).is_file() or not any((data / source.folder).is_dir() for source in sources):
        sources = [OWN_SET]
    examples = [example for source in sources for example in _read_set(data / source.folder, source, task, shares)]
    if unlabelled:
        extra = Source(folder=unlabelled.resolve().name, figures=0, negatives=0)
        listed = [image for image in open_set(unlabelled).images if image.split in ("", "train")]
        examples += [Example(extra, replace(image, split="train"), None) for image in listed]
    held_out = {example.listed.case for example in examples if example.listed.split != "train"}
    if leaking := held_out & {example.listed.case for example in examples if example.listed.split == "train"}:
        log.info("Not training on cases that are also held out: %s", ", ".join(sorted(leaking)))
    by_split, with_labels = defaultdict(list), {example.source for example in examples if example.labels}
    for example in examples:
        split = example.listed.split
        if split == "test" and not example.listed.path.is_file():
            by_split[split].append(example)
        elif split != "train" or example.listed.case not in held_out:
            try:
                by_split[split] += _checked_parts(example, mpp)
            except PixelSizeError as error:
                # Thumbnails and contact sheets lie among people's annotated slides.
                if example.labels or example.listed.row.line or example.source not in with_labels:
                    raise
                log.info("Left out, being unlabelled: %s", error)
    return Splits(*(by_split[split] for split in _SPLITS))


def _read_set(folder: Path, source: Source, task: str, shares: SplitShares) -> list[Example]:
    found = open_set(folder).for_task(task)
    if found.absent:
        log.info("%s: %d listed images are not there, and are left out", folder, len(found.absent))
    for stray in found.strays:
        log.info("%s: no image has this file's name, so it is not read", stray)
    for image in found.images:
        if image.split not in ("", *_SPLITS):
            raise image.row.error(f"the split is {image.split!r}; it must be train, val or test")
    return with_splits([Example(source, image, found.labels.get(image.path)) for image in found.images], shares)


def with_splits(examples: list[Example], shares: SplitShares) -> list[Example]:
    """Deal the labelled cases that have no split, evenly over the domains. The same cases always fall the same way."""
    stated = {example.listed.case: example.listed.split for example in examples if example.listed.split}
    ranks: dict[str, tuple] = {}
    for example in examples:
        case = example.listed.case
        if case not in stated and example.labels is not None:
            rank = (
                not example.labels.points,
                example.listed.domain,
                hashlib.sha256(case.encode(errors="replace")).digest(),
            )
            ranks[case] = min(rank, ranks.get(case, rank))
    for split, share in (("test", shares.test), ("val", shares.val)):
        cases = sorted(ranks.keys() - stated.keys(), key=ranks.__getitem__)
        if share and len(cases) > 1 and split not in stated.values():
            count = min(max(1, round(share * len(cases))), len(cases) - 1)
            stated |= {cases[index * len(cases) // count]: split for index in range(count)}
    return [
        replace(e, listed=replace(e.listed, split=e.listed.split or stated.get(e.listed.case, "train")))
        for e in examples
    ]


def _checked_parts(example: Example, mpp: float | None) -> list[Example]:
    listed = replace(example.listed, mpp=example.listed.mpp or mpp)
    if not listed.path.is_file():
        raise listed.row.error(f"there is no file {listed.path}")
    header = read_header(listed.path)
    pixel_size(listed.path, header, listed.mpp)
    size, figures = (header.width, header.height), example.points("mitosis")
    if ((figures < 0) | (figures > size)).any():
        raise listed.row.error("a mitosis of this image lies outside it; points are x, y in pixels")
    windows = labelled_windows(example.labels, size) if example.labels else [None]
    return [replace(example, listed=listed, window=window) for window in windows]


def require_points(examples: Sequence[Example], label: str, where: str) -> None:
    if not any(len(example.points(label)) for example in examples):
        raise TrainingError(f"{where} has no point labelled {label}")
