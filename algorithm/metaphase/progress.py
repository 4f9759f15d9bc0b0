"""Progress of long work. Libraries stay silent; commands draw bars when they have a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def progress_on_terminal() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    display = _display.get()
    if display is None or total < 2:
        yield from items
        return
    task = display.add_task(label, total=total)
    try:
        for item in items:
            yield item
            display.advance(task)
    finally:
        display.remove_task(task)
