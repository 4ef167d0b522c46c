"""Shards on real Kafka and a Redis Cluster, through the reader and the commands."""

import csv
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import orjson
import pytest

from deploy.local import free_port
from deploy.local.process import wait_until
from freshrec import Recommender
from freshrec.log.kafka import KafkaLog
from freshrec.reader.server import serving
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard
from freshrec.store import open_store
from freshrec.worker import running
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.restore import load

USERS = [f"u{number}" for number in range(40)]
PAIRS = {(user, f"i{(7 * n + step) % 60}") for n, user in enumerate(USERS) for step in range(4)}


def of_shard(index, names=USERS):
    return list(filter(Shard(2, index).owns, names))


class Deployment(ExitStack):
    def __init__(self, kafka, topic, redis_url, data):
        super().__init__()
        self.name, self.data = topic, data
        settings = KafkaSettings(kafka=kafka, topic=topic, partitions=2, group_timeout=3)
        self.log = self.enter_context(closing(KafkaLog(settings)))
        self.log.create()
        redis = RedisSettings(redis=redis_url, name=topic)
        self.store = self.enter_context(closing(open_store(redis)))
        reader = ReaderSettings(port=free_port(), after_timeout=1)
        self.url = self.enter_context(serving(reader, self.store, self.log, EventSettings()))
        self.http = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60))

    def worker(self, **given):
        """The worker's metrics, and what stops it."""
        stack, settings = self.enter_context(ExitStack()), WorkerSettings(data=self.data, **given)
        worker = running(settings, ModelSettings(), self.log, self.store, self.name)
        return stack.enter_context(worker).metrics, stack.close

    def send(self, events):
        return self.http.post("/v1/events", json=events).raise_for_status().json()["position"]

    def export(self, user, **more):
        return self.http.get("/v1/export", params={"user": user, **more}).raise_for_status().json()

    def items_after(self, user, position):
        answers = iter(lambda: self.export(user, after=position), None)
        return {each["item"] for each in next(x for x in answers if x["caught_up"])["history"]}


def test_a_deployment_is_split_while_readers_answer_and_then_loses_a_shard(
    cli, kafka, topic, redis_cluster_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("freshrec.worker.group.layout._CLAIM_SECONDS", 2.5)
    stopping, lengths = threading.Event(), []
    with (
        Deployment(kafka, topic, redis_cluster_url, tmp_path) as site,
        ThreadPoolExecutor() as pool,
    ):

        def read():
            while not stopping.wait(0.02):
                lengths.append(len(site.export(USERS[len(lengths) % len(USERS)])["history"]))

        site.callback(stopping.set)
        whole, stop_whole = site.worker(snapshot_period=0.2)
        idle = [{"user": "visitor", "item": item, "ts": time.time() - 1e6} for item in "ab"]
        position = site.send(
            [*idle, *({"user": user, "item": item} for user, item in sorted(PAIRS))]
        )
        wait_until(lambda: whole.health.ready and whole.health.snapshot_bytes, "a snapshot", 300)
        site.items_after("u0", position)
        reading = pool.submit(read)
        try:
            (first, _), (second, stop_second) = (site.worker(shards=2, shard=n) for n in (0, 1))
            wait_until(lambda: first.health.ready and second.health.ready, "the split")
        finally:
            stopping.set()
        reading.result()
        assert set(lengths) == {4} and whole.health.status == "replaced"
        shown = cli("status", "--url", site.url, "--wait", 60).out
        assert "0 of 1, which has been split" in shown and "1 of 2" in shown
        stop_whole()

        position = site.send([{"user": user, "item": "second"} for user in USERS])
        assert all("second" in site.items_after(user, position) for user in USERS)

        account = of_shard(1 - Shard.of("visitor", 2).index)[-1]
        position = site.send([{"op": "merge", "user": "visitor", "into": account}])
        assert site.items_after("visitor", position) >= {"a", "b", "second"}

        stop_second()
        position = site.send([{"user": user, "item": "third"} for user in USERS])
        kept, lost = of_shard(0)[0], of_shard(1)[0]
        assert "third" in site.items_after(kept, position)
        answer = site.export(lost, after=position)
        assert not answer["caught_up"] and len(answer["history"]) == 5
        assert (
            site.http.get("/v1/recommendations", params={"user": lost}).json()["source"] == "blend"
        )
        status = cli("status", "--url", site.url, "--json", code=1).json
        assert (status["shards"], status["missing_shards"]) == (2, [{"shard": 1, "shards": 2}])
        assert any(each.startswith("Shard 1 of 2 is missing") for each in status["problems"])


@pytest.fixture
def split(cli, kafka, topic, tmp_path):
    """The flags of a deployment of two shards, each of which still holds the other's users."""
    recommender = Recommender()
    recommender.learn(*zip(*sorted(PAIRS), strict=True))
    recommender.merge("visitor", "u0")
    recommender.save(tmp_path / "whole")
    flags = "--kafka", kafka, "--topic", topic, "--data", tmp_path / "data"
    cli("restore", tmp_path / "whole", "--shards", 2, *flags)
    return flags


def dumped(folder):
    events = list(map(orjson.loads, (folder / "events.jsonl").read_bytes().splitlines()))
    return Counter((each["user"], each.get("item") or each["into"]) for each in events)


def test_dump_and_all_lists_give_each_user_once(cli, split, tmp_path):
    cli("dump", "--out", "all", *split)
    assert dumped(tmp_path / "all") == Counter([*PAIRS, ("visitor", "u0")])
    assert len((tmp_path / "all/items.jsonl").read_bytes().splitlines()) == 60
    cli("recommend", "--all", "--out", "lists.csv", *split[-2:])
    for index in 0, 1:
        ids = (tmp_path / f"all/vectors/shard-{index}-of-2/user_taste.ids").read_bytes()
        assert sorted(orjson.loads(ids)) == sorted(of_shard(index))
        with (tmp_path / f"lists-shard-{index}-of-2.csv").open(encoding="utf-8-sig") as file:
            assert {row["user"] for row in csv.DictReader(file)} == set(of_shard(index))


def test_a_dump_needs_every_shard_or_to_be_asked_for_one(cli, split, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / "data/freshrec/shard-1-of-2").rename(elsewhere / "shard-1-of-2")
    assert "no current snapshot of shard 1 of 2" in cli("dump", "--out", "a", *split, code=1).err
    cli("dump", "data", elsewhere, "--out", "b")
    assert dumped(tmp_path / "b").keys() >= PAIRS
    assert "only the users" in cli("dump", "--out", "c", "--shards=4", "--shard=2", *split).out
    users = {user for user, _ in dumped(tmp_path / "c")} - {"visitor"}
    assert users == set(filter(Shard(4, 2).owns, USERS))


def test_restore_splits_further_and_refuses_what_a_snapshot_lacks(cli, split, tmp_path):
    root = tmp_path / "data/freshrec"
    first = Folder(root, Shard(2, 0)).snapshots()[0].path
    refusal = cli("restore", first, "--shards=2", "--shard=1", *split, code=1).err
    assert "is of shard 0 of 2" in refusal and "shards 0 and 2 of 4" in refusal
    assert "give --shards 2 or a multiple" in cli("restore", "data", *split, code=1).err
    cli("restore", "data", "--shards=4", *split)
    for shard in (Shard(4, index) for index in range(4)):
        assert load(Folder(root, shard).snapshots()[0].path, {}).shard == shard
    with pytest.raises(ValueError, match="lacks users of shard 1 of 2"):
        Recommender.load(first, shard=Shard(2, 1))
