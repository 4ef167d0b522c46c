"""The most used few thousand items, laid out so that one pass scores them all.

It finds candidates by taste and content at a cost that does not grow with the catalogue. Its copies
may be rounded and a little old, since candidates are scored again from the items' own rows.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Doubles, Floats, Longs, Rows
from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import LATER_GATHERED, Scratch
from freshrec.engine.jit.decorators import inlined, inner, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import count_bits, lowest_bit, upper_half
from freshrec.engine.jit.intrinsics import prefetch as prefetch_line
from freshrec.engine.jit.simd import WIDTH, Lanes, larger, least, load16, log2, mask_above, store
from freshrec.engine.signals import content, popularity, taste
from freshrec.engine.signals.contract import LATER, Event
from freshrec.engine.state import arrays
from freshrec.engine.state.renumbering import Past, Renumbering
from freshrec.engine.taste.solve import RANK, put, vector
from freshrec.ranking import trends
from freshrec.ranking.taste import HALF_LIFE
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

SIZE = 4096
CONTENT_WEIGHT = 0.8  # beside the taste cosine, in similar items
_RECENT = 0.3  # of the taste model's half-life
_TASTE_FLOOR, _CONTENT_BITS = 0.02, 4.0
_BLOCKS = SIZE // WIDTH
_PEAKS_A_WANTED = 5  # so that few of the wanted members share a peak
_PRIORITY, _TREND, _SUPPORT, _SCALE = range(4)  # rows of `traits`; _SCALE is 1 / |q|
_COUNT, _CURSOR = range(2)
_OUT = np.float32(-1e9)


class _Work(NamedTuple):
    scores: Floats  # a row by member, and one of peaks
    content: Floats  # one row: a content vector


class Pool(NamedTuple):
    members: Rows
    item_slots: Rows  # place in `members` + 1
    tastes: NDArray[np.uint16]  # (block of 16 members, factor × 16), by `upper_half`
    contents: NDArray[np.uint16]  # the same for `content.fold`
    traits: Floats  # (trait, member)
    mixture: Doubles  # for popularity at a half-life that is _RECENT
    counters: Longs
    scratch: _Work


def create(settings: ModelSettings) -> Pool:
    return Pool(
        np.zeros(SIZE, np.int32),
        arrays.zeros(0, np.int32),
        arrays.zeros((_BLOCKS, RANK * WIDTH), np.uint16),
        arrays.zeros((_BLOCKS, content.FOLDED * WIDTH), np.uint16),
        arrays.zeros((4, SIZE), np.float32),
        trends.mixture(86_400),
        np.zeros(2, np.int64),
        _Work(arrays.zeros((2, SIZE), np.float32), arrays.zeros((1, content.FOLDED), np.float32)),
    )


def renumber_items(state: Pool, items: Renumbering, past: Past) -> None:
    """Empty the pool, for `refill`."""
    state.item_slots[state.members[: state.counters[_COUNT]]] = 0
    state.members[:] = state.counters[:] = 0


@inlined
def support(users: Any) -> np.float32:
    """How far an item with so many users is to be trusted."""
    return np.float32(math.sqrt(users / (users + 5)))


@inlined
def use(model: "Model", item: int) -> tuple[float, float]:
    """The item's recent use, and its use ever."""
    counts, now = model.signals.popularity, model.clock[0]["now"]
    recent = popularity.decayed(counts, model.signals.pool.mixture, item, now)
    return max(recent, 0.0), popularity.count(counts, item)


@inlined
def _priority(model: "Model", item: int, uses: tuple[float, float]) -> float:
    users = model.signals.item_neighbours.item_users[item]
    return float(users * (uses[0] + 1e-3) / (uses[1] + 1e-3))


@inlined
def recent_users(pool: Pool, item: int) -> np.float32:
    """About how many users an item has had lately, and at least 1."""
    slot = pool.item_slots[item]
    return np.float32(1 + (pool.traits[_PRIORITY, slot - 1] if slot else 0))


