"""The messages that have an `op`: read from JSON, but for `shown`, and written as JSON."""

from collections.abc import Mapping
from typing import Any

from freshrec.events import fields
from freshrec.events.batch import Forget, Merge, Op, Rebuild, Rejected, Retrain, Shown, Unrate
from freshrec.events.fields import InvalidEventError
from freshrec.events.schema import ITEM_FIELDS, OPERATIONS, ItemUpdate

_ALWAYS_IN_KEY = 5  # so many item fields; later ones only where set, as stored keys must hold


def from_json(given: Mapping[str, Any]) -> tuple[str, str, Op, int]:
    """From `schema.by_field`: the user, the item, the operation and its `fields.event_key`."""
    name = given["op"].casefold() if isinstance(given["op"], str) else ""
    if name not in OPERATIONS:
        raise InvalidEventError("unknown_op", f"op must be one of {', '.join(OPERATIONS)}")
    # A placeholder such as "null" may be a stored user, whom `unrate` and `forget` must reach.
    read_id = fields.user_id if name == "merge" else fields.text_id
    ids = {field: read_id(given.get(field), field) for field in OPERATIONS[name]}
    user, item = ids.get("user", ""), ids.get("item", "")
    event_id = "" if given.get("id") in (None, "") else given["id"]
    imported = isinstance(event_id, str) and event_id.startswith(fields.FILE_ID_PREFIX)
    op: Op
    match name:
        case "item":
            op = _item_update(given)
        case "unrate":
            op = Unrate(fields.flag(given.get("if_single") or False, "if_single"))
        case "merge":
            op = Merge(ids["into"])
        case "forget":
            op = Forget(imported)
        case _:
            op = Retrain()
    if imported:
        return user, item, op, fields.event_key(event_id, user, item)
    return user, item, op, _live_key(op, event_id, user, item, given.get("ts"))


def rebuild_order(document: Mapping[str, Any], arrival: float) -> Rebuild:
    """What `freshrec rebuild` wrote. Its range ends at its arrival, at the latest."""
    match document:
        case {
            "id": str(name),
            "start": int() | float() as start,
            "end": int() | float() as end,
            "undo": bool(undo),
        } if len(name) <= 64 and start < min(end, arrival):
            return Rebuild(name, start, min(end, arrival), undo)
    raise InvalidEventError("unknown_op", "a rebuild is ordered with `freshrec rebuild`")


def as_json(op: Op) -> dict[str, Any]:
    """The message of an operation, but for its user, item, time and id."""
    match op:
        case Rejected():
            raise ValueError("a rejected row has no message")
        case ItemUpdate():
            # orjson writes infinity, which clears `expires_at`, as null.
            return {"op": "item"} | {k: v for k, v in op._asdict().items() if v is not None}
        case Shown():
            return {"op": "shown"} | {k: v for k, v in op._asdict().items() if v != ""}
        case Rebuild():
            return {"op": "rebuild", **op._asdict()}
        case Unrate(if_single=True):
            return {"op": "unrate", "if_single": True}
        case Merge(into):
            return {"op": "merge", "into": into}
    return {"op": type(op).__name__.lower()}


def _item_update(given: Mapping[str, Any]) -> ItemUpdate:
    """The fields that an `item` event names. A null clears its field."""
    update = {
        name: field.cleared if given[name] is None else field.parse(given[name], name)
        for name, field in ITEM_FIELDS.items()
        if name in given
    }
    if given.get("file_time") is not None:
        update["file_time"] = fields.unix_seconds(given["file_time"], "file_time")
    return ItemUpdate(**update)


def _live_key(op: Op, event_id: object, user: str, item: str, ts: object) -> int:
    """Only an exact copy is a repeat. An erasure never is, nor a record keyed by its item."""
    if event_id == "" or isinstance(op, Forget) or fields.text_id(event_id, "id") == item:
        return 0
    if isinstance(op, ItemUpdate):
        later = list(op._asdict().items())[_ALWAYS_IN_KEY:]
        details = [*op[:_ALWAYS_IN_KEY], *(pair for pair in later if pair[1] is not None)]
    else:
        details = [value for value in vars(op).values() if value is not False]
    return fields.event_key(event_id, user, repr((item, ts, *details)))
