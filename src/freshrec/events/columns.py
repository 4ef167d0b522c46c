"""Check interactions, a column at a time. Every message and every Python call comes through here.

The rules are in `fields`. Here, values that plainly pass are let through, and it decides the rest.
"""

from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np

from freshrec.arrays import Doubles, Flags, Hashes
from freshrec.events import fields
from freshrec.events.batch import Batch, Op, Rejected, TypeCodes
from freshrec.events.fields import InvalidEventError
from freshrec.settings.events import EventSettings

Faults = dict[int, Rejected]
"""The first fault of each bad row."""

_NUMBERS_OR_NONE = {float, int, type(None)}
_ALL_BUT_DIGITS = bytes(set(range(256)) - set(b"123456789\n"))


class Columns:
    def __init__(self, settings: EventSettings) -> None:
        self._codes, self._weights = settings.type_codes, np.array(settings.type_weights)
        self._bounds = fields.rating_bounds(settings.rating_scale)

    def batch(
        self, users: Any, items: Any, ratings: Any, times: Any, types: Any, ids: Any, arrivals: Any
    ) -> Batch:
        """Each column is a sequence, an array, or one value for all rows. Raises at a bad row."""
        given = users, items, ratings, times, types, ids
        lengths = set(map(len, filter(_is_column, given)))
        if len(lengths) > 1:
            raise ValueError(f"the columns differ in length: {sorted(lengths)}")
        arrived = np.full(lengths.pop() if lengths else 1, arrivals, np.float64)
        batch = self.checked(given, arrived)
        _raise_first(batch.ops)
        return batch

    def checked(self, columns: Iterable[Any], arrivals: Doubles) -> Batch:
        """From a column for each of `schema.INTERACTION_FIELDS`. A bad row becomes `Rejected`."""
        users, items, ratings, times, types, ids = columns
        rows = len(arrivals)
        faults: Faults = {}
        seconds = _times(times, arrivals, faults)
        user_ids, item_ids = _user_ids(users, rows, faults), _ids(items, "item", rows, faults)
        codes = self._type_codes(types, rows, faults)
        weights = self._weights[codes]
        stars = self._ratings(ratings, weights == 0, faults)
        keys = _keys(ids, user_ids, item_ids, faults)
        batch = Batch(user_ids, item_ids, stars, weights, seconds, keys, types=codes)
        if not faults:
            return batch
        return batch.with_ops({row: ("", "", op, arrivals[row], 0) for row, op in faults.items()})

    def _ratings(self, column: Any, weightless: Flags, faults: Faults) -> Doubles:
        low, high = self._bounds
        ratings, given = _numbers(column, len(weightless))
        ratings[weightless] = np.nan
        doubtful = (ratings < low) | (ratings > high)
        return _settled(
            ratings, given, doubtful, lambda value, _: fields.rating_value(value, low, high), faults
        )

    def _type_codes(self, column: Any, rows: int, faults: Faults) -> TypeCodes:
        if column is None:
            return np.zeros(rows, np.int32)
        names = _values(column, rows)
        code = partial(fields.type_code, codes=self._codes)
        if set(map(type, names)) == {str}:
            unknown: Faults = {}
            distinct = set(names)
            codes = dict(zip(distinct, _each(code, unknown, 0, distinct), strict=True))
            if not unknown:
                return np.fromiter(map(codes.__getitem__, names), np.int32, rows)
        return np.array(_each(code, faults, 0, map(_plain, names)), np.int32)


def text_ids(column: Any, field: str) -> list[str]:
    """One id or several, as text. Raises at a bad one."""
    faults: Faults = {}
    ids = _ids(column, field, 1, faults)
    _raise_first(faults)
    return ids


def _raise_first(faults: Faults | dict[int, Op]) -> None:
    for row, fault in faults.items():
        if isinstance(fault, Rejected):
            raise InvalidEventError(fault.reason, f"row {row}: {fault.detail}")


def _times(column: Any, arrivals: Doubles, faults: Faults) -> Doubles:
    if column is None:
        return arrivals.copy()
    times, given = _numbers(column, len(arrivals))
    doubtful = (times < fields.USUAL_SECONDS) | (times > arrivals)
    if np.count_nonzero(doubtful):
        doubtful = fields.may_be_packed_date(times) | (times < 0)
        times = _in_seconds(times)
        doubtful |= times > arrivals
    np.copyto(times, arrivals, where=np.isnan(times))
    return _settled(
        times, given, doubtful, lambda value, row: fields.event_time(value, arrivals[row]), faults
    )


