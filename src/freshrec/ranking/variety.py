"""The cap on how many items of one tag a list holds."""

from collections.abc import Collection

from freshrec.arrays import Rows
from freshrec.ranking.catalogue import Catalogue

_LOOK_AHEAD = 8  # times the list's length


def depth(count: int, cap: int | None) -> int:
    """How many items to rank for a list of `count`, so that a cap finds other tags."""
    return count * _LOOK_AHEAD if cap else count


def places(
    catalogue: Catalogue, rows: Rows, cap: int, count: int, exempt: Collection[str] = ()
) -> list[int]:
    """Up to `count` places of `rows` that keep within the cap, then others to fill the list."""
    tags_of = catalogue.tags.get
    counts: dict[str, int] = {}
    full: set[str] = set()
    within: list[int] = []
    over: list[int] = []
    for place, row in enumerate(rows.tolist()):
        tags = tags_of(row, ())
        if not full.isdisjoint(tags):
            over.append(place)
            continue
        for tag in tags:
            counts[tag] = counts.get(tag, 0) + 1
            if counts[tag] == cap and tag not in exempt:
                full.add(tag)
        within.append(place)
        if len(within) == count:
            break
    return within + over
