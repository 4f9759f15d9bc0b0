"""Which folder holds each image's result."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from metaphase.result import SUMMARY_FILE, result_files

_MAX_STEM_BYTES = 200


def result_folders(out: Path, images: Sequence[Path], task: str, reserved: Sequence[str]) -> list[Path]:
    """`out/<stem>`, unless that is for another image or task; then a suffix tells them apart."""
    folders, taken = [], set(reserved)
    for image in images:
        source = os.path.realpath(image)
        plain, suffixed = out / _stem(image), out / _suffixed_stem(image, task + source)
        owner = result_owner(plain)
        free = owner is None and not plain.is_file() and plain.name.casefold() not in taken
        folders.append(plain if not suffixed.exists() and (free or owner == (source, task)) else suffixed)
        taken.add(folders[-1].name.casefold())
    return folders


def folder_names(images: Sequence[Path], below: Path) -> list[str]:
    """Each image's stem, with a suffix where several share one."""
    uses = Counter(_stem(image).casefold() for image in images)
    return [
        _stem(image) if uses[_stem(image).casefold()] == 1 else _suffixed_stem(image, os.path.relpath(image, below))
        for image in images
    ]


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty unless `folder` holds a result of metaphase's."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        if {"source", "task"} <= summary.keys():
            return summary
    return {}


def result_owner(folder: Path) -> tuple[str | None, str | None] | None:
    """The image and task whose result `folder` holds. Both are None for someone else's file of that name."""
    summary = read_summary(folder)
    return (summary.get("source"), summary.get("task")) if (folder / SUMMARY_FILE).is_file() else None


def is_finished(folder: Path, fingerprint: str) -> bool:
    summary = read_summary(folder)
    return summary.get("fingerprint") == fingerprint and all(
        (folder / name).is_file() for name in result_files(summary["task"])
    )


def _stem(image: Path) -> str:
    return os.fsencode(image.stem.lstrip(".") or "image")[:_MAX_STEM_BYTES].decode(errors="ignore") or "image"


def _suffixed_stem(image: Path, identity: str) -> str:
    return f"{_stem(image)}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"
