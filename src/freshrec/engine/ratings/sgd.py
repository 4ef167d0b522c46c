"""The rating model's estimate and its learning steps, in spreads from the mean rating.

    estimate = b_u + b_i + m_i·d_bin + p_u·q_i                      the classic terms
             + fade × visit_u + slope_u b_i + fame_u fame_i + newcomer / (1 + n_u)

`fame_i` is log₂(1 + n_i) less its usual value. Every step reads the values from before the event.
"""

from typing import Any

import numpy as np

from freshrec.arrays import Floats
from freshrec.engine.jit.decorators import inlined
from freshrec.engine.jit.intrinsics import rough_log2
from freshrec.engine.jit.simd import clamped, four, load, store, total
from freshrec.engine.ratings.state import (
    BIAS,
    BIAS_KNOWN,
    COUNT,
    FAME,
    NARROW,
    TIME_FACTORS,
    WIDE,
    Factors,
)

ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
MAX_ERROR = np.float32(3)  # bounds one event's influence
MAX_FACTOR = np.float32(4)  # keeps the model finite at any rate that the settings allow
_GRAIN = np.float32(2**-26)

# The variance of each term before any rating, and of what no term explains.
USER_PRIOR, ITEM_PRIOR, VISIT_PRIOR = np.float32(0.13), np.float32(0.2), np.float32(0.07)
SLOPE_PRIOR, FAME_PRIOR, NOISE = np.float32(0.1), np.float32(0.003), np.float32(0.6)
NEWCOMER_RATE, USUAL_FAME_RATE = np.float32(0.002), np.float32(0.001)


@inlined
def bounded(value: Any) -> np.float32:
    return min(max(np.float32(value), -MAX_ERROR), MAX_ERROR)


@inlined
def tamed(lanes: Any, limit: Any) -> Any:
    """Each lane held within ±`limit`, and rounded to 0 before it decays into a slow subnormal."""
    return clamped(lanes + _GRAIN - _GRAIN, limit)


@inlined
def affinity(factors: Factors, user: int, item: int) -> np.float32:
    """p_u·q_i."""
    p, q = factors.user_factors, factors.item_factors
    if not p.shape[1]:
        return ZERO
    products = load(p, user, 0, WIDE) * load(q, item, 0, WIDE)
    for k in range(WIDE, p.shape[1], WIDE):
        products = products + load(p, user, k, WIDE) * load(q, item, k, WIDE)
    return total(products)


@inlined
def offset(factors: Factors, item: int, row: int) -> np.float32:
    """b_i + m_i·d, with the d in this row of the bins."""
    products = four(factors.item_terms[item, BIAS], 0, 0, 0)
    for k in range(0, factors.bins.shape[1], NARROW):
        m = load(factors.item_terms, item, TIME_FACTORS + k, NARROW)
        products = products + m * load(factors.bins, row, k, NARROW)
    return total(products)


@inlined
def fame(factors: Factors, item: int) -> np.float32:
    return np.float32(factors.item_terms[item, FAME] - factors.shared[0]["usual_fame"])


@inlined
def newness(terms: Any) -> np.float32:
    return np.float32(ONE / (ONE + terms["count"]))


@inlined
def fade(factors: Factors, terms: Any, time: float) -> np.float32:
    """The share of the user's latest visit that holds at `time`."""
    gap = factors.rules.visit_gap
    return np.float32(gap / (gap + abs(time - terms["time"])))


@inlined
def lasting(factors: Factors, user: int, item: int, row: int) -> np.float32:
    """The estimate without the visit."""
    terms = factors.user_terms[user]
    own = terms["bias"] + factors.shared[0]["newcomer"] * newness(terms)
    slopes = terms["slope"] * factors.item_terms[item, BIAS] + terms["fame"] * fame(factors, item)
    return np.float32(own + slopes + offset(factors, item, row) + affinity(factors, user, item))


@inlined
def estimate(factors: Factors, user: int, item: int, row: int, time: float) -> np.float32:
    terms = factors.user_terms[user]
    visit = fade(factors, terms, time) * terms["visit"]
    return np.float32(lasting(factors, user, item, row) + visit)


@inlined
def step_factors(factors: Factors, user: int, item: int, error: Any, rate: Any) -> None:
    """p += α (2e q − β p) and q += α (2e p − β q)."""
    pull, kept = rate * TWO * error, ONE - rate * factors.rules.factor_penalty
    for k in range(0, factors.user_factors.shape[1], WIDE):
        p, q = load(factors.user_factors, user, k, WIDE), load(factors.item_factors, item, k, WIDE)
        store(factors.user_factors, user, k, tamed(kept * p + pull * q, MAX_FACTOR))
        store(factors.item_factors, item, k, tamed(kept * q + pull * p, MAX_FACTOR))


