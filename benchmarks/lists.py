"""Lists from `recommend_many`, beside implicit's top-k."""

import numpy as np

from benchmarks import peers, table
from benchmarks.fixtures import Bench, Size, cpu_seconds, user_sample
from freshrec import Recommender

_TURNS, _USERS_A_TURN = 5, 2000

_METHOD = (
    f"Lists of 10 per CPU second on one core: the median of {_TURNS} turns, each one call for up "
    f"to {_USERS_A_TURN:,} random users who were not asked before. implicit multiplies factors of "
    f"rank {peers.RANK} for as many items as freshrec has seen, and is spared leaving out a "
    "user's own items."
)


def run(bench: Bench) -> None:
    table.note(_METHOD)
    _compare(bench, bench.large, "taste", 2)
    _compare(bench, bench.large, "blend", 1, aim=2)
    _compare(bench, bench.large._replace(items=10 * bench.large.items), "blend", 10, aim=20)


def _compare(bench: Bench, size: Size, method: str, bound: float, aim: float | None = None) -> None:
    model, users = bench.model(size), user_sample(size, _TURNS * _USERS_A_TURN)
    recommender, als, rng = (
        Recommender.load(model.path),
        peers.als_model(),
        np.random.default_rng(0),
    )
    als.user_factors = rng.standard_normal((size.users, peers.RANK), np.float32)
    als.item_factors = rng.standard_normal((model.items, peers.RANK), np.float32)

    def top_k(rows: np.ndarray) -> None:
        als.recommend(rows, None, 10, filter_already_liked_items=False)

    turns = []
    for asked in (users[turn::_TURNS] for turn in range(_TURNS)):
        rows = np.array([int(user[1:]) for user in asked])
        seconds = (
            cpu_seconds(recommender.recommend_many, asked, 10, method),
            cpu_seconds(top_k, rows),
        )
        turns.append(len(asked) / np.array(seconds))
    if any(len(listed) != 10 for listed in recommender.recommend_many(users[:100], 10, method)):
        raise RuntimeError("a list is not full")
    ours, theirs = np.median(turns, axis=0)
    table.result(
        f"Lists by `{method}`; {size} ({model.items:,} items seen)",
        table.rate(ours),
        f"implicit: {table.rate(theirs)}",
        ours / theirs,
        table.at_least(ours / theirs, bound, aim=aim),
    )
