"""The types of the API's parameters, bodies and answers, from which msgspec makes JSON Schemas."""

from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from msgspec import Meta

from freshrec.events import fields, schema
from freshrec.events.fields import NAME
from freshrec.ranking import report
from freshrec.ranking.grammar import MAX_LENGTH
from freshrec.ranking.items import MAX_READ
from freshrec.ranking.query import (
    MAX_BOOSTS,
    MAX_EXCLUDED,
    MAX_FILTER_TAGS,
    MAX_K,
    MAX_PAGED_ITEMS,
    MAX_PINS,
    MAX_RANKED,
    MAX_RECENT,
    METHODS,
    RELATIONS,
    Query,
)
from freshrec.ranking.search import MAX_TEXT_LENGTH
from freshrec.ranking.shelves import EXTERNAL
from freshrec.reader.limits import MAX_EVENTS

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


def named(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(name=name)}


def _doc(description: str | None = None, **keywords: Any) -> Meta:
    """A description, and any other keywords of JSON Schema."""
    return Meta(description=description, extra_json_schema=keywords)


Id = Annotated[str, Meta(min_length=1, max_length=fields.MAX_ID_LENGTH)]
SentId = Id | Annotated[int, _doc('The integer 42 is the id "42".')]
Attributes = dict[str, bool | float | str | list[str] | None]
Count = Annotated[int, Meta(ge=1, le=MAX_K)]
PublishedAt = Annotated[float | None, _doc("Wall time at which a worker last confirmed it.")]
Refused = Annotated[dict[str, int], _doc("Events that this reader refused with 422, by reason.")]
StoredList = Annotated[dict[str, Any] | None, _doc("The document that apps read from Redis.")]

# By name, or by "path?name" where one route gives a name another meaning
_PARAMETERS: dict[str, tuple[Any, Meta]] = {
    "user": (Id, _doc("A user's id.", examples=["u1"])),
    "item": (Id, _doc("An item's id.", examples=["i9"])),
    "/v1/items?item": (list[Id], _doc("The ids to read, without `q`.", maxItems=MAX_READ)),
    "name": (str, _doc("The shelf's name.", pattern=f"^{NAME}$", examples=["home"])),
    "shelf": (str, _doc("The shelf's name.", pattern=f"^{NAME}$", examples=["home"])),
    "variant": (str, _doc("A variant to preview in place of the user's. `shown` is then null.")),
    "goal": (str, _doc("The event type to judge by.", examples=["purchase"])),
    "/v1/shelves/{name}?item": (Id, _doc("The item whose page shows the shelf.", examples=["i9"])),
    "/v1/shelves/{name}?k": (Count, _doc("The length of the list. By default the shelf's.")),
    "q": (
        Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)],
        _doc("Words of a title, in any order, case and accents.", examples=["heat"]),
    ),
    "recent": (
        list[Id],
        _doc("The items of a visit or basket, oldest first.", maxItems=MAX_RECENT),
    ),
    "method": (str, _doc("How to rank.", enum=METHODS, default=Query().method)),
    "/v1/similar?method": (str, _doc("How to relate items.", enum=RELATIONS, default=RELATIONS[0])),
    "/v1/similar?user": (Id, _doc("A user whose own items are left out.", examples=["u1"])),
    "k": (Count, _doc("The length of the list.", default=Query().k)),
    "tag": (list[Id], _doc("Only items with all of these tags.", maxItems=MAX_FILTER_TAGS)),
    "exclude": (list[Id], _doc("Ids to leave out.", maxItems=MAX_EXCLUDED)),
    "allow_seen": (
        bool,
        _doc("Let the user's own items compete. By default as the worker is set."),
    ),
    "max_per_tag": (Count, _doc("At most this many items of one tag, while others are left.")),
    "cursor": (str, _doc(f"The `next` of the page before. Pages end at {MAX_PAGED_ITEMS} items.")),
    "explain": (bool, _doc("Add each item's `signals` and `because`.")),
    "filter": (
        Annotated[str, Meta(max_length=MAX_LENGTH)],
        _doc(
            "Only items that match this condition.", examples=["tags has 'crime' or group = $NAME"]
        ),
    ),
    "arg.NAME": (
        list[str],
        _doc("The value of `$NAME` in `filter` and `boost`, for any NAME.", examples=[["FR"]]),
    ),
    "boost": (
        list[str],
        _doc(
            "FACTOR:FILTER multiplies the odds of matching items.",
            maxItems=MAX_BOOSTS,
            examples=[["1.5:tags has crime"]],
        ),
    ),
    "pin": (
        list[str],
        _doc(
            "PLACE:ITEM puts an eligible item at a place.", maxItems=MAX_PINS, examples=[["2:i9"]]
        ),
    ),
    "fields": (
        str,
        _doc(
            "What each entry carries, of title, tags, group and attributes.",
            examples=["title,tags"],
        ),
    ),
    "half_life": (
        str,
        _doc("For trending: the age at which an event counts half.", examples=["1h"]),
    ),
    "after": (str, _doc("A `position` from /v1/events: wait briefly until those events show.")),
}


