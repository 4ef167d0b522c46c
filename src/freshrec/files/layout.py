"""Find the delimiter, the header and the columns of a delimited file from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from freshrec.files import text
from freshrec.files.columns import EVENTS, MAX_COLUMNS, Chooser

DELIMITERS = {  # of two that fit equally well, the earlier is meant
    "::": "'::'",
    "\t": "tabs",
    ";": "semicolons",
    ",": "commas",
    "|": "bars",
    " ": "spaces",
}
MAX_TITLE_ROWS = 50
_SAMPLE_LINES = 300
_VALUE = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")  # a number or a time
_TIME = re.compile(r"\d{9,}(\.\d+)?|\d+[-/.]\d+[-/.]\d+.*")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    names: list[str]  # "1", "2", ... without a header
    unnamed: Sequence[str] | None  # without a header, the usual fields of the columns
    are_values: list[bool | None]  # whether a column holds numbers or times; None if it is blank
    first_line: int  # of the header, or else of the data
    titles: int  # how many rows stand above that line

    @property
    def header(self) -> bool:
        return self.unnamed is None


def detect(block: str, chooser: Chooser, delimiters: Iterable[str]) -> Layout:
    head = "\n".join(block.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
    tables = {
        delimiter: _rows(head, delimiter)
        for delimiter in delimiters
        if delimiter in head or delimiter == " "
    }
    delimiter = max(tables, key=lambda delimiter: _fit(tables[delimiter], delimiter, chooser))
    rows = tables[delimiter] or [Row(1, [""])]
    start, header = _start(rows, chooser)
    line, cells = rows[start]
    width, data = len(cells) if header else _usual_width(rows), rows[start + header :]
    are_values = [_mostly(_VALUE, data, column) for column in range(min(width, MAX_COLUMNS))]
    if header:
        return Layout(delimiter, cells, None, are_values, line, start)
    names = [str(number + 1) for number in range(width)]
    unnamed = chooser.role.unnamed
    if chooser.role is EVENTS and width == 3 and _mostly(_TIME, rows[start:], 2):
        unnamed = ("user", "item", "ts")
    return Layout(delimiter, names, unnamed, are_values, line, start)


def _rows(head: str, delimiter: str) -> list[Row]:
    records = next(text.records([head], delimiter)).split("\n")
    cells = ([cell.strip() for cell in record.split(text.NEXT_CELL)] for record in records)
    return [Row(line, row) for line, row in enumerate(cells, start=1) if any(row)]


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (width > 1, counts[width], width))


def _fit(rows: list[Row], delimiter: str, chooser: Chooser) -> tuple[bool, int, int]:
    """Orders delimiters: most rows are split, a header names the most, few rows are left whole."""
    split = sum(len(row.cells) > 1 for row in rows)
    headers = [row.cells for row in rows[: MAX_TITLE_ROWS + 1] if len(row.cells) > 1]
    if delimiter == " ":  # any title has spaces, so only a row as wide as the rest counts
        headers = [cells for cells in headers if len(cells) == _usual_width(rows)]
    known = max(map(chooser.known_names, headers), default=0)
    usual = 2 * split >= len(rows)
    return usual or known > 1, known * (known > 1), usual and delimiter != " "


def _start(rows: list[Row], chooser: Chooser) -> tuple[int, bool]:
    """Which row the table starts with, and whether that is a header."""
    top = rows[: MAX_TITLE_ROWS + 1]
    known = [chooser.known_names(row.cells) for row in top]
    if max(known) > 1:
        return known.index(max(known)), True
    width = _usual_width(rows)
    full = (
        number
        for number, (_, cells) in enumerate(top)
        if len(cells) == width and sum(map(bool, cells)) >= min(2, width)
    )
    start = next(full, 0)
    cells, below = rows[start].cells, rows[start + 1 :]
    has_values = any(_VALUE.fullmatch(cell) for cell in cells)
    above_values = any(_mostly(_VALUE, below, column) for column, cell in enumerate(cells) if cell)
    counted = len(cells) > 2 and cells == [str(number) for number in range(len(cells))]
    if counted or (not has_values and (above_values or known[start] > 0)):
        return start + (counted and bool(below)), not counted
    # Without a header, a short row above the first full one is a bad row unless it is plain text.
    while start and any(_VALUE.fullmatch(cell) for cell in rows[start - 1].cells):
        start -= 1
    return start, False


def _mostly(pattern: re.Pattern[str], rows: list[Row], column: int) -> bool | None:
    cells = [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]
    return (
        sum(bool(pattern.fullmatch(cell)) for cell in cells) > 0.9 * len(cells) if cells else None
    )
