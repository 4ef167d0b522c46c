"""Why each candidate has its personal score."""

import numpy as np

from freshrec.arrays import Records
from freshrec.engine.blend import network, scores
from freshrec.engine.blend.inputs import PERSONAL, ROW, SIGNAL_LANES, SIGNALS
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.simd import WIDTH, larger, least, load16, store
from freshrec.engine.model import Model
from freshrec.engine.signals import near_items, taste
from freshrec.engine.signals.contract import NEXT

_SIGNALS = len(SIGNALS)
_WORK = 2  # a row of `scratch.slopes`


@inlined
def _write_sources(model: Model, scratch: Scratch, kept: Records) -> None:
    """In loops of their own, the processor works on several candidates at once."""
    if scratch.request[0]["ranker"] == NEXT:
        near_items.prepare_sources(model.signals.item_neighbours, scratch)
        for each in kept:
            first, second = near_items.sources(model.signals.item_neighbours, scratch, each["item"])
            each["why"][0] = first | second << 4
    else:
        taste.prepare_sources(model.signals.taste, scratch.recent)
        for each in kept:
            first, second = taste.sources(model.signals.taste, scratch.recent, each["item"])
            each["why"][0] = first | second << 4


@inner
def write(model: Model, scratch: Scratch, mode: int, kept: Records) -> None:
    """Fill in `why`, straight after the candidates were scored.

    A signal's share is its inputs times the score's usual slope along them, where that pulls the
    way that the personal part went.
    """
    weights = scores.networks(model.blend, scratch.request[0]["ranker"]).personal.average
    inputs, slopes = scratch.inputs, scratch.slopes
    network.mean_slopes(weights, PERSONAL, scratch.personal, mode, inputs, len(kept), slopes)
    for row in range(len(kept)):
        for column in range(WIDTH, ROW, WIDTH):
            pulls = load16(inputs, row, column) * load16(slopes, 0, column)
            store(slopes, _WORK, column, pulls + load16(scratch.bonuses, row, column))
        even = odd = load16(SIGNAL_LANES, 0, 0) * 0
        for column in range(WIDTH, PERSONAL.inputs, 2):
            even += load16(SIGNAL_LANES, column, 0) * slopes[_WORK, column]
            odd += load16(SIGNAL_LANES, column + 1, 0) * slopes[_WORK, column + 1]
        pulls = larger((even + odd) * (1 if kept[row]["scores"][mode] >= 0 else -1), 0)
        strongest = max(-least(pulls * -1), np.float32(1e-9))
        store(slopes, _WORK, 0, pulls * (np.float32(15) / strongest) + 0.5)
        why = kept[row]["why"]
        for signal in range(1, _SIGNALS, 2):
            why[1 + signal // 2] = int(slopes[_WORK, signal]) | int(slopes[_WORK, signal + 1]) << 4
    _write_sources(model, scratch, kept)
