"""A snapshot's size while users and items come and go, and how long compaction pauses it."""

import time
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import orjson

from benchmarks import table
from benchmarks.fixtures import Bench, Size
from freshrec import synthetic
from freshrec.engine import tidying
from freshrec.engine.engine import Engine
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.settings.model import ModelSettings
from freshrec.synthetic.draws import DAY, END

_USERS, _USERS_AN_ITEM, _TURNOVERS, _STEPS = 20_000, 10, 10, 16
_LIFE = 30 * DAY
_LEVEL = 0.2


def run(bench: Bench) -> None:
    users = round(_USERS * bench.scale)
    table.note(
        f"About {users:,} users of one to nine events are held at a time, and they are replaced "
        f"{_TURNOVERS} times after the first two. Under ttls a tenth as many titled items come and "
        f"go with them. Sizes are taken {_STEPS} times a turnover; the level is the second's mean."
    )
    _level("both ttls", Engine(ModelSettings(user_ttl=_LIFE, item_ttl=_LIFE)), users, False)
    _level("`forget`", Engine(ModelSettings()), users, True)
    table.note(
        "The longest pause for expiry and compaction, in CPU time, while a stream of 90 days is "
        "learned. Its first items are never seen again."
    )
    for events in (2_000_000, 20_000_000):
        _pauses(Size(1_150_000, 20_000, events).times(bench.scale))


def _level(label: str, engine: Engine, users: int, forgets: bool) -> None:
    sizes = []
    for batch in _churn(users, forgets):
        engine.learn(batch)
        meta, arrays = engine.state()
        sizes.append(len(orjson.dumps(meta)) + sum(each.nbytes for each in arrays.values()))
    level, later = np.mean(sizes[_STEPS : 2 * _STEPS]), sizes[2 * _STEPS :]
    low, high = min(later) / level - 1, max(later) / level - 1
    target = table.Target(f"within {_LEVEL:.0%}", max(-low, high) <= _LEVEL)
    figure = f"{low:+.1%} to {high:+.1%} of {table.size(level)}"
    table.result(f"A snapshot, with {label}", figure, target=target)


def _churn(users: int, forgets: bool) -> Iterator[Batch]:
    rng, decoder = np.random.default_rng(0), Decoder(ModelSettings())
    start, items = END - (_TURNOVERS + 2) * _LIFE, users // _USERS_AN_ITEM
    for numbers in np.array_split(np.arange((_TURNOVERS + 2) * users), (_TURNOVERS + 2) * _STEPS):
        messages = []
        for user in numbers.tolist():
            ts, newest = start + user * _LIFE / users, items if forgets else user // _USERS_AN_ITEM
            if not forgets and user % _USERS_AN_ITEM == 0:
                title = f"Story {newest} of {newest % 97}"
                messages.append({"op": "item", "item": f"i{newest}", "title": title, "ts": ts})
            ages = rng.integers(items if forgets else items // 10, size=1 + user % 9).tolist()
            messages += [{"user": _id(user), "item": f"i{newest - age}", "ts": ts} for age in ages]
            if forgets and user >= users:
                messages.append({"op": "forget", "user": _id(user - users), "ts": ts})
        yield decoder.documents(messages, [END] * len(messages))


def _id(number: int) -> str:
    return f"{number * 0x9E3779B97F4A7C15:032x}"


def _pauses(size: Size) -> None:
    engine, tidy = Engine(ModelSettings(user_ttl=75 * DAY, item_ttl=75 * DAY)), tidying.run
    pauses: dict[bool, list[tuple[float, int]]] = {False: [], True: []}

    def timed(state, changes) -> None:
        began, numbering, users = time.process_time(), state.numbering, state.users.ids.id_count
        tidy(state, changes)
        pauses[numbering != state.numbering].append((time.process_time() - began, users))

    with patch.object(tidying, "run", timed):
        for number, batch in enumerate(synthetic.skewed_pieces(*size, rated=0.25)):
            if not number:
                batch.items[: size.items // 10] = map("old{}".format, range(size.items // 10))
            engine.learn(batch)
    for label, found in zip(("users", "users and items"), pauses.values(), strict=True):
        seconds, users = max(found)
        target = table.Target("under 1 s", seconds < 1)
        work = f"Of {label}, at {users:,} users of {size.events / size.users:.0f} events"
        table.result(work, table.duration(seconds), target=target)
