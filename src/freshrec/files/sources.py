"""A table as numbered rows of text cells, and how delimited text and Parquet become one."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from freshrec.files import text
from freshrec.files.columns import MAX_COLUMNS, Chooser, Columns
from freshrec.files.database import Database, literals, one_row
from freshrec.files.layout import Layout
from freshrec.files.options import PART_LINES, FileError

NOT_AN_ID = text.BAD_QUOTES
"""The cell of an id column whose JSON value is neither text nor an integer."""

_TIDY_RECORD = f"({text.NEXT_CELL}|[!-~]( [!-~]+)*)*"  # ASCII, with nothing to trim


class Cells(NamedTuple):
    """SQL for some columns of a source. A cell is NULL where absent and '' where blank."""

    rows: str  # a query with `line`, `record`, `reason`, `detail`, and what `cells` refer to
    cells: dict[int, str]


@dataclass(frozen=True)
class Source:
    names: list[str]
    # From the wanted columns, those among them that are ids, and the last that a row must have
    select: Callable[[Sequence[int], Sequence[int], int], Cells]
    lines: int
    chooser: Chooser
    unnamed: Sequence[str] | None = None  # without a header, the usual fields of its columns
    is_json: bool = False
    spent: Sequence[int] = ()  # columns that are derived from others, or that they derive from
    may_lack_items: bool = False  # then a row without one is passed over, and not rejected

    @property
    def has_header(self) -> bool:
        return self.unnamed is None

    def columns(self) -> Columns:
        if self.unnamed is None:
            return self.chooser.by_name(self.names, as_messages=self.is_json)
        return self.chooser.by_position(self.names, self.unnamed)


def delimited(found: Layout, headers: Iterable[str], lines: int, chooser: Chooser) -> Source:
    """From the table `lines`, less the records that repeat one of the `headers`."""
    width = len(found.names)
    if width > MAX_COLUMNS:
        raise FileError(f"the file is over the limit of {MAX_COLUMNS:,} columns")

    def select(wanted: Sequence[int], _ids: Sequence[int], last: int) -> Cells:
        # A row may leave out its last cells, but one that ends before its time was cut short.
        least = max(min(2, width), 1 + last)
        rows = f"""
            SELECT *, CASE WHEN detail IS NOT NULL THEN 'bad_field' END AS reason FROM (
                SELECT *, CASE
                    WHEN record = '{text.BAD_QUOTES}'
                        THEN 'a quote is not closed where its cell ends, '
                        || 'or the cell is over {csv.field_size_limit():,} characters '
                        || 'or {text.MAX_LINES_IN_ROW:,} lines'
                    WHEN len(cells) < {least} OR (len(cells) > {width}
                        AND trim(array_to_string(cells[{width + 1}:], '')) <> '')
                    THEN 'the row has ' || len(cells) || ' cells where the file has {width} columns'
                END AS detail
                FROM (SELECT *, string_split(record, '{text.NEXT_CELL}') AS cells,
                        regexp_full_match(record, '{_TIDY_RECORD}') AS tidy FROM lines
                    WHERE record NOT IN {literals(["", *headers])}
                    AND regexp_matches(record, '[^\\s\u00a0{text.NEXT_CELL}]')))"""
        return Cells(rows, {column: _trimmed(f"cells[{column + 1}]") for column in wanted})

    return Source(found.names, select, lines, chooser, found.unnamed)


def _trimmed(cell: str) -> str:
    edges = f"\\s\\x00\u00a0\u200b{text.LINE_BREAK}"
    return f"""CASE WHEN tidy THEN {cell} ELSE replace(
        regexp_replace({cell}, '^[{edges}]+|[{edges}]+$', '', 'g'), '{text.LINE_BREAK}', chr(10))
    END"""


def parquet(database: Database, table: str, chooser: Chooser) -> Source:
    schema = database.execute(f"DESCRIBE FROM {table}").fetchall()
    names = [name for name, *_ in schema]
    aliases = [f"c{column}" for column in range(len(names))]
    named = [alias for alias, name in zip(aliases, names, strict=True) if name[:2] != "__"]
    rows = f"""
        SELECT *, file_index::BIGINT * {PART_LINES} + file_row_number + 1 AS line,
            NULL::VARCHAR AS reason, NULL::VARCHAR AS detail,
            concat_ws('{text.NEXT_CELL}', {", ".join(named)}) AS record
        FROM {table} AS parquet({", ".join(aliases)})"""

    def as_text(column: int) -> str:
        kind, cell = schema[column][1], aliases[column]
        if kind == "TIMESTAMP WITH TIME ZONE":
            cell = f"epoch_us({cell}) / 1e6"
        elif kind == "BLOB":
            cell = f"coalesce(try(decode({cell})), hex({cell}))"
        elif kind.endswith("]"):
            cell = f"to_json({cell})"
        return f"coalesce(({cell})::VARCHAR, '')"

    def select(wanted: Sequence[int], _ids: Sequence[int], _last: int) -> Cells:
        return Cells(rows, {column: as_text(column) for column in wanted})

    (lines,) = one_row(database, f"SELECT count(*) FROM {table}")
    return Source(names, select, lines, chooser)