def _in_seconds(times: Doubles) -> Doubles:
    """Convert the times in smaller units that a float holds exactly. The others stay doubtful."""
    divisors = np.ones(len(times))
    for least, divisor in fields.TIME_UNITS:
        divisors[(times >= least) & (times < 2**53)] = divisor
    return times / divisors


def _keys(column: Any, user_ids: list[str], item_ids: list[str], faults: Faults) -> Hashes:
    if column is None:
        return np.zeros(len(user_ids), np.uint64)
    ids = _values(column, len(user_ids))
    if (keys := fields.plain_event_keys(ids, user_ids, item_ids)) is not None:
        return keys
    own = map(_plain, ids)
    return np.array(_each(fields.event_key, faults, 0, own, user_ids, item_ids), np.uint64)


def _user_ids(column: Any, rows: int, faults: Faults) -> list[str]:
    ids = _values(column, rows)
    if not (lines := fields.id_lines(ids)):
        ids = _ids(ids, "user", rows, faults)
        lines = "\n".join(["", *ids]).encode()
    # No placeholder has a digit from 1 to 9, and most ids have one.
    has_digits = b"\n\n" not in lines.translate(None, _ALL_BUT_DIGITS) + b"\n"
    if has_digits or fields.PLACEHOLDERS.isdisjoint(map(str.strip, map(str.lower, ids))):
        return ids
    return _each(fields.user_id, faults, "", ids)


def _ids(column: Any, field: str, rows: int, faults: Faults) -> list[str]:
    values = _values(column, rows)
    if fields.id_lines(values):
        return values
    if set(map(type, values)) == {int}:
        return list(map(str, values))
    return _each(lambda value: fields.text_id(_plain(value), field), faults, "", values)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _values(column: Any, rows: int) -> list[Any]:
    if type(column) is list:
        return column
    if not _is_column(column):
        return [column] * rows
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _plain(value: Any) -> Any:
    """Scalars as JSON would have them, and NaN, which is how arrays say "missing", as None."""
    if type(value) is str:
        return value
    if type(value) in (date, UUID):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite():  # as databases give every number
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]")
    value = value.item() if isinstance(value, np.generic) else value
    is_pandas_na = type(value).__name__ == "NAType"  # which refuses to be compared
    return None if is_pandas_na or value != value else value


def _numbers(column: Any, rows: int) -> tuple[Doubles, Any]:
    """The column as numbers, NaN where one is missing, and the column as given, by position.

    Any other value becomes infinite, which is outside every range.
    """
    if hasattr(column, "dtype") and _is_column(column):
        column = np.asarray(column)
        if column.dtype.kind == "M":
            column = (column - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if column.dtype.kind in "fiu":
            return column.astype(np.float64), column
    numbers = values = _values(column, rows)
    if not _NUMBERS_OR_NONE.issuperset(map(type, values)):
        numbers = [value if type(value) in _NUMBERS_OR_NONE else np.inf for value in values]
    return np.array(numbers, np.float64), values


def _settled(
    numbers: Doubles,
    given: Any,
    doubtful: Any,
    convert: Callable[[Any, int], float],
    faults: Faults,
) -> Doubles:
    """`numbers`, with each doubtful row decided by the rule for one value."""
    for row in doubtful.nonzero()[0].tolist():
        try:
            numbers[row] = convert(_plain(given[row]), row)
        except InvalidEventError as error:
            faults.setdefault(row, Rejected(error.reason, str(error)))
    return numbers


def _each(
    convert: Callable[..., Any], faults: Faults, filler: Any, *columns: Iterable[Any]
) -> list[Any]:
    """The result for each row, and `filler` for one that has a fault."""
    converted: list[Any] = []
    results = map(convert, *columns)
    while True:
        try:
            converted.extend(results)  # keeps what came before an error, and goes on after it
            return converted
        except InvalidEventError as error:
            faults.setdefault(len(converted), Rejected(error.reason, str(error)))
            converted.append(filler)
