"""Jobs on a dask.distributed cluster, whose workers see the inputs at the same paths."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from threading import Lock

from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import FutureCancelledError

from metaphase.cohort.jobs import Analysis, Job
from metaphase.detector import Detector
from metaphase.errors import MetaphaseError, reported_as
from metaphase.result import Result

_CONNECT_SECONDS = 15
_JOBS_AHEAD = 256  # finished results wait in the workers' memory until they are saved
_one_at_a_time = Lock()  # an image uses all of a worker's cores


def on_cluster(address: str, analysis: Analysis, jobs: Sequence[Job]) -> Iterator[tuple[Job, Callable[[], Result]]]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with reported_as(MetaphaseError, f"{address}: no dask scheduler answers"):
        client = Client(address, timeout=_CONNECT_SECONDS)
    with client:
        running: dict[Future, Job] = {}

        def submit(job: Job) -> Future:
            placed = replace(job, path=job.path.absolute(), region=job.region and job.region.absolute())
            future = client.submit(_analyse, analysis.portable(), client.id, placed, pure=False)
            running[future] = job
            return future

        waiting = map(submit, jobs)
        for future in (finished := as_completed(list(islice(waiting, _JOBS_AHEAD)))):
            job = running.pop(future)
            yield job, partial(_fetch, future, job)
            future.release()
            finished.update(list(islice(waiting, 1)))


def _fetch(future: Future, job: Job) -> Result:
    try:
        return future.result()
    except KilledWorker as error:
        raise MetaphaseError(f"{job.path}: several workers died on it, perhaps for lack of memory") from error
    except FutureCancelledError as error:
        raise MetaphaseError(f"{job.path}: the cluster cancelled it, or was lost") from error


def _analyse(analysis: Analysis, run: str, job: Job) -> Result:
    with _one_at_a_time:
        return _detector(analysis, run).detect(job.path, job.mpp, region=job.region_file())


@lru_cache(1)
def _detector(analysis: Analysis, _run: str) -> Detector:
    """Loaded anew for each run, since a bundle may change while a worker lives."""
    return analysis.detector()
