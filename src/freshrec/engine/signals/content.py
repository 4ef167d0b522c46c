"""What items are: their tags, the words of their titles, and the caller's embeddings.

Tags and words are *tokens*, weighted by rarity: log((items + 1) / items with the token). Embeddings
are taken about their mean. A *profile* sums the unit vectors of some items, and each input is a
cosine with it, or with the last item alone.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freshrec.arrays import Floats, Hashes, Longs, Rows
from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, inner, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import prefetch_row, rough_log2
from freshrec.engine.jit.simd import WIDTH, load16, store, total
from freshrec.engine.signals.contract import NEXT, Input
from freshrec.engine.state import arrays, liking, renumbering
from freshrec.engine.state.renumbering import Past, Renumbering
from freshrec.events.fields import MAX_EMBEDDING_LENGTH
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

INPUTS = (
    Input(
        "tags", next=0.5, bonuses=(0.0, 2.0)
    ),  # the cosine with the last item; for `later`, devotion
    Input("tags", next=1.0, later=1.5),  # `tag_odds`
    Input("content", next=0.5, later=1.0),
    Input("content", next=0.5),
    Input("content", next=1.0, later=3.0),
    Input("content", next=0.5),
)
TAGS, WORDS, EMBEDDING = range(3)  # each has two of those inputs
SLOTS = 16  # an item's tags that count, and its words
TOKENS, EMBEDDED, TAG_TOKENS = range(3)
FOLDED = 32  # columns of a folded vector

_SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), MAX_EMBEDDING_LENGTH)
_MEMBERS = 16
_PROFILE_ITEMS = 256
_SUITED_LEADERS, _SUITED = 64, 0.4
_CHANCE = 2.5  # the cosine of unrelated embeddings seldom passes this / √(their length)


class _Profile(NamedTuple):
    token_sums: Floats  # (token, 3): of all items, of the last, and of the shares of those with it
    tokens: Rows  # (kind, place): those with sums
    lengths: Longs  # by kind
    shares: Floats  # one: the sum of the tagged items' shares
    vectors: Floats  # the embeddings' sum, the last one, and a spare row


class Content(NamedTuple):
    item_tokens: Rows  # tags and then words, each ending at 0
    token_keys: Hashes  # token 0 is not used
    token_counts: Floats  # (token, 2): its items, and log₂ of that
    token_columns: Rows  # of a tag, from 1 in order of appearance
    token_members: Rows  # item + 1: its newest item and its most used ones
    totals: Longs  # TOKENS, items that are EMBEDDED, and TAG_TOKENS
    embedding_sum: Floats  # one row
    scratch: _Profile


def create(settings: ModelSettings) -> Content:
    profile = _Profile(
        arrays.zeros((0, 3), np.float32),
        arrays.zeros((2, SLOTS * _PROFILE_ITEMS), np.int32),
        np.zeros(3, np.int64),
        np.zeros(1, np.float32),
        arrays.zeros((3, MAX_EMBEDDING_LENGTH), np.float32),
    )
    return Content(
        arrays.zeros((0, 2 * SLOTS), np.int32),
        arrays.zeros(0, np.uint64),
        arrays.zeros((0, 2), np.float32),
        arrays.zeros(0, np.int32),
        arrays.zeros((0, _MEMBERS), np.int32),
        np.zeros(3, np.int64),
        arrays.zeros((1, MAX_EMBEDDING_LENGTH), np.float32),
        profile,
    )


def renumber_items(state: Content, items: Renumbering, past: Past) -> None:
    """Also free the tokens that no item has any more."""
    lengths = np.linalg.norm(embeddings := past.embeddings[items.gone], axis=1, keepdims=True)
    directions = embeddings / np.where(lengths, lengths, 1)
    state.embedding_sum[0, : embeddings.shape[1]] -= directions.sum(axis=0)
    state.totals[EMBEDDED] -= np.count_nonzero(lengths)
    counts = state.token_counts[: state.totals[TOKENS] + 1]
    counts[1:, 0] -= np.bincount(state.item_tokens[items.gone].ravel(), minlength=len(counts))[1:]
    counts[:, 1] = np.log2(counts[:, 0].clip(1))
    renumbering.from_one(state.token_members[: len(counts)], items)
    tokens = renumbering.without_gaps(np.append(True, counts[1:, 0] > 0))
    held = state.item_tokens[: len(items.numbers) - 1]
    held[:] = tokens(held)
    state.scratch.token_sums[: len(counts)] = 0  # of the last profile
    for name, each in arrays.walk(state):
        if arrays.kind_of(name) == "token":
            each[: len(counts)] = tokens.moved(each)[: len(counts)]
    state.totals[TOKENS] = tokens.kept - 1


@inlined
def is_empty(state: Content) -> bool:
    return not (state.totals[TOKENS] or state.totals[EMBEDDED])


@inner
def enrol(state: Content, users: Rows, item: int, is_new: bool) -> None:
    """Let the item's tokens find it, in place of their least used member."""
    for slot in range(2 * SLOTS):
        token, weakest, fewest = state.item_tokens[item, slot], 0, 2**31
        for place in range(_MEMBERS if token else 0):
            other = state.token_members[token, place] - 1
            count = -2 if other == item else -1 if other < 0 else users[other]
            if count < fewest:
                weakest, fewest = place, count
        if token and (is_new or fewest < users[item]):
            state.token_members[token, weakest] = item + 1


