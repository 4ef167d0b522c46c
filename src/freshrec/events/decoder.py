"""Turn JSON messages into a batch. A bad message becomes a `Rejected` row, never an exception."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike

from freshrec.arrays import Doubles
from freshrec.events import fields, operations, schema, shown, transfers
from freshrec.events.batch import Batch, OpRow, Rejected, Shown
from freshrec.events.columns import Columns
from freshrec.events.fields import MAX_ARRAY_EVENTS, MAX_MESSAGE_BYTES, InvalidEventError
from freshrec.events.schema import field_names as field_names
from freshrec.events.shapes import Shape, shape_of
from freshrec.settings.events import EventSettings

_COLUMNS = (*schema.INTERACTION_FIELDS, "op", *schema.SHOWN_FIELDS)
_INTERACTION = len(schema.INTERACTION_FIELDS)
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
        self, messages: Iterable[bytes | None], arrivals: ArrayLike, *, rebuilds: bool = False
    ) -> Batch:
        """One row a message. `arrivals` are the log's timestamps, in Unix seconds.

        Rebuild orders and transfers are rejected unless `rebuilds`, for the worker's own topic.
        """
        values: list[Any] = list(messages)
        documents: Iterable[object] = map(parse, values)
        arrived = np.full(len(values), arrivals, np.float64)
        with suppress(TypeError, orjson.JSONDecodeError):  # all at once, unless one is bad
            if max(map(len, values), default=0) <= MAX_MESSAGE_BYTES:
                if self._shape and (columns := self._shape.of_objects(values)):
                    return self._checked(columns, lambda row: parse(values[row]), arrived, rebuilds)
                documents = list(map(orjson.loads, values))
        return self._batch(list(documents), arrived, rebuilds)

    def arrays(self, messages: list[Any], arrivals: Doubles) -> tuple[Batch, list[int]] | None:
        """A row for each element of these arrays, and how many each has, in one pass.

        None unless all are valid events of the last shape. `messages` then tells which are not.
        """
        if not (self._shape and all(messages)) or max(map(len, messages)) > MAX_MESSAGE_BYTES:
            return None
        if not (found := self._shape.of_arrays(messages)) or max(found[1]) > MAX_ARRAY_EVENTS:
            return None
        columns, counts = found
        # Any operation but `shown` gets no document, and so is rejected here.
        batch = self._checked(columns, lambda _: None, arrivals.repeat(counts), False)
        return None if Rejected in map(type, batch.ops.values()) else (batch, counts)

    def documents(self, documents: Iterable[Any], arrivals: Iterable[float]) -> Batch:
        """One row a parsed message. A `Rejected` among them passes through."""
        documents = list(documents)
        return self._batch(documents, np.fromiter(arrivals, np.float64, len(documents)), False)

    def _batch(self, documents: list[Any], arrivals: Doubles, rebuilds: bool) -> Batch:
        objects = [each if type(each) is dict else {"op": True} for each in documents]
        present = frozenset().union(*objects)
        keys = field_names(present)
        one_spelling = len(keys) == sum(map(bool, map(schema.field_of, present)))
        wanted = tuple(map(keys.get, _COLUMNS))
        if not one_spelling:
            objects, keys = list(map(schema.by_field, objects)), {field: field for field in keys}

        def column(field: str) -> Any:
            return list(map(dict.get, objects, repeat(keys[field]))) if field in keys else None

        batch = self._checked(
            list(map(column, _COLUMNS)), documents.__getitem__, arrivals, rebuilds
        )
        if len(objects) >= _LEAST_FOR_SHAPE:
            flat = one_spelling and set(map(type, batch.ops.values())) <= {Shown, Rejected}
            listed = keys.get("items") if "op" in keys else None
            self._shape = shape_of(present, wanted, listed) if flat else None
        return batch

    def _checked(
        self,
        values: list[Any],
        document: Callable[[int], object],
        arrivals: Doubles,
        rebuilds: bool,
    ) -> Batch:
        """From a list, or None, for each of `_COLUMNS`. Other operations are read as documents."""
        columns, interactions = dict(zip(_COLUMNS, values, strict=True)), values[:_INTERACTION]
        ops, shown_rows = {}, []
        for row, op in enumerate(columns["op"] or ()):
            if op == shown.OP or (type(op) is str and op.casefold() == shown.OP):
                shown_rows.append(row)
            elif op is not None:
                ops[row] = _operation(document(row), float(arrivals[row]), rebuilds)
        if not (ops or shown_rows):
            return self._columns.checked(interactions, arrivals)
        given = shown.taken(columns, shown_rows)
        # These rows get a valid interaction, as a fault would slow the others down.
        interactions[:2] = [ids or [None] * len(arrivals) for ids in interactions[:2]]
        for field, column in zip(_COLUMNS, interactions, strict=False):
            rows = ops if field in ("user", "ts") else chain(ops, shown_rows)
            valid = "1" if field in ("user", "item") else None
            for row in rows if column else ():
                column[row] = valid
        batch = self._columns.checked(interactions, arrivals)
        batch = shown.with_shown(batch, shown_rows, given, arrivals) if shown_rows else batch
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
        if rebuilds and given["op"] in transfers.OPS:
            return "", "", transfers.from_json(document), arrival, 0
        user, item, op, key = operations.from_json(given)
    except InvalidEventError as error:
        return "", "", Rejected(error.reason, str(error)), arrival, 0
    return user, item, op, time, key
