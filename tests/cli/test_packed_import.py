"""`import` writes arrays, which mean what the rows mean one by one."""

import random
from contextlib import closing

import numpy as np
import orjson
import pytest
from kafka.partitioner import murmur2

from deploy.local.process import wait_until
from freshrec import files
from freshrec.cli import main
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.log import covers
from freshrec.log.kafka import KafkaLog
from freshrec.log.kafka.partitioner import partitions
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.worker.clock import Clock
from freshrec.worker.consume.consumer import Consumer
from tests.log.reading import drain

ROWS = 32_000


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """One user has long items, enough for several arrays a round."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("history") / "events.jsonl"
    rows = [{"user": f"é{rng.randrange(900)}", "item": f"i{n % 70}"} for n in range(ROWS)]
    rows[::4] = [{"user": "heavy", "item": f"{n % 9}{'x' * 500}"} for n in range(ROWS // 4)]
    rows[1::1000] = [{"op": "merge", "user": f"é{n}", "into": "a"} for n in range(ROWS // 1000)]
    for number, row in enumerate(rows):
        row |= {"ts": 1.6e9 + number / 8} | rng.choice([{}, {"rating": 4.1}, {"type": "cart"}])
    path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
    return path


def imported(path, kafka, topic, *flags):
    assert main(["import", str(path), "--kafka", kafka, "--topic", topic, *flags]) == 0
    return KafkaLog(KafkaSettings(kafka=kafka, topic=topic))


def test_a_worker_reads_the_files_rows_in_their_order_from_their_keys_partitions(
    history, kafka, topic
):
    log, batches = imported(history, kafka, topic), []
    with closing(log.read({})) as feed:
        chunks = drain(feed)
    assert sum(len(chunk.values) for chunk in chunks) < ROWS / 300
    for chunk in chunks:
        users = {row["user"] for value in chunk.values for row in orjson.loads(value)}
        assert {(murmur2(user.encode()) & 0x7FFFFFFF) % 6 for user in users} == {chunk.partition[1]}
        assert max(map(len, chunk.values)) <= 200_000

    with closing(log.read({})) as feed, files.read([history]) as rows:
        consumer, ends = Consumer(feed, Decoder(EventSettings()), {}, [], Clock()), feed.ends

        def caught_up():
            if (arrived := consumer.next(0.05)) and arrived.events:
                batches.append(arrived.events.batch)
            return covers(consumer.position, ends)

        wait_until(caught_up, "every message")
        (expected,) = rows.batches()
    assert len(batches) > 1
    for name, column in vars(Batch.join(batches)).items():
        if isinstance(column, np.ndarray):
            np.testing.assert_array_equal(column, vars(expected)[name])
        else:
            assert column == vars(expected)[name]


def test_packing_can_be_turned_off(kafka, topic, tmp_path):
    (path := tmp_path / "a.csv").write_text("user,item,ts\nu,a,1700000000\nu,b,1700000001\n")
    with closing(imported(path, kafka, topic, "--no-pack-imports").read({})) as feed:
        values = [value for chunk in drain(feed) for value in chunk.values]
    assert [orjson.loads(value)["item"] for value in values] == ["a", "b"]


def test_keys_hash_as_in_the_client():
    rng = random.Random(0)
    keys = [bytes(rng.choices([0, 1, 127, 128, 255], k=n % 41)) for n in range(500)]
    assert partitions(keys, 997) == [(murmur2(key) & 0x7FFFFFFF) % 997 for key in keys]
    assert partitions(keys[:9], 997) == partitions(keys, 997)[:9]
