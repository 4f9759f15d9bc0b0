"""Which files are images, and which belong to one slide."""

import re
from pathlib import Path

from metaphase.images.reader import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from metaphase.listing import files_below


def find_images(folder: Path) -> list[Path]:
    """Every image in `folder` and below it, readable or not. A slide of several files counts once."""
    suffixes = IMAGE_SUFFIXES + UNREADABLE_SUFFIXES
    paths = [path for path in files_below(folder) if path.suffix.lower() in suffixes or path.is_dir()]
    parts = {part for path in paths if path.suffix.lower() in (".vms", ".vmu") for part in slide_parts(path)}
    passed_over = parts | _converted_originals(paths)
    return [path for path in one_for_each_slide(paths) if path not in passed_over]


def _converted_originals(paths: list[Path]) -> set[Path]:
    """Unreadable files with a readable namesake beside them, such as `a.ome.tif` or `a_s1.tif` for `a.vsi`."""
    unreadable = {path for path in paths if path.suffix.lower() in UNREADABLE_SUFFIXES}
    readable = set(paths) - unreadable
    stems = {(path.parent, path.name[: gap.start()]) for path in readable for gap in re.finditer(r"[\W_]", path.name)}
    return {path for path in unreadable if (path.parent, path.stem) in stems}


def one_for_each_slide(paths: list[Path]) -> list[Path]:
    """Without the further files of a DICOM series."""
    slides: dict[tuple[Path, str], Path] = {}
    for path in paths:
        if path.suffix.lower() == ".dcm":
            from metaphase.images.slide import dicom_series

            slides.setdefault((path.parent, dicom_series(path)), path)
        else:
            slides[path.parent, path.name] = path
    return list(slides.values())


def slide_parts(path: Path) -> list[Path]:
    """The other files that may hold a slide's pixels."""
    match path.suffix.lower():
        case ".mrxs":
            return sorted(path.with_suffix("").glob("*"))
        case ".dcm":
            return sorted(other for other in path.parent.iterdir() if other.suffix == path.suffix and other != path)
        case ".vms" | ".vmu":
            named = {line.partition("=")[2].strip() for line in path.read_text(errors="replace").splitlines()}
            return sorted(other for other in path.parent.iterdir() if other.name in named)
    return []
