"""CSV tables as people save them: any usual separator, letter case, title rows and empty rows."""

import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

from metaphase.errors import TableError, reported_as

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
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
        if _GROUPED_OR_DECIMAL.fullmatch(text):
            raise self.error(f"{column} is {text!r}, whose comma may mark decimals or thousands; use a decimal point")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}, which is not a plain number")
        return value

    def error(self, cause: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}: {cause}")


def read_table(path: Path, required: tuple[str, ...]) -> list[Row]:
    """The rows below the first line that names every `required` column. Column names become lower case."""
    with reported_as(TableError, f"{path}: cannot be read"):
        text = path.read_text(encoding="utf-8-sig")
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            for _, cells in zip(range(_MAX_TITLE_ROWS), reader, strict=False):
                header = [cell.strip().lower() for cell in cells]
                if set(required) <= set(header):
                    return _rows(path, header, [(reader.line_num, cells) for cells in reader])
    raise TableError(f"{path}: no header line names the columns {', '.join(required)}")


def _rows(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> list[Row]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise TableError(f"{path}: more than one column is named {min(repeated)}")
    rows = []
    for line, untrimmed in lines:
        cells = [cell.strip() for cell in untrimmed]
        row = Row(path, line, dict(zip(header, cells, strict=False)))
        if any(cells[len(header) :]):
            raise row.error("it has more cells than the header; a decimal comma needs quotes or another separator")
        if any(cells) and [cell.lower() for cell in cells] != header:
            rows.append(row)
    return rows