@inner
def _write(model: "Model", slot: int, item: int) -> None:
    pool, vectors = model.signals.pool, model.signals.taste.factors.item_vectors
    block, lane, users = slot // WIDTH, slot % WIDTH, model.signals.item_neighbours.item_users[item]
    pool.members[slot], pool.item_slots[item] = item, slot + 1
    for k in range(RANK):
        pool.tastes[block, k * WIDTH + lane] = upper_half(vectors[item, k])
    if not content.is_empty(model.signals.content):
        content.fold_item(model, item, pool.scratch.content)
        for k in range(content.FOLDED):
            pool.contents[block, k * WIDTH + lane] = upper_half(pool.scratch.content[0, k])
    recent, ever = use(model, item)
    pool.traits[_PRIORITY, slot] = _priority(model, item, (recent, ever))
    pool.traits[_SUPPORT, slot] = support(users)
    pool.traits[_TREND, slot] = math.log2((recent + 0.5) / (ever + 2)) if users else _OUT
    pool.traits[_SCALE, slot] = taste.inverse_length(
        model.signals.taste.factors, vector(vectors, item)
    )


@inner
def offer(model: "Model", item: int) -> None:
    """Renew an item's copy, or let it in if there is room or the member in turn is less used."""
    pool = model.signals.pool
    slot = pool.item_slots[item] - 1
    if slot < 0 and pool.counters[_COUNT] < SIZE:
        slot = pool.counters[_COUNT]
        pool.counters[_COUNT] += 1
    elif slot < 0:
        slot = pool.counters[_CURSOR] = (pool.counters[_CURSOR] + 1) % SIZE
        if _priority(model, item, use(model, item)) <= pool.traits[_PRIORITY, slot]:
            return
        pool.item_slots[pool.members[slot]] = 0
    _write(model, slot, item)


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    prefetch_line(model.signals.pool.item_slots, item, 0)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    """An item's copy is renewed each time its users have grown by about a tenth."""
    users = model.signals.item_neighbours.item_users[event.item]
    if event.is_first and users // (users & -users) < 16:
        offer(model, event.item)


def refill(model: "Model") -> None:
    """Choose the members anew, after the taste factors have changed."""
    pool = model.signals.pool
    pool.mixture[:] = trends.mixture(model.signals.taste.weighting[HALF_LIFE] * _RECENT)
    users = model.signals.item_neighbours.item_users[: model.clock[0]["items"]]
    used = np.flatnonzero(users).astype(np.int32)
    priorities = np.empty(len(used), np.float32)
    _priorities(model, used, priorities)
    best = used[np.argsort(-priorities, kind="stable")[:SIZE]]
    pool.item_slots[pool.members[: pool.counters[_COUNT]]] = 0
    _fill(model, np.append(best, np.flatnonzero(users == 0)[::-1][:SIZE])[:SIZE].astype(np.int32))


@of_fixed_types
@kernel
def _priorities(model: "Model", items: Rows, out: Floats) -> None:
    for index in range(len(items)):
        out[index] = _priority(model, items[index], use(model, items[index]))


@of_fixed_types
@kernel
def _fill(model: "Model", items: Rows) -> None:
    model.signals.pool.counters[_COUNT] = len(items)
    for slot in range(len(items)):
        _write(model, slot, items[slot])


@inlined
def products(copies: NDArray[Any], block: int, vectors: Floats, row: int) -> Lanes:
    """Of a block's 16 members with one vector."""
    a = b = c = d = load16(copies, block, 0) * 0
    for k in range(0, RANK, 4):
        a += load16(copies, block, k * WIDTH) * vectors[row, k]
        b += load16(copies, block, (k + 1) * WIDTH) * vectors[row, k + 1]
        c += load16(copies, block, (k + 2) * WIDTH) * vectors[row, k + 2]
        d += load16(copies, block, (k + 3) * WIDTH) * vectors[row, k + 3]
    return a + b + (c + d)


@inlined
def _highest(scores: Floats, row: int, end: int) -> np.float32:
    top = load16(scores, row, 0)
    for slot in range(0, end, WIDTH):
        top = larger(top, load16(scores, row, slot))
    return np.float32(-least(top * -1))


