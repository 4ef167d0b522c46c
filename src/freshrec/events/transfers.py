"""The messages by which shards pass a merged user's history on. Only workers write them."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from freshrec.events.fields import MAX_ID_LENGTH, InvalidEventError

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
_Amount = Annotated[float, Meta(ge=-1e15, le=1e15)]
_Word = Annotated[int, Meta(ge=0, lt=2**32)]


class Entry(Struct, array_like=True, frozen=True):
    """One item of a history, and what it has added to the shared counts."""

    item: _Id
    time: _Seconds
    lead: _Seconds  # from its first event to `time`
    value: _Amount  # a rating or a weight
    flags: Annotated[int, Meta(ge=0, le=127)]  # these and the rest are as the engine holds them
    marks: Annotated[int, Meta(ge=0, le=7)]
    credit: tuple[_Word, _Word, _Amount, _Amount]
    weight: _Amount


class Want(Struct, tag="want_history", tag_field="op", frozen=True):
    """Asks the shard of each name for what it holds of an account."""

    deployment: str
    position: str  # the merges lie before it
    users: list[tuple[_Id, _Id]]  # an account, and one of its names


class Carry(Struct, tag="history", tag_field="op", frozen=True):
    """One part of the answer."""

    deployment: str
    position: str  # it reflects the log up to here
    orders: list[str]  # the rebuilds that it knows of
    user: _Id
    cutoff: _Seconds  # of the last erasure of one of the user's names that it knows of
    transfer: str  # the same in all parts
    part: Annotated[int, Meta(ge=0)]
    entries: list[Entry]
    names: list[_Id]  # in the last part: those whose history is now whole, the asked one first


Transfer = Want | Carry
OPS = Want.__struct_config__.tag, Carry.__struct_config__.tag


def from_json(document: Mapping[str, Any]) -> Transfer:
    try:
        transfer: Transfer = msgspec.convert(document, Transfer)
    except msgspec.ValidationError as error:
        detail = f"only a worker sends the op {document.get('op')}: {str(error)[:200]}"
        raise InvalidEventError("unknown_op", detail) from None
    return transfer
