"""Reading users' histories out as records."""

import numpy as np

from freshrec.arrays import Longs, Records, Rows
from freshrec.engine import history as histories
from freshrec.engine.compiling import inner, kernel
from freshrec.engine.history import History
from freshrec.ranking.records import PAST


def of_users(history: History, users: Rows) -> tuple[Records, list[int]]:
    """The users' items as PAST, end to end and each user's newest first, and where each ends."""
    past = np.empty(history.user_heads["length"][users].sum(), PAST)
    ends = np.empty(len(users), np.int64)
    _read_all(history, users, past, ends)
    return past[: ends[-1] if len(ends) else 0], ends.tolist()


def of_user(history: History, user: int) -> Records:
    return of_users(history, np.array([user], np.int32))[0]


@inner
def read(history: History, user: int, out: Records) -> int:
    """Write the user's items, newest first, until `out` is full. Returns how many."""
    place, length = histories.newest(history, user), 0
    while place >= 0 and length < len(out):
        entry = history.entries[place]
        if histories.has(entry, histories.PRESENT):
            out[length]["item"], out[length]["value"] = histories.item_of(entry), entry["value"]
            out[length]["time"] = entry["time"]
            out[length]["rated"] = histories.has(entry, histories.RATED)
            length += 1
        place = histories.before(history, place)
    return length


@kernel
def _read_all(history: History, users: Rows, out: Records, ends: Longs) -> None:
    end = 0
    for index in range(len(users)):
        end += read(history, users[index], out[end:])
        ends[index] = end
