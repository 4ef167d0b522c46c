"""The rating model, learned one rating at a time."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Floats, Records
from freshrec.engine import rating_scale as scales
from freshrec.engine import tables
from freshrec.engine.compiling import inlined, kernel
from freshrec.engine.history import History
from freshrec.engine.machine import mix, prefetch, prefetch_row
from freshrec.settings.factors import FactorSettings

SHAPE_SETTINGS = ("rank", "time_rank", "bin_width")
_TERMS = np.dtype([("bias", "f4"), ("count", "f4")])


class Factors(NamedTuple):
    user_factors: Floats
    item_factors: Floats
    user_terms: Records
    item_terms: Records
    scale: Records
    rate: float
    penalty: float
    low: float
    high: float


def create(settings: FactorSettings, rating_scale: tuple[float, float] | None) -> Factors:
    low, high = rating_scale or (np.nan, np.nan)
    return Factors(
        tables.zeros((0, settings.rank), np.float32),
        tables.zeros((0, settings.rank), np.float32),
        tables.zeros(0, _TERMS),
        tables.zeros(0, _TERMS),
        scales.create(),
        settings.factor_rate,
        settings.factor_penalty,
        float(low),
        float(high),
    )


@inlined
def _scatter(row: Floats, seed: np.uint64) -> None:
    for k in range(len(row)):
        seed = mix(seed)
        row[k] = np.int64(seed) * (0.05 * 2.0**-63)


@kernel
def start_user(factors: Factors, user: int, seed: np.uint64) -> None:
    _scatter(factors.user_factors[user], np.uint64(seed))


@kernel
def start_item(factors: Factors, item: int, seed: np.uint64) -> None:
    _scatter(factors.item_factors[item], ~np.uint64(seed))


@kernel
def forget_user(factors: Factors, user: int) -> None:
    for k in range(factors.user_factors.shape[1]):
        factors.user_factors[user, k] = 0
    factors.user_terms[user]["bias"] = factors.user_terms[user]["count"] = 0


@inlined
def prefetch_event(factors: Factors, user: int, item: int) -> None:
    prefetch_row(factors.user_factors, user)
    prefetch_row(factors.item_factors, item)
    prefetch(factors.user_terms, user, 0)
    prefetch(factors.item_terms, item, 0)


@inlined
def standardised(factors: Factors, rating: float) -> np.float32:
    return min(max(scales.standard(factors.scale[0], rating), np.float32(-3)), np.float32(3))


@inlined
def affinity(factors: Factors, user: int, item: int) -> np.float32:
    total = np.float32(0)
    for k in range(factors.user_factors.shape[1]):
        total += factors.user_factors[user, k] * factors.item_factors[item, k]
    return total


@inlined
def item_offset(factors: Factors, item: int) -> np.float32:
    return np.float32(factors.item_terms[item]["bias"])


@kernel
def bounds(factors: Factors) -> tuple[float, float]:
    if np.isnan(factors.low):
        return factors.scale[0]["low"], factors.scale[0]["high"]
    return factors.low, factors.high


@kernel
def predict(factors: Factors, user: int, item: int, time: float) -> float:
    total = 0.0
    if user >= 0:
        total += factors.user_terms[user]["bias"]
    if item >= 0:
        total += item_offset(factors, item)
    if user >= 0 and item >= 0:
        total += float(affinity(factors, user, item))
    low, high = bounds(factors)
    return float(min(max(factors.scale[0]["mean"] + factors.scale[0]["spread"] * total, low), high))


@kernel
def learn(
    factors: Factors, history: History, user: int, item: int, rating: float, time: float
) -> float:
    missed = rating - predict(factors, user, item, time)
    scales.observe(factors.scale[0], rating, not np.isnan(factors.low))
    error = standardised(factors, rating) - affinity(factors, user, item)
    error -= factors.user_terms[user]["bias"] + factors.item_terms[item]["bias"]
    for terms in (factors.user_terms[user], factors.item_terms[item]):
        terms["bias"] += error * (0.01 + 1 / (terms["count"] + 4))
        terms["count"] += 1
    for k in range(factors.user_factors.shape[1]):
        p, q = factors.user_factors[user, k], factors.item_factors[item, k]
        factors.user_factors[user, k] += factors.rate * (2 * error * q - factors.penalty * p)
        factors.item_factors[item, k] += factors.rate * (2 * error * p - factors.penalty * q)
    return missed


@kernel
def vector_size(factors: Factors) -> int:
    return int(factors.user_factors.shape[1]) + 2


@kernel
def user_vector(factors: Factors, user: int, time: float, out: Floats) -> None:
    rank = factors.user_factors.shape[1]
    for k in range(rank):
        out[k] = factors.user_factors[user, k] if user >= 0 else 0
    out[rank] = factors.user_terms[user]["bias"] if user >= 0 else 0
    out[rank + 1] = 1


@kernel
def item_vector(factors: Factors, item: int, time: float, out: Floats) -> None:
    rank, scale = factors.item_factors.shape[1], factors.scale[0]
    for k in range(rank):
        out[k] = scale["spread"] * factors.item_factors[item, k] if item >= 0 else 0
    out[rank] = scale["spread"]
    offset = item_offset(factors, item) if item >= 0 else 0.0
    out[rank + 1] = scale["mean"] + scale["spread"] * offset


def item_vectors(factors: Factors, items: int, time: float) -> Floats:
    out = np.empty((items, vector_size(factors)), np.float32)
    _fill_item_vectors(factors, time, out)
    return out


@kernel
def _fill_item_vectors(factors: Factors, time: float, out: Floats) -> None:
    for item in range(len(out)):
        item_vector(factors, item, time, out[item])
