"""The kernels behind stored records and lists, each for many users or items in one call."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Flags, Floats, Longs, Records, Rows, cut
from freshrec.engine.blend import context, explain, lists, newcomers, similar, train
from freshrec.engine.blend.leaders import Orders
from freshrec.engine.blend.lists import CANDIDATE
from freshrec.engine.blend.scratch import CANDIDATES, FEW_OWN, Scratch
from freshrec.engine.jit.decorators import allocating, inlined, inner, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import prefetch, prefetch_row
from freshrec.engine.model import Model
from freshrec.engine.ratings import online
from freshrec.engine.signals import item_neighbours as items_near
from freshrec.engine.signals import takers
from freshrec.engine.signals import user_neighbours as users_near
from freshrec.engine.state import history as histories
from freshrec.ranking.records import ACTIVE, AWAY, LATER_VISIT, NEIGHBOUR, NEW

_ENOUGH_EARLIER = 5  # liked items

GIVEN, FOR_LIST, FOR_LISTS, FOR_STORE = range(4)
"""Personal parts are given, or computed for one list, for any without filters, or for any."""


class Table(NamedTuple):
    """A short run of records for each of several users or items."""

    records: Records  # (asked, most)
    lengths: Longs

    def runs(self) -> list[Records]:
        return [
            run[:length] for run, length in zip(self.records, self.lengths.tolist(), strict=True)
        ]

    def packed(self) -> list[bytes]:
        """The bytes of each run."""
        starts = np.arange(len(self.lengths)) * self.records.shape[1]
        return cut(self.records, starts, starts + self.lengths)

    def filled(self) -> Flags:
        """Which places hold a record."""
        return np.arange(self.records.shape[1]) < self.lengths[:, None]


class Personal(NamedTuple):
    """The personal parts of several users or visitors."""

    next: Table  # of CANDIDATE
    later: Table
    has_past: Flags  # whether earlier visits say enough for the blend to mix `later` in
    newcomers: Rows  # -1 for none

    def one(self, index: int) -> "Personal":
        row = slice(index, index + 1)
        tables = (Table(table.records[row], table.lengths[row]) for table in self[:2])
        return Personal(next(tables), next(tables), self.has_past[row], self.newcomers[row])


class Related(NamedTuple):
    """Each of several items' NEIGHBOURs, by the methods of `/v1/similar`."""

    similar: Table
    together: Table
    item_cf: Table


class Lists(NamedTuple):
    items: Rows  # (asked, place), ending with -1
    scores: Floats
    lengths: Longs


def new_table(rows: int, width: int, dtype: np.dtype[np.void]) -> Table:
    return Table(np.empty((rows, width), dtype), np.zeros(rows, np.int64))


def new_personal(rows: int) -> Personal:
    tables = new_table(rows, CANDIDATES, CANDIDATE), new_table(rows, CANDIDATES, CANDIDATE)
    return Personal(*tables, np.zeros(rows, np.bool_), np.full(rows, -1, np.int32))


def new_lists(rows: int, count: int) -> Lists:
    items, scores = np.full((rows, count), -1, np.int32), np.zeros((rows, count), np.float32)
    return Lists(items, scores, np.zeros(rows, np.int64))


@inner
def _write_part(
    model: Model, scratch: Scratch, mode: int, most_own: int, stored: bool, out: Table, index: int
) -> None:
    out.lengths[index] = lists.personal_part(model, scratch, most_own, out.records[index])
    if stored:
        explain.write(model, scratch, mode, out.records[index, : out.lengths[index]])


@inlined
def _write_parts(
    model: Model, scratch: Scratch, method: int, purpose: int, parts: Personal, index: int
) -> None:
    """Of a user who has a past. A `later` part that is there already stays."""
    user, now, stored = scratch.request[0]["user"], model.clock[0]["now"], purpose == FOR_STORE
    mode, most_own = context.user_mode(model, user), train.most_own(model)
    with_own = stored or most_own > FEW_OWN
    first, mixed = lists.plan(method, mode, context.visit_at(model, user, now)[2] > 1)
    if purpose != FOR_LIST or first != LATER_VISIT:
        context.for_next(model, scratch)
        _write_part(model, scratch, mode, most_own * with_own, stored, parts.next, index)
    if (purpose != FOR_LIST or first == LATER_VISIT or mixed) and not parts.later.lengths[index]:
        context.for_later(model, scratch, now, np.inf)
        parts.has_past[index] = scratch.request[0]["earlier"] >= _ENOUGH_EARLIER
        _write_part(
            model, scratch, AWAY, train.most_own_later(model) * with_own, stored, parts.later, index
        )
    parts.newcomers[index] = newcomers.for_user(model, scratch, user)


