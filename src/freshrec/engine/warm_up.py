"""Run every kernel of learning and publishing once, so that none compiles in mid-stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from numba.core import event

from freshrec.engine import compaction
from freshrec.engine.jit.compilers import collecting_seldom
from freshrec.engine.query.documents import Publication
from freshrec.events.decoder import Decoder
from freshrec.settings.events import EventSettings

if TYPE_CHECKING:
    from freshrec.engine.engine import Engine

EVENT = "freshrec:warm_up"
"""The kind of numba event that spans a warm-up, for those who show its progress."""


@contextmanager
def under_way() -> Iterator[None]:
    with event.trigger_event(EVENT), collecting_seldom():
        yield


def exercise(engine: "Engine") -> None:
    """Learns dummy events, so discard `engine` afterwards."""
    events = [
        *({"user": n % 3 + 1, "item": n % 5 + 1, "rating": 1, "id": n + 1} for n in range(100)),
        {"op": "item", "item": 1, "title": "A title", "tags": ["a"]},
        {"op": "item", "item": 1, "hidden": True},
        {"op": "item", "item": 1, "hidden": False},
        {"op": "unrate", "user": 1, "item": 1},
        *({"op": "shown", "user": n, "shelf": "a", "variant": "b", "items": [1]} for n in (2, 3)),
        {"op": "merge", "user": 2, "into": 1},
        {"op": "forget", "user": 3},
    ]
    events += events[:100]
    engine.learn(Decoder(EventSettings()).documents(events, [1.0] * len(events)), judge_every=1)
    state = engine.learned
    compaction.park(state, state.slots_of(np.zeros(1, np.int32)))
    compaction.close_slots(state)
    if engine.settings.item_ttl:
        compaction.remove_items(state, np.arange(len(engine.catalogue)) > 0)
    publication, first = Publication(engine), np.zeros(1, np.int32)
    publication.users(first, 1.0, hurried=True)
    publication.items(first, 1.0)
    publication.view()
    publication.item_factors()
