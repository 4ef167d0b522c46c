"""Answer a request: rank by its method, filter, top up, vary and page."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.ranking import methods, reasons, rules
from freshrec.ranking.methods import SHUT, Ranked
from freshrec.ranking.page import Page, details_of, with_pins
from freshrec.ranking.query import (
    Answer,
    Evidence,
    Query,
    Relation,
)
from freshrec.ranking.records import LATER_VISIT, NEW, SCORE_STEP, SEEN, ItemRecord, Profile
from freshrec.ranking.trials import Trials
from freshrec.ranking.view import View

_NO_ROWS = np.empty(0, np.int32)

_PLAIN = Query()


def wanted_items(view: View, query: Query, profile: Profile | None) -> list[int]:
    """The rows whose `ItemRecord` belongs in the evidence for `recommend`."""
    rows: list[int] = []
    if query.recent and query.method in (*rules.BLENDS, "item_cf"):
        rows = visit_of(view, query).tolist()
    if profile and query.method == "item_cf":
        rows += profile.recent["item"].tolist()
    return rows


def recommend(view: View, query: Query, evidence: Evidence, wall_time: float) -> Answer:
    """A user's or a visitor's list. With no evidence it is the list for everyone."""
    view = view.adjusted(query, evidence.trends)
    return _full(_recommend, view, query, evidence, wall_time)


def _full(make: Callable[..., Answer | None], *request: object) -> Answer:
    """Rank ever more items, until groups leave enough of them."""
    reach = 1
    while (answer := make(*request, reach)) is None:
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
    page = Page(view, query, wall_time, open_, reach, profile, taken)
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
            listed = methods.mixed(ranked, page.blend(second), places) if second else ranked
            if query.explain:
                page.explain = reasons.of_blend(
                    view, evidence, visit, first, second, ranked, listed
                )
            source = "trending" if first.mode == NEW else query.method
            page.add(source, listed)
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
    page = Page(view, query, wall_time, open_ & own, reach, profile)
    page.source = "again"
    personal = methods.plan(view, "later", Evidence(profile), _NO_ROWS)[0]
    ranked = methods.blend(view, personal, _NO_ROWS, page.still_open(), page.depth)
    page.explain = reasons.of_blend(view, evidence, visit, personal, None, ranked, ranked)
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
    return _full(_similar, view, query, row, record, wall_time, relation, profile)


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
    taken = _close_own(view, query, profile, visit_of(view, query), open_)
    page = Page(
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
    unknown = [] if query.filter else list(compress(item_ids, (~known).tolist()))
    rows = rows[known].astype(np.intp)
    rows = rows[view.eligible(query.selection, wall_time)[rows]]
    mode, candidates = methods.plan(view, "blend", evidence, _NO_ROWS)[0]
    method, lasts = (
        "later" if mode == LATER_VISIT else "next",
        np.array(list(evidence.items), np.int32),
    )
    wider = methods.plan(view, method, evidence, lasts)[0]
    personal = np.zeros(view.items + 1, np.float32)
    for part in (wider.candidates, candidates):
        personal.put(part["item"], part["scores"][:, min(mode, 1)] * SCORE_STEP, mode="clip")
    scores = view.scores(mode)[rows] + personal[rows]
    order = rules.best_first(scores)
    listed: list[float] = scores[order].tolist()
    ranked = [view.catalogue.ids[row] for row in rows[order].tolist()] + unknown
    if query.pins:
        ranked = with_pins(ranked, [(place, each) for place, each in query.pins if each in ranked])
    return Answer(
        ranked,
        listed + [min(listed, default=0.0)] * len(unknown),
        "trending" if mode == NEW else "blend",
        details=details_of(view, query, ranked),
    )


def visit_of(view: View, query: Query) -> Rows:
    """The known items of `query.recent`, newest first."""
    if not query.recent:
        return _NO_ROWS
    rows = view.catalogue.rows_of(dict.fromkeys(reversed(query.recent)))
    return rows[rows >= 0]


def _open_items(view: View, query: Query, wall_time: float) -> Flags:
    open_ = view.eligible(query.selection, wall_time).copy()
    if query.exclude:
        rows = view.catalogue.rows
        open_.put([rows.get(each, view.items) for each in query.exclude], SHUT, "clip")
    return open_


def _close_own(
    view: View, query: Query, profile: Profile | None, visit: Rows, open_: Flags
) -> Rows:
    """Returns the items whose whole groups are to be left out."""
    allow_seen = view.shared.allow_seen if query.allow_seen is None else query.allow_seen
    if profile and len(profile.disliked):
        open_.put(profile.disliked, SHUT, "clip")
    if rules.first_excluded(allow_seen) > SEEN:
        return _NO_ROWS
    if len(visit):
        open_.put(visit, SHUT, "clip")
    if profile and profile.seen.itemsize == 1:
        open_[: len(profile.seen)] &= ~profile.seen[: len(open_)].view(np.bool_)
    elif profile:
        open_.put(profile.seen, SHUT, "clip")
    return np.append(visit, profile.seen_rows()) if profile and view.catalogue.groups else visit


def _newcomer(view: View, query: Query, evidence: Evidence, visit: Rows) -> int:
    if evidence.profile and len(evidence.profile.steps):
        return evidence.profile.newcomer
    last = evidence.items.get(int(visit[0])) if len(visit) else None
    trials = Trials(view.shared.newcomers, view.shared.newcomer_share, view.shared.turn)
    return trials.for_stranger(query, last.newcomer if last else -1)
