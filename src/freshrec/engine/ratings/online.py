"""The rating model: learning one rating at a time, predicting, and the vectors to publish."""

import numpy as np

from freshrec.arrays import Floats
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.jit.intrinsics import CACHE_LINE, below, mix, prefetch, prefetch_row
from freshrec.engine.ratings import scale as scales
from freshrec.engine.ratings.sgd import (
    affinity,
    bounded,
    estimate,
    fade,
    fame,
    newness,
    offset,
    step,
    step_alone,
    step_factors,
    step_user,
)
from freshrec.engine.ratings.state import (
    BIAS,
    REMEMBERED,
    UPCOMING,
    Factors,
    bin_row,
    create,
    forget_user,
    merge_user,
    open_bins,
    start_item,
    start_user,
)
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import History

__all__ = [
    "Factors",
    "affinity",
    "bounds",
    "create",
    "dislike_line",
    "forget_user",
    "item_offset",
    "item_vector",
    "item_vectors",
    "learn",
    "learn_again",
    "learn_once",
    "merge_user",
    "predict",
    "prefetch_event",
    "prefetch_item",
    "recall",
    "standardised",
    "start_item",
    "start_user",
    "user_vector",
    "vector_size",
]

_REPLAY_SHARE = np.float32(0.4)  # of the factors' rate
_EXTRA_COLUMNS = 5


@inlined
def prefetch_item(factors: Factors, item: int) -> None:
    prefetch_row(factors.item_factors, item)


