"""Replay a sorted log through the engine, and record how each method would have fared."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Doubles, Flags, Longs, Rows
from freshrec.engine.engine import Engine
from freshrec.engine.query.scoreboard import DEPTH, Frozen
from freshrec.engine.state.id_table import IdTable
from freshrec.evaluation.targets import Targets, interactions
from freshrec.events.batch import Batch
from freshrec.ranking.query import JUDGED
from freshrec.settings.model import ModelSettings

METHODS = (*JUDGED, "stored")
WARM_UP_SHARE = 0.2
_STEP_EVENTS = 2048


@dataclass(frozen=True)
class Trace:
    """A position is an event's number among the log's interactions."""

    events: int
    rejected: dict[str, int]
    items: int
    users: int
    rating_positions: Longs
    rating_times: Doubles
    rating_users: Rows
    errors: Doubles  # rating − clipped prediction
    liked_positions: Longs  # the scored events: the liked ones after the warm-up
    liked_times: Doubles
    liked_users: Rows
    ranks: dict[str, NDArray[np.int8]]  # from 0, or -1 for a miss
    shown: dict[str, int]  # how many different items each method listed
    repeats: int  # scored events whose user had the item already
    item_events: Longs  # by item row
    engine: Engine
    user_ids: Sequence[str] = ()  # by the numbers that stand for users above


def evaluate(
    batches: Iterable[Batch],
    total: int,
    settings: ModelSettings,
    *,
    strict: bool = False,
    types: Collection[int] | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> Trace:
    """Score and learn `total` interactions. `strict` scores a user's tied events all at once.

    With `types`, lists are tried only on events with those codes, and all are still learned.
    "stored" is the blend as a plain Redis GET would have given it.
    """
    replay = _Replay(settings, math.ceil(WARM_UP_SHARE * total), strict, Targets(types))
    for batch in _whole_periods(batches, settings.refresh_period):
        replay.learn(batch)
        progress(len(batch))
    return replay.trace()


def _whole_periods(batches: Iterable[Batch], period: float) -> Iterator[Batch]:
    """The same events, cut only where a refresh period ends."""
    held: list[Batch] = []
    last = -1.0
    for batch in batches:
        periods = np.where(interactions(batch), batch.times // period, -1.0)
        periods = np.maximum.accumulate(np.append(last, periods))
        start, last = 0, periods[-1]
        for cut in np.flatnonzero(periods[1:] > periods[:-1]).tolist():
            if sum(map(len, held)) + cut - start >= _STEP_EVENTS:
                yield Batch.join([*held, batch[start:cut]])
                held, start = [], cut
        held.append(batch[start:])
    if held:
        yield Batch.join(held)


class _ItemNumbers:
    """A number for each item that ever came. The engine's rows change when items expire."""

    def __init__(self, engine: Engine) -> None:
        self.ids, self._engine = IdTable(), engine
        self._numbering, self._by_row = 0, np.full(1, -1, np.int32)

    def of_rows(self, rows: Rows) -> Rows:
        """-1 stays."""
        ids, numbering = self._engine.catalogue.ids, self._engine.learned.numbering
        known = len(self._by_row) - 1 if numbering == self._numbering else 0
        if known < len(ids) or numbering != self._numbering:
            parts = self._by_row[:known], self.ids.add(ids[known:]), self._by_row[-1:]
            self._numbering, self._by_row = numbering, np.concatenate(parts)
        return self._by_row.take(rows)


