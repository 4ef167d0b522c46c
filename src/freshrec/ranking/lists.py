"""Answer a request: rank by its method, filter, top up, vary and page."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.ranking import methods, reasons, rules, showings, variety
from freshrec.ranking.items import details
from freshrec.ranking.methods import NOTHING, Ranked
from freshrec.ranking.query import (
    Answer,
    Evidence,
    Query,
    Reason,
    Relation,
    item_mark,
    next_cursor,
    served_marks,
)
from freshrec.ranking.records import LATER_VISIT, NEW, SCORE_STEP, SEEN, ItemRecord, Profile
from freshrec.ranking.trials import Trials
from freshrec.ranking.view import View

_NO_ROWS = np.empty(0, np.int32)

_PLAIN = Query()

Entry = TypeVar("Entry", int, str)
Explain = Callable[[int, float], Reason]


def wanted_items(view: View, query: Query, profile: Profile | None) -> list[int]:
    """The rows whose `ItemRecord` belongs in the evidence for `recommend`."""
    rows: list[int] = (
        visit_of(view, query).tolist() if query.method in (*rules.BLENDS, "item_cf") else []
    )
    if profile and query.method == "item_cf":
        rows += profile.recent["item"].tolist()
    return rows


def recommend(view: View, query: Query, evidence: Evidence, wall_time: float) -> Answer:
    """A user's or a visitor's list. With no evidence it is the list for everyone."""
    view = view.adjusted(query, evidence.trends)
    return _full(lambda reach: _recommend(view, query, evidence, wall_time, reach))


def _full(make: Callable[[int], Answer | None]) -> Answer:
    """Rank ever more items, until groups leave enough of them."""
    reach = 1
    while (answer := make(reach)) is None:
        reach *= 4
    return answer


def _recommend(
    view: View, query: Query, evidence: Evidence, wall_time: float, reach: int
) -> Answer | None:
    profile, visit = evidence.profile, visit_of(view, query)
    open_ = _open_items(view, query, wall_time)
    if query.method == "again":
        return _again(view, query, evidence, open_, wall_time, reach)
    taken = _close_own(view, query, profile, visit, open_)
    page = _Page(view, query, wall_time, open_, reach, profile, taken)
    count = page.depth
    match query.method:
        case "blend" | "next" | "later":
            first, second, places = methods.plan(view, query.method, evidence, visit)
            if evidence.taste and page.lacks_candidates(first):
                own = methods.liked_rows(profile, visit)
                tastes = methods.by_taste(view, query, wall_time, evidence.taste[0], own, open_)
                first = methods.with_tastes(view, first, tastes, open_)
                second = second and methods.with_tastes(view, second, tastes, open_)
            ranked = page.blend(first)
            rows = (
                rules.mixed(ranked.rows, page.blend(second).rows, places) if second else ranked.rows
            )
            page.explain = reasons.of_blend(view, evidence, visit, first, second, ranked, rows)
            source = "trending" if first.mode == NEW else query.method
            page.add(source, Ranked(rows, ranked.scores))
            page.top_up(source, first.mode, look_ahead=False)
            return page.answer(_newcomer(view, query, evidence, visit))
        case "item_cf":
            terms = methods.item_terms(view, evidence, visit)
            page.add("item_cf", methods.by_neighbours(view, terms, open_, count))
            if terms and page.source:
                page.explain = lambda row, score: reasons.of_item_neighbours(
                    view, terms, row, score
                )
        case "user_cf":
            page.add(
                "user_cf", methods.by_neighbours(view, methods.user_terms(evidence), open_, count)
            )
        case "factors" if evidence.scores is not None:
            page.add(
                "factors",
                methods.by_scores(view.boosted(evidence.scores[: view.items]), open_, count),
            )
        case "taste" if evidence.taste:
            model, past = evidence.taste
            if (vector := model.vector(past, visit)) is not None:
                scores = view.boosted(model.vectors[: view.items] @ vector)
                page.add("taste", methods.by_scores(scores, open_, count))
        case "popular" | "top_rated" | "new":
            page.top_up(query.method, query.method)
    page.top_up("trending", "trending")
    return page.answer()


def _again(
    view: View, query: Query, evidence: Evidence, open_: Flags, wall_time: float, reach: int
) -> Answer | None:
    """The user's own items, by `later`."""
    profile, visit, own = evidence.profile, visit_of(view, query), np.zeros_like(open_)
    for rows in (visit, profile.staying, profile.seen_rows()) if profile else (visit,):
        own.put(rows, True, mode="clip")
    _close_own(view, query._replace(allow_seen=True), profile, visit, open_)
    page = _Page(view, query, wall_time, open_ & own, reach, profile)
    page.source = "again"
    personal = methods.plan(view, "later", Evidence(profile), _NO_ROWS)[0]
    ranked = methods.blend(view, personal, _NO_ROWS, page.still_open(), page.depth)
    page.explain = reasons.of_blend(view, evidence, visit, personal, None, ranked, ranked.rows)
    page.add("again", ranked)
    rest = view.scores(personal.mode)
    page.add("again", methods.by_scores(rest, page.still_open(), page.missing))
    return page.answer()


