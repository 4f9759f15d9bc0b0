"""Running what is left to do, and carrying on past a bad file."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from metaphase.cohort.folders import is_finished, result_folders
from metaphase.cohort.index import INDEX_FILES
from metaphase.cohort.jobs import Analysis, Job
from metaphase.errors import BundleError, MetaphaseError, describe
from metaphase.images.reader import open_image
from metaphase.progress import track
from metaphase.result import Result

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
    with ThreadPoolExecutor(1) as reader:
        # Each image decodes in the background, while the model loads or the image before it runs.
        decoding = (reader.submit(open_image, job.path, job.mpp) for job in jobs)
        upcoming = deque(islice(decoding, 1))
        detector = analysis.detector()

        def detect(job: Job) -> Result:
            return detector.detect(upcoming.popleft().result(), region=job.region_file())

        for job in jobs:
            upcoming.extend(islice(decoding, 1))
            yield job, partial(detect, job)
