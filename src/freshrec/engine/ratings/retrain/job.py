"""A retrain beside the live stream: copy, train, pass the gate, catch up, swap."""

import math
from collections import deque
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Hashes, Longs, Records, Rows
from freshrec.engine.jit.decorators import kernel
from freshrec.engine.ratings import online as model
from freshrec.engine.ratings import scale as scales
from freshrec.engine.ratings.retrain import sample
from freshrec.engine.ratings.retrain.train import sized, train
from freshrec.engine.ratings.state import COUNT, Factors, open_bins
from freshrec.engine.state import arrays
from freshrec.engine.state.history import History
from freshrec.settings.factors import FactorSettings

if TYPE_CHECKING:
    from freshrec.engine.taste.retrain import TasteVerdict

FEWEST_RATINGS = 100
_CATCH_UP_ROUNDS = 4  # each is shorter than the last, because little is noted during one
_NOTED = np.dtype([("user", "i4"), ("item", "i4"), ("rating", "f8"), ("time", "f8")])


class _Removal(NamedTuple):
    user: int
    heir: int  # the account that the user is merged into, or -1


class Verdict(NamedTuple):
    """The outcome of a retrain. Each RMSE is in rating units, and NaN where none was measured."""

    accepted: bool
    reason: str  # "accepted", "worse", "too_few_ratings" or "cancelled"
    ratings: int
    held_back: int = 0  # the last arrivals, on which the two models are compared
    penalty: float = math.nan
    live_rmse: float = math.nan
    candidate_rmse: float = math.nan
    factor_rmse: tuple[float, ...] = ()  # on the training ratings, after each factor
    factor_epochs: tuple[int, ...] = ()
    joint_epochs: int = 0
    rmse_before_joint: float = math.nan  # on held-out earlier ratings
    rmse_after_joint: float = math.nan
    taste: "TasteVerdict | None" = None  # without enough ratings, also `accepted` and `reason`


