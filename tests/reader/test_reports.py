"""A report over several shards, some of which have several workers or none."""

import time

from freshrec.ranking.showings import LISTS, Count
from freshrec.shard import WHOLE, Shard
from freshrec.store import Progress, keys
from tests.store.handmade import Publisher, guard_of


def publish(store, shard, users, *, owned=(0, 1), age=0):
    worker, guard = Publisher(store, ["i1"]), guard_of(store)
    worker.lineage.upload_catalogue(guard, worker.catalogue, ())
    worker.upload(guard, keys.SHARED, worker.view().shared)
    count = Count("mail", "", 1.0, 2.0, False, [("a", LISTS, users, 2 * users, 0)])
    worker.upload(guard, keys.COUNTS, [tuple(count)])
    worker.lineage.publish(guard, 0, Progress("", 2, owned, shard=shard), time.time() - age)


def counted(http):
    report = http.get("/v1/report", params={"shelf": "mail"}).json()
    return report["variants"]["a"]["users"], [each["message"] for each in report["warnings"]]


def test_each_shard_counts_once_and_a_silent_one_keeps_its_counts(store, serve):
    publish(store, Shard(3, 0), 1, owned=(0,))
    publish(store, Shard(3, 0), 1, owned=(1,))
    publish(store, Shard(3, 1), 20, age=600)
    publish(store, Shard(3, 1), 10, age=900)
    http = serve()
    assert counted(http) == (21, ["The users of shard 2 of 3 are missing from these counts."])
    publish(store, Shard(3, 2), 300)
    assert counted(http) == (321, [])


def test_after_a_split_the_whole_no_longer_counts(store, serve):
    publish(store, WHOLE, 30, age=60)
    http = serve()
    assert counted(http) == (30, [])
    publish(store, Shard(2, 0), 11)
    publish(store, Shard(2, 1), 22)
    assert counted(http) == (33, [])