def similar(
    view: View,
    query: Query,
    item_id: str,
    record: ItemRecord | None,
    wall_time: float,
    relation: Relation = "similar",
    profile: Profile | None = None,
) -> Answer:
    """An item's related items, then those that share its tags. With neither, what is trending."""
    view, row = view.adjusted(query), view.catalogue.rows.get(item_id)
    return _full(
        lambda reach: _similar(view, query, row, record, wall_time, relation, profile, reach)
    )


def _similar(
    view: View,
    query: Query,
    row: int | None,
    record: ItemRecord | None,
    wall_time: float,
    relation: Relation,
    profile: Profile | None,
    reach: int,
) -> Answer | None:
    open_ = _open_items(view, query, wall_time)
    taken = _close_own(view, query, profile, _NO_ROWS, open_)
    page = _Page(
        view,
        query,
        wall_time,
        open_,
        reach,
        profile,
        taken if row is None else np.append(taken, row),
    )
    if row is not None:
        open_.put(row, False, mode="clip")
        for source in (relation, "similar")[: 1 + (relation == "together")] if record else ():
            near = getattr(record, source)
            near = near.compress(page.still_open().take(near["row"], mode="clip"))
            scores = view.boosted(near["similarity"], near["row"])
            order = rules.best_first(scores)
            page.add(source, Ranked(near["row"][order], scores[order]))
            if not page.missing:
                break
        if page.missing:
            page.add("tags", methods.by_tags(view, row, page.still_open(), page.missing))
    if not page.source or query.filter:
        page.top_up("trending", "trending")
    return page.answer(record.newcomer if record and relation != "together" else -1)


def wanted_for_rank(profile: Profile | None) -> list[int]:
    """The rows whose `ItemRecord` belongs in the evidence for `rank`."""
    rows: list[int] = (
        profile.recent["item"][profile.recent["standing"] <= SEEN].tolist() if profile else []
    )
    return rows


def rank(
    view: View, item_ids: Sequence[str], evidence: Evidence, wall_time: float, query: Query = _PLAIN
) -> Answer:
    """The given items by the blend. Unknown ones come last, and hidden or expired ones not at all.

    An item outside the user's candidates is scored as for a visit of the user's last items.
    """
    view, item_ids = view.adjusted(query), list(dict.fromkeys(item_ids))
    rows = view.catalogue.rows_of(item_ids)
    known = (rows >= 0) & (rows < view.items)
    unknown = [item_id for item_id, found in zip(item_ids, known, strict=True) if not found]
    rows = rows[known]
    rows, unknown = (
        rows[view.eligible(query.selection, wall_time)[rows]],
        [] if query.filter else unknown,
    )
    mode, candidates = methods.plan(view, "blend", evidence, _NO_ROWS)[0]
    method, lasts = (
        "later" if mode == LATER_VISIT else "next",
        np.array(list(evidence.items), np.int32),
    )
    wider = methods.plan(view, method, evidence, lasts)[0]
    personal = np.zeros(view.items + 1, np.float32)
    for part in (wider.candidates, candidates):
        personal.put(part["item"], part["scores"][:, min(mode, 1)] * SCORE_STEP, mode="clip")
    scores = view.shared.blend[mode, rows] + personal[rows]
    order = np.argsort(-scores, kind="stable")
    listed: list[float] = scores[order].tolist()
    ranked = [view.catalogue.ids[row] for row in rows[order].tolist()] + unknown
    ranked = _pinned(ranked, [(place, each) for place, each in query.pins if each in ranked])
    return Answer(
        ranked,
        listed + [min(listed, default=0.0)] * len(unknown),
        "trending" if mode == NEW else "blend",
        details=_details(view, query, ranked),
    )


def _pinned(listed: list[Entry], pins: list[tuple[int, Entry]]) -> list[Entry]:
    """The list with each pinned entry at its place from 1, or as near as the list's end allows."""
    moved = {entry for _, entry in pins}
    listed = [entry for entry in listed if entry not in moved]
    for place, entry in pins:
        listed.insert(max(place - 1, 0), entry)
    return listed


def _details(view: View, query: Query, item_ids: list[str]) -> list[dict[str, Any]] | None:
    return None if query.fields is None else details(view, item_ids, query.fields)


def visit_of(view: View, query: Query) -> Rows:
    """The known items of `query.recent`, newest first."""
    if not query.recent:
        return _NO_ROWS
    rows = view.catalogue.rows_of(dict.fromkeys(reversed(query.recent)))
    return rows[rows >= 0]