@of_fixed_types
@kernel
def set_tokens(model: "Model", item: int, kind: int, tokens: Rows) -> None:
    state, users = model.signals.content, model.signals.item_neighbours.item_users
    for slot in range(SLOTS):
        old, new = state.item_tokens[item, kind * SLOTS + slot], 0
        if slot < len(tokens):
            new = tokens[slot]
        state.item_tokens[item, kind * SLOTS + slot] = new
        if new and kind == TAGS and not state.token_columns[new]:
            state.totals[TAG_TOKENS] += 1
            state.token_columns[new] = state.totals[TAG_TOKENS]
        for token, change in ((int(np.int64(old)), -1), (int(np.int64(new)), 1)):
            if token:
                state.token_counts[token, 0] += change
                state.token_counts[token, 1] = math.log2(max(state.token_counts[token, 0], 1))
    enrol(state, users, item, True)


@inlined
def rarest(items: int) -> np.float32:
    """The weight of a token with one item. Another's is less by `token_counts[token, 1]`."""
    return np.float32(math.log2(items + 1))


@inlined
def _match(state: Content, item: int, kind: int, top: np.float32) -> tuple[float, float, float]:
    """The products of the item's tokens with the profile's two columns, and 1 / their length."""
    whole = last = np.float32(0)
    squares = np.float32(0.25)  # tokens that nearly every item has say nothing
    for slot in range(kind * SLOTS, (kind + 1) * SLOTS):
        token = state.item_tokens[item, slot]
        if not token:
            break
        weight = top - state.token_counts[token, 1]
        squares += weight * weight
        whole += weight * state.scratch.token_sums[token, 0]
        last += weight * state.scratch.token_sums[token, 1]
    return float(whole), float(last), float(np.float32(1) / np.sqrt(squares))


@inlined
def cosines(state: Content, item: int, kind: int, top: np.float32) -> tuple[float, float]:
    """Of the item's TAGS or WORDS, with the profile and with the last item."""
    whole, last, scale = _match(state, item, kind, top)
    return whole * scale, last * scale


@inlined
def tag_odds(state: Content, item: int, items: int) -> tuple[np.float32, np.float32]:
    """Σ over the item's tags of log₂(their odds in the profile / their odds in the catalogue).

    Also how far, from 0 to 1, one of them is a tag that nearly all of the profile has.
    """
    shares, one = state.scratch.shares[0], np.float32(1)
    odds = devotion = np.float32(0)
    for slot in range(SLOTS):
        token = state.item_tokens[item, slot]
        if not token:
            break
        usual = state.token_counts[token, 0] / np.float32(items + 1)
        own = max(state.scratch.token_sums[token, 2], np.float32(-0.7))
        odds += rough_log2((one + own) / (one + (shares - own) * usual / (one - usual)))
        devotion = max(devotion, np.float32(3 * (own / (shares + 2) - max(usual, 0.6))))
    return np.float32(odds), min(devotion, one)


