"""What the blend knows of an item whoever asks: users at many time scales, its age, its rating.

Each user counts once. An item's latest user enters the counts that decay only when the next one
comes, so that no one id, with any events at any time, can make an item look like a trend.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Records
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import prefetch as prefetch_line
from freshrec.engine.jit.intrinsics import rough_log2
from freshrec.engine.jit.simd import WIDTH, Lanes, exp2, larger, load16, log2, store
from freshrec.engine.signals.contract import Event, Waking
from freshrec.engine.state import arrays
from freshrec.engine.state import history as histories
from freshrec.engine.state.renumbering import Past, Renumbering
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

VERSION = 3

_HOUR, _DAY, _EVER = 3600, 86_400, np.inf
# The half-lives of the lanes that count all users, and of those that count users who liked it.
_ALL = (300, 1800, 3 * _HOUR, 18 * _HOUR, 5 * _DAY, 30 * _DAY, 365 * _DAY, _EVER)
_LIKED = (12 * _HOUR, 7 * _DAY, _EVER)
COUNTS = len(_ALL) + len(_LIKED)
MONTH = _ALL.index(30 * _DAY)
_USERS, _LIKERS = len(_ALL) - 1, COUNTS - 1
_REGRETS, AGE, SILENCE, RATING, _WEIGHTS = range(COUNTS, WIDTH)

# Values stay at a landmark time, and a later event adds a little more than 1. Decaying them at
# every event of a busy item would round to no decay at all.
_LANDMARK_SECONDS = 60.0
_REGRETTED = np.float32(-1e-30)  # the weight of a pair that was counted, and then disliked
_USUAL_USERS = 10  # an item's mean weight starts as if so many users had given it the site's mean


def _lanes(values: dict[int, float], rest: float = 0.0) -> list[float]:
    return [values.get(lane, rest) for lane in range(WIDTH)]


_RATES, _ANY, _LIKE, _FLOOR, _AGEING, _GAINS, _PLAIN, _CENTRE = range(8)
_TABLE = np.array(
    [
        _lanes({lane: 1 / half_life for lane, half_life in enumerate(_ALL + _LIKED)}),
        _lanes(dict.fromkeys(range(_USERS), 1.0)),
        _lanes(dict.fromkeys(range(len(_ALL), _LIKERS), 1.0)),
        _lanes({RATING: -np.inf}),
        _lanes({AGE: 1.0, SILENCE: 1.0}),
        _lanes({AGE: 1 / _HOUR, SILENCE: 1 / 600, _REGRETS: 0, RATING: 0, _WEIGHTS: 0}, 2.0),
        _lanes({RATING: 1.0}),
        _lanes({3: 0.25, 4: 0.5, 5: 0.75, 6: 1, 7: 1, 9: 0.5, 10: 1, AGE: 2, SILENCE: 1}),
    ],
    np.float32,
)

_TIMES = np.dtype(
    [
        ("landmark", "f8"),
        ("waiting_time", "f8"),
        ("waiting_user", "i8"),  # the latest user's `_mark`, or 0
        ("waiting_liked", "i8"),
    ]
)


class ItemFeatures(NamedTuple):
    item_values: Floats  # (item, WIDTH), as of the landmark
    item_times: Records
    entry_weights: Floats  # each pair's strongest weight, negated unless it counts as liked
    idle_weights: Floats
    totals: Doubles  # of those weights, and of the pairs


def create(settings: ModelSettings) -> ItemFeatures:
    return ItemFeatures(
        arrays.zeros((0, WIDTH), np.float32),
        arrays.zeros(0, _TIMES),
        arrays.zeros(0, np.float32),
        arrays.zeros(0, np.float32),
        np.zeros(2),
    )


def renumber_items(state: ItemFeatures, items: Renumbering, past: Past) -> None:
    lost = state.item_values[items.gone][:, [_WEIGHTS, _USERS]].sum(axis=0, dtype=np.float64)
    state.totals[:] = (state.totals - lost).clip(0) * (state.totals[1] > lost[1])


@inlined
def wake(model: "Model", user: int, waking: Waking) -> None:
    state = model.signals.item_features
    state.entry_weights[waking.place] = state.idle_weights[waking.source]
    state.idle_weights[waking.source] = 0


@inlined
def _mark(model: "Model", user: int) -> int:
    """Never 0, the same whatever the user's slot, and too short to say who an expired user was."""
    return int(np.int64(model.user_seeds[user])) % 65_536 + 1


@inlined
def _count(state: ItemFeatures, item: int, liked: bool, time: float, sign: int) -> None:
    rates, values = load16(_TABLE, _RATES, 0), load16(state.item_values, item, 0)
    times = state.item_times[item]
    passed, age = time - times["landmark"], state.item_values[item, AGE]
    if not times["landmark"] or passed > _LANDMARK_SECONDS:
        age += passed if times["landmark"] else 0
        values *= exp2(rates * -passed)
        times["landmark"], passed = time, 0.0
    step = (load16(_TABLE, _ANY, 0) + load16(_TABLE, _LIKE, 0) * liked) * sign
    values = larger(values + step * exp2(rates * passed), load16(_TABLE, _FLOOR, 0))
    store(state.item_values, item, 0, values)
    state.item_values[item, AGE] = age


