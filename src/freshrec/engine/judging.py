"""Every method's top ten for one user, to compare with what the user does next."""

import numpy as np

from freshrec.arrays import Rows
from freshrec.engine import popularity, questions, rivals
from freshrec.engine.questions import Table
from freshrec.engine.state import State

DEPTH = 10
JUDGED = ("blend", *rivals.RIVALS)

Frozen = tuple[Table, Rows]  # one user's stored candidates and newcomer


class Judge:
    """Asks in the middle of a batch too, when ids have rows that no event has reached yet.

    It has no wall clock, so an item expires when event time passes its expiry.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._mixture = popularity.mixture(state.settings.trending_half_life)

    def user_row(self, user_id: str) -> int:
        row = self._state.users.rows.get(user_id, -1)
        return row if row < self._state.model.clock[0]["users"] else -1

    def item_row(self, item_id: str) -> int:
        row = self._state.catalogue.rows.get(item_id, -1)
        return row if row < self._state.model.clock[0]["items"] else -1

    def freeze(self, user: int) -> Frozen:
        """The personal part that a worker would store now."""
        state, users = self._state, np.array([user], np.int32)
        return questions.user_candidates(state.model, state.scratch, users, stored=False)

    def blend(self, user: int, frozen: Frozen) -> Rows:
        """The reader's list from that personal part and the current shared scores."""
        state, users = self._state, np.array([user], np.int32)
        items, _, _ = questions.blended(
            state.model, state.scratch, state.board, users, frozen, DEPTH, self._now()
        )
        return np.asarray(items[0])

    def lists(self, user: int, frozen: Frozen) -> Rows:
        """(method, DEPTH): the items of each of JUDGED, and then -1."""
        state = self._state
        others = rivals.lists(state.model, state.scratch, self._mixture, user, DEPTH, self._now())
        return np.concatenate((self.blend(user, frozen)[None], others))

    def _now(self) -> float:
        return float(self._state.model.clock["now"][0])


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
