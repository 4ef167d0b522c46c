"""A real worker and a real Redis that runs out of memory."""

from contextlib import closing

import orjson

from deploy.local import Redis
from deploy.local.process import wait_until
from freshrec.log.sqlite import SqliteLog
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import open_store
from freshrec.worker import running
from tests.worker.simulated import ratings


def test_a_forget_and_a_hiding_reach_a_full_redis_and_the_rest_follows_with_room(tmp_path):
    def send(*events):
        return log.append([("", orjson.dumps(event)) for event in events])

    def stored(key):
        return server.call("GET", f"freshrec:{key}") or b""

    with Redis(tmp_path / "redis") as server, closing(SqliteLog(tmp_path)) as log:
        log.create()
        store = open_store(RedisSettings(redis=server.url))
        parts = WorkerSettings(data=tmp_path), ModelSettings(), log, store, "freshrec"
        with closing(store), running(*parts) as worker:
            assert worker.wait_for(send(*ratings(200)), 300)
            top = orjson.loads(stored("recs:u1"))["items"][0][0]
            server.call("CONFIG SET", "maxmemory", 1)
            position = send(
                {"user": "new", "item": "novel"},
                {"op": "forget", "user": "u2"},
                {"op": "item", "item": top, "hidden": True},
            )
            wait_until(lambda: not server.call("KEYS", "*:u2"), "the deletion")
            wait_until(lambda: f'"{top}"'.encode() not in stored("recs:u1"), "the hiding")
            wait_until(lambda: b"maxmemory" in stored("status"), "the report")
            assert worker.metrics.health.status == "store_outage" and not stored("recs:new")
            wait_until(lambda: worker.metrics.health.redis_memory_limit_bytes == 1, "the limit")
            assert worker.metrics.health.redis_memory_bytes > 500_000
            server.call("CONFIG SET", "maxmemory", 0)
            assert worker.wait_for(position, 60) and stored("recs:new")
