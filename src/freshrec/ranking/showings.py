"""What is published of showings, for a user and for an experiment, and how items give way."""

import struct
from typing import Any, NamedTuple

import numpy as np
import orjson

from freshrec.arrays import Doubles, Flags, Floats, Records, Rows
from freshrec.ranking.catalogue import Catalogue

IDLE_SECONDS = 30 * 86_400.0
"""An experiment ends after so long without a showing."""

LISTS, CROSSED = "#lists", "#crossed"
"""Beside the event types, what is counted: lists, and those that were of another variant."""

RESTING = np.dtype([("mark", "<u4"), ("until", "<f8")])
HELD = np.dtype([("mark", "<u4"), ("time", "<u4"), ("ignored", "u1")])
NO_MARKS = np.empty(0, np.uint32)

Entry = tuple[str, str, str, str, float, int, int]
"""A shelf, experiment, variant and kind, then the time of the user's first such event, their
number, and how many were on shown items."""

_HEAD = struct.Struct("<HH")


class Count(NamedTuple):
    """One experiment, over the users of one shard."""

    shelf: str
    experiment: str  # "" if no event named it
    started: float
    last: float
    ended: bool
    rows: list[tuple[str, str, int, int, int]]  # variant, kind, users, events, on shown items


def pack(resting: bytes, held: bytes, entries: list[Entry]) -> bytes:
    """A `Profile.shown`, from the bytes of its RESTING and HELD records."""
    if not (held or entries):
        return b""
    head = _HEAD.pack(len(resting) // RESTING.itemsize, len(held) // HELD.itemsize)
    return b"".join((head, resting, held, orjson.dumps(entries)))


def resting(packed: bytes, now: float) -> Records:
    """The `item_mark`s of the items that give way at this event time."""
    if not (packed and (count := _HEAD.unpack_from(packed)[0])):
        return NO_MARKS
    records = np.frombuffer(packed, RESTING, count, _HEAD.size)
    marks: Records = records["mark"][records["until"] > now]
    return marks


def give_way(rows: Rows, scores: Floats | Doubles, tired: Flags) -> tuple[Rows, Any]:
    """One ranking or several, with the `tired` items behind the others. No score then rises."""
    order = np.argsort(tired, axis=-1, kind="stable")
    lowered = np.minimum.accumulate(np.take_along_axis(scores, order, -1), axis=-1)
    return np.take_along_axis(rows, order, -1), lowered


def exported(packed: bytes, catalogue: Catalogue) -> dict[str, list[dict[str, Any]]]:
    """A user's `shown` items, the last first, and their `experiments`."""
    if not packed:
        return {"shown": [], "experiments": []}
    rests, count = _HEAD.unpack_from(packed)
    start = _HEAD.size + rests * RESTING.itemsize
    held = np.frombuffer(packed, HELD, count, start)
    rows = catalogue.marked(held["mark"].tolist())
    ids = dict(zip(catalogue.marks[rows].tolist(), rows.tolist(), strict=True))
    until = dict(np.frombuffer(packed, RESTING, rests, _HEAD.size).tolist())
    items: dict[int, dict[str, Any]] = {}
    for mark, time, ignored in held[::-1].tolist():
        item = {"item": catalogue.ids[ids[mark]] if mark in ids else None, "ts": time}
        items.setdefault(mark, item | {"ignored": ignored, "gives_way_until": until.get(mark)})
    experiments: dict[tuple[str, str], dict[str, Any]] = {}
    for shelf, label, variant, kind, since, events, on_shown in sorted(
        orjson.loads(packed[start + held.nbytes :])
    ):
        entry = experiments.setdefault(
            (shelf, label),
            {"shelf": shelf, "experiment": label or None, "variant": variant, "types": {}},
        )
        if kind == LISTS:
            entry |= {"since": since, "lists": events}
        elif kind != CROSSED:
            entry["types"][kind] = {"events": events, "on_shown": on_shown}
    return {"shown": list(items.values()), "experiments": list(experiments.values())}
