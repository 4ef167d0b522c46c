"""Open the state of format 1. Its facts and its rating model are kept. The rest is relearned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from freshrec.arrays import Records
from freshrec.engine import model
from freshrec.engine.ratings import online, scale
from freshrec.engine.state import arrays, item_flags, slots
from freshrec.engine.state.history import CHUNK, COUNTED, PRESENT, RATED
from freshrec.engine.state.users import Users
from freshrec.engine.storage.parts import Arrays
from freshrec.settings.model import ModelSettings


def upgraded(
    meta: Mapping[str, Any], stored: Arrays, settings: ModelSettings
) -> tuple[dict[str, Any], Arrays]:
    new = dict(stored)
    new["factors.scale"] = _scale(stored["factors.scale"], stored["factors.user_terms"])
    clock = new["clock"] = _converted(stored["clock"], model.CLOCK)
    factors = online.create(settings, settings.rating_scale)._replace(scale=new["factors.scale"])
    clock["wall_time"], clock["dislike_line"] = clock["now"], online.dislike_line(factors)
    entries = stored["history.entries"]
    _mark_counted(entries, float(clock["dislike_line"][0]))
    new["history.entry_marks"] = arrays.zeros(len(entries), np.uint8)
    described = [row for row, _ in (*meta["titles"], *meta["tags"])]
    flags = _item_flags(stored["listings.item_listings"], described)
    new |= {f"item_flags.{name}": each for name, each in arrays.walk(flags)}
    users = _users(meta["users"], new)
    _note_last_times(new, float(clock["now"][0]))
    blank = arrays.named_arrays(model.create(settings))
    new |= {name: each for name, each in blank.items() if arrays.kind_of(name) == "idle"}
    label = {name: meta["settings"][name] for name in ("rank", "time_rank", "bin_width")}
    parts = {"factors": {"version": 2, **label}}
    return {**meta, "users": users, "tokens": 0, "parts": parts}, new


def _users(old: Mapping[str, Any], new: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Each id's row was its slot too, and one that was given up had no id. Adds to `new`."""
    users, ids = Users(bytes.fromhex(old["erasure_key"])), old["ids"]
    rows = users.add([name or f"\ud800{row}" for row, name in enumerate(ids)])  # no id has that
    given_up = np.array([not name for name in ids], np.bool_)
    users.drop(rows[given_up])
    for erasure_hash, cutoff in sorted(old["cutoffs"]):
        users.cutoffs.raise_to(erasure_hash, cutoff)
    records = new["slots.row_records"] = arrays.zeros(len(ids), slots.ROW)
    records["seed"] = new["user_seeds"]
    records["place"] = new["slots.user_rows"] = np.where(given_up, 0, rows + 1)
    new["clock"]["users"], new["clock"]["slot_gaps"] = len(ids), given_up.sum()
    meta, stored = users.state()
    new |= stored
    return meta | {name: old[name] for name in ("aliases", "returned")}


def _note_last_times(new: Arrays, now: float) -> None:
    """From the histories. Whoever and whatever has no entry counts as seen now."""
    entries, users = new["history.entries"], new["history.links"]["user"].repeat(CHUNK)
    taken = entries["code"] != 0
    for name, rows in (
        ("slots.row_records", users[taken]),
        ("item_flags.item_records", entries["code"][taken] >> 7),
    ):
        slots.note_times(new[name], rows, entries["time"][taken])
        last = new[name]["last"]
        last[(last == 0) & (new[name]["seed"] != 0)] = slots.stamp(now)
    items = new["item_flags.item_records"]
    items["last"][items["described"] != 0] = slots.stamp(now)


def _converted(old: Records, dtype: DTypeLike) -> Records:
    """The fields that both have."""
    new = arrays.zeros(len(old), dtype)
    for name in set(old.dtype.names or ()) & set(new.dtype.names or ()):
        new[name] = old[name]
    return new


def _scale(old: Records, user_terms: Records) -> Records:
    new = _converted(old, scale.create(None).dtype)
    new["usual_low"], new["usual_high"] = old["low"], old["high"]
    new["raters"] = np.count_nonzero(user_terms["count"])
    new["first_ratings"], new["first_users"] = old["recent"], np.arange(old["recent"].shape[1])
    return new


def _mark_counted(entries: Records, line: float) -> None:
    """Format 1 counted every pair that had ever had a positive event."""
    codes, values = entries["code"], entries["value"]
    favoured = np.where(codes & RATED, (values >= 0) & (values > line), values > 0)
    codes[:] = codes & ~COUNTED | (favoured & (codes & PRESENT != 0)) * COUNTED


def _item_flags(old: Records, described: list[int]) -> item_flags.ItemFlags:
    """Format 1 had one field for the creation and the first event, so it counts as the first."""
    records = _converted(old, item_flags.ITEM)
    records["first_at"], records["dated"] = old["born_at"], 1
    records["described"][described] = 1
    empty = item_flags.create(None)
    announced = np.flatnonzero(old["announced_at"])
    newest = announced[np.argsort(-old["announced_at"][announced])[: len(empty.newcomers)]]
    empty.newcomers["item"][: len(newest)] = newest
    empty.newcomers["since"][: len(newest)] = old["announced_at"][newest]
    empty.newcomer_count[0], empty.any_closing[0] = len(newest), old["closes_at"].any()
    return empty._replace(
        item_records=records,
        item_sources=arrays.zeros((len(old), 0), empty.item_sources.dtype),
        item_embeddings=arrays.zeros((len(old), 0), np.float32),
    )
