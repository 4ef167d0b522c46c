"""Which lists are written next: those of users who have just acted, and then the sweeps' passes."""

import math
from functools import partial
from itertools import count
from typing import NamedTuple

from freshrec.arrays import Rows
from freshrec.store import Confirm, Guard, StoreError
from freshrec.worker.clock import Allowance, Clock
from freshrec.worker.publish.budget import Budget
from freshrec.worker.publish.lap import Lap
from freshrec.worker.publish.queue import Place, Queue
from freshrec.worker.publish.sweep import Step, Sweep

_QUEUE_SECONDS = 1.0  # whoever has waited longer is left to the sweep, so the next need not wait
# How long the loop may go without reading the log.
_LONG_SLICE_SECONDS = 0.1  # for the queue; or without events, for lists that the store lacks
_SLICE_SECONDS = 0.03  # for other work
_SHORT_SLICE_SECONDS = 0.005  # the same while events arrive
_CROWDED_SHARE = 0.04  # of the time, for the other passes while active users keep coming
_UNHURRIED_SHARE, _UNHURRIED_SECONDS = 0.2, 0.05  # that the queue may take, and at a stretch

# A refresh after a retrain, an erasure or an item's closing counts for less of the budget's time.
_REMOVAL_COST = 1 / 3
_ROW_BYTES = 4000  # about what a user or an item takes of the budget's reserve
_ROWS_A_QUIET_SECOND = 1000  # a lap of this size is finished early after a pause of a second


class _Sent(NamedTuple):
    confirm: Confirm
    rows: Rows
    before: Place | None


class Scheduler:
    def __init__(self, users: Sweep, items: Sweep, budget: Budget, clock: Clock) -> None:
        self.users, self.items, self.queue = users, items, Queue()
        self._budget, self._clock = budget, clock
        self._crowded_time = Allowance(clock, _CROWDED_SHARE, burst=_SHORT_SLICE_SECONDS)
        self._unhurried_time = Allowance(clock, _UNHURRIED_SHARE, burst=_UNHURRIED_SECONDS)
        self._turns = count()
        self._sent: _Sent | None = None

    @property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        return self.users, self.items

    @property
    def all_written(self) -> bool:
        return not any(len(each.gained) for each in self.sweeps)

    @property
    def backlog(self) -> int:
        waiting = self.queue or any(each.before for each in self.sweeps)
        return sum(each.backlog for each in self.sweeps) if waiting else 0

    @property
    def hurried(self) -> bool:
        """Whether so many users act that whatever else can wait should."""
        return self._unhurried_time.left() < 0

    @property
    def slice_seconds(self) -> float:
        """How long one kind of work may now keep the loop from reading the log."""
        if not self._budget.is_quiet():
            return _SHORT_SLICE_SECONDS
        return _SLICE_SECONDS if self.all_written else _LONG_SLICE_SECONDS

    def enqueue(self, rows: Rows, before: Place) -> None:
        now = self._clock.now()
        self.users.defer(*self.queue.drop_older(now - _QUEUE_SECONDS))
        self.queue.add(rows, before, now)

    def write(self, guard: Guard, seconds: float) -> bool:
        """Write a slice, and say whether more is waiting. A crowd is left to `send_queue`."""
        hurried = self.hurried
        if not hurried and len(self.queue) <= self.users.rows_in(_SHORT_SLICE_SECONDS):
            self.send_queue(guard)
            self.confirm()
        if len(self.users.changed):
            self.users.write_changed(guard, seconds, hurried)
        steps = self._steps()
        if steps and (not (self.queue or hurried) or self._crowded_time.left() > 0):
            began = self._clock.now()
            steps[next(self._turns) % len(steps)](guard, seconds)
            self._crowded_time.spend(self._clock.now() - began)
        return bool(steps or self.queue or len(self.users.changed))

    def send_queue(self, guard: Guard) -> None:
        """Begin to write its first users. The log can be read while the store works on them.

        `confirm` must come before the next write, and before anything is said of the progress.
        """
        if queue := self.queue:
            began, rows = self._clock.now(), queue.first(self.users.rows_in(_LONG_SLICE_SECONDS))
            count, confirm = self.users.send_waiting(guard, rows, self.hurried)
            self._unhurried_time.spend(self._clock.now() - began)
            self._sent = _Sent(confirm, rows[:count], queue.before)
            queue.drop(count)

    def confirm(self) -> None:
        """Wait for the store to take what was sent. After an error, those users wait again."""
        sent, self._sent = self._sent, None
        if sent:
            try:
                sent.confirm()
            except StoreError:
                self.users.defer(sent.rows, sent.before)
                raise

    def _steps(self) -> list[Step]:
        """The passes that want a slice, but for that of the changed users."""
        steps: list[Step] = [self.items.write_changed] * bool(len(self.items.changed))
        for each in self.sweeps:
            steps += [each.write_gained] * bool(len(each.gained))
            for lap in each.laps:
                if (early := self._may_be_early(each, lap)) or lap.is_due(self._clock.now()):
                    steps.append(partial(self._write_lap, each, lap, early))
        return steps

    def _may_be_early(self, sweep: Sweep, lap: Lap) -> bool:
        budget = self._budget
        if lap.stale_since == math.inf or lap not in sweep.short_laps or len(sweep.gained):
            return False
        quiet = budget.is_quiet(lap.size / _ROWS_A_QUIET_SECOND)
        wanted = quiet or lap.stale_since <= sweep.removed_at
        return wanted and budget.seconds.left() > 0 and budget.reserve.left() > 0

    def _write_lap(self, sweep: Sweep, lap: Lap, early: bool, guard: Guard, seconds: float) -> None:
        began, cost = self._clock.now(), _REMOVAL_COST if lap.stale_since <= sweep.removed_at else 1
        rows = sweep.write_lap(lap, guard, seconds, early=early)
        self._budget.seconds.spend(cost * (self._clock.now() - began))
        self._budget.reserve.spend(early * rows * _ROW_BYTES)
