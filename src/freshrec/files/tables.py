"""Sort the parts of a folder, a zip or a workbook into tables, and leave out those of other data.

The parts of one table are read as one, so a date in one part settles the order in another.
"""

from dataclasses import dataclass
from itertools import chain, groupby

from freshrec.files.columns import CATALOGUE, EVENTS, Chooser, listed
from freshrec.files.heads import Head, Opener
from freshrec.files.options import FileError
from freshrec.files.parts import Part
from freshrec.settings.events import plain_name

_MOST_APART = 10


@dataclass
class _Table:
    head: Head
    parts: list[Part]


def tables_in(subject: str, parts: list[Part], opener: Opener) -> list[list[Part]]:
    """The parts of each table that has what the opener's role needs."""
    if len(parts) == 1:  # it may be a pipe, which can be opened only once
        return [parts]
    tables = _grouped(parts, opener)
    if not tables:
        raise FileError(f"{subject}: every part is empty")
    wanted = [table for table in tables if _is_wanted(table.head, opener.chooser)]
    if not wanted and len(tables) > 1:
        bare = [table for table in tables if not table.head.has_header]
        wanted = bare if len(bare) == 1 and opener.chooser.role is EVENTS else []
        if not wanted:
            firsts = [table.parts[0] for table in tables]
            inside = listed([part.name.removeprefix(f"{subject}/") for part in firsts])
            largest = max(firsts, key=lambda part: part.path.stat().st_size)
            raise FileError(
                f"{subject}: cannot tell which of {inside} to read. Name one, as in "
                f"{largest.name}, or name its columns with {opener.chooser.role.flag}"
            )
    # A table that is much like a wanted one is read too, so as to stop at what it lacks.
    read = [t for t in tables if not wanted or t in wanted or _resembles(t, wanted, opener.chooser)]
    return [table.parts for table in read]


def joined(tables: list[list[Part]], opener: Opener) -> list[list[Part]]:
    """With each long run of alike tables as one, as when a shell has expanded `parts/*.csv`.

    A few files stay apart, since they may be from systems that write dates in different ways.
    """
    if len(tables) <= _MOST_APART:
        return tables

    def likeness(parts: list[Part]) -> object:
        if not parts[0].path.is_file():
            return object()
        with opener.open(parts[0]) as (head, _):
            if head.kind == "empty" or "op" in head.names:  # an operation's id may cover its file
                return object()
            return head.format, head.names

    found = []
    for _, run in groupby(tables, likeness):
        alike = list(run)
        found += [list(chain.from_iterable(alike))] if len(alike) > _MOST_APART else alike
    return found


def _grouped(parts: list[Part], opener: Opener) -> list[_Table]:
    tables: dict[object, _Table] = {}
    last = None
    for part in parts:
        with opener.open(part) as (head, _):
            pass
        if head.kind == "empty":
            continue
        if not (last and _continues(last.head, head)):
            # JSON lines may each have other keys.
            fits = head.kind == "json" and _is_wanted(head, opener.chooser)
            key = head.kind, head.mapping, () if fits else tuple(head.names), _delimiter(head)
            last = tables.setdefault(key, _Table(head, []))
        last.parts.append(part)
    return list(tables.values())


def _delimiter(head: Head) -> str | None:
    return head.layout and head.layout.delimiter


def _continues(before: Head, head: Head) -> bool:
    """Whether a part without a header goes on from one with, as when `split` has cut a file."""
    if not (before.layout and head.layout) or head.has_header:
        return False
    pairs = zip(before.layout.are_values, head.layout.are_values, strict=False)
    return (
        _delimiter(before) == _delimiter(head)
        and len(before.names) == len(head.names) > 1
        and all(None in pair or pair[0] == pair[1] for pair in pairs)
    )


def _is_wanted(head: Head, chooser: Chooser) -> bool:
    if head.mapping or not head.has_header:
        return bool(head.mapping)
    found = chooser.named_fields(head.names)
    if chooser.role is CATALOGUE:
        has_users = "user" in Chooser(EVENTS, None).named_fields(head.names)
        return not has_users and len(found) > 1 and ("item" in found or "title" in found)
    return found >= set(chooser.role.needed) or (head.kind == "json" and "op" in found)


def _resembles(table: _Table, wanted: list[_Table], chooser: Chooser) -> bool:
    own = set(map(plain_name, table.head.names))
    others = (set(map(plain_name, each.head.names)) for each in wanted)
    return chooser.role is EVENTS and any(2 * len(own & each) > len(own | each) for each in others)
