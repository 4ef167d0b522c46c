"""Read another system's lists: one row an item, or one row a user with all their items."""

import ast
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from freshrec.files import assignment, loading, numbers, sources, tables
from freshrec.files.columns import Chooser, Role, listed
from freshrec.files.database import Database, connect
from freshrec.files.heads import Opener
from freshrec.files.options import FileError, ReadOptions, explained
from freshrec.files.parts import Unpacker
from freshrec.files.sources import Source
from freshrec.files.summary import FileReport
from freshrec.settings.events import EventSettings

LISTS = Role(
    "--against-columns",
    fields=("user", "item", "items", "rank", "score"),
    needed=("user",),
    unnamed=("user", "item"),
    stand_ins={
        "item": ("recommendation", "recommendeditem"),
        "items": ("items", "itemids", "list", "recommendations", "recs", "products"),
        "rank": ("rank", "position", "place", "rnk"),
        "score": ("score", "prediction", "probability", "relevance", "rating"),
    },
)
_SEPARATORS = "|", ";", ","  # the first that is in use; with none, spaces


def read_lists(
    path: Path, options: ReadOptions, columns: str | None = None
) -> tuple[dict[str, list[str]], FileReport]:
    """Each user's items, best first: by rank, else by score, else as in the file.

    One bad row refuses the file, since a comparison without it would be unfair.
    """
    chooser = Chooser(LISTS, columns)
    with (
        TemporaryDirectory(prefix="freshrec-") as scratch,
        connect(Path(scratch), options.timezone) as database,
    ):
        opener = Opener(database, Path(scratch), chooser, options.encoding)
        found = Unpacker(Path(scratch), time.time()).parts(path)
        parts, *others = tables.tables_in(str(path), found, opener)
        if others:
            raise FileError(f"{path}: it holds several tables; name one, as in {parts[0].name}")
        report = FileReport(str(path), [part.name for part in parts])
        source = loading.load(opener, parts, EventSettings(), report)
        with explained(report.path, report.parts):
            return _checked(database, source, options, report), report


def _checked(
    database: Database, source: Source, options: ReadOptions, report: FileReport
) -> dict[str, list[str]]:
    assignment.gather_by_name(database, source, ReadOptions(), report)
    if len(source.names) > 2 and not source.has_header and not source.chooser.given:
        raise FileError(
            f"there are {len(source.names)} columns and no header; say what they hold, as in "
            f"{LISTS.flag} user,item,rank"
        )
    if not report.mapping.keys() & {"item", "items"}:
        raise FileError(
            f"cannot tell which column holds the items among {listed(source.names)}; say so "
            f"with {LISTS.flag} item=COLUMN, or items=COLUMN where a cell is a whole list"
        )
    return _lists(database, report, options.decimal)


def _lists(database: Database, report: FileReport, decimal: str | None) -> dict[str, list[str]]:
    order = next((field for field in ("rank", "score") if field in report.mapping), None)
    place = numbers.column_sql(database, f"f_{order}", decimal) if order else "0"
    field = "items" if "items" in report.mapping else "item"
    rows = database.execute(
        f"""SELECT line, f_user, f_{field}, CASE WHEN reason NOT NULL THEN detail
            WHEN coalesce(f_user, '') = '' THEN 'user is missing'
            WHEN f_{field} IS NULL OR f_item = '' THEN '{field} is missing'
            WHEN '{sources.NOT_AN_ID}' IN (f_user, f_{field})
                THEN 'an id must be text or an integer, and a whole list belongs in "items"'
            WHEN isfinite({place}) IS NOT TRUE THEN '{order} must be a number' END
        FROM given ORDER BY {place} * {-1 if order == "score" else 1}, line"""
    ).fetchall()
    if faults := [(line, fault) for line, _, _, fault in rows if fault]:
        more = f" ({len(faults):,} rows are bad)" * (len(faults) > 1)
        line, fault = min(faults)
        raise FileError(fault + more, line)
    separator = next((mark for mark in _SEPARATORS if any(mark in row[2] for row in rows)), None)
    lists: dict[str, dict[str, None]] = {}
    for line, user, cell, _ in rows:
        try:
            items = _items(cell, separator) if field == "items" else [cell]
        except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
            raise FileError(
                f'write a list as ["i1", "i2"] or i1|i2, not {cell[:40]!r}', line
            ) from None
        lists.setdefault(user, {}).update(dict.fromkeys(items))
    if not any(lists.values()):
        raise FileError("the file holds no list")
    return {user: list(items) for user, items in lists.items()}


def _items(cell: str, separator: str | None) -> list[str]:
    """The ids in a JSON or Python list, or in text with separators."""
    if re.fullmatch(r"\[[\d\s]*\]", cell):  # as NumPy prints it, without commas
        return cell[1:-1].split()
    if not cell.startswith(("[", "{")):
        return [item for part in cell.split(separator) if (item := part.strip())]
    try:
        entries = orjson.loads(cell)
    except orjson.JSONDecodeError:
        entries = ast.literal_eval(re.sub(r"'\s+'", "', '", cell))  # NumPy's, again
    if not isinstance(entries, list):
        raise ValueError
    return list(map(_id, entries))


def _id(entry: object) -> str:
    """An entry is an id, an (id, score) pair, or an object with `item` as in our own answers."""
    match entry:
        case {"item": item} | [item, int() | float()] if type(item) in (str, int):
            return str(item)
    if type(entry) not in (str, int):
        raise ValueError
    return str(entry)
