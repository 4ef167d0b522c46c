"""implicit's ALS and item neighbours, and sequential rules, on the next-item task of `evaluate`.

Each knows the user's history and the trends up to the scored event. Each is tuned on a few
thousand of the scored events, from all over the log, and then scored once.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

from benchmarks import public_logs, table
from benchmarks.anchors import TREND_POWERS, grid
from benchmarks.fixtures import LOGS, Bench
from freshrec.engine.query.scoreboard import DEPTH
from freshrec.evaluation.replay import WARM_UP_SHARE
from freshrec.evaluation.targets import Targets
from freshrec.events.batch import Batch

REFITS = 40
MAX_SCORED = 50_000
_TUNING_BLOCKS, _TUNING_EVENTS = 5, 500  # blocks, and events of each
_RECENT = 50  # a user's last events that a model is given
_VOTERS_AN_ITEM, _VOTERS = 200, 1000  # for sequential rules
_MEMORIES = 1, 3, 10, 30  # an event counts 1/e after this many later ones of its user
_MIXES = grid(days=(0.25, 2, 30), power=TREND_POWERS, floor=(0.001, 0.03, 0.3))
_DAY = 86_400

# From the positions of events and a memory, to (event, item) scores.
Scorer = Callable[[np.ndarray, int], np.ndarray]


class _Groups:
    """The positions of a log, by user or by item, and in time order within each."""

    def __init__(self, keys: np.ndarray) -> None:
        self.order = np.argsort(keys, kind="stable")
        self.places = np.argsort(self.order)
        self._starts = np.searchsorted(keys[self.order], np.arange(keys.max() + 2))
        self.counts_before = self.places - self._starts[keys]

    def before(self, key: int, position: int) -> np.ndarray:
        own = self.order[self._starts[key] : self._starts[key + 1]]
        return own[: own.searchsorted(position)]


class _Log:
    def __init__(self, events: Batch) -> None:
        self.users = np.unique(events.users, return_inverse=True)[1]
        self.items = np.unique(events.items, return_inverse=True)[1]
        self.times, self.liked = events.times, Targets().liked(events)
        self.interest = np.where(self.liked, 1, 0.2)
        self.by_user, self.by_item = _Groups(self.users), _Groups(self.items)
        self.first_events = np.unique(self.items, return_index=True)[1]
        self.item_count = len(self.first_events)

    def blocks(self) -> list[tuple[int, np.ndarray]]:
        """Each refit's position, and the scored events up to the next."""
        first = math.ceil(WARM_UP_SHARE * len(self.users))
        scored = first + np.flatnonzero(self.liked[first:])
        scored = _sample(scored, MAX_SCORED)
        starts = np.linspace(first, len(self.users), REFITS, endpoint=False).astype(int)
        parts = np.split(scored, scored.searchsorted(starts[1:]))
        return [(start, part) for start, part in zip(starts, parts, strict=True) if len(part)]

    def history(self, event: int) -> np.ndarray:
        return self.by_user.before(self.users[event], event)

    def recent(self, event: int, memory: int) -> tuple[np.ndarray, np.ndarray]:
        """The user's last items, newest first, and their weights."""
        last = self.history(event)[::-1][: min(4 * memory, _RECENT)]
        return self.items[last], self.interest[last] * np.exp(-np.arange(len(last)) / memory)

    def recent_matrix(self, events: np.ndarray, memory: int) -> csr_matrix:
        items, weights = zip(*(self.recent(event, memory) for event in events), strict=True)
        rows = np.repeat(np.arange(len(events)), list(map(len, items)))
        cells = np.concatenate(weights), (rows, np.concatenate(items))
        return csr_matrix(cells, (len(events), self.item_count), np.float32)

    def runs(self, end: int, span: int) -> csr_matrix:
        """(run, item): the events before `end`, in runs of at most `span` of one user."""
        runs = self.users[:end] * len(self.users) + self.by_user.counts_before[:end] // span
        rows = np.unique(runs, return_inverse=True)[1]
        cells = self.interest[:end], (rows, self.items[:end])
        return csr_matrix(cells, (rows.max() + 1, self.item_count), np.float32).minimum(1)

    def trends(self, events: np.ndarray, days: float) -> np.ndarray:
        """(event, item): the liked events before each, halved for every `days` of their age."""
        trends = np.empty((len(events), self.item_count), np.float32)
        counts, done = np.zeros(self.item_count), 0
        for row, event in enumerate(events):
            decays = 0.5 ** ((self.times[event] - self.times[done:event]) / (days * _DAY))
            counts *= decays[0]
            np.add.at(counts, self.items[done:event], self.liked[done:event] * decays)
            trends[row], done = counts, event
        return trends

    def eligible(self, events: np.ndarray) -> np.ndarray:
        """(event, item): known by then, and not yet the user's."""
        eligible = self.first_events < events[:, None]
        for row, event in enumerate(events):
            eligible[row, self.items[self.history(event)]] = False
        return eligible


def _sample(events: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(events)[:count])


def _als(log: _Log, end: int, span: int, penalty: float, confidence: float = 10) -> Scorer:
    model = AlternatingLeastSquares(64, penalty, iterations=8, num_threads=1, random_state=0)
    model.fit(confidence * log.runs(end, span), show_progress=False)

    def scores(events: np.ndarray, memory: int) -> np.ndarray:
        recent = confidence * log.recent_matrix(events, memory)
        return model.recalculate_user(np.arange(len(events)), recent) @ model.item_factors.T

    return scores


