"""Each method's own ranking of the items that a request leaves open."""

from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Records, Rows
from freshrec.ranking import rules
from freshrec.ranking.query import Evidence, Query
from freshrec.ranking.records import (
    ACTIVE,
    AWAY,
    DISLIKED,
    LATER_VISIT,
    MOST_STEPS,
    NEW,
    NO_SOURCE,
    PAST,
    SCORE_STEP,
    ItemRecord,
    Profile,
    candidate,
)
from freshrec.ranking.taste import ItemTaste
from freshrec.ranking.view import View, best

_VISIT_DECAY, _SIMILAR_DECAY = 0.8, 0.9
_SIMILAR_ODDS = 30_000.0  # for an item that is the most similar one to all of a visit's
_THEMED_VISIT = 3  # items, from which on a visitor's list is mostly of similar ones
_TASTE_ITEMS, _TASTE_OWN = 2048, 256  # how many eligible items are scored, by how many own ones
_TASTE_CANDIDATES = 64
_TASTE_ODDS = 2.0  # for the best fit. More would put it before stored candidates, and lose recall.
_STEP = np.float64(SCORE_STEP)
_GAINS = np.expm1(np.arange(256).astype(np.int8) * _STEP)  # odds − 1, by a score in steps
SHUT, _OPEN = np.array(False), np.array(True)  # which need no conversion when assigned
_NO_CANDIDATES = np.empty(0, candidate(0))


class Ranked(NamedTuple):
    rows: Rows
    scores: Floats | Doubles


NOTHING = Ranked(np.empty(0, np.int32), np.empty(0, np.float32))


class Terms(NamedTuple):
    """The terms of a neighbour sum."""

    items: Rows
    similarity: Floats
    held: Records  # PAST: the entry that each term comes from


class Personal(NamedTuple):
    mode: int
    candidates: Records


def _chained(parts: list[Records]) -> Records:
    """As `np.concatenate`, which is many times slower on structured arrays."""
    return np.frombuffer(b"".join(map(np.ndarray.tobytes, parts)), parts[0].dtype)


def plan(
    view: View, method: str, evidence: Evidence, visit: Rows
) -> tuple[Personal, Personal | None, int]:
    """What one of `rules.BLENDS` ranks by, what it mixes in, and at which places.

    The items of a visit, newest first, bring their own candidates and their similar items.
    """
    profile = evidence.profile if evidence.profile and len(evidence.profile.steps) else None
    items = evidence.items
    records = [items[row] for row in visit.tolist() if row in items] if items else []
    mode = (
        ACTIVE if records else rules.mode_of(profile.last_time, view.shared.now) if profile else NEW
    )
    has_past = bool(records or (profile and profile.has_past))
    mode, places = rules.plan(rules.BLENDS.index(method), mode, has_past)
    nexts, later = (profile.candidates, profile.later) if profile else (_NO_CANDIDATES,) * 2
    if records and (places or mode == LATER_VISIT):
        later = _with_similar(later, records)
        if places and len(records) >= _THEMED_VISIT and not profile:
            places = rules.SIX_PLACES
    if mode == LATER_VISIT:
        return Personal(mode, later), None, 0
    if records:
        nexts = joined([each.candidates for each in records] + [nexts] * bool(profile))
    return Personal(mode, nexts), Personal(LATER_VISIT, later) if places else None, places


def _with_similar(candidates: Records, records: list[ItemRecord]) -> Records:
    """`later` candidates, with better odds for the items that are like those of a visit."""
    lists = [record.similar for record in records if len(record.similar)]
    if not lists:
        return candidates
    near, lengths = _chained(lists), list(map(len, lists))
    similarity = near["similarity"]
    scales = _shares(_SIMILAR_DECAY, len(lists)) / similarity[[0, *accumulate(lengths[:-1])]]
    items = np.concatenate((candidates["item"], near["row"]))
    first, which = _distinct(items)
    blank = np.zeros(1, candidates.dtype)  # for the items that are no candidates yet
    out = _chained([candidates, blank]).take(first, mode="clip")
    sums = np.bincount(which[len(candidates) :], similarity * scales.repeat(lengths), len(first))
    steps = out["scores"][:, AWAY]
    odds = np.exp(steps * _STEP) + _SIMILAR_ODDS * sums**3
    out["item"], steps[:] = items[first], np.minimum(np.rint(np.log(odds) / _STEP), MOST_STEPS)
    return out