def _open_items(view: View, query: Query, wall_time: float) -> Flags:
    open_ = view.eligible(query.selection, wall_time).copy()
    if query.exclude:
        open_.put(np.minimum(view.catalogue.rows_of(query.exclude), view.items), False)
    return open_


def _close_own(
    view: View, query: Query, profile: Profile | None, visit: Rows, open_: Flags
) -> Rows:
    """Returns the items whose whole groups are to be left out."""
    allow_seen = view.shared.allow_seen if query.allow_seen is None else query.allow_seen
    if profile and len(profile.disliked):
        open_.put(profile.disliked, False, mode="clip")
    if rules.first_excluded(allow_seen) > SEEN:
        return _NO_ROWS
    if len(visit):
        open_.put(visit, False, mode="clip")
    if profile and profile.seen.dtype == np.bool_:
        open_[: len(profile.seen)] &= ~profile.seen[: len(open_)].view(np.bool_)
    elif profile:
        open_[np.minimum(profile.seen, view.items, dtype=np.intp)] = False
    return np.append(visit, profile.seen_rows()) if profile and view.catalogue.groups else visit


def _newcomer(view: View, query: Query, evidence: Evidence, visit: Rows) -> int:
    if evidence.profile and len(evidence.profile.steps):
        return evidence.profile.newcomer
    last = evidence.items.get(int(visit[0])) if len(visit) else None
    trials = Trials(view.shared.newcomers, view.shared.newcomer_share, view.shared.turn)
    return trials.for_stranger(query, last.newcomer if last else -1)


class _Page:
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
        self._resting = showings.resting(profile.shown if profile else b"", view.shared.now)
        self._end = len(self._served) + query.k + len(query.pins) + len(self._resting)
        self.depth = reach * (
            self._end - query.k + variety.depth(query.k, self._cap or view.catalogue.groups)
        )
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
        view, request = self._view, (self._query, self._wall_time, self._open, self.depth)
        leaders = view.shared.leaders[personal.mode]
        if self._query.tags or self._query.filter or view.lift is not None:
            leaders = methods.by_shared(view, personal.mode, *request).rows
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
        if self.missing and (
            look_ahead or len(self._ranked.rows) < self._end or self._view.catalogue.groups
        ):
            request = self._query, self._wall_time, self.still_open(), self.missing
            self.add(source, methods.by_shared(self._view, ranking, *request))

    def answer(self, newcomer: int = -1) -> Answer | None:
        """None if the page is short, and a deeper ranking may fill it."""
        query, catalogue, taken = self._query, self._view.catalogue, self._taken
        ids, served = catalogue.ids, set(self._served)
        rows, scores = self._ranked
        own = rows[: self._own]
        if 0 <= newcomer < self._view.items and self._open[newcomer]:
            rows, scores = rules.with_newcomer(rows, scores.astype(np.float32), newcomer)
        if len(self._resting):
            tired = np.isin(catalogue.marks.take(rows), self._resting)
            rows, scores = showings.give_way(rows, scores, tired)
        if served:
            fresh = np.array([item_mark(ids[row]) not in served for row in rows.tolist()], np.bool_)
            rows, scores = rows[fresh], scores[fresh]
            taken = np.append(taken, catalogue.marked(self._served)) if catalogue.groups else taken
        pins = self._pins(taken, served) if query.pins else []
        if pins:
            pinned = np.array([row for _, row in pins], np.int32)
            others = np.isin(rows, pinned, invert=True)
            taken, rows, scores = np.append(taken, pinned), rows[others], scores[others]
        if catalogue.groups:
            kept = variety.one_of_each_group(catalogue, rows, taken)
            rows, scores = rows[kept], scores[kept]
            if len(rows) < query.k and not self.missing:
                return None
        if self._cap:
            places = variety.places(self._view.catalogue, rows, self._cap, query.k, query.tags)
            rows, scores = rows[places], scores[places]
        listed, values = rows[: query.k].tolist(), scores[: query.k].tolist()
        if pins:  # an item takes the score of its place
            listed = _pinned(listed, pins)[: query.k]
            values = (values + (values[-1:] or [0.0]) * len(pins))[: len(listed)]
        items = [ids[row] for row in listed]
        return Answer(
            items,
            values,
            self.source or "trending",
            next_cursor(self._served, items) if len(items) == query.k else None,
            [
                Reason({"pin": score}, [])
                if any(row == each for _, each in pins)
                else self._reason(row, score, own, newcomer)
                for row, score in zip(listed, values, strict=True)
            ]
            if query.explain
            else None,
            _details(self._view, query, items),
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

    def _reason(self, row: int, score: float, own: Rows, newcomer: int) -> Reason:
        if self.explain and (row in own or row == newcomer):
            return self.explain(row, score)
        return Reason({self.source if row in own else "filler": score}, [])
