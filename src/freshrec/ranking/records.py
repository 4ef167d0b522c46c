"""What is stored privately for one user and for one item. Items are rows of the writer's view."""

import struct
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from freshrec.arrays import Flags, Floats, Records, Rows

FORMAT = 2
"""The version of every private format in this package. The store puts it in its key names."""

ACTIVE, AWAY, NEW, LATER_VISIT, MODES = range(5)
"""A shared score is for the next event of a user in one of three modes, or for a later visit."""

VISIT_SECONDS = 1800.0  # a pause this long ends a visit
SCORE_STEP = np.float32(0.1)
MOST_STEPS = 127
NO_SOURCE = 15

OWN, SEEN, DISLIKED = range(1, 4)
"""The standing of a user's item. OWN ones had no event of a type in `exclude_seen`."""

PAST = np.dtype(
    [("time", "<f8"), ("item", "<i4"), ("value", "<f4"), ("rated", "?"), ("standing", "u1")]
)
"""One of a user's items. `value` is the rating or else the weight."""
NEIGHBOUR = np.dtype([("row", "<i4"), ("similarity", "<f4"), ("pairs", "<f4")])  # W and C

_ROW = np.dtype("<i4")
_FLOAT = np.dtype("<f4")
_PROFILE_HEAD = struct.Struct("<di?IBHHHHHIII?")
_FLAGGED_FROM = 256  # items; fewer cost too little to matter
_ITEM_HEAD = struct.Struct("<iBHHH")
_SCORED = [("item", "<i4"), ("scores", "i1", (2,))]


def candidate(signals: int) -> np.dtype[np.void]:
    """A candidate of a blend with this many personal signals.

    `scores` is its personal part in `SCORE_STEP`s, when active, and when away or later. `why` has
    four bits for each of two places in `Profile.steps`, and then for each signal's share.
    """
    return _candidate_of_size(np.dtype(_SCORED).itemsize + 1 + (signals + 1) // 2)


@cache
def _candidate_of_size(size: int) -> np.dtype[np.void]:
    return np.dtype([*_SCORED, ("why", "u1", (size - np.dtype(_SCORED).itemsize,))])


def renumbered(records: Records, field: str, new_rows: Rows) -> Records:
    rows = new_rows.take(records[field], mode="clip")
    kept: Records = records[rows >= 0]
    kept[field] = rows[rows >= 0]
    return kept


class Profile(NamedTuple):
    """A user's personal part."""

    last_time: float
    newcomer: int  # a new item to try on this user, or -1
    has_past: bool  # whether earlier visits say enough for the blend to mix `later` in
    items: int  # how many the user has
    candidates: Records  # of `next`
    later: Records
    recent: Records  # PAST: the last `window` items, newest first
    steps: Rows  # the items of the last events, newest first, which `why` points into
    vector: Floats  # to multiply with `ItemFactors` of the same generation
    disliked: Rows
    staying: Rows  # of standing OWN
    seen: Rows | Flags  # `unpack` gives very many as a flag a row
    shown: bytes = b""  # as `showings.pack` gives it

    @staticmethod
    def pack(
        last_time: float,
        newcomer: int,
        has_past: bool,
        items: int,
        candidate_size: int,
        candidates: bytes,
        later: bytes,
        recent: bytes,
        steps: bytes,
        vector: bytes,
        disliked: Rows,
        staying: Rows,
        seen: Rows,
        shown: bytes = b"",
    ) -> bytes:
        """Takes the short arrays as their bytes, which are quicker to cut from a batch's."""
        rest: Records = seen
        flagged = len(seen) >= _FLAGGED_FROM and (last := int(seen.max())) < 32 * len(seen)
        if flagged:  # a bit for every row is then shorter, and far quicker to apply
            flags = np.zeros(last + 1, np.bool_)
            flags[seen] = True
            rest = np.packbits(flags)
        parts = candidates, later, recent, steps, vector, disliked.tobytes(), staying.tobytes()
        lengths = list(map(len, parts))
        lengths[2] //= PAST.itemsize
        fields = last_time, newcomer, has_past, items, candidate_size
        head = _PROFILE_HEAD.pack(*fields, *lengths, len(shown), flagged)
        return b"".join((head, *parts, shown, rest.tobytes()))

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> Self:
        *fields, shown_length, flagged = _PROFILE_HEAD.unpack_from(data, offset)
        offset += _PROFILE_HEAD.size
        parts, scored, sizes = fields[:4], _candidate_of_size(fields[4]), fields[5:]
        sizes[2] *= PAST.itemsize
        dtypes = scored, scored, PAST, _ROW, _FLOAT, _ROW, _ROW
        for dtype, length in zip(dtypes, sizes, strict=True):
            parts.append(np.frombuffer(data, dtype, length // dtype.itemsize, offset))
            offset += length
        shown, offset = data[offset : offset + shown_length], offset + shown_length
        seen: Records = np.frombuffer(data, np.uint8 if flagged else _ROW, -1, offset)
        parts += np.unpackbits(seen).view(np.bool_) if flagged else seen, shown
        return cls(*parts)

    def seen_rows(self) -> Rows:
        rows: Rows = np.flatnonzero(self.seen) if self.seen.dtype == np.bool_ else self.seen  # type: ignore[assignment]
        return rows

    def renumbered(self, new_rows: Rows) -> Self:
        """This profile in another view's rows. `new_rows` comes from `View.rows_from`."""
        own = self.disliked, self.staying, self.seen_rows()
        disliked, staying, seen = (new_rows.take(rows, mode="clip") for rows in own)
        return self._replace(
            newcomer=int(new_rows[min(self.newcomer, len(new_rows) - 1)]),
            candidates=renumbered(self.candidates, "item", new_rows),
            later=renumbered(self.later, "item", new_rows),
            recent=renumbered(self.recent, "item", new_rows),
            steps=new_rows.take(self.steps, mode="clip"),
            disliked=disliked[disliked >= 0],
            staying=staying[staying >= 0],
            seen=seen[seen >= 0],
        )


class ItemRecord(NamedTuple):
    """The personal part of a visitor who has seen only this item, and its related items."""

    newcomer: int
    candidates: Records
    similar: Records  # NEIGHBOUR, best first, as are the next two
    together: Records
    item_cf: Records

    @staticmethod
    def pack(candidate_size: int, newcomer: int, candidates: bytes, *related: bytes) -> bytes:
        lengths = [len(each) // NEIGHBOUR.itemsize for each in related[:-1]]
        head = _ITEM_HEAD.pack(
            newcomer, candidate_size, len(candidates) // candidate_size, *lengths
        )
        return b"".join((head, candidates, *related))

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> Self:
        newcomer, size, length, similar, together = _ITEM_HEAD.unpack_from(data, offset)
        offset += _ITEM_HEAD.size
        candidates = np.frombuffer(data, _candidate_of_size(size), length, offset)
        near = np.frombuffer(data, NEIGHBOUR, -1, offset + candidates.nbytes)
        end = similar + together
        return cls(newcomer, candidates, near[:similar], near[similar:end], near[end:])

    def renumbered(self, new_rows: Rows) -> Self:
        return type(self)(
            int(new_rows[min(self.newcomer, len(new_rows) - 1)]),
            renumbered(self.candidates, "item", new_rows),
            *(renumbered(each, "row", new_rows) for each in self[2:]),
        )


def unpack_history(data: bytes, offset: int = 0) -> Records:
    """A user's items before `Profile.recent`, and maybe some of those, as PAST, newest first."""
    return np.frombuffer(data, PAST, -1, offset)
