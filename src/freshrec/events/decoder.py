"""Turn JSON messages into a batch. A bad message becomes a `Rejected` row, never an exception."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
import orjson

from freshrec.arrays import Doubles
from freshrec.events import fields, operations, schema
from freshrec.events.batch import Batch, OpRow, Rejected
from freshrec.events.columns import Columns
from freshrec.events.fields import MAX_MESSAGE_BYTES, InvalidEventError
from freshrec.events.schema import field_names as field_names
from freshrec.events.shapes import Shape, shape_of
from freshrec.settings.events import EventSettings

_LEAST_FOR_SHAPE = 24  # messages; fewer do not repay making a `Shape`


def parse(message: bytes | None) -> object:
    """The JSON value in a message, or the `Rejected` that says why there is none."""
    if not message:
        return Rejected("empty", "the message has no value")
    if len(message) > MAX_MESSAGE_BYTES:
        return Rejected("too_large", f"the message is over the limit of {MAX_MESSAGE_BYTES} bytes")
    try:
        return orjson.loads(message)
    except orjson.JSONDecodeError as error:
        return Rejected("bad_json", error.msg)


def ignored_keys(documents: Sequence[dict[str, Any]], batch: Batch) -> list[str]:
    """The keys that meant nothing in these valid events, which were decoded as `batch`."""
    ops: list[str | None] = [None] * len(batch)
    for row in batch.ops:
        ops[row] = schema.by_field(documents[row])["op"].casefold()
    ignored: set[str] = set()
    shapes = set(zip(map(tuple, documents), ops, (batch.weights == 0).tolist(), strict=True))
    for keys, op, weightless in shapes:
        read = schema.fields_read(op) - ({"rating"} if weightless else set())
        ignored |= set(keys) - {key for field, key in field_names(keys).items() if field in read}
    return sorted(ignored)


class Decoder:
    """Checks events against one deployment's event types and rating scale.

    All messages are read into columns, which `Columns` checks. Operations then take their rows.
    """

    def __init__(self, settings: EventSettings) -> None:
        self.settings, self._columns = settings, Columns(settings)
        self._shape: Shape | None = None  # of the last run, which the next one mostly shares

    def messages(
        self, messages: Iterable[bytes | None], arrivals: Iterable[float], *, rebuilds: bool = False
    ) -> Batch:
        """One row a message. `arrivals` are the log's timestamps, in Unix seconds.

        A rebuild order is rejected unless `rebuilds`, which is for the worker's own topic.
        """
        values: list[Any] = list(messages)
        documents: Iterable[object] = map(parse, values)
        arrived = np.fromiter(arrivals, np.float64, len(values))
        with suppress(TypeError, orjson.JSONDecodeError):  # all at once, unless one is bad
            if max(map(len, values), default=0) <= MAX_MESSAGE_BYTES:
                if self._shape and (columns := self._shape.columns(values)):
                    return self._columns.checked(columns, arrived)
                documents = list(map(orjson.loads, values))
        return self._batch(list(documents), arrived, rebuilds)

    def documents(self, documents: Iterable[Any], arrivals: Iterable[float]) -> Batch:
        """One row a parsed message. A `Rejected` among them passes through."""
        documents = list(documents)
        return self._batch(documents, np.fromiter(arrivals, np.float64, len(documents)), False)

    def _batch(self, documents: list[Any], arrivals: Doubles, rebuilds: bool) -> Batch:
        objects = [each if type(each) is dict else {"op": True} for each in documents]
        present = frozenset().union(*objects)
        keys = field_names(present)
        one_spelling = len(keys) == sum(map(bool, map(schema.field_of, present)))
        wanted = tuple(map(keys.get, schema.INTERACTION_FIELDS))
        if len(objects) >= _LEAST_FOR_SHAPE:
            self._shape = shape_of(present, wanted) if one_spelling and "op" not in keys else None
        if not one_spelling:
            objects, keys = list(map(schema.by_field, objects)), {field: field for field in keys}

        def column(field: str) -> Any:
            return list(map(dict.get, objects, repeat(keys[field]))) if field in keys else None

        columns = list(map(column, schema.INTERACTION_FIELDS))
        ops = {
            row: _operation(documents[row], float(arrivals[row]), rebuilds)
            for row, op in enumerate(column("op") or ())
            if op is not None
        }
        if ops:  # their rows get a valid interaction, as a fault would slow the others down
            columns[:2] = [ids or [None] * len(objects) for ids in columns[:2]]
            for values, valid in zip(columns, ("1", "1", None, None, None, None), strict=True):
                for row in ops if values else ():
                    values[row] = valid
        batch = self._columns.checked(columns, arrivals)
        return batch.with_ops(ops) if ops else batch


def _operation(document: object, arrival: float, rebuilds: bool) -> OpRow:
    if not isinstance(document, dict):
        other = Rejected("not_an_object", "an event is one JSON object")
        return "", "", document if isinstance(document, Rejected) else other, arrival, 0
    try:
        given = schema.by_field(document)
        time = fields.event_time(given.get("ts"), arrival)
        if rebuilds and given["op"] == "rebuild":
            return "", "", operations.rebuild_order(document, arrival), arrival, 0
        user, item, op, key = operations.from_json(given)
    except InvalidEventError as error:
        return "", "", Rejected(error.reason, str(error)), arrival, 0
    return user, item, op, time, key
