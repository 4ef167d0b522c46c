"""A retrain of the taste model, beside implicit's ALS run until its recall is as good."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from benchmarks import peers, random_split, table
from benchmarks.fixtures import LOGS, Bench, cpu_seconds, read_log
from freshrec.engine.engine import Engine
from freshrec.engine.taste import fit
from freshrec.engine.taste.retrain import TasteRetraining
from freshrec.evaluation import holdout
from freshrec.events.batch import Batch
from freshrec.settings.model import ModelSettings

_EQUAL, _MOST_ITERATIONS = 0.99, 15
_MOST_USERS = 2000  # that are scored
_REPEATS = 3


def run(bench: Bench) -> None:
    table.note(
        "CPU seconds on one core. Both learn four fifths of each user's events, from nothing, at "
        f"rank {peers.RANK}, and recall at 20 is of the liked ones among the rest. implicit is "
        "given freshrec's confidences and penalty in a ready matrix, and stops at the first "
        f"iteration that has {_EQUAL:.0%} of freshrec's recall, or of its own best in "
        f"{_MOST_ITERATIONS}. freshrec's time includes copying the histories and the gate."
    )
    for name, events in _streams(bench):
        task = _Task(*random_split.split(events))
        repeats = 1 if len(events) > 1_000_000 else _REPEATS
        ours, recall = min(task.retrain() for _ in range(repeats))
        iterations, their_recall = task.iterations_for(recall)
        theirs = min(task.als_seconds(iterations) for _ in range(repeats))
        table.result(
            f"A taste retrain; {name}",
            f"{ours:.2f} s, recall {recall:.3f}",
            f"implicit: {theirs:.2f} s for {iterations} iterations, recall {their_recall:.3f}",
            theirs / ours,
            table.at_least(theirs / ours, 2),
        )


def _streams(bench: Bench) -> Iterator[tuple[str, Batch]]:
    for name in bench.logs(*LOGS) if bench.data else ():
        yield name, read_log(bench.data, name, bench.scale)[0]
    for _ in bench.logs("large"):
        yield str(bench.large), Batch.join(list(bench.stream(bench.large)))


class _Task:
    def __init__(self, learned: Batch, wanted: holdout.Wanted) -> None:
        engine = Engine(ModelSettings())
        engine.learn(learned)
        self._model = model = engine.learned.model
        everyone = np.ones(model.clock[0]["users"], np.bool_)
        by_user, by_item = fit.copy_pairs(model, everyone, np.empty(0, np.int64))
        extra = by_user.pairs["confidence"]  # implicit also takes a negative one for a dislike
        parts = extra + np.sign(extra), by_user.pairs["row"], np.append(0, by_user.ends)
        self._matrix = csr_matrix(parts, (len(by_user.ends), len(by_item.ends)), copy=True)
        names = list(wanted)
        slots = engine.learned.slots_of(engine.users.rows_of(names))
        asked = np.random.default_rng(0).permutation(np.flatnonzero(slots >= 0))[:_MOST_USERS]
        self._users, self._item_ids = slots[asked], np.array(engine.catalogue.ids, object)
        self._wanted = {names[place]: wanted[names[place]] for place in asked}

    def _recall(self, users: np.ndarray, items: np.ndarray) -> float:
        scores = users[self._users] @ items.T
        scores[self._matrix[self._users].nonzero()] = -np.inf
        best = np.argpartition(-scores, holdout.DEPTH)[:, : holdout.DEPTH]
        lists = dict(zip(self._wanted, self._item_ids[best].tolist(), strict=True))
        return holdout.recalls(lists, self._wanted).mean()

    def retrain(self) -> tuple[float, float]:
        """Its seconds and its recall."""
        done = []

        def retrain() -> None:
            done.append(TasteRetraining(self._model))
            done[0].run(np.zeros(1, np.bool_))

        return cpu_seconds(retrain), self._recall(*done[0].candidate[:2])

    def _als(self, iterations: int) -> peers.AlternatingLeastSquares:
        model = peers.als_model()
        model.iterations, model.regularization = iterations, fit.penalty_for(self._matrix.nnz)
        return model

    def iterations_for(self, recall: float) -> tuple[int, float]:
        model, recalls = self._als(1), []
        while len(recalls) < _MOST_ITERATIONS and max(recalls, default=0) < _EQUAL * recall:
            model.fit(self._matrix, show_progress=False)  # it goes on from its factors
            recalls.append(self._recall(model.user_factors, model.item_factors))
        first = int(np.argmax(np.array(recalls) >= _EQUAL * min(recall, max(recalls))))
        return first + 1, recalls[first]

    def als_seconds(self, iterations: int) -> float:
        return cpu_seconds(self._als(iterations).fit, self._matrix, False)
