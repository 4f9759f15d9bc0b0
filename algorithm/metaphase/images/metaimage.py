"""MetaImage (.mha): lines of `key = value`, then the samples, plain or as one zlib stream.

Not through SimpleITK, which adds 250 MB to the container and returns garbage from a damaged stream without an error.
"""

from pathlib import Path

import numpy as np

from metaphase.images.header import Header
from metaphase.images.image import Raster

_TYPES = {
    "UCHAR": "u1",
    "CHAR": "i1",
    "USHORT": "u2",
    "SHORT": "i2",
    "UINT": "u4",
    "INT": "i4",
    "FLOAT": "f4",
    "DOUBLE": "f8",
}
_MAX_HEADER_LINES, _MAX_LINE_BYTES = 1000, 65536
_MAX_CHANNELS = 64


def read_header(path: Path) -> Header:
    fields, start = _read_fields(path)
    width, height, *planes = map(int, fields["DimSize"].split())
    channels = int(fields.get("ElementNumberOfChannels", 1))
    code = _TYPES.get(fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY"))
    if any(count > 1 for count in planes):
        raise ValueError("it is a stack of images; save one plane")
    if not code or channels > _MAX_CHANNELS or fields["ElementDataFile"].upper() != "LOCAL":
        raise ValueError(
            f"only samples in the file itself, in up to {_MAX_CHANNELS} channels of a usual type, are read"
        )
    flags = {key for key, value in fields.items() if value.lower() == "true"}
    dtype = np.dtype((">" if flags & {"BinaryDataByteOrderMSB", "ElementByteOrderMSB"} else "<") + code)
    size = height * width * channels * dtype.itemsize

    def decode() -> Raster:
        with path.open("rb") as file:
            file.seek(start)
            data: bytes | bytearray | memoryview = file.read()
        if "CompressedData" in flags:
            import imagecodecs

            try:
                data = imagecodecs.deflate_decode(data, out=size)
            except imagecodecs.DeflateError as error:
                raise ValueError("the file is truncated or damaged") from error
        if len(data) < size:
            raise ValueError("the file is truncated")
        samples = np.frombuffer(data, dtype, size // dtype.itemsize).astype(code, copy=False)
        return Raster.from_array(samples.reshape(height, width, channels))

    x, y, *_ = map(float, fields.get("ElementSpacing", fields.get("ElementSize", "1 1")).split())
    return Header(width, height, decode, spacing_mm=(x, y))


def _read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The header, which ends with `ElementDataFile`, and where the samples start."""
    fields = {}
    with path.open("rb") as file:
        for _line in range(_MAX_HEADER_LINES):
            key, _, value = file.readline(_MAX_LINE_BYTES).decode("latin-1").partition("=")
            fields[key.strip()] = value.strip()
            if {"DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
                return fields, file.tell()
    raise ValueError("its MetaImage header is truncated or damaged")
