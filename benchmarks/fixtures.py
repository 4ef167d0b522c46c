"""What the sections share: cores, streams, learned models and one broker."""

import gc
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np

from deploy.local import Kafka
from freshrec import Recommender, files, synthetic
from freshrec.engine.engine import Engine
from freshrec.evaluation.replay import evaluate
from freshrec.events.batch import Batch
from freshrec.settings.model import ModelSettings

ALL_CORES = sorted(os.sched_getaffinity(0))
MEASURED_CORE = ALL_CORES[:1]  # for freshrec and for its peer, in turn
OTHER_CORES = ALL_CORES[1:] or ALL_CORES  # for servers and load

LOGS = {  # the events and the catalogue, under --data
    "ml-latest-small": ("ml-latest-small/ratings.csv", "ml-latest-small/movies.csv"),
    "MovieTweetings": ("movietweetings/ratings.dat", "movietweetings/movies.dat"),
    "Online Retail": ("online-retail/purchases.csv.gz", "online-retail/products.csv"),
}


class Size(NamedTuple):
    users: int
    items: int
    events: int

    def __str__(self) -> str:
        return f"{self.users:,} users, {self.items:,} items, {self.events:,} events"

    def times(self, factor: float) -> "Size":
        return Size(*(max(round(count * factor), 50) for count in self))


class Model(NamedTuple):
    """A `Recommender` that has learned a generated stream with the default settings."""

    path: Path
    events_per_second: float
    items: int  # that the stream has reached


class Bench(ExitStack):
    def __init__(self, options: Namespace) -> None:
        super().__init__()
        self.scale = scale = options.scale
        self.data = options.data and options.data.resolve()
        self.settings, self.against = dict(options.set), options.against
        self.catalogues = {"no": [False], "yes": [True], "both": [False, True]}[options.catalogue]
        self._log = options.log.lower()
        self.small = Size(2_000, 2_000, 100_000).times(min(10 * scale, 1))
        self.large = Size(100_000, 20_000, 5_000_000).times(scale)
        self._root = self.enter_context(TemporaryDirectory(prefix="freshrec-bench-"))
        self._models: dict[Size, Model] = {}

    def logs(self, *names: str) -> list[str]:
        """Those of `names` that --log leaves."""
        return [name for name in names if self._log in name.lower()]

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self._root))

    def seconds(self, full: float) -> float:
        """How long to keep up a load."""
        return max(full * min(self.scale, 1), min(full, 2))

    @cached_property
    def kafka(self) -> str:
        with on(OTHER_CORES):
            broker = Kafka(self.folder(), benchmark=True).start()
        self.callback(broker.kill)
        return broker.address

    def stream(self, size: Size) -> Iterable[Batch]:
        return self._large_stream if size == self.large else _generated(size)

    @cached_property
    def _large_stream(self) -> list[Batch]:
        batches = list(_generated(self.large))
        gc.freeze()  # so that no one's collections pay for it
        return batches

    def csv(self, size: Size) -> Path:
        with (path := self.folder() / "events.csv").open("w") as file:
            file.write("user,item,rating,ts\n")
            for batch in self.stream(size):
                columns = batch.users, batch.items, batch.ratings.tolist(), batch.times.tolist()
                file.writelines(map("{},{},{},{}\n".format, *columns))
        return path

    def model(self, size: Size) -> Model:
        if size not in self._models:
            recommender, items = Recommender(), set()

            def noted(batch: Batch) -> Batch:
                items.update(batch.items)
                return batch

            rate = learning_rate(recommender.learn, map(noted, self.stream(size)))
            recommender.save(path := self.folder() / "model")
            self._models[size] = Model(path, rate, len(items))
        return self._models[size]


def _generated(size: Size) -> Iterator[Batch]:
    return synthetic.skewed_pieces(*size, size=min(size.events // 20, 100_000))


def read_log(
    data: Path, name: str, scale: float = 1, *, catalogue: bool = False
) -> tuple[Batch, int]:
    """The first `scale` of one of `LOGS` in time order, and how many interactions that is."""
    events, items = LOGS[name]
    with files.read([data / events], items=data / items if catalogue else None) as log:
        batch, total = Batch.join(list(log.batches())), log.summary.events
    kept = round(total * min(scale, 1))
    return batch[: len(batch) - total + kept], kept


@contextmanager
def on(cores: list[int]) -> Iterator[None]:
    """Hold this thread to `cores`, and with it the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    """Of all threads, on the measured core."""
    with on(MEASURED_CORE):
        began = time.process_time()
        work(*arguments)
        return time.process_time() - began


def learning_rate(learn: Callable[..., object], batches: Iterable[Batch]) -> float:
    """Events per CPU second. Each id is a new string, as from a parser, with no hash known."""
    events = seconds = 0
    for batch in batches:
        users, items = ("\n".join(ids).split("\n") for ids in (batch.users, batch.items))
        seconds += cpu_seconds(learn, users, items, batch.ratings, batch.times)
        events += len(batch)
    return events / seconds


def compile_kernels() -> float:
    """Run each kernel once, which also fills the cache for workers. Returns the seconds."""
    began, batch = time.monotonic(), synthetic.skewed(200, 200, 10_000)
    Engine.warm_up(ModelSettings())
    evaluate([batch[:500]], 500, ModelSettings())
    recommender = Recommender()
    recommender.learn(batch.users, batch.items, batch.ratings, batch.times)
    recommender.recommend_many(batch.users[:10])
    recommender.retrain()
    return time.monotonic() - began


def user_sample(size: Size, count: int) -> list[str]:
    """Different users, at random."""
    return [f"u{n}" for n in np.random.default_rng(0).permutation(size.users)[:count]]