@cache
def _shares(decay: float, count: int) -> Doubles:
    """They add up to 1, and each is `decay` times the one before."""
    shares: Doubles = np.float64(decay) ** np.arange(count)
    shares /= shares.sum()
    return shares


def _distinct(items: Rows) -> tuple[Longs, Longs]:
    """The index and the inverse of `np.unique`, which takes three times as long on so few."""
    keys = items.astype(np.int64) << 32 | np.arange(len(items))
    keys.sort()
    ordered, order = keys >> 32, keys & 0xFFFF_FFFF
    is_first, which = np.ones(len(items), np.bool_), np.empty_like(order)
    np.not_equal(ordered[1:], ordered[:-1], is_first[1:])
    which[order] = is_first.cumsum() - 1
    return order[is_first], which


def joined(parts: list[Records]) -> Records:
    """One set of candidates from several, in which each later part counts less.

    A personal score is a log of odds, so the odds are averaged; a part that lacks an item gives 1.
    """
    parts = [part for part in parts if part.dtype == parts[0].dtype]  # of another release
    weights = _shares(_VISIT_DECAY, len(parts)).repeat(list(map(len, parts)))
    candidates = _chained(parts)
    first, which = _distinct(candidates["item"])
    gains = _GAINS.take(candidates["scores"].T) * weights
    odds = np.maximum(np.array([np.bincount(which, each) for each in gains]) + 1, 1e-13)
    candidates = candidates.take(first)
    candidates["scores"] = np.maximum(np.rint(np.log(odds) / _STEP), -MOST_STEPS).T
    return candidates


def blend(view: View, personal: Personal, leaders: Rows, open_: Flags, count: int) -> Ranked:
    """Merge the open candidates with the open leaders."""
    mode, candidates = personal
    rows: Any = candidates["item"].astype(np.intp)  # or each use as an index would convert them
    kept = open_.take(rows, None, None, "clip")
    rows = rows[kept]
    open_[rows] = SHUT
    leaders = leaders[open_[leaders]][:count]
    open_[rows] = _OPEN
    steps = candidates["scores"][:, 1 if mode else 0][kept].astype(np.float32)
    return Ranked(*rules.merge(rows, steps, leaders, view.scores(mode), count))


def mixed(ranked: Ranked, others: Ranked, places: int) -> Ranked:
    """Each place keeps its score. The rule goes item by item, which is quicker in lists."""
    rows = rules.mixed(ranked.rows.tolist(), others.rows.tolist(), places)
    return Ranked(np.array(rows, np.intp), ranked.scores)


def by_taste(
    view: View, query: Query, wall_time: float, model: ItemTaste, own: Rows, open_: Flags
) -> Ranked:
    """The open items that fit the `own` ones best, each with a personal part for the blend.

    The user's vector is the first step of its solution, (QᵀQ + λI)⁻¹ Σ q, which needs no history.
    """
    rows, vectors = view.vectors(query.selection, wall_time, model, _TASTE_ITEMS)
    if not (len(rows) and len(own)):
        return NOTHING
    fits = vectors @ model.vectors.take(own, axis=0, mode="clip").sum(axis=0)
    fits *= open_[rows]
    count = min(_TASTE_CANDIDATES, len(rows))
    places = fits.argpartition(-count)[-count:]
    fits = fits[places]
    if (top := fits[fits.argmax()]) <= 0:
        return NOTHING
    return Ranked(rows[places], np.log1p(np.maximum(fits, 0) * (_TASTE_ODDS / top)))


def liked_rows(profile: Profile | None, visit: Rows) -> Rows:
    """What `by_taste` goes by. The last items are there twice, and so count double."""
    if not profile:
        return visit
    recent = profile.recent["item"][profile.recent["standing"] != DISLIKED]
    older = profile.seen_rows()[:_TASTE_OWN], profile.staying[:_TASTE_OWN]
    return np.concatenate((visit, recent, *older))