@inner
def centre(state: Content, embeddings: Floats, item: int) -> np.float32:
    """Write the item's direction less the mean to the spare row. Returns 1 / its length, or 0."""
    vectors = state.scratch.vectors
    squares = load16(vectors, 0, 0) * 0
    for column in range(0, embeddings.shape[1], WIDTH):
        squares += load16(embeddings, item, column) * load16(embeddings, item, column)
    if not total(squares):
        return np.float32(0)
    scale, squares = 1 / np.sqrt(total(squares)), squares * 0
    share = np.float32(1 / (state.totals[EMBEDDED] + 10))  # a few items do not make a mean
    for column in range(0, embeddings.shape[1], WIDTH):
        lanes = load16(embeddings, item, column) * scale
        lanes -= load16(state.embedding_sum, 0, column) * share
        store(vectors, 2, column, lanes)
        squares += lanes * lanes
    return np.float32(1 / np.sqrt(total(squares) + np.float32(1e-9)))


@inlined
def embedding_cosines(state: Content, embeddings: Floats, item: int) -> tuple[float, float]:
    if not state.scratch.lengths[EMBEDDING]:
        return 0.0, 0.0
    vectors, scale = state.scratch.vectors, centre(state, embeddings, item)
    whole = last = load16(vectors, 0, 0) * 0
    for column in range(0, embeddings.shape[1], WIDTH):
        whole += load16(vectors, 2, column) * load16(vectors, 0, column)
        last += load16(vectors, 2, column) * load16(vectors, 1, column)
    return float(total(whole) * scale), float(total(last) * scale)


@inlined
def _clear(profile: _Profile, width: int) -> None:
    for kind in (TAGS, WORDS):
        for place in range(profile.lengths[kind]):
            token = profile.tokens[kind, place]
            for column in range(3):
                profile.token_sums[token, column] = 0
        profile.lengths[kind] = 0
    for column in range(width if profile.lengths[EMBEDDING] else 0):
        profile.vectors[0, column] = profile.vectors[1, column] = 0
    profile.lengths[EMBEDDING] = profile.shares[0] = 0


@inlined
def _add_tokens(state: Content, item: int, top: np.float32, share: float, is_last: bool) -> None:
    profile = state.scratch
    for kind in (TAGS, WORDS):
        scale = _match(state, item, kind, top)[2]
        for slot in range(kind * SLOTS, (kind + 1) * SLOTS):
            token = state.item_tokens[item, slot]
            if not token:
                break
            if not profile.token_sums[token, 0]:
                profile.tokens[kind, profile.lengths[kind]] = token
                profile.lengths[kind] += 1
            weight = (top - state.token_counts[token, 1]) * scale
            summed = np.float32(profile.token_sums[token, 0] + share * weight)
            profile.token_sums[token, 0] = summed if summed else 1e-20  # 0 is for tokens not listed
            profile.token_sums[token, 1] += weight * is_last
            profile.token_sums[token, 2] += share


@inlined
def _normalise(profile: _Profile, width: int) -> None:
    for kind in (TAGS, WORDS):
        squares = 0.01
        for place in range(profile.lengths[kind]):
            squares += profile.token_sums[profile.tokens[kind, place], 0] ** 2
        for place in range(profile.lengths[kind]):
            profile.token_sums[profile.tokens[kind, place], 0] *= 1 / math.sqrt(squares)
    squares = 0.01
    for column in range(width):
        squares += profile.vectors[0, column] ** 2
    for column in range(width):
        profile.vectors[0, column] *= 1 / math.sqrt(squares)


@inner
def build_profile(state: Content, embeddings: Floats, top: np.float32, scratch: Scratch) -> None:
    """From `scratch.sources`. It holds until the next call."""
    profile, request, width = state.scratch, scratch.request[0], embeddings.shape[1]
    _clear(profile, width)
    count, fading = min(request["sources"], _PROFILE_ITEMS), 1.0
    for place in range(count):
        prefetch_row(state.item_tokens, scratch.sources[min(place + 4, count - 1)])
        item, liked = scratch.sources[place], scratch.likings[place]
        share = fading * (-0.5 if liked <= liking.DISLIKED else min(max(liked + 0.5, 0.1), 1.5))
        fading *= 0.93 if request["ranker"] == NEXT else 0.995
        is_last = place == 0 and liked > liking.DISLIKED
        _add_tokens(state, item, top, share, is_last)
        profile.shares[0] += abs(share) * (state.item_tokens[item, 0] > 0)
        scale = centre(state, embeddings, item)
        if scale:
            profile.lengths[EMBEDDING] += 1
            for column in range(width):
                profile.vectors[0, column] += profile.vectors[2, column] * scale * share
                profile.vectors[1, column] += profile.vectors[2, column] * scale * is_last
    _normalise(profile, width)