@inlined
def prefetch_item(state: ItemFeatures, item: int) -> None:
    prefetch_line(state.item_values, item, 0)
    prefetch_line(state.item_times, item, 0)


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    prefetch_item(model.signals.item_features, item)
    prefetch_line(model.user_seeds, user, 0)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    state, held = (
        model.signals.item_features,
        model.signals.item_features.entry_weights[event.place],
    )
    liked = event.liking >= 0 if event.is_first else held > 0
    weight = np.float32(max(event.weight, 1e-6))
    gain = weight - abs(held)
    if gain > 0:
        state.entry_weights[event.place] = weight if liked else -weight
        state.item_values[event.item, _WEIGHTS] += gain
        state.totals[0] += gain
    if event.is_first:
        state.totals[1] += 1
        state.item_values[event.item, _REGRETS] -= held == _REGRETTED
        _add_user(state, event.item, _mark(model, user), liked, event.time)


@inlined
def _add_user(state: ItemFeatures, item: int, mark: int, liked: bool, time: float) -> None:
    times = state.item_times[item]
    state.item_values[item, _USERS] += 1
    state.item_values[item, _LIKERS] += liked
    if times["waiting_user"] and time < times["waiting_time"]:
        _count(state, item, liked, time, 1)
        return
    if times["waiting_user"]:
        _count(state, item, times["waiting_liked"] != 0, times["waiting_time"], 1)
    times["waiting_time"], times["waiting_user"], times["waiting_liked"] = time, mark, liked


@inner
def take_back(model: "Model", user: int, place: int) -> None:
    state, entry = model.signals.item_features, model.history.entries[place]
    item, time = histories.item_of(entry), histories.first_time(entry)
    times, values = state.item_times[item], state.item_values
    weight, liked = abs(state.entry_weights[place]), state.entry_weights[place] > 0
    state.entry_weights[place] = 0
    state.totals[0] -= weight
    state.totals[1] -= 1
    values[item, _WEIGHTS] = max(values[item, _WEIGHTS] - weight, 0)
    values[item, _USERS] = max(values[item, _USERS] - 1, 0)
    values[item, _LIKERS] = min(max(values[item, _LIKERS] - liked, 0), values[item, _USERS])
    if times["waiting_user"] == _mark(model, user):
        times["waiting_time"] = times["waiting_user"] = times["waiting_liked"] = 0
    else:
        _count(state, item, liked, min(time, times["landmark"] + _LANDMARK_SECONDS), -1)
    if not values[item, _USERS]:
        for lane in range(WIDTH):
            values[item, lane] *= lane in (_REGRETS, RATING)
        times["landmark"] = 0


@inlined
def note_regret(state: ItemFeatures, item: int, place: int) -> None:
    """After a pair was taken back for a refund or a dislike."""
    state.entry_weights[place] = _REGRETTED
    state.item_values[item, _REGRETS] += 1


@inlined
def note_rating(state: ItemFeatures, item: int, above_mean: np.float32) -> None:
    state.item_values[item, RATING] = above_mean


@inlined
def features(state: ItemFeatures, item: int, now: float) -> Lanes:
    """The item's inputs to both networks, each roughly from -1 to 2."""
    passed = min(max(now - state.item_times[item]["landmark"], 0.0), 3e8)
    values = load16(state.item_values, item, 0)
    current = (
        values * exp2(load16(_TABLE, _RATES, 0) * -passed) + load16(_TABLE, _AGEING, 0) * passed
    )
    logs = log2(current * load16(_TABLE, _GAINS, 0) + 1) * 0.25 - load16(_TABLE, _CENTRE, 0)
    return logs + values * load16(_TABLE, _PLAIN, 0)


@inlined
def users(state: ItemFeatures, item: int) -> np.float32:
    return np.float32(state.item_values[item, _USERS])


@inlined
def worth(state: ItemFeatures, item: int) -> np.float32:
    """The log of the weight that a user goes on to give the item, relative to the site's mean.

    The networks estimate the odds of any event. With this added, a score is an expected weight.
    An item whose users regret it, or that has none, falls behind whatever its odds.
    """
    values, usual = state.item_values, np.float32(_USUAL_USERS)
    mean = np.float32(state.totals[0] / state.totals[1] if state.totals[0] > 0 else 1.0)
    count = values[item, _USERS]
    kept = (count + np.float32(1e-3)) / (count + np.float32(1e-3) + values[item, _REGRETS])
    ratio = (values[item, _WEIGHTS] / mean + usual) / (count + usual) * kept * kept
    return np.float32(rough_log2(np.float32(ratio)) * np.float32(0.7) - (0 if count else 5))
