"""What all users' lists share: the catalogue, the current scores and the item factors."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from freshrec.arrays import Doubles, Flags, Floats, Rows
from freshrec.ranking import filters
from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.query import Filter, Query, Selection
from freshrec.ranking.records import LATER_VISIT
from freshrec.ranking.rules import best_first
from freshrec.ranking.taste import ItemTaste
from freshrec.ranking.trends import Trends

_CACHED_FILTERS = 256
_CACHED_LARGE = 16  # views with other scores, and the sets of taste vectors of each
_CACHED_VECTORS = 128  # sets of the plain view, of up to a quarter of a megabyte
_MOST_LIFT = 30.0


def pack_fields(values: Sequence[Any]) -> bytes:
    """A line of JSON with null for each array, then the arrays in NumPy's format."""
    data = io.BytesIO()
    plain = [None if isinstance(value, np.ndarray) else [value] for value in values]
    data.write(orjson.dumps(plain, option=orjson.OPT_APPEND_NEWLINE))
    for value in values:
        if isinstance(value, np.ndarray):
            np.save(data, value, allow_pickle=False)
    return data.getvalue()


def unpack_fields(packed: bytes) -> list[Any]:
    data = io.BytesIO(packed)
    return [plain[0] if plain else np.load(data) for plain in orjson.loads(data.readline())]


class Shared(NamedTuple):
    """Every item's scores at one moment, and the worker's defaults for lists."""

    now: float  # event time
    blend: Floats  # (mode, item): the shared part of the blend
    leaders: Rows  # (mode, leader): best first
    trending: Floats
    popular: Floats
    closing: Rows  # the items that are hidden, too old or due to expire
    closes_at: Doubles  # the wall time at which each of those stops being eligible
    interest_half_life: float
    allow_seen: bool
    max_per_tag: int | None
    signals: Sequence[str] = ()  # the blend's personal ones, in the order of a candidate's `why`
    newcomers: Rows = np.empty(0, np.int32)  # this and the next two are `Trials`
    newcomer_share: float = 0.0
    turn: int = 0
    top_rated: Floats = np.empty(0, np.float32)  # −inf for an item without ratings
    born: Doubles = np.empty(0)  # −inf if that is unknown

    @property
    def new(self) -> Floats:
        """Minus each item's age in days."""
        return ((self.born - self.now) / 86_400).astype(np.float32)

    def pack(self) -> bytes:
        return pack_fields(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*unpack_fields(packed))


class ItemFactors(NamedTuple):
    """The item side of one generation of the rating model."""

    vectors: Floats  # (item + 1, size); the last row stands for an unknown item
    unknown_user: Floats
    low: float
    high: float
    ratings: int  # how many the model has learned

    def predict(self, vector: Floats | None, row: int) -> float:
        """The rating of the user with this `Profile.vector`. None and -1 are the unknown ones."""
        item = self.vectors[min(row, len(self.vectors) - 1)]
        rating = float(item @ (self.unknown_user if vector is None else vector))
        return min(max(rating, self.low), self.high)

    def scores(self, vector: Floats, rows: Rows | None = None) -> Floats:
        """Unclipped ratings of all items, or of `rows`, in which -1 is an unknown item."""
        scores: Floats = self.vectors @ vector
        return scores[:-1] if rows is None else scores.take(np.minimum(rows, len(scores) - 1))


