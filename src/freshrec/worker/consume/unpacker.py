"""From one partition's messages to events. A message may hold any number of them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from freshrec.arrays import Longs
from freshrec.events import arrays
from freshrec.events.batch import Batch, Rejected
from freshrec.events.decoder import Decoder
from freshrec.events.mapping import EventMapping
from freshrec.log import Chunk
from freshrec.store import Rejection
from freshrec.store.formats import MAX_REJECTED_BYTES, MAX_REJECTIONS
from freshrec.worker.consume.time_merge import Piece

_FRAME_BYTES = 5


class _Rows(NamedTuple):
    batch: Batch
    owners: Longs  # each row's message, by its place in the chunk
    texts: Sequence[bytes | None]  # what to set aside of each row


class Unpacker:
    def __init__(self, decoder: Decoder, sources: Mapping[str, Any]) -> None:
        self._decoder = decoder
        self._mappings = {
            topic: EventMapping(text, decoder.settings) for topic, text in sources.items()
        }

    def unpack(self, chunk: Chunk) -> tuple[Piece, list[Rejection]]:
        """The chunk's events, and as many of its last rejections as can be kept."""
        values, arrivals = chunk.values, np.array(chunk.arrivals, np.float64)
        # An object starts with a higher byte than an array, white space or a schema id does.
        objects = min(filter(None, values), default=b"{") >= b"{"
        if not objects:
            values = list(map(_unframed, values))
        if mapping := self._mappings.get(chunk.partition[0]):
            rows = self._mapped(mapping, values, arrivals)
        elif objects:
            batch = self._decoder.messages(values, chunk.arrivals, rebuilds=True)
            rows = _Rows(batch, np.arange(len(values)), values)
        else:
            rows = self._spread(values, arrivals)
        offsets = np.array(chunk.offsets, np.int64)
        piece = Piece(rows.batch, offsets[rows.owners], arrivals[rows.owners])
        rejected = [(row, op) for row, op in rows.batch.ops.items() if isinstance(op, Rejected)]
        rejections = []
        for row, (reason, detail) in rejected[-MAX_REJECTIONS:]:
            owner, text = rows.owners[row], rows.texts[row]
            if text is not values[owner]:
                detail += f" (at index {row - rows.owners.searchsorted(owner)} of the array)"
            place = *chunk.partition, chunk.offsets[owner]
            start = (text or b"")[:MAX_REJECTED_BYTES]
            rejections.append(Rejection(chunk.arrivals[owner], reason, detail, *place, start))
        return piece, rejections

    def _mapped(self, mapping: EventMapping, values: list[bytes | None], arrivals: Any) -> _Rows:
        found = list(map(mapping.of_json, values))
        owners = _owners(found)
        batch = self._decoder.documents(chain.from_iterable(found), arrivals[owners].tolist())
        return _Rows(batch, owners, [values[owner] for owner in owners.tolist()])

    def _spread(self, values: list[bytes | None], arrivals: Any) -> _Rows:
        """A row for each element of an array, and one for any other message."""
        found: list[Sequence[bytes | None]] = []
        faults = {}
        for owner, value in enumerate(values):
            elements = arrays.elements(value) if value and arrays.is_array(value) else [value]
            if isinstance(elements, Rejected):
                faults[owner], elements = elements, [value]
            found.append(elements)
        owners, texts = _owners(found), list(chain.from_iterable(found))
        batch = self._decoder.messages(texts, arrivals[owners].tolist(), rebuilds=True)
        for owner, fault in faults.items():
            batch.ops[int(owners.searchsorted(owner))] = fault  # in place of a vaguer rejection
        return _Rows(batch, owners, texts)


def _owners(found: Sequence[Sequence[Any]]) -> Longs:
    return np.repeat(np.arange(len(found)), np.fromiter(map(len, found), np.int64, len(found)))


def _unframed(value: bytes | None) -> bytes | None:
    """Without the zero byte and the schema id that a Schema Registry producer puts first."""
    return value[_FRAME_BYTES:] or value if value and not value[0] else value
