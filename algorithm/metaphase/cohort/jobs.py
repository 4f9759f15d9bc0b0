"""What the command's inputs name, and how each image is to be analysed."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from metaphase.annotations.dataset import read_image_list
from metaphase.annotations.table import TABLE_SUFFIXES
from metaphase.bundles.bundle import SHIPPED, find_bundle
from metaphase.bundles.runners import Device
from metaphase.detector import Detector
from metaphase.errors import ImageError, MetaphaseError, TableError
from metaphase.files import sampled_digest
from metaphase.images.finding import find_images, one_for_each_slide, slide_parts
from metaphase.images.reader import FORMATS
from metaphase.mitosis.detector import MitosisDetector
from metaphase.nuclei.detector import NucleiDetector
from metaphase.version import VERSION

_REGION_SUFFIXES = (".geojson", ".json", ".xml")


@dataclass(frozen=True)
class Job:
    path: Path
    mpp: float | None
    region: Path | None = None  # a file of outlines, or a folder that holds one for each image

    def region_file(self) -> Path | None:
        if self.region is None or not self.region.is_dir():
            return self.region
        stems = {self.path.name, self.path.stem, self.path.stem.removesuffix(".ome")}
        files = [
            path for path in self.region.iterdir() if path.stem in stems and path.suffix.lower() in _REGION_SUFFIXES
        ]
        if len(files) != 1:
            raise TableError(f"{self.path}: {self.region} holds {len(files)} GeoJSON or XML files of its name, not one")
        return files[0]


@dataclass(frozen=True)
class Analysis:
    """Enough to make the same detector in another process."""

    task: str
    model: str
    device: Device
    options: tuple[tuple[str, Any], ...]

    def detector(self) -> Detector:
        kind = MitosisDetector if self.task == "mitosis" else NucleiDetector
        return kind(self.model, self.device, **dict(self.options))

    def portable(self) -> "Analysis":
        folder = find_bundle(self.model)
        return self if folder.parent == SHIPPED else replace(self, model=str(folder.resolve()))

    def fingerprint(self, job: Job) -> str:
        """Changes when the input, the model or a setting does."""
        files = [job.path, *slide_parts(job.path), *filter(None, [job.region_file()])]
        marks = [self._own_marks, job.mpp, *((path.stat().st_mtime_ns, sampled_digest(path)) for path in files)]
        return hashlib.sha256(json.dumps(marks).encode()).hexdigest()

    @cached_property
    def _own_marks(self) -> list:
        files = [
            path for path in find_bundle(self.model).iterdir() if path.suffix in (".json", ".onnx", ".safetensors")
        ]
        return [VERSION, asdict(self) | {"model": None}, sorted(map(sampled_digest, files))]


def list_jobs(
    inputs: Sequence[Path], mpp: float | None, split: str | None, region: Path | None
) -> tuple[list[Job], list[MetaphaseError]]:
    """Each image once, in order; and what was wrong with the inputs that name none."""
    jobs: dict[str, Job] = {}
    errors = []
    if split and not any(map(is_table, inputs)):
        raise MetaphaseError("--split picks rows of a table such as images.csv, and no input is one")
    for path in one_for_each_slide(list(inputs)):
        try:
            for job in _expand(path, mpp, split):
                jobs.setdefault(os.path.realpath(job.path), replace(job, region=region))
        except MetaphaseError as error:
            errors.append(error)
    if region and len(jobs) > 1 and not region.is_dir():
        raise MetaphaseError(f"{region}: outlines belong to one image; for several, give a folder of <stem>.geojson")
    return list(jobs.values()), errors


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _expand(path: Path, mpp: float | None, split: str | None) -> list[Job]:
    if is_table(path):
        return [Job(image.path, image.mpp if mpp is None else mpp) for image in read_image_list(path, split)]
    images = find_images(path) if path.is_dir() else [path]
    if not images:
        raise ImageError(f"{path}: no file in this folder is {FORMATS}")
    return [Job(image, mpp) for image in images]
