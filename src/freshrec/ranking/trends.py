"""Trending scores at any half-life, from the decayed sums that the engine keeps for each item."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats

TERMS = 25  # each of these sums decays three times as fast as the one before
SLOWEST_RATE = 12 / 3 ** (TERMS - 1)  # per second
_RATES = SLOWEST_RATE * 3.0 ** np.arange(TERMS)
_SLOWER = 40  # rates below the slowest, for which the undecayed sum stands in


def mixture(half_life: float) -> Doubles:
    """The coefficient of each decayed sum, and then of the undecayed one."""
    s = half_life * SLOWEST_RATE * 3.0 ** np.arange(-_SLOWER, TERMS)
    coefficients = math.log(3) * s * np.exp(-s)
    return np.append(coefficients[_SLOWER:], coefficients[:_SLOWER].sum())


class Trends(NamedTuple):
    sums: Floats  # (item, rate): the decayed sums, slowest first, and then the undecayed one
    times: Doubles  # that each item's sums are at

    def scores(self, half_life: float, now: float, items: int) -> Floats:
        """Σ over an item's events of  weight / (1 + age / half_life)."""
        sums, ages = self.sums[:items], np.maximum(now - self.times[:items], 0).astype(np.float32)
        shares, scores = mixture(half_life).tolist(), np.zeros(items, np.float32)
        scores[: len(sums)] = sums[:, TERMS] * shares[TERMS]
        for term in np.flatnonzero(half_life * _RATES < 30).tolist():
            decay = np.exp(-float(_RATES[term]) * ages)
            scores[: len(sums)] += shares[term] * sums[:, term] * decay
        return scores