class Retraining:
    """Only `run` belongs on the background thread. Call `finish` once it has returned.

    The new model depends on the events alone, not on how far `run` got with those that were noted.
    """

    def __init__(
        self,
        settings: FactorSettings,
        factors: Factors,
        history: History,
        user_seeds: Hashes,
        item_seeds: Hashes,
    ) -> None:
        self._settings = settings
        self._seeds = user_seeds.copy(), item_seeds.copy()
        self._capacity = len(factors.user_terms), len(factors.item_terms)
        self._scale = factors.scale.copy()
        self._blank = model.create(settings, None)._replace(rules=factors.rules)
        self._blank.scale[:], self._blank.shared[:] = factors.scale, factors.shared
        self._ratings, self._held_back = sample.split_history(factors, history)
        self._stop = np.zeros(1, np.bool_)
        self._backlog: deque[bytes | _Removal] = deque()  # the bytes are _NOTED ratings
        self._forgotten: list[int] = []
        self._candidate: Factors | None = None
        self._verdict = Verdict(False, "cancelled", len(self._ratings) + len(self._held_back))

    def note(self, users: Rows, items: Rows, ratings: Doubles, times: Doubles) -> None:
        """Keep ratings that the live model has learned since the start."""
        if len(users):
            noted = np.empty(len(users), _NOTED)
            noted["user"], noted["item"] = users, items
            noted["rating"], noted["time"] = ratings, times
            self._backlog.append(noted.tobytes())

    def forget(self, user: int, heir: int = -1) -> None:
        """Wipe the user at this point among the noted ratings, after any merge into `heir`."""
        self._backlog.append(_Removal(int(user), heir))
        self._forgotten.append(user)

    def cancel(self) -> None:
        self._stop[0] = True

    def run(self) -> None:
        """Train the candidate and judge it. If it passes, it learns what has been noted so far."""
        ratings, held = self._ratings, self._held_back
        del self._ratings, self._held_back  # the largest thing here; free it on return
        if len(ratings) + len(held) < FEWEST_RATINGS or not len(held) or len(ratings) < 2:
            self._verdict = self._verdict._replace(reason="too_few_ratings")
            return
        candidate, report = train(self._settings, self._blank, self._seeds, ratings, self._stop)
        if self._stop[0]:
            return
        live_rmse = math.sqrt(np.mean(held["error"] ** 2))
        candidate_rmse = _score_then_learn(candidate, held)
        candidate.scale[:] = self._scale  # which had counted those ratings already
        accepted, spread = candidate_rmse <= live_rmse, float(self._scale["spread"][0])
        self._verdict = Verdict(
            accepted,
            "accepted" if accepted else "worse",
            self._verdict.ratings,
            len(held),
            report.penalty,
            live_rmse,
            candidate_rmse,
            tuple(spread * rmse for rmse in report.factor_rmse),
            report.factor_epochs,
            report.joint_epochs,
            spread * report.rmse_before_joint,
            spread * report.rmse_after_joint,
        )
        if accepted:
            candidate = arrays.grown(candidate, *self._capacity)
            for _ in range(_CATCH_UP_ROUNDS):
                candidate = self._caught_up(candidate)
            self._candidate = candidate

    def finish(
        self, live: Factors, history: History, user_seeds: Hashes, item_seeds: Hashes
    ) -> tuple[Factors | None, Verdict]:
        """The new model, with as much room as `live`, or None if `live` should stay."""
        if self._stop[0]:
            return None, self._verdict._replace(accepted=False, reason="cancelled")
        if self._candidate is None:
            return None, self._verdict
        new = sized(self._caught_up(self._candidate), len(live.user_terms), len(live.item_terms))
        users, items = map(len, self._seeds)
        unrated = users + np.flatnonzero(new.user_terms["count"][users : len(user_seeds)] == 0)
        _start_unrated(new, np.setdiff1d(unrated, self._forgotten), user_seeds, items, item_seeds)
        # Users who were idle at the start have come back with ratings that it has never seen.
        returned = users + np.flatnonzero(
            live.user_terms["count"][users:] > new.user_terms["count"][users:]
        )
        new.user_terms[returned] = live.user_terms[returned]
        new.scale[:], new.errors[:] = live.scale, live.errors
        return new, self._verdict

    def _caught_up(self, candidate: Factors) -> Factors:
        """Learn what has been noted up to now, in a few calls: each one waits for the GIL."""
        waiting = [self._backlog.popleft() for _ in range(len(self._backlog))]
        for forgetting, group in groupby(waiting, lambda noted: isinstance(noted, _Removal)):
            run: list[Any] = list(group)
            if forgetting:
                candidate = arrays.grown(candidate, max(map(max, run)) + 1, 0)
                for user, heir in run:
                    if heir >= 0:
                        model.merge_user(candidate, user, heir)
                    model.forget_user(candidate, user)
            else:
                noted = np.frombuffer(b"".join(run), _NOTED)
                users, items = int(noted["user"].max()) + 1, int(noted["item"].max()) + 1
                candidate = arrays.grown(candidate, users, items)
                _learn_noted(candidate, noted)
        return candidate


@kernel
def _score_then_learn(factors: Factors, held: Records) -> float:
    squares = 0.0
    for row in held:
        user, item, rating, time = row["user"], row["item"], row["rating"], row["time"]
        open_bins(factors, time)
        prediction = model.predict(factors, user, item, time)
        model.learn_once(factors, user, item, rating, time)
        squares += (scales.held(factors.scale[0], rating) - prediction) ** 2
    return math.sqrt(squares / len(held))


@kernel
def _learn_noted(factors: Factors, noted: Records) -> None:
    """The ids of new rows are not known here, so their row numbers seed them."""
    for n in range(len(noted)):
        ahead = noted[min(n + 8, len(noted) - 1)]
        model.prefetch_event(factors, ahead["user"], ahead["item"])
        user, item = noted[n]["user"], noted[n]["item"]
        if factors.user_terms[user]["count"] == 0:
            model.start_user(factors, user, np.uint64(user))
        if factors.item_terms[item, COUNT] == 0:
            model.start_item(factors, item, np.uint64(item))
        model.learn_once(factors, user, item, noted[n]["rating"], noted[n]["time"])


@kernel
def _start_unrated(
    factors: Factors, users: Longs, user_seeds: Hashes, first_item: int, item_seeds: Hashes
) -> None:
    for user in users:
        model.start_user(factors, user, user_seeds[user])
    for item in range(first_item, len(item_seeds)):
        if factors.item_terms[item, COUNT] == 0:
            model.start_item(factors, item, item_seeds[item])
