"""Read the records that an answer rests on, and put them all in the rows of one view."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from freshrec.arrays import Floats, Records
from freshrec.log import Position, covers, decode_position
from freshrec.ranking import documents
from freshrec.ranking.records import PAST, ItemRecord, Profile, renumbered, unpack_history
from freshrec.ranking.taste import MOST_ITEMS, ItemTaste
from freshrec.ranking.view import ItemFactors, View
from freshrec.shard import WHOLE, Shard
from freshrec.store.formats import HEADER, Progress, merge_mark, pointed_at, whole
from freshrec.store.reader import StoreReader
from freshrec.store.replica import Replica

Record = TypeVar("Record", Profile, ItemRecord)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.05
_SILENT_SECONDS = 1.5  # a worker writes a manifest every second
_MOST_POINTERS = 3  # an account may itself have just been merged


class Basis(NamedTuple):
    """The view that answers one request, and the user in its rows."""

    replica: Replica
    view: View
    profile: Profile | None = None
    writer: Replica | None = None  # of the profile
    generation: int = 0  # of the profile's vector


class Model(NamedTuple):
    """A user's vector with the item factors of its own generation."""

    factors: ItemFactors
    replica: Replica  # whose rows the factors are in
    vector: Floats | None  # None for an unknown user


async def user_values(
    reading: StoreReader, user_id: str, prefixes: Sequence[bytes] = (), others: Sequence[bytes] = ()
) -> list[bytes | None]:
    """The values of the keys `others`, of the user's keys with `prefixes`, and last the profile.

    An alias gets those of its account, for one more round trip.
    """
    if not user_id:
        return [*await reading.get(others), *[None] * (len(prefixes) + 1)]
    for _ in range(_MOST_POINTERS + 1):
        name = user_id.encode()
        keys = [reading.keys.profile + name]
        if others or prefixes:
            keys[:0] = *others, *[prefix + name for prefix in prefixes]
        values = await reading.get(keys)
        if not (user_id := pointed_at(values[-1]) or ""):
            return values
    return [*values[:-1], None]


async def basis_for(reading: StoreReader, stored: bytes | None = None) -> Basis | None:
    """The basis for a stored profile, or for anyone. None if nothing has been published."""
    if stored is not None:
        lineage, generation = HEADER.unpack_from(stored)
        writer = reading.current.get(lineage)
        if writer and writer.view:
            return Basis(
                writer, writer.view, Profile.unpack(stored, HEADER.size), writer, generation
            )
        writer = await reading.replica(lineage)
    newest = reading.newest
    if not (newest and (view := newest.view)):
        return None
    if stored is None or not writer:
        return Basis(newest, view)
    return Basis(
        newest, view, await record_in(reading, newest, Profile, stored), writer, generation
    )


async def record_in(
    reading: StoreReader, replica: Replica, kind: type[Record], stored: bytes | None
) -> Record | None:
    """A stored record in the rows of `replica`. None if it, or its lineage, is gone."""
    if stored is None:
        return None
    record = kind.unpack(stored, HEADER.size)
    lineage, _ = HEADER.unpack_from(stored)
    if lineage == replica.manifest.lineage:
        return record
    writer = await reading.replica(lineage)
    return record.renumbered(replica.rows_from(writer)) if writer else None


async def item_records(
    reading: StoreReader, basis: Basis, rows: Sequence[int], fetched: dict[str, bytes | None]
) -> dict[int, ItemRecord]:
    """The records of `rows`. One more round trip, unless they have all been `fetched`."""
    ids = basis.view.catalogue.ids
    wanted = {row: ids[row] for row in rows if row < len(ids)}
    if missing := [item_id for item_id in wanted.values() if item_id not in fetched]:
        values = await reading.get([reading.keys.item + item_id.encode() for item_id in missing])
        fetched = fetched | dict(zip(missing, values, strict=True))
    return {
        row: record
        for row, item_id in wanted.items()
        if (record := await record_in(reading, basis.replica, ItemRecord, fetched[item_id]))
    }


