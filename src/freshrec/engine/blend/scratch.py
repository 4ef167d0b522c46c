"""The working memory of one list. Nothing in it outlives a question."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Longs, Records, Rows
from freshrec.engine.blend import network
from freshrec.engine.jit.reference import by_reference
from freshrec.engine.jit.simd import WIDTH
from freshrec.engine.state import arrays, recent_items, top_k
from freshrec.ranking.records import MODES
from freshrec.ranking.taste import MOST_ITEMS

GATHERED = 42  # unseen candidates from the user's own signals
LEADING = 14  # unseen leaders that are scored personally too
FEW_OWN = 4  # candidates that the user already has, for a request that allows them
MANY_OWN = 24  # the same where the settings let them be listed
LATER_GATHERED, LATER_LEADING, LATER_OWN = 44, 30, 40  # the same for the `later` ranker
CANDIDATES = LATER_GATHERED + LATER_LEADING + LATER_OWN

KEPT_LEADERS = 160  # after a review
REVIEW_EVENTS = 128  # each of them may add its item to the leaders
REVIEW_SLICE = 32  # other items that a review considers, in rotation
LEADERS = KEPT_LEADERS + REVIEW_EVENTS + REVIEW_SLICE

SOURCES = MOST_ITEMS
CONTEXTS = 7
LEVELS = 192
_ROWS = CANDIDATES + LEADERS + WIDTH
_PROPOSALS = 4096  # besides the recent items' partners

OWN_MARK, LISTED_MARK = range(2)
BONUSES = 2  # the first row of `mask` that holds bonuses
PERSONAL_SCORES = MODES  # the first row of `scores` that holds a personal part

_REQUEST = np.dtype(
    [
        ("user", "i8"),  # -1 for a visitor
        ("ranker", "i8"),
        ("sources", "i8"),  # how many
        ("until", "f8"),  # entries from this time on do not count as the user's past
        ("earlier", "i8"),  # how many of the sources are liked and from earlier visits
        ("most_own", "i8"),  # how many candidates may be the user's own
        ("own_rows", "i8"),  # and how many are
        ("marked", "i8"),  # whether `item_marks` has all of the user's items
        ("own_stamp", "i8"),
        ("listed_stamp", "i8"),
    ]
)


@by_reference
class Scratch(NamedTuple):
    request: Records  # one record
    recent: Floats  # one row of `RecentItems.user_steps`: the user's or the visitor's
    sources: Rows  # the items that the ranker starts from, newest first
    likings: Floats  # of each
    places: Rows  # of each in the history, for the `later` ranker
    context: Floats

    # The items that signals have proposed. All but `found` and `order` are zero between lists.
    item_places: Rows  # where an item is in `found`; place 0 is not used
    found: Rows
    sums: Floats  # (place, lane of evidence)
    promises: Floats
    order: Rows  # (2, place): each place's level of promise, and the places by level
    levels: Rows

    # The rows that are scored: the candidates, then other leaders.
    items: Rows
    standing: Rows  # as `own.standing` gives it
    inputs: Floats
    bonuses: Floats  # by input
    slopes: Floats  # for reasons: the score's, and two rows to work in
    scores: Floats  # (mode, row): the shared part; then the personal part
    mask: Floats  # as `inputs.mask`
    shared: Floats  # the two networks, prepared
    personal: Floats

    item_marks: Longs  # (item, kind): stamps of the user's own items, and of those in `items`
    item_shared: Floats  # the shared score of the items of the current list
    item_faded: Doubles  # how much of its count an item is known to have lost to decay
    best: Records  # RANKED
    tally: top_k.Tally


def create(mask: Floats, lanes: int, partners: int, ranked: int, window: int) -> Scratch:
    places = recent_items.LENGTH * partners + _PROPOSALS
    prepared = network.prepared_rows(mask.shape[1]), WIDTH
    return Scratch(
        np.zeros(1, _REQUEST),
        arrays.zeros((1, recent_items.COLUMNS), np.float32),
        np.zeros(SOURCES, np.int32),
        np.zeros(SOURCES, np.float32),
        np.zeros(SOURCES, np.int32),
        np.ones(CONTEXTS, np.float32),
        arrays.zeros(0, np.int32),
        arrays.zeros(places, np.int32),
        arrays.zeros((places + 1, lanes), np.float32),  # a vector may reach into the next row
        arrays.zeros(places, np.float32),
        arrays.zeros((2, places), np.int32),
        np.zeros(LEVELS + 1, np.int32),
        np.zeros(_ROWS, np.int32),
        np.zeros(_ROWS, np.int32),
        arrays.zeros((_ROWS, mask.shape[1]), np.float32),
        arrays.zeros((_ROWS, mask.shape[1]), np.float32),
        arrays.zeros((3, mask.shape[1]), np.float32),
        arrays.zeros((PERSONAL_SCORES + 2, _ROWS), np.float32),
        mask,
        arrays.zeros(prepared, np.float32),
        arrays.zeros(prepared, np.float32),
        arrays.zeros((0, 2), np.int64),
        arrays.zeros(0, np.float32),
        arrays.zeros(0, np.float64),
        np.zeros(max(ranked, LEADERS), top_k.RANKED),
        top_k.new_tally(window * max(window, recent_items.LENGTH)),
    )