class _Replay:
    def __init__(
        self, settings: ModelSettings, warm_up: int, strict: bool, targets: Targets
    ) -> None:
        self._engine = Engine(settings)
        self._users, self._items = IdTable(), _ItemNumbers(self._engine)
        self._warm_up, self._strict = warm_up, strict
        self._position = 0
        self._targets = targets
        self._pairs: list[tuple[Longs, Flags]] = []  # user << 32 | item, and whether it is scored
        self._rated: list[tuple[Longs, Doubles, Rows, Doubles]] = []
        self._liked: list[tuple[Longs, Doubles, Rows, NDArray[np.int8]]] = []
        self._shown = np.zeros((len(METHODS), 1), np.bool_)

    def learn(self, batch: Batch) -> None:
        engine, judge, plain = self._engine, self._engine.judge, interactions(batch)
        positions = self._position + np.cumsum(plain) - 1
        self._position += int(plain.sum())
        scored = self._targets.liked(batch) & (positions >= self._warm_up)
        freeze_at, ask_at = self._schedule(batch, plain, scored)
        lists = np.full((len(batch), len(METHODS), DEPTH), -1, np.int32)
        known = np.zeros(len(batch), np.bool_)
        frozen: dict[int, tuple[int, Frozen]] = {}  # with the numbering of its item rows

        def watch(now: int) -> None:
            for row in freeze_at.get(now, ()):
                user = judge.user_row(batch.users[row])
                frozen[row] = engine.learned.numbering, judge.freeze(user)
                if row not in ask_at.get(now, ()):
                    lists[row, -1] = self._items.of_rows(judge.blend(user, frozen[row][1]))
            for row in ask_at.get(now, ()):
                user, (numbering, part) = judge.user_row(batch.users[row]), frozen.pop(row)
                part = part if numbering == engine.learned.numbering else judge.freeze(user)
                lists[row, :-1] = self._items.of_rows(judge.lists(user, part))
                known[row] = judge.item_row(batch.items[row]) >= 0
                if user < 0:  # an app falls back on the `trending` key
                    lists[row, -1] = lists[row, METHODS.index("trending")]
                elif row in freeze_at.get(now, ()):
                    lists[row, -1] = lists[row, 0]

        stops = np.array(sorted(freeze_at.keys() | ask_at.keys()), np.int64)
        errors = engine.learn_watched(batch, stops, watch).errors
        users = self._user_numbers(batch.users)
        rated = ~np.isnan(errors)
        self._rated.append((positions[rated], batch.times[rated], users[rated], errors[rated]))
        lists = lists[scored]
        self._items.of_rows(np.empty(0, np.int32))
        items = self._items.ids.find(batch.items)
        taken = plain & (batch.weights != 0) & (users >= 0) & (items >= 0)
        taken &= ~engine.learned.stays[batch.types]
        self._pairs.append(((users.astype(np.int64) << 32 | items)[taken], scored[taken]))
        items = np.where(known, items, -2)[scored]
        found = lists == items[:, None, None]
        ranks = np.where(found.any(axis=2), found.argmax(axis=2), -1).astype(np.int8)
        self._liked.append((positions[scored], batch.times[scored], users[scored], ranks))
        self._shown = np.pad(
            self._shown, ((0, 0), (0, len(self._items.ids) + 1 - self._shown.shape[1]))
        )
        self._shown[np.arange(len(METHODS))[:, None], lists + 1] = True

    def _user_numbers(self, user_ids: list[str]) -> Rows:
        """Merged ids share one. Rows would not do, as expired users give theirs up."""
        users, names = self._engine.users, np.array(user_ids, object)
        rows = users.rows_of(user_ids)
        names[rows >= 0] = users.ids.at(rows[rows >= 0])
        numbers = np.full(len(names), -1, np.int32)
        numbers[names != ""] = self._users.add(names[names != ""].tolist())
        return numbers

    def _schedule(
        self, batch: Batch, plain: Flags, scored: Flags
    ) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        """Before which row each scored row's personal part is stored, and its lists are read.

        A worker stores it after the user's previous event, and again once in each refresh period.
        """
        freeze_at: dict[int, list[int]] = {}
        ask_at: dict[int, list[int]] = {}
        rows = np.flatnonzero(plain).tolist()
        times, period = batch.times.tolist(), self._engine.settings.refresh_period
        previous: dict[str, tuple[float, int, int, int]] = {}  # time, freeze, ask, following row
        refreshed, current = 0, -1.0
        for row, following in zip(rows, chain(rows[1:], [0]), strict=False):
            user, time = batch.users[row], times[row]
            if time // period > current:
                refreshed, current = row, time // period
            last_time, freeze, ask, after = previous.get(user, (-1.0, 0, 0, 0))
            if not (self._strict and time == last_time):
                freeze, ask = max(after, refreshed), row
            previous[user] = time, freeze, ask, following
            if scored[row]:
                freeze_at.setdefault(freeze, []).append(row)
                ask_at.setdefault(ask, []).append(row)
        return freeze_at, ask_at

    def trace(self) -> Trace:
        engine = self._engine
        if not self._rated:
            self.learn(Batch([], [], np.empty(0), np.empty(0), np.empty(0), np.empty(0, np.uint64)))
        positions, times, users, ranks = map(np.concatenate, zip(*self._liked, strict=True))
        rating_positions, rating_times, rating_users, errors = map(
            np.concatenate, zip(*self._rated, strict=True)
        )
        pairs, scored = map(np.concatenate, zip(*self._pairs, strict=True))
        first = np.unique(pairs, return_index=True)[1]
        item_events = np.bincount(pairs & 0xFFFFFFFF, minlength=len(self._items.ids))
        return Trace(
            events=engine.counts["events"],
            rejected=dict(engine.rejections),
            items=len(self._items.ids),
            users=engine.users.ids.id_count,
            rating_positions=rating_positions,
            rating_times=rating_times,
            rating_users=rating_users,
            errors=errors,
            liked_positions=positions,
            liked_times=times,
            liked_users=users,
            ranks=dict(zip(METHODS, ranks.T, strict=True)),
            shown=dict(zip(METHODS, self._shown[:, 1:].sum(axis=1).tolist(), strict=True)),
            repeats=int(scored.sum() - scored[first].sum()),
            item_events=item_events[self._items.ids.find(engine.catalogue.ids)],
            engine=engine,
            user_ids=self._users,
        )
