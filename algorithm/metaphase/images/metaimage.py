"""MetaImage (.mha), through SimpleITK."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK

from metaphase.images.header import Header
from metaphase.images.image import Raster

_stderr_lock = threading.Lock()


def read_header(path: Path) -> Header:
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    with _quiet_failure("its MetaImage header is damaged"):
        reader.ReadImageInformation()
    width, height, *planes = reader.GetSize()
    if any(count > 1 for count in planes):
        raise ValueError("it is a stack of images; save one plane")

    def decode() -> Raster:
        with _quiet_failure("the file is truncated or damaged"):
            pixels = SimpleITK.GetArrayFromImage(reader.Execute())
        return Raster.from_array(pixels.reshape(height, width, -1))

    return Header(width, height, decode, spacing_mm=reader.GetSpacing()[:2])


@contextmanager
def _quiet_failure(cause: str) -> Iterator[None]:
    """ITK prints its complaints from C++, past `sys.stderr`, and raises a message about its own source."""
    with _stderr_lock, tempfile.TemporaryFile() as sink:
        stderr = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            raise ValueError(cause) from error
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
