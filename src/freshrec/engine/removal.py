"""Taking an item from a user, and a user from the model."""

import numpy as np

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