class View:
    """A catalogue with its shared scores, and what is derived from them on demand.

    The catalogue may run ahead of the scores. Items without scores are not eligible.
    """

    def __init__(self, catalogue: Catalogue, shared: Shared, lift: Floats | None = None) -> None:
        self.catalogue = catalogue
        self.shared = shared
        self.lift = lift  # the log of each item's boost, which `shared` has in it
        self.items = len(shared.trending)
        self._adjusted: dict[object, tuple[View, object]] = {}
        self._vectors: dict[Selection, tuple[Rows, Floats, ItemTaste]] = {}
        self._eligible: dict[Selection, Flags] = {}
        self._orders: dict[tuple[str | int, Selection, int], Rows] = {}
        self._scores: dict[str | int, Floats] = dict(enumerate(shared.blend))
        self.leaders: list[Rows] = list(shared.leaders.astype(np.intp))  # quickest as an index
        self._period = (math.inf, math.inf)  # of wall time, in which eligibility holds

    def adjusted(self, query: Query, trends: Trends | None = None) -> "View":
        """This view with the query's boosts and half-life in its scores."""
        if not (query.boosts or trends):
            return self
        key = query.boosts, query.args, trends and (query.half_life, id(trends))
        if key not in self._adjusted:
            shared, lift = self.shared, None
            if trends and query.half_life:
                shared = shared._replace(
                    trending=trends.scores(query.half_life, shared.now, self.items)
                )
            if query.boosts:
                lift = np.zeros(self.items, np.float32)
                for factor, text in query.boosts:
                    given = Filter(text, query.args)
                    lift += filters.matching(
                        self.catalogue, self.items, given, "boost"
                    ) * np.float32(math.log(factor))
                lift = lift.clip(-_MOST_LIFT, _MOST_LIFT)
                shared = shared._replace(blend=shared.blend + lift)
            held = View(self.catalogue, shared, lift), trends  # whose id is thus not used again
            _remember(self._adjusted, key, held, _CACHED_LARGE)
        return self._adjusted[key][0]

    def boosted(self, scores: Any, rows: Rows | None = None) -> Any:
        """Scores that are no log odds, times each item's boost, or if negative divided by it."""
        if self.lift is None:
            return scores
        lift = self.lift[: len(scores)] if rows is None else self.lift.take(rows, mode="clip")
        return scores * np.exp(lift * np.sign(scores))

    def vectors(
        self, selection: Selection, wall_time: float, model: ItemTaste, most: int
    ) -> tuple[Rows, Floats]:
        """The `most` eligible items that are best for a later visit, and their q (QᵀQ + λI)⁻¹."""
        self.eligible(selection, wall_time)  # which drops what no longer holds
        held = self._vectors.get(selection)
        if held is None or held[2] is not model:
            order = self.order(LATER_VISIT, selection, wall_time, most)
            rows = order[order < len(model.vectors)][:most]
            held = (
                rows,
                model.vectors.take(rows, axis=0) @ np.linalg.inv(model.gram).astype(np.float32),
                model,
            )
            most_kept = _CACHED_VECTORS if self.lift is None else _CACHED_LARGE
            _remember(self._vectors, selection, held, most_kept)
        return held[:2]

    def eligible(self, selection: Selection, wall_time: float) -> Flags:
        """Whether each item may be listed and is in `selection`. Do not change the result.

        It has one more flag, always false, on which rows past the end are to be clipped.
        """
        shared = self.shared
        if not self._period[0] <= wall_time < self._period[1]:
            closed = shared.closes_at <= wall_time
            self._period = (
                shared.closes_at[closed].max(initial=-math.inf),
                shared.closes_at[~closed].min(initial=math.inf),
            )
            self._eligible.clear()
            self._orders.clear()
            self._vectors.clear()
        flags = self._eligible.get(selection)
        if flags is None:
            flags = np.zeros(self.items + 1, np.bool_)
            if selection and isinstance(first := selection[0], Filter):
                flags[:-1] = filters.matching(self.catalogue, self.items, first)
                flags &= self.eligible(selection[1:], wall_time)
            elif selection:
                rows = self.catalogue.tagged(str(selection[0]))
                rows = rows[rows < self.items]
                flags[rows] = self.eligible(selection[1:], wall_time)[rows]
            else:
                flags[:-1] = True
                flags[shared.closing[shared.closes_at <= wall_time]] = False
            _remember(self._eligible, selection, flags)
        return flags

    def scores(self, ranking: str | int) -> Floats:
        """The scores of "trending", "popular", "top_rated", "new" or a mode of the blend."""
        if ranking not in self._scores:
            self._scores[ranking] = self.boosted(getattr(self.shared, str(ranking)))
        return self._scores[ranking]

    def order(self, ranking: str | int, selection: Selection, wall_time: float, depth: int) -> Rows:
        """At least the best `depth` items of `selection` by those scores, best first."""
        eligible = self.eligible(selection, wall_time)
        depth = 256 if depth <= 256 else 256 << 2 * math.ceil(math.log(depth / 256, 4))
        order = self._orders.get((ranking, selection, depth))
        if order is None:
            scores = self.scores(ranking)
            order = best(eligible[: len(scores)] & (scores > -np.inf), scores, depth)
            _remember(self._orders, (ranking, selection, depth), order)
        return order

    def rows_from(self, other: Catalogue) -> Rows:
        """This view's row for each row of `other`, or -1, and a last -1 for rows past its end."""
        return np.append(self.catalogue.rows_of(other.ids), np.int32(-1))


def best(among: Flags, scores: Floats | Doubles, count: int) -> Rows:
    """The `count` flagged rows with the highest scores, best first, earlier ones in a tie."""
    among = among[: len(scores)]
    if count and (block := math.isqrt(len(scores) // count)) > 2:
        # The best `count` blocks each hold a row, so none below the last one's best is needed.
        starts = np.arange(0, len(scores), block)
        tops = -np.fmax.reduceat(np.where(among, scores, -np.inf), starts)
        tops.partition(count - 1)
        among = among & ~(scores < -tops[count - 1])
    rows: Rows = among.nonzero()[0]  # type: ignore[assignment]
    values: Any = scores[rows]
    return rows[best_first(values)[:count]]


def _remember(
    cache: dict[Any, Any], key: object, value: object, most: int = _CACHED_FILTERS
) -> None:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[key] = value
