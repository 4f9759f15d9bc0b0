"""Threads, sized to what the process may really use."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from metaphase.errors import MetaphaseError
from metaphase.progress import track

# Each thread holds a tile's activations, and more threads than this gain little.
MAX_DEFAULT_THREADS = 16

_alone = ContextVar("alone", default=False)


def thread_count(root: Path = Path("/")) -> int:
    """METAPHASE_THREADS, else the smaller of the CPU affinity and the cgroup quota under `root`."""
    if wanted := os.environ.get("METAPHASE_THREADS"):
        if not wanted.isdecimal() or int(wanted) < 1:
            raise MetaphaseError(f"METAPHASE_THREADS must be a whole number from 1, not {wanted!r}")
        return int(wanted)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_THREADS, *_cgroup_quotas(root))


def _cgroup_quotas(root: Path) -> list[int]:
    mount = root / "sys/fs/cgroup"
    groups = {Path(line.split(":", 2)[-1].lstrip("/")) for line in _words(root / "proc/self/cgroup")} | {Path()}
    limits = []
    for folder in {folder for group in groups for folder in (group, *group.parents)}:
        version1 = mount / "cpu" / folder
        limits.append(_words(version1 / "cpu.cfs_quota_us") + _words(version1 / "cpu.cfs_period_us"))
        limits.append(_words(mount / folder / "cpu.max"))
    return [math.ceil(int(limit[0]) / int(limit[1])) for limit in limits if len(limit) == 2 and limit[0].isdecimal()]


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []


def parallel_map[T, R](work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Apply `work` to each item, in order. NumPy, OpenCV and the runners release the GIL."""
    if len(items) < 2 or _alone.get():
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(thread_count())
    try:
        return list(track(pool.map(work, items), label, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For work that has neighbours on the other cores: within it, `parallel_map` starts no threads."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def started_ahead[T, R](work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[tuple[T, Future[R]]]:
    """Each item with its `work`, while that of the next `threads` items is under way."""
    with ThreadPoolExecutor(threads) as pool:
        started = ((item, pool.submit(work, item)) for item in items)
        ahead = deque(islice(started, threads))
        while ahead:
            ahead.extend(islice(started, 1))
            yield ahead.popleft()
