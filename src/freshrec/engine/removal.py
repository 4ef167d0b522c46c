"""Taking an item from a user, and a user from the model."""

import numpy as np

from freshrec.arrays import Records
from freshrec.engine import factors, pairing
from freshrec.engine import history as histories
from freshrec.engine.blend import trail
from freshrec.engine.compiling import kernel
from freshrec.engine.model import Model


@kernel
def unrate(model: Model, user: int, item: int, time: float) -> None:
    """Remove a pair, unless it has a newer event. Needs room for one entry."""
    place = histories.place_for(model.history, user, item)
    if time >= model.history.entries[place]["time"]:
        pairing.withdraw(model, user, place)
        histories.clear(model.history.entries[place], time)
        trail.remove(model.trails, user, item)


@kernel
def erase(model: Model, user: int) -> None:
    place = histories.newest(model.history, user)
    while place >= 0:
        pairing.withdraw(model, user, place)
        place = histories.before(model.history, place)
    histories.erase(model.history, user)
    trail.erase(model.trails, user)
    factors.forget_user(model.factors, user)
    model.user_seeds[user] = np.uint64(0)


@kernel
def read_history(history: histories.History, user: int, out: Records) -> int:
    """Write the user's items as PAST, newest first, until `out` is full. Returns how many."""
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
