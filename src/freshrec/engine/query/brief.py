"""The short profile of an idle user with little history, which most of a site's users are."""

import numpy as np

from freshrec.arrays import Flags, Floats, Longs, cut
from freshrec.engine.query.kernels import Personal, Table
from freshrec.ranking.records import AWAY, BRIEF, LATER_VISIT, SCORE_STEP, Profile, narrowed

MOST_ITEMS = 5
FEW_USERS = 20_000  # a model with no more has little to save, and stores all of them whole

_BYTES = 434  # with the headers, one of the sizes that Redis allocates
_LEAST_CANDIDATES = 40
_NEXT_CANDIDATES = 14  # of those, which is a first page. All others are for `later`.


def without_candidates(parts: Personal, brief: Flags) -> Personal:
    nexts, later = (table._replace(lengths=table.lengths * ~brief) for table in parts[:2])
    return parts._replace(next=nexts, later=later)


def profiles(bare: list[bytes], parts: Personal, brief: Flags, shared: Floats) -> list[bytes]:
    """Give the profiles of the `brief` users those of their candidates that have room.

    `shared` is a recent `Shared.blend`.
    """
    room = (_BYTES - np.array(list(map(Profile.brief_size, bare)))) // BRIEF.itemsize
    room = np.maximum(room, _LEAST_CANDIDATES)
    places = np.flatnonzero(brief)
    nexts = np.full(len(bare), _NEXT_CANDIDATES)
    kept = (
        _leading(parts.next, places, shared[AWAY], nexts),
        _leading(parts.later, places, shared[LATER_VISIT], room - nexts),
    )
    return list(map(Profile.pack_brief, bare, *kept))


def _leading(table: Table, places: Longs, shared: Floats, counts: Longs) -> list[bytes]:
    """Those that decide the top of each list. Without its low score, a leader would rise."""
    lengths = table.lengths[places]
    table = Table(table.records[:, : lengths.max()].take(places, axis=0), lengths)
    personal = np.maximum(table.records["scores"][:, :, AWAY], 0) * SCORE_STEP
    filled, heights = table.filled(), shared.take(table.records["item"], mode="clip") + personal
    order = np.where(filled, -heights, np.inf).argsort(axis=1)
    kept = np.empty_like(filled)
    np.put_along_axis(kept, order, np.arange(order.shape[1]) < counts[:, None], axis=1)
    kept &= filled
    ends = kept.sum(axis=1).cumsum()
    candidates = narrowed(table.records.reshape(-1).take(np.flatnonzero(kept)))
    return cut(candidates, np.append(0, ends[:-1]), ends)