@inner
def affinity(state: Content, embeddings: Floats, top: np.float32, item: int) -> float:
    """How like the profile an item is: the highest of the three cosines."""
    tags, words = cosines(state, item, TAGS, top)[0], cosines(state, item, WORDS, top)[0]
    embedded = embedding_cosines(state, embeddings, item)[0]
    return max(tags, words, embedded * (embedded * math.sqrt(embeddings.shape[1]) > _CHANCE))


@inner
def propose_members(state: Content, scratch: Scratch, found: int, promise: float) -> int:
    """Propose the items of the tokens that weigh most in the profile or the last item."""
    profile = state.scratch
    for kind in (TAGS, WORDS):
        for place in range(profile.lengths[kind]):
            token = profile.tokens[kind, place]
            weight = max(profile.token_sums[token, 0], profile.token_sums[token, 1])
            for member in range(_MEMBERS if weight > 0.3 else 0):
                item = state.token_members[token, member]
                if item:
                    found = evidence.propose(scratch, found, item - 1, promise * weight * weight)
    return found


@inlined
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    state, embeddings = model.signals.content, model.item_flags.item_embeddings
    if is_empty(state):
        return found
    top = rarest(model.clock[0]["items"])
    build_profile(state, embeddings, top, scratch)
    for rank in range(min(model.blend.leader_count[0], _SUITED_LEADERS)):
        if affinity(state, embeddings, top, model.blend.leaders[rank]) > _SUITED:
            found = evidence.propose(scratch, found, model.blend.leaders[rank], 0)
    promise = 0.03 if scratch.request[0]["ranker"] == NEXT else 0.2
    return propose_members(state, scratch, found, promise)


@inner
def describe(model: "Model", scratch: Scratch, first: int, rows: int) -> int:
    state, embeddings, inputs = (
        model.signals.content,
        model.item_flags.item_embeddings,
        scratch.inputs,
    )
    top, is_next = rarest(model.clock[0]["items"]), scratch.request[0]["ranker"] == NEXT
    for row in range(0 if is_empty(state) else rows):
        item = scratch.items[row]
        prefetch_row(state.item_tokens, scratch.items[min(row + 8, rows - 1)])
        odds, devotion = tag_odds(state, item, model.clock[0]["items"])
        inputs[row, first] = cosines(state, item, TAGS, top)[1] if is_next else devotion
        inputs[row, first + 1] = min(max(float(odds) / 6, -2.0), 2.0)
        inputs[row, first + 2], inputs[row, first + 3] = cosines(state, item, WORDS, top)
        inputs[row, first + 4], inputs[row, first + 5] = embedding_cosines(state, embeddings, item)
    return rows


@inlined
def _fold_tag(state: Content, token: int, weight: float, out: Floats) -> None:
    column = state.token_columns[token] - 1
    out[0, column % FOLDED] += weight * _SIGNS[column % MAX_EMBEDDING_LENGTH]


@inlined
def _fold_embedding(state: Content, row: int, width: int, scale: Any, out: Floats) -> None:
    """Start `out` from a row of the profile's vectors."""
    for column in range(FOLDED):
        out[0, column] = 0
    for column in range(width if scale else 0):
        out[0, column % FOLDED] += state.scratch.vectors[row, column] * scale * _SIGNS[column]


@inner
def fold_item(model: "Model", item: int, out: Floats) -> None:
    """Write the item's tags and embedding as one short vector. Products estimate cosines."""
    state, embeddings = model.signals.content, model.item_flags.item_embeddings
    top = rarest(model.clock[0]["items"])
    _fold_embedding(state, 2, embeddings.shape[1], centre(state, embeddings, item), out)
    scale = _match(state, item, TAGS, top)[2]
    for slot in range(SLOTS):
        token = state.item_tokens[item, slot]
        if token:
            _fold_tag(state, token, (top - state.token_counts[token, 1]) * scale, out)


@inner
def fold_profile(model: "Model", out: Floats) -> bool:
    """The same for the profile. False if it has neither."""
    state, width = model.signals.content, model.item_flags.item_embeddings.shape[1]
    profile = state.scratch
    _fold_embedding(state, 0, width, 1.0, out)
    for place in range(profile.lengths[TAGS]):
        token = profile.tokens[TAGS, place]
        _fold_tag(state, token, profile.token_sums[token, 0], out)
    return bool(profile.lengths[TAGS] or profile.lengths[EMBEDDING])
