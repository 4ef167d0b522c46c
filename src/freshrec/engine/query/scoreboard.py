"""Every method's top ten for one user, to compare with what the user does next."""

import numpy as np

from freshrec.arrays import Rows
from freshrec.engine.model_state import State
from freshrec.engine.query import baselines
from freshrec.engine.query.api import Queries
from freshrec.engine.query.kernels import FOR_LISTS, GIVEN, Personal
from freshrec.ranking import trends, variety
from freshrec.ranking.query import JUDGED, Method, Query

DEPTH = 10

Frozen = Personal  # of one user


class Judge:
    """It has no wall clock, so an item expires when the time of events passes its expiry."""

    def __init__(self, state: State) -> None:
        self._state, self._queries = state, Queries(state)
        self._mixture = trends.mixture(state.settings.trending_half_life)
        self._depth = variety.depth(DEPTH, state.settings.max_per_tag)

    def user_row(self, user_id: str) -> int:
        row = self._state.users.rows.get(user_id, -1)
        return row if row >= 0 and self._state.model.slots.row_records[row]["last"] else -1

    def item_row(self, item_id: str) -> int:
        row = self._state.catalogue.rows.get(item_id, -1)
        return row if row < self._state.model.clock[0]["items"] else -1

    def freeze(self, user: int) -> Frozen:
        """The personal part that a worker would store now."""
        return self._queries.personal(np.array([user], np.int32), FOR_LISTS)

    def blend(self, user: int, frozen: Frozen, method: Method = "blend") -> Rows:
        """The reader's list from that personal part and the current shared scores."""
        if self._state.model.item_flags.newcomer_count[0] and not frozen.next.lengths[0]:
            frozen.newcomers[0] = self._queries.trials().for_stranger(Query())
        users = np.array([user], np.int32)
        listed = self._queries.plain_rows(users, method, GIVEN, frozen, DEPTH, self._now())
        return _padded(listed.items[0])

    def lists(self, user: int, frozen: Frozen) -> Rows:
        """(method, DEPTH): the items of each of JUDGED, and then -1."""
        state = self._state
        request = self._depth, self._now()
        with state.awake(np.array([user], np.int32)) as slots:
            slot = int(slots[0])
            others = baselines.lists(state.model, state.scratch, self._mixture, slot, *request)
        if cap := state.settings.max_per_tag:
            rankings = (rows[rows >= 0] for rows in others)
            varied = (rows[variety.places(state.catalogue, rows, cap, DEPTH)] for rows in rankings)
            others = np.array([_padded(rows[:DEPTH]) for rows in varied])
        return np.concatenate(
            ([self.blend(user, frozen), self.blend(user, frozen, "next")], others)
        )

    def _now(self) -> float:
        return float(self._state.model.clock["now"][0])


def _padded(rows: Rows) -> Rows:
    return rows if len(rows) == DEPTH else np.pad(rows, (0, DEPTH - len(rows)), constant_values=-1)


class Scoreboard:
    """Hits at ten among the sampled liked events, each judged before it was learned."""

    def __init__(self) -> None:
        self.judged = 0
        self.hits = dict.fromkeys(JUDGED, 0)

    def record(self, judge: Judge, user_id: str, item_id: str) -> None:
        self.judged += 1
        if (item := judge.item_row(item_id)) >= 0:
            user = judge.user_row(user_id)
            found = (judge.lists(user, judge.freeze(user)) == item).any(axis=1)
            for method, hit in zip(JUDGED, found.tolist(), strict=True):
                self.hits[method] += hit