@inlined
def step_time_factors(
    items: Floats, item: int, first: int, bins: Floats, row: int, pull: Any, kept: Any
) -> None:
    """m += θ (2e d − ρ m) and d += θ (2e m − ρ d), with m from column `first` of `items` on."""
    for k in range(0, bins.shape[1], NARROW):
        m, d = load(items, item, first + k, NARROW), load(bins, row, k, NARROW)
        store(items, item, first + k, tamed(kept * m + pull * d, MAX_FACTOR))
        store(bins, row, k, tamed(kept * d + pull * m, MAX_FACTOR))


@inlined
def step_classic(factors: Factors, user: int, item: int, row: int, error: Any) -> None:
    """One SGD step of the classic terms. For both biases, b += χ (2e − δ b)."""
    rules, terms, items = factors.rules, factors.user_terms[user], factors.item_terms
    terms["bias"] += rules.bias_rate * (TWO * error - rules.bias_penalty * terms["bias"])
    items[item, BIAS] += rules.bias_rate * (TWO * error - rules.bias_penalty * items[item, BIAS])
    pull, kept = rules.time_rate * TWO * error, ONE - rules.time_rate * rules.time_penalty
    step_time_factors(items, item, TIME_FACTORS, factors.bins, row, pull, kept)
    step_factors(factors, user, item, error, rules.factor_rate)


@inlined
def step_user(factors: Factors, user: int, item: int, error: Any) -> None:
    """The user's half of a classic step."""
    rules, terms = factors.rules, factors.user_terms[user]
    terms["bias"] += rules.bias_rate * (TWO * error - rules.bias_penalty * terms["bias"])
    pull, kept = rules.factor_rate * TWO * error, ONE - rules.factor_rate * rules.factor_penalty
    for k in range(0, factors.user_factors.shape[1], WIDE):
        p, q = load(factors.user_factors, user, k, WIDE), load(factors.item_factors, item, k, WIDE)
        store(factors.user_factors, user, k, tamed(kept * p + pull * q, MAX_FACTOR))


@inlined
def step(factors: Factors, user: int, item: int, row: int, time: float, error: Any) -> None:
    """Learn a new rating."""
    terms, items = factors.user_terms[user], factors.item_terms
    item_bias = items[item, BIAS]
    step_classic(factors, user, item, row, error)
    if factors.rules.adaptive:
        _step_adaptive(factors, user, item, item_bias, time, error, True)
    terms["count"] += ONE
    items[item, COUNT] += ONE
    items[item, FAME] = rough_log2(ONE + items[item, COUNT])


@inlined
def step_alone(factors: Factors, user: int, item: int, time: float, error: Any) -> None:
    """The user's half of `step`."""
    step_user(factors, user, item, error)
    if factors.rules.adaptive:
        _step_adaptive(factors, user, item, factors.item_terms[item, BIAS], time, error, False)
    factors.user_terms[user]["count"] += ONE


@inlined
def _step_adaptive(
    factors: Factors, user: int, item: int, item_bias: Any, time: float, error: Any, shares: bool
) -> None:
    """A diagonal Kalman filter: each term takes a share of the error as large as its doubt."""
    terms, items, shared = factors.user_terms[user], factors.item_terms, factors.shared[0]
    item_fame, visit_share = fame(factors, item), fade(factors, terms, time)
    if time >= terms["time"] or terms["count"] == 0:  # a late rating does not end the visit
        terms["time"] = time
        terms["visit"] *= visit_share
        terms["visit_known"] *= visit_share * visit_share
        visit_share = ONE

    # Each is the term's variance times what the term is multiplied by in the estimate.
    user_doubt = USER_PRIOR - terms["bias_known"]
    item_doubt = ITEM_PRIOR - items[item, BIAS_KNOWN]
    visit_doubt = (VISIT_PRIOR - terms["visit_known"]) * visit_share
    slope_doubt = (SLOPE_PRIOR - terms["slope_known"]) * item_bias
    fame_doubt = (FAME_PRIOR - terms["fame_known"]) * item_fame
    scaled = visit_doubt * visit_share + slope_doubt * item_bias + fame_doubt * item_fame
    trust = ONE / (NOISE + user_doubt + item_doubt + scaled)

    terms["bias"] += user_doubt * trust * error
    terms["visit"] += visit_doubt * trust * error
    terms["slope"] += slope_doubt * trust * error
    terms["fame"] += fame_doubt * trust * error
    terms["bias_known"] += user_doubt * trust * user_doubt
    terms["visit_known"] += visit_doubt * trust * visit_doubt
    terms["slope_known"] += slope_doubt * trust * slope_doubt
    terms["fame_known"] += fame_doubt * trust * fame_doubt
    if shares:
        items[item, BIAS] += item_doubt * trust * error
        items[item, BIAS_KNOWN] += item_doubt * trust * item_doubt
        shared["newcomer"] += NEWCOMER_RATE * error * newness(terms)
        shared["usual_fame"] += USUAL_FAME_RATE * item_fame
