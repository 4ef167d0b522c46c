"""Whether a real worker and its Redis stay level while users and items come and go."""

import time

import numpy as np
import orjson

from benchmarks import table
from benchmarks.deployment import PATIENCE_SECONDS, READY, Deployment
from benchmarks.fixtures import ALL_CORES, Bench
from deploy.local.process import wait_until
from freshrec.events.batch import Batch
from freshrec.synthetic import draws
from freshrec.synthetic.draws import DAY

_USERS_A_DAY, _ITEMS_A_DAY = 10_000, 1000
_KEPT_DAYS, _TURNOVERS = 3, 10
_DAYS = _KEPT_DAYS * (
    2 + _TURNOVERS
)  # the first turnover fills the model, and the next is the level
_FORGETS_AT_ONCE = 1000
_REFRESH_SECONDS = 30  # which bounds the wait for each day's lists


def run(bench: Bench) -> None:
    users, items = (max(round(each * bench.scale), 100) for each in (_USERS_A_DAY, _ITEMS_A_DAY))
    table.note(
        f"{users:,} new users a day of event time have one visit each, and go after {_KEPT_DAYS} "
        f"days. With the ttls, so do {items:,} items a day. Memory is read each day, once all "
        f"is written. The level is the mean of the second {_KEPT_DAYS} days, and {_TURNOVERS} such "
        "turnovers follow. The worker's is its resident memory without mapped files."
    )
    ttls = "--user-ttl", f"{_KEPT_DAYS}d", "--item-ttl", f"{_KEPT_DAYS}d"
    for name, options in ("both ttls", ttls), ("forget", ()):
        sizes = _sizes(bench, users, items, options)
        for work, values in zip(("Worker memory", "Redis memory"), sizes.T, strict=True):
            level, later = values[_KEPT_DAYS : 2 * _KEPT_DAYS].mean(), values[2 * _KEPT_DAYS :]
            ratio = later.max() / level
            figures = f"{later.min() / 1e6:.1f} to {later.max() / 1e6:.1f} MB"
            beside = f"level: {level / 1e6:.1f} MB"
            table.result(f"{work}, with {name}", figures, beside, ratio, table.at_most(ratio, 1.2))


def _sizes(bench: Bench, users: int, items: int, options: tuple[str, ...]) -> np.ndarray:
    rng, start, sizes, sent = np.random.default_rng(0), time.time() - _DAYS * DAY, [], 0
    with Deployment(bench) as deployment:
        worker = deployment.worker(ALL_CORES, "--refresh-period", _REFRESH_SECONDS, *options)
        worker.until(READY)
        for day in range(_DAYS):
            first_item = day * items if options else 0
            batch = _day(rng, day * users, users, first_item, items, start + day * DAY)
            deployment.produce([batch])
            sent += len(batch)
            if not options and day >= _KEPT_DAYS:
                _forget(deployment, (day - _KEPT_DAYS) * users, users)
            _wait_for_rest(deployment, sent)
            used = deployment.redis.call("INFO", "memory")["used_memory"]
            sizes.append((worker.own_memory(), used))
    return np.array(sizes)


def _day(
    rng: np.random.Generator, first_user: int, users: int, first_item: int, items: int, start: float
) -> Batch:
    visit, times = draws.spread_visits(rng, rng.integers(1, 4, users), start, start + DAY)
    chosen = first_item + draws.zipf_ranks(rng, len(visit), items)
    user_ids = np.array([f"u{n:07}" for n in (first_user + visit).tolist()], object)
    return draws.interactions(user_ids, np.array([f"i{n:05}" for n in chosen], object), times)


def _forget(deployment: Deployment, first: int, count: int) -> None:
    ids = [f"u{n:07}" for n in range(first, first + count)]
    messages = [(each, orjson.dumps({"op": "forget", "user": each})) for each in ids]
    for start in range(0, count, _FORGETS_AT_ONCE):
        deployment.log.append(messages[start : start + _FORGETS_AT_ONCE])


def _wait_for_rest(deployment: Deployment, events: int) -> None:
    sent_at = time.time()

    def rests() -> bool:
        beat = max(deployment.store.heartbeats(), key=lambda beat: beat.wall_time)
        learned = beat.wall_time > sent_at + 0.5 and beat.health["events"] >= events
        return learned and beat.health["settled"]

    wait_until(rests, "the worker to write everything", PATIENCE_SECONDS)
