"""Shards in the simulated surroundings: what each writes, splitting, and what is refused."""

import shutil

import pytest

from freshrec.shard import WHOLE, Shard
from freshrec.store.formats import HEADER
from freshrec.worker import WorkerError
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.restore import load
from tests.worker.simulated import ratings

USERS = [f"u{number}" for number in range(20)]


def writers(site):
    """The shard whose worker wrote each user's record."""
    shards = {each.lineage: each.progress.shard for each in site.store.manifests()}
    stored = {user: site.keyspace.values[site.store.keys.profile + user.encode()] for user in USERS}
    return {user: shards[HEADER.unpack_from(value)[0]] for user, value in stored.items()}


def lengths(site):
    return {user: site.history_length(user) for user in USERS}


def distinct(events):
    return {user: len({x["item"] for x in events if x["user"] == user}) for user in USERS}


def trim_the_log(site):
    site.broker.first = site.broker.ends


@pytest.fixture
def events(site):
    site.send(*(sent := ratings(300)))
    return sent


def test_each_shard_writes_its_own_users_and_items_from_its_own_group_and_folder(site, events):
    workers = site.start_shards(3)
    site.settle()
    assert writers(site) == {user: Shard.of(user, 3) for user in USERS}
    assert lengths(site) == distinct(events)
    assert all(site.get(f"similar:i{number}") for number in range(30))
    assert [len(group.members) for group in site.broker.groups.values() if group.members] == [1] * 3
    site.until(lambda: not any(each.health.missing_shards for each in workers), 2)
    for worker in workers:
        assert worker.health.events == 300
        site.stop(worker)
    assert {path.parent.name for path in site.snapshots()} == {f"shard-{n}-of-3" for n in range(3)}


def test_a_missing_shard_is_reported_and_its_users_keep_their_lists(site, events):
    first, second = site.start_shards(2)
    site.settle()
    site.kill(second)
    site.stop(first)
    first = site.start(shards=2, shard=0)
    site.send(*(more := [{"user": user, "item": "new"} for user in USERS]))
    site.run(60)
    assert first.health.missing_shards == [1] and first.health.status == "ready"
    before, after = distinct(events), distinct(events + more)
    assert lengths(site) == {x: (after if Shard(2, 0).owns(x) else before)[x] for x in USERS}
    # The stopped shard's item data stays, and that of our own earlier process goes.
    assert sorted(each.progress.shard for each in site.store.manifests()) == [
        Shard(2, 0),
        Shard(2, 1),
    ]
    site.start(shards=2, shard=1)
    site.settle()
    assert lengths(site) == after and not first.health.missing_shards


def test_a_running_deployment_is_split_and_one_of_its_shards_again(site, events):
    whole = site.start(snapshot_period=1)
    site.settle()
    site.run(3)
    trim_the_log(site)

    first = site.start(shards=2, shard=0, snapshot_period=1)
    site.run(15)
    assert (whole.health.status, first.health.status) == ("ready", "waiting")
    assert set(writers(site).values()) == {WHOLE}
    second = site.start(shards=2, shard=1, snapshot_period=1)
    site.until(lambda: first.health.ready and second.health.ready, 15)
    assert whole.health.status == "replaced" and not whole.health.partitions
    site.stop(whole)

    parts = [site.start(shards=4, shard=index) for index in (1, 3)]
    site.send(*(more := ratings(100, seed=1)))
    site.until(lambda: all(each.health.ready for each in parts), 15)
    site.settle()
    assert (first.health.status, second.health.status) == ("ready", "replaced")
    assert writers(site) == {x: Shard.of(x, 2 if first.shard.owns(x) else 4) for x in USERS}
    assert lengths(site) == distinct(events + more)
    assert {each.health.events for each in site.processes} == {400}


def test_the_worker_that_was_replaced_takes_over_again_if_a_part_stops(site, events):
    whole = site.start()
    parts = site.start_shards(2)
    site.until(lambda: all(each.health.ready for each in parts))
    site.kill(parts[1])
    site.send(*(more := ratings(100, seed=1)))
    site.until(lambda: whole.health.ready, 25)
    site.settle()
    assert set(writers(site).values()) == {WHOLE} and lengths(site) == distinct(events + more)


def test_an_erasure_reaches_the_snapshots_that_a_split_left_behind(site, events):
    site.send({"user": "private-person", "item": "i1"})
    whole = site.start()
    site.settle()
    site.stop(whole)
    (left_behind,) = site.snapshots()
    first = site.start(shards=2, shard=0, erasure_period=10)
    site.send({"op": "forget", "user": "private-person"})
    site.run(20)
    assert left_behind.exists() and first.health.erasure_overdue  # shard 1 has no other
    site.broker.first = load(left_behind, {}).position
    site.start(shards=2, shard=1, erasure_period=10)
    site.run(20)
    assert not site.files_with("private-person") + site.keys_with("private-person")
    assert not first.health.erasure_overdue and lengths(site) == distinct(events)


def test_a_rebuild_reaches_back_to_a_snapshot_from_before_the_split(site, events):
    whole = site.start()
    site.settle()
    site.stop(whole)
    trim_the_log(site)
    start = site.time.wall()
    site.send(*({"user": user, "item": "wrong"} for user in USERS))
    workers = site.start_shards(2)
    site.settle()
    site.send({"op": "rebuild", "id": "a", "start": start, "end": site.time.wall(), "undo": False})
    site.until(lambda: all(each.health.rebuilds for each in workers))
    site.settle()
    assert lengths(site) == distinct(events)
    assert [each.engine.learned.shard for each in workers] == [Shard(2, 0), Shard(2, 1)]


@pytest.mark.parametrize("asked", [WHOLE, Shard(3, 0), Shard(4, 1), Shard(2, 1)])
def test_a_snapshot_that_lacks_the_users_of_the_asked_shard_is_refused(site, events, asked):
    site.start(shards=2, shard=0)
    site.settle()
    site.stop(site.processes[0])
    if asked.count == 2:  # a sibling's folder is no mistake, but its snapshot in ours is
        (folder := Folder(site.folder / "freshrec", asked)).create()
        shutil.copy(site.snapshots()[0], folder.path)
    stored = dict(site.keyspace.values)
    site.start(shards=asked.count, shard=asked.index)
    with pytest.raises(WorkerError, match=r"is of shard 0 of 2, .* shards 0 and 2 of 4, "):
        site.run(5)
    assert site.keyspace.values == stored


def test_a_shard_without_a_snapshot_does_not_start_from_a_trimmed_log(site, events, tmp_path):
    site.start()
    site.settle()
    site.stop(site.processes[0])
    trim_the_log(site)
    site.keyspace.empty()
    site.start(shards=2, shard=1, data=tmp_path / "other")
    with pytest.raises(WorkerError, match="has run before"):
        site.run(5)


def test_the_shard_must_be_named_and_exist(site):
    with pytest.raises(WorkerError, match="from 0 to 3"):
        site.start(shards=4)
    with pytest.raises(ValueError, match="the last one is 3"):
        site.start(shards=4, shard=4)
