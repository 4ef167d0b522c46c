"""The lists and the user memory of four shards, beside one worker. Also what idle users lose."""

from unittest.mock import patch

import numpy as np

from benchmarks import public_logs, table
from benchmarks.fixtures import LOGS, Bench, Size
from freshrec import synthetic
from freshrec.engine import tidying
from freshrec.engine.engine import Engine
from freshrec.engine.state import arrays
from freshrec.evaluation import holdout
from freshrec.events.batch import Batch
from freshrec.recommender import at_event_time
from freshrec.settings.model import ModelSettings
from freshrec.shard import WHOLE, Shard

_SHARDS = [Shard(4, index) for index in range(4)]
_HIT_RATE, _MEMORY = 0.97, 0.35
_MOST_JUDGED = 20_000
_FEW_RESIDENT = 1000


def run(bench: Bench) -> None:
    table.note(
        "Each engine learns a whole log. After its first fifth, a sample of liked events is judged "
        "by the shard of each one's user. Recall is that of `later`, from the same engines at four "
        "fifths. User memory is the largest shard's arrays for users, ids and histories."
    )
    for name in bench.logs(*LOGS):
        events = public_logs.events(bench, name)
        whole = _scores(bench, events, [WHOLE])
        _rows(f"{name}, four shards", _scores(bench, events, _SHARDS), whole)
        if name == "MovieTweetings":  # the others have few users with short histories
            with patch.object(tidying, "RESIDENT_USERS", _FEW_RESIDENT):
                scores = _scores(bench, events, [WHOLE])[:2]
            _rows(f"{name}, with all but {_FEW_RESIDENT:,} short histories idle", scores, whole)
    size, sizes = Size(1_000_000, 20_000, 3_000_000).times(bench.scale), []
    for shard in (WHOLE, _SHARDS[0]):
        engine = _engine(bench, shard)
        for batch in synthetic.skewed_pieces(*size):
            engine.learn(batch)
        sizes.append(user_bytes(engine))
    _memory_row(f"Generated, {size}, one of four shards", sizes[1], sizes[0])


def _engine(bench: Bench, shard: Shard) -> Engine:
    engine = Engine(ModelSettings(**bench.settings))
    engine.learned.shard = shard
    return engine


def _scores(bench: Bench, events: Batch, shards: list[Shard]) -> tuple[float, ...]:
    hits = judged = memory = 0
    recalls, warm_up = [], len(events) // 5
    every = max((len(events) - warm_up) // _MOST_JUDGED, 1)
    for shard in shards:
        engine = _engine(bench, shard)
        engine.learn(events[:warm_up])
        first = []
        wanted = holdout.split([events], len(events), first.append).new
        cut = sum(map(len, first))
        engine.learn(events[warm_up:cut], judge_every=every)
        wanted = {user: items for user, items in wanted.items() if shard.owns(user)}
        lists = public_logs.lists(at_event_time(engine), list(wanted), "blend")
        recalls.append(holdout.recalls(lists, wanted))
        engine.learn(events[cut:], judge_every=every)
        hits, judged = hits + engine.scoreboard.hits["blend"], judged + engine.scoreboard.judged
        memory = max(memory, user_bytes(engine))
    return hits / judged, np.concatenate(recalls).mean(), memory


def user_bytes(engine: Engine) -> int:
    return sum(
        each.nbytes
        for name, each in engine.state()[1].items()
        if arrays.kind_of(name) in ("user", "entry", "row", "idle")
        or name.startswith(("users.", "history."))
    )


def _rows(label: str, ours: tuple[float, ...], whole: tuple[float, ...]) -> None:
    for work, own, theirs in zip(("hit rate", "recall"), ours, whole, strict=False):
        target = table.at_least(own / theirs, _HIT_RATE) if work == "hit rate" else None
        table.result(f"{label}: {work}", f"{own:.4f}", f"whole: {theirs:.4f}", own / theirs, target)
    if len(ours) > 2:
        _memory_row(label, ours[2], whole[2])


def _memory_row(label: str, ours: float, whole: float) -> None:
    figures = f"{ours / 1e6:.1f} MB", f"whole: {whole / 1e6:.1f} MB", ours / whole
    table.result(f"{label}: user memory", *figures, table.at_most(ours / whole, _MEMORY))
