"""Keep the live scoreboard cheap, and turn the engine's totals into counters and recent rates."""

import math
from collections import deque

from freshrec.engine.engine import Engine
from freshrec.engine.query.scoreboard import Judge, Scoreboard
from freshrec.engine.ratings import online
from freshrec.metrics.worker import WorkerMetrics
from freshrec.worker.clock import Allowance, Clock

_JUDGING_SHARE = 0.03  # of the time
_BEHIND_MARKUP = 3  # so 1% while catching up or hurried
_RECENT_RATINGS = 10_000
_RECENT_JUDGED = 2000
_RATE_SECONDS = 5.0
_LATENCY_SECONDS = 60.0

_Counter = tuple[str, str]


class _TimedScoreboard(Scoreboard):
    """Pays for each judged event from an allowance, since the engine reads no clock."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.allowance = Allowance(clock, _JUDGING_SHARE, burst=0.03)
        self.seconds_each, self.markup = 1e-3, 1
        self._clock = clock

    def record(self, judge: Judge, user_id: str, item_id: str) -> None:
        began = self._clock.now()
        super().record(judge, user_id, item_id)
        seconds = self._clock.now() - began
        self.allowance.spend(seconds * self.markup)
        self.seconds_each += (min(seconds, 4 * self.seconds_each) - self.seconds_each) / 8


class Scorekeeper:
    def __init__(
        self, engine: Engine, judge_every: int | None, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        self._engine, self._fixed, self._clock, self._metrics = engine, judge_every, clock, metrics
        self._board = engine.scoreboard = _TimedScoreboard(clock)
        self._totals = self._engine_totals()
        self._recent: dict[_Counter, float] = dict.fromkeys(self._totals, 0.0)
        self._events = deque([(clock.now(), self._totals["events", ""])])
        self._latencies = deque([(clock.now(), metrics.latencies)])

    def judge_every(self, events: int, *, behind: bool) -> int:
        """How sparsely to judge the next batch: each event when idle, few when catching up."""
        if self._fixed is not None:
            return self._fixed
        self._board.markup = _BEHIND_MARKUP if behind else 1
        left, cost = self._board.allowance.left(), self._board.seconds_each * self._board.markup
        return min(math.ceil(events * cost / left), 2**30) if left > 0 else 0

    def update(self) -> None:
        totals, recent = self._engine_totals(), self._recent
        news = {counter: total - self._totals.get(counter, 0) for counter, total in totals.items()}
        self._totals = totals
        ratings = math.exp(-news["ratings", ""] / _RECENT_RATINGS)
        judged = math.exp(-news["judged_events", ""] / _RECENT_JUDGED)
        for counter, amount in news.items():
            self._metrics.count(*counter, amount)
            kept = ratings if counter[0].startswith("rating") else judged
            recent[counter] = recent.get(counter, 0.0) * kept + amount
        now = self._clock.now()
        self._events.append((now, totals["events", ""]))
        self._latencies.append((now, self._metrics.latencies))
        while self._events[1][0] < now - _RATE_SECONDS:
            self._events.popleft()
        while self._latencies[1][0] < now - _LATENCY_SECONDS:
            self._latencies.popleft()

    def events_per_second(self) -> float:
        (then, before), (now, after) = self._events[0], self._events[-1]
        return (after - before) / max(now - then, 1.0)

    def latency_p99(self) -> float | None:
        return self._metrics.latency_p99(self._latencies[0][1])

    def rmse(self) -> float | None:
        """Until a rating is learned in this process, that over all of the model's."""
        for sums in self._recent, self._totals:
            if ratings := sums["ratings", ""]:
                return math.sqrt(sums["rating_squared_error", ""] / ratings)
        return None

    def rating_range(self) -> tuple[float, float] | None:
        low, high = online.bounds(self._engine.learned.model.factors)
        return (float(low), float(high)) if self._totals["ratings", ""] else None

    def hit_rates(self) -> dict[str, float]:
        judged = self._recent["judged_events", ""]
        hits = {label: count for (name, label), count in self._recent.items() if name == "hits"}
        return {method: count / judged for method, count in hits.items()} if judged else {}

    def _engine_totals(self) -> dict[_Counter, float]:
        engine = self._engine
        counts, board = engine.counts, engine.scoreboard
        return {
            **{(name, ""): counts[name] for name in ("events", "operations", "ratings")},
            ("dropped_events", "duplicate"): counts["duplicates"],
            ("dropped_events", "erased"): counts["erased"],
            ("dropped_events", "ignored"): counts["ignored"],
            ("rating_squared_error", ""): engine.squared_error,
            ("judged_events", ""): board.judged,
            **{("hits", method): hits for method, hits in board.hits.items()},
            **{("rejections", reason): count for reason, count in engine.rejections.items()},
        }
