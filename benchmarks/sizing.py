"""Memory and pauses of a worker and its Redis with a million users, beside a sizing formula."""

import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import redis

from benchmarks import table
from benchmarks.deployment import LOADED, READY, SAVED, Deployment, Service
from benchmarks.fixtures import ALL_CORES, Bench, Size, user_sample
from benchmarks.traffic import RATE, Traffic
from freshrec.engine.engine import Engine
from freshrec.engine.state import arrays, history
from freshrec.ranking.records import PAST
from freshrec.settings.model import ModelSettings


class Formula(NamedTuple):
    """Bytes, with the default settings and ids of up to eight characters."""

    base: float
    user: float
    item: float
    event: float  # strictly, a distinct pair of a user and an item

    def __call__(self, size: Size) -> float:
        return self.base + float(np.dot(self[1:], size))

    def __str__(self) -> str:
        terms = f"{self.user:,.0f} B a user + {self.item:,.0f} B an item"
        return f"{table.size(self.base)} + {terms} + {self.event:.0f} B an event"


# The Redis coefficients: what each key takes, with its name and Redis's own overhead. The section
# prints the measured values beside these, so update them from there when a stored format changes.
USER_KEY_BYTES = {"recs": 900, "similar_users": 500, "profile": 2270, "history": 0}
ITEM_KEY_BYTES = {"similar": 1400, "item": 2650}
EVENT_BYTES = {"history": PAST.itemsize - 6, "profile": 9}  # the last 16 entries are in the profile
ITEM_DATA_BYTES = 300  # an item's part of the catalogue, the shared scores and the factors
EMPTY_REDIS_BYTES = 2e6

# The worker's, beyond the engine's arrays, whose rows are read from their layouts.
EMPTY_WORKER_BYTES = 210e6  # Python, numba and the kernels, as PSS beside another such process
ID_BYTES = 24  # in an `IdTable`
NAME_BYTES = 64 + 32 + 8 + 40  # an item's string, its row number, and their places in the catalogue
MARK_BYTES = 18  # the publisher's notes on a row
INDEX_BYTES = 6  # for an entry of history

_FULL = Size(1_000_000, 100_000, 20_000_000)
_SMALLER = 0.04, 0.12
_LIMIT_BYTES = 3e9
_SNAPSHOT_PERIOD = 10


def redis_formula() -> Formula:
    user, item, event = (
        sum(each.values()) for each in (USER_KEY_BYTES, ITEM_KEY_BYTES, EVENT_BYTES)
    )
    return Formula(EMPTY_REDIS_BYTES, user, item + ITEM_DATA_BYTES, event)


def worker_formula() -> Formula:
    state, rows = Engine(ModelSettings()).learned, defaultdict(int)
    for part in state.model, state.scratch:
        for name, array in arrays.named_arrays(part, *[1] * len(arrays.KINDS)).items():
            rows[name.rpartition(".")[2].partition("_")[0]] += array.nbytes
    entry = (
        rows["entry"] + history.ENTRY.itemsize + state.model.history.links.itemsize / history.CHUNK
    )
    unfilled = entry * (history.CHUNK - 1) / 2  # of a user's last chunk
    user, item = (rows[kind] + ID_BYTES + MARK_BYTES for kind in ("user", "item"))
    user, item = user + rows["row"] + unfilled, item + NAME_BYTES
    return Formula(EMPTY_WORKER_BYTES, user, item, entry + INDEX_BYTES)


def run(bench: Bench) -> None:
    table.note(f"A worker: {worker_formula()}.\n\nRedis: {redis_formula()}.")
    table.note(
        "The worker starts from a snapshot and may use every core. Its memory is the PSS of it "
        "and its forked child; Redis's is `used_memory`. Peaks are sampled ten times a second "
        f"while {table.rate(RATE)} arrive, with `snapshot_period={_SNAPSHOT_PERIOD}`."
    )
    for share in *_SMALLER, 1:
        size = _FULL.times(bench.scale * share)
        table.note(f"### {size}")
        with Deployment(bench) as deployment:
            deployment.hand_over(size)
            worker = deployment.worker(ALL_CORES, "--snapshot-period", _SNAPSHOT_PERIOD)
            loaded, ready = worker.until(LOADED), worker.until(READY)
            table.result("A restart, until the snapshot is loaded", table.duration(loaded))
            table.result("From then until every list is written", table.duration(ready - loaded))
            seen = size._replace(items=bench.model(size).items)
            stored = deployment.redis.call("INFO", "memory")
            _compare("Worker memory", worker.memory()[0], worker_formula()(seen))
            _compare("Redis memory", stored["used_memory"], redis_formula()(seen))
            table.result("Redis, resident", table.size(stored["used_memory_rss"]))
            keys = _key_sizes(deployment, size)
            if share == 1:
                _peaks(deployment, worker, Traffic(bench, size, scattered=False))
        for kind, (measured, predicted) in keys.items():
            table.row({"Key": kind, "Bytes": f"{measured:,.0f}", "Formula": f"{predicted:,.0f}"})


def _compare(work: str, measured: float, predicted: float) -> None:
    met = abs(predicted / measured - 1) <= 0.2 and measured <= _LIMIT_BYTES
    beside, target = f"formula: {table.size(predicted)}", table.Target("3 GB; within 20%", met)
    table.result(work, table.size(measured), beside, measured / predicted, target)


def _key_sizes(deployment: Deployment, size: Size) -> dict[str, tuple[float, float]]:
    """For each kind of key, the mean of a sample and what the formula takes it to be."""
    users = user_sample(size, 5000)
    items = [f"i{n}" for n in range(0, size.items, 1 + size.items // 5000)]
    found = {}
    with redis.Redis.from_url(deployment.redis.url) as client:
        for kind, fixed in (USER_KEY_BYTES | ITEM_KEY_BYTES).items():
            pipeline = client.pipeline(transaction=False)
            for each in users if kind in USER_KEY_BYTES else items:
                pipeline.memory_usage(getattr(deployment.store.keys, kind) + each.encode())
            growing = EVENT_BYTES.get(kind, 0) * size.events / size.users
            found[kind] = np.mean([size or 0 for size in pipeline.execute()]), fixed + growing
    return found


def _peaks(deployment: Deployment, worker: Service, load: Traffic) -> None:
    peaks: dict[tuple[bool, bool], int] = defaultdict(int)  # by (retraining, saving)
    pauses = set()

    def sample(retraining: bool) -> dict:
        memory, saving = worker.memory()
        peaks[retraining, saving] = max(peaks[retraining, saving], memory)
        time.sleep(0.1)
        pauses.add((health := deployment.health())["snapshot_pause"])
        return health

    with load.flowing(deployment) as sent:
        while not worker.has_said(SAVED):
            sample(False)
        deployment.order_retrain()
        while not (verdict := sample(True)["last_retrain"]):
            pass
    for work, state in (
        ("under traffic", (False, False)),
        ("during a snapshot", (False, True)),
        ("during a retrain", (True, False)),
        ("during both", (True, True)),
    ):
        if peak := peaks[state]:
            target = table.Target("3 GB", peak <= _LIMIT_BYTES)
            table.result(f"Peak worker memory {work}", table.size(peak), target=target)
        else:
            table.result(f"Peak worker memory {work}", "too brief to be sampled")
    table.result("The longest snapshot pause", table.duration(max(pauses)))
    table.result("A snapshot", table.size(deployment.health()["snapshot_bytes"]))
    table.result("The retrain", f"{table.duration(verdict['seconds'])}, {verdict['outcome']}")
    table.result("Event to list meanwhile", str(sent))
