"""One page of a list: filled, varied, pinned and cut."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.ranking import methods, rules, showings, variety
from freshrec.ranking.items import details
from freshrec.ranking.methods import NOTHING, Ranked
from freshrec.ranking.query import (
    Answer,
    Query,
    Reason,
    item_mark,
    next_cursor,
    served_marks,
)
from freshrec.ranking.records import Profile
from freshrec.ranking.view import View

_NO_ROWS = np.empty(0, np.int32)

Entry = TypeVar("Entry", int, str)
Explain = Callable[[int, float], Reason]


class Page:
    """Gathers a list from one ranking after another, and cuts the requested page from it."""

    def __init__(
        self,
        view: View,
        query: Query,
        wall_time: float,
        open_: Flags,
        reach: int,
        profile: Profile | None,
        taken: Rows = _NO_ROWS,
    ) -> None:
        self._taken = taken
        self._view, self._query, self._wall_time, self._open = view, query, wall_time, open_
        self._served = served_marks(query.cursor) if query.cursor else []
        self._cap = query.max_per_tag or view.shared.max_per_tag
        self._ranked = NOTHING
        self._own = 0  # how many come from the first ranking
        self._groups = groups = view.catalogue.groups
        self._resting = showings.resting(profile.shown if profile else b"", view.shared.now)
        passed_over = len(self._served) + len(query.pins) + len(self._resting)
        self._end = passed_over + query.k
        self.depth = reach * (passed_over + variety.depth(query.k, self._cap or groups))
        self.source = ""
        self.explain: Explain | None = None

    @property
    def missing(self) -> int:
        return max(self.depth - len(self._ranked.rows), 0)

    def lacks_candidates(self, personal: methods.Personal) -> bool:
        return bool(
            np.count_nonzero(self._open.take(personal.candidates["item"], mode="clip"))
            < 2 * self._end
        )

    def blend(self, personal: methods.Personal) -> Ranked:
        view, query, leaders = self._view, self._query, self._view.leaders[personal.mode]
        if query.tags or query.filter or view.lift is not None:
            request = query, self._wall_time, self._open, self.depth
            leaders = methods.leading(view, personal.mode, *request)
        return methods.blend(view, personal, leaders, self._open, self.depth)

    def still_open(self) -> Flags:
        open_ = self._open.copy()
        open_[self._ranked.rows] = False
        return open_

    def add(self, source: str, ranked: Ranked) -> None:
        """Append a ranking. A later one's scores are 0, or the list's last if that is less."""
        if not len(ranked.rows):
            return
        if not len(self._ranked.rows):
            self.source, self._ranked, self._own = source, ranked, len(ranked.rows)
            return
        rows, scores = self._ranked
        ceiling = scores[-1] if source == self.source else min(scores[-1], 0)
        self._ranked = Ranked(
            np.concatenate((rows, ranked.rows)),
            np.concatenate((scores, np.minimum(ranked.scores, ceiling)), dtype=np.float64),
        )
        self._own += len(ranked.rows) if source == self.source else 0

    def top_up(self, source: str, ranking: str | int, *, look_ahead: bool = True) -> None:
        """Without `look_ahead`, only if the page would be short, however it is varied."""
        length = len(self._ranked.rows)
        if length < self.depth and (look_ahead or length < self._end or self._groups):
            request = self._query, self._wall_time, self.still_open(), self.missing
            self.add(source, methods.by_shared(self._view, ranking, *request))

    def answer(self, newcomer: int = -1) -> Answer | None:
        """None if the page is short, and a deeper ranking may fill it."""
        query, catalogue, taken = self._query, self._view.catalogue, self._taken
        ids, served = catalogue.ids, set(self._served)
        rows, scores = self._ranked
        if 0 <= newcomer < self._view.items and self._open[newcomer]:
            rows, scores = rules.with_newcomer(rows, scores.astype(np.float32), newcomer)
        if len(self._resting):
            tired = np.isin(catalogue.marks.take(rows), self._resting)
            rows, scores = showings.give_way(rows, scores, tired)
        if served:
            fresh = np.array([item_mark(ids[row]) not in served for row in rows.tolist()], np.bool_)
            rows, scores = rows[fresh], scores[fresh]
            taken = np.append(taken, catalogue.marked(self._served)) if self._groups else taken
        pins = self._pins(taken, served) if query.pins else []
        if pins:
            pinned = np.array([row for _, row in pins], np.int32)
            others = np.isin(rows, pinned, invert=True)
            taken, rows, scores = np.append(taken, pinned), rows[others], scores[others]
        if self._groups:
            kept = variety.one_of_each_group(catalogue, rows, taken)
            rows, scores = rows[kept], scores[kept]
            if len(rows) < query.k and not self.missing:
                return None
        if self._cap:
            places = variety.places(self._view.catalogue, rows, self._cap, query.k, query.tags)
            rows, scores = rows[places], scores[places]
        if len(rows) > query.k:
            rows, scores = rows[: query.k], scores[: query.k]
        listed, values = rows.tolist(), scores.tolist()
        if pins:  # an item takes the score of its place
            listed = with_pins(listed, pins)[: query.k]
            values = (values + (values[-1:] or [0.0]) * len(pins))[: len(listed)]
        items = [ids[row] for row in listed]
        return Answer(
            items,
            values,
            self.source or "trending",
            next_cursor(self._served, items) if len(items) == query.k else None,
            self._reasons(listed, values, pins, newcomer) if query.explain else None,
            details_of(self._view, query, items),
        )

    def _pins(self, taken: Rows, served: set[int]) -> list[tuple[int, int]]:
        """The place on this page and the row of each pinned item that may still be listed."""
        catalogue = self._view.catalogue
        pins = [
            (place - len(self._served), row)
            for place, item_id in self._query.pins
            if self._open[row := min(catalogue.rows.get(item_id, -1), self._view.items)]
            and item_mark(item_id) not in served
        ]
        rows = np.array([row for _, row in pins], np.int32)
        return [pins[place] for place in variety.one_of_each_group(catalogue, rows, taken)]

    def _reasons(
        self, rows: list[int], scores: list[float], pins: list[tuple[int, int]], newcomer: int
    ) -> list[Reason]:
        own, pinned = set(self._ranked.rows[: self._own].tolist()), {row for _, row in pins}

        def reason(row: int, score: float) -> Reason:
            if row in pinned:
                return Reason({"pin": score}, [])
            if self.explain and (row in own or row == newcomer):
                return self.explain(row, score)
            return Reason({self.source if row in own else "filler": score}, [])

        return list(map(reason, rows, scores))


def with_pins(listed: list[Entry], pins: list[tuple[int, Entry]]) -> list[Entry]:
    """The list with each pinned entry at its place from 1, or as near as the list's end allows."""
    moved = {entry for _, entry in pins}
    listed = [entry for entry in listed if entry not in moved]
    for place, entry in pins:
        listed.insert(max(place - 1, 0), entry)
    return listed


def details_of(view: View, query: Query, item_ids: list[str]) -> list[dict[str, Any]] | None:
    return None if query.fields is None else details(view, item_ids, query.fields)
