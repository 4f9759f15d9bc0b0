"""Running what is left to do, and carrying on past a bad file."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from metaphase.cohort.folders import is_finished, result_folders
from metaphase.cohort.index import INDEX_FILES
from metaphase.cohort.jobs import Analysis, Job
from metaphase.detector import Detector
from metaphase.errors import BundleError, MetaphaseError, describe
from metaphase.images.image import Image
from metaphase.images.reader import open_image, read_header
from metaphase.parallel import on_one_thread, started_ahead, thread_count
from metaphase.progress import track
from metaphase.result import Result

_SMALL_PIXELS = 2**22

# Takes jobs, and gives each back with a call that returns its result or raises its error.
Executor = Callable[[Analysis, Sequence[Job]], Iterator[tuple[Job, Callable[[], Result]]]]


@dataclass(frozen=True)
class Outcome:
    job: Job
    folder: Path
    skipped: bool = False
    error: str | None = None


def run_jobs(jobs: Sequence[Job], out: Path, analysis: Analysis, execute: Executor) -> Iterator[Outcome]:
    """Only this process writes, wherever the jobs run."""
    paths = [job.path for job in jobs]
    folders = dict(zip(jobs, result_folders(out, paths, analysis.task, INDEX_FILES), strict=True))
    fingerprints = {}
    for job, folder in folders.items():
        try:
            fingerprint = analysis.fingerprint(job)
        except BundleError:
            raise
        except (MetaphaseError, OSError):
            fingerprint = ""  # running it gives the cause
        if is_finished(folder, fingerprint):
            yield Outcome(job, folder, skipped=True)
        else:
            fingerprints[job] = fingerprint
    for job, fetch in track(execute(analysis, list(fingerprints)) if fingerprints else (), "Images", len(fingerprints)):
        failure = None
        try:
            result = fetch()
            replace(result, details=result.details | {"fingerprint": fingerprints[job] or None}).save(folders[job])
        except BundleError:
            raise  # every other image would fail the same way
        except MetaphaseError as error:
            failure = str(error)
        except (OSError, MemoryError) as error:
            failure = f"{job.path}: no result was written: {describe(error)}"
        yield Outcome(job, folders[job], error=failure)


def on_this_machine(analysis: Analysis, jobs: Sequence[Job]) -> Iterator[tuple[Job, Callable[[], Result]]]:
    """A small image has too few tiles for all threads, so many of those run side by side, on a thread each."""
    load, threads = cache(analysis.detector), thread_count()

    def detect(detector: Detector, job: Job, decoding: Future[Image]) -> Result:
        return detector.detect(decoding.result(), region=job.region_file())

    def detect_alone(detector: Detector, job: Job) -> Result:
        with on_one_thread():
            return detector.detect(job.path, job.mpp, region=job.region_file())

    for small, some in groupby(jobs, lambda job: len(jobs) > threads > 1 and _is_small(job)):
        if small:
            for job, running in started_ahead(partial(detect_alone, load()), some, threads):
                yield job, running.result
        else:
            # Each image decodes in the background, while the model loads or the image before it runs.
            for job, decoding in started_ahead(lambda job: open_image(job.path, job.mpp), some, 1):
                yield job, partial(detect, load(), job, decoding)


def _is_small(job: Job) -> bool:
    with suppress(MetaphaseError):  # running it gives the cause
        header = read_header(job.path)
        return header.width * header.height <= _SMALL_PIXELS
    return False
