"""Questions to an engine, answered with the records and the code that the reader uses."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from freshrec.arrays import Doubles, Records, Rows
from freshrec.engine import factors, listings, pasts, popularity, questions
from freshrec.engine.blend import leaders, serving, trail
from freshrec.engine.questions import Table
from freshrec.engine.state import State
from freshrec.ranking import lists
from freshrec.ranking.query import Answer, Evidence, Query
from freshrec.ranking.records import NEW, ItemRecord, Profile
from freshrec.ranking.view import ItemFactors, Shared, View

Result = TypeVar("Result")
Listed = list[tuple[str, float]]

_USERS_AT_ONCE = 64  # their histories are still in the cache when the lists are merged


class Asking:
    """No question changes the engine. What all users share is kept until the engine changes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[str, tuple[int, Any]] = {}
        self._item_ids = np.empty(0, object)
        self._named = 0

    def _current(self, make: Callable[[], Result]) -> Result:
        version, result = self._kept.get(make.__name__, (-1, None))
        if version != self._state.version:
            result = make()
            self._kept[make.__name__] = self._state.version, result
        return result  # type: ignore[no-any-return]

    def view(self) -> View:
        return self._current(self._view)

    def item_factors(self) -> ItemFactors:
        return self._current(self._item_factors)

    def _view(self) -> View:
        state = self._state
        model, settings, items = state.model, state.settings, len(state.catalogue)
        now = float(model.clock[0]["now"])
        blend = np.empty((NEW + 1, items), np.float32)
        serving.score_catalogue(model, state.scratch.bench, blend)
        trending, popular = np.empty((2, items), np.float32)
        mixture = popularity.mixture(settings.trending_half_life)
        popularity.score_all(model.popularity, mixture, now, trending, popular)
        closes_at = self.closing_times(np.arange(items, dtype=np.int32))
        closing = np.flatnonzero(closes_at < np.inf).astype(np.int32)
        for mode in range(NEW + 1):
            leaders.rank(model, state.scratch.bench, state.board, mode)
        leading = state.board.ranked["row"][:, : model.blend.leader_count[0]].copy()
        rules = settings.interest_half_life, settings.allow_seen, settings.max_per_tag
        shared = Shared(now, blend, leading, trending, popular, closing, closes_at[closing], *rules)
        return View(state.catalogue, shared)

    def _item_factors(self) -> ItemFactors:
        model = self._state.model
        now = float(model.clock[0]["now"])
        known = factors.item_vectors(model.factors, len(self._state.catalogue), now)
        unknown = np.empty(known.shape[1], np.float32)
        factors.item_vector(model.factors, -1, now, unknown)
        nobody = questions.user_vectors(model, np.full(1, -1, np.int32))[0]
        low, high = factors.bounds(model.factors)
        ratings = int(model.clock[0]["ratings"])
        return ItemFactors(np.vstack((known, unknown)), nobody, float(low), float(high), ratings)

    def closing_times(self, items: Rows) -> Doubles:
        model, out = self._state.model, np.empty(len(items))
        listings.closing_times(model.listings, items.copy(), float(model.clock[0]["now"]), out)
        return out

    def any_closing(self) -> bool:
        """False if every item is sure to be eligible."""
        listed = self._state.model.listings
        return bool(listed.in_use[listings.CLOSING]) or listed.max_age < np.inf

    def item_ids(self, rows: Rows) -> list[Any]:
        """The ids of an array of rows, in lists of the same shape."""
        ids = self._state.catalogue.ids
        if len(ids) > len(self._item_ids) or not len(self._item_ids):
            self._item_ids, self._named = np.empty(2 * len(ids) + 1, object), 0
        self._item_ids[self._named : len(ids)] = ids[self._named :]
        self._named = len(ids)
        named: list[Any] = self._item_ids[rows].tolist()
        return named

    def candidates(self, users: Rows, *, stored: bool) -> tuple[Table, Rows]:
        return questions.user_candidates(self._state.model, self._state.scratch, users, stored)

    def profiles(
        self, users: Rows, candidates: tuple[Table, Rows]
    ) -> Iterator[tuple[Profile, Records]]:
        """Each user's profile, and the history before its `recent`."""
        model, window = self._state.model, self._state.settings.window
        trails = model.trails.user_steps[users, : trail.LENGTH].astype(np.int32) - 1
        past, ends = pasts.of_users(model.history, users)
        items = past["item"].copy()
        parts = zip(
            itertools.pairwise([0, *ends]),
            model.trails.user_last[users].tolist(),
            candidates[1].tolist(),
            candidates[0].runs(),
            trails,
            (trails >= 0).sum(axis=1).tolist(),
            questions.user_vectors(model, users),
            strict=True,
        )
        for (start, end), last_time, newcomer, kept, steps, length, vector in parts:
            split = min(start + window, end)
            recent, older = past[start:split], items[split:end]
            profile = Profile(last_time, newcomer, kept, recent, steps[:length], vector, older)
            yield profile, past[split:end]

    def item_records(self, items: Rows) -> list[ItemRecord]:
        model, scratch = self._state.model, self._state.scratch
        table, newcomers = questions.item_candidates(model, scratch, items)
        neighbours = questions.item_neighbours(model, scratch, items)
        return list(map(ItemRecord, newcomers.tolist(), table.runs(), neighbours.runs()))

    def user_neighbours(self, users: Rows) -> Table:
        return questions.user_neighbours(self._state.model, self._state.scratch, users)

    def profile(self, user: int) -> Profile | None:
        return self._profiles(np.array([user], np.int32))[0] if user >= 0 else None

    def _profiles(self, users: Rows) -> list[Profile]:
        return [profile for profile, _ in self.profiles(users, self.candidates(users, stored=True))]

    def evidence(self, profile: Profile | None, item_rows: list[int]) -> Evidence:
        records = self.item_records(np.array(item_rows, np.int32)) if item_rows else []
        return Evidence(profile, dict(zip(item_rows, records, strict=True)))

    def answer(self, user: int, query: Query, wall_time: float) -> Answer:
        """Any list, for a user's row or -1."""
        view, profile = self.view(), self.profile(user)
        evidence = self.evidence(profile, lists.wanted_items(view, query, profile))
        if profile and query.method == "user_cf":
            near = self.user_neighbours(np.array([user], np.int32)).runs()[0]
            others = self._profiles(near["row"].copy())
            evidence = evidence._replace(
                neighbours=list(zip(near["similarity"].tolist(), others, strict=True))
            )
        if profile and query.method == "factors" and self.item_factors().ratings:
            evidence = evidence._replace(ratings=self.item_factors().scores(profile.vector))
        return lists.recommend(view, query, evidence, wall_time)

    def blended(
        self,
        users: Rows,
        count: int,
        wall_time: float,
        candidates: tuple[Table, Rows] | None = None,
        decimals: int | None = None,
    ) -> list[Listed]:
        """The default lists of many users, equal to `answer` but from the compiled merge."""
        state = self._state
        count = min(count, len(state.catalogue))
        if candidates is None and len(users) > _USERS_AT_ONCE:
            parts = np.split(users, range(_USERS_AT_ONCE, len(users), _USERS_AT_ONCE))
            return [
                one
                for part in parts
                for one in self.blended(part, count, wall_time, None, decimals)
            ]
        candidates = candidates or self.candidates(users, stored=False)
        items, scores, lengths = questions.blended(
            state.model, state.scratch, state.board, users, candidates, count, wall_time
        )
        values = scores if decimals is None else scores.astype(np.float64).round(decimals)
        listed = list(map(list, map(zip, self.item_ids(items), values.tolist())))
        # The compiled merge neither tops up a list nor varies it.
        for index in np.flatnonzero((lengths < count) | bool(state.settings.max_per_tag)).tolist():
            all_lead = state.model.blend.leader_count[0] == len(state.catalogue)
            if all_lead and not state.settings.max_per_tag:
                del listed[index][lengths[index] :]
                continue
            answer = self.answer(int(users[index]), Query(count), wall_time)
            exact = (
                answer.scores if decimals is None else np.round(answer.scores, decimals).tolist()
            )
            listed[index] = list(zip(answer.items, exact, strict=True))
        return listed
