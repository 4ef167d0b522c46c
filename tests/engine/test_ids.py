"""Ids on their way in and out: the index of rows, JSON pairs, resends and the limit on items."""

import random

import numpy as np
import orjson
import pytest

from freshrec.engine.query import pairs_json
from freshrec.engine.signals import pair_table
from freshrec.engine.state.id_table import IdTable
from tests.engine.event_streams import event, feed, op, trained

LETTERS = 'ab,"\\\n ]é日😀\x01\x7f'


def some_ids(rng, count, letters=LETTERS):
    lengths = rng.choices([1, 2, 3, 6, 7, 8, 9, 15, 16, 17, 40, 512], k=count)
    alike = ["a" * length for length in lengths]
    return alike + ["".join(rng.choices(letters, k=length)) for length in lengths]


@pytest.mark.parametrize("seed", range(4))
def test_the_table_gives_what_a_dict_gives(seed):
    rng, table, known = random.Random(seed), IdTable(), {}
    pool = some_ids(rng, 2000, LETTERS + "\0" * (seed % 2))
    for _ in range(60):
        ids = rng.choices(pool, k=rng.choice([0, 1, 47, 700]))
        assert table.find([*ids, ""]).tolist() == [known.get(name, -1) for name in [*ids, ""]]
        for name, row in zip(ids, table.add(ids).tolist(), strict=True):
            assert known.setdefault(name, row) == row
        table.drop([known.pop(name) for name in rng.sample(list(known), len(known) // 3)])
        assert {name: row for row, name in enumerate(table) if name} == known
        assert table.id_count == len(known)
        table.recycle()
        if rng.random() < 0.2:
            table = IdTable({name: each.copy() for name, each in table.stored().items()})
    assert len(table) < 1500  # of the many more that were added


@pytest.mark.parametrize("user", ["secret", "a much longer secret"])
def test_a_forgotten_id_leaves_the_index_and_its_old_events_do_not_return_it(user):
    events = [event(user if n % 2 else "other", f"i{n}") for n in range(100)]
    engine = trained(events)

    def held():
        return any(user[:6].encode() in array.tobytes() for array in engine.users.ids._table)

    assert held()
    feed(engine, op("forget", 1, user=user), *events)
    assert not held()
    assert (list(engine.users.rows), engine.counts["erased"]) == (["other"], 50)


@pytest.mark.parametrize("lengths", [[], [0], [1], [0, 0, 3, 0], [50, 1, 0, 7]])
@pytest.mark.parametrize(("kept", "form"), [(2, "f"), (4, "g"), (6, "g")])
def test_pairs_are_json_with_the_digits_that_python_prints(lengths, kept, form):
    rng, total = random.Random(len(lengths)), sum(lengths)
    ids = rng.sample(some_ids(rng, total, LETTERS + "\0"), total)
    names, rows = pairs_json.Names(ids[:2]), np.array(rng.sample(range(total), total), np.int32)
    for start in range(2, total, 9):
        names.extend(ids[start : start + 9])
    odd = [0.0, -0.001, 1.0, 100.0, 0.99999, 3e-21, 9.9999e-5]
    drawn = [rng.uniform(-1, 1) * 10 ** rng.randint(-6, 3) for _ in range(total)]
    numbers = np.array((odd + drawn)[:total], np.float32)
    rounded = [float(f"{number:.{kept}{form}}") for number in numbers.tolist()]
    given = numbers, pairs_json.Digits(kept, form == "g"), np.array(lengths, np.int64)
    for more, expected in [
        ((), iter(rounded)),
        ((names, rows), ([ids[row], each] for row, each in zip(rows, rounded, strict=True))),
    ]:
        written = list(map(orjson.loads, pairs_json.arrays(*given, *more)))
        assert written == [[next(expected) for _ in range(n)] for n in lengths]


@pytest.mark.parametrize("ids", [("order-1", "file:=a7order-1"), ("file:=a7order-1", "order-1")])
def test_an_event_counts_once_whether_sent_or_imported(ids):
    engine = trained([event("u", "a", id=each) for each in (*ids, "file:order-1")], id_horizon=5)
    assert (engine.counts["events"], engine.counts["duplicates"]) == (2, 1)
    feed(engine, *(event("u", "a", id=n) for n in range(20)), event("u", "a", id="file:=a7order-1"))
    assert (engine.counts["events"], engine.counts["duplicates"]) == (22, 2)


def test_an_items_record_is_applied_each_time_if_its_id_is_the_item():
    engine = trained([op("item", item="a", id="a", title=title) for title in "ABA"])
    assert engine.catalogue.titles == {0: "A"}


def test_a_resent_operation_does_not_undo_a_later_one():
    old, new = (op("item", item="a", title=title, id="same") for title in ("Old", "New"))
    unrate = {"op": "unrate", "user": "u", "item": "a", "id": 1}
    engine = trained([old, new, old, event("u", "a", id=1), unrate, unrate])
    assert engine.catalogue.titles == {0: "New"}
    assert engine.counts.items() >= {"events": 1, "operations": 3, "duplicates": 2}.items()


@pytest.mark.parametrize("step", [1, 1000])
def test_items_past_the_limit_are_rejected_and_the_stream_goes_on(monkeypatch, step):
    monkeypatch.setattr(pair_table, "MAX_ITEMS", 3)
    messages = [event(f"u{n % 5}", f"i{n % 5}") for n in range(100)]
    messages += [op("item", item="i4"), op("unrate", user="u0", item="i4"), op("item", item="i0")]
    engine = trained()
    for start in range(0, len(messages), step):
        feed(engine, *messages[start : start + step])
    assert (engine.catalogue.ids, engine.users.ids[:]) == (["i0", "i1", "i2"], ["u0", "u1", "u2"])
    assert (engine.counts["events"], engine.rejections) == (60, {"too_many_items": 42})
