"""A request for a list, what its answer rests on, and the answer."""

import base64
import binascii
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from xxhash import xxh32_intdigest

from freshrec.arrays import Floats, Records
from freshrec.ranking import grammar
from freshrec.ranking.records import ItemRecord, Profile
from freshrec.ranking.rules import BLENDS
from freshrec.ranking.taste import ItemTaste
from freshrec.ranking.trends import Trends
from freshrec.settings.fields import seconds

Method = Literal[
    "blend",
    "next",
    "later",
    "taste",
    "again",
    "item_cf",
    "user_cf",
    "factors",
    "trending",
    "popular",
    "top_rated",
    "new",
]
METHODS: tuple[Method, ...] = get_args(Method)
JUDGED: tuple[Method, ...] = (
    "blend",
    "next",
    "item_cf",
    "user_cf",
    "factors",
    "trending",
    "popular",
)
"""The methods that are scored on each next event."""

Relation = Literal["similar", "together", "item_cf"]  # the methods of similar items
RELATIONS: tuple[Relation, ...] = get_args(Relation)

MAX_K = 1000
MAX_PAGED_ITEMS = 1000
MAX_RECENT = 100
MAX_EXCLUDED = 1000
MAX_FILTER_TAGS = 16
MAX_RANKED = 10_000
MAX_ARGUMENTS = 256  # values, of all names together
MAX_BOOSTS = 16
MAX_FACTOR = 1e6  # of a boost; the least is its inverse
MAX_PINS = 100
MAX_FIELDS = 300
MAX_HALF_LIFE = 3650 * 86_400.0

_URL_SAFE = bytes.maketrans(b"+/", b"-_")

Arguments = tuple[tuple[str, str], ...]  # names and values; a name may have several


class Filter(NamedTuple):
    text: str
    args: Arguments = ()


Selection = tuple[str | Filter, ...]
"""The tags that an item must have, and the filters that it must match."""


class Query(NamedTuple):
    k: int = 10
    method: Method = "blend"
    tags: tuple[str, ...] = ()  # an item must have all of them
    exclude: Sequence[str] = ()
    recent: Sequence[str] = ()  # the items of a visit or basket, oldest first
    allow_seen: bool | None = None  # None takes the worker's setting, here and below
    max_per_tag: int | None = None
    cursor: str = ""  # an earlier page's `Answer.next`
    explain: bool = False
    user: str = ""  # the id of an unknown user, by which new items are shared out
    filter: str = ""  # this and the rest come from `with_rules`
    args: Arguments = ()
    boosts: tuple[tuple[float, str], ...] = ()  # a factor, and a filter for the items that get it
    pins: tuple[tuple[int, str], ...] = ()  # a place from 1, and an item; in rising order
    fields: tuple[str, ...] | None = None
    half_life: float | None = None  # of `trending`

    @property
    def selection(self) -> Selection:
        return (*self.tags, Filter(self.filter, self.args)) if self.filter else self.tags

    @property
    def needs_taste(self) -> bool:
        """Whether `Evidence.taste` is used: also where few stored candidates may be eligible."""
        return self.method == "taste" or (self.method in BLENDS and bool(self.tags or self.filter))


class Evidence(NamedTuple):
    """The stored records that one answer needs, all in the rows of the view that it is given."""

    profile: Profile | None = None
    items: Mapping[int, ItemRecord] = MappingProxyType({})  # of `lists.wanted_items`, by row
    neighbours: Sequence[tuple[float, Profile]] = ()  # for `user_cf`: W and each one's profile
    scores: Floats | None = None  # of every item, for `factors`, if the user has any

    taste: tuple[ItemTaste, Records] | None = None  # the model, and the user's PAST entries
    trends: Trends | None = None  # for a `half_life`


class Reason(NamedTuple):
    signals: dict[str, float]  # they add up to the score
    because: list[str]  # the user's own items that led to this one


class Answer(NamedTuple):
    items: list[str]
    scores: list[float]
    source: str  # the method, or the fallback that was used in its place
    next: str | None = None  # the cursor of the next page, if there may be one
    reasons: list[Reason] | None = None
    details: list[dict[str, Any]] | None = None  # with `fields`: those of each item


class QueryError(ValueError):
    """A request that cannot be answered as it stands. The message names the parameter."""


