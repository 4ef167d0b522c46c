"""The public JSON documents in Redis."""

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


def recommendations(items: orjson.Fragment, as_of: float, wall_time: float) -> bytes:
    """`items`, here and below, is the JSON of a `Listed`."""
    return orjson.dumps({"items": items, "as_of": as_of, "published_at": wall_time})


def neighbours(
    items: orjson.Fragment, count: int, pairs: orjson.Fragment, as_of: float, wall_time: float
) -> bytes:
    return orjson.dumps(
        {"items": items, "count": count, "pairs": pairs, "as_of": as_of, "published_at": wall_time}
    )


def without_times(document: bytes) -> bytes:
    """What tells whether a document has changed."""
    return document[: document.rindex(b',"as_of"')]


def read_neighbours(data: bytes) -> Neighbours:
    fields: dict[str, Any] = orjson.loads(data)
    return Neighbours(**fields)
