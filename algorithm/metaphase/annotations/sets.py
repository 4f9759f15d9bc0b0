"""Images with their labels, from a folder or file as people have it."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from metaphase.annotations.dataset import IMAGES_FILE, POINTS_FILE, ListedImage, read_image_list, read_point_list
from metaphase.annotations.labels import LABELS, TASK_LABELS, UNNAMED, Labels, gathered
from metaphase.annotations.midog import read_midog, read_midog_slides
from metaphase.annotations.review import Review, read_review
from metaphase.annotations.sidecars import image_stems, is_mitos_overlay, is_sidecar, is_tupac, origin_of, read_sidecars
from metaphase.annotations.table import TABLE_SUFFIXES, Row, table_columns
from metaphase.errors import TableError
from metaphase.images.finding import find_images
from metaphase.images.reader import read_header
from metaphase.listing import files_below
from metaphase.result import SUMMARY_FILE

_SNIFF_BYTES = 4096


@dataclass(frozen=True)
class LabelledSet:
    path: Path
    images: list[ListedImage]  # some may not exist
    labels: dict[Path, Labels]  # an image that is not here is unlabelled
    absent: list[ListedImage] = field(default_factory=list)  # of MIDOG's list, of which people download a part
    strays: list[Path] = field(default_factory=list)  # files that are named like annotations, but after no image

    @property
    def names(self) -> set[str]:
        return {name for labels in self.labels.values() for name in labels.points}

    def for_task(self, task: str) -> "LabelledSet":
        """Unnamed points become the task's. Any drawn cell is a nucleus, but not any is a figure."""
        wanted, unknown = TASK_LABELS[task], self.names - set(LABELS)
        if task == "mitosis" and unknown and (unknown != {UNNAMED} or wanted in self.names):
            path, name = next(
                (path, name) for path, labels in self.labels.items() for name in labels.points if name in unknown
            )
            kind = f"the class {name!r}" if name else "no class"
            raise TableError(f"{path}: some of its points have {kind}; class each as mitosis, lookalike or nucleus")
        renamed = {
            path: gathered(
                [(wanted if name in unknown else name, xy) for name, xy in labels.points.items()], labels.outline
            )
            for path, labels in self.labels.items()
        }
        return replace(self, labels=renamed) if unknown else self


def open_set(path: Path, images: Path | None = None) -> LabelledSet:
    """`path` is a folder or one annotation file. Images are sought in `images`, else in or beside `path`."""
    if not path.exists():
        raise TableError(f"{path}: there is no such file or folder")
    root = Path(os.path.normpath(path if path.is_dir() else path.parent))
    if path.is_dir() and (root / IMAGES_FILE).is_file() and (root / POINTS_FILE).is_file():
        return _table_set(path, read_image_list(root / IMAGES_FILE), root / POINTS_FILE)
    files = _files_but_results(root) if path.is_dir() else [root / path.name]
    kinds = defaultdict(list)
    for file in files:
        kinds[_kind(file, root)].append(file)
    if not path.is_dir() and kinds["images"] and (root / POINTS_FILE).is_file():
        kinds["points"] = [root / POINTS_FILE]
    for kind in ("images", "points", "midog"):
        if len(kinds[kind]) > 1:
            raise TableError(f"{path}: holds both {kinds[kind][0]} and {kinds[kind][1]}; name the one to use")

    if table := next((table for table in (*kinds["images"], root / IMAGES_FILE) if table.is_file()), None):
        listed = read_image_list(table)
    else:
        below = images or root
        listed = [
            _unlisted(file) for file in find_images(below) if not is_sidecar(file, below) and not is_mitos_overlay(file)
        ]
    if kinds["midog"]:
        return _midog_set(path, listed, kinds["midog"][0])
    if kinds["points"]:
        return _table_set(path, listed, kinds["points"][0], complete=table is not None)
    found = _sidecar_set(path, listed, kinds["sidecar"], keep_unlabelled=path.is_dir() or bool(kinds["images"]))
    found = _with_reviews(found, kinds["review"], listed)
    if not found.images:
        raise TableError(f"{path}: holds no image, and no annotation that can be read")
    return found


def _files_but_results(root: Path) -> list[Path]:
    """Of a folder of results, only a review is a label."""
    files = [file for file in files_below(root) if file.is_file()]
    results = {file.parent for file in files if file.name == SUMMARY_FILE}
    return [file for file in files if file.parent not in results or _kind(file, root) == "review"]


def _kind(file: Path, root: Path) -> str:
    if file.suffix.lower() == ".json":
        with file.open("rb") as opened:
            start = opened.read(_SNIFF_BYTES)
        if b'"metaphase-review"' in start:
            return "review"
        if any(key in start for key in (b'"file_name"', b'"bbox": ', b'"categories"')) and b'"geometry"' not in start:
            return "midog"
    if file.suffix.lower() in TABLE_SUFFIXES and "file" in (columns := table_columns(file, ("file",))):
        return "points" if "x" in columns else "cohort" if "status" in columns else "images"
    return "sidecar" if is_sidecar(file, root) and not is_mitos_overlay(file) else "other"


