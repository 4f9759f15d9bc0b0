"""What a detector found in one image."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metaphase.annotations.asap import asap_text
from metaphase.annotations.geojson import geojson_text
from metaphase.annotations.points import points_text
from metaphase.files import Text, write_folder
from metaphase.report.page import report_text
from metaphase.version import VERSION

FORMAT_VERSION = 1
SUMMARY_FILE, DETECTIONS_FILE, CANDIDATES_FILE = "summary.json", "detections.csv", "candidates.csv"
REPORT_FILE, _GEOJSON_FILE, _ASAP_FILE = "report.html", "detections.geojson", "detections.xml"
POINT_NAMES = {"mitosis": "mitotic figure", "nuclei": "nucleus"}


def result_files(task: str) -> list[str]:
    candidates = [CANDIDATES_FILE] if task == "mitosis" else []
    return [DETECTIONS_FILE, *candidates, _GEOJSON_FILE, _ASAP_FILE, REPORT_FILE, SUMMARY_FILE]


def make_table(xy: np.ndarray, score: np.ndarray, **other_scores: np.ndarray) -> np.ndarray:
    """A structured array, best first. It is rounded here, so that memory and every file agree."""
    columns = {"x_px": xy[:, 0], "y_px": xy[:, 1], "score": score, **other_scores}
    table = np.empty(len(score), [(name, np.float64) for name in columns])
    for name, values in columns.items():
        table[name] = np.round(values.astype(np.float64), 2 if name.endswith("_px") else 4)
    return table[np.argsort(-table["score"], kind="stable")]


def positions(table: np.ndarray) -> np.ndarray:
    return np.column_stack([table["x_px"], table["y_px"]])


@dataclass(frozen=True, eq=False)
class Result:
    """Positions are in full-resolution pixels, from the top left corner."""

    task: str
    candidates: np.ndarray = field(repr=False)  # everything proposed, as a structured array
    threshold: float
    source: str | None
    size_px: tuple[int, int]
    mpp_xy: tuple[float, float]
    tissue_area_mm2: float
    model: str
    device: str
    details: dict[str, Any] = field(default_factory=dict)  # what only one task has to say
    region: str | None = None  # the file of outlines that the work was limited to
    bounds_origin_px: tuple[int, int] = (0, 0)
    report: dict[str, Any] | None = field(default=None, repr=False)  # what the review page shows

    @property
    def table(self) -> np.ndarray:
        """The accepted candidates. `pandas.DataFrame(result.table)` takes it as it is."""
        return self.candidates[self.candidates["score"] >= self.threshold]

    @property
    def points(self) -> np.ndarray:
        """N × 2: x, then y."""
        return positions(self.table)

    @property
    def scores(self) -> np.ndarray:
        return self.table["score"]

    @property
    def count(self) -> int:
        return len(self.table)

    def __len__(self) -> int:
        return self.count

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "source": self.source,
            "count": self.count,
            "count_per_mm2": round(self.count / self.tissue_area_mm2, 2) if self.tissue_area_mm2 else None,
            "tissue_area_mm2": round(self.tissue_area_mm2, 6),
            "mpp": round(sum(self.mpp_xy) / 2, 6),
            "mpp_x": round(self.mpp_xy[0], 6),
            "mpp_y": round(self.mpp_xy[1], 6),
            "width_px": self.size_px[0],
            "height_px": self.size_px[1],
            "bounds_origin_px": list(self.bounds_origin_px),
            "region": self.region,
            "threshold": self.threshold,
            **self.details,
            "model": self.model,
            "device": self.device,
            "version": VERSION,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result's files into `folder`: all of them, or none."""
        name = POINT_NAMES[self.task]
        texts: dict[str, Text] = {
            DETECTIONS_FILE: points_text(self.table),
            CANDIDATES_FILE: points_text(self.candidates),
            _GEOJSON_FILE: geojson_text(self.table, name, self.bounds_origin_px),
            _ASAP_FILE: asap_text(self.table, name),
            **({REPORT_FILE: report_text(self.summary, self.report)} if self.report else {}),
            SUMMARY_FILE: json.dumps(self.summary, indent=2) + "\n",
        }
        write_folder(Path(folder), {file: texts[file] for file in result_files(self.task) if file in texts})
