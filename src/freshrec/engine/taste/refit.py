"""Refit the live taste factors in the stream, each time the history has grown by a share.

So they are good as soon as a history is loaded, at a cost for each event that stays about level.
"""

import numpy as np

from freshrec.arrays import Flags
from freshrec.engine.model import Model
from freshrec.engine.signals import pool, taste
from freshrec.engine.state import history
from freshrec.engine.taste import fit
from freshrec.ranking.taste import HALF_LIFE, MEAN_RATING, MEAN_WEIGHT, NOW

_MOST_PAIRS = 4_000_000  # which take under a second. Only a retrain reads more.
_LEAST_GROWTH, _MOST_GROWTH = 0.1, 0.5  # of the history between refits
_RECENT_SHARE = 0.1  # of the pairs: these are within one half-life


def run(model: Model) -> None:
    state, clock, pairs = model.signals.taste, model.clock[0], int(model.history.totals[1])
    growth = _growth(pairs + int(clock["absent_pairs"]))
    state.counters[taste.NEXT_FIT] = clock["events"] + max(
        int(growth * min(pairs, _MOST_PAIRS)), 10
    )
    if model.rules.ratings_only or not pairs:
        return
    _set_weighting(model)
    sides = fit.copy_pairs(model, _latest_users(model), np.empty(0, np.int64))
    users = model.signals.item_neighbours.item_users[: clock["items"]]
    epochs = [fit.improve] * (1 if growth < 2 * _LEAST_GROWTH else 2)
    fit.alternate(state.factors, sides, users, epochs, np.zeros(1, np.bool_))
    pool.refill(model)


def _growth(pairs: int) -> float:
    """Refits are rarer for a large history, which changes slowly, and for a tiny one."""
    return min(max((pairs - 200_000) / 1.5e6, 200 / (pairs + 1), _LEAST_GROWTH), _MOST_GROWTH)


def _set_weighting(model: Model) -> None:
    weighting, now = model.signals.taste.weighting, model.clock[0]["now"]
    places = history.CHUNK * int(model.history.totals[0])
    sample = model.history.entries[: places : 2 * (places // 4000) + 1]  # an odd step
    sample = sample[sample["code"] & history.COUNTED != 0]
    weights = sample["value"][sample["code"] & history.RATED == 0]
    weighting[NOW], weighting[MEAN_RATING] = now, model.factors.scale[0]["mean"]
    weighting[MEAN_WEIGHT] = max(np.sqrt(weights).mean() ** 2, 1e-9) if len(weights) else 1
    if len(sample):
        rank = round((1 - _RECENT_SHARE) * (len(sample) - 1))
        weighting[HALF_LIFE] = max(now - np.partition(sample["time"], rank)[rank], 3600)


def _latest_users(model: Model) -> Flags:
    """The users who acted last, up to `_MOST_PAIRS`."""
    users = int(model.clock[0]["users"])
    if model.history.totals[1] <= _MOST_PAIRS:
        return np.ones(users, np.bool_)
    step = users // 100_000 + 1
    last, lengths = model.recent_items.user_last[:users], model.history.user_heads["length"][:users]
    order = np.argsort(-last[::step], kind="stable")
    within = np.searchsorted(lengths[::step][order].cumsum() * step, _MOST_PAIRS)
    latest: Flags = last >= last[::step][order[min(int(within), len(order) - 1)]]
    return latest
