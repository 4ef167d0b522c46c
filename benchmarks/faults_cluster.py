"""Four shards on a three-node Redis Cluster, beside one worker on one Redis, and then a kill.

    python -m benchmarks.faults_cluster [--events 600000] [--shards 4] [--seed 0]

Both deployments read one topic. Over the last fifth of the stream, each reader is asked for the
lists of the same users just before their next events are sent. Shard 0 then gets a second worker,
and its first is killed. Exits with 1 if a check fails.
"""

import argparse
import operator
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import orjson

from benchmarks.faults import freshrec, healths
from benchmarks.faults_stream import items_in
from benchmarks.shard_quality import user_bytes
from deploy.local import Kafka, Process, Redis, RedisCluster, free_port
from deploy.local.process import wait_until
from freshrec import synthetic
from freshrec.engine.engine import Engine
from freshrec.events.encoder import encode
from freshrec.log import encode_position
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings
from freshrec.store import open_store
from freshrec.store.formats import HEADER
from freshrec.worker.checkpoint.restore import load
from freshrec.worker.checkpoint.sources import sources

ROUNDS, ASKED_A_ROUND = 50, 500
GROUP_TIMEOUT = KafkaSettings().group_timeout
GRACE_SECONDS = 5


class Deployment:
    def __init__(self, stack: ExitStack, folder: Path, kafka: str, url: str, shards: int) -> None:
        self.name, self.shards, port = f"shards-{shards}", shards, free_port()
        self._stack, self._folder, self._kafka = stack, folder, kafka
        self._shared = ["--redis", url, "--name", self.name]
        settings = RedisSettings(redis=url, name=self.name)
        self.store = stack.enter_context(closing(open_store(settings)))
        self.workers: list[Process] = []
        for index in range(shards):
            self.add_worker(index)
        reader = freshrec(
            folder / f"reader-{shards}", port, "reader", *self._shared, "--port", port
        )
        stack.callback(reader.start().kill)
        client = httpx.Client(base_url=f"http://{reader.address}", timeout=60, trust_env=False)
        self.http = stack.enter_context(client)

    def add_worker(self, index: int) -> None:
        port = free_port()
        worker = freshrec(
            *(self._folder / f"worker-{port}", port, "worker", *self._shared),
            *("--kafka", self._kafka, "--data", self._folder, "--metrics-port", port),
            *("--shards", self.shards, "--shard", index),
        )
        self._stack.callback(worker.start().kill)
        self.workers.append(worker)

    def ready(self) -> bool:
        found = [each for each in healths(self.store) if each["status"] == "ready"]
        shares = [len(each["partitions"]) for each in found]
        return len(found) == len(self.workers) and all(shares) and sum(shares) == 6 * self.shards

    def user_bytes(self) -> list[int]:
        """What each shard holds of users, in a snapshot that it saves now."""
        found = sources([self._folder], self.name)
        return [user_bytes(load(each.path, {}).engine) for each in found]

    def ask(self, user: str, **parameters: str) -> dict:
        answer = self.http.get("/v1/recommendations", params={"user": user, **parameters})
        return answer.raise_for_status().json()

    def shows(self, position: str) -> bool:
        return self.ask("anyone", after=position)["caught_up"]

    def stored(self, prefix: bytes, user: str) -> bytes:
        return self.store.keyspace.call("GET", prefix + user.encode())

    def writers(self) -> dict[str, int]:
        """The lineage that wrote each user's record."""
        profile = self.store.keys.profile
        users = set(self.store.user_ids())
        return {user: HEADER.unpack_from(self.stored(profile, user))[0] for user in users}


