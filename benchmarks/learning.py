"""`Recommender.learn` with text ids, beside Vowpal Wabbit and River."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks import peers, table
from benchmarks.fixtures import LOGS, Bench, cpu_seconds, learning_rate, read_log
from freshrec import Recommender, synthetic
from freshrec.events.batch import Batch

_RIVER_SHARE = 0.3  # of a generated stream
_REPEATS = 3


def run(bench: Bench) -> None:
    table.note(
        "Events per CPU second on one core, in batches of up to 100,000. Vowpal Wabbit reads a "
        f"prepared text file. On the generated stream River learns the first {_RIVER_SHARE:.0%} "
        f"and is timed on the later half of that. On a log, the best of {_REPEATS} turns counts. "
        "The peers and the rating model alone take a purchase as a rating of 1."
    )
    for _ in bench.logs("large"):
        batches = bench.stream(bench.large)
        river, count = _river(), round(len(batches) * _RIVER_SHARE)
        learning_rate(river, batches[: count // 2])
        _report(
            str(bench.large),
            bench.model(bench.large).events_per_second,
            learning_rate(river, batches[count // 2 : count]),
            learning_rate(Recommender(ratings_only=True).learn, batches),
            _wabbit(bench, batches)(),
        )
    for name in bench.logs(*LOGS) if bench.data else ():
        batches = list(synthetic.pieces(read_log(bench.data, name, bench.scale)[0], 100_000))
        labelled = [replace(each, ratings=np.nan_to_num(each.ratings, nan=1)) for each in batches]
        wabbit = _wabbit(bench, labelled)
        turns = [
            (
                learning_rate(Recommender().learn, batches),
                learning_rate(_river(), labelled),
                learning_rate(Recommender(ratings_only=True).learn, labelled),
                wabbit(),
            )
            for _ in range(_REPEATS)
        ]
        _report(name, *map(max, zip(*turns, strict=True)))


def _river() -> Callable[..., None]:
    learn_one = peers.river_model().learn_one

    def learn(users, items, ratings, _times) -> None:
        for user, item, rating in zip(users, items, ratings.tolist(), strict=True):
            learn_one(user, item, rating)

    return learn


def _wabbit(bench: Bench, batches: list[Batch]) -> Callable[[], float]:
    wabbit = peers.Wabbit(bench.folder() / "events.vw", batches)
    return lambda: wabbit.events / cpu_seconds(wabbit.learn)


def _report(stream: str, everything: float, river: float, ratings: float, wabbit: float) -> None:
    for work, ours, peer, theirs, bound in (
        ("The rating model alone", ratings, "Vowpal Wabbit", wabbit, 4),
        ("Everything", everything, "River", river, 2),
        ("Everything", everything, "Vowpal Wabbit", wabbit, 2),
    ):
        ratio = ours / theirs
        beside, target = f"{peer}: {table.rate(theirs)}", table.at_least(ratio, bound)
        table.result(f"{work}; {stream}", table.rate(ours), beside, ratio, target)
