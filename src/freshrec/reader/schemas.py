"""The JSON Schemas of the API's parameters, bodies and answers."""

from typing import Any

from freshrec.events.fields import MAX_ID_LENGTH, MAX_TAGS, MAX_TITLE_LENGTH, REASONS
from freshrec.ranking.query import (
    MAX_EXCLUDED,
    MAX_FILTER_TAGS,
    MAX_K,
    MAX_PAGED_ITEMS,
    MAX_RANKED,
    MAX_RECENT,
    METHODS,
    Query,
)
from freshrec.reader.limits import MAX_EVENTS

Schema = dict[str, Any]


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _value(kinds: str, description: str = "", **more: Any) -> Schema:
    kind = kinds.split() if " " in kinds else kinds
    return {"type": kind, **({"description": description} if description else {}), **more}


def _array(items: Schema, description: str = "", **more: Any) -> Schema:
    return _value("array", description, items=items, **more)


def _object(always: Schema, sometimes: Schema | None = None, **more: Any) -> Schema:
    return _value("object", properties=always | (sometimes or {}), required=list(always), **more)


_TEXT, _NUMBER, _WHOLE, _FLAG = map(_value, ("string", "number", "integer", "boolean"))
_ID = _value("string", minLength=1, maxLength=MAX_ID_LENGTH)
_SENT_ID = _ID | _value("string integer", 'The integer 42 is the id "42".')
_TIME = _value("number string", "Unix time in s, ms, µs or ns, or ISO 8601.")
_COUNT = _value("integer", minimum=1, maximum=MAX_K)
_AGE = {
    "as_of": _value("number null", "Event time of the newest event behind the answer."),
    "published_at": _value("number null", "Wall time at which a worker last confirmed it."),
}
_AGE_EXAMPLE = {"as_of": 1767225600.0, "published_at": 1767225600.4}
_WAITED = {"caught_up": _value("boolean", "With `after`: whether that event shows.")}

PARAMETERS: dict[str, tuple[str, Schema]] = {
    "user": ("A user's id.", _ID | {"examples": ["u1"]}),
    "item": ("An item's id.", _ID | {"examples": ["i9"]}),
    "recent": ("The items of a visit or basket, oldest first.", _array(_ID, maxItems=MAX_RECENT)),
    "method": ("How to rank.", _value("string", enum=METHODS, default=Query().method)),
    "k": ("The length of the list.", _COUNT | {"default": Query().k}),
    "tag": ("Only items with all of these tags.", _array(_ID, maxItems=MAX_FILTER_TAGS)),
    "exclude": ("Ids to leave out.", _array(_ID, maxItems=MAX_EXCLUDED)),
    "allow_seen": ("Let the user's own items compete. By default as the worker is set.", _FLAG),
    "max_per_tag": ("At most this many items of one tag, while others are left.", _COUNT),
    "cursor": (f"The `next` of the page before. Pages end at {MAX_PAGED_ITEMS} items.", _TEXT),
    "explain": ("Add each item's `signals` and `because`.", _FLAG),
    "after": ("A `position` from /v1/events: wait briefly until those events show.", _TEXT),
}

_ENTRY = _object(
    {"item": _TEXT, "score": _NUMBER},
    {
        "title": _TEXT,
        "user": _value("string", "In a list of users, the same as `item`."),
        "signals": _value("object", "The score by signal.", additionalProperties=_NUMBER),
        "because": _array(_TEXT, "The user's own items that led to this one."),
    },
)
_STORED_LIST = _value("object null", "The document that apps read from Redis.")

