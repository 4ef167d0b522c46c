"""The Python API: the input that it takes and refuses, its files, threads and manual."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from freshrec import Recommender, synthetic
from freshrec.ranking.query import METHODS
from tests.engine.event_streams import START, eventful, interactions
from tests.engine.test_formulas import UNBOUNDED, Reference

PLAIN = {
    "users": ["1", "2", "1"],
    "items": ["7", "7", "8"],
    "ratings": [4.0, None, 2.5],
    "timestamps": [START, START + 1, START + 2],
    "types": ["view", "like", None],
    "ids": ["1", None, "3"],
}
SECONDS = np.array(PLAIN["timestamps"])


class Series:
    """Like pandas' Series, whose index need not be its positions."""

    def __init__(self, values):
        self._values = np.asarray(values)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return iter(self._values)

    def __array__(self, dtype=None, copy=None):
        return self._values

    def tolist(self):
        return self._values.tolist()


def everything(rec, users=("1", "2", "u0", "u3", None)):
    lists = [rec.recommend_many(users, 10, method) for method in METHODS]
    return lists, [(rec.export(user), rec.predict(user, "i1")) for user in users]


def learned(**columns):
    rec = Recommender()
    rec.learn(**columns)
    return rec


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall("```python\n(.*?)```", manual, re.S)), {})
    assert capsys.readouterr().out.split()[::2] == ["ronin", "drive"]
    public = [name for name in vars(Recommender) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`(]", manual)] == []


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("users", (1, 2, 1)),
        ("users", ["1", 2, 1.0]),
        ("users", np.array([1, 2, 1], np.uint8)),
        ("users", np.array(["1", "2", "1"])),
        ("users", list(np.array([1, 2, 1]))),
        ("users", list(np.array(["1", "2", "1"]))),
        ("items", Series([7.0, 7.0, 8.0])),
        ("ratings", np.array([4, 0, np.nan, 0, 2.5], np.float32)[::2]),
        ("ratings", Series([4, math.nan, 2.5])),
        ("ratings", ("4", "", 2.5)),
        ("timestamps", range(START, START + 3)),
        ("timestamps", SECONDS * 1000),
        ("timestamps", SECONDS * 10**9),
        ("timestamps", SECONDS.astype("M8[s]")),
        ("timestamps", Series(SECONDS.astype("M8[s]").astype("M8[ns]"))),
        ("timestamps", SECONDS.astype("M8[s]").astype(str)),
        ("timestamps", [datetime.fromtimestamp(s, timezone(timedelta(hours=8))) for s in SECONDS]),
        ("types", Series(np.array(["View", "LIKE", math.nan], object))),
        ("ids", Series([1, math.nan, 3])),
        ("ids", [np.int64(1), None, np.int64(3)]),
    ],
)
def test_any_kind_of_column_gives_the_same_model(name, column, tmp_path):
    rec = learned(**PLAIN | {name: column})
    rec.save(tmp_path / "model")
    assert everything(rec) == everything(learned(**PLAIN))


def test_single_values_columns_and_messages_give_the_same_model():
    singly, sent = Recommender(), Recommender()
    for user, item, rating, ts, kind, event_id in zip(*PLAIN.values(), strict=True):
        singly.learn(np.int64(user), item, rating, np.datetime64(ts, "s"), types=kind, ids=event_id)
        sent.send({"user": user, "item": item, "rating": rating, "ts": ts, "type": kind})
    singly.learn([], [])
    assert everything(singly) == everything(sent) == everything(learned(**PLAIN))


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("users", ["1", "2"], "differ in length"),
        ("users", ["1", None, "3"], "row 1: user is missing"),
        ("users", np.array([1, 2, np.nan]), "row 2: user is missing"),
        ("users", ["1", "2", "\ud800"], "surrogate"),
        ("items", ["7", "", "8"], "row 1: item is missing"),
        ("items", [7, 7.5, 8], "row 1: item must be text"),
        ("items", np.ones((3, 1), int), "item must be text|one dimension"),
        ("ratings", [1, 2, math.inf], "row 2: rating"),
        ("ratings", [True, False, True], "row 0: rating"),
        ("ratings", np.ones((3, 1)), "rating|one dimension"),
        ("timestamps", [START, -5, START], "row 1: ts"),
        ("timestamps", "2099-01-01", "a day ahead"),
        ("types", ["view", "view", "teleport"], "row 2: type 'teleport'"),
    ],
)
def test_a_bad_column_is_refused_and_nothing_is_learned(name, column, message):
    rec = Recommender()
    with pytest.raises(ValueError, match=message):
        rec.learn(**PLAIN | {name: column})
    assert everything(rec) == everything(Recommender())


@pytest.mark.parametrize(
    "bad", [{"rating": math.inf}, {"ts": np.float32("inf")}, {"user": object()}, {"user": 2**70}]
)
def test_a_bad_message_is_refused_and_nothing_is_learned(bad):
    rec, good = Recommender(), {"user": "1", "item": "7"}
    with pytest.raises(ValueError, match="event 1"):
        rec.send(good, good | bad)
    assert rec.trending() == []


@pytest.mark.parametrize(
    "call",
    [
        lambda rec: rec.recommend("1", k=0),
        lambda rec: rec.recommend("1", k=2.5),
        lambda rec: rec.recommend("1", method="magic"),
        lambda rec: rec.recommend("1", max_per_tag=0),
        lambda rec: rec.recommend(["1", "2"]),
        lambda rec: rec.predict("1", ["7", "8"]),
        lambda rec: rec.similar_items([]),
        lambda rec: rec.page("1", cursor="!"),
        lambda rec: rec.send([{"user": "1", "item": "7"}]),
        lambda rec: Recommender(trending_halflife=5),
    ],
)
def test_a_bad_argument_is_refused(call):
    with pytest.raises(ValueError, match=r"must be|not permitted|is one|cursor"):
        call(learned(**PLAIN))


def test_a_text_in_place_of_several_ids_is_one_id():
    rec = learned(users=["ann", "bob"], items=["heat", "up"])
    assert rec.recommend_many("ann") == [rec.recommend("ann")]
    assert [item for item, _ in rec.rank("ann", "up")] == ["up"]


def test_item_details_take_pythons_own_types():
    class Timestamp(datetime):
        """As in pandas."""

    rec = learned(**PLAIN)
    rec.set_item(np.int64(7), tags={"a"}, expires_at=datetime(2100, 1, 1))
    rec.set_item(8, tags=iter("ab"), expires_at=Timestamp(2020, 1, 1, tzinfo=UTC))
    assert [item for item, _ in rec.trending(tag="a")] == ["7"]
    with pytest.raises(TypeError, match="colour"):
        rec.set_item(7, colour="red")


def test_export_gives_back_what_was_sent():
    rec = learned(users=1, items=[7, 8], ratings=[4.1, None], timestamps=START, types="buy")
    assert rec.export(1) == [
        {"item": "8", "ts": START, "weight": 5},
        {"item": "7", "ts": START, "rating": 4.1},
    ]


def test_an_empty_model_answers_and_survives_a_file(tmp_path):
    Recommender(rank=3).save(tmp_path / "model")
    rec = Recommender.load(tmp_path / "model")
    assert [rec.recommend("u", 5, method) for method in METHODS] == [[]] * len(METHODS)
    assert rec.similar_items("i") == rec.similar_users("u") == rec.recommend_many([]) == []
    assert rec.rank("u", ["b", "a"]) == [("b", 0), ("a", 0)]
    assert math.isfinite(rec.predict("u", "i"))
    assert not rec.retrain().accepted
    rec.learn("u", "i", 4)
    assert (rec.settings.rank, rec.trending()) == (3, [("i", pytest.approx(1, rel=0.005))])


def test_a_loaded_model_goes_on_as_the_saved_one_does(tmp_path):
    skipped = ("many", "retrain")
    stream = [m for m in eventful(0, 1200) if m.get("rating", m.get("op")) not in skipped]
    rec = Recommender(window=5, event_weights={"view": 0.5})
    rec.send(*stream[:700])
    rec.save(tmp_path / "first")
    loaded = Recommender.load(tmp_path / "first")
    for name, one in ("kept", rec), ("loaded", loaded):
        one.send(*stream[600:])
        one.save(tmp_path / name)
    assert (tmp_path / "kept").read_bytes() == (tmp_path / "loaded").read_bytes()
    assert everything(loaded) == everything(rec)


def test_similar_items_and_users_give_the_formulas_weights():
    stream, rec = interactions(0, 400), Recommender(**UNBOUNDED)
    rec.send(*stream)
    for side, ask in (
        ("item", partial(rec.similar_items, method="item_cf")),
        ("user", rec.similar_users),
    ):
        half_life = getattr(rec.settings, f"{side}_pair_half_life")
        _, _, weights = Reference(stream).counters(side, half_life)
        for name, expected in weights.items():
            assert dict(ask(name, 64)) == pytest.approx(expected, rel=1e-4)
            assert ask(name, 2) == ask(name, 64)[:2]


def test_threads_can_learn_ask_retrain_and_save_at_once(tmp_path):
    rec, batch = Recommender(rank=4), synthetic.uniform(3000, users=300, items=500)

    def work(start):
        part = batch[start : start + 20]
        rec.learn(part.users, part.items, part.ratings, part.times)
        for user, item in zip(part.users[:2], part.items, strict=False):
            method = METHODS[start // 20 % len(METHODS)]
            assert item not in dict(rec.recommend(user, 500, method)) or method == "again"
        if start % 1000 == 500:
            rec.retrain()
            rec.save(tmp_path / "model")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(0, len(batch), 20)))
    assert rec._engine.counts["events"] == len(batch)
    assert len(Recommender.load(tmp_path / "model").trending()) == 10


def test_a_shelf_of_similar_items_leaves_out_the_groups_of_a_visit():
    recommender = Recommender(shelves={"next": {"method": "similar"}})
    for item in "budget", "storm", "storm-live", "vote":
        recommender.set_item(item, tags=["news"], group=item.partition("-")[0])
    assert recommender.shelf("next", item="budget", recent=["storm"])[1].items == ["vote"]
