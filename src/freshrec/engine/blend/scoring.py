"""Run the two networks over the rows of the bench."""

from freshrec.arrays import Floats
from freshrec.engine.blend import network
from freshrec.engine.blend.inputs import PERSONAL, SHARED
from freshrec.engine.blend.state import PERSONAL_SCORES, Bench
from freshrec.engine.compiling import inner


@inner
def shared(weights: Floats, bench: Bench, rows: int) -> None:
    network.prepare(weights, SHARED, bench.context, bench.shared)
    for row in range(rows):
        units = network.hidden(weights, SHARED, bench.shared, bench.inputs, row)
        for mode in range(PERSONAL_SCORES):
            score = network.score(SHARED, bench.shared, mode, units, bench.inputs, row)
            bench.scores[mode, row] = score


@inner
def personal(weights: Floats, bench: Bench, rows: int) -> None:
    network.prepare(weights, PERSONAL, bench.context, bench.personal)
    for row in range(rows):
        units = network.hidden(weights, PERSONAL, bench.personal, bench.inputs, row)
        for mode in range(2):
            score = network.score(PERSONAL, bench.personal, mode, units, bench.inputs, row)
            bench.scores[PERSONAL_SCORES + mode, row] = score
