"""Failures that a user can act on. Each message is one line and names its file."""

from collections.abc import Iterator
from contextlib import contextmanager


class MetaphaseError(Exception):
    """Base of every error that metaphase raises on purpose."""


class ImageError(MetaphaseError):
    """An image cannot be read, or does not suit the task."""


class PixelSizeError(ImageError):
    """An image has no usable pixel size."""


class TableError(MetaphaseError):
    """A table of images or points cannot be understood."""


class BundleError(MetaphaseError):
    """A model bundle is missing or damaged, or cannot run on the chosen device."""


def describe(error: BaseException) -> str:
    """The cause of `error` on one line."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)"
    if isinstance(error, MemoryError):
        return "out of memory; allow more, or use a smaller image"
    if hasattr(error, "errors"):  # pydantic lists each field's fault
        faults = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors())
        return "; ".join(f"{field}: {message}" if field else message for field, message in faults)
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def reported_as(kind: type[MetaphaseError], subject: str) -> Iterator[None]:
    """Turn whatever a file's parser raises into `kind`: parsers of damaged files raise almost anything."""
    try:
        yield
    except MetaphaseError:
        raise
    except Exception as error:
        raise kind(f"{subject}: {describe(error)}") from error
