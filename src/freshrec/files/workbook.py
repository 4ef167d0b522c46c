"""Write each visible sheet of a workbook as a file of records, and print the sheets' names.

`parts` runs this as a program of its own. The library holds a whole sheet in memory, with a copy
of a shared text in each cell, and aborts if it cannot. So only a process can be given a cap.
"""

import json
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)


def main(
    path: str, folder: str, memory_bytes: str, next_cell: str, line_break: str, kind: str
) -> None:
    has_merges = kind != "ods"  # the library cannot tell them there
    for what, limit in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, int(memory_bytes)):
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(what, (limit, limit))
    room = int(memory_bytes)  # for the text of all sheets together
    escapes = str.maketrans({"\n": line_break, "\r": "", next_cell: " "})
    with open(path, "rb") as raw, CalamineWorkbook.from_filelike(raw) as workbook:
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        ]
        for number, name in enumerate(names):
            with Path(folder, str(number)).open("w", encoding="utf-8") as out:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
                for row in _rows(sheet, has_merges):
                    record = next_cell.join(row)
                    if "\n" in record or "\r" in record or record.count(next_cell) >= len(row):
                        record = next_cell.join(cell.translate(escapes) for cell in row)
                    room -= out.write(record + "\n")
                    if room < 0:
                        raise MemoryError
                del sheet
    print(json.dumps(names))


def _rows(sheet: CalamineSheet, has_merges: bool) -> Iterator[list[str]]:
    """A cell that is merged downwards stands in each of its rows."""
    if sheet.start is None:
        return
    starts: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        if bottom > top and 0 <= (column := left - sheet.start[1]) < sheet.width:
            starts.setdefault(top, []).append((column, bottom))
    merged: list[tuple[int, int, str]] = []
    for number, values in enumerate(sheet.iter_rows()):
        row = [value if type(value) is str else _text(value) for value in values]
        if starts:
            merged = [each for each in merged if each[1] >= number]
            merged += [(column, end, row[column]) for column, end in starts.get(number, ())]
            for column, _, cell in merged:
                row[column] = cell
        yield row


def _text(value: Any) -> str:
    """A number has the 15 digits that a spreadsheet keeps, so a longer id shows as rounded."""
    return f"{value:.15G}" if type(value) is float else str(value).lower()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (CalamineError, OSError) as error:
        sys.exit(str(error))