def _unlisted(path: Path) -> ListedImage:
    path, origin = Path(os.path.normpath(path)), origin_of(path)
    return ListedImage(path, origin.mpp, origin.case or path.stem, "", origin.domain or "unnamed", Row(path, 0, {}))


def _table_set(path: Path, listed: list[ListedImage], points: Path, complete: bool = True) -> LabelledSet:
    """Where images are listed, one without points has none. Where they are only found, it is unlabelled."""
    labels = read_point_list(points, listed, complete)
    known = {image.path for image in listed}
    listed = listed + [_unlisted(file) for file in labels if file not in known]
    return LabelledSet(path, listed, ({image.path: Labels() for image in listed} if complete else {}) | labels)


def _midog_set(path: Path, listed: list[ListedImage], annotations: Path) -> LabelledSet:
    by_stem, slides = {image.path.stem: image for image in listed}, read_midog_slides(annotations)
    images, labels = [], {}
    for entry in read_midog(annotations):
        image = by_stem.get(entry.stem) or _unlisted(annotations.with_name(f"{entry.stem}.tiff"))
        split = image.split or ("test" if slides.get(entry.number) == "test" else "")
        images.append(replace(image, domain=entry.scanner or entry.domain, split=split))
        if entry.labels:
            labels[image.path] = entry.labels
    present, absent = ([image for image in images if image.path.is_file() == side] for side in (True, False))
    return LabelledSet(path, present, labels, absent) if present else LabelledSet(path, absent, labels)


def _sidecar_set(path: Path, listed: list[ListedImage], sidecars: list[Path], keep_unlabelled: bool) -> LabelledSet:
    by_stem, owned, strays = defaultdict(list), defaultdict(list), []
    for image in listed:
        for stem in {image.path.stem, Path(image.path.stem).stem if ".ome" in image.path.suffixes else ""} - {""}:
            by_stem[stem.casefold()].append(image)
    for sidecar in sidecars:
        namesakes = next(filter(None, (by_stem.get(stem.casefold()) for stem in image_stems(sidecar))), [])
        if is_tupac(sidecar) and any(is_tupac(image.path) for image in namesakes):
            namesakes = [image for image in namesakes if image.path.parent.name == sidecar.parent.name]
        if namesakes:
            owned[_nearest(namesakes, sidecar)].append(sidecar)
        elif listed:
            strays.append(sidecar)
        else:  # annotations alone, which is enough to score a run
            owned[_unlisted(sidecar.with_name(image_stems(sidecar)[1] + ".tif")).path].append(sidecar)
    labels = {image: read_sidecars(files, image) for image, files in owned.items()}
    if keep_unlabelled and any(map(is_tupac, sidecars)):  # it has no file for an image without figures
        labels = {image.path: Labels() for image in listed if is_tupac(image.path)} | labels
    images = [image for image in listed if keep_unlabelled or image.path in labels] or list(map(_unlisted, labels))
    return LabelledSet(path, images, labels, strays=strays)


def _nearest(namesakes: list[ListedImage], sidecar: Path) -> Path:
    """The image whose folders have the most names in common with the annotation's."""
    shared = [len(set(image.path.parts[:-1]) & set(sidecar.parts[:-1])) for image in namesakes]
    best = [image.path for image, count in zip(namesakes, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise TableError(f"{sidecar}: may belong to {best[0]} or to {best[1]}; put it beside its image")
    return best[0]


def _with_reviews(found: LabelledSet, reviews: list[Path], nearby: list[ListedImage]) -> LabelledSet:
    images, labels = {image.path: image for image in found.images}, dict(found.labels)
    reviewed: dict[Path, str] = {}
    for file in reviews:
        review = read_review(file)
        image = _reviewed_image(review, file, nearby)
        if image.path in labels:
            other = reviewed.get(image.path, "another annotation file")
            raise TableError(f"{file}: {other} also labels {image.path}; keep one")
        if image.path.is_file() and ((header := read_header(image.path)).width, header.height) != review.size_px:
            raise TableError(f"{file}: it reviews an image of another size than {image.path}")
        square = abs(review.mpp[0] - review.mpp[1]) < 1e-6  # if not, the size came from the file
        images[image.path] = replace(image, mpp=review.mpp[0] if square else None)
        labels[image.path], reviewed[image.path] = review.labels(), str(file)
    return replace(found, images=list(images.values()), labels=labels)


def _reviewed_image(review: Review, file: Path, nearby: list[ListedImage]) -> ListedImage:
    """The image at the recorded path, else its namesake. It need not exist."""
    source = Path(review.source or file.name.removesuffix("review.json").strip("."))
    name = PureWindowsPath(source).name
    namesakes = [image for image in nearby if name in (image.path.name, image.path.stem)]
    recorded = next((image for image in namesakes if image.path.resolve() == source), _unlisted(source))
    if review.may_be_of(recorded.path):
        return recorded
    moved = [image for image in namesakes if review.may_be_of(image.path) or not image.path.exists()]
    if len(moved) == 1 or (moved and review.digest):
        return moved[0]
    if not moved and (other := next((image for image in (recorded, *namesakes) if image.path.is_file()), None)):
        raise TableError(
            f"{file}: {other.path} is not the file that was reviewed. Put that one beside the review; "
            'or, if this is the same image saved again, delete the review\'s "digest"'
        )
    return recorded
