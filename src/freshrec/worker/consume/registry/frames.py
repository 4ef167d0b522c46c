"""Turn framed messages into JSON, with schemas that are looked up in the background.

A frame is a zero byte and a schema's id in four bytes.
"""

import math
import re
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from freshrec.arrays import Doubles
from freshrec.events.batch import Rejected
from freshrec.settings.registry import RegistrySettings
from freshrec.worker.clock import Clock
from freshrec.worker.consume.registry.errors import NoSchema, RegistryOutage
from freshrec.worker.errors import WorkerError

FRAME_BYTES = 5

_INSTALL = "pip install 'freshrec[registry]'"
_JSON = re.compile(rb"[ \t\r\n]*[{\[]")
_PROTOBUF = re.compile(rb"\0[\x08\x09\x0a\x0d]")  # the file's first message, and its field 1
_RETRY_SECONDS = 1.0
_NEW_SECONDS = 5.0  # for which a registry's replicas may not have heard of a new schema
_MISSING_SECONDS = 10.0  # after which the registry is asked again for a schema that it lacked
_MOST_IDS = 10_000
_IDS_AT_ONCE = 100

Reader = Callable[[bytes], bytes]
"""From what follows the frame to JSON. It may raise anything."""


class _Missing(NamedTuple):
    why: str
    asked_at: float  # wall time


def is_framed(value: bytes | None) -> bool:
    return value is not None and len(value) >= FRAME_BYTES and not value[0]


class Frames:
    """Without a registry, it reads only the frames that hold JSON."""

    def __init__(self, settings: RegistrySettings, clock: Clock) -> None:
        self.outage = ""
        self._clock = clock
        self._reader_of = _registry(settings) if settings.schema_registry else None
        self._found: dict[int, Reader | _Missing] = {}
        self._first_arrivals: dict[int, float] = {}
        self._asking: Future[dict[int, Reader | _Missing]] | None = None
        self._asked_at = -math.inf

    def ready(self, values: list[bytes | None], arrivals: Doubles) -> int:
        """How many of the first messages `opened` can take now. It asks for the others' schemas."""
        if self._reader_of is None:
            return len(values)
        self._take_answers()
        wanted: dict[int, int] = {}  # the first place of each id
        for place, value in enumerate(values):
            if value and is_framed(value) and not self._is_settled(_id(value), arrivals[place]):
                wanted.setdefault(_id(value), place)
        if wanted and not self._asking:
            ids = list(wanted)[:_IDS_AT_ONCE]
            if self._clock.now() > self._asked_at + _RETRY_SECONDS or self._are_new(ids):
                self._asked_at = self._clock.now()
                self._asking = self._clock.background(partial(self._look_up, self._reader_of, ids))
        return min(wanted.values(), default=len(values))

    def opened(self, value: bytes) -> bytes | Rejected:
        """The JSON for a framed message. A rejection's detail quotes nothing of the message."""
        payload = value[FRAME_BYTES:]
        if self._reader_of is None:
            return payload if _JSON.match(payload) else _needs_registry(payload)
        found = self._found[_id(value)]
        if isinstance(found, _Missing):
            return Rejected("unknown_schema", found.why)
        try:
            return found(payload)
        except Exception as error:  # each format's library has errors of its own
            cause = type(error).__name__
            return Rejected("bad_encoding", f"it does not follow schema {_id(value)} ({cause})")

    def _is_settled(self, schema_id: int, arrival: float) -> bool:
        found = self._found.get(schema_id)
        if found is not None and not isinstance(found, _Missing):
            return True
        first = self._first_arrivals.setdefault(schema_id, arrival)
        if found is None:
            return False
        return max(first + _NEW_SECONDS, arrival - _MISSING_SECONDS) <= found.asked_at

    def _are_new(self, ids: list[int]) -> bool:
        return not self.outage and ids[0] not in self._found

    def _look_up(
        self, reader_of: Callable[[int], Reader], ids: list[int]
    ) -> dict[int, Reader | _Missing]:
        found: dict[int, Reader | _Missing] = {}
        for schema_id in ids:
            asked_at = self._clock.wall()
            try:
                found[schema_id] = reader_of(schema_id)
            except NoSchema as error:
                found[schema_id] = _Missing(str(error), asked_at)
        return found

    def _take_answers(self) -> None:
        if not (self._asking and self._asking.done()):
            return
        answers, self._asking = self._asking, None
        if len(self._found) > _MOST_IDS:
            self._found, self._first_arrivals = {}, {}
        try:
            self._found |= answers.result()
            self.outage = ""
        except RegistryOutage as error:
            self.outage = f"{error} Messages that need it wait."


def _id(value: bytes) -> int:
    return int.from_bytes(value[1:FRAME_BYTES])


def _needs_registry(payload: bytes) -> Rejected:
    likely, other = ("Protobuf", "Avro") if _PROTOBUF.match(payload) else ("Avro", "Protobuf")
    return Rejected(
        "bad_json",
        f"it looks like {likely}, or else {other}, from a Schema Registry producer: "
        f"{_INSTALL}, and set schema_registry to the registry's URL",
    )


def _registry(settings: RegistrySettings) -> Callable[[int], Reader]:
    try:
        from freshrec.worker.consume.registry.client import Registry
    except ImportError as error:
        raise WorkerError(
            f"schema_registry needs the packages for Avro and Protobuf ({error}): {_INSTALL}"
        ) from None
    return Registry(settings).reader
