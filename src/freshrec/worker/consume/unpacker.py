"""From one partition's messages to events. A message may hold any number of them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Longs
from freshrec.events import arrays
from freshrec.events.batch import Batch, Rejected
from freshrec.events.decoder import Decoder
from freshrec.events.mapping import EventMapping
from freshrec.log import Chunk
from freshrec.store import Rejection
from freshrec.store.formats import MAX_REJECTED_BYTES, MAX_REJECTIONS
from freshrec.worker.consume.registry.frames import FRAME_BYTES, Frames, is_framed
from freshrec.worker.consume.source_health import SourceHealth
from freshrec.worker.consume.time_merge import Piece


class _Messages(NamedTuple):
    values: list[bytes | None]  # as JSON
    arrivals: Doubles
    faults: dict[int, Rejected]  # of those that cannot be opened, by their place in the chunk


class _Rows(NamedTuple):
    batch: Batch
    owners: Longs  # each row's message, by its place in the chunk
    texts: Sequence[bytes | None]  # what to set aside of each row, if any is rejected


class Unpacker:
    def __init__(self, decoder: Decoder, sources: Mapping[str, str], frames: Frames) -> None:
        self.sources = {topic: SourceHealth(topic) for topic in sources}
        self._decoder, self._frames = decoder, frames
        self._mappings = {
            topic: EventMapping(text, decoder.settings) for topic, text in sources.items()
        }

    def unpack(self, chunk: Chunk) -> tuple[Piece, list[Rejection]]:
        """The chunk's events, and as many of its last rejections as can be kept."""
        topic = chunk.partition[0]
        messages = _Messages(chunk.values, chunk.arrivals, {})
        # An object starts with a higher byte than an array, white space or a frame does.
        objects = min(filter(None, chunk.values), default=b"{") >= b"{"
        if not objects:
            messages = self._unframed(messages)
        if topic in self._mappings:
            rows = self._mapped(self._mappings[topic], messages)
            _judge(self.sources[topic], rows, messages)
        elif objects:
            batch = self._decoder.messages(chunk.values, chunk.arrivals, rebuilds=True)
            rows = _Rows(batch, np.arange(len(batch)), chunk.values)
        else:
            rows = self._spread(messages)
        piece = Piece(rows.batch, chunk.offsets[rows.owners], messages.arrivals[rows.owners])
        rejections = []
        for row, (reason, detail) in list(_rejected(rows.batch).items())[-MAX_REJECTIONS:]:
            owner, text = rows.owners[row], rows.texts[row]
            if text is not messages.values[owner]:
                detail += f" (at index {row - rows.owners.searchsorted(owner)} of the array)"
            place = *chunk.partition, int(chunk.offsets[owner])
            start = (text or b"")[:MAX_REJECTED_BYTES]
            arrival = float(chunk.arrivals[owner])
            rejections.append(Rejection(arrival, reason, detail, *place, start))
        return piece, rejections

    def _unframed(self, messages: _Messages) -> _Messages:
        """One that cannot be opened keeps only its frame, as erasure cannot search the rest."""
        values = list(messages.values)
        for place, value in enumerate(values):
            if value and is_framed(value):
                opened = self._frames.opened(value)
                if isinstance(opened, Rejected):
                    messages.faults[place], opened = opened, value[:FRAME_BYTES]
                values[place] = opened
        return messages._replace(values=values)

    def _mapped(self, mapping: EventMapping, messages: _Messages) -> _Rows:
        values, arrivals, faults = messages
        found = list(map(mapping.of_json, values))
        for place, fault in faults.items():
            found[place] = [fault]
        owners = _owners(found)
        batch = self._decoder.documents(chain.from_iterable(found), arrivals[owners].tolist())
        return _Rows(batch, owners, [values[owner] for owner in owners.tolist()])

    def _spread(self, messages: _Messages) -> _Rows:
        """A row for each element of an array, and one for any other message."""
        values, arrivals, faults = messages
        if not faults and (whole := self._decoder.arrays(values, arrivals)):
            return _Rows(whole[0], np.arange(len(values)).repeat(whole[1]), ())
        found: list[Sequence[bytes | None]] = []
        for place, value in enumerate(values):
            elements = arrays.elements(value) if value and arrays.is_array(value) else [value]
            if isinstance(elements, Rejected):
                faults[place], elements = elements, [value]
            found.append(elements)
        owners, texts = _owners(found), list(chain.from_iterable(found))
        batch = self._decoder.messages(texts, arrivals[owners], rebuilds=True)
        for place, fault in faults.items():
            batch.ops[int(owners.searchsorted(place))] = fault  # in place of a vaguer rejection
        return _Rows(batch, owners, texts)


def _owners(found: Sequence[Sequence[Any]]) -> Longs:
    return np.repeat(np.arange(len(found)), np.fromiter(map(len, found), np.int64, len(found)))


def _rejected(batch: Batch) -> dict[int, Rejected]:
    return {row: op for row, op in batch.ops.items() if isinstance(op, Rejected)}


def _judge(health: SourceHealth, rows: _Rows, messages: _Messages) -> None:
    count, rejected = len(messages.values), _rejected(rows.batch)
    given = np.bincount(rows.owners, minlength=count)
    bad = np.bincount(rows.owners[list(rejected)], minlength=count)
    cause = ""
    if rejected:
        row, last = rejected.popitem()
        cause = (
            f"{last.reason}: {last.detail}" if rows.owners[row] in messages.faults else last.reason
        )
    health.note((bad == given)[given > 0], int((given == 0).sum()), cause)
