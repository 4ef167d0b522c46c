"""Questions to an engine, answered with the records and the code that the reader uses."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Records, Rows
from freshrec.engine.blend import inputs, leaders, newcomers
from freshrec.engine.blend.lists import score_catalogue
from freshrec.engine.model_state import State
from freshrec.engine.query import kernels, profiles, taste_lists
from freshrec.engine.query.kernels import FOR_LIST, FOR_STORE, GIVEN, Lists, Personal, Table
from freshrec.engine.ratings import online
from freshrec.engine.ratings.state import BIAS, COUNT
from freshrec.engine.signals import popularity
from freshrec.engine.state import history_reader, item_flags, top_k
from freshrec.ranking import lists, showings, trends, variety
from freshrec.ranking.documents import Listed
from freshrec.ranking.query import Answer, Evidence, Method, Query
from freshrec.ranking.records import MODES, NEIGHBOUR, SEEN, ItemRecord, Profile
from freshrec.ranking.rules import BLENDS
from freshrec.ranking.taste import ItemTaste
from freshrec.ranking.trends import Trends
from freshrec.ranking.trials import Trials
from freshrec.ranking.view import ItemFactors, Shared, View

Result = TypeVar("Result")

COMPILED = (*BLENDS, "taste")
_USERS_AT_ONCE = 256


class Queries:
    """No question changes the engine. What all users share is kept until the engine changes.

    Users are named by their rows. It answers in the middle of a batch too, when ids have rows
    that no event has reached yet.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[str, tuple[int, Any]] = {}
        self._item_ids = np.empty(0, object)
        self._named = self._numbering = 0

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

    def item_taste(self) -> ItemTaste:
        return self._current(self._item_taste)

    def trials(self) -> Trials:
        return self._current(self._trials)

    def _trials(self) -> Trials:
        model = self._state.model
        turn = int(model.clock[0]["events"])
        return Trials(newcomers.on_trial(model), model.rules.newcomer_share, turn)

    def _view(self) -> View:
        state = self._state
        model, settings = state.model, state.settings
        now, items = float(model.clock[0]["now"]), int(model.clock[0]["items"])
        blend = np.empty((MODES, items), np.float32)
        score_catalogue(model, state.scratch, blend)
        trending, popular = np.empty((2, items), np.float32)
        mixture = trends.mixture(settings.trending_half_life)
        popularity.score_all(model.signals.popularity, mixture, now, trending, popular)
        closes_at = self.closing_times(np.arange(items, dtype=np.int32))
        closing = np.flatnonzero(closes_at < np.inf).astype(np.int32)
        leaders.rank_all(model, state.scratch, state.orders)
        leading = state.orders.ranked["row"][:, : model.blend.leader_count[0]].copy()
        shared = Shared(
            *(now, blend, leading, trending, popular, closing, closes_at[closing]),
            *(settings.interest_half_life, settings.allow_seen, settings.max_per_tag),
            inputs.SIGNALS[1:],
            *self.trials(),
            self._top_rated(items),
            self._births(items),
        )
        return View(state.catalogue, shared)

    def _top_rated(self, items: int) -> Floats:
        """The mean rating and each item's bias, which starts at none and so is shrunk."""
        factors = self._state.model.factors
        terms, scale = factors.item_terms[:items], factors.scale[0]
        ratings = scale["mean"] + scale["spread"] * terms[:, BIAS]
        return np.where(terms[:, COUNT] > 0, ratings, -np.inf).astype(np.float32)

    def _births(self, items: int) -> Doubles:
        """An item dates from its creation, its first event or, with neither, its `item` event."""
        model = self._state.model
        records = model.item_flags.item_records[:items]
        born = np.where(records["created_at"], records["created_at"], records["born_at"])
        undated = np.flatnonzero(born == 0)
        sources = model.item_flags.item_sources[undated]
        sent = (sources["set_at"] > 0) & (sources["filed"] == 0)
        born[undated] = sources["set_at"].min(axis=1, where=sent, initial=np.inf)
        return np.where(born < np.inf, born, -np.inf)

    def trends(self) -> Trends:
        return self._current(self._trends)

    def _trends(self) -> Trends:
        sums = self._state.model.signals.popularity.item_sums[: len(self._state.catalogue)]
        return Trends(sums[:, :-1].astype(np.float32), sums[:, -1].copy())

    def _item_factors(self) -> ItemFactors:
        model = self._state.model
        now = float(model.clock[0]["now"])
        known = online.item_vectors(model.factors, len(self._state.catalogue), now)
        unknown = np.empty(known.shape[1], np.float32)
        online.item_vector(model.factors, -1, now, unknown)
        nobody = kernels.user_vectors(model, np.full(1, -1, np.int32))[0]
        low, high = online.bounds(model.factors)
        ratings = int(model.clock[0]["ratings"])
        return ItemFactors(np.vstack((known, unknown)), nobody, float(low), float(high), ratings)

    def _item_taste(self) -> ItemTaste:
        state = self._state.model.signals.taste
        vectors = state.factors.item_vectors[: len(self._state.catalogue)]
        return ItemTaste(vectors.copy(), state.factors.gram[:-1].copy(), state.weighting.copy())

    def closing_times(self, items: Rows) -> Doubles:
        model, out = self._state.model, np.empty(len(items))
        item_flags.closing_times(model.item_flags, items.copy(), float(model.clock[0]["now"]), out)
        return out

    def any_closing(self) -> bool:
        """False if every item is sure to be eligible."""
        flags = self._state.model.item_flags
        return bool(flags.any_closing[0]) or flags.max_age < np.inf

    def item_ids(self, rows: Rows) -> list[Any]:
        """The ids of an array of rows, in lists of the same shape."""
        ids = self._state.catalogue.ids
        if len(ids) >= len(self._item_ids) or self._numbering != self._state.numbering:
            self._item_ids, self._named = np.empty(2 * len(ids) + 1, object), 0
            self._numbering = self._state.numbering
        self._item_ids[self._named : len(ids)] = ids[self._named :]
        self._named = len(ids)
        named: list[Any] = self._item_ids[rows].tolist()
        return named

    def personal(self, users: Rows, purpose: int = FOR_STORE) -> Personal:
        parts = kernels.new_personal(len(users))
        self._compute(users, "blend", purpose, parts, 0, 0.0)
        return parts

    def _compute(
        self,
        users: Rows,
        method: Method,
        purpose: int,
        parts: Personal,
        count: int,
        wall_time: float,
    ) -> Lists:
        state, out = self._state, kernels.new_lists(len(users), count)
        if count and purpose != GIVEN and state.model.item_flags.newcomer_count[0]:
            parts.newcomers[:] = self.trials().for_stranger(Query())
        with state.awake(users) as slots:
            model, scratch = state.model, state.scratch
            if method == "taste":
                index, best = self._current(self._taste_index), np.empty(count, top_k.RANKED)
                taste_lists.write(model, scratch, index, slots, wall_time, best, out)
            else:
                request = slots, BLENDS.index(method), purpose, parts, wall_time
                kernels.user_lists(model, scratch, state.orders, *request, out)
        return out

    def _taste_index(self) -> taste_lists.Index:
        return taste_lists.index(self._state.model)

    def pasts(self, users: Rows) -> tuple[Records, Longs]:
        """As `history_reader.of_users`."""
        with self._state.awake(users) as slots:
            return history_reader.of_users(self._state.model.history, slots)

    def predict(self, user: int, item: int) -> float:
        """The rating that the user would give now. Either row may be -1."""
        with self._state.awake(np.array([user], np.int32)) as slots:
            model = self._state.model
            return online.predict(model.factors, int(slots[0]), item, float(model.clock[0]["now"]))

    def packed_profiles(
        self, users: Rows, parts: Personal, brief: Flags | bool = False
    ) -> tuple[list[bytes], list[bytes]]:
        """Each user's profile, and the history before its `recent`.

        A `brief` user without ratings loses the factors' random start.
        """
        state, rank = self._state, self._state.settings.rank
        with state.awake(users) as slots:
            vectors = kernels.user_vectors(state.model, slots)
            vectors[brief & (vectors[:, rank + 3] == 1), :rank] = 0  # the newness of such a user
            shown = state.showings.packed(users)
            return profiles.packed(state.model, state.settings.window, slots, parts, vectors, shown)

    def packed_items(self, items: Rows) -> tuple[list[bytes], Table]:
        """Each item's record, and its similar items."""
        model, parts = self._state.model, kernels.new_personal(len(items))
        tables = (
            kernels.new_table(len(items), model.rules.neighbours, NEIGHBOUR) for _ in range(3)
        )
        related, size = kernels.Related(*tables), parts.next.records.itemsize
        kernels.item_parts(model, self._state.scratch, items, parts, related)
        fields = parts.newcomers.tolist(), parts.next.packed(), *map(Table.packed, related)
        return [ItemRecord.pack(size, *each) for each in zip(*fields, strict=True)], related.similar

    def user_neighbours(self, users: Rows) -> Table:
        """Only users with slots are anybody's neighbours."""
        state = self._state
        with state.awake(users) as slots:
            near = kernels.user_neighbours(state.model, state.scratch, slots)
        others, filled = near.records["row"], near.filled()
        others[filled] = state.model.slots.user_rows[others[filled]] - 1
        return near

    def counted_items(self, users: Rows) -> Rows:
        """N(u) of each user."""
        with self._state.awake(users) as slots:
            counts: Rows = self._state.model.signals.user_neighbours.user_items[slots]
            return counts

    def profile(self, user: int) -> Profile | None:
        return self._profiles(np.array([user], np.int32))[0] if user >= 0 else None

    def _profiles(self, users: Rows, parts: Personal | None = None) -> list[Profile]:
        with self._state.awake(users):
            packed, _ = self.packed_profiles(users, parts or self.personal(users))
        return list(map(Profile.unpack, packed))

    def evidence(self, profile: Profile | None, item_rows: list[int]) -> Evidence:
        packed = self.packed_items(np.array(item_rows, np.int32))[0] if item_rows else []
        return Evidence(profile, dict(zip(item_rows, map(ItemRecord.unpack, packed), strict=True)))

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
            evidence = evidence._replace(scores=self.item_factors().scores(profile.vector))
        if query.half_life:
            evidence = evidence._replace(trends=self.trends())
        if query.needs_taste and (profile or query.recent):
            users = np.array([user] * (user >= 0), np.int32)
            evidence = evidence._replace(taste=(self.item_taste(), self.pasts(users)[0]))
        return lists.recommend(view, query, evidence, wall_time)

    def plain_lists(
        self, users: Rows, count: int, wall_time: float, method: Method = "blend"
    ) -> list[Listed]:
        """Lists by one of `COMPILED` without filters, equal to `answer` but from compiled code."""
        listed: list[Listed] = []
        for start in range(0, len(users), _USERS_AT_ONCE):
            part = users[start : start + _USERS_AT_ONCE]
            parts = kernels.new_personal(len(part))
            items, scores, lengths = self.plain_rows(
                part, method, FOR_LIST, parts, count, wall_time
            )
            listed += map(list, map(zip, self.item_ids(items), scores.tolist()))
            for index in np.flatnonzero(lengths < items.shape[1]).tolist():
                del listed[start + index][lengths[index] :]
        return listed

    def plain_rows(
        self,
        users: Rows,
        method: Method,
        purpose: int,
        parts: Personal,
        count: int,
        wall_time: float,
    ) -> Lists:
        """Those lists as arrays. Writes `parts`, unless they are GIVEN."""
        state, cap = self._state, self._state.settings.max_per_tag
        items = int(state.model.clock[0]["items"])
        count = min(count, items)
        groups = state.catalogue.groups
        depth = min(variety.depth(count, cap or groups), items)
        marks, places = state.showings.resting(users)
        depths = np.minimum(depth + np.bincount(places, minlength=len(users)), items)
        out = self._compute(users, method, purpose, parts, int(depths.max(initial=0)), wall_time)
        if len(marks):
            out = self._given_way(out, marks, places, depths, count)
        if cap or groups:
            out = self._varied(users, out, count)
        elif len(marks):
            out = Lists(out.items[:, :count], out.scores[:, :count], out.lengths.clip(max=count))
        may_top_up = state.model.blend.leader_count[0] < items or (groups and depth < items)
        if may_top_up or method == "taste":
            for index in np.flatnonzero(out.lengths < count).tolist():
                one, query = users[index : index + 1], Query(count, method)
                if method == "taste":
                    full = self.answer(int(one[0]), query, wall_time)
                else:
                    profile = self._profiles(one, parts.one(index))[0] if one[0] >= 0 else None
                    full = lists.recommend(self.view(), query, Evidence(profile), wall_time)
                length = out.lengths[index] = len(full.items)
                out.items[index, :length] = state.catalogue.rows_of(full.items)
                out.scores[index, :length] = full.scores
        return out

    def _given_way(
        self, ranked: Lists, marks: Records, places: Longs, depths: Longs, count: int
    ) -> Lists:
        """Each ranking to its depth, with the items that give way behind the others.

        Where other items could come before those, they are left out, and the list is short.
        """
        state, (users, width) = self._state, ranked.items.shape
        lengths = np.minimum(ranked.lengths, depths)
        unused = np.arange(width) >= lengths[:, None]
        keys = np.arange(users)[:, None] << 32 | state.catalogue.marks.take(ranked.items)
        tired = np.isin(keys, places << 32 | marks) & ~unused
        if state.model.blend.leader_count[0] < state.model.clock[0]["items"]:
            lengths -= tired.sum(axis=1) * (lengths - tired.sum(axis=1) < count)
        return Lists(*showings.give_way(ranked.items, ranked.scores, tired | unused), lengths)

    def _varied(self, users: Rows, ranked: Lists, count: int) -> Lists:
        """Each ranking's first `count` that groups and the cap on tags let through."""
        catalogue, settings = self._state.catalogue, self._state.settings
        out, seen = kernels.new_lists(len(users), count), [variety.NO_ROWS] * len(users)
        if catalogue.groups and not settings.allow_seen:
            known = np.flatnonzero(users >= 0)
            pasts = self.pasts(users[known])
            for index, rows in zip(known.tolist(), _items_of(*pasts, SEEN), strict=True):
                seen[index] = rows
        for index, (rows, scores, length) in enumerate(zip(*ranked, strict=True)):
            kept = variety.one_of_each_group(catalogue, rows[:length], seen[index])
            if settings.max_per_tag:
                kept = kept[variety.places(catalogue, rows[kept], settings.max_per_tag, count)]
            kept = kept[:count]
            out.items[index, : len(kept)], out.scores[index, : len(kept)] = rows[kept], scores[kept]
            out.lengths[index] = len(kept)
        return out


def _items_of(past: Records, ends: Longs, standing: int) -> list[Rows]:
    """Each user's items of one standing."""
    places = np.flatnonzero(past["standing"] == standing)
    items, edges = past["item"].take(places), np.searchsorted(places, ends).tolist()
    return list(map(items.__getitem__, map(slice, [0, *edges], edges)))
