"""Which of the series that tifffile finds in a file is its image, and what its metadata says of it."""

import re
from typing import Any
from xml.etree import ElementTree

_AUXILIARY = re.compile(r"(label|macro|overview|thumbnail|preview)( image)?", re.IGNORECASE)


def image_series(tiff: Any) -> int:
    """The index of the largest. OME lists those of sibling files too, and converters keep a slide's label."""
    own = {
        index: series
        for index, series in enumerate(tiff.series)
        if any(page and page.parent is tiff for page in series.pages) and not series.keyframe.is_mask
    }
    if not own:
        raise ValueError("the file is truncated or holds no image")
    own = {index: series for index, series in own.items() if not _AUXILIARY.fullmatch(series.name)} or own
    index = max(own, key=lambda index: own[index].keyframe.imagewidth * own[index].keyframe.imagelength)
    if (count := sum(_is_peer(series, own[index]) for series in own.values())) > 1:
        raise ValueError(f"it holds {count} images; save each as a file of its own")
    if not all(own[index].pages):
        raise ValueError("some of its planes are missing; they may be in other files, which must lie beside it")
    return index


def _is_peer(series: Any, largest: Any) -> bool:
    """Another field or scene, as opposed to an overview or a pyramid's level."""
    (width, height), (full_width, full_height) = _size(series), _size(largest)
    shrink = max(1, round(full_width / width))
    if abs(full_width / shrink - width) <= 1 and abs(full_height / shrink - height) <= 1:
        return shrink == 1
    return series.kind == "ome" and series.mpp is not None and _rounded_mpp(series) == _rounded_mpp(largest)


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _rounded_mpp(series: Any) -> list[float]:
    return [round(size, 6) for size in series.mpp or ()]


def channel_names(tiff: Any, series: Any, count: int) -> tuple[str, ...]:
    names = (tiff.imagej_metadata or {}).get("Labels", [])
    if tiff.is_ome:
        names = [channel.get("Name") or channel.get("Fluor", "") for channel in _ome_channels(tiff, series)]
    elif tiff.is_qpi:
        names = [ElementTree.fromstring(page.description).findtext("Name", "") for page in series.pages]
    return tuple(names) if len(names) == count else ("",) * count


def _ome_channels(tiff: Any, series: Any) -> list[ElementTree.Element]:
    root = ElementTree.fromstring(tiff.ome_metadata)
    alike = root.findall("{{*}}Image/{{*}}Pixels[@SizeX='{}'][@SizeY='{}']".format(*_size(series)))
    own = [pixels for pixels in alike if root.get("UUID") in (file.text for file in pixels.iterfind(".//{*}UUID"))]
    return (own or alike)[0].findall("{*}Channel") if alike else []
