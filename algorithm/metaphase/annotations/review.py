"""The file that the review page exports. Only what its reader decided or searched becomes a label."""

from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from pydantic import PositiveFloat, PositiveInt

from metaphase.annotations.labels import Labels, gathered
from metaphase.bundles.description import Settings
from metaphase.errors import TableError, reported_as
from metaphase.files import sampled_digest

_SEEN_UM, _LEAST_SEEN_UM, _FIGURE_UM = 20.0, 8.0, 6.0


class _Decision(Settings):
    x: float
    y: float
    label: Literal["mitosis", "lookalike"]


class Review(Settings):
    format: Literal["metaphase-review"]
    format_version: Literal[1, 2]
    source: str | None
    digest: str | None = None  # of that file
    size_px: tuple[PositiveInt, PositiveInt]
    mpp: tuple[PositiveFloat, PositiveFloat]
    decisions: tuple[_Decision, ...]
    undecided: tuple[tuple[float, float], ...]
    searched: tuple[float, float, float, float] | None  # left, top, right, bottom

    def may_be_of(self, image: Path) -> bool:
        return image.is_file() and self.digest in (None, sampled_digest(image))

    def labels(self) -> Labels:
        """Around each decision, the square that the reader saw, short of any undecided candidate."""
        undecided, areas = np.reshape(self.undecided, (-1, 2)), []
        if self.searched and not shapely.contains_xy(field := shapely.box(*self.searched), *undecided.T).any():
            areas.append(field)
        for decision in self.decisions:
            xy = np.array([decision.x, decision.y])
            clear_um = (np.abs(undecided - xy) * self.mpp).max(axis=1).min(initial=np.inf) - _FIGURE_UM
            reach = np.clip(clear_um, _LEAST_SEEN_UM, _SEEN_UM) / np.array(self.mpp)
            areas.append(shapely.box(*(xy - reach), *(xy + reach)))
        points = [(decision.label, np.array([decision.x, decision.y])) for decision in self.decisions]
        return gathered(points, shapely.union_all(areas))


def read_review(path: Path) -> Review:
    with reported_as(TableError, f"{path}: not a review"):
        return Review.model_validate_json(path.read_text(encoding="utf-8-sig"))