SCHEMAS: dict[str, Schema] = {
    "List": _object(
        {
            "items": _array(_ENTRY),
            "source": _value("string", "The method, or its fallback.", enum=[*METHODS, "tags"]),
            "next": _value("string null", "The `cursor` of the next page, if there may be one."),
            **_AGE,
        },
        _WAITED,
        examples=[
            {
                "items": [{"item": "i9", "score": 1.7, "title": "Heat"}],
                "source": "blend",
                "next": None,
                **_AGE_EXAMPLE,
            }
        ],
    ),
    "Prediction": _object(
        {
            "rating": _value("number null", "Null until a rating has been learned."),
            "known_user": _FLAG,
            "known_item": _FLAG,
            **_AGE,
        },
        _WAITED,
        examples=[{"rating": 3.9, "known_user": True, "known_item": True, **_AGE_EXAMPLE}],
    ),
    "ToRank": _object(
        {"items": _array(_SENT_ID, maxItems=MAX_RANKED)},
        {"user": _SENT_ID},
        additionalProperties=False,
        examples=[{"user": "u1", "items": ["i2", "i9", "i4"]}],
    ),
    "Event": _object(
        {},
        {
            "user": _SENT_ID,
            "item": _SENT_ID,
            "rating": _NUMBER,
            "type": _value("string", "Selects a weight.", examples=["view", "purchase"]),
            "ts": _TIME,
            "id": _SENT_ID | {"description": "With it, a resent event counts once."},
            "op": _value("string", enum=["item", "unrate", "merge", "forget", "retrain"]),
            "into": _SENT_ID,
            "title": _value("string", maxLength=MAX_TITLE_LENGTH),
            "tags": _array(_ID, maxItems=MAX_TAGS),
            "hidden": _FLAG,
            "expires_at": _TIME,
            "created_at": _TIME,
        },
        anyOf=[{"required": ["user", "item"]}, {"required": ["op"]}],
    ),
    "Events": {
        "anyOf": [named("Event"), _array(named("Event"), maxItems=MAX_EVENTS)],
        "examples": [
            {"user": "u1", "item": "i9", "rating": 4.5},
            [
                {"op": "item", "item": "i9", "title": "Heat", "tags": ["crime"]},
                {"user": "u1", "item": "i9", "type": "purchase", "id": "order-17-1"},
            ],
        ],
    },
    "Receipt": _object(
        {"accepted": _WHOLE, "position": _value("string", "To pass on as `after`.")},
        examples=[{"accepted": 1, "position": "MSxyYXRpbmdzOjA6NDI"}],
    ),
    "Export": _object(
        {
            "user": _TEXT,
            "known": _FLAG,
            "history": _array(
                _object(
                    {"item": _TEXT, "ts": _NUMBER},
                    {"rating": _NUMBER, "weight": _NUMBER, "title": _TEXT},
                ),
                "Every item of the user, newest first.",
                examples=[[{"item": "i9", "ts": 1767225600.0, "rating": 4.5}]],
            ),
            "vector": _array(_NUMBER, "The user's part of the rating model."),
            "recommendations": _STORED_LIST,
            "similar_users": _STORED_LIST,
            **_AGE,
        },
        _WAITED,
    ),
    "Status": _object(
        {
            "wall_time": _NUMBER,
            **_AGE,
            "items": _WHOLE,
            "accepts_events": _FLAG,
            "workers": _array(
                _object({"id": _TEXT, "wall_time": _NUMBER}),
                "Each live worker, with the figures that it reports.",
                examples=[[{"id": "5f3a90c1", "wall_time": 1767225600.4, "lag": 0, "events": 9}]],
            ),
        }
    ),
    "Rejections": _object(
        {
            "rejections": _array(
                _object(
                    {"time": _NUMBER, "partition": _WHOLE, "offset": _WHOLE}
                    | dict.fromkeys(("reason", "detail", "topic", "message"), _TEXT)
                ),
                "Newest first.",
            )
        }
    ),
    "Health": _object(
        {"status": _TEXT},
        {"workers": _WHOLE, "published_at": _AGE["published_at"]},
        examples=[{"status": "ok"}],
    ),
    "Error": _object(
        {"error": _TEXT},
        {
            "rejected": _array(
                _object(
                    {"index": _WHOLE, "reason": _value("string", enum=REASONS), "detail": _TEXT}
                )
            )
        },
        examples=[{"error": f"k must be a whole number from 1 to the limit of {MAX_K}"}],
    ),
}
