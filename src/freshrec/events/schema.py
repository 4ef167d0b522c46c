"""Every field of an event, declared once. Decoding, files, OpenAPI and flags are made from this."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

from freshrec.events import fields
from freshrec.settings.events import plain_name

Kind = Literal["id", "text", "number", "time", "flag", "tags", "ids", "vector", "attributes"]
"""How a value is written in a file, a flag and a JSON Schema."""


class Field(NamedTuple):
    kind: Kind
    meaning: str
    spellings: str = ""  # its other plain names. Of several in one event, the earliest is meant.


class ItemField(NamedTuple):
    kind: Kind
    meaning: str
    parse: Callable[[Any, str], Any]  # from a JSON value and the field's name
    cleared: Any  # what a null stands for
    spellings: str = ""
    headers: str = ""  # plain names that a catalogue file may use, failing the spellings


class ItemUpdate(NamedTuple):
    """A catalogue change. None leaves a field as it is."""

    title: Annotated[
        str | None,
        ItemField(
            "text",
            "The title to show.",
            fields.title,
            cleared="",
            spellings="name",
            headers="productname itemname movietitle booktitle description",
        ),
    ] = None
    tags: Annotated[
        tuple[str, ...] | None,
        ItemField(
            "tags",
            "All of the item's tags.",
            fields.tags,
            cleared=(),
            spellings="genres categories category genre",
            headers="tag labels keywords class",
        ),
    ] = None
    hidden: Annotated[
        bool | None,
        ItemField("flag", "Whether it is kept out of every list.", fields.flag, cleared=False),
    ] = None
    expires_at: Annotated[
        float | None,
        ItemField("time", "When it leaves every list.", fields.unix_seconds, cleared=math.inf),
    ] = None
    created_at: Annotated[
        float | None,
        ItemField(
            "time",
            "The time from which its age counts.",
            fields.unix_seconds,
            cleared=None,
            spellings="publishedat",
            headers="creationtimestamp",
        ),
    ] = None
    embedding: Annotated[
        tuple[float, ...] | None,
        ItemField(
            "vector",
            "A content vector of your own.",
            fields.vector,
            cleared=(),
            headers="embeddings itemembedding itememb",
        ),
    ] = None
    group: Annotated[
        str | None,
        ItemField(
            "id",
            "What it is a variant of. A list holds one item of a group.",
            fields.group,
            cleared="",
            spellings="groupid itemgroupid",
        ),
    ] = None
    attrs: Annotated[
        dict[str, fields.Attribute | None] | None,
        ItemField(
            "attributes",
            "Attributes for filters. Only the named ones change, and null clears one.",
            fields.attributes,
            cleared=None,
        ),
    ] = None
    file_time: float | None = None  # in a row of a catalogue file, when the file was last modified


ITEM_FIELDS: dict[str, ItemField] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(ItemUpdate, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}

INTERACTION_FIELDS = {
    "user": Field(
        "id",
        "Who acted.",
        "userid uid customerid customer visitorid reviewerid memberid accountid clientid buyerid "
        "shopperid playerid readerid listenerid username",
    ),
    "item": Field(
        "id",
        "The item's id.",
        "itemid iid movieid productid product asin sku stockcode articleid bookid isbn trackid "
        "songid videoid businessid contentid gameid recipeid courseid newsid postid movie",
    ),
    "rating": Field(
        "number",
        "A rating on your own scale.",
        "overall stars score eventvalue userrating starrating bookrating reviewscore",
    ),
    "ts": Field(
        "time",
        "When it happened. By default, when it arrives.",
        "timestamp time eventtime unixreviewtime datetime date invoicedate",
    ),
    "type": Field(
        "text",
        "Selects a weight: view, click, cart, purchase, dislike and so on.",
        "eventtype event action eventname actiontype interactiontype behaviortype",
    ),
    "id": Field("id", "An id for the event, so that sending it again changes nothing.", "eventid"),
}

SHOWN_FIELDS = {
    "shelf": Field("text", "The shelf that a list was shown on."),
    "variant": Field("text", "The user's variant. Without one, no experiment counts the list."),
    "items": Field("ids", "The items that were shown."),
    "experiment": Field("text", "Tells one set of a shelf's variants from the next."),
}

FIELDS: dict[str, Field | ItemField] = {
    **INTERACTION_FIELDS,
    "op": Field("text", "Makes the event an operation, not an interaction."),
    "into": Field("id", "The account that a visitor is merged into."),
    "if_single": Field("flag", "Makes an `unrate` spare an item with more than one event."),
    **ITEM_FIELDS,
    **SHOWN_FIELDS,
    "file_time": Field("time", "Set by `freshrec import` on the rows of a catalogue file."),
}

OPERATIONS = {
    "item": ("item",),
    "unrate": ("user", "item"),
    "merge": ("user", "into"),
    "forget": ("user",),
    "retrain": (),
    "shown": ("user",),
}
"""The ids that each `op` needs."""

SPELLINGS = {name: [plain_name(name), *field.spellings.split()] for name, field in FIELDS.items()}
_SPELLED = {
    spelling: (name, preference)
    for name, spellings in SPELLINGS.items()
    for preference, spelling in enumerate(spellings)
}


@lru_cache(maxsize=256)
def field_of(key: str) -> tuple[str, int] | None:
    """The field that `key` spells and how far down its spellings it stands, if it is one."""
    return _SPELLED.get(plain_name(key))


def field_names(keys: Iterable[str]) -> dict[str, str]:
    """For each field that `keys` spell, the key that holds it."""
    spelled = sorted((found, key) for key in keys if (found := field_of(key)))
    return {field: key for (field, _), key in reversed(spelled)}


def by_field(document: Mapping[str, Any]) -> dict[str, Any]:
    """The values of an event under the fields' own names."""
    return {field: document[key] for field, key in _field_keys(tuple(document))}


@lru_cache(maxsize=64)
def _field_keys(keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(field_names(keys).items())


def fields_read(op: str | None) -> set[str]:
    """The fields that mean something in an event with this `op`, or with none."""
    if op is None:
        return {"op", *INTERACTION_FIELDS}
    optional = {"item": ItemUpdate._fields, "unrate": ("if_single",), "shown": (*SHOWN_FIELDS,)}
    return {"op", "ts", "id", *OPERATIONS[op], *optional.get(op, ())}