class Dated(TypedDict):
    as_of: Annotated[float | None, _doc("Event time of the newest event behind the answer.")]
    published_at: PublishedAt


class Answer(Dated):
    caught_up: NotRequired[Annotated[bool, _doc("With `after`: whether that event shows.")]]


class Entry(TypedDict):
    """With `fields` it has those, by their names, in place of `title`."""

    item: str
    score: float
    title: NotRequired[str]
    user: NotRequired[Annotated[str, _doc("In a list of users, the same as `item`.")]]
    signals: NotRequired[Annotated[dict[str, float], _doc("The score by signal.")]]
    because: NotRequired[Annotated[list[str], _doc("The user's own items that led to this one.")]]


class List(Answer):
    items: list[Entry]
    source: Annotated[
        str, _doc("The method, or its fallback.", enum=[*METHODS, *RELATIONS[:2], "tags", EXTERNAL])
    ]
    next: Annotated[str | None, _doc("The `cursor` of the next page, if there may be one.")]


class Shelf(List):
    variant: Annotated[
        str | None,
        _doc("The user's, if the shelf has any. An external one has no items."),
    ]
    shown: Annotated[
        dict[str, Any] | None, _doc("With `user`: the event to send once the list is on screen.")
    ]


class Shelves(TypedDict):
    shelves: list[report.ListedShelf]


class Report(report.Report, Answer):
    """The control is the first of `variants`. Their verdicts go by the event type `goal`."""


class Item(TypedDict):
    item: str
    title: NotRequired[str]
    tags: list[str]
    group: NotRequired[str]
    attrs: NotRequired[Attributes]
    eligible: Annotated[bool, _doc("False if the item is hidden, expired or too old for lists.")]


class Items(Answer):
    items: Annotated[list[Item], _doc("The known ones of `item`, or the best matches of `q`.")]


class Prediction(Answer):
    rating: Annotated[float | None, _doc("Null until a rating has been learned.")]
    known_user: bool
    known_item: bool


class ToRank(TypedDict):
    items: Annotated[list[SentId], Meta(max_length=MAX_RANKED)]
    user: NotRequired[SentId]


class Receipt(TypedDict):
    accepted: int
    position: Annotated[str, _doc("To pass on as `after`.")]
    ignored: NotRequired[Annotated[list[str], _doc("Fields that were sent and mean nothing.")]]


class LogEnd(TypedDict):
    position: Annotated[str, _doc("To pass on as `after`.")]


class HistoryEntry(TypedDict):
    item: str
    ts: float
    rating: NotRequired[float]
    weight: NotRequired[float]
    title: NotRequired[str]


class Export(Answer):
    user: str
    known: bool
    history: Annotated[list[HistoryEntry], _doc("Every item of the user, the last added first.")]
    vector: Annotated[list[float], _doc("The user's part of the rating model.")]
    recommendations: StoredList
    similar_users: StoredList
    shown: Annotated[list[dict[str, Any]], _doc("The items remembered as shown, the last first.")]
    experiments: Annotated[list[dict[str, Any]], _doc("The user's variants, and what is counted.")]


class Worker(TypedDict):
    id: str
    wall_time: float


class MissingShard(TypedDict):
    shard: int
    shards: int


class OutsizeUser(TypedDict):
    user: str
    share: Annotated[float, _doc("Of the recent events, from 0 to 1.")]


class Status(Dated):
    wall_time: float
    items: int
    accepts_events: bool
    started_at: Annotated[float, _doc("Wall time at which this reader started.")]
    starting: Annotated[bool, _doc("Whether the worker of `freshrec up` is still starting.")]
    refused: Refused
    event_weights: Annotated[dict[str, float], _doc("Every event type, with its weight.")]
    rating_scale: Annotated[list[float] | None, _doc("The lowest and highest, if declared.")]
    min_judged: Annotated[int, _doc("A worker's `hit_rate` is noise while `judged` is lower.")]
    shards: Annotated[int, _doc("Among how many shards the users are split.")]
    missing_shards: Annotated[
        list[MissingShard], _doc("Those without a live worker. Their users keep their last lists.")
    ]
    workers: Annotated[list[Worker], _doc("Each live worker, with the figures that it reports.")]
    outsize_users: NotRequired[
        Annotated[
            list[OutsizeUser],
            _doc("Ids with far more events than others. Only with the write key."),
        ]
    ]