def hit_rates(log: KafkaLog, deployments: list[Deployment], events: int, seed: int) -> list[float]:
    stream = synthetic.skewed(events // 40, events // 100, events, seed=seed, rated=0)
    messages = [(key.decode(), value) for key, value in encode(stream)]
    first, hits = events * 4 // 5, [[] for _ in deployments]
    position, size = log.append(messages[:first]), (events - first) // ROUNDS
    for start in range(first, first + size * ROUNDS, size):
        # Only a user's first event of the round can follow from the list that they see now.
        rows = range(start + size - 1, start - 1, -1)
        asked = list({stream.users[row]: stream.items[row] for row in rows}.items())[
            -ASKED_A_ROUND:
        ]
        for number, each in enumerate(deployments):
            wait_until(lambda each=each, at=position: each.shows(encode_position(at)), "lists", 300)
            for user, item in asked:
                hits[number].append(any(entry["item"] == item for entry in each.ask(user)["items"]))
        position = log.append(messages[start : start + size])
    total, differing = len(hits[0]), sum(map(operator.ne, *hits))
    noise = 1.96 * differing**0.5 / sum(hits[-1])
    print(f"{total:,} lists asked of each reader; the ratio's paired 95% interval is ±{noise:.1%}")
    return [sum(each) / total for each in hits]


def take_over(log: KafkaLog, group: Deployment, users: list[str]) -> tuple[float, int, int]:
    """Kill a worker. Gives the seconds until all `users` are fresh, the reads and failures."""
    stopping, reads = threading.Event(), Counter()

    def read() -> None:
        while not stopping.wait(0.005):
            try:
                reads[len(group.ask(users[reads.total() % len(users)])["items"]) == 10] += 1
            except httpx.HTTPError:
                reads[False] += 1

    profile = group.store.keys.profile
    waiting = {user: items_in(group.stored(profile, user)) for user in users}
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        group.workers[0].kill()
        began = time.monotonic()
        log.append([(user, orjson.dumps({"user": user, "item": "new"})) for user in users])
        try:
            for user, size in waiting.items():
                wait_until(
                    lambda user=user, size=size: items_in(group.stored(profile, user)) > size, user
                )
            seconds = time.monotonic() - began
            time.sleep(2)
        finally:
            stopping.set()
        reading.result()
    return seconds, reads.total(), reads[False]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=600_000)
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    Engine.warm_up(ModelSettings())  # compile once, and not in every worker
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        kafka = stack.enter_context(Kafka(folder / "kafka")).address
        cluster = stack.enter_context(RedisCluster(folder / "cluster"))
        single = stack.enter_context(Redis(folder / "redis"))
        log = stack.enter_context(closing(KafkaLog(KafkaSettings(kafka=kafka))))
        log.create()
        group = Deployment(stack, folder, kafka, cluster.url, options.shards)
        alone = Deployment(stack, folder, kafka, single.url, 1)
        wait_until(lambda: group.ready() and alone.ready(), "the workers", 300)

        split, one = hit_rates(log, [group, alone], options.events, options.seed)
        print(f"hit rate at 10: {split:.4f} with {options.shards} shards, {one:.4f} with one")
        writers = group.writers()
        shares = sorted(count / len(writers) for count in Counter(writers.values()).values())
        print(f"shares of {len(writers):,} lists:", *(f"{share:.1%}" for share in shares))
        (whole,) = alone.user_bytes()
        held = [each / whole for each in group.user_bytes()]
        print(f"shares of {whole / 1e6:.1f} MB of users:", *(f"{share:.1%}" for share in held))
        group.add_worker(0)
        wait_until(group.ready, "the second worker", 300)
        seconds, reads, failed = take_over(log, group, sorted(writers)[:900])
        print(f"fresh {seconds:.1f} s after a kill, with a group timeout of {GROUP_TIMEOUT:g} s")
        print(f"{failed} of {reads:,} reads failed meanwhile")
    checks = {
        "the hit rates differ by over 3%": abs(split / one - 1) > 0.03,
        "the lists are uneven": len(shares) != options.shards or shares[0] * len(shares) < 0.9,
        "a shard holds too much": max(held) > 1 / options.shards + 0.1,
        "the takeover was slow": seconds > GROUP_TIMEOUT + GRACE_SECONDS,
        "a read failed": failed or not reads,
    }
    failures = [failure for failure, found in checks.items() if found]
    print("; ".join(failures) or "Every check passed.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
