"""All that the engine holds in arrays, as kernels take it."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Hashes, Records
from freshrec.engine.blend import inputs, scratch, state
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.reference import by_reference
from freshrec.engine.ratings import online
from freshrec.engine.signals import pair_table, registry
from freshrec.engine.state import activity, arrays, history, item_flags, recent_items, slots
from freshrec.settings.model import ModelSettings

CLOCK = np.dtype(
    [
        ("now", "f8"),  # the newest time of an interaction
        ("wall_time", "f8"),  # or of an operation; the wall clock is at least this far
        ("dislike_line", "f8"),  # by which the history's COUNTED flags were set
        ("squared_error", "f8"),
        ("first_file_time", "f8"),  # of the first catalogue file
        *((name, "i8") for name in ("users", "items", "events", "ratings", "reviewed")),
        ("idle_places", "i8"),
        ("absent_pairs", "i8"),  # entries that have left the history, or are idle
        ("slot_gaps", "i8"),  # slots that were given up
        ("idle_gaps", "i8"),
        # For `tidying`: counts of events and operations, and event times
        *((name, "i8") for name in ("next_tidy", "earliest_tidy", "crowded")),
        *((name, "f8") for name in ("tidied_at", "items_expired_at")),
    ]
)


class Rules(NamedTuple):
    item_pair_half_life: float
    user_pair_half_life: float
    interest_half_life: float
    window: int
    neighbours: int
    user_neighbours: int
    newcomer_share: float
    allow_seen: bool
    ratings_only: bool


@by_reference
class Model(NamedTuple):
    rules: Rules

    # Facts
    clock: (
        Records  # one CLOCK; `users` and `items` count the slots and rows that events have reached
    )
    slots: slots.Slots
    user_seeds: Hashes  # a hash of the id
    history: history.History
    item_flags: item_flags.ItemFlags

    # Learned parts, which `storage.PARTS` lists
    factors: online.Factors
    activity: activity.Activity
    recent_items: recent_items.RecentItems
    signals: registry.Signals
    blend: state.Blend


def create(settings: ModelSettings) -> Model:
    return Model(
        Rules(*(getattr(settings, name) for name in Rules._fields)),
        np.zeros(1, CLOCK),
        slots.create(),
        arrays.zeros(0, np.uint64),
        history.create(settings.exclude_seen is not None),
        item_flags.create(settings.max_item_age),
        online.create(settings, settings.rating_scale),
        activity.create(),
        recent_items.create(),
        registry.create(settings),
        state.create(),
    )


def new_scratch(settings: ModelSettings) -> Scratch:
    return scratch.create(
        inputs.mask(settings.blend_without),
        inputs.LANES,
        pair_table.places(settings.neighbours),
        max(settings.neighbours, settings.user_neighbours),
        settings.window,
    )
