"""The kernel that learns events, one after another."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Rows
from freshrec.engine import counts, idle
from freshrec.engine.blend import leaders, train
from freshrec.engine.blend.scratch import REVIEW_EVENTS, Scratch
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import prefetch, prefetch_row
from freshrec.engine.model import Model
from freshrec.engine.ratings import online
from freshrec.engine.signals import hooks, item_features, popularity, taste
from freshrec.engine.state import activity, item_flags, liking, recent_items, slots
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import COUNTED, RATED

_AHEAD = 6  # events between asking for memory and using it
_SHARED_RATINGS = 3  # of one user for one item; more move only the user's own terms


class Events(NamedTuple):
    users: Rows  # their rows, or -1 for an event to pass over
    items: Rows
    ratings: Doubles
    weights: Doubles
    times: Doubles
    types: Rows
    errors: Doubles  # written: rating − the prediction from before the event
    stays: Flags  # `ModelSettings.types_that_stay`
    fixed_line: bool  # whether the dislike line holds, whatever the ratings say


@kernel
def _admit(model: Model, item: int) -> None:
    """Start the item rows up to this one, as events reach them."""
    clock = model.clock[0]
    while clock["items"] <= item:
        seed = model.item_flags.item_records[clock["items"]]["seed"]
        online.start_item(model.factors, clock["items"], seed)
        clock["items"] += 1


admit = of_fixed_types(_admit)


@kernel
def _is_liked(model: Model, rating: float, weight: float) -> bool:
    line = model.clock[0]["dislike_line"]
    return weight > 0 and liking.of_event(model.factors, rating, weight, line) >= 0


is_liked = of_fixed_types(_is_liked)


@inlined
def _prefetch(model: Model, scratch: Scratch, events: Events, index: int) -> None:
    last = len(events.users) - 1
    prefetch(model.slots.row_records, max(events.users[min(index + 2 * _AHEAD, last)], 0), 0)
    ahead = min(index + _AHEAD, last)
    user, item = slots.slot_or_first(model.slots, events.users[ahead]), max(events.items[ahead], 0)
    prefetch(model.item_flags.item_records, item, 0)
    prefetch(scratch.item_faded, item, 0)
    online.prefetch_event(model.factors, user, item)
    histories.prefetch_pair(model.history, user, item)
    prefetch(model.history.user_heads, user, 0)
    if not model.rules.ratings_only:
        prefetch_row(model.recent_items.user_steps, user)
        prefetch(model.recent_items.user_last, user, 0)
        prefetch(model.recent_items.user_visits, user, 0)
        prefetch(model.blend.item_leading, item, 0)
        hooks.prefetch(model, user, item)
    for back in range(3):  # a window reaches into three chunks, each found through the last
        soon = slots.slot_or_first(model.slots, events.users[min(index + 3 - back, last)])
        histories.prefetch_recent(model.history, soon, back)
    soon = slots.slot_or_first(model.slots, events.users[min(index + 3, last)])
    place = max(histories.newest(model.history, soon), 0)
    prefetch(model.history.entry_marks, place, 0)
    prefetch(model.signals.popularity.entry_credits, place, 16)
    prefetch(model.signals.item_features.entry_weights, place, 0)


@inlined
def _learn_rating(model: Model, events: Events, index: int, user: int, earlier: int) -> None:
    """`earlier` is how often the user has rated the item before, at most."""
    item, clock = events.items[index], model.clock[0]
    rating, time = events.ratings[index], events.times[index]
    if earlier >= _SHARED_RATINGS:
        online.learn_again(model.factors, user, item, rating, time)
        return
    error = events.errors[index] = online.learn(
        model.factors, model.history, user, item, rating, time
    )
    if not np.isnan(error):
        clock["ratings"] += 1
        clock["squared_error"] += error * error
    if not model.rules.ratings_only:
        offset = online.item_offset(model.factors, item)
        item_features.note_rating(model.signals.item_features, item, offset)


@inlined
def _learn_pair(model: Model, events: Events, index: int, user: int) -> None:
    """Apply an event that has a weight or a rating."""
    history, clock = model.history, model.clock[0]
    item, code = events.items[index], events.types[index]
    rating, weight, time = events.ratings[index], events.weights[index], events.times[index]
    place = histories.place_for(history, user, item)
    entry = history.entries[place]
    was_rated = histories.has(entry, RATED) or not histories.has(entry, histories.PRESENT)
    if history.some_stay:
        stays = events.stays[len(events.stays) - 1 if code == 0 and not np.isnan(rating) else code]
        histories.note_type(history, place, stays)
    stands = histories.record(history, place, rating, weight, time)

    if not counts.is_favoured(model, place):
        if histories.has(entry, COUNTED):
            counts.take_back(model, user, place)
            item_features.note_regret(model.signals.item_features, item, place)
    elif not histories.has(entry, COUNTED) or (
        weight > 0
        and not liking.is_low(rating, clock["dislike_line"])
        and not popularity.is_repeat(model.signals.popularity, place, code, weight, time)
    ):
        if not histories.repeats(entry):
            item_flags.note_first_event(model.item_flags, item, time, clock["now"])
        counts.add(model, user, place, code, weight if weight > 0 else 1.0, time)
        if not model.rules.ratings_only:
            leaders.enter(model.blend, item)

    if stands and not model.rules.ratings_only:
        liked = liking.of_entry(model.factors, entry)
        recent_items.push(model.recent_items, user, item, liked, time)
    if stands and not np.isnan(rating):
        _learn_rating(model, events, index, user, histories.repeats(entry) if was_rated else 0)
        line = online.dislike_line(model.factors)
        if line != clock["dislike_line"] and not events.fixed_line:
            counts.move_dislike_line(model, line)


@inlined
def _reach(model: Model, row: int, item: int, time: float) -> int:
    """Start what an event names, and note its time. Returns the user's slot."""
    own, listed = model.slots.row_records[row], model.item_flags.item_records[item]
    if own["place"] <= 0:
        idle.wake(model, row)
    if item >= model.clock[0]["items"]:
        _admit(model, item)
    stamp = slots.compiled_stamp(time)
    own["last"], listed["last"] = max(own["last"], stamp), max(listed["last"], stamp)
    return int(own["place"] - 1)


@of_fixed_types
@kernel
def learn(model: Model, scratch: Scratch, events: Events, start: int, stop: int) -> int:
    """Apply these events in order. Returns where it stopped, which is early if a refit is due."""
    clock, blends = model.clock[0], not model.rules.ratings_only
    for index in range(start, stop):
        _prefetch(model, scratch, events, index)
        row, item, time = events.users[index], events.items[index], events.times[index]
        if row < 0:
            continue
        rating, weight = events.ratings[index], events.weights[index]
        user = _reach(model, row, item, time)
        for ranker in range(2 * blends):
            if train.is_due(model, ranker) and _is_liked(model, rating, weight):
                train.train(model, scratch, ranker, user, item, events.types[index], time)
        clock["now"] = max(clock["now"], time)
        clock["wall_time"] = max(clock["wall_time"], time)
        activity.note(model.activity, clock["events"], user, time)
        if weight != 0 or not np.isnan(rating):
            _learn_pair(model, events, index, user)
            scratch.item_faded[item] *= weight > 0 and np.isnan(rating)  # a dislike takes back
        clock["events"] += 1
        if blends and clock["events"] % REVIEW_EVENTS == 0:
            leaders.review(model, scratch)
        if clock["events"] >= model.signals.taste.counters[taste.NEXT_FIT]:
            return index + 1
    return stop
