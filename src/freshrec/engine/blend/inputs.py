"""The columns of a candidate's inputs, laid out from what the signals declare.

First come the item's own features, then the logs of its evidence, then the other inputs.
"""

from collections.abc import Collection
from itertools import accumulate
from typing import Any

import numpy as np

from freshrec.arrays import Floats
from freshrec.engine.blend.network import Shape
from freshrec.engine.blend.scratch import BONUSES, CONTEXTS
from freshrec.engine.jit.simd import WIDTH, padded
from freshrec.engine.signals import item_features
from freshrec.engine.signals.contract import Evidence, Input, UnknownSignalError
from freshrec.engine.signals.registry import MODULES


def _declared(name: str, first: int) -> tuple[list[Any], dict[str, int]]:
    """All that the modules declare under this name, and where each module's begin."""
    each = [getattr(module, name, ()) for module in MODULES.values()]
    firsts = dict(zip(MODULES, accumulate(map(len, each), initial=first), strict=False))
    return [one for declared in each for one in declared], firsts


_EVIDENCE, FIRST_LANES = _declared("EVIDENCE", 0)
LANES = padded(len(_EVIDENCE), WIDTH)
_EVIDENCE += [Evidence("", 0.0, 0.0, 0.0)] * (LANES - len(_EVIDENCE))
_DESCRIBED, FIRST_COLUMNS = _declared("INPUTS", WIDTH + LANES)

# `later` learns from the next visit. Over weeks, a month's count matters a little more than there.
_LASTING = {item_features.MONTH: 0.4}

COLUMNS: list[Input] = [
    *(Input("trending", 0.0, 0.0, (0.0, _LASTING.get(lane, 0.0))) for lane in range(WIDTH)),
    *(Input(each.signal, each.next, each.later, each.bonuses) for each in _EVIDENCE),
    *_DESCRIBED,
]
SHARED = Shape(inputs=WIDTH, contexts=1)
PERSONAL = Shape(inputs=padded(len(COLUMNS), 2), contexts=CONTEXTS)
ROW = padded(len(COLUMNS), WIDTH)

GAINS, PROMISES = range(2)
LANE_TABLE = np.array([(e.gain, e.promise) for e in _EVIDENCE], np.float32).T.copy()

SIGNALS = tuple(dict.fromkeys(column.signal for column in COLUMNS if column.signal))
"""In `explain` the first, `trending`, stands for the shared part."""

SIGNAL_LANES = np.zeros((ROW, WIDTH), np.float32)
"""(column, signal): 1 where it is that signal's. So there can be at most 15 signals."""
for _place, _column in enumerate(COLUMNS):
    if _column.signal:
        SIGNAL_LANES[_place, SIGNALS.index(_column.signal)] = 1

SHARED_STARTS = np.zeros((2, WIDTH), np.float32)
SHARED_STARTS[:, : item_features.COUNTS] = 0.15
SHARED_STARTS[:, item_features.RATING] = 0.3


def start(ranker: int) -> Floats:
    """A ranker's personal weights before any training."""
    return np.array([(column.next, column.later)[ranker] or 0.0 for column in COLUMNS], np.float32)


def mask(without: Collection[str]) -> Floats:
    """(ranker, column): 1 for the inputs that it uses, less these signals'. Then the bonuses."""
    if unknown := set(without) - set(SIGNALS):
        raise UnknownSignalError(
            f"blend_without takes {', '.join(SIGNALS)}, and not {min(unknown)!r}"
        )
    kept = np.zeros((BONUSES + 2, ROW), np.float32)
    for place, (signal, next_, later, bonuses) in enumerate(COLUMNS):
        if signal not in without:
            kept[:, place] = next_ is not None, later is not None, *bonuses
    return kept