@inlined
def _write_peaks(scores: Floats, count: int, peaks: int) -> None:
    """Each is the highest of every so many scores. A threshold is sought among these alone."""
    for peak in range(0, peaks, WIDTH):
        top = load16(scores, 0, peak)
        for slot in range(peak + peaks, count, peaks):
            top = larger(top, load16(scores, 0, slot))
        store(scores, 1, peak, top)


@inner
def _propose_best(
    pool: Pool, scratch: Scratch, found: int, wanted: int, span: float, promise: float
) -> int:
    """Propose about `wanted` members, from among those within `span` of the highest score."""
    scores, count = pool.scratch.scores, pool.counters[_COUNT]
    for slot in range(count, count + -count % WIDTH):
        scores[0, slot] = _OUT
    peaks = min(count, (_PEAKS_A_WANTED * wanted // WIDTH + 1) * WIDTH)
    _write_peaks(scores, count, peaks)
    top = _highest(scores, 1, peaks)
    low, high = np.float32(top - span), top
    for _ in range(12):
        middle, above = (low + high) * np.float32(0.5), 0
        for peak in range(0, peaks, WIDTH):
            above += count_bits(mask_above(load16(scores, 1, peak), middle))
        low, high = (middle, high) if above >= wanted else (low, middle)
        if wanted <= above <= wanted * 9 // 8:
            break
    most = found + 4 * wanted  # many may be equal
    for start in range(0, count, WIDTH):
        bits = mask_above(load16(scores, 0, start), max(low, _OUT / 2))
        while bits and found < most:
            slot = start + lowest_bit(bits)
            bits &= bits - 1
            share = promise * 2.0 ** (scores[0, slot] - top) if promise else 0.0
            found = evidence.propose(scratch, found, pool.members[slot], share)
    return found


@inner
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    """For `later`: by log taste, content and trend, less the user's own items."""
    pool, request = model.signals.pool, scratch.request[0]
    if request["ranker"] != LATER:
        return found
    scores, count = pool.scratch.scores, pool.counters[_COUNT]
    for slot in range(0, count, WIDTH):
        tastes = products(
            pool.tastes, slot // WIDTH, model.signals.taste.scratch.vectors, taste.USER
        )
        store(scores, 0, slot, tastes)
    floor = max(float(_highest(scores, 0, count)), 1e-4) * _TASTE_FLOOR
    has_content = content.fold_profile(model, pool.scratch.content)
    for slot in range(0, count, WIDTH):
        lanes = log2(larger(load16(scores, 0, slot), 0) + floor)
        lanes += load16(pool.traits, _TREND, slot)
        if has_content:
            lanes += products(pool.contents, slot // WIDTH, pool.scratch.content, 0) * _CONTENT_BITS
        store(scores, 0, slot, lanes)
    for source in range(request["sources"]):
        slot = pool.item_slots[scratch.sources[source]]
        if slot:
            scores[0, slot - 1] = _OUT
    return _propose_best(pool, scratch, found, LATER_GATHERED + 4, 20.0, 0.5)


@inner
def propose_similar(model: "Model", scratch: Scratch, item: int, wanted: int) -> int:
    """Propose the members most like an item, whose content profile has been built."""
    pool, work = model.signals.pool, model.signals.taste.scratch.vectors
    q = taste.direction(model.signals.taste.factors, item)
    trust = support(model.signals.item_neighbours.item_users[item])
    put(work, taste.USER, (q[0] * trust, q[1] * trust))
    has_content = content.fold_profile(model, pool.scratch.content)
    for slot in range(0, pool.counters[_COUNT], WIDTH):
        supports = load16(pool.traits, _SUPPORT, slot)
        lanes = products(pool.tastes, slot // WIDTH, work, taste.USER)
        lanes *= load16(pool.traits, _SCALE, slot) * supports
        if has_content:
            alike = products(pool.contents, slot // WIDTH, pool.scratch.content, 0)
            lanes += alike * larger(supports, 0.2) * CONTENT_WEIGHT
        store(pool.scratch.scores, 0, slot, lanes)
    return _propose_best(pool, scratch, 0, wanted, 2.0, 0.0)