async def neighbour_profiles(
    reading: StoreReader, basis: Basis, document: bytes | None
) -> list[tuple[float, Profile]]:
    """W and the profile of each user in a `similar-users` document."""
    neighbours = documents.read_neighbours(document).items if document else []
    if not neighbours:
        return []
    values = await reading.get([reading.keys.profile + user.encode() for user, _ in neighbours])
    return [
        (weight, profile)
        for (_, weight), stored in zip(neighbours, values, strict=True)
        if not pointed_at(stored)  # merged since the document was written
        and (profile := await record_in(reading, basis.replica, Profile, stored))
    ]


async def model_of(basis: Basis) -> Model | None:
    """A user whose generation has left the store counts as unknown."""
    replica, _, profile, writer, generation = basis
    if profile and writer and (own := await writer.matrix("factors", ItemFactors, generation)):
        return Model(own, writer, profile.vector)
    factors = await replica.matrix("factors", ItemFactors, replica.manifest.generation)
    return Model(factors, replica, None) if factors else None


async def ratings(basis: Basis) -> Floats | None:
    """`Evidence.scores` for `factors`."""
    model = await model_of(basis) if basis.profile else None
    if model is None or model.vector is None or not model.factors.ratings:
        return None
    items = basis.view.items
    if model.replica is not basis.replica:
        rows = model.replica.rows_from(basis.replica)[:items]
    elif items < len(model.factors.vectors):
        return model.factors.scores(model.vector)[:items]
    else:
        rows = np.arange(items, dtype=np.int32)
    return model.factors.scores(model.vector, rows)


async def taste(
    reading: StoreReader, basis: Basis, history: bytes | None, *, fresh: bool
) -> tuple[ItemTaste, Records] | None:
    """`Evidence.taste`. Any generation's factors serve, as no vector is stored."""
    replica = basis.replica
    model = await replica.matrix("taste", ItemTaste, replica.manifest.generation, fresh=fresh)
    if model is None:
        return None
    past = basis.profile.recent if basis.profile else np.empty(0, PAST)
    if basis.profile and history:
        older, lineage = unpack_history(history, HEADER.size), HEADER.unpack_from(history)[0]
        if lineage != replica.manifest.lineage:
            writer = await reading.replica(lineage)
            older = renumbered(older, "item", replica.rows_from(writer)) if writer else older[:0]
        past = np.concatenate((past, older[:MOST_ITEMS]))
    return model, past


async def catch_up(
    reading: StoreReader,
    position: Position,
    timeout: float,
    *,
    factors: bool,
    items: bool,
    user_id: str = "",
) -> bool:
    """Wait until the publisher of every partition has published all events before `position`.

    Item factors and item records take longer, and count only if asked for. An answer about one
    user does without a shard that has stopped, unless it is that user's. While live workers hand
    partitions over, which takes a few seconds, it waits up to three times `timeout`.
    """
    names = [user_id] if user_id else []  # and the accounts that it leads to

    def has_published(progress: Progress) -> bool:
        slower = factors and progress.factors_position, items and progress.items_position
        places = progress.position, *slower
        own = map(merge_mark, filter(progress.shard.owns, names))
        merging = any(mark in progress.merging for mark in own) if names else progress.merging
        return not merging and all(covers(decode_position(at), position) for at in places if at)

    give_up, pause = time.monotonic() + timeout, _FIRST_PAUSE_SECONDS
    unowned = extended = False
    while True:
        await reading.get()
        manifests = [replica.viewed for replica in reading.current.values()]
        heard = time.time() - _SILENT_SECONDS
        live = [each.progress for each in manifests if each.wall_time > heard]
        count = max((each.progress.shard.count for each in manifests), default=1)
        needed = {Shard.of(name, count) for name in names} if names and not items else {WHOLE}
        published = [each.progress for each in manifests if has_published(each.progress)]
        needed |= {each.shard for each in live}  # as the shared scores may come from any of them
        if whole(published, *needed):
            if count == 1 or not 0 < len(names) <= _MOST_POINTERS:
                return True
            stored = await reading.get([reading.keys.profile + names[-1].encode()])
            if not (account := pointed_at(stored[0])):
                return True
            names.append(account)
            continue
        unowned |= not whole(live, *needed)
        if time.monotonic() >= give_up and unowned and not extended:
            running = [x.shard for x in await reading.heartbeats() if x.is_live(time.time())]
            extended = not any(shard.without(running) for shard in needed)
            give_up += 2 * timeout * extended
        if (left := give_up - time.monotonic()) <= 0:
            return False
        await asyncio.sleep(min(pause, left))
        pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