def with_rules(
    query: Query,
    *,
    filter: str | None = None,
    args: Mapping[str, Any] | None = None,
    boost: str | Sequence[str] | None = None,
    pin: str | Sequence[str] | None = None,
    fields: str | Sequence[str] | None = None,
    half_life: str | float | None = None,
) -> Query:
    """The query with these rules, written as in a URL, once they are checked."""
    values = tuple(
        (name, str(value).lower() if isinstance(value, bool) else str(value))
        for name, given in sorted((args or {}).items())
        for value in (given if isinstance(given, list | tuple | set | frozenset) else [given])
        if value is not None
    )
    if len(values) > MAX_ARGUMENTS:
        raise QueryError(f"there are more arguments than the limit of {MAX_ARGUMENTS}")
    boosts = tuple(map(_boost, _texts("boost", boost, MAX_BOOSTS)))
    pins = tuple(sorted(map(_pin, _texts("pin", pin, MAX_PINS))))
    if any(len(set(each)) < len(pins) for each in zip(*pins, strict=True)):
        raise QueryError("pin takes each place once, and each item once")
    text = "".join(_texts("filter", filter, 1))
    for parameter, condition in [("filter", text)] * bool(text) + [
        ("boost", each) for _, each in boosts
    ]:
        if missing := argument_names(condition, parameter) - {name for name, _ in values}:
            raise QueryError(f"{parameter} uses ${min(missing)}; give it as arg.{min(missing)}")
    names = ",".join(_texts("fields", fields, MAX_FIELDS)).split(",")
    return query._replace(
        filter=text,
        args=values,
        boosts=boosts,
        pins=pins,
        fields=tuple(dict.fromkeys(map(str.strip, names))) if any(names) else None,
        half_life=None if half_life in (None, "") else _half_life(query, half_life),
    )


@lru_cache(maxsize=512)
def argument_names(text: str, parameter: str = "filter") -> frozenset[str]:
    """Those that a filter uses. It raises QueryError for one that cannot be read."""
    try:
        found = grammar.comparisons(grammar.parse(text))
    except grammar.GrammarError as error:
        raise QueryError(f"{parameter} {error}") from None
    values = (value for each in found for value in each.values)
    return frozenset(value.name for value in values if isinstance(value, grammar.Argument))


def _texts(parameter: str, given: Any, limit: int) -> list[str]:
    texts = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise QueryError(f"{parameter} must be text")
    if len(texts) > limit:
        raise QueryError(f"{parameter} is given more often than the limit of {limit} times")
    return [text for text in texts if text.strip()]


def _boost(text: str) -> tuple[float, str]:
    number, _, condition = text.partition(":")
    factor = grammar.number(number.strip()) or 0
    if not (1 / MAX_FACTOR <= factor <= MAX_FACTOR and condition):
        raise QueryError(
            f"boost must be FACTOR:FILTER, as in 1.5:brand = 'Acme', with a factor from "
            f"{1 / MAX_FACTOR:f} to {MAX_FACTOR:.0f}"
        )
    return factor, condition


def _pin(text: str) -> tuple[int, str]:
    place, _, item_id = text.partition(":")
    if not (item_id and place.isdecimal() and len(place) < 10 and 1 <= int(place) <= MAX_K):
        raise QueryError(f"pin must be PLACE:ITEM, as in 2:i9, with a place from 1 to {MAX_K}")
    return int(place), item_id


def _half_life(query: Query, given: object) -> float:
    if query.method != "trending":
        raise QueryError("half_life is for trending alone")
    with suppress(ValueError):
        if isinstance(value := seconds(given), int | float) and 1 <= value <= MAX_HALF_LIFE:
            return float(value)
    raise QueryError("half_life must be from 1s to 3650d, in seconds or as in 90m, 1h or 7d")


def item_mark(item_id: str) -> int:
    return xxh32_intdigest(item_id.encode())


def item_marks(item_ids: Iterable[str]) -> Records:
    return np.fromiter(map(xxh32_intdigest, map(str.encode, item_ids)), np.uint32)


def served_marks(cursor: str) -> list[int]:
    """A cursor is the `item_mark` of everything served so far, so pages never repeat an item."""
    try:
        marks = np.frombuffer(base64.b64decode(cursor + "==", b"-_"), "<u4")
    except (binascii.Error, ValueError):
        raise QueryError("cursor must be the `next` of an earlier page") from None
    if not 0 < len(marks) <= MAX_PAGED_ITEMS:
        raise QueryError(f"cursor must cover 1 to {MAX_PAGED_ITEMS} items, the limit of paging")
    served: list[int] = marks.tolist()
    return served


def next_cursor(served: list[int], page: list[str]) -> str | None:
    if len(served) + len(page) > MAX_PAGED_ITEMS:
        return None
    new = map(xxh32_intdigest, map(str.encode, page))
    marks = struct.pack(f"<{len(served) + len(page)}I", *served, *new)
    return binascii.b2a_base64(marks).translate(_URL_SAFE, b"=\n").decode()
