"""`shown` events, a column at a time, since they may be most of a topic.

Their users and times are checked along with the interactions', and the rest is checked here.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

from freshrec.arrays import Doubles
from freshrec.events import fields
from freshrec.events.batch import Batch, OpRow, Rejected, Shown
from freshrec.events.fields import InvalidEventError

OP = "shown"
FIELDS = ("shelf", "variant", "experiment", "items", "id")


def taken(columns: Mapping[str, list[Any] | None], rows: list[int]) -> list[tuple[Any, ...]]:
    """The `FIELDS` of each of these rows."""
    wanted = map(columns.get, FIELDS)
    picked = (map(each.__getitem__, rows) if each else repeat(None, len(rows)) for each in wanted)
    return list(zip(*picked, strict=True))


def with_shown(
    batch: Batch, rows: list[int], given: list[tuple[Any, ...]], arrivals: Doubles
) -> Batch:
    """With a `Shown` in each of these rows that holds a valid interaction. Writes to the batch."""
    ops, faults = dict(batch.ops), dict[int, OpRow]()
    for row, (shelf, variant, experiment, items, event_id) in zip(rows, given, strict=True):
        batch.items[row] = ""
        if row in ops:
            continue
        try:
            try:
                shelf, variant, experiment = _names(shelf, variant, experiment)
            except TypeError:  # a list or an object, which no cache holds
                _names.__wrapped__(shelf, variant, experiment)
            op = ops[row] = Shown(shelf, variant, fields.shown_items(items, "items"), experiment)
            if event_id is not None:  # a page may give all its lists one id
                batch.keys[row] = fields.event_key(event_id, batch.users[row], repr(op[:3]))
        except InvalidEventError as error:
            faults[row] = "", "", Rejected(error.reason, str(error)), arrivals[row], 0
    batch.weights[rows] = 0
    in_order = not (faults or batch.ops)
    batch = replace(batch, ops=ops)
    return batch if in_order else batch.with_ops(faults)


@lru_cache(maxsize=1024, typed=True)
def _names(*given: Any) -> list[str]:
    names = list(map(fields.shelf_name, given, FIELDS))
    if names[1] and not names[0]:
        raise InvalidEventError("missing_field", "shelf is missing, which a variant belongs to")
    return names
