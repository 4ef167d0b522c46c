"""The sweep goes by recency, and sends only what has changed."""

import gc
import weakref

import numpy as np
import pytest

from freshrec.engine.changes import Changes
from freshrec.store.formats import HEADER
from freshrec.worker.publish import sweep
from freshrec.worker.publish.lap import SLICES, Lap
from tests.worker.simulated import START, ratings

DAY = 86_400


def visitors(name, count, days_ago):
    return [
        {"user": f"{name}{n}", "item": f"i{n * step % 30}", "ts": START - days_ago * DAY + n}
        for n in range(count)
        for step in (1, 7)
    ]


def written_keys(site):
    """A list that gathers each key that is set from now on, without the deployment's name."""
    keys = []
    site.keyspace.after_write = lambda commands: keys.extend(
        key.decode().partition(":")[2]
        for name, *rest in commands
        if name == "MSET"
        for key in rest[::2]
    )
    return keys


def users_in(keys, name):
    return [key.removeprefix("recs:") for key in keys if key.startswith(f"recs:{name}")]


def keep_busy(site, seconds):
    for number in range(5 * seconds):
        site.send({"user": f"busy{number % 7}", "item": f"i{number * number % 30}"})
        site.run(0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_lap_visits_every_row_in_time_and_no_sooner_than_it_must(seed):
    rng = np.random.default_rng(seed)
    marks = (rng.random((20, SLICES)) < 0.3).astype(np.uint8)
    marks[-2:] = 1  # new ids are mostly active
    lap, visited = Lap(1, 1, 100.0), np.where(marks.ravel(), 0.0, np.inf)
    lap.measure(marks)
    counts = []
    for now in np.arange(0, 400, 0.5):
        lap.outdate(now)
        counts.append(0)
        while lap.is_due(now):
            lap.advance(marks, int(rng.integers(1, 60)), now)
            visited[lap.rows], counts[-1], lap.rows = now, counts[-1] + len(lap.rows), lap.rows[:0]
        assert now - visited.min() <= 101
        assert lap.stale_since <= visited.min() + 0.5
    assert sum(counts) == pytest.approx(4 * marks.sum(), rel=0.05)
    assert max(counts) < marks.sum() / 40


def test_many_idle_users_wait_longer_than_recent_ones_but_within_their_deadline(site, monkeypatch):
    monkeypatch.setattr(sweep, "IDLE_ROWS_A_PERIOD", 40)
    worker = site.start(refresh_period=8, erasure_period=40)
    site.send(*visitors("idle", 1000, 30), *visitors("recent", 200, 3))
    site.settle()
    keys = written_keys(site)
    monkeypatch.setattr("freshrec.worker.publish.budget.QUIET_SECONDS", 1.0)
    keep_busy(site, 9)
    assert len(set(users_in(keys, "recent"))) == 200
    assert 150 < len(users_in(keys, "idle")) < 400
    assert worker.health.oldest_list_age < 8 < worker.health.oldest_idle_list_age
    keep_busy(site, 30)
    assert len(set(users_in(keys, "idle"))) == 1000
    assert worker.health.oldest_idle_list_age < 40


def test_only_what_has_changed_is_sent_and_an_evicted_key_returns_within_a_day(site):
    site.start(snapshot_period=1e6, retrain_period=0)
    site.send(*visitors("u", 100, 1), {"user": "loner", "item": "rare"})
    site.settle()
    keys = written_keys(site)
    site.send({"user": "loner", "item": "rarer"})
    site.settle()
    assert [key for key in keys if key.startswith("similar-users:")] == ["similar-users:loner"]
    assert "recs:loner" in keys
    del site.keyspace.values[b"freshrec:similar-users:u5"]
    site.skip(DAY)
    site.send({"user": "loner", "item": "rarest"})
    site.settle()
    assert site.listed("similar-users:u5")


def test_an_emptied_store_is_refilled_from_the_latest_user_back(site):
    site.start()
    days = site.rng.sample(range(1, 300), 299)
    site.send(*({"user": f"u{n}", "item": n % 9, "ts": START - n * DAY} for n in days))
    site.settle()
    keys = written_keys(site)
    site.keyspace.empty()
    site.until(lambda: len(users_in(keys, "u")) == 299, 5)
    assert users_in(keys, "u") == [f"u{n}" for n in range(1, 300)]


def test_a_user_who_turns_idle_shrinks_and_grows_again_with_an_event(site, monkeypatch):
    def sizes():
        profile = site.keyspace.values[site.store.keys.profile + b"u1"]
        return len(site.listed("recs:u1")), len(profile) <= 442

    monkeypatch.setattr("freshrec.engine.query.brief.FEW_USERS", 10)
    site.start(retrain_period=0)
    site.send(*ratings(600, users=30, items=90, seed=1)[30:], {"op": "forget", "user": "u1"})
    site.settle()
    site.send({"user": "u1", "item": "i1"})
    site.settle()
    assert sizes() == (50, False)
    site.skip(8 * DAY)
    site.send({"user": "u2", "item": "i1"})
    site.settle()
    assert sizes() == (20, True)
    assert len(site.listed("recs:u3")) == 50, "one with a longer history keeps a whole list"
    site.send({"user": "u1", "item": "i2"})
    site.settle()
    assert sizes() == (50, False)


def test_factors_stay_until_the_last_idle_user_has_a_newer_vector(site, monkeypatch):
    def generations():
        prefix, values = site.store.keys.profile, site.keyspace.values
        named = {HEADER.unpack_from(values[key])[1] for key in values if key.startswith(prefix)}
        return named, {part for part in site.store.manifests()[0].parts if ":" in part}

    monkeypatch.setattr(sweep, "IDLE_ROWS_A_PERIOD", 10)
    monkeypatch.setattr(sweep, "_FEW_IDLE_ROWS", 0)
    worker = site.start(refresh_period=2, erasure_period=20)
    site.send(*visitors("idle", 1000, 30), *ratings(50))
    site.settle()
    site.run(1)
    worker.engine.learned.generation += 1
    worker.worker.loop.publisher.mark_all()
    site.run(8)
    assert generations() == ({0, 1}, {"factors:0", "factors:1", "taste:1", "trends:1"})
    site.run(18)
    assert generations() == ({1}, {"factors:1", "taste:1", "trends:1"})


def test_new_rows_for_the_items_begin_a_lineage_and_the_old_one_goes(site):
    worker = site.start()
    site.send(*ratings(300))
    site.settle()
    publisher, statuses = worker.worker.loop.publisher, set()
    size = len(site.keyspace.values)
    for _ in range(3):
        old = publisher.lineage.id
        publisher.mark(Changes(np.empty(0), renumbered=True), site.time.wall(), behind=False)

        def dropped(old=old):
            statuses.add(worker.health.status)
            values, names = site.keyspace.values, site.store.keys
            private = (key for key in values if key.startswith((names.profile, names.item)))
            named = {HEADER.unpack_from(values[key])[0] for key in private}
            assert named <= {each.lineage for each in site.store.manifests()}
            return names.lineage(old) not in values

        assert site.until(dropped) < 2
    assert statuses == {"ready"}
    assert len(site.keyspace.values) == size and len(site.store.heartbeats()) == 1


def test_a_former_lineage_is_freed_without_the_collector(site):
    worker = site.start()
    site.send(*ratings(300))
    site.settle()
    publisher = worker.worker.loop.publisher
    former = weakref.ref(publisher._shared), weakref.ref(publisher.lineage)
    gc.disable()
    try:
        publisher.mark(Changes(np.empty(0), renumbered=True), site.time.wall(), behind=False)
        assert [each() for each in former] == [None, None]
    finally:
        gc.enable()


def test_pauses_finish_a_lap_early_only_while_the_reserve_lasts(site, monkeypatch):
    monkeypatch.setattr("freshrec.worker.publish.budget._RESERVE_BYTES", 5e6)
    site.start(retrain_period=0)
    site.send(*visitors("u", 300, 1))
    site.settle()
    keys, counts = written_keys(site), []
    for number in range(12):
        site.send({"user": "busy", "item": f"i{number}"})
        site.run(1)
        counts.append(len(users_in(keys, "u")))
        keys.clear()
    assert counts[0] > 250 and sum(counts[6:]) < 100
