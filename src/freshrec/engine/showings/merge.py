"""One person's records, from those of a visitor and of the account that they signed in to."""

import numpy as np

from freshrec.arrays import Records
from freshrec.engine.showings.count import CROSSED, ITEM, LISTS, MOST_ITEMS, TALLY, VARIANTS


def tallies(both: Records, owner: int) -> Records:
    """In each experiment, everything counts for the variant that was shown first."""
    rows = sorted(both.tolist())
    arms = {arm // VARIANTS: arm for *_, arm, kind in reversed(rows) if kind == LISTS}
    merged: dict[tuple[int, int], tuple[float, int, int]] = {}
    for since, _, events, on_shown, arm, kind in rows:
        first = arms[arm // VARIANTS]
        adds = [(kind, on_shown)] + [(CROSSED, 0)] * (kind == LISTS and arm != first)
        for each, shown in adds:
            before = merged.get((first, each), (since, 0, 0))
            merged[first, each] = before[0], before[1] + events, before[2] + shown
    records = [(since, owner, *counts, *key) for key, (since, *counts) in merged.items()]
    return np.array(records, TALLY)


def items(
    visitor: Records, account: Records, own_tallies: Records, merged: Records, lapsed: float
) -> Records:
    """`own_tallies` are the account's from before. Showings up to `lapsed` no longer count."""
    arms = {arm // VARIANTS: arm for arm in merged["arm"].tolist()}
    entered = own_tallies[own_tallies["kind"] == LISTS]
    lists = {arm // VARIANTS: count for count, arm in entered[["events", "arm"]].tolist()}
    visitor = visitor.copy()
    shifts = [lists.get(arm // VARIANTS, 0) for arm in visitor["arm"].tolist()]
    visitor["list"] += np.array(shifts, np.int64).astype(np.uint16)
    both = np.concatenate((account, visitor))
    both["ignored"][both["counted"] <= lapsed] = 0
    both = both[(both["arm"] > 0) | (both["ignored"] > 0)]
    last: dict[tuple[int, int], tuple[int, int, bool]] = {}
    against: dict[int, tuple[int, int]] = {}  # by mark: `counted` and `ignored`
    in_order = both[both["time"].argsort(kind="stable")].tolist()
    for mark, time, counted, number, arm, ignored, taken in in_order:
        key = mark, arms.get(arm // VARIANTS, 0)
        last.pop(key, None)
        last[key] = time, number, taken
        if ignored:
            before = against.get(mark, (0, 0))
            against[mark] = max(before[0], counted), min(before[1] + ignored, 255)
    newest_first = []
    for (mark, arm), (time, number, taken) in reversed(last.items()):
        counted, ignored = against.pop(mark, (0, 0))
        newest_first.append((mark, time, counted, number, arm, ignored, taken))
    return np.array(newest_first[:MOST_ITEMS][::-1], ITEM)
