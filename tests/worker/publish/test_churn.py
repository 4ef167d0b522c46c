"""Ids come and go without end, and the store follows."""

import pytest

from freshrec.ranking.records import Profile
from freshrec.store.formats import HEADER
from tests.store.handmade import read
from tests.worker.simulated import START

HOUR = 3600
TTLS = {"user_ttl": 3 * HOUR, "item_ttl": 3 * HOUR}


def hour_of_visits(hour):
    """Each hour has users and items of its own."""
    began = START - (100 - hour) * HOUR
    return [
        {"user": f"u{hour}-{n // 2}", "item": f"i{hour}-{n * n % 23}", "ts": began + 18 * n}
        for n in range(200)
    ]


def stored_bytes(site):
    """Heartbeats are left out: they do not grow with ids, and this site is small."""
    values = site.keyspace.values
    return sum(len(repr(values[key])) for key in values if key != site.store.keys.heartbeats)


def stored_ids(site, kind):
    return {each.id for each in site.store.scan() if each.kind == kind}


@pytest.mark.parametrize("count", [1, 2])
def test_expired_ids_leave_the_store_and_it_stays_level(site, count):
    workers, sizes = [site.start(retrain_period=0, **TTLS) for _ in range(count)], []
    for hour in range(12):
        site.send(*hour_of_visits(hour))
        site.settle()
        site.run(0.2)
        sizes.append(stored_bytes(site))
        if count == 1:
            assert stored_ids(site, "user") == set(workers[0].engine.users.rows)
            assert stored_ids(site, "item") == set(workers[0].engine.catalogue.ids)
    assert not site.keys_with("u5-") + site.keys_with("i5-")
    assert max(sizes[9:]) < 1.2 * max(sizes[4:7])
    site.run(6)
    assert len(site.store.manifests()) == count
    assert site.history_length("u11-7") and site.listed("recs:u11-7")


def test_a_record_names_the_same_items_until_it_is_rewritten(site):
    async def own_item(reading):
        (stored,) = await reading.get([site.store.keys.profile + b"u3-0"])
        writer = await reading.replica(HEADER.unpack_from(stored)[0])
        profile = Profile.unpack(stored, HEADER.size).renumbered(reading.newest.rows_from(writer))
        return {reading.newest.catalogue.ids[row] for row in profile.recent["item"]}

    publisher = site.start(retrain_period=0, **TTLS)
    site.send(*(event for hour in range(4) for event in hour_of_visits(hour)))
    site.settle()
    first = publisher.worker.loop.publisher.lineage.id
    site.keyspace.before_write = lambda commands: site.time.sleep(0.02)
    site.send(*hour_of_visits(4))
    lineages = set()
    while {each.lineage for each in site.store.manifests()} & {first}:
        assert site.time.seconds < 60
        assert read(site.store, own_item) == {"i3-0", "i3-1"}
        lineages.add(len(site.store.manifests()))
        site.step()
    assert max(lineages) > 1


def test_a_row_that_goes_to_another_id_is_written_for_that_id(site):
    workers = [site.start() for _ in range(2)]
    for turn in range(6):
        names = [f"u{turn % 3}-{n}" for n in range(40)]
        site.send(*({"user": name, "item": n % 5} for n, name in enumerate(names)))
        site.settle()
        assert all(site.get(f"recs:{x}") and site.get(f"similar-users:{x}") for x in names)
        site.send(*({"op": "forget", "user": name} for name in names))
        site.settle()
        assert not stored_ids(site, "user")
        for worker in workers:
            worker.worker.loop.publisher.mark(worker.engine.tidy(), 0, behind=False)
    assert len(workers[0].engine.users) <= 80
