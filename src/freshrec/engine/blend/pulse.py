"""What the blend knows of an item whoever asks: counts at many time scales, its age, its rating."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats
from freshrec.engine import tables
from freshrec.engine.compiling import inlined
from freshrec.engine.vectors import WIDTH, Lanes, exp2, load16, log2, store

_HOUR, _DAY, _EVER = 3600, 86_400, np.inf
# The half-lives of the lanes that count all events, and of those that count liked ones.
_ALL = (300, 1800, 3 * _HOUR, 18 * _HOUR, 5 * _DAY, 30 * _DAY, 365 * _DAY, _EVER)
_LIKED = (12 * _HOUR, 7 * _DAY, _EVER)
COUNTS = len(_ALL) + len(_LIKED)
USERS, AGE, SILENCE, RATING = range(COUNTS, COUNTS + 4)

# Counts stay at a landmark time, and a later event adds a little more than 1. Decaying them at
# every event of a busy item would round to no decay at all.
_LANDMARK_SECONDS = 60.0
_LANDMARK, _FIRST, _LAST = range(3)


def _lanes(values: dict[int, float], rest: float = 0.0) -> list[float]:
    return [values.get(lane, rest) for lane in range(WIDTH)]


_RATES, _ANY, _LIKE, _GAINS, _IS_USERS, _IS_AGE, _IS_SILENCE, _IS_RATING, _CENTRE = range(9)
_TABLE = np.array(
    [
        _lanes({lane: 1 / half_life for lane, half_life in enumerate(_ALL + _LIKED)}),
        _lanes(dict.fromkeys(range(len(_ALL)), 1.0)),
        _lanes(dict.fromkeys(range(len(_ALL), COUNTS), 1.0)),
        _lanes({AGE: 1 / _HOUR, SILENCE: 1 / 600}, 2.0),
        *(_lanes({lane: 1.0}) for lane in (USERS, AGE, SILENCE, RATING)),
        _lanes({3: 0.25, 4: 0.5, 5: 0.75, 6: 1, 7: 1, 9: 0.5, 10: 1, USERS: 1, AGE: 2, SILENCE: 1}),
    ],
    np.float32,
)


class Pulses(NamedTuple):
    item_counts: Floats  # (item, WIDTH)
    item_times: Doubles  # the landmark, the first event and the last


def create() -> Pulses:
    return Pulses(tables.zeros((0, WIDTH), np.float32), tables.zeros((0, 4), np.float64))


@inlined
def add(pulses: Pulses, item: int, liked: bool, time: float) -> None:
    times, rates = pulses.item_times, load16(_TABLE, _RATES, 0)
    counts = load16(pulses.item_counts, item, 0)
    if time - times[item, _LANDMARK] > _LANDMARK_SECONDS:
        counts *= exp2(rates * (times[item, _LANDMARK] - time))
        times[item, _LANDMARK] = time
    step = load16(_TABLE, _ANY, 0) + load16(_TABLE, _LIKE, 0) * np.float32(liked)
    counts += step * exp2(rates * (time - times[item, _LANDMARK]))
    store(pulses.item_counts, item, 0, counts)
    times[item, _FIRST] = min(times[item, _FIRST], time) if times[item, _FIRST] else time
    times[item, _LAST] = max(times[item, _LAST], time)


@inlined
def features(pulses: Pulses, item: int, users: int, rating: np.float32, now: float) -> Lanes:
    """The item's inputs to both networks, each roughly from -1 to 2."""
    times = pulses.item_times
    raw = load16(pulses.item_counts, item, 0)
    raw *= exp2(load16(_TABLE, _RATES, 0) * (times[item, _LANDMARK] - now))
    raw += load16(_TABLE, _IS_USERS, 0) * users
    raw += load16(_TABLE, _IS_AGE, 0) * (now - times[item, _FIRST] if times[item, _FIRST] else 0.0)
    raw += load16(_TABLE, _IS_SILENCE, 0) * min(now - times[item, _LAST], 3e7)
    logs = log2(raw * load16(_TABLE, _GAINS, 0) + 1) * 0.25 - load16(_TABLE, _CENTRE, 0)
    return logs + load16(_TABLE, _IS_RATING, 0) * rating
