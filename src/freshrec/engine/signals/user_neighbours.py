"""Each item's last users, from which a user's neighbours are computed when they are wanted.

C(u,v) = Σ over items of both of w(|t_ui − t_vi|; user_pair_half_life), over u's last `window` items
and those items' last `window` users. No table of user pairs is kept: an event costs one write, and
a removed user or rating leaves no trace.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Longs, Records, Rows
from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import prefetch as prefetch_line
from freshrec.engine.jit.intrinsics import prefetch_row, rough_log2
from freshrec.engine.jit.simd import WIDTH, load16
from freshrec.engine.signals.contract import NEXT, Event, Evidence, Waking
from freshrec.engine.state import arrays, liking, recent_items, top_k
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import COUNTED, History
from freshrec.engine.state.renumbering import Lookup, Past, Renumbering
from freshrec.engine.state.top_k import Tally
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

VERSION = 2
SETTINGS = ("window",)
EVIDENCE = (
    Evidence("user_neighbours"),  # what they took straight after the item that they share
    Evidence("user_neighbours", gain=10, promise=0.05),  # later
    Evidence("user_neighbours", gain=10, promise=0.02),  # around it
)

_MEMBER = np.dtype([("time", "f8"), ("user", "i4"), ("place", "i4")])  # user + 1; place in history
_MEMBER_BYTES = _MEMBER.itemsize
_PREFETCHED_RINGS = 16
_PEERS, _STEPS = 10, 8
_LATER, _EARLIER = 12, 8  # entries read on either side of the item that a peer shares
_STEP_WEIGHTS = (0.15 + 0.75 ** np.arange(_STEPS)).astype(np.float32)
_LANE = np.eye(WIDTH, dtype=np.float32)


class UserNeighbours(NamedTuple):
    item_members: Records  # (item, window): a ring
    item_joins: Longs
    user_items: Rows  # N(u)


def create(settings: ModelSettings) -> UserNeighbours:
    rings = arrays.zeros((0, settings.window), _MEMBER)
    return UserNeighbours(rings, arrays.zeros(0, np.int64), arrays.zeros(0, np.int32))


def renumber_users(state: UserNeighbours, users: Lookup, places: Lookup) -> None:
    members = state.item_members.reshape(-1)
    held = np.flatnonzero(members["user"])
    user, place = users(members["user"][held] - 1), places(members["place"][held])
    members["user"][held], members["place"][held] = user + 1, place
    members[held[(user < 0) | (place < 0)]] = 0


def renumber_items(state: UserNeighbours, items: Renumbering, past: Past) -> None:
    state.user_items[: past.users] = past.counted


@inlined
def wake(model: "Model", user: int, waking: Waking) -> None:
    is_counted = histories.has(model.history.entries[waking.place], COUNTED)
    model.signals.user_neighbours.user_items[user] += is_counted


@inlined
def size(state: UserNeighbours, item: int) -> int:
    """How many places of the item's ring have been used."""
    return int(min(state.item_joins[item], state.item_members.shape[1]))


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    prefetch_line(model.signals.user_neighbours.user_items, user, 0)
    prefetch_line(model.signals.user_neighbours.item_joins, item, 0)


@inlined
def prepare(model: "Model", user: int, event: Event) -> None:
    state = model.signals.user_neighbours
    slot = state.item_joins[event.item] % state.item_members.shape[1]
    for near in (slot, slot - 1 if slot else state.item_members.shape[1] - 1):
        prefetch_line(state.item_members, event.item, near * _MEMBER_BYTES)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    state, item = model.signals.user_neighbours, event.item
    if not event.is_first:
        return
    # One who has just left takes the same slot, so that toggling pushes nobody out.
    last = (state.item_joins[item] - 1) % state.item_members.shape[1]
    if not state.item_joins[item] or state.item_members[item, last]["user"]:
        state.item_joins[item] += 1
    member = state.item_members[item, (state.item_joins[item] - 1) % state.item_members.shape[1]]
    member["time"], member["user"], member["place"] = event.time, user + 1, event.place
    state.user_items[user] += 1


@inlined
def take_back(model: "Model", user: int, place: int) -> None:
    state, item = model.signals.user_neighbours, histories.item_of(model.history.entries[place])
    state.user_items[user] -= 1
    for slot in range(size(state, item)):
        member = state.item_members[item, slot]
        if member["user"] == user + 1:
            member["time"] = member["user"] = member["place"] = 0


