"""The public JSON documents in Redis."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson


@dataclass(frozen=True)
class Neighbours:
    """A `similar` or `similar-users` document."""

    items: list[tuple[str, float]]  # each neighbour's id and W
    count: int  # N
    pairs: list[float]  # C
    as_of: float
    published_at: float


def recommendations(items: Iterable[tuple[str, float]], as_of: float, wall_time: float) -> bytes:
    return orjson.dumps({"items": list(items), "as_of": as_of, "published_at": wall_time})


def neighbours(document: Neighbours) -> bytes:
    return orjson.dumps(document)


def read_neighbours(data: bytes) -> Neighbours:
    fields: dict[str, Any] = orjson.loads(data)
    return Neighbours(**fields)
