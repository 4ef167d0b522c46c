"""The arrays of the rating model, and how its rows begin and end."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Floats, Records
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.jit.intrinsics import mix
from freshrec.engine.jit.simd import padded
from freshrec.engine.ratings import scale as scales
from freshrec.engine.state import arrays
from freshrec.engine.state.renumbering import Lookup, Past, Renumbering
from freshrec.settings.factors import FactorSettings

VERSION = 2
SETTINGS = ("rank", "time_rank", "bin_width")

WIDE, NARROW = 16, 4  # the vectors that p and q, and m and d, are padded to with zeros
BINS = 1024  # older times share the oldest bin
REMEMBERED = 16_384  # errors, for the gate
UPCOMING = 16

# A term's variance is its prior less what is `known`, so that zeros mean "nothing yet".
USER_TERMS = np.dtype(
    [
        ("time", "f8"),  # of the newest rating
        ("count", "f4"),
        ("bias", "f4"),
        ("visit", "f4"),  # a bias that fades during a pause
        ("slope", "f4"),  # on the item's bias
        ("fame", "f4"),  # slope on the item's fame
        ("bias_known", "f4"),
        ("visit_known", "f4"),
        ("slope_known", "f4"),
        ("fame_known", "f4"),
        ("spare", "f4"),  # named, because numpy leaves stray bytes in the padding of a copy
    ]
)
BIAS, BIAS_KNOWN, COUNT, FAME, TIME_FACTORS = range(5)  # columns of `item_terms`

_SHARED = np.dtype(
    [
        ("newest_bin", "i8"),
        ("draws", "i8"),
        ("upcoming", "i8", UPCOMING),  # places in the history, drawn early so as to be prefetched
        ("newcomer", "f4"),  # how much higher a user's first rating is
        ("usual_fame", "f4"),
    ]
)
_ERROR = np.dtype([("user", "i4"), ("item", "i4"), ("error", "f4")])


class Rules(NamedTuple):
    """The settings, as kernels take them."""

    rank: int
    time_rank: int
    replays: int
    factor_rate: np.float32
    factor_penalty: np.float32
    bias_rate: np.float32
    bias_penalty: np.float32
    time_rate: np.float32
    time_penalty: np.float32
    adaptive: bool
    visit_gap: float
    bins_a_second: float
    low: float  # NaN unless the scale is declared
    high: float


class Factors(NamedTuple):
    user_factors: Floats  # p
    user_terms: Records
    item_factors: Floats  # q
    item_terms: Floats  # four columns, then m
    bins: Floats  # d; bin number n is row n mod BINS
    scale: Records
    shared: Records  # one record
    errors: Records  # a ring: the nth rating is at n mod REMEMBERED, with user -1 once forgotten
    rules: Rules


def create(settings: FactorSettings, rating_scale: tuple[float, float] | None) -> Factors:
    low, high = rating_scale or (np.nan, np.nan)
    width, time_width = padded(settings.rank, WIDE), padded(settings.time_rank, NARROW)
    bins = arrays.zeros((BINS, time_width), np.float32)
    bins[:, : settings.time_rank] = np.resize([0.2, -0.2], settings.time_rank)
    return Factors(
        arrays.zeros((0, width), np.float32),
        arrays.zeros(0, USER_TERMS),
        arrays.zeros((0, width), np.float32),
        arrays.zeros((0, TIME_FACTORS + time_width), np.float32),
        bins,
        scales.create(rating_scale),
        np.zeros(1, _SHARED),
        arrays.zeros(REMEMBERED, _ERROR),
        Rules(
            settings.rank,
            settings.time_rank,
            settings.replays,
            np.float32(settings.factor_rate),
            np.float32(settings.factor_penalty),
            np.float32(settings.bias_rate),
            np.float32(settings.bias_penalty),
            np.float32(settings.time_rate),
            np.float32(settings.time_penalty),
            settings.adaptive_biases and settings.bias_rate > 0,
            float(settings.visit_gap),
            1 / settings.bin_width,
            float(low),
            float(high),
        ),
    )


def renumber_users(state: Factors, users: Lookup, places: Lookup) -> None:
    state.shared["upcoming"] = places(state.shared["upcoming"]).clip(0)
    _renumber_errors(state, "user", users)


def renumber_items(state: Factors, items: Renumbering, past: Past) -> None:
    _renumber_errors(state, "item", items)


def _renumber_errors(state: Factors, field: str, lookup: Lookup) -> None:
    errors = state.errors[: state.scale[0]["seen"]]
    known = errors["user"] >= 0
    errors[field][known] = lookup(errors[field][known])
    errors[errors[field] < 0] = (-1, 0, 0)


@inlined
def _scatter(array: Floats, row: int, start: int, count: int, seed: np.uint64, size: float) -> None:
    first = mix(seed)
    for k in range(count):
        array[row, start + k] = np.int64(mix(first + np.uint64(k))) * (size * 2.0**-63)


@kernel
def start_user(factors: Factors, user: int, seed: np.uint64) -> None:
    _scatter(factors.user_factors, user, 0, factors.rules.rank, np.uint64(seed), 0.05)


@kernel
def start_item(factors: Factors, item: int, seed: np.uint64) -> None:
    own = mix(seed)  # unlike that of a user with the same id
    _scatter(factors.item_factors, item, 0, factors.rules.rank, own, 0.05)
    _scatter(factors.item_terms, item, TIME_FACTORS, factors.rules.time_rank, mix(own), 0.1)


@kernel
def forget_user(factors: Factors, user: int) -> None:
    for k in range(factors.user_factors.shape[1]):
        factors.user_factors[user, k] = 0
    terms = factors.user_terms[user]
    terms["time"] = terms["count"] = 0
    terms["bias"] = terms["visit"] = terms["slope"] = terms["fame"] = 0
    terms["bias_known"] = terms["visit_known"] = terms["slope_known"] = terms["fame_known"] = 0
    for place in range(min(factors.scale[0]["seen"], REMEMBERED)):
        entry = factors.errors[place]
        if entry["user"] == user:
            entry["user"] = -1
            entry["item"] = entry["error"] = 0


@kernel
def merge_user(factors: Factors, visitor: int, account: int) -> None:
    """Average a visitor's terms into an account's, by their ratings. No item moves."""
    theirs, own = factors.user_terms[visitor], factors.user_terms[account]
    if not theirs["count"]:
        return
    own["count"] += theirs["count"]
    share, rows = theirs["count"] / own["count"], factors.user_factors
    for k in range(rows.shape[1]):
        rows[account, k] += share * (rows[visitor, k] - rows[account, k])
    own["bias"] += share * (theirs["bias"] - own["bias"])
    own["slope"] += share * (theirs["slope"] - own["slope"])
    own["fame"] += share * (theirs["fame"] - own["fame"])
    own["bias_known"] = max(own["bias_known"], theirs["bias_known"])
    own["slope_known"] = max(own["slope_known"], theirs["slope_known"])
    own["fame_known"] = max(own["fame_known"], theirs["fame_known"])
    if theirs["time"] >= own["time"]:
        own["time"], own["visit"] = theirs["time"], theirs["visit"]
        own["visit_known"] = theirs["visit_known"]


@inlined
def _bin_number(factors: Factors, time: float) -> float:
    return float(np.floor((time + 0.001) * factors.rules.bins_a_second))  # an edge opens its bin


@inlined
def bin_row(factors: Factors, time: float) -> int:
    """The row of `bins` for `time`. A time past either end has the bin at that end."""
    newest = float(factors.shared[0]["newest_bin"])
    return int(min(max(_bin_number(factors, time), newest - (BINS - 1)), newest)) & (BINS - 1)


@inlined
def open_bins(factors: Factors, time: float) -> None:
    """Start every bin up to that of `time` from its predecessor."""
    shared, number = factors.shared[0], int(_bin_number(factors, time))
    newest = shared["newest_bin"] if factors.scale[0]["seen"] else number
    for step in range(1, min(number - newest + 1, BINS)):
        for k in range(factors.bins.shape[1]):
            factors.bins[(newest + step) & (BINS - 1), k] = factors.bins[newest & (BINS - 1), k]
    shared["newest_bin"] = max(newest, number)
