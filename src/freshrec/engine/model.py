"""All that the engine has learned, and the working memory beside it, as kernels take them."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Hashes, Records, Rows
from freshrec.engine import (
    audience,
    factors,
    history,
    listings,
    partners,
    popularity,
    selection,
    tables,
)
from freshrec.engine.blend import pulse, state, trail
from freshrec.settings.model import ModelSettings

CLOCK = np.dtype(
    [("now", "f8"), ("squared_error", "f8")]
    + [(name, "i8") for name in ("users", "items", "events", "ratings", "reviewed")]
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


class Model(NamedTuple):
    clock: Records  # one CLOCK; `users` and `items` count the rows that events have reached
    rules: Rules
    user_seeds: Hashes  # a hash of the id
    history: history.History
    factors: factors.Factors
    popularity: popularity.Popularity
    partners: partners.Partners
    audience: audience.Audience
    listings: listings.Listings
    trails: trail.Trails
    pulses: pulse.Pulses
    blend: state.Blend


class Scratch(NamedTuple):
    bench: state.Bench
    sieve: state.Sieve
    tally: selection.Tally
    paired: Rows  # the items that the current event pairs with
    pairings: Floats  # (paired, 3): what each pair adds to `together`, `next` and `soon`
    item_shared: Floats  # the shared score of the items of the current list
    item_faded: Doubles  # how much of its count an item is known to have lost to decay


def create(settings: ModelSettings) -> Model:
    return Model(
        np.zeros(1, CLOCK),
        Rules(*(getattr(settings, name) for name in Rules._fields)),
        tables.zeros(0, np.uint64),
        history.create(),
        factors.create(settings, settings.rating_scale),
        popularity.create(),
        partners.create(settings.neighbours),
        audience.create(settings.window),
        listings.create(settings.max_item_age),
        trail.create(),
        pulse.create(),
        state.create(),
    )


def new_scratch(model: Model, settings: ModelSettings) -> Scratch:
    rules = model.rules
    paired = rules.window + trail.LENGTH
    return Scratch(
        state.new_bench(max(rules.neighbours, rules.user_neighbours), settings.blend_without),
        state.new_sieve(model.partners.item_buckets.shape[1] // partners.BUCKET * partners.WAYS),
        selection.new_tally(rules.window * max(rules.window, trail.LENGTH)),
        np.zeros(paired, np.int32),
        np.zeros((paired, 3), np.float32),
        tables.zeros(0, np.float32),
        tables.zeros(0, np.float64),
    )
