"""Recent popularity, implicit's ALS and EASE on the tasks of `later` and `random_split`.

Each is tuned on the same task made from the learned part alone, and then scored once.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from benchmarks import later, public_logs, random_split, table
from benchmarks.fixtures import Bench
from freshrec.evaluation import holdout
from freshrec.evaluation.targets import Targets
from freshrec.events.batch import Batch

HALF_LIFE_DAYS = 1, 3, 10, 30, 100, 100_000
TREND_POWERS = 0, 0.25, 0.5, 1, 2
EASE_ITEMS = 4000  # the most popular; inverting the whole catalogue's matrix takes minutes
_DAY = 86_400

Split = Callable[[Batch], tuple[Batch, holdout.Wanted]]


class _Task:
    """The learned events as matrices, and the users to be scored."""

    def __init__(self, learned: Batch, wanted: holdout.Wanted, *, repeats: bool) -> None:
        self.learned, self.wanted, self._repeats = learned, wanted, repeats
        user_ids, self._users = np.unique(learned.users, return_inverse=True)
        self._item_ids, self._items = np.unique(learned.items, return_inverse=True)
        self.asked = np.searchsorted(user_ids, list(wanted))
        self._liked = Targets().liked(learned)
        self.seen = self._matrix(np.ones(len(learned))).sign()

    def _matrix(self, values: np.ndarray) -> csr_matrix:
        return csr_matrix((values.astype(np.float32), (self._users, self._items)))

    def decayed(self, days: float) -> csr_matrix:
        """(user, item): the liked events, each halved for every `days` of its age."""
        ages = self.learned.times[-1] - self.learned.times
        return self._matrix(self._liked * 0.5 ** (ages / (days * _DAY)))

    def interest(self, recency: bool) -> csr_matrix:
        """(user, item): 1 for a liked item and 0.2 for another, less for old ones by `recency`."""
        values = np.where(self._liked, 1, 0.2)
        if recency:
            values *= 0.2 + 1 / (1 + np.linspace(1, 0, len(values)) / 0.1)
        return self._matrix(values).minimum(1.2 if recency else 1)

    def trend(self, days: float) -> np.ndarray:
        return np.asarray(self.decayed(days).sum(axis=0))

    def recall(self, scores: np.ndarray) -> float:
        """`scores` is (asked user, item), or one row for everyone."""
        scores = np.broadcast_to(scores, (len(self.asked), len(self._item_ids))).copy()
        if not self._repeats:
            scores[self.seen[self.asked].nonzero()] = -np.inf
        best = np.argpartition(-scores, holdout.DEPTH)[:, : holdout.DEPTH]
        lists = dict(zip(self.wanted, self._item_ids[best].tolist(), strict=True))
        return holdout.recalls(lists, self.wanted).mean()


def _als(task: _Task, recency: bool, rank: int, penalty: float, confidence: float) -> np.ndarray:
    model = AlternatingLeastSquares(rank, penalty, iterations=10, num_threads=1, random_state=0)
    model.fit(task.seen + confidence * task.interest(recency), show_progress=False)
    return model.user_factors[task.asked] @ model.item_factors.T


def _ease(task: _Task, recency: bool, penalty: float) -> np.ndarray:
    """Steck, 2019: B = I − P / diag(P), where P = (XᵀX + λI)⁻¹."""
    kept = np.argsort(-task.seen.getnnz(axis=0), kind="stable")[:EASE_ITEMS]
    x = task.interest(recency)[:, kept]
    weights = np.linalg.inv((x.T @ x).toarray() + penalty * np.eye(len(kept), dtype=np.float32))
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    scores = np.zeros((len(task.asked), task.seen.shape[1]), np.float32)
    scores[:, kept] = x[task.asked] @ weights
    return scores


def grid(**choices: tuple) -> list[dict]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


_MODELS = {
    "implicit's ALS": (
        _als,
        grid(recency=(False, True), rank=(32, 64), penalty=(10, 50), confidence=(3, 10)),
    ),
    "EASE": (_ease, grid(recency=(False, True), penalty=(30, 150, 750))),
}


def _coming_weeks(events: Batch, *, repeats: bool = False) -> tuple[Batch, holdout.Wanted]:
    learned: list[Batch] = []
    held = holdout.split([events], len(events), learned.append)
    return learned[0], held.with_repeats if repeats else held.new


def _tasks(events: Batch, split: Split, *, repeats: bool = False) -> tuple[_Task, _Task]:
    """One to tune on, and the real one."""
    real = _Task(*split(events), repeats=repeats)
    return _Task(*split(real.learned), repeats=repeats), real


def _row(task: str, anchor: str, recall: float, tuned: dict) -> None:
    chosen = ", ".join(f"{name} {value}" for name, value in tuned.items())
    table.row({"Task": task, "Anchor": anchor, "Recall at 20": f"{recall:.4f}", "Tuned to": chosen})


def _compare(label: str, tuning: _Task, real: _Task) -> None:
    days = max(HALF_LIFE_DAYS, key=lambda days: tuning.recall(tuning.trend(days)))
    _row(label, "Recent popularity", real.recall(real.trend(days)), {"half-life in days": days})

    def with_trend(task: _Task, scores: np.ndarray, power: float) -> float:
        return task.recall(np.maximum(scores, 1e-4) * (task.trend(days) + 0.1) ** power)

    for name, (fit, grid) in _MODELS.items():
        trials = []
        for settings in grid:
            scores = fit(tuning, **settings)
            trials += [(with_trend(tuning, scores, p), settings, p) for p in TREND_POWERS]
        _, settings, power = max(trials, key=itemgetter(0))
        recall = with_trend(real, fit(real, **settings), power)
        _row(label, name, recall, {**settings, "trend power": power})


def run(bench: Bench) -> None:
    table.note(
        "ALS and EASE multiply their scores by a power of recent popularity. EASE has the "
        f"{EASE_ITEMS:,} most popular items."
    )
    for name in bench.logs(*later.TARGETS):
        _compare(f"Coming weeks: {name}", *_tasks(public_logs.events(bench, name), _coming_weeks))
    for name in bench.logs(public_logs.RETAIL):
        split = partial(_coming_weeks, repeats=True)
        tuning, real = _tasks(public_logs.events(bench, name), split, repeats=True)

        def own(task: _Task, days: float) -> float:
            trend = task.trend(30)
            return task.recall(task.decayed(days)[task.asked].toarray() + 0.1 * trend / trend.max())

        days = max(HALF_LIFE_DAYS, key=partial(own, tuning))
        label, anchor = f"With repeats: {name}", "Own recent purchases, then popular ones"
        _row(label, anchor, own(real, days), {"half-life in days": days})
    for name in bench.logs(public_logs.FILMS):
        events = public_logs.events(bench, name)
        _compare(f"Random split: {name}", *_tasks(events, random_split.split))