def with_tastes(view: View, personal: Personal, tastes: Ranked, open_: Flags) -> Personal:
    """With those of `by_taste` as further candidates."""
    candidates, signals = personal.candidates, view.shared.signals
    kind = candidates.dtype if len(candidates) else candidate(len(signals))
    rows: Any = candidates["item"].astype(np.intp)
    kept = open_.take(rows, mode="clip")
    rows = rows[kept]
    open_[rows] = SHUT
    fresh = open_[tastes.rows]
    open_[rows] = _OPEN
    rows = tastes.rows[fresh]
    more = _of_taste(kind, signals.index("taste") if "taste" in signals else None).repeat(len(rows))
    more["item"], more["scores"] = rows, (tastes.scores[fresh] / SCORE_STEP)[:, None]
    return Personal(personal.mode, _chained([more, candidates]))


@cache
def _of_taste(kind: np.dtype[np.void], signal: int | None) -> Records:
    """One candidate whose only reason is this signal."""
    blank = np.zeros(1, kind)
    why = blank["why"][0]
    why[0] = NO_SOURCE | NO_SOURCE << 4
    if signal is not None and (place := 2 + signal) < 2 * len(why):
        why[place // 2] = 1 << 4 * (place % 2)
    return blank


def item_terms(view: View, evidence: Evidence, visit: Rows) -> Terms | None:
    """The neighbours of the user's last items. A visit's items count as seen just now."""
    held = np.zeros(len(visit), PAST)
    held["item"], held["time"], held["value"] = visit, view.shared.now, 1
    if evidence.profile:
        held = _chained([held, evidence.profile.recent])
    held = held.compress([row in evidence.items for row in held["item"].tolist()])
    if not len(held):
        return None
    lists = [evidence.items[row].item_cf for row in held["item"].tolist()]
    neighbours = _chained(lists)
    return Terms(neighbours["row"], neighbours["similarity"], held.repeat(list(map(len, lists))))


def user_terms(evidence: Evidence) -> Terms | None:
    """The last items of the user's neighbours."""
    if not evidence.neighbours:
        return None
    lists = [profile.recent for _, profile in evidence.neighbours]
    held = _chained(lists)
    similarity = np.array([weight for weight, _ in evidence.neighbours], np.float32)
    return Terms(held["item"], similarity.repeat(list(map(len, lists))), held)


def by_neighbours(view: View, terms: Terms | None, open_: Flags, count: int) -> Ranked:
    if terms is None or not len(terms.items):
        return NOTHING
    shared, held = view.shared, terms.held
    rows, scores = rules.neighbour_sum(
        terms.items,
        terms.similarity,
        rules.value_of(held["value"], held["standing"]),
        held["time"],
        shared.now,
        shared.interest_half_life,
    )
    scores = view.boosted(scores, rows)
    order = best(open_.take(rows, mode="clip"), scores, count)
    return Ranked(rows[order], scores[order])


def by_scores(scores: Floats | Doubles, open_: Flags, count: int) -> Ranked:
    rows = best(open_, scores, count)
    return Ranked(rows, scores[rows])


def by_shared(
    view: View, ranking: str | int, query: Query, wall_time: float, open_: Flags, count: int
) -> Ranked:
    rows = leading(view, ranking, query, wall_time, open_, count)
    return Ranked(rows, view.scores(ranking)[rows])


def leading(
    view: View, ranking: str | int, query: Query, wall_time: float, open_: Flags, count: int
) -> Rows:
    """The best open items by one of `View.scores`."""
    depth = count
    while True:
        order = view.order(ranking, query.selection, wall_time, depth)
        rows: Rows = order[open_[order]][:count]
        if len(rows) == count or len(order) < depth:
            return rows
        depth = 2 * len(order)


def by_tags(view: View, row: int, open_: Flags, count: int) -> Ranked:
    """The items that share the rarest tags with one item, the trending ones first in a tie."""
    members = [view.catalogue.tagged(tag) for tag in view.catalogue.tags.get(row, ())]
    if not members:
        return NOTHING
    overlap = np.zeros(len(view.catalogue))
    for rows in members:
        overlap[rows] += np.log1p(len(overlap) / len(rows))
    trending = view.shared.trending
    overlap = overlap[: view.items]
    scores = overlap + 1e-3 * trending / (1 + trending)
    return by_scores(view.boosted(scores), open_[:-1] & (overlap > 0), count)
