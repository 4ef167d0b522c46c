"""A short run of records for each of some users, end to end in one array.

A run that outgrows its room moves to the end, and `compacted` takes back what is left behind.
Every record outside a run is all zeros, so that nothing stays of an erased user.
"""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Flags, Longs, Records, Rows
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.state import arrays

HEAD = np.dtype([("start", "u4"), ("length", "i4")])

_LEAST_SPARE = 4096  # records


class Runs(NamedTuple):
    heads: Records  # HEAD, by user row; rows past its end have no run
    records: Records  # the first is never used
    used: Longs


def create(dtype: np.dtype[np.void]) -> Runs:
    return Runs(np.zeros(0, HEAD), np.zeros(1, dtype), np.ones(1, np.int64))


def with_users(runs: Runs, users: int) -> Runs:
    return runs._replace(heads=arrays.with_room(runs.heads, users))


def in_use(runs: Runs) -> Records:
    return runs.records[: runs.used[0]]


def of_user(runs: Runs, user: int) -> Records:
    """A view, which holds until the next change."""
    start, length = runs.heads[user].item() if 0 <= user < len(runs.heads) else (0, 0)
    return runs.records[start : start + length]


def of_users(runs: Runs, users: Rows) -> tuple[Records, Longs]:
    """Their runs end to end, and for each record the place of its user in `users`."""
    known = np.flatnonzero((users >= 0) & (users < len(runs.heads)))
    heads = runs.heads.take(users[known])
    lengths = heads["length"]
    shifts = np.repeat(heads["start"] - (lengths.cumsum() - lengths), lengths)
    return runs.records.take(shifts + np.arange(len(shifts))), np.repeat(known, lengths)


def replaced(runs: Runs, user: int, records: Records) -> Runs:
    """With `records` as the user's run."""
    runs = with_users(runs, user + 1)
    if not _has_room(runs, len(records)):
        runs = compacted(runs, np.ones(runs.used[0], np.bool_), len(records))
    _write(runs, user, records, len(records))
    return runs


def drop(runs: Runs, users: Rows) -> None:
    if len(known := users[users < len(runs.heads)]):
        _drop(runs, known)


def compacted(runs: Runs, kept: Flags, length: int) -> Runs:
    """A copy with only the `kept` records, and with room for a run of `length` and then some."""
    needed = _needed(runs, kept)
    spare = max(needed // 2, len(runs.heads) // 4, _LEAST_SPARE, 2 * length)
    copy = Runs(
        arrays.zeros(len(runs.heads), HEAD),
        arrays.zeros(needed + spare, runs.records.dtype),
        np.ones(1, np.int64),
    )
    _copy(runs, kept, copy)
    return copy


def stored(runs: Runs, kept: Flags) -> tuple[Rows, Records, Records]:
    """The users who have `kept` records, their heads, and the records."""
    if not kept.any():
        return np.zeros(0, np.int32), np.zeros(0, HEAD), runs.records[:1]
    runs = compacted(runs, kept, 0)
    users = np.flatnonzero(runs.heads["length"]).astype(np.int32)
    return users, runs.heads[users], in_use(runs)


def restored(users: Rows, heads: Records, records: Records) -> Runs:
    """From what `stored` gave. Raises ValueError if that does not fit together."""
    lengths = heads["length"].astype(np.int64)
    if len(users) != len(heads) or (users < 0).any() or (lengths < 0).any():
        raise ValueError("the runs do not match their users")
    if (heads["start"] + lengths).max(initial=1) > len(records):
        raise ValueError("a run ends past the records")
    all_heads = arrays.zeros(int(users.max(initial=-1)) + 1, HEAD)
    all_heads[users] = heads
    return Runs(all_heads, np.array(records), np.array([len(records)], np.int64))


@inlined
def _room(length: int) -> int:
    """The records that a run of this length takes up: at most a quarter more."""
    step = 1
    while 8 * step <= length:
        step *= 2
    return (length + step - 1) // step * step


@inlined
def has_room(runs: Runs, length: int) -> bool:
    """Whether any one run can grow to this length."""
    return bool(runs.used[0] + _room(length) <= len(runs.records))


@inlined
def resize(runs: Runs, user: int, length: int) -> int:
    """Give the user's run this length, and return its start. Needs `has_room`."""
    head, records = runs.heads[user], runs.records
    start, old = np.int64(head["start"]), int(np.int64(head["length"]))
    new = start
    if length > _room(old):
        new = runs.used[0]
        runs.used[0] += _room(length)
        for place in range(old):
            records[new + place] = records[start + place]
    for place in range(start + (length if new == start else 0), start + old):
        records[place] = records[0]
    head["start"], head["length"] = new if length else 0, length
    return int(new)


@inlined
def write(runs: Runs, user: int, records: Records, length: int) -> None:
    """Make the first `length` of `records` the user's run. Needs `has_room`."""
    start = resize(runs, user, length)
    for place in range(length):
        runs.records[start + place] = records[place]


@kernel
def _has_room(runs: Runs, length: int) -> bool:
    return has_room(runs, length)


@kernel
def _write(runs: Runs, user: int, records: Records, length: int) -> None:
    write(runs, user, records, length)


@kernel
def _drop(runs: Runs, users: Rows) -> None:
    for user in users:
        if runs.heads[user]["length"]:
            resize(runs, user, 0)


@inlined
def _kept_length(runs: Runs, kept: Flags, user: int) -> int:
    start, length = np.int64(runs.heads[user]["start"]), 0
    for place in range(start, start + runs.heads[user]["length"]):
        length += kept[place]
    return length


@kernel
def _needed(runs: Runs, kept: Flags) -> int:
    needed = 1
    for user in range(len(runs.heads)):
        needed += _room(_kept_length(runs, kept, user))
    return needed


@kernel
def _copy(runs: Runs, kept: Flags, copy: Runs) -> None:
    for user in range(len(runs.heads)):
        length = _kept_length(runs, kept, user)
        if length:
            start, to = np.int64(runs.heads[user]["start"]), resize(copy, user, length)
            for place in range(start, start + runs.heads[user]["length"]):
                if kept[place]:
                    copy.records[to] = runs.records[place]
                    to += 1
