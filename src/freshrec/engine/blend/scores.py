"""Score the rows of the scratch memory. Lists take the `averaged` weights, training the newest."""

import numpy as np

from freshrec.engine.blend import cold_start, network
from freshrec.engine.blend.inputs import PERSONAL, ROW, SHARED
from freshrec.engine.blend.scratch import BONUSES, PERSONAL_SCORES, Scratch
from freshrec.engine.blend.state import Blend, Ranker
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.simd import WIDTH, load16, store, total
from freshrec.engine.model import Model
from freshrec.engine.signals import item_features
from freshrec.engine.signals.contract import LATER, NEXT
from freshrec.ranking.records import ACTIVE, AWAY, LATER_VISIT, NEW

NEXT_MODES = 1 << ACTIVE | 1 << AWAY | 1 << NEW


@inlined
def networks(blend: Blend, ranker: int) -> Ranker:
    """The `later` ones use only the head of a user who is AWAY."""
    return blend.later if ranker == LATER else blend.next


@inner
def shared(model: Model, modes: int, averaged: bool, scratch: Scratch, rows: int) -> None:
    """Write the scores of some of one ranker's modes, given as a bit for each.

    It masks the inputs, so `later` must come last.
    """
    ranker = LATER if modes >> LATER_VISIT else NEXT
    own, inputs, out = networks(model.blend, ranker).shared, scratch.inputs, scratch.scores
    weights, features = own.average if averaged else own.weights, model.signals.item_features
    network.prepare(weights, SHARED, scratch.context, scratch.shared)
    for row in range(rows):
        store(inputs, row, 0, load16(inputs, row, 0) * load16(scratch.mask, ranker, 0))
        worth = np.float32(0)
        if averaged:
            worth = total(load16(inputs, row, 0) * load16(scratch.mask, BONUSES + ranker, 0))
            worth += item_features.worth(features, scratch.items[row])
        if modes >> NEW & 1:
            out[NEW, row] = cold_start.score(model.blend.cold_start, averaged, inputs, row) + worth
        if modes == 1 << NEW:
            continue
        units = network.hidden(weights, SHARED, scratch.shared, inputs, row)
        if modes >> ACTIVE & 1:
            score = network.score(SHARED, scratch.shared, ACTIVE, units, inputs, row)
            out[ACTIVE, row] = score + worth
        if modes >> AWAY & 1 or ranker == LATER:
            score = network.score(SHARED, scratch.shared, AWAY, units, inputs, row)
            out[LATER_VISIT if ranker == LATER else AWAY, row] = score + worth


@inner
def personal(blend: Blend, ranker: int, averaged: bool, scratch: Scratch, rows: int) -> None:
    own, inputs = networks(blend, ranker).personal, scratch.inputs
    weights = own.average if averaged else own.weights
    network.prepare(weights, PERSONAL, scratch.context, scratch.personal)
    for row in range(rows):
        units = network.hidden(weights, PERSONAL, scratch.personal, inputs, row)
        bonus = load16(scratch.bonuses, row, WIDTH)
        for column in range(2 * WIDTH, ROW, WIDTH):
            bonus += load16(scratch.bonuses, row, column)
        for head in (ACTIVE, AWAY):
            score = network.score(PERSONAL, scratch.personal, head, units, inputs, row)
            scratch.scores[PERSONAL_SCORES + head, row] = score + total(bonus) * averaged
