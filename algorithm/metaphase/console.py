"""What the command and the container print: plain tables, and one line on stderr for a failure."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from metaphase.errors import MetaphaseError, describe


def complain(message: str) -> None:
    print("metaphase:", " ".join(message.splitlines()), file=sys.stderr)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def command_line() -> Iterator[None]:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # any file name can be printed
    try:
        yield
    except MetaphaseError as error:
        complain(str(error))
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {describe(error)}" if error.filename else describe(error))
        sys.exit(1)
