"""Turn JSON messages into a batch. A bad message becomes a `Rejected` row, never an exception."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from freshrec.events import fields
from freshrec.events.batch import Batch, Forget, ItemUpdate, Merge, Op, Rejected, Retrain, Unrate
from freshrec.events.fields import MAX_ID_LENGTH, MAX_MESSAGE_BYTES, InvalidEventError, text_id
from freshrec.settings.events import EventSettings


class _Keys(NamedTuple):
    """The key under which one shape of message holds each field, or None."""

    user: Any
    item: Any
    rating: Any
    ts: Any
    type: Any
    id: Any
    op: Any


def field_names(keys: Iterable[str]) -> dict[str, str]:
    """For each field that `keys` spell, the key that holds it."""
    spelled = sorted((found, key) for key in keys if (found := fields.field_of(key)))
    return {field: key for (field, _), key in reversed(spelled)}


@lru_cache(maxsize=256)
def _keys_of(shape: tuple[str, ...]) -> _Keys:
    return _Keys(*map(field_names(shape).get, _Keys._fields))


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


class Decoder:
    """Checks events against one deployment's event types and rating scale."""

    def __init__(self, settings: EventSettings) -> None:
        self._weights = settings.weights
        self._bounds = fields.rating_bounds(settings.rating_scale)

    def messages(self, messages: Iterable[bytes | None], arrivals: Iterable[float]) -> Batch:
        """One row a message. `arrivals` are the log's timestamps, in Unix seconds."""
        return self.documents(map(parse, messages), arrivals)

    def documents(self, documents: Iterable[Any], arrivals: Iterable[float]) -> Batch:
        """One row a parsed message. A `Rejected` among them passes through."""
        users: list[str] = []
        items: list[str] = []
        numbers: list[float] = []  # rating, weight and time of each row
        keys: dict[int, int] = {}
        ops: dict[int, Op] = {}
        low, high = self._bounds
        for document, arrival in zip(documents, arrivals, strict=False):
            try:
                if type(document) is not dict:
                    if isinstance(document, Rejected):
                        raise InvalidEventError(*document)
                    raise InvalidEventError("not_an_object", "an event is one JSON object")
                get = document.get
                user, item, rating, ts, kind, event_id, op = _keys_of(tuple(document))
                # Each test below lets the usual value skip the call that would accept it.
                ts = get(ts)
                if not ((type(ts) is int or type(ts) is float) and 0 <= ts <= arrival):
                    ts = fields.event_time(ts, arrival)
                if op and get(op) is not None:
                    user, item, ops[len(users)] = _operation(document)
                    rating, weight = math.nan, 0.0
                else:
                    user, item, rating = get(user), get(item), get(rating)
                    if not (type(user) is str and 0 < len(user) <= MAX_ID_LENGTH):
                        user = text_id(user, "user")
                    if not (type(item) is str and 0 < len(item) <= MAX_ID_LENGTH):
                        item = text_id(item, "item")
                    if not (type(rating) is float and low <= rating <= high):
                        rating = fields.rating_value(rating, low, high)
                    weight = fields.event_weight(get(kind), self._weights) if kind else 1.0
                    if event_id:
                        keys[len(users)] = fields.event_key(get(event_id), user, item)
            except InvalidEventError as error:
                ops[len(users)] = Rejected(error.reason, str(error))
                user, item, rating, weight, ts = "", "", math.nan, 0.0, arrival
            users.append(user)
            items.append(item)
            numbers += rating, weight, ts
        ratings, weights, times = np.array(numbers, np.float64).reshape(-1, 3).T.copy()
        key_column = np.zeros(len(users), np.uint64)
        if keys:
            key_column[list(keys)] = np.fromiter(keys.values(), np.uint64, len(keys))
        return Batch(users, items, ratings, weights, times, key_column, ops)


def _operation(document: Mapping[str, Any]) -> tuple[str, str, Op]:
    """The user, the item and the operation of a message with an `op`."""
    given = {field: document[key] for field, key in field_names(document).items()}

    def needed(field: str) -> str:
        return text_id(given.get(field), field)

    match str(given["op"]).casefold():
        case "item":
            return "", needed("item"), _item_update(given)
        case "unrate":
            return needed("user"), needed("item"), Unrate()
        case "merge":
            return needed("user"), "", Merge(needed("into"))
        case "forget":
            return needed("user"), "", Forget()
        case "retrain":
            return "", "", Retrain()
    raise InvalidEventError("unknown_op", "op must be item, unrate, merge, forget or retrain")


def _item_update(given: Mapping[str, Any]) -> ItemUpdate:
    """The fields that an `item` event names. A null clears its field."""
    update: dict[str, Any] = {}
    if "title" in given:
        title = "" if given["title"] is None else given["title"]
        if type(title) not in (str, int) or len(str(title)) > fields.MAX_TITLE_LENGTH:
            limit = fields.MAX_TITLE_LENGTH
            raise InvalidEventError("bad_field", f"title must be text of up to {limit} characters")
        update["title"] = str(title)
    if "tags" in given:
        tags = given["tags"] or []
        tags = [tags] if isinstance(tags, str) else tags
        if not isinstance(tags, list | tuple) or len(tags) > fields.MAX_TAGS:
            raise InvalidEventError("bad_field", f"tags must be a list of up to {fields.MAX_TAGS}")
        update["tags"] = tuple(dict.fromkeys(text_id(tag, "a tag") for tag in tags))
    if "hidden" in given:
        if given["hidden"] not in (True, False, None):
            raise InvalidEventError("bad_field", "hidden must be true or false")
        update["hidden"] = bool(given["hidden"])
    if "expires_at" in given:
        when = given["expires_at"]
        update["expires_at"] = math.inf if when is None else fields.unix_seconds(when, "expires_at")
    if given.get("created_at") is not None:
        update["created_at"] = fields.unix_seconds(given["created_at"], "created_at")
    return ItemUpdate(**update)
