"""Clicks of simulated users who tire of what they ignore, with `shown` events and without."""

import numpy as np

from benchmarks import table
from freshrec import Recommender, synthetic

_ITEMS, _GENRES, _K = 1000, 10, 10
_VISITS_A_DAY = 2
_RECOVERY = 0.95  # the share of a user's weariness of an item that is left after a visit


def clicks(tiring: float, *, shown: bool, users: int = 500, days: int = 20, **settings) -> int:
    """Each showing without a click multiplies the chance of one by `tiring`, for a while."""
    draw, recommender = np.random.default_rng(0), Recommender(**settings)
    fits = draw.integers(_GENRES, size=(users, 1)) == np.arange(_ITEMS) % _GENRES
    appeal = np.minimum(draw.lognormal(-4.8, 0.8, _ITEMS) * np.where(fits, 8, 1), 0.5)
    ids, weariness, total = [f"u{user}" for user in range(users)], np.zeros(appeal.shape), 0

    def take(taken: np.ndarray, time: float) -> None:
        rows, items = np.nonzero(taken)
        order = draw.permutation(len(rows))
        recommender.learn(
            [ids[row] for row in rows[order]], items[order], None, time, types="click"
        )
        appeal[taken] = 0

    take(draw.random(appeal.shape) < appeal * 0.8, synthetic.END)
    for visit in range(1, days * _VISITS_A_DAY + 1):
        time = synthetic.END + visit * 86_400 / _VISITS_A_DAY
        lists = [[item for item, _ in each] for each in recommender.recommend_many(ids, _K)]
        if shown:
            events = zip(ids, lists, strict=True)
            recommender.send(
                *({"op": "shown", "user": u, "items": i, "ts": time} for u, i in events)
            )
        seen = np.zeros(appeal.shape, np.bool_)
        np.put_along_axis(seen, np.array(lists, np.int64), True, axis=1)
        taken = seen & (draw.random(appeal.shape) < appeal * tiring**weariness)
        weariness = weariness * _RECOVERY + seen
        total += int(taken.sum())
        take(taken, time + 1)
    return total


def run(_: object) -> None:
    table.note(
        f"500 users see a list of {_K} twice a day for 20 days, out of {_ITEMS:,} items. Each "
        "likes one genre in ten eight times as much as the rest, and clicks an item at most once."
    )
    for tiring in 0.7, 0.9, 1:
        without, given = clicks(tiring, shown=False), clicks(tiring, shown=True)
        work = f"Each ignored showing leaves {tiring:.0%} of the chance of a click"
        target = table.Target("more", given > without) if tiring < 1 else None
        table.result(work, f"{given:,} clicks", f"no `shown`: {without:,}", given / without, target)