def _item_neighbours(log: _Log, end: int, span: int, neighbours: int) -> Scorer:
    model = CosineRecommender(neighbours, num_threads=1)
    with warnings.catch_warnings(action="ignore"):  # about a matrix that implicit makes itself
        model.fit(log.runs(end, span), show_progress=False)
    return lambda events, memory: (log.recent_matrix(events, memory) @ model.similarity).toarray()


def _sequential_rules(log: _Log, _: int, steepness: float, alike: int) -> Scorer:
    """After Ludewig and Jannach, 2018. It has nothing to fit, and reads the log up to each event.

    Each earlier event on one of the user's last items votes for what its own user took around it,
    by 1 / steps ** `steepness`, and less as it ages. With `alike`, as in session kNN, it votes
    more if that user shares more of those items.
    """
    order, places = log.by_user.order, log.by_user.places
    steps = np.arange(-10, 31)
    nearness = np.where(steps < 0, 0.5, 1) / np.maximum(np.abs(steps), 1) ** steepness

    def votes(event: int, memory: int) -> np.ndarray:
        items, weights = log.recent(event, memory)
        if not len(items):
            return np.zeros(log.item_count)
        found = [log.by_item.before(item, event)[-_VOTERS_AN_ITEM:] for item in items]
        voters, counts = np.concatenate(found), list(map(len, found))
        users, weights = log.users[voters], np.repeat(weights / np.sqrt(counts), counts)
        weights *= np.bincount(users, weights)[users] ** alike * (users != log.users[event])
        weights /= 1 + (event - voters) / (0.1 * len(order))
        best = np.argsort(-weights)[:_VOTERS]
        around = order.take(places[voters[best], None] + steps, mode="clip")
        valid = (around < event) & (log.users[around] == users[best, None])
        values = weights[best, None] * nearness * log.interest[around] * valid
        return np.bincount(log.items[around].ravel(), values.ravel(), log.item_count)

    return lambda events, memory: np.array([votes(each, memory) for each in events], np.float32)


MODELS = {
    "implicit's ALS": (_als, grid(span=(10, 40, 10_000), penalty=(10, 100))),
    "implicit's item neighbours": (
        _item_neighbours,
        grid(span=(10, 40, 10_000), neighbours=(50, 500)),
    ),
    "Sequential rules": (
        _sequential_rules,
        grid(steepness=(0.5, 1, 1.5), alike=(0, 1)),
    ),
}


class _Judge:
    """Counts the hits among some events, of scores that are mixed with a trend."""

    def __init__(self, log: _Log, events: np.ndarray, mixes: list[dict]) -> None:
        self._mixes, self._taken = mixes, (np.arange(len(events)), log.items[events])
        eligible = log.eligible(events)
        trends = {days: log.trends(events, days) + 0.1 for days in {mix["days"] for mix in mixes}}
        self._factors = {
            (days, power): trends[days] ** power * eligible
            for days, power in {(mix["days"], mix["power"]) for mix in mixes}
        }

    def hits(self, scores: np.ndarray) -> Iterator[int]:
        """For each mix. A tie counts against the item that was taken."""
        scores = np.maximum(scores, 0, dtype=np.float32)
        scores /= scores.max(axis=1, keepdims=True) + 1e-30
        for mix in self._mixes:
            mixed = (scores + mix["floor"]) * self._factors[mix["days"], mix["power"]]
            yield int((np.count_nonzero(mixed >= mixed[self._taken][:, None], 1) <= DEPTH).sum())


def _tuned(log: _Log, fit: Callable[..., Scorer], choices: list[dict]) -> tuple[dict, int, dict]:
    blocks = log.blocks()
    step = math.ceil(len(blocks) / _TUNING_BLOCKS)
    hits = np.zeros((len(choices) * len(_MEMORIES), len(_MIXES)), int)
    for start, events in blocks[step // 2 :: step]:
        events = _sample(events, _TUNING_EVENTS)
        judge = _Judge(log, events, _MIXES)
        scorers = (fit(log, start, **settings) for settings in choices)
        hits += [list(judge.hits(each(events, m))) for each in scorers for m in _MEMORIES]
    return list(product(choices, _MEMORIES, _MIXES))[hits.argmax()]


def _hit_rate(log: _Log, fit: Callable[[int], Scorer], memory: int, mix: dict) -> float:
    hits = scored = 0
    for start, events in log.blocks():
        hits += sum(_Judge(log, events, [mix]).hits(fit(start)(events, memory)))
        scored += len(events)
    return hits / scored


def run(bench: Bench) -> None:
    table.note(
        f"The events that `evaluate` scores, or a seeded sample of {MAX_SCORED:,}. implicit's "
        f"models are refitted {REFITS} times. Scores are multiplied by a power of the trend."
    )
    for name in bench.logs(*LOGS):
        log = _Log(public_logs.events(bench, name))
        for anchor, (fit, choices) in MODELS.items():
            settings, memory, mix = _tuned(log, fit, choices)
            hit_rate = _hit_rate(log, partial(fit, log, **settings), memory, mix)
            tuned = {**settings, "memory": memory, **mix}
            chosen = ", ".join(f"{key} {value}" for key, value in tuned.items())
            cells = {"Log": name, "Anchor": anchor, "Hit rate at 10": f"{hit_rate:.4f}"}
            table.row({**cells, "Tuned to": chosen})
