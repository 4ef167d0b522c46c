"""A model's histories, vectors and catalogue, read out for `freshrec dump`."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from freshrec.arrays import Floats, Rows
from freshrec.engine import item_updates
from freshrec.engine.engine import Engine
from freshrec.engine.query.api import Queries
from freshrec.events.batch import Batch, ItemUpdate
from freshrec.ranking.attributes import GROUP

_USERS_A_BATCH = 1024


def histories(engine: Engine) -> Iterator[Batch]:
    """An interaction for each user and item, each user's in the order in which they first came."""
    item_ids, state = engine.catalogue.ids, engine.learned
    for rows in _user_rows(engine):
        users = rows[::-1].copy()
        past, ends = Queries(state).pasts(users)
        past, owners = past[::-1], np.repeat(users, np.diff(ends, prepend=0))[::-1]
        distinct, places = np.unique(past["value"], return_inverse=True)
        values = distinct.astype(str).astype(np.float64)[places]  # 4.1, not float32's 4.0999999
        yield Batch(
            engine.users.ids.at(owners),
            [item_ids[row] for row in past["item"].tolist()],
            np.where(past["rated"], values, np.nan),
            np.where(past["rated"], 1.0, values),
            past["time"].copy(),
            np.zeros(len(past), np.uint64),
        )


def vectors(engine: Engine) -> dict[str, tuple[list[str], Floats]]:
    """By name, some ids and a matrix with a row for each."""
    state, rank, items = engine.learned, engine.settings.rank, engine.catalogue.ids
    ids: list[str] = []
    factors, tastes = [], []
    for rows in chain([np.empty(0, np.int32)], _user_rows(engine)):
        with state.awake(rows) as users:
            factors.append(state.model.factors.user_factors[users, :rank])
            tastes.append(state.model.signals.taste.factors.user_vectors[users])
        ids += engine.users.ids.at(rows)
    return {
        "user_factors": (ids, np.concatenate(factors)),
        "item_factors": (items, state.model.factors.item_factors[: len(items), :rank]),
        "user_taste": (ids, np.concatenate(tastes)),
        "item_taste": (items, state.model.signals.taste.factors.item_vectors[: len(items)]),
    }


def _user_rows(engine: Engine) -> Iterator[Rows]:
    """The rows that are in use, some at a time."""
    rows = np.flatnonzero(engine.users.ids.in_use()).astype(np.int32)
    return (rows[start : start + _USERS_A_BATCH] for start in range(0, len(rows), _USERS_A_BATCH))


def catalogue(engine: Engine) -> Iterator[tuple[str, ItemUpdate]]:
    """Every item, with the fields that are set."""
    items, records = engine.catalogue, engine.learned.model.item_flags.item_records
    for row, item_id in enumerate(items.ids):
        record, attrs = records[row], items.attributes_of(row)
        group = attrs.pop(GROUP, None)
        update = ItemUpdate(
            title=items.titles.get(row),
            tags=items.tags.get(row),
            hidden=bool(record["closes_at"] < 0) or None,
            expires_at=float(record["expires_at"]) or None,
            created_at=float(record["created_at"] or record["born_at"]) or None,
            embedding=item_updates.embedding_of(engine.learned, row) or None,
            group=None if group is None else str(group),
            attrs=dict(attrs) or None,
        )
        yield item_id, update
