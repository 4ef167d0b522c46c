"""Turn a caller's columns into a batch, by the rules for messages but a column at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from freshrec.arrays import Doubles
from freshrec.events import fields
from freshrec.events.batch import Batch
from freshrec.events.fields import InvalidEventError
from freshrec.settings.events import EventSettings


class Columns:
    def __init__(self, settings: EventSettings) -> None:
        self._weights = settings.weights
        self._bounds = fields.rating_bounds(settings.rating_scale)

    def batch(
        self, users: Any, items: Any, ratings: Any, times: Any, types: Any, ids: Any, arrival: float
    ) -> Batch:
        """Each column is a sequence, an array, or one value for all rows. Raises at a bad row."""
        columns = (users, items, ratings, times, types, ids)
        lengths = {len(column) for column in columns if _is_column(column)}
        if len(lengths) > 1:
            raise ValueError(f"the columns differ in length: {sorted(lengths)}")
        rows = lengths.pop() if lengths else 1
        low, high = self._bounds
        user_ids, item_ids = text_ids(users, "user", rows), text_ids(items, "item", rows)
        keys = np.zeros(rows, np.uint64)
        if ids is not None:
            events = zip(_values(ids, rows), user_ids, item_ids, strict=True)
            keys[:] = _each(lambda event: fields.event_key(*event), events)
        return Batch(
            user_ids,
            item_ids,
            _numbers(ratings, rows, low, high, lambda value: fields.rating_value(value, low, high)),
            _numbers(types, rows, 1, 0, lambda value: fields.event_weight(value, self._weights)),
            _numbers(times, rows, 0, arrival, lambda value: fields.event_time(value, arrival)),
            keys,
        )


def text_ids(column: Any, field: str, rows: int = 1) -> list[str]:
    values = _values(column, rows)
    try:
        "".join(values).encode()
        if all(values) and max(map(len, values), default=0) <= fields.MAX_ID_LENGTH:
            return values
    except TypeError:
        if set(map(type, values)) == {int}:
            return list(map(str, values))
    return _each(lambda value: fields.text_id(_plain(value), field), values)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _values(column: Any, rows: int) -> list[Any]:
    if not _is_column(column):
        return [column] * rows
    if hasattr(column, "tolist"):
        return list(column.tolist())
    return column if type(column) is list else list(column)


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's, and NaN, which is how arrays say "missing", as None."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]")
    value = value.item() if isinstance(value, np.generic) else value
    return None if value != value else value


def _numbers(
    column: Any, rows: int, low: float, high: float, convert: Callable[[Any], float]
) -> Doubles:
    """Numbers from `low` to `high` stand as they are. Everything else goes through `convert`."""
    if not _is_column(column):
        return np.full(rows, convert(_plain(column)))
    array = np.asarray(column)
    if array.dtype.kind == "M":
        array = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if array.dtype.kind not in "fiu":
        return np.array(_each(lambda value: convert(_plain(value)), column), np.float64)
    numbers = array.astype(np.float64)
    others = np.flatnonzero(~((numbers >= low) & (numbers <= high)))
    if len(others):
        values = array[others].tolist()
        numbers[others] = _each(lambda value: convert(_plain(value)), values, others.tolist())
    return numbers


def _each(
    convert: Callable[[Any], Any], values: Iterable[Any], rows: list[int] | None = None
) -> list[Any]:
    converted: list[Any] = []
    try:
        converted.extend(map(convert, values))
    except InvalidEventError as error:
        row = rows[len(converted)] if rows else len(converted)
        raise InvalidEventError(error.reason, f"row {row}: {error}") from None
    return converted
