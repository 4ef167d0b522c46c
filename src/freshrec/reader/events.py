"""`POST /v1/events`: check every event, then write all of them to the log or none."""

import asyncio
import time
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import orjson

from freshrec.events.batch import Rejected, Shown
from freshrec.events.decoder import Decoder, ignored_keys, parse
from freshrec.log import Log, LogError, Message, Position, encode_position
from freshrec.metrics.reader import ReaderMetrics
from freshrec.reader.exchange import RETRY, Refusal, Reply, Request, json_value
from freshrec.reader.limits import MAX_EVENTS, MAX_LISTED_REJECTIONS, MAX_WAITING_BYTES
from freshrec.reader.schemas import Receipt
from freshrec.settings.events import EventSettings

_LONG_BODY_BYTES = 32_768  # a longer one is checked on a thread, so that lists go on being served


class EventWriter:
    def __init__(
        self,
        log: Log | None,
        settings: EventSettings,
        metrics: ReaderMetrics,
        experiments: Mapping[str, str],
    ) -> None:
        """`experiments` is by shelf, for the `shown` events that name none."""
        self._experiments = experiments
        self.log = log
        self.settings = settings  # the workers', once one has been heard of
        self._decoder = Decoder(settings)
        self._adopted: dict[str, Any] = {}
        self.topics_read: set[str] = set()  # by the live workers
        self._metrics = metrics
        self._waiting: list[Message] = []
        self._waiting_bytes = 0
        self._next: asyncio.Future[Position] | None = None
        self._appends: asyncio.Task[None] | None = None

    def adopt(self, worker_settings: dict[str, Any]) -> None:
        """Check events as that worker does, so that none is acknowledged and then set aside."""
        own = {
            name: worker_settings[name]
            for name in EventSettings.model_fields
            if name in worker_settings
        }
        if own and own != self._adopted:
            self.settings, self._adopted = EventSettings(**own), own
            self._decoder = Decoder(self.settings)

    async def position(self, _: Request) -> Reply:
        if self.log is None:
            raise Refusal(
                503, "this reader knows no position, because it was started without kafka"
            )
        try:
            ends = await asyncio.to_thread(self.log.fetch_ends)
        except LogError as error:
            raise Refusal(503, str(error), RETRY) from None
        written = {partition: end for partition, end in ends.items() if end}
        return Reply(orjson.dumps({"position": encode_position(written)}))

    async def events(self, request: Request) -> Reply:
        if self.log is None:
            raise Refusal(503, "this reader takes no events, because it was started without kafka")
        if self.topics_read and self.log.topic not in self.topics_read:
            raise Refusal(
                503,
                f"nothing was written: this reader's topic is {self.log.topic}, but the workers "
                f"read {min(self.topics_read)}; give it their topic",
            )
        body = await request.body()
        if self._waiting_bytes + len(body) > MAX_WAITING_BYTES:
            raise Refusal(
                503,
                f"nothing was written: the limit of {MAX_WAITING_BYTES} bytes already waits for "
                "the log; try again",
            )
        self._waiting_bytes += len(body)
        try:
            long = len(body) > _LONG_BODY_BYTES
            messages, rejected, ignored = (
                await asyncio.to_thread(self._check, body) if long else self._check(body)
            )
            if rejected:
                self._metrics.refused(each.reason for each in rejected.values())
                raise _refusal(rejected, len(messages))
            position = await self._append(self.log, messages) if messages else {}
        except LogError as error:
            raise Refusal(
                503,
                f"the events are not confirmed, though some may have been written: {error}. "
                "Send them again; those with an id count once",
            ) from None
        finally:
            self._waiting_bytes -= len(body)
        self._metrics.accepted(len(messages))
        receipt: Receipt = {"accepted": len(messages), "position": encode_position(position)}
        if ignored:
            receipt["ignored"] = ignored[:MAX_LISTED_REJECTIONS]
        return Reply(orjson.dumps(receipt))

    def _check(self, body: bytes) -> tuple[list[Message], dict[int, Rejected], list[str]]:
        """The messages for the log, and the rows and the fields that a worker would not use."""
        events = json_value(body)
        events = events if isinstance(events, list) else [events]
        if len(events) > MAX_EVENTS:
            raise Refusal(413, f"there are more events than the limit of {MAX_EVENTS} a request")
        try:
            values = list(map(orjson.dumps, events))
        except orjson.JSONEncodeError:
            raise Refusal(400, "an event is nested deeper than the limit of 254 levels") from None
        batch = self._decoder.documents(map(parse, values), repeat(time.time()))
        keys = (user or item for user, item in zip(batch.users, batch.items, strict=True))
        rejected = {row: op for row, op in batch.ops.items() if isinstance(op, Rejected)}
        ignored = [] if rejected else ignored_keys(events, batch)
        for row, op in batch.ops.items():
            if isinstance(op, Shown) and not op.experiment and op.shelf in self._experiments:
                values[row] = orjson.dumps(
                    events[row] | {"experiment": self._experiments[op.shelf]}
                )
        return list(zip(keys, values, strict=True)), rejected, ignored

    def _append(self, log: Log, messages: list[Message]) -> asyncio.Future[Position]:
        """Requests that come during one append share the next, and so its wait for the disk."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
            if self._appends is None:
                self._appends = asyncio.create_task(self._make_appends(log))
        self._waiting += messages
        return self._next

    async def _make_appends(self, log: Log) -> None:
        while (append := self._next) is not None:
            messages, self._waiting, self._next = self._waiting, [], None
            try:
                append.set_result(await asyncio.to_thread(log.append, messages))
            except Exception as error:
                append.set_exception(error)
        self._appends = None


def _refusal(rejected: dict[int, Rejected], events: int) -> Refusal:
    index, first = next(iter(rejected.items()))
    which = f"{len(rejected)} of {events} events refused, the first at index {index}: " * (
        events > 1
    )
    return Refusal(
        422,
        f"nothing was written: {which}{first.detail}",
        rejected=[
            {"index": index, **rejection._asdict()}
            for index, rejection in list(rejected.items())[:MAX_LISTED_REJECTIONS]
        ],
    )
