"""What the blend has learned: its networks and the leading items."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Rows
from freshrec.engine.blend import cold_start, inputs, network
from freshrec.engine.blend.network import Network
from freshrec.engine.blend.scratch import LEADERS
from freshrec.engine.signals.contract import LATER, NEXT
from freshrec.engine.state import arrays
from freshrec.engine.state.renumbering import Past, Renumbering

VERSION = f"2: {' '.join(column.signal for column in inputs.COLUMNS)}"


class Ranker(NamedTuple):
    shared: Network
    personal: Network


class Blend(NamedTuple):
    next: Ranker
    later: Ranker
    later_rarity: Doubles  # one in so many events teaches `later`
    cold_start: Floats
    leaders: Rows  # best first as of the last review, then the items of later events
    leader_count: Longs
    item_leading: Flags


def _ranker(ranker: int) -> Ranker:
    return Ranker(
        network.create(inputs.SHARED, inputs.SHARED_STARTS[ranker], seed=1),
        network.create(inputs.PERSONAL, inputs.start(ranker), seed=2),
    )


def create() -> Blend:
    return Blend(
        _ranker(NEXT),
        _ranker(LATER),
        np.ones(1),
        cold_start.create(),
        np.zeros(LEADERS, np.int32),
        np.zeros(1, np.int64),
        arrays.zeros(0, np.bool_),
    )


def renumber_items(state: Blend, items: Renumbering, past: Past) -> None:
    leaders = items(state.leaders[: state.leader_count[0]])
    leaders = leaders[leaders >= 0]
    state.leaders[:] = 0
    state.leaders[: len(leaders)], state.leader_count[0] = leaders, len(leaders)
