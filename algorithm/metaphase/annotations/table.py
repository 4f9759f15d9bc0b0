"""CSV tables as people save them: any usual separator, letter case, title rows and empty rows."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from metaphase.annotations.labels import LABELS, meaning
from metaphase.errors import TableError, reported_as

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
_SYNONYMS = {"filename": "file", "file_name": "file", "image": "file", "x_px": "x", "y_px": "y", "class": "label"}
_NUMBERS = re.compile(r"""([^,;|\t]*[,;|\t])?[ "]*[+-]?\d[\d.]*[ "]*([,;|\t]|$)""")  # in the first or second cell
_GROUPED_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float:
        text = self.text(column)
        if "," in text and _GROUPED_OR_DECIMAL.fullmatch(text):
            raise self.error(f"{column} is {text!r}, whose comma may mark decimals or thousands; use a decimal point")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}, which is not a plain number")
        return value

    def error(self, cause: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}: {cause}" if self.line else f"{self.path}: {cause}")


def read_table(path: Path, required: tuple[str, ...]) -> Iterator[Row]:
    """The rows below the first line that names every `required` column. Column names become lower case."""
    with reported_as(TableError, f"{path}: cannot be read"):
        for header, reader in _possible_headers(path.read_text(encoding="utf-8-sig")):
            if set(required) <= set(header):
                yield from _rows(path, header, ((reader.line_num, cells) for cells in reader))
                return
    raise TableError(f"{path}: no header line names the columns {', '.join(required)}")


def table_columns(path: Path, required: tuple[str, ...]) -> list[str]:
    """The header that `read_table` would use; empty if there is none."""
    with reported_as(TableError, f"{path}: cannot be read"):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return next((header for header, _ in _possible_headers(text) if set(required) <= set(header)), [])


def read_headless_table(path: Path) -> list[Row]:
    """From the first line with a number, in columns named 1, 2 and 3."""
    with reported_as(TableError, f"{path}: cannot be read"):
        lines = list(enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1))
        if not any(_NUMBERS.match(text) for _, text in lines) and any(re.search(r"\w", text) for _, text in lines):
            raise ValueError("no header line names the columns x, y")
        lines = list(dropwhile(lambda line: not _NUMBERS.match(line[1]), lines))
        separator = next((separator for separator in _SEPARATORS[::-1] if lines and separator in lines[0][1]), ",")
        cells = [(number, next(csv.reader([text], delimiter=separator), [])) for number, text in lines]
        return list(_rows(path, ["1", "2", "3"], cells))


def read_point_rows(path: Path, *also_required: str) -> Iterator[tuple[Row, str, np.ndarray]]:
    """Each row with its label, which is empty where the table has no such column, and its position."""
    for row in read_table(path, (*also_required, "x", "y")):
        label = meaning(row.text("label"))
        if "label" in row.cells and label not in LABELS:
            raise row.error(f"the label {label!r} is not one of {', '.join(LABELS)}")
        yield row, label, np.array([row.number("x"), row.number("y")])


def _possible_headers(text: str) -> Iterator[tuple[list[str], Any]]:
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for _, cells in zip(range(_MAX_TITLE_ROWS), reader, strict=False):
            yield _column_names(cells), reader


def _column_names(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    return [name if _SYNONYMS.get(name) in names else _SYNONYMS.get(name, name) for name in names]


def _rows(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise TableError(f"{path}: more than one column is named {min(repeated)}")
    repeats = {header[0], *_SYNONYMS}
    for line, untrimmed in lines:
        cells = [cell.strip() for cell in untrimmed]
        row = Row(path, line, dict(zip(header, cells + [""] * len(header), strict=False)))
        if any(cells[len(header) :]):
            raise row.error("it has more cells than the header; a decimal comma needs quotes or another separator")
        if any(cells) and (cells[0].lower() not in repeats or _column_names(cells) != header):
            yield row