@of_fixed_types
@allocating
def user_lists(
    model: Model,
    scratch: Scratch,
    orders: Orders,
    users: Rows,
    method: int,
    purpose: int,
    parts: Personal,
    wall_time: float,
    out: Lists,
) -> None:
    """Write the users' personal parts, unless GIVEN, and their lists before any topping up.

    `method` is a place in `rules.BLENDS`. A user of -1 is a stranger, whose newcomer is given.
    """
    count = out.items.shape[1]
    for index in range(len(users)):
        user, following = users[index], max(users[min(index + 1, len(users) - 1)], 0)
        prefetch(model.history.user_heads, max(users[min(index + 2, len(users) - 1)], 0), 0)
        histories.prefetch_recent(model.history, following, 0)
        prefetch(model.recent_items.user_visits, following, 0)
        prefetch_row(model.recent_items.user_steps, following)
        prefetch(model.recent_items.user_last, following, 0)
        online.prefetch_event(model.factors, following, 0)
        context.of_user(model, scratch, user)
        if purpose != GIVEN and context.user_mode(model, user) != NEW:
            _write_parts(model, scratch, method, purpose, parts, index)
        if not count:
            continue
        mode, mixed = lists.plan(method, context.user_mode(model, user), parts.has_past[index])
        later = parts.later.records[index, : parts.later.lengths[index]]
        kept = (
            later if mode == LATER_VISIT else parts.next.records[index, : parts.next.lengths[index]]
        )
        rows, values = lists.merged(model, scratch, orders, kept, mode, count, wall_time)
        if mixed:
            others = lists.merged(
                model, scratch, orders, later, LATER_VISIT, count // 3 + 1, wall_time
            )[0]
            rows = lists.mixed(rows, others, mixed)
        newcomer = parts.newcomers[index]
        if newcomer >= 0 and lists.is_open(model, scratch, newcomer, wall_time):
            rows, values = lists.with_newcomer(rows, values, newcomer)
        out.lengths[index] = len(rows)
        for place in range(len(rows)):
            out.items[index, place], out.scores[index, place] = rows[place], values[place]


@of_fixed_types
@kernel
def item_parts(model: Model, scratch: Scratch, items: Rows, parts: Personal, out: Related) -> None:
    """Write the personal part of a visitor who has seen only each item, and its related items."""
    for index in range(len(items)):
        item, near = items[index], out.item_cf.records[index]
        context.of_visitor(model, scratch, item)
        context.for_next(model, scratch)
        _write_part(model, scratch, ACTIVE, 0, True, parts.next, index)
        if model.rules.newcomer_share and model.item_flags.newcomer_count[0]:
            seed = model.item_flags.item_records[item]["seed"]
            parts.newcomers[index] = newcomers.choose(model, seed, item)
        length = items_near.neighbours(
            model.signals.item_neighbours, item, len(near), scratch.best, near
        )
        out.item_cf.lengths[index] = length
        alike, taken = out.similar.records[index], out.together.records[index]
        out.similar.lengths[index] = similar.write(model, scratch, item, near[:length], alike)
        out.together.lengths[index] = takers.together(model, scratch, item, taken)


def user_neighbours(model: Model, scratch: Scratch, users: Rows) -> Table:
    table = new_table(len(users), model.rules.user_neighbours, NEIGHBOUR)
    _user_neighbours(model, scratch, np.array(users, np.int32), table)
    return table


@of_fixed_types
@kernel
def _user_neighbours(model: Model, scratch: Scratch, users: Rows, table: Table) -> None:
    state, half_life = model.signals.user_neighbours, model.rules.user_pair_half_life
    for index in range(len(users)):
        out, user = table.records[index], users[index]
        table.lengths[index] = users_near.neighbours(
            state, model.history, user, half_life, len(out), scratch.tally, scratch.best, out
        )


def user_vectors(model: Model, users: Rows) -> Floats:
    vectors = np.empty((len(users), online.vector_size(model.factors)), np.float32)
    _user_vectors(model.factors, users, float(model.clock[0]["now"]), vectors)
    return vectors


@kernel
def _user_vectors(ratings: online.Factors, users: Rows, now: float, out: Floats) -> None:
    for index in range(len(users)):
        online.user_vector(ratings, users[index], now, out[index])
