"""Many images: what the inputs name, where each result goes, and carrying on past a bad file."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from metaphase.annotations.dataset import read_image_list
from metaphase.errors import ImageError, MetaphaseError
from metaphase.images.image import Image
from metaphase.images.reader import find_images, open_image
from metaphase.result import SUMMARY_FILE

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


def read_ahead(jobs: Iterable[Job]) -> Iterator[tuple[Job, Future[Image]]]:
    """Each job with its image, which decodes in the background while the caller loads a model or runs the last."""
    with ThreadPoolExecutor(1) as reader:
        waiting = None
        for job in jobs:
            started = job, reader.submit(open_image, job.path, job.mpp)
            if waiting:
                yield waiting
            waiting = started
        if waiting:
            yield waiting


def result_folder(out: Path, image: Path, task: str) -> Path:
    """`out/<stem>`, unless that holds the result of another image or task; then a suffix tells them apart."""
    source = os.path.realpath(image)
    stem = os.fsencode(image.stem.lstrip(".") or "image")[:_MAX_STEM_BYTES].decode(errors="ignore")
    plain = out / stem
    suffixed = out / f"{stem}-{hashlib.sha256(os.fsencode(task + source)).hexdigest()[:8]}"
    if not suffixed.exists() and not plain.is_file() and result_owner(plain) in (None, (source, task)):
        return plain
    return suffixed


def result_owner(folder: Path) -> tuple[str | None, str | None] | None:
    """The image and task whose result `folder` holds."""
    if not (folder / SUMMARY_FILE).is_file():
        return None
    with suppress(ValueError, KeyError, TypeError):
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        return summary["source"], summary["task"]
    return None, None  # someone else's file of that name
