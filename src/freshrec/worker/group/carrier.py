"""Fetch a merged user's history from the shard that has it, and answer other shards' requests.

What a shard awaits is part of its snapshot, and it asks until an answer comes. An answer that comes
twice changes nothing. So no crash of either side loses or doubles an entry.
"""

import logging
import secrets
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from freshrec.engine import carry
from freshrec.engine.changes import Changes
from freshrec.events.transfers import Carry, Transfer, Want
from freshrec.log import (
    Log,
    LogError,
    Membership,
    Message,
    Position,
    covers,
    decode_position,
    encode_position,
)
from freshrec.store.formats import MERGE_MARKS, merge_mark
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Clock
from freshrec.worker.group.layout import Layout
from freshrec.worker.group.lease import Term

_RETRY_SECONDS = 3.0
_KEPT_SECONDS = 120.0  # for what waits on a position that may never come
_WANTS_A_TURN = 200
_ANSWER_SECONDS = 0.01  # of one turn of the loop
_PART_BYTES = 100_000  # of a list. With the other fields it stays within a message's limit.

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class _Noted(NamedTuple):
    time: float
    position: Position


class Carrier:
    """Idle in a deployment of one shard, unless that is being split."""

    def __init__(self, state: State, log: Log, name: str, layout: Layout, clock: Clock) -> None:
        self.problem = ""
        self._state, self._learned = state, state.engine.learned
        self._log, self._name, self._layout, self._clock = log, name, layout, clock
        self._unasked = deque(self._learned.awaited)  # accounts
        self._asked: dict[str, float] = {}  # accounts, with the time, the earliest first
        self._since: dict[str, float] = {}  # the same of the first request
        self._owed: dict[tuple[str, str], _Noted] = {}  # by account and name
        self._early: list[tuple[_Noted, Carry]] = []  # those that are ahead of this worker
        self._parts: dict[str, int] = {}  # by unfinished transfer: the part that comes next
        self._applied: deque[tuple[_Noted, str]] = deque()  # with the account
        self._sending: Future[Position] | None = None

    @property
    def wait_seconds(self) -> float:
        """Since the oldest request that has had no answer."""
        now = self._clock.now()
        return now - next(iter(self._since.values()), now)

    def receive(self, transfers: list[Transfer], changes: Changes | None) -> Changes | None:
        """Call it after each batch, with the transfers that the position has passed."""
        now, position = self._clock.now(), self._state.position
        if changes and self._learned.awaited:
            accounts = {carry.account_of(self._learned, name) for name in changes.merged}
            self._unasked.extend(sorted(accounts & self._learned.awaited.keys()))
        for transfer in transfers:
            with suppress(ValueError):  # it has no valid position
                if transfer.deployment == self._name:
                    self._note(transfer, _Noted(now, decode_position(transfer.position)))
        early, self._early = self._early, []
        for noted, part in early:
            if covers(position, noted.position):
                changes = self._apply(part, changes or Changes(np.empty(0)))
            elif now < noted.time + _KEPT_SECONDS:
                self._early.append((noted, part))
        return changes

    def send(self, position: Position, membership: Membership | None, *, behind: bool) -> None:
        """`position` is the state's, in the partitions that are being read."""
        if self._sending and self._sending.done():
            self._note_outcome(self._sending)
        if self._sending or not (self._owed or self._unasked or self._asked):
            return
        messages = [*self._answers(position, membership), *self._wants(position, behind=behind)]
        if messages:
            self._sending = self._clock.background(partial(self._log.append, messages))

    def merging(self, published: Position) -> tuple[int, ...]:
        """`Progress.merging`, for records that reflect the log up to `published`."""
        if len(self._learned.awaited) > MERGE_MARKS:
            return tuple(range(MERGE_MARKS))
        latest = reversed(self._applied)
        unwritten = takewhile(lambda each: not covers(published, each[0].position), latest)
        accounts = [*self._learned.awaited, *(account for _, account in unwritten)]
        return tuple(sorted(set(map(merge_mark, accounts))))

    def _note(self, transfer: Transfer, noted: _Noted) -> None:
        if isinstance(transfer, Want):
            own = (pair for pair in transfer.users if self._state.shard.owns(pair[1]))
            self._owed |= dict.fromkeys(own, noted)
        # An answer from before a rebuild may hold events that it leaves out.
        elif {order.id for order in self._state.records.orders} <= set(transfer.orders):
            if transfer.names:
                self._owed.pop((transfer.user, transfer.names[0]), None)
            if self._state.shard.count > 1:
                self._early.append((noted, transfer))

    def _apply(self, part: Carry, changes: Changes) -> Changes:
        in_turn = self._parts.pop(part.transfer, 0) == part.part
        names = part.names if in_turn else []
        given = carry.Held(part.user, names, part.cutoff, part.entries)
        if not carry.adopt(self._learned, given, changes):
            return changes
        if in_turn and not part.names:
            self._parts[part.transfer] = part.part + 1
        now, account = self._clock.now(), carry.account_of(self._learned, part.user)
        if names and account in self._learned.awaited:  # from a further shard
            self._unasked.append(account)
        elif names:
            self._asked.pop(account, None)
            self._since.pop(account, None)
        self._applied.append((_Noted(now, self._state.position), account))
        while self._applied[0][0].time < now - _KEPT_SECONDS:
            self._applied.popleft()
        return changes

    def _wants(self, position: Position, *, behind: bool) -> Iterator[Message]:
        now, asked = self._clock.now(), self._asked
        due = [self._unasked.popleft() for _ in range(min(len(self._unasked), _WANTS_A_TURN))]
        if not behind:  # or the answer may be in the log already
            unanswered = takewhile(lambda account: now > asked[account] + _RETRY_SECONDS, asked)
            due += islice(unanswered, _WANTS_A_TURN)
        missing, wanted = self._layout.missing() if due else [], []
        for account in dict.fromkeys(due):
            asked.pop(account, None)
            if names := carry.awaited_names(self._learned, account):
                asked[account] = now
                self._since.setdefault(account, now)
                held = (name for name in names if not any(each.owns(name) for each in missing))
                wanted += [(account, name) for name in islice(held, 1)]
            else:
                self._since.pop(account, None)
        for users in _parts(wanted):
            want = Want(self._name, encode_position(position), users)
            yield users[0][1], msgspec.json.encode(want)

    def _answers(self, position: Position, membership: Membership | None) -> Iterator[Message]:
        """One worker of a group answers. The others stand by until they have read its answer."""
        if not self._owed:
            return
        began, share = self._clock.now(), membership and membership.share()
        term = Term(share.since, share.count, "") if share else Term({}, 1, "")
        for pair, noted in list(islice(self._owed.items(), 10 * _WANTS_A_TURN)):
            del self._owed[pair]
            if term.owns(pair[1]) and covers(position, noted.position):
                yield from self._answer(*pair, position)
            elif began < noted.time + _KEPT_SECONDS:
                self._owed[pair] = noted
            if self._clock.now() > began + _ANSWER_SECONDS:
                return

    def _answer(self, account: str, name: str, position: Position) -> Iterator[Message]:
        held = carry.held(self._learned, account)
        names = next(_parts([name, *(each for each in held.names if each != name)]))
        heading = self._name, encode_position(position), self._state.records.order_ids
        transfer, parts = secrets.token_hex(8), list(_parts(held.entries)) or [[]]
        for number, entries in enumerate(parts):
            last = names if number == len(parts) - 1 else []
            part = Carry(*heading, held.account, held.cutoff, transfer, number, entries, last)
            yield name, msgspec.json.encode(part)

    def _note_outcome(self, sending: Future[Position]) -> None:
        """What a failed append has lost is asked for again."""
        self._sending, error, problem = None, sending.exception(), ""
        if error and not isinstance(error, LogError):
            raise error
        if error:
            problem = f"Cannot pass merged users' histories between shards: {error}"
        if problem and not self.problem:
            logger.warning("%s", problem)
        self.problem = problem


def _parts(items: list[Item]) -> Iterator[list[Item]]:
    """The items, in lists that each fit into a message."""
    if len(items) > 1 and len(msgspec.json.encode(items)) > _PART_BYTES:
        yield from _parts(items[: len(items) // 2])
        yield from _parts(items[len(items) // 2 :])
    elif items:
        yield items
