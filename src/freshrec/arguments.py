"""Check the arguments of `Recommender`'s methods, and turn them into what the engine takes.

Columns of pandas, polars and Arrow are known by their methods, so none of those is imported.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from freshrec.events.batch import Rejected
from freshrec.events.columns import text_ids
from freshrec.events.decoder import parse
from freshrec.ranking.query import METHODS, Method, Query, with_rules

_PLAIN = frozenset({list, tuple, str, int, float, type(None)})
_LISTERS = "to_pylist", "to_list", "tolist"


def id_column(column: Any, field: str) -> Any:
    """Ids or types as Python's own values. NumPy would make floats of integers beside a null."""
    if type(column) in _PLAIN:
        return column
    if not _is_series(column):
        return _scalar(column)
    values = next(getattr(column, name) for name in _LISTERS if hasattr(column, name))()
    floats = _array(column) if values and type(values[0]) is float else None
    if floats is None or floats.dtype.kind != "f":
        return values
    # A dataframe makes floats of integers where one is missing, and keeps them so afterwards.
    exact = 2 ** (np.finfo(floats.dtype).nmant + 1)
    if len(rounded := np.flatnonzero(np.abs(floats) >= exact)):
        raise ValueError(
            f"row {rounded[0]}: {field} is a {floats.dtype} too large to hold an integer exactly; "
            "load that column as text or as integers"
        )
    return floats.astype(np.int64).tolist() if np.all(floats % 1 == 0) else values


def number_column(column: Any) -> Any:
    """Ratings or times as a NumPy array. Times with a zone become UTC."""
    if type(column) in _PLAIN:
        return column
    return _array(column) if _is_series(column) else _scalar(column)


def _array(column: Any) -> np.ndarray:
    if getattr(getattr(column, "dtype", None), "tz", None):  # pandas would give an object a time
        column = column.to_numpy("M8[us]")
    elif hasattr(getattr(column, "type", None), "index_type"):
        column = column.cast(column.type.value_type)  # Arrow's chunks would lose their nulls
    return np.asarray(column)


def _is_series(column: Any) -> bool:
    if len(shape := getattr(column, "shape", ())) > 1:
        raise ValueError(f"a column must have one dimension, not the shape {shape}")
    return hasattr(column, "__len__") and any(hasattr(column, name) for name in _LISTERS)


def _scalar(value: Any) -> Any:
    return value.as_py() if hasattr(value, "as_py") else value


def one_id(given: Any, field: str) -> str:
    return text_ids([_scalar(given)], field)[0]


def several(ids: Iterable[Any], field: str) -> list[Any]:
    """A single text is one id, not its letters."""
    ids = id_column(ids, field)
    return [ids] if isinstance(ids, str) else list(ids)


def as_sent(event: Mapping[str, Any]) -> object:
    """The event as a worker would read it. JSON has no infinity, which must not pass as null."""
    if not isinstance(event, Mapping):
        return Rejected("not_an_object", "an event is one mapping")
    spelled = {
        key: str(value) if isinstance(value, float | np.floating) and math.isinf(value) else value
        for key, value in event.items()
    }
    try:
        return parse(orjson.dumps(spelled, default=_as_json, option=orjson.OPT_SERIALIZE_NUMPY))
    except orjson.JSONEncodeError as error:
        return Rejected("bad_json", str(error))


def _as_json(value: Any) -> object:
    """For what orjson does not take, such as pandas' times and sets of tags."""
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, datetime) else list(value)


def query(
    k: int,
    method: Method,
    *,
    tag: Any = None,
    exclude: Any = None,
    recent: Any = None,
    allow_seen: bool | None = None,
    max_per_tag: int | None = None,
    cursor: str | None = None,
    explain: bool = False,
    **rules: Any,
) -> Query:
    """`rules` are those of `with_rules`."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}")
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError("k must be a whole number of 1 or more")
    if max_per_tag is not None and not (
        isinstance(max_per_tag, int | np.integer) and max_per_tag > 0
    ):
        raise ValueError("max_per_tag must be a whole number of 1 or more")
    tags, excluded, visit = (
        () if given is None else tuple(text_ids(id_column(given, name), name))
        for name, given in (("tag", tag), ("exclude", exclude), ("recent", recent))
    )
    asked = Query(
        int(k), method, tags, excluded, visit, allow_seen, max_per_tag, cursor or "", explain
    )
    return with_rules(asked, **rules) if rules else asked
