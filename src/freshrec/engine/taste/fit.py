"""Fit the taste factors to a copy of the histories, by alternating least squares."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Records, Rows
from freshrec.engine.jit.decorators import kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.signals import taste
from freshrec.engine.signals.taste import Factors
from freshrec.engine.state import arrays
from freshrec.engine.state import history as histories
from freshrec.engine.taste import solve
from freshrec.engine.taste.solve import DIAGONAL, RANK

_NEXT_PAIRS = 8  # of the next row, which are fetched meanwhile


class Side(NamedTuple):
    """Each user's pairs, or each item's."""

    ends: Longs
    pairs: Records  # PAIR


Update = Callable[[Floats, Floats, Side, Floats, Floats], None]


def copy_pairs(model: Model, users: Flags, skipped: Longs) -> tuple[Side, Side]:
    """The pairs of these users, by user and by item, but for those at the `skipped` places."""
    skipped = np.append(np.unique(skipped), -1)
    ends = [np.zeros(count, np.int64) for count in (len(users), model.clock[0]["items"])]
    by_user, by_item = (Side(each, np.empty(0, solve.PAIR)) for each in ends)
    _copy(model, users, skipped, by_user, by_item)
    by_user, by_item = (
        Side(each.cumsum() - each, np.empty(each.sum(), solve.PAIR)) for each in ends
    )
    _copy(model, users, skipped, by_user, by_item)
    return by_user, by_item


@of_fixed_types
@kernel
def _copy(model: Model, users: Flags, skipped: Longs, by_user: Side, by_item: Side) -> None:
    """Advance `ends` past each pair, and write it there unless the sides have no room."""
    history, passed = model.history, 0
    for place in range(histories.places_in_use(history)):
        entry, user = history.entries[place], histories.user_of(history, place)
        if place == skipped[passed]:
            passed += 1
        elif histories.has(entry, histories.PRESENT) and users[user]:
            item = histories.item_of(entry)
            if len(by_user.pairs):
                ours, theirs = by_user.pairs[by_user.ends[user]], by_item.pairs[by_item.ends[item]]
                ours["row"], theirs["row"] = item, user
                confidence = taste.confidence_of(entry, model.signals.taste.weighting)
                ours["confidence"] = theirs["confidence"] = confidence
            by_user.ends[user] += 1
            by_item.ends[item] += 1


@kernel
def improve(gram: Floats, others: Floats, side: Side, rows: Floats, work: Floats) -> None:
    """An `Update` for rows that are nearly right. One without pairs stays as it is."""
    for row in range(len(rows)):
        start = side.ends[row - 1] if row else 0
        for pair in side.pairs[side.ends[row] : side.ends[row] + _NEXT_PAIRS]:
            solve.prefetch_vector(others, pair["row"])
        if start < side.ends[row]:
            solve.improve(gram, others, side.pairs[start : side.ends[row]], 2, rows, row, work)


def alternate(
    factors: Factors,
    sides: tuple[Side, Side],
    item_users: Rows,
    epochs: Sequence[Update],
    stop: Flags,
) -> None:
    """Fit in place, and leave both Gram matrices equal and diagonal.

    `item_users` counts the users that each item's factors have learned from, and the cost does not
    grow with items that have none. An item moves only by the share of them that is among the pairs,
    so it keeps what it has learned from users who are idle, expired or in another shard.
    """
    by_user, by_item = sides
    users, items = (
        factors.user_vectors[: len(by_user.ends)],
        factors.item_vectors[: len(item_users)],
    )
    penalty = penalty_for(len(by_user.pairs))
    counts = np.diff(by_item.ends, prepend=0)
    fitted, known = _rows(np.diff(by_user.ends, prepend=0) > 0), _rows(item_users + counts > 0)
    work = arrays.zeros((solve.WORK_ROWS, RANK), np.float32)
    items[known] = _revived(items[known], counts[known], penalty)
    partial = np.flatnonzero((counts > 0) & (counts < item_users))
    before, shares = items[partial], (counts[partial] / item_users[partial])[:, None]
    for update in epochs:
        if stop[0]:
            return
        update(_gram(items[known], penalty), items, by_user, users, work)
        update(_gram(users[fitted], penalty), users, by_item, items, work)
        items[partial] = before + shares.astype(np.float32) * (items[partial] - before)
        # In this basis the factors hardly depend on each other, so the next epoch gains more.
        for_users, for_items, spectrum = _balancing(users[fitted], items[known])
        for start in range(0, len(users), 65_536):
            part = users[start : start + 65_536]
            np.add(part @ for_users, np.float32(0), out=part)  # which turns -0 into 0
        items[known], before = items[known] @ for_items, before @ for_items
    spectrum += penalty
    factors.gram[:RANK], factors.gram[DIAGONAL] = np.diag(spectrum), spectrum
    for side, others, load in (
        (by_user, items, factors.loads[0]),
        (by_item, users, factors.loads[1]),
    ):
        sample = side.pairs[:: len(side.pairs) // 2000 + 1]
        load[:] = np.abs(sample["confidence"]) @ others[sample["row"]] ** 2 / max(len(sample), 1)
    factors.loads[taste.ONE_USER, 0] = 3 * (factors.loads[1] / spectrum**2).sum()


def penalty_for(pairs: int) -> float:
    """λ, which is less for fewer than 22,500 pairs."""
    return min(10.0, math.sqrt(pairs + 1) / 15)


def _gram(rows: Floats, penalty: float) -> Floats:
    gram = rows.T @ rows + np.float32(penalty) * np.eye(RANK, dtype=np.float32)
    return np.vstack((gram, gram.diagonal()))


def _rows(flags: Flags) -> slice | Flags:
    """An index that takes at least the flagged rows, and makes no copy if those are most."""
    return slice(None) if flags.mean() > 0.9 else flags


def _revived(items: Floats, counts: Longs, penalty: float) -> Floats:
    """A factor that the penalty has shrunk to nothing would never grow again, so lift it."""
    squares = np.einsum("ij,ij->j", items, items)
    weak = np.flatnonzero(squares < penalty / 4)
    if len(weak) and counts.any():
        noise = np.random.RandomState(len(items)).standard_normal((len(items), len(weak)))
        noise *= np.sqrt(counts / counts.sum() * penalty / 40)[:, None]
        items[:, weak] = items[:, weak] * np.sqrt(penalty / 4 / (squares[weak] + 1e-20)) + noise
    return items


def _balancing(users: Floats, items: Floats) -> tuple[Floats, Floats, Doubles]:
    """Changes of basis for P and Q that keep P Qᵀ and make PᵀP = QᵀQ = diag(S), and S."""
    roots, inverses = [], []
    for rows in users, items:
        values, basis = np.linalg.eigh((rows.T @ rows).astype(np.float64))
        values = np.sqrt(np.maximum(values, 1e-6 * max(values[-1], 1e-6)))
        roots.append(basis * values)
        inverses.append(basis / values)
    left, spectrum, right = np.linalg.svd(roots[0].T @ roots[1])
    for_users, for_items = (
        (each * np.sqrt(spectrum)).astype(np.float32)
        for each in (inverses[0] @ left, inverses[1] @ right.T)
    )
    return for_users, for_items, spectrum
