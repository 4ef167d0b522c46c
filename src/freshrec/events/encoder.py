"""Turn a batch into the keyed JSON messages that `decoder` turns back into it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from freshrec.events import fields, operations
from freshrec.events.batch import Batch
from freshrec.settings.events import EventSettings

_ARRAY_BYTES = 200_000  # well within what brokers take, and what one fetch brings

Message = tuple[bytes, bytes]
"""A key, which is the user or else the item, and one JSON event or an array of them."""

Partitioner = Callable[[Sequence[str]], list[int]]
"""The partition of each key."""


class _Interaction(msgspec.Struct, omit_defaults=True, gc=False):
    user: str
    item: str
    ts: float | datetime
    rating: float | None = None
    type: str | None = None
    id: str | None = None


_json = msgspec.json.Encoder().encode


def encode(
    batch: Batch,
    *,
    ids: Sequence[str | None] | None = None,
    settings: EventSettings | None = None,
    packed_by: Partitioner | None = None,
) -> list[Message]:
    """One message a row or, with `packed_by`, arrays of the rows that share a partition.

    An array has its first row's key. A batch holds only the hash of an event's id and the code of
    its type, so `ids` and `settings` supply the text.
    """
    events, keys = _events(batch, ids, settings or EventSettings()), list(batch.users)
    for row in batch.ops:
        keys[row] = keys[row] or batch.items[row]
    if packed_by is None:
        return list(zip(map(str.encode, keys), map(_json, events), strict=True))

    def arrays(rows: list[int]) -> Iterator[Message]:
        value = _json(list(map(events.__getitem__, rows)))
        if len(rows) > fields.MAX_ARRAY_EVENTS or (len(value) > _ARRAY_BYTES and len(rows) > 1):
            yield from arrays(rows[: len(rows) // 2])
            yield from arrays(rows[len(rows) // 2 :])
        else:
            yield keys[rows[0]].encode(), value

    partitions = np.array(packed_by(keys))
    shares = (np.flatnonzero(partitions == each).tolist() for each in np.unique(partitions))
    return [message for rows in shares for message in arrays(rows)]


def _events(batch: Batch, ids: Sequence[str | None] | None, settings: EventSettings) -> list[Any]:
    times = batch.times.tolist()
    for row in np.flatnonzero(fields.may_be_packed_date(batch.times)).tolist():
        times[row] = datetime.fromtimestamp(times[row], UTC)
    ratings = np.where(np.isnan(batch.ratings), None, batch.ratings).tolist()  # type: ignore[call-overload]
    own_ids = [each or None for each in ids] if ids else repeat(None)
    columns = batch.users, batch.items, times, ratings, _types(batch, settings), own_ids
    events: list[Any] = list(map(_Interaction, *columns))
    for row, op in batch.ops.items():
        named = {field: getattr(events[row], field) for field in ("user", "item", "ts", "id")}
        given = {field: value for field, value in named.items() if value not in ("", None)}
        events[row] = operations.as_json(op) | given
    return events


def _types(batch: Batch, settings: EventSettings) -> Iterator[str | None]:
    """Each row's type. One that has only a weight takes the first type of that weight."""
    codes, untyped = batch.types.copy(), (batch.types == 0) & (batch.weights != 1)
    untyped[list(batch.ops)] = False
    for weight in np.unique(batch.weights[untyped]).tolist():
        if weight not in settings.type_weights:
            raise ValueError(f"no event type has the weight {weight}")
        codes[untyped & (batch.weights == weight)] = settings.type_weights.index(weight)
    return map((None, *settings.type_names[1:]).__getitem__, codes.tolist())
