"""`metaphase data check`: what a set holds, and what is wrong with it."""

from collections import Counter, defaultdict
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from metaphase.annotations.dataset import ListedImage
from metaphase.annotations.sets import LabelledSet
from metaphase.errors import MetaphaseError
from metaphase.files import sampled_digest
from metaphase.images.reader import open_image, pixel_size, read_header
from metaphase.images.resample import Resampled
from metaphase.sheets import draw_sheet

_COLUMNS, _ROWS_PER_LABEL, _SIDE_PX, _SHEET_MPP = 10, 3, 128, 0.25


def count_rows(found: LabelledSet) -> list[list[str]]:
    """A table with a row for each split and domain."""
    names = sorted(found.names)
    rows = [["split", "domain", "images", "cases", "unlabelled", *(name or "unnamed" for name in names)]]
    for split, domain in sorted({(image.split, image.domain) for image in found.images}):
        images = [image for image in found.images if (image.split, image.domain) == (split, domain)]
        labels = [found.labels[image.path] for image in images if image.path in found.labels]
        counts = [len(images), len({image.case for image in images}), len(images) - len(labels)]
        counts += [sum(len(part.of(name)) for part in labels) for name in names]
        rows.append([split or "not set", domain, *map(str, counts)])
    return rows


def find_problems(found: LabelledSet, mpp: float | None) -> list[str]:
    problems = [f"{image.path}: is listed, but missing" for image in found.absent]
    problems += [f"{path}: no image has this file's name" for path in found.strays if path.suffix.lower() != ".txt"]
    splits, copies = defaultdict(set), defaultdict(list)
    for image in found.images:
        splits[image.case].add(image.split)
        if not image.path.is_file():
            problems.append(f"{image.path}: is listed, but missing")
            continue
        copies[sampled_digest(image.path)].append(image)
        problems += _image_problems(image, found, mpp)
    for case, among in splits.items():
        if len(among) > 1:
            problems.append(
                f"case {case} leaks: it is in {' and '.join(sorted(split or 'no split' for split in among))}"
            )
    for first, *others in copies.values():
        problems += [f"{o.path} leaks: it looks like a copy of {first.path}" for o in others if o.split != first.split]
    return problems


def _image_problems(image: ListedImage, found: LabelledSet, mpp: float | None) -> list[str]:
    problems = []
    try:
        header = read_header(image.path)
        for name, xy in found.labels[image.path].points.items() if image.path in found.labels else ():
            if len(outside := xy[((xy < 0) | (xy > (header.width, header.height))).any(axis=1)]):
                problems.append(
                    f"{image.path}: {len(outside)} of its {name or 'unnamed'} points lie outside its {header.width} × "
                    f"{header.height} px, such as {outside[0, 0]:g}, {outside[0, 1]:g}"
                )
        pixel_size(image.path, header, mpp or image.mpp)
    except MetaphaseError as error:
        problems.append(str(error))
    return problems


def draw_examples(found: LabelledSet, mpp: float | None, path: Path) -> bool:
    """Some points of each label, ringed in their tissue. Returns whether there were any."""
    images = [image for image in found.images if image.path in found.labels and image.path.is_file()]
    random, panels = np.random.default_rng(0), defaultdict(list)
    drawn: defaultdict[int, Counter] = defaultdict(Counter)
    for name in sorted(found.names):
        owners = np.repeat(np.arange(len(images)), [len(found.labels[image.path].of(name)) for image in images])
        for owner in random.permutation(owners)[: _COLUMNS * _ROWS_PER_LABEL].tolist():
            drawn[owner][name] += 1
    for owner, wanted in sorted(drawn.items()):
        image = images[owner]
        try:
            header = read_header(image.path)
            known = mpp or image.mpp or (None if header.believable_mpp else _SHEET_MPP)
            view = Resampled(open_image(image.path, known), _SHEET_MPP)
        except MetaphaseError:
            continue  # among the problems
        for name, count in wanted.items():
            for xy in random.permutation(found.labels[image.path].of(name))[:count]:
                crop = view.read_around(np.clip(xy, 0, view.image.size), _SIDE_PX)
                cv2.circle(crop, (_SIDE_PX // 2,) * 2, _SIDE_PX // 4, (0, 255, 0), 1, cv2.LINE_AA)
                panels[name].append((f"{image.path.stem} {name}", crop))
    rows = [row for _, part in sorted(panels.items()) for row in batched(part, _COLUMNS)]
    if rows:
        draw_sheet(rows, _SIDE_PX, path)
    return bool(rows)
