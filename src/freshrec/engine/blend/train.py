"""Teach the networks to put first the item that a user went on to like, by softmax loss."""

import math

import numpy as np

from freshrec.engine.blend import candidates, cold_start, context, network, own, scores
from freshrec.engine.blend.inputs import PERSONAL, SHARED
from freshrec.engine.blend.scratch import FEW_OWN, LATER_OWN, MANY_OWN, PERSONAL_SCORES, Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import mix
from freshrec.engine.jit.simd import WIDTH, exp2, load16, store
from freshrec.engine.model import Model
from freshrec.engine.signals import item_features, popularity
from freshrec.engine.signals.contract import LATER
from freshrec.engine.state import history as histories
from freshrec.ranking import rules
from freshrec.ranking.records import AWAY, LATER_VISIT, NEW

_FULL_TRAINING_EVENTS = 4000
_RAREST = 128
_FEWEST_USERS = 3  # of an item, for a repeat to teach
_LONG_HISTORY = 256  # entries; a longer one costs more, and teaches `later` that much more rarely
_DRAWS = 16  # other items that share the gradient, drawn by their probability

first_excluded = inlined(rules.first_excluded)


@inlined
def is_due(model: Model, ranker: int) -> bool:
    """Every event teaches at first, then ever fewer, down to one in `_RAREST`, or half that."""
    events = model.clock[0]["events"]
    draw = np.float64(mix(2 * events + ranker)) * 2.0**-64
    if ranker == LATER:  # it goes by the events that it can learn from
        return bool(draw * min(model.blend.later_rarity[0], 2 * _RAREST) < 1)
    return bool(draw * min(events / _FULL_TRAINING_EVENTS, _RAREST) < 1)


@inlined
def most_own(model: Model) -> int:
    return MANY_OWN if model.rules.allow_seen or model.history.some_stay else FEW_OWN


@inlined
def most_own_later(model: Model) -> int:
    """Few, where the settings keep them out and users hardly ever take an item twice."""
    clock = model.clock[0]
    repeats = clock["events"] > 1.03 * (model.history.totals[1] + clock["absent_pairs"])
    return LATER_OWN if repeats or most_own(model) == MANY_OWN else FEW_OWN


@inlined
def _says_nothing(model: Model, user: int, item: int, code: int, time: float) -> bool:
    """No list offers an item without users, and one user must not teach by repeats."""
    place = histories.find(model.history, user, item)
    users = item_features.users(model.signals.item_features, item)
    if users < (1 if place < 0 else _FEWEST_USERS):
        return True
    return place >= 0 and popularity.is_repeat(model.signals.popularity, place, code, 1.0, time)


@inlined
def _add_leaders(model: Model, scratch: Scratch, rows: int) -> int:
    """The user's own items stay out. They would teach that a fresh event makes an item worse."""
    excluded = first_excluded(model.rules.allow_seen)
    for rank in range(model.blend.leader_count[0]):
        item = model.blend.leaders[rank]
        listed = candidates.is_listed(scratch, item)
        if not listed and own.standing(model.history, scratch, item) < excluded:
            rows = candidates.list_item(scratch, rows, item)
    return rows


@inner
def _write_slopes(
    scratch: Scratch, mode: int, personal: int, rows: int, liked: int, draw: float
) -> None:
    """Turn the scores into the loss's slopes: probability − [liked]. Unlikely rows pool theirs."""
    values, top = scratch.scores, np.float32(-np.inf)
    for row in range(rows):
        values[mode, row] += values[PERSONAL_SCORES + min(mode, AWAY), row] if row < personal else 0
        top = max(top, values[mode, row])
    for row in range(0, rows, WIDTH):
        store(values, mode, row, exp2((load16(values, mode, row) - top) * math.log2(math.e)))
    mass = np.float32(0)
    for row in range(rows):
        mass += values[mode, row]
    pooled = draw / _DRAWS
    for row in range(rows):
        error = values[mode, row] / mass
        if scratch.items[row] == liked:
            error -= 1
        elif error < 1 / _DRAWS:
            pooled += error
            error = 1 / _DRAWS if pooled >= 1 / _DRAWS else 0
            pooled -= error
        values[mode, row] = error


@inner
def train(
    model: Model, scratch: Scratch, ranker: int, user: int, liked: int, code: int, time: float
) -> None:
    """One step, on the state from before the event. Nothing is learned if no list held the item.

    `later` learns only in a visit after the user's first, from what they had before that visit.
    """
    blend, mode, personal = model.blend, context.user_mode(model, user), 0
    began, _, visits = context.visit_at(model, user, time)
    draw = np.float64(mix(mix(model.clock[0]["events"]))) * 2.0**-64
    is_long = (draw * 1000 % 1) * model.history.user_heads[user]["length"] > _LONG_HISTORY
    if ranker == LATER and (mode == NEW or visits < 2 or is_long):
        return
    needed = -1 if blend.item_leading[liked] else liked
    if (mode == NEW and needed >= 0) or _says_nothing(model, user, liked, code, time):
        return
    context.of_user(model, scratch, user)
    candidates.start_rows(scratch)
    if ranker == LATER:
        blend.later_rarity[0] = min(blend.later_rarity[0] * (1 + 1 / _FULL_TRAINING_EVENTS), 1e6)
        context.for_later(model, scratch, time, began)
        mode = LATER_VISIT
        personal = candidates.collect(model, scratch, most_own_later(model), needed)
    elif mode != NEW:
        context.for_next(model, scratch)
        personal = candidates.collect(model, scratch, most_own(model), needed)
    if personal < 0:
        return
    rows = _add_leaders(model, scratch, personal)
    if not candidates.is_listed(scratch, liked):
        return
    candidates.describe_items(model, scratch, personal, rows)
    scores.shared(model, 1 << mode, False, scratch, rows)
    scores.personal(blend, ranker, False, scratch, personal)
    _write_slopes(scratch, mode, personal, rows, liked, draw)
    errors, inputs = scratch.scores[mode, :rows], scratch.inputs
    if mode == NEW:
        cold_start.descend(blend.cold_start, inputs, errors)
        return
    both, head, given = scores.networks(blend, ranker), min(mode, AWAY), scratch.context
    rate = max(0.006 / math.sqrt(1 + both.shared.steps[0] / 2000), 0.002)
    decay, slowest = (0.2, 1e-3) if ranker == LATER else (0.05, 2e-3)
    rate *= 0.7 if ranker == LATER else 0.5
    network.descend(
        both.shared, SHARED, given, scratch.shared, head, inputs, errors, rate, decay, slowest
    )
    network.descend(
        both.personal,
        PERSONAL,
        given,
        scratch.personal,
        head,
        inputs,
        errors[:personal],
        rate,
        decay,
        slowest,
    )
