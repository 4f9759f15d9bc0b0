"""One image's labelled points, whatever file they came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from shapely import Geometry

LABELS = ("mitosis", "lookalike", "nucleus")
TASK_LABELS = {"mitosis": "mitosis", "nuclei": "nucleus"}
UNNAMED = ""

_DENIALS = (
    r"\b(no|not|non|false|pseudo)\W*((a|true)\W+)*(mito|nucleus|nuclei|cell\b)",
    r"\bmito\w+\W*(figure\W*)?(like|negative)\b",
    r"look\W*alike|impost[eo]r|mimic|hard\W*negative|false\W*positive|apopto",
)
_MEANINGS = {
    "lookalike": re.compile("|".join(_DENIALS)),
    "mitosis": re.compile(r"\bmito(sis|ses|se|tic)\b"),
    "nucleus": re.compile(r"\b(nucleus|nuclei|cells?)\b"),
}


@dataclass(frozen=True)
class Labels:
    """Positions are in full-resolution pixels."""

    points: dict[str, np.ndarray] = field(default_factory=dict)  # by one of LABELS, or by a name of unknown meaning
    outline: "Geometry | None" = None  # what was looked at, if not the whole image

    def of(self, label: str) -> np.ndarray:
        return self.points.get(label, np.empty((0, 2)))


@lru_cache
def meaning(name: str) -> str:
    """The one of LABELS that a class name stands for, or else the name itself."""
    plain = re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()
    return next((label for label, pattern in _MEANINGS.items() if pattern.search(plain)), name)


def gathered(named_points: Iterable[tuple[str, np.ndarray]], outline: "Geometry | None" = None) -> Labels:
    """From (label, positions) pairs."""
    groups: dict[str, list[np.ndarray]] = {}
    for label, xy in named_points:
        if len(xy):
            groups.setdefault(label, []).append(xy)
    return Labels({label: np.vstack(parts).astype(float) for label, parts in groups.items()}, outline)
