"""The public JSON documents in Redis."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson

Listed = list[tuple[str, float]]


@dataclass(frozen=True)
class Neighbours:
    """A `similar` or `similar-users` document."""

    items: Listed  # each neighbour's id and W
    count: int  # N
    pairs: list[float]  # C
    as_of: float
    published_at: float


def recommendations(lists: Iterable[bytes], as_of: float, wall_time: float) -> list[bytes]:
    """A document for each of `lists`, which here and below are the JSON of a `Listed`."""
    return list(map(_form(b'"items":%b', as_of, wall_time).__mod__, lists))


def neighbours(
    fields: Iterable[tuple[bytes, int, bytes]], as_of: float, wall_time: float
) -> list[bytes]:
    """A document for each list, count and JSON of `pairs`."""
    return list(map(_form(b'"items":%b,"count":%d,"pairs":%b', as_of, wall_time).__mod__, fields))


def _form(fields: bytes, as_of: float, wall_time: float) -> bytes:
    times = orjson.dumps({"as_of": as_of, "published_at": round(wall_time, 3)})
    return b"{%b,%b" % (fields, times[1:])


def without_times(document: bytes) -> bytes:
    """What tells whether a document has changed."""
    return document[: document.rindex(b',"as_of"')]


def read_neighbours(data: bytes) -> Neighbours:
    fields: dict[str, Any] = orjson.loads(data)
    return Neighbours(**fields)
