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
_BYTE = np.dtype("u1")
_SCORE_AND_WHY = np.dtype("<u2")
_THREE_BYTES = np.array(0xFF_FFFF, _ROW)
_NO_ROWS = np.empty(0, _ROW)
_PROFILE_HEAD = struct.Struct("<xdi?IBHHHHHIII?")  # its first byte is 0
_ITEM_HEAD = struct.Struct("<iBHHH")
_BRIEF_HEAD = struct.Struct("<?BBHH")  # True; how many candidates; where zeros were, and how many
_ZEROS = bytes(32)
_NO_SIGNAL = 15
_SCORED = [("item", "<i4"), ("scores", "i1", (2,))]

BRIEF = np.dtype([("item", "u1", (3,)), ("score", "i1"), ("why", "u1")])
"""A candidate of an idle user: its score when away, its first source and its strongest signal."""


def candidate(signals: int) -> np.dtype[np.void]:
    """A candidate of a blend with this many personal signals.

    `scores` is its personal part in `SCORE_STEP`s, when active, and when away or later. `why` has
    four bits for each of two places in `Profile.steps`, and then for each signal's share.
    """
    return _candidate_of_size(np.dtype(_SCORED).itemsize + 1 + (signals + 1) // 2)


@cache
def _candidate_of_size(size: int) -> np.dtype[np.void]:
    return np.dtype([*_SCORED, ("why", "u1", (size - np.dtype(_SCORED).itemsize,))])


def narrowed(candidates: Records) -> Records:
    """The candidates as BRIEF."""
    brief, why = np.empty(len(candidates), BRIEF), candidates["why"]
    brief["item"] = candidates["item"].astype(_ROW).view(np.uint8).reshape(-1, 4)[:, :3]
    brief["score"] = candidates["scores"][:, AWAY]
    shares = np.stack((why[:, 1:] & 15, why[:, 1:] >> 4), axis=2)
    shares = shares.reshape(len(why), 2 * why.shape[1] - 2)[:, :_NO_SIGNAL]
    strongest = np.where(shares.any(axis=1), shares.argmax(axis=1), _NO_SIGNAL)
    brief["why"] = why[:, 0] & 15 | strongest << 4
    return brief


def _widened(data: bytes, offset: int, count: int, size: int) -> Records:
    """The BRIEF candidates at `offset`, as candidates of this size."""
    step = (BRIEF.itemsize,)
    candidates = _wide_forms(size).take(np.ndarray(count, _SCORE_AND_WHY, data, offset + 3, step))
    candidates["item"] = np.ndarray(count, _ROW, data, offset, step) & _THREE_BYTES
    return candidates


@cache
def _wide_forms(size: int) -> Records:
    """A candidate, but for its item, for each value of a BRIEF one's last two bytes."""
    forms = np.zeros((16, 16, 256), _candidate_of_size(size))  # by signal, source and score
    whys = forms["why"]
    forms["scores"] = np.arange(256).astype(np.int8)[:, None]
    whys[..., 0] = (np.arange(16) | NO_SOURCE << 4)[:, None]
    for signal in range(min(2 * whys.shape[-1] - 2, _NO_SIGNAL)):
        whys[signal, ..., 1 + signal // 2] = 15 << 4 * (signal % 2)
    return forms.reshape(-1)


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
        disliked: bytes,
        staying: bytes,
        seen: bytes,
        flagged: bool = False,
        shown: bytes = b"",
    ) -> bytes:
        """Takes the arrays as their bytes, which are quicker to cut from a batch's.

        If `flagged`, `seen` has a bit for every row.
        """
        head = _PROFILE_HEAD.pack(
            *(last_time, newcomer, has_past, items, candidate_size, len(candidates), len(later)),
            *(len(recent) // PAST.itemsize, len(steps), len(vector), len(disliked), len(staying)),
            *(len(shown), flagged),
        )
        parts = head, candidates, later, recent, steps, vector, disliked, staying, shown, seen
        return b"".join(parts)

    @staticmethod
    def brief_size(packed: bytes) -> int:
        """The bytes that `pack_brief` takes besides the candidates."""
        return _BRIEF_HEAD.size + len(packed) - _zeros_in(packed)[1]

    @staticmethod
    def pack_brief(packed: bytes, candidates: bytes, later: bytes) -> bytes:
        """A profile that was packed without candidates, with BRIEF ones.

        The vector of a user without ratings is mostly zeros, which are left out.
        """
        start, zeros = _zeros_in(packed)
        lengths = len(candidates) // BRIEF.itemsize, len(later) // BRIEF.itemsize
        head = _BRIEF_HEAD.pack(True, *lengths, start, zeros)
        return b"".join((head, candidates, later, packed[:start], packed[start + zeros :]))

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> Self:
        """Every request for a list does this, so it makes as few arrays as it can."""
        brief = data if data[offset] else None
        if brief:
            _, nexts, laters, start, zeros = _BRIEF_HEAD.unpack_from(data, offset)
            first = offset + _BRIEF_HEAD.size
            rest = first + (nexts + laters) * BRIEF.itemsize
            data, offset = data[rest : rest + start] + bytes(zeros) + data[rest + start :], 0
        head = _PROFILE_HEAD.unpack_from(data, offset)
        last_time, newcomer, has_past, items, size, next_bytes, later_bytes = head[:7]
        recents, steps, vector, disliked, staying, shown, flagged = head[7:]
        offset += _PROFILE_HEAD.size
        if brief:
            scored = _widened(brief, first, nexts + laters, size)
        else:
            nexts, laters = next_bytes // size, later_bytes // size
            scored = np.frombuffer(data, _candidate_of_size(size), nexts + laters, offset)
        past_at = offset + next_bytes + later_bytes
        steps_at = past_at + recents * PAST.itemsize
        disliked_at = steps_at + steps + vector
        shown_at = disliked_at + disliked + staying
        seen: Records = np.frombuffer(data, _BYTE if flagged else _ROW, -1, shown_at + shown)
        return cls(
            last_time,
            newcomer,
            has_past,
            items,
            scored[:nexts],
            scored[nexts:],
            np.frombuffer(data, PAST, recents, past_at),
            np.frombuffer(data, _ROW, steps // 4, steps_at),
            np.frombuffer(data, _FLOAT, vector // 4, steps_at + steps),
            np.frombuffer(data, _ROW, disliked // 4, disliked_at) if disliked else _NO_ROWS,
            np.frombuffer(data, _ROW, staying // 4, shown_at - staying) if staying else _NO_ROWS,
            np.unpackbits(seen).view(np.bool_) if flagged else seen,
            data[shown_at : shown_at + shown],
        )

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


def _zeros_in(packed: bytes) -> tuple[int, int]:
    """The start and the length of the first long run of zeros, or else of none."""
    start = packed.find(_ZEROS, 0, _PROFILE_HEAD.size + 256)
    return (start, len(packed) - start - len(packed[start:].lstrip(b"\0"))) if start > 0 else (0, 0)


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
