"""Many images: what the inputs name, where each result goes, and carrying on past a bad file."""

import hashlib
import json
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from metaphase.annotations.dataset import read_image_list
from metaphase.detector import Detector
from metaphase.errors import BundleError, ImageError, MetaphaseError, describe
from metaphase.images.reader import find_images, open_image
from metaphase.progress import track
from metaphase.result import SUMMARY_FILE, Result

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_MAX_STEM_BYTES = 200


@dataclass(frozen=True)
class Job:
    path: Path
    mpp: float | None


def list_jobs(inputs: Sequence[Path], mpp: float | None, split: str | None) -> tuple[list[Job], list[MetaphaseError]]:
    """Each image once, in order; and what was wrong with the inputs that name none."""
    jobs: dict[str, Job] = {}
    errors = []
    if split and not any(map(_is_table, inputs)):
        raise MetaphaseError("--split picks rows of a table such as images.csv, and no input is one")
    for path in inputs:
        try:
            for job in _expand(path, mpp, split):
                jobs.setdefault(os.path.realpath(job.path), job)
        except MetaphaseError as error:
            errors.append(error)
    return list(jobs.values()), errors


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _expand(path: Path, mpp: float | None, split: str | None) -> list[Job]:
    if _is_table(path):
        return [Job(image.path, image.mpp if mpp is None else mpp) for image in read_image_list(path, split)]
    images = find_images(path) if path.is_dir() else [path]
    if not images:
        raise ImageError(f"{path}: the folder holds no TIFF, PNG, JPEG or MHA image")
    return [Job(image, mpp) for image in images]


def run_jobs(
    jobs: Sequence[Job], out: Path, load_detector: Callable[[], Detector]
) -> Iterator[tuple[Job, Result, Path] | MetaphaseError]:
    """Save each image's result, and yield it with its folder; or yield what was wrong, and go on."""
    with ThreadPoolExecutor(1) as reader:
        # Each image decodes in the background, while the model loads or the image before it runs.
        decoding = (reader.submit(open_image, job.path, job.mpp) for job in jobs)
        upcoming = deque(islice(decoding, 1))
        detector = load_detector()
        for job in track(jobs, "Images", len(jobs)):
            upcoming.extend(islice(decoding, 1))
            try:
                result = detector.detect(upcoming.popleft().result())
                folder = result_folder(out, job.path, detector.task)
                result.save(folder)
                yield job, result, folder
            except BundleError:
                raise  # every other image would fail the same way
            except MetaphaseError as error:
                yield error
            except (OSError, MemoryError) as error:
                yield MetaphaseError(f"{job.path}: no result was written: {describe(error)}")


def result_folder(out: Path, image: Path, task: str) -> Path:
    """`out/<stem>`, unless that holds the result of another image or task; then a suffix tells them apart."""
    source = os.path.realpath(image)
    plain, suffixed = out / _stem(image), out / _suffixed_stem(image, task + source)
    if not suffixed.exists() and not plain.is_file() and result_owner(plain) in (None, (source, task)):
        return plain
    return suffixed


def folder_names(images: Sequence[Path], below: Path) -> list[str]:
    """Each image's stem, with a suffix where several share one."""
    uses = Counter(_stem(image).casefold() for image in images)
    return [
        _stem(image) if uses[_stem(image).casefold()] == 1 else _suffixed_stem(image, os.path.relpath(image, below))
        for image in images
    ]


def _stem(image: Path) -> str:
    return os.fsencode(image.stem.lstrip(".") or "image")[:_MAX_STEM_BYTES].decode(errors="ignore") or "image"


def _suffixed_stem(image: Path, identity: str) -> str:
    return f"{_stem(image)}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"


def result_owner(folder: Path) -> tuple[str | None, str | None] | None:
    """The image and task whose result `folder` holds."""
    if not (folder / SUMMARY_FILE).is_file():
        return None
    with suppress(ValueError, KeyError, TypeError):
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        return summary["source"], summary["task"]
    return None, None  # someone else's file of that name
