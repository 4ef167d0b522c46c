"""Taking an item from a user, a user from the model, and one user's items to another."""

from typing import Any

import numpy as np

from freshrec.engine import counts
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.ratings import online
from freshrec.engine.signals import popularity
from freshrec.engine.state import history as histories
from freshrec.engine.state import liking, recent_items
from freshrec.engine.state.history import COUNTED, PRESENT, RATED, SEVERAL, STAYS


@of_fixed_types
@kernel
def unrate(model: Model, user: int, item: int, time: float, if_single: bool) -> None:
    """Remove a pair, unless it has a newer event. Needs room for one entry."""
    place = histories.place_for(model.history, user, item)
    if if_single and model.history.entry_marks[place] & SEVERAL:
        return
    if time >= model.history.entries[place]["time"]:
        counts.take_back(model, user, place)
        histories.clear(model.history, place, time)
        recent_items.remove(model.recent_items, user, item)


@of_fixed_types
@kernel
def erase(model: Model, user: int) -> None:
    """Take back and blank the user's history. The caller blanks the user's rows."""
    place = histories.newest(model.history, user)
    while place >= 0:
        counts.take_back(model, user, place)
        place = histories.before(model.history, place)
    histories.erase(model.history, user)
    online.forget_user(model.factors, user)


@of_fixed_types
@kernel
def move(model: Model, visitor: int, account: int) -> None:
    """Give the visitor's items to the account, counted once. Needs room for as many entries."""
    history, credits = model.history, model.signals.popularity
    online.merge_user(model.factors, visitor, account)
    source = histories.oldest(history, visitor)
    while source >= 0:
        given = history.entries[source]
        if histories.has(given, PRESENT):
            place = histories.place_for(history, account, histories.item_of(given))
            popularity.move_credit(credits, source, place)
            counts.take_back(model, visitor, source)
            join(model, account, place, given, history.entry_marks[source])
        source = histories.after(history, source)


@inlined
def join(model: Model, user: int, place: int, given: Any, marks: int) -> None:
    """Apply another entry of the same item, with its marks, to the user's pair at this place."""
    history, time = model.history, given["time"]
    rating, weight = np.nan, float(np.float64(given["value"]))
    if histories.has(given, RATED):
        rating, weight = weight, -1.0 if marks & histories.VETOED else 1.0
    histories.note_type(history, place, marks & STAYS != 0)
    stands = histories.record(history, place, rating, weight, time)
    history.entry_marks[place] |= marks & SEVERAL
    entry = history.entries[place]
    if not counts.is_favoured(model, place):
        counts.take_back(model, user, place)
        popularity.take_back(model, user, place)
    elif not histories.has(entry, COUNTED):
        counts.enter(model, user, place, -1, histories.first_time(given))
    if stands and not model.rules.ratings_only:
        liked = liking.of_entry(model.factors, entry)
        recent_items.push(model.recent_items, user, histories.item_of(entry), liked, time)