@inlined
def _prefetch_rings(state: UserNeighbours, history: History, user: int) -> None:
    place = histories.newest(history, user)
    for _ in range(_PREFETCHED_RINGS):
        if place >= 0:
            prefetch_row(state.item_members, histories.item_of(history.entries[place]))
            place = histories.before(history, place)


@inner
def neighbours(
    state: UserNeighbours,
    history: History,
    user: int,
    half_life: float,
    limit: int,
    tally: Tally,
    best: Records,
    out: Records,
) -> int:
    """Write the NEIGHBOURs with the highest W(u,v) = C(u,v) / √(N(u) N(v)). Returns how many."""
    _prefetch_rings(state, history, user)
    place = histories.newest(history, user)
    for _ in range(state.item_members.shape[1]):
        if place < 0:
            break
        entry = history.entries[place]
        if histories.has(entry, COUNTED):
            item, time = histories.item_of(entry), histories.first_time(entry)
            for slot in range(size(state, item)):
                member = state.item_members[item, slot]
                if member["user"] and member["user"] != user + 1:
                    weight = 1 / (1 + abs(time - member["time"]) / half_life)
                    top_k.add(tally, member["user"] - 1, weight, 0)
                    prefetch_line(state.user_items, member["user"] - 1, 0)
        place = histories.before(history, place)
    length = 0
    for found in range(top_k.close(tally)):
        items = float(state.user_items[user]) * state.user_items[tally.sums[found]["key"]]
        similarity = tally.sums[found]["weight"] / math.sqrt(items)
        length = top_k.offer(best, length, limit, found, similarity)
    for rank in range(length):
        out[rank]["row"] = tally.sums[best[rank]["row"]]["key"]
        out[rank]["similarity"] = best[rank]["score"]
        out[rank]["pairs"] = tally.sums[best[rank]["row"]]["weight"]
    return length


@inlined
def _rank_peers(state: UserNeighbours, scratch: Scratch) -> int:
    """Rank the users who share most of the last items, each by the place of the newest shared."""
    recent, tally, peers = scratch.recent, scratch.tally, 0
    for step in range(_STEPS):
        source = recent_items.item_at(recent, 0, step)
        if source < 0:
            break
        if recent[0, recent_items.LIKING + step] <= liking.PLAINLY_DISLIKED:
            continue
        weight = _STEP_WEIGHTS[step] / rough_log2(np.float32(state.item_joins[source] + 4))
        for slot in range(size(state, source)):
            member = state.item_members[source, slot]
            if member["user"] and member["user"] != scratch.request[0]["user"] + 1:
                top_k.add(tally, member["user"], weight, member["place"])
    for other in range(top_k.close(tally)):
        place, weight = tally.sums[other]["note"], tally.sums[other]["weight"]
        peers = top_k.offer(scratch.best, peers, _PEERS, place, weight)
    return peers


@inner
def _from_peers(
    state: UserNeighbours, history: History, scratch: Scratch, first: int, found: int
) -> int:
    """Add what those users took around that item."""
    for step in range(_STEPS):
        prefetch_row(state.item_members, max(recent_items.item_at(scratch.recent, 0, step), 0))
    peers, best = _rank_peers(state, scratch), scratch.best
    for peer in range(peers):
        histories.prefetch_chunk(history, best[peer]["row"] // histories.CHUNK)
    for peer in range(peers):
        link = history.links[best[peer]["row"] // histories.CHUNK]
        histories.prefetch_chunk(history, link["next"])
        histories.prefetch_chunk(history, link["previous"])
    for peer in range(peers):
        weight, place = best[peer]["score"] ** 2, best[peer]["row"]
        straight = load16(_LANE, 0, 0) * weight * weight
        later, around = load16(_LANE, 1, 0) * weight, load16(_LANE, 2, 0) * weight
        for _ in range(_LATER):
            place = histories.after(history, place)
            if place < 0:
                break
            if histories.has(history.entries[place], COUNTED):
                item = histories.item_of(history.entries[place])
                found = evidence.add(scratch, found, item, first, around + later + straight)
                later, straight = later * 0.8, straight * 0.25
        place = best[peer]["row"]
        for _ in range(_EARLIER):
            place = histories.before(history, place)
            if place < 0:
                break
            if histories.has(history.entries[place], COUNTED):
                item = histories.item_of(history.entries[place])
                found = evidence.add(scratch, found, item, first, around)
    return found


@inlined
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    if scratch.request[0]["ranker"] != NEXT:
        return found
    return _from_peers(model.signals.user_neighbours, model.history, scratch, first, found)
