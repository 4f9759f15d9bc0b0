"""`cohort.csv` and `index.html`: a row for every result in the output folder, and for each failure."""

import csv
import io
import os
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from metaphase.cohort.folders import read_summary
from metaphase.errors import MetaphaseError
from metaphase.files import write_text
from metaphase.report.page import MARK, escaped, page_start
from metaphase.result import REPORT_FILE

INDEX_FILES = TABLE_FILE, PAGE_FILE = "cohort.csv", "index.html"

_COLUMNS = {  # and the page's heading, for those that it shows
    "file": None,
    "task": "task",
    "status": None,
    "count": "count",
    "tissue_area_mm2": "tissue, mm²",
    "count_per_mm2": "per mm²",
    "hotspot_count": "in the hotspot",
    "hotspot_tissue_area_mm2": None,
    "hotspot_count_per_mm2": "per mm² there",
    "hotspot_interval_low": "95% from",
    "hotspot_interval_high": "to",
    "hotspot_count_per_1000_nuclei": "per 1,000 nuclei",
    "nottingham_score": "Nottingham score",
    "nottingham_spans_cut_off": "spans a cut-off",
    "outlined": "outlined",
    "mpp": None,
    "model": None,
    "folder": None,
    "source": None,
    "error": "error",
}


def write_index(out: Path, task: str, failures: dict[Path, tuple[Path, str]]) -> None:
    """`failures` has an image and its error for each folder whose result, if there is one, is out of date."""
    summaries = {folder: read_summary(folder) for folder in sorted(out.glob("[!.]*/")) if folder not in failures}
    rows = [_row(folder, summary) for folder, summary in summaries.items() if summary]
    rows += [
        {"file": image.name, "task": task, "status": "failed", "source": os.path.realpath(image), "error": error}
        for image, error in failures.values()
    ]
    for name, text, start in ((TABLE_FILE, _table(rows), "file,task,status,"), (PAGE_FILE, _page(rows), MARK)):
        if (out / name).exists() and not (out / name).read_text("utf-8-sig", "replace").startswith(start):
            raise MetaphaseError(f"{out / name}: is not as metaphase wrote it, so it is kept; move it, and run again")
        write_text(out / name, text)


def _row(folder: Path, summary: dict[str, Any]) -> dict[str, Any]:
    hotspot = summary.get("hotspot", {})
    low, high = hotspot.get("count_per_mm2_interval") or (None, None)
    return {
        **summary,
        **{f"hotspot_{key}": value for key, value in (hotspot | {"interval_low": low, "interval_high": high}).items()},
        **{f"nottingham_{key}": value for key, value in hotspot.get("nottingham", {}).items()},
        "file": PurePath(summary["source"] or folder.name).name,
        "status": "done",
        "outlined": bool(summary.get("region")),
        "folder": folder.name,
    }


def _table(rows: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet takes what starts with one of these for a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons finds no formula after one in a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([inert(row.get(column)) for column in _COLUMNS] for row in rows)
    return ",".join(_COLUMNS) + "\n" + text.getvalue()


def _page(rows: list[dict[str, Any]]) -> str:
    filled = {name for row in rows for name, value in row.items() if value is not None}
    shown = [name for name, heading in _COLUMNS.items() if heading and name in filled]
    lines = ["<tr><th>image" + "".join(f"<th>{_COLUMNS[name]}" for name in shown)]
    for row in rows:
        name = escaped(row["file"])
        link = f'<a href="./{quote(os.fsencode(row["folder"]))}/{REPORT_FILE}">{name}</a>' if "folder" in row else name
        lines.append(f"<tr><td>{link}" + "".join(f"<td>{_cell(row.get(column))}" for column in shown))
    table = "\n".join(lines)
    return (
        f"{page_start('Cohort · metaphase')}<header><b>metaphase</b><h1>Cohort</h1>"
        f'<a href="{TABLE_FILE}">{TABLE_FILE}</a></header>\n'
        f"<main><section><table>\n{table}\n</table></section></main>\n"
        "<footer>For research use only. Counts are as detected, before any review.</footer>\n"
    )


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:,.2f}" if isinstance(value, float) else escaped(value)
