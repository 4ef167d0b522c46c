"""An engine's state as JSON values and arrays: its facts, and its learned parts with labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Bytes, Records
from freshrec.engine.jit.simd import WIDTH
from freshrec.engine.model import CLOCK
from freshrec.engine.model_state import State
from freshrec.engine.state import arrays, history
from freshrec.engine.state.item_flags import SOURCE
from freshrec.engine.storage import format_1, parts, relearn
from freshrec.engine.storage.parts import PARTS, Arrays
from freshrec.events.schema import ITEM_FIELDS
from freshrec.ranking.attributes import Column
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard

_COLUMN = {"numbers": np.dtype("f8"), "codes": np.dtype("i4"), "sources": SOURCE}
_WIDTH_STEPS = {"item_flags.item_embeddings": WIDTH, "item_flags.item_sources": 1}


class DamagedStateError(ValueError):
    """Stored facts that do not fit together, and so cannot be used."""


def write(state: State) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    catalogue, settings = state.catalogue, state.settings
    users, user_arrays = state.users.state()
    meta = {
        "settings": settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
        "users": users,
        "awaited": state.awaited,
        "shard": [state.shard.count, state.shard.index],
        "items": catalogue.ids,
        "titles": sorted(catalogue.titles.items()),
        "tags": sorted(catalogue.tags.items()),
        "attributes": [(name, each.values) for name, each in catalogue.attributes.items()],
        "tokens": len(state.vocabulary),
        "tallies": state.tallies,
        "rejections": state.rejections,
        "generation": state.generation,
        "parts": {part: parts.label(part, settings) for part in PARTS},
    }
    trimmed = state.model._replace(history=history.stored(state.model.history))
    named = arrays.named_arrays(trimmed, *state.sizes) | state.event_ids.arrays() | user_arrays
    meta["showings"], shown = state.showings.state()
    named |= shown
    for number, (name, column) in enumerate(catalogue.attributes.items()):
        sources = state.attribute_sources.get(name, np.zeros(0, SOURCE))
        held: list[NDArray[Any]] = [column.numbers, column.codes, sources]
        for part, array in zip(_COLUMN, held, strict=True):
            named[f"attributes.{number}.{part}"] = array
    return meta, named


def read(
    state: State, meta: Mapping[str, Any], stored: Arrays, progress: relearn.Progress
) -> list[str]:
    """Fill a new state. Returns the parts that had to be learned again."""
    if "parts" not in meta:
        meta, stored = format_1.upgraded(meta, stored, state.settings)
    if not state.users.restore(meta["users"], stored):
        raise DamagedStateError("its user ids are missing or have the wrong shape")
    _read_ids(state, meta)
    _read_attributes(state, meta, stored)
    _read_showings(state, meta, stored)
    empty = arrays.named_arrays(state.model) | state.event_ids.arrays()
    wrong = _misfits(empty, meta, stored, len(state.users))
    if facts := [name for name in wrong if not parts.part_of(name)]:
        raise DamagedStateError(f"its array {facts[0]} is missing or has the wrong shape")
    stale = [
        part
        for part in PARTS
        if parts.select(empty, part)
        and (
            meta["parts"].get(part) != parts.label(part, state.settings)
            or part in map(parts.part_of, wrong)
        )
    ]
    kept = {name: stored[name] for name in empty if parts.part_of(name) not in stale}
    kept["item_flags.item_sources"] = arrays.widened(
        kept["item_flags.item_sources"], len(ITEM_FIELDS)
    )
    state.event_ids.restore(kept)
    _adopt(state, kept)
    if meta["settings"].get("exclude_seen") != _listed(state.settings.exclude_seen):
        held = state.model.history
        _mark_staying(state, held.entries[: state.sizes[2]], held.entry_marks)
        _mark_staying(state, held.idle_entries, held.idle_marks)
    if stale:
        _adopt(state, parts.select(relearn.from_facts(state, progress), *stale))
        state.generation += 1
    return [part.removeprefix("signals.") for part in stale]


def _read_ids(state: State, meta: Mapping[str, Any]) -> None:
    state.shard = Shard(*meta.get("shard", ()))
    state.awaited = {account: list(names) for account, names in meta.get("awaited", {}).items()}
    state.item_ids.add(meta["items"])
    for item_id in meta["items"]:
        state.catalogue.row_for(item_id)
    for row, title in meta["titles"]:
        state.catalogue.describe(row, title, None)
    for row, tags in meta["tags"]:
        state.catalogue.describe(row, None, tuple(tags))
    state.tallies |= meta["tallies"]
    state.rejections, state.generation = dict(meta["rejections"]), meta["generation"]


def _read_attributes(state: State, meta: Mapping[str, Any], stored: Arrays) -> None:
    for number, (name, values) in enumerate(meta.get("attributes", ())):
        found = [stored.get(f"attributes.{number}.{part}", np.zeros(())) for part in _COLUMN]
        numbers, codes, sources = map(np.array, found)
        shapes = [(each.dtype, each.ndim) for each in found]
        if shapes != [(kind, 1) for kind in _COLUMN.values()] or codes.max(initial=0) >= len(
            values
        ):
            raise DamagedStateError(f"its attribute {name} is missing or has the wrong shape")
        state.catalogue.attributes[name] = Column(numbers, codes, values)
        state.attribute_sources[name] = sources


def _read_showings(state: State, meta: Mapping[str, Any], stored: Arrays) -> None:
    try:
        if "showings" in meta:
            state.showings.restore(meta["showings"], stored)
    except ValueError as error:
        raise DamagedStateError(f"its record of what was shown is damaged: {error}") from None


def _misfits(empty: Arrays, meta: Mapping[str, Any], stored: Arrays, users: int) -> list[str]:
    """The arrays of an empty model that `stored` lacks, or has with another type or shape."""
    totals = stored.get("history.totals", np.zeros(1, np.int64))
    chunks = int(totals.flat[0]) if totals.size else 0
    clock = stored.get("clock", np.zeros(()))
    if (clock.dtype, clock.shape) != (CLOCK, (1,)):
        return ["clock"]
    sizes = [clock[0]["users"], len(meta["items"]), history.CHUNK * chunks, meta["tokens"] + 1]
    sizes += users, clock[0]["idle_places"]
    rows = dict(zip(arrays.KINDS, sizes, strict=True))
    rows |= {"history.entries": rows["entry"], "history.links": chunks, "history.slots": 0}

    def fits(name: str, blank: NDArray[Any]) -> bool:
        found = stored.get(name)
        if found is None or (found.dtype, found.ndim) != (blank.dtype, blank.ndim):
            return False
        if name.startswith("ids.") and name != "ids.sizes":  # hash sets of any size
            return len(found) >= len(blank)
        length = rows.get(name, rows.get(arrays.kind_of(name), len(blank)))
        if name in _WIDTH_STEPS:
            return len(found) == length and not found.shape[1] % _WIDTH_STEPS[name]
        return found.shape == (length, *blank.shape[1:])

    return [name for name, blank in empty.items() if not fits(name, blank)]


def _adopt(state: State, named: Arrays) -> None:
    model = arrays.with_arrays(state.model, named)
    state.read_vocabulary(model)
    state.use(model)
    state.make_room(1)


def _listed(names: tuple[str, ...] | None) -> list[str] | None:
    return None if names is None else list(names)


def _mark_staying(state: State, entries: Records, marks: Bytes) -> None:
    """A history keeps no types, so under a new `exclude_seen` a pair goes by its weight."""
    weights = np.array(state.settings.type_weights)[~state.stays[:-1]]
    light = entries["value"] < weights[weights > 0].min(initial=np.inf)
    stays = np.where(entries["code"] & history.RATED, state.stays[-1], light)
    stays &= entries["code"] & history.PRESENT != 0
    others = marks[: len(stays)] & (history.VETOED | history.SEVERAL)
    marks[: len(stays)] = others | stays * history.STAYS