@inlined
def prefetch_event(factors: Factors, user: int, item: int) -> None:
    prefetch_row(factors.user_factors, user)
    prefetch_item(factors, item)
    prefetch(factors.user_terms, user, 0)
    prefetch(factors.user_terms, user, CACHE_LINE // 2)  # a record may lie across two lines
    prefetch(factors.item_terms, item, 0)


@inlined
def standardised(factors: Factors, rating: float) -> np.float32:
    """`rating` in spreads from the mean, within ±3. At least 0 means liked."""
    return bounded(scales.standard(factors.scale[0], rating))


@inlined
def item_offset(factors: Factors, item: int) -> np.float32:
    """b_i + m_i·d of the newest bin, in spreads."""
    return offset(factors, item, bin_row(factors, np.inf))


@kernel
def bounds(factors: Factors) -> tuple[float, float]:
    """The declared scale, or else the range of the ratings so far, without stray values."""
    if np.isnan(factors.rules.low):
        return factors.scale[0]["low"], factors.scale[0]["high"]
    return factors.rules.low, factors.rules.high


@inlined
def _as_rating(factors: Factors, standard: np.float32) -> float:
    low, high = bounds(factors)
    scale = factors.scale[0]
    return float(min(max(scale["mean"] + scale["spread"] * standard, low), high))


@kernel
def predict(factors: Factors, user: int, item: int, time: float) -> float:
    """The expected rating, within the bounds. An unknown user or item is -1."""
    row, shared = bin_row(factors, time), factors.shared[0]
    if user < 0:
        known = offset(factors, item, row) if item >= 0 else np.float32(0)
        return _as_rating(factors, shared["newcomer"] + known)
    if item >= 0:
        return _as_rating(factors, estimate(factors, user, item, row, time))
    terms = factors.user_terms[user]
    bias = terms["bias"] + fade(factors, terms, time) * terms["visit"]
    rest = shared["newcomer"] * newness(terms) - terms["fame"] * shared["usual_fame"]
    return _as_rating(factors, bias + rest)


@kernel
def learn(
    factors: Factors, history: History, user: int, item: int, rating: float, time: float
) -> float:
    """Learn a rating, then replay a few past ones. Returns it less its prediction from before.

    That is NaN for a stray, which is learned as the nearest end of the scale.
    """
    missed = learn_once(factors, user, item, rating, time)
    for _ in range(factors.rules.replays):
        place = _draw(factors, history)
        entry = history.entries[place]
        if histories.has(entry, histories.RATED):
            rater, rated = histories.user_of(history, place), histories.item_of(entry)
            target = scales.standard(factors.scale[0], entry["value"])
            _replay(factors, rater, rated, target, entry["time"])
    return missed


@inlined
def learn_once(factors: Factors, user: int, item: int, rating: float, time: float) -> float:
    """`learn` without the replays."""
    scale = factors.scale[0]
    open_bins(factors, time)
    row = bin_row(factors, time)
    expected = estimate(factors, user, item, row, time)
    prediction = _as_rating(factors, expected)
    remembered = factors.errors[scale["seen"] & (REMEMBERED - 1)]
    is_first, declared = factors.user_terms[user]["count"] == 0, not np.isnan(factors.rules.low)
    usual = scales.observe(scale, user, is_first, rating, declared)
    remembered["user"], remembered["item"] = user, item
    remembered["error"] = scales.held(scale, rating) - prediction
    step(factors, user, item, row, time, bounded(scales.standard(scale, rating) - expected))
    return rating - prediction if usual else np.nan


@inlined
def learn_again(factors: Factors, user: int, item: int, rating: float, time: float) -> None:
    """Learn one more of a user's many ratings of an item. Nothing that others share moves."""
    expected = estimate(factors, user, item, bin_row(factors, time), time)
    step_user(factors, user, item, bounded(scales.standard(factors.scale[0], rating) - expected))


@inlined
def recall(factors: Factors, user: int, item: int, rating: float, time: float) -> None:
    """Learn a past rating of a user whose terms were dropped. All that others share has it."""
    expected = estimate(factors, user, item, bin_row(factors, time), time)
    error = bounded(scales.standard(factors.scale[0], rating) - expected)
    step_alone(factors, user, item, time, error)


@kernel
def dislike_line(factors: Factors) -> float:
    """Ratings up to this one, and all below zero, are dislikes."""
    return scales.lowest_quarter(factors.scale[0], factors.rules.low, factors.rules.high)


@inlined
def _replay(factors: Factors, user: int, item: int, target: np.float32, time: float) -> None:
    """Replay a standardised rating. Only p and q move: the biases gain nothing from it."""
    error = bounded(target - estimate(factors, user, item, bin_row(factors, time), time))
    step_factors(factors, user, item, error, _REPLAY_SHARE * factors.rules.factor_rate)


@inlined
def _draw(factors: Factors, history: History) -> int:
    """A random place in the history. Its entry, and then its rows, were prefetched on the way."""
    shared = factors.shared[0]
    turn, upcoming = shared["draws"], shared["upcoming"]
    shared["draws"] += 1
    place, halfway = upcoming[turn % UPCOMING], upcoming[(turn + UPCOMING // 2) % UPCOMING]
    upcoming[turn % UPCOMING] = latest = below(mix(turn), histories.places_in_use(history))
    prefetch(history.entries, latest, 0)
    prefetch(history.entries, latest, 12)
    prefetch(history.links, latest // histories.CHUNK, 0)
    entry = history.entries[halfway]
    if histories.has(entry, histories.RATED):
        prefetch_event(factors, histories.user_of(history, halfway), histories.item_of(entry))
    return int(place)


@kernel
def vector_size(factors: Factors) -> int:
    return factors.rules.rank + _EXTRA_COLUMNS


@kernel
def user_vector(factors: Factors, user: int, time: float, out: Floats) -> None:
    """Write the vector whose product with an item's is the prediction at `time`, unclipped."""
    rank = factors.rules.rank
    for k in range(rank):
        out[k] = factors.user_factors[user, k] if user >= 0 else 0
    out[rank] = out[rank + 1] = out[rank + 2] = 0
    out[rank + 3] = out[rank + 4] = 1
    if user >= 0:
        terms = factors.user_terms[user]
        out[rank] = terms["bias"] + fade(factors, terms, time) * terms["visit"]
        out[rank + 1], out[rank + 2] = terms["slope"], terms["fame"]
        out[rank + 3] = newness(terms)


@kernel
def item_vector(factors: Factors, item: int, time: float, out: Floats) -> None:
    """Write the item's side of the prediction, which carries everything that all users share."""
    rank, shared = factors.rules.rank, factors.shared[0]
    mean, spread = factors.scale[0]["mean"], factors.scale[0]["spread"]
    for k in range(rank):
        out[k] = spread * factors.item_factors[item, k] if item >= 0 else 0
    out[rank], out[rank + 3] = spread, spread * shared["newcomer"]
    if item >= 0:
        out[rank + 1] = spread * factors.item_terms[item, BIAS]
        out[rank + 2] = spread * fame(factors, item)
        out[rank + 4] = mean + spread * offset(factors, item, bin_row(factors, time))
    else:
        out[rank + 1], out[rank + 2], out[rank + 4] = 0, -spread * shared["usual_fame"], mean


def item_vectors(factors: Factors, items: int, time: float) -> Floats:
    out = np.empty((items, vector_size(factors)), np.float32)
    _fill_item_vectors(factors, time, out)
    return out


@kernel
def _fill_item_vectors(factors: Factors, time: float, out: Floats) -> None:
    for item in range(len(out)):
        item_vector(factors, item, time, out[item])
