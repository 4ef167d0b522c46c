"""popularity(i) = Σ over events on i of  weight / (1 + (now − t) / h), for any h of 1 s or more.

1 / (1 + x) = ∫ s e⁻ˢ e⁻ˢˣ d(ln s). The trapezoid rule at s = λh, with rates λ a factor of three
apart, makes that a short sum of exponentials that is within 0.2%. Each exponential decays in
place, in any order of events.

One user's events of one type on one item count once a day. What each (user, item) pair has added
is kept as its *credit*, so that a refund, a dislike or an erasure can take it back.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Bytes, Doubles, Floats, Records
from freshrec.engine.jit.decorators import inlined, inner, kernel
from freshrec.engine.jit.intrinsics import prefetch_row
from freshrec.engine.signals.contract import Event, Waking
from freshrec.engine.state import arrays
from freshrec.engine.state import history as histories
from freshrec.ranking.trends import SLOWEST_RATE, TERMS
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

VERSION = 2

_TOTAL, _TIME = TERMS, TERMS + 1
_DAY = 86_400
_TYPE_CODES = 2048

_CREDIT = np.dtype(
    [
        ("time", "u4"),  # the mean time of `latest`, in Unix seconds
        ("types", "u4"),  # a bit for each type that is counted in `latest`
        ("latest", "f4"),  # the weights of the last day on which the pair was counted
        ("earlier", "f4"),
    ]
)


class Popularity(NamedTuple):
    item_sums: Doubles  # decayed sums, slowest first; the undecayed sum; the time they are at
    entry_credits: Records
    idle_credits: Records
    type_numbers: Bytes  # by type code, from 1 in order of appearance; last, how many there are


def create(settings: ModelSettings) -> Popularity:
    return Popularity(
        arrays.zeros((0, TERMS + 2), np.float64),
        arrays.zeros(0, _CREDIT),
        arrays.zeros(0, _CREDIT),
        np.zeros(_TYPE_CODES + 1, np.uint8),
    )


@inlined
def _tripled(lost: float) -> float:
    """1 − e⁻³ˣ from 1 − e⁻ˣ."""
    return lost * (3 + lost * (lost - 3))


@inlined
def _add(popularity: Popularity, item: int, weight: float, time: float) -> None:
    sums = popularity.item_sums
    gap = time - sums[item, _TIME]
    lost = -math.expm1(-SLOWEST_RATE * abs(gap))
    for term in range(TERMS):
        if gap >= 0:
            sums[item, term] = sums[item, term] * (1 - lost) + weight
        else:
            sums[item, term] += weight * (1 - lost)
        lost = _tripled(lost)
    sums[item, _TOTAL] += weight
    sums[item, _TIME] = max(time, sums[item, _TIME])


@inlined
def _type_bit(popularity: Popularity, code: int) -> int:
    numbers, code = popularity.type_numbers, code % _TYPE_CODES
    if not numbers[code]:
        numbers[code] = numbers[_TYPE_CODES] = numbers[_TYPE_CODES] % 32 + 1
    return 1 << int(np.int64(numbers[code]) - 1)


@inlined
def is_repeat(popularity: Popularity, place: int, code: int, weight: float, time: float) -> bool:
    """Whether the pair at this place of the history has had its count of this type for the day."""
    credit = popularity.entry_credits[place]
    days = (time - credit["time"]) / _DAY
    if days <= -1 and credit["types"]:  # which earlier days were counted is not kept
        return bool(credit["earlier"] + weight > -days * weight)
    return bool(days < 1 and np.int64(credit["types"]) & _type_bit(popularity, code))


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    prefetch_row(model.signals.popularity.item_sums, item)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    popularity, weight, time = model.signals.popularity, event.weight, event.time
    if event.code < 0:
        return
    credit, bit = popularity.entry_credits[event.place], _type_bit(popularity, event.code)
    gap = time - credit["time"]
    if gap >= _DAY or not credit["types"]:
        credit["earlier"] += credit["latest"]
        credit["time"], credit["types"], credit["latest"] = time, bit, weight
    elif gap <= -_DAY:
        credit["earlier"] += weight
    else:
        credit["time"] = credit["time"] + gap * weight / (credit["latest"] + weight)
        credit["types"] = np.int64(credit["types"]) | bit
        credit["latest"] += weight
    _add(popularity, event.item, weight, time)


@inner
def take_back(model: "Model", user: int, place: int) -> None:
    """Subtract a pair's credit. That of earlier days is taken to be from its first."""
    popularity, entry = model.signals.popularity, model.history.entries[place]
    item, first_time = histories.item_of(entry), histories.first_time(entry)
    credit, sums = popularity.entry_credits[place], popularity.item_sums
    if not credit["types"]:
        return
    total = sums[item, _TOTAL]
    _add(popularity, item, -np.float64(credit["latest"]), np.float64(credit["time"]))
    _add(popularity, item, -np.float64(credit["earlier"]), min(first_time, sums[item, _TIME]))
    spent = sums[item, _TOTAL] <= 1e-6 * total
    for term in range(TERMS + 1):
        sums[item, term] = 0 if spent else max(sums[item, term], 0)
    credit["time"] = credit["types"] = credit["latest"] = credit["earlier"] = 0


@inlined
def wake(model: "Model", user: int, waking: Waking) -> None:
    given = model.signals.popularity.idle_credits[waking.source]
    model.signals.popularity.entry_credits[waking.place] = given
    given["time"] = given["types"] = given["latest"] = given["earlier"] = 0


@inlined
def move_credit(popularity: Popularity, source: int, target: int) -> None:
    """Give one pair's credit to another pair of the same item."""
    given, own = popularity.entry_credits[source], popularity.entry_credits[target]
    own["earlier"] += given["earlier"]
    if given["time"] >= own["time"] + _DAY:
        own["earlier"] += own["latest"]
        own["time"], own["types"], own["latest"] = given["time"], given["types"], given["latest"]
    elif own["time"] >= given["time"] + _DAY:
        own["earlier"] += given["latest"]
    else:
        own["types"] |= given["types"]
        own["latest"] += given["latest"]
    given["time"] = given["types"] = given["latest"] = given["earlier"] = 0


@inlined
def count(popularity: Popularity, item: int) -> float:
    return float(popularity.item_sums[item, _TOTAL])


@inlined
def decayed(popularity: Popularity, coefficients: Doubles, item: int, now: float) -> float:
    sums = popularity.item_sums
    lost = -math.expm1(-SLOWEST_RATE * max(now - sums[item, _TIME], 0.0))
    value = coefficients[_TOTAL] * sums[item, _TOTAL]
    for term in range(TERMS):
        value += coefficients[term] * sums[item, term] * (1 - lost)
        lost = _tripled(lost)
    return float(value)


@kernel
def score_all(
    popularity: Popularity, coefficients: Doubles, now: float, trending: Floats, popular: Floats
) -> None:
    for item in range(len(trending)):
        trending[item] = decayed(popularity, coefficients, item, now)
        popular[item] = count(popularity, item)