class Rejection(TypedDict):
    time: float
    partition: int
    offset: int
    reason: str
    detail: str
    topic: str
    message: str


class Rejections(TypedDict):
    rejections: Annotated[list[Rejection], _doc("Newest first.")]
    refused: Refused


class Health(TypedDict):
    status: str
    workers: NotRequired[int]
    published_at: NotRequired[PublishedAt]


class InvalidEvent(TypedDict):
    index: int
    reason: Annotated[str, _doc(enum=fields.REASONS)]
    detail: str


class Error(TypedDict):
    error: str
    rejected: NotRequired[list[InvalidEvent]]


_BODIES = (
    List,
    Shelf,
    Shelves,
    Report,
    Items,
    Prediction,
    ToRank,
    Receipt,
    LogEnd,
    Export,
    Status,
    Rejections,
    Health,
    Error,
)

_FIELD_TYPES: dict[schema.Kind, Any] = {
    "id": SentId,
    "text": Annotated[str, Meta(max_length=fields.MAX_TITLE_LENGTH)],
    "number": float,
    "time": float | Annotated[str, _doc("Unix time in s, ms, µs or ns, or ISO 8601.")],
    "flag": bool,
    "attributes": Attributes,
    "tags": Annotated[list[Id], Meta(max_length=fields.MAX_TAGS)],
    "ids": Annotated[list[SentId], Meta(max_length=fields.MAX_SHOWN)],
    "vector": Annotated[list[float], Meta(max_length=fields.MAX_EMBEDDING_LENGTH)],
}

_DATES = {"as_of": 1767225600.0, "published_at": 1767225600.4}
_ENTRIES = [{"item": "i9", "score": 1.7, "title": "Heat"}]
_SHOWN = {"op": "shown", "user": "u1", "shelf": "home", "variant": "ours", "items": ["i9"]}
_EXAMPLES: dict[str, list[Any]] = {
    "List": [{"items": _ENTRIES, "source": "blend", "next": None, **_DATES}],
    "Shelf": [
        {
            "items": _ENTRIES,
            "source": "later",
            "next": None,
            "variant": "ours",
            "shown": _SHOWN,
            **_DATES,
        }
    ],
    "Prediction": [{"rating": 3.9, "known_user": True, "known_item": True, **_DATES}],
    "ToRank": [{"user": "u1", "items": ["i2", "i9", "i4"]}],
    "Events": [
        {"user": "u1", "item": "i9", "rating": 4.5},
        [
            {"op": "item", "item": "i9", "title": "Heat", "tags": ["crime"]},
            {"user": "u1", "item": "i9", "type": "purchase", "id": "order-17-1"},
        ],
    ],
    "Receipt": [{"accepted": 1, "position": "MSxyYXRpbmdzOjA6NDI"}],
    "HistoryEntry": [{"item": "i9", "ts": 1767225600.0, "rating": 4.5}],
    "Worker": [{"id": "5f3a90c1", "wall_time": 1767225600.4, "lag": 0, "events": 9}],
    "Health": [{"status": "ok"}],
    "Error": [{"error": f"k must be a whole number from 1 to the limit of {MAX_K}"}],
}


def parameter(path: str, name: str) -> Schema:
    kind, meta = _PARAMETERS.get(f"{path}?{name}") or _PARAMETERS[name]
    return msgspec.json.schema(Annotated[kind, meta])


def components() -> dict[str, Schema]:
    _, schemas = msgspec.json.schema_components(_BODIES, ref_template=_REFERENCE)
    schemas["ToRank"]["additionalProperties"] = False
    several = {"type": "array", "items": named("Event"), "maxItems": MAX_EVENTS}
    schemas |= {"Event": _event(), "Events": {"anyOf": [named("Event"), several]}}
    for name, examples in _EXAMPLES.items():
        schemas[name]["examples"] = examples
    return schemas


def _event() -> Schema:
    properties = {}
    for name, field in schema.FIELDS.items():
        kind = _FIELD_TYPES[field.kind]
        nullable = kind | None if name in (*schema.ITEM_FIELDS, "variant", "experiment") else kind
        properties[name] = msgspec.json.schema(nullable) | {"description": field.meaning}
    properties["op"]["enum"] = list(schema.OPERATIONS)
    needed = [{"required": ["user", "item"]}, {"required": ["op"]}]
    return {"type": "object", "properties": properties, "anyOf": needed}
