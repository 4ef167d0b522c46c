"""A retrain of the taste factors: from nothing, on every history, with a gate.

Conjugate gradients bring the rows close, and a last epoch settles them factor by factor.

The last new pairs are held back. The candidate ranks each one's item against another that was taken
about then, and learns it, as the live model did. It must win at least as often.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Flags, Floats, Longs, Records, Rows
from freshrec.engine.jit.decorators import kernel
from freshrec.engine.model import Model
from freshrec.engine.signals import pool, taste
from freshrec.engine.signals.taste import REMEMBERED, RIVAL_LAG, Factors
from freshrec.engine.state import arrays
from freshrec.engine.state import history as histories
from freshrec.engine.taste import fit, solve

_FEWEST_HELD_BACK = 50
_ROUGH_EPOCHS = 7
_NEW_PAIR = np.dtype(
    [(name, "i4") for name in ("user", "item", "items", "users", "rival", "won")] + [("e", "f4")]
)


class TasteVerdict(NamedTuple):
    accepted: bool
    reason: str  # "accepted", "worse", "too_few_events" or "cancelled"
    held_back: int = 0
    live_auc: float = math.nan  # the share of those that it ranked above their rivals
    candidate_auc: float = math.nan


class TasteRetraining:
    """Only `run` belongs on the background thread."""

    def __init__(self, model: Model) -> None:
        state, users = model.signals.taste, int(model.clock[0]["users"])
        arrivals = int(state.counters[taste.ARRIVALS])
        count = min(arrivals // 10, REMEMBERED - RIVAL_LAG)
        ring = state.arrivals[np.arange(arrivals - count - RIVAL_LAG, arrivals) % REMEMBERED]
        places = ring["place"][RIVAL_LAG:].astype(np.int64)
        held = _new_pairs(model, places)
        held["rival"] = model.history.entries["code"][ring["place"][:count]] >> 7
        held["won"] = ring["won"][RIVAL_LAG:]
        standing = held["won"] != taste.GONE
        self._held = held[standing & (held["e"] > 0)]
        self._sides = fit.copy_pairs(model, np.ones(users, np.bool_), places[standing])
        self._lengths = model.history.user_heads["length"][:users].copy()
        self.candidate: Factors | None = None
        self._verdict = TasteVerdict(False, "cancelled")

    def run(self, stop: Flags) -> None:
        sides, held = self._sides, self._held
        del self._sides
        if len(held) < _FEWEST_HELD_BACK:
            self._verdict = TasteVerdict(False, "too_few_events")
            return
        rows = (*(len(side.ends) for side in sides), solve.RANK + 1, taste.LOADS)
        candidate = Factors(*(arrays.zeros((count, solve.RANK), np.float32) for count in rows))
        epochs = [*[fit.improve] * _ROUGH_EPOCHS, _factor_by_factor]
        fit.alternate(candidate, sides, np.zeros(rows[1], np.int32), epochs, stop)
        if stop[0]:
            return
        live, found = float(held["won"].mean()), _rank_then_learn(candidate, held) / len(held)
        reason = "accepted" if found >= live else "worse"
        self._verdict = TasteVerdict(found >= live, reason, len(held), live, found)
        self.candidate = candidate

    def finish(self, model: Model) -> TasteVerdict:
        """If the candidate has passed, it learns the pairs that came meanwhile and goes live."""
        if self.candidate is None or not self._verdict.accepted:
            return self._verdict
        live, lengths = model.signals.taste.factors, model.history.user_heads["length"]
        for ours, theirs in zip(live, self.candidate, strict=True):
            ours[: len(theirs)], ours[len(theirs) :] = theirs, 0
        added = lengths[: model.clock[0]["users"]].copy()
        added[: len(self._lengths)] -= self._lengths
        live.user_vectors[np.flatnonzero(added < 0)] = 0  # erased
        users = np.flatnonzero(added > 0).astype(np.int32)
        places = np.empty(added[users].sum(), np.int64)
        _newest_places(model.history, users, added, places)
        pairs = _new_pairs(model, places[::-1].copy())
        _rank_then_learn(live, pairs[pairs["e"] > 0])
        pool.refill(model)
        return self._verdict


def _new_pairs(model: Model, places: Longs) -> Records:
    pairs = np.zeros(len(places), _NEW_PAIR)
    _describe(model, places, pairs)
    return pairs


@kernel
def _describe(model: Model, places: Longs, out: Records) -> None:
    for index in range(len(places)):
        entry, pair = model.history.entries[places[index]], out[index]
        if histories.has(entry, histories.COUNTED):
            user, item = histories.user_of(model.history, places[index]), histories.item_of(entry)
            pair["user"], pair["items"] = user, model.signals.user_neighbours.user_items[user] - 1
            pair["item"], pair["users"] = item, model.signals.item_neighbours.item_users[item] - 1
            pair["e"] = taste.confidence_of(entry, model.signals.taste.weighting)


@kernel
def _newest_places(history: histories.History, users: Rows, counts: Rows, out: Longs) -> None:
    length = 0
    for user in users:
        place = histories.newest(history, user)
        for _ in range(counts[user]):
            out[length], length = place, length + 1
            place = histories.before(history, place)


@kernel
def _factor_by_factor(
    gram: Floats, others: Floats, side: fit.Side, rows: Floats, work: Floats
) -> None:
    for row in range(len(rows)):
        pairs = side.pairs[side.ends[row - 1] if row else 0 : side.ends[row]]
        if len(pairs):
            solve.factor_by_factor(gram, others, pairs, rows, row, work)


@kernel
def _rank_then_learn(factors: Factors, pairs: Records) -> int:
    wins = 0
    for pair in pairs:
        wins += taste.prefers(factors, pair["user"], pair["item"], pair["rival"])
        taste.step(factors, pair["user"], pair["item"], pair["e"], pair["items"], pair["users"])
    return wins
