"""Shared data travels as patches, and a reader ends with what the model has."""

import asyncio
from typing import NamedTuple

import numpy as np
import pytest

from freshrec.engine.query.documents import Publication
from freshrec.log import covers, decode_position
from freshrec.ranking.trends import Trends
from freshrec.ranking.view import ItemFactors
from freshrec.store import StoreOutage, patches
from freshrec.store.reader import StoreReader
from freshrec.worker.publish import parts
from tests.store.handmade import read

ITEMS = 3000


class Value(NamedTuple):
    now: float
    blend: np.ndarray
    vectors: np.ndarray
    leaders: np.ndarray


@pytest.mark.parametrize("seed", range(5))
def test_patches_of_the_changed_rows_rebuild_a_value_and_leave_the_old_one_alone(seed):
    rng = np.random.default_rng(seed)
    first = value = Value(0.0, rng.random((4, 30)), rng.random((31, 3)), np.arange(5))
    kept, made = [np.copy(field) for field in first], []
    for step in range(8):
        items, old = value.blend.shape[1], patches.summary(value)
        rows, more = np.unique(rng.integers(items, size=3)), int(rng.integers(3))
        blend = np.hstack((value.blend, rng.random((4, more))))
        vectors = np.vstack((value.vectors[:-1], rng.random((more + 1, 3))))
        blend[:, rows] += 1
        vectors[rows] += step % 2
        value = Value(float(step), blend, vectors, np.arange(5 + step // 3))
        made.append(patches.make(value, rows, old, patches.summary(value)))
    for start in (patches.applied(list(first), made[:count]) for count in (0, 3)):
        done = patches.applied(start, made[3 * (start[0] > 0) :])
        assert all(map(np.array_equal, done, value))
    assert all(map(np.array_equal, kept, first))


@pytest.fixture
def worker(site, monkeypatch):
    monkeypatch.setattr(parts, "_SAVED_BYTES", 1)
    process = site.start(retrain_period=0)
    site.send(*({"user": n % 700, "item": f"i{n % ITEMS}", "rating": 4} for n in range(2 * ITEMS)))
    site.send(*({"op": "item", "item": f"i{n}", "attrs": {"price": n}} for n in range(ITEMS)))
    site.settle()
    return process


def publish(site, *events):
    """Returns the bytes of shared data that it took."""
    sizes = []
    site.keyspace.after_write = lambda commands: sizes.extend(
        len(each[3]) for each in commands if each[0] == "HSET" and b"page" not in each[2]
    )
    position = site.send(*events)
    site.until(
        lambda: covers(decode_position(site.store.manifests()[0].progress.position), position)
    )
    return sum(sizes)


def keep_going(site, worker):
    """Without a pause, after which everything would be sent whole."""
    site.send(b"no event")
    worker.worker.loop.publisher._budget.event_at = site.time.now()


def test_an_event_sends_its_own_item_and_a_pause_the_rest(site, worker):
    async def follow():
        reading = StoreReader(site.store)
        await reading.get()
        whole = len(reading.newest.view.shared.pack())
        for number in range(6):
            item, keep = f"i{number}" if number % 2 else f"new {number}", reading.newest.view
            before = keep.shared.trending.copy()
            keep_going(site, worker)
            assert publish(site, {"user": "fan", "item": item}) < whole / 3
            await reading.get()
            model, stored = Publication(worker.engine).view().shared, reading.newest.view.shared
            row = worker.engine.catalogue.rows[item]
            assert np.array_equal(stored.blend[:, row], model.blend[:, row])
            assert stored.trending[row] == model.trending[row] and stored.now == model.now
            assert np.allclose(stored.trending, model.trending, rtol=1e-2)
            assert np.array_equal(stored.new, model.new)
            assert np.array_equal(keep.shared.trending, before)
        newcomer = StoreReader(site.store)
        await newcomer.get()
        assert newcomer.newest.view.shared.pack() == stored.pack() != model.pack()
        site.settle()
        await reading.get()
        assert reading.newest.view.shared.pack() == model.pack()

    asyncio.run(follow())
    held = site.keyspace.values[site.store.keys.lineage(worker.worker.loop.publisher.lineage.id)]
    assert not [field for field in held if field.startswith(b"shared") and b"+" in field]


def test_a_hiding_and_a_price_are_patches_too(site, worker):
    async def state(reading):
        view = reading.newest.view
        row = view.catalogue.rows["i7"]
        return view.catalogue.attributes_of(row), bool(view.eligible((), site.time.wall())[row])

    assert publish(site, {"op": "item", "item": "i7", "attrs": {"price": 1.5}}) < 12_000
    assert read(site.store, state) == ({"price": 1.5}, True)
    assert publish(site, {"op": "item", "item": "i7", "hidden": True}) < 24_000
    assert read(site.store, state) == ({"price": 1.5}, False)


def test_matrices_follow_by_patches_across_a_lost_reply(site, worker):
    def lose(commands):
        if any(each[0] == "HSET" and b"factors:0:" in each[2] for each in commands):
            site.keyspace.after_write = lambda commands: None
            raise StoreOutage("The connection was cut.")

    async def matrices(reading):
        kinds = {"factors": ItemFactors, "trends": Trends}
        return [await reading.newest.matrix(name, kind, 0) for name, kind in kinds.items()]

    site.keyspace.after_write = lose
    site.send({"user": "critic", "item": "novel", "rating": 1})
    while site.store.manifests()[0].parts["factors:0"][2] == 0:
        assert site.time.seconds < 120
        keep_going(site, worker)
        site.step()
    assert site.keyspace.after_write is not lose
    site.until(lambda: worker.health.ready)
    factors, trends = read(site.store, matrices)
    model = Publication(worker.engine)
    assert np.array_equal(factors.vectors[ITEMS:], model.item_factors().vectors[ITEMS:])
    assert np.array_equal(trends.sums, model.matrices["trends"]().sums)
