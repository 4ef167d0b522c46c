"""Real workers, Kafka and Redis under seeded faults. Exits with 1 if a guarantee is broken.

    python -m benchmarks.faults [--events 1000000] [--faults 200] [--shards 2] [--workers 3]
                                [--users 20000] [--seed 0] [--sabotage KIND]

The workers are dealt out to the shards. Visitors are merged once other shards have dropped them,
and items expire, so histories are carried over and models are compacted among the faults.
The events carry no ids, so nothing but the workers' positions keeps them from counting twice.
`--sabotage` takes a safeguard out of the workers, to show that the checks can fail.
"""

import argparse
import random
import re
import shutil
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import redis

from benchmarks.faults_stream import DAYS, Stream, Truth, Watch, in_the_log, items_in
from deploy.local import Kafka, Process, Redis, free_port
from deploy.local.process import HOST, wait_until
from freshrec.engine.engine import Engine
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings
from freshrec.store import Store, StoreOutage, open_store
from freshrec.store.formats import pointed_at
from freshrec.worker.checkpoint.restore import load

GROUP_TIMEOUT = 3
RECOVERY_SECONDS = 15
SABOTAGE = {
    "leases": "from freshrec.worker.group import lease; G = lease.Guard\n"
    "lease.Guard = lambda epoch, lease_until: G(epoch, lease_until * 9)\n",
    "positions": "from freshrec.worker.checkpoint.recovery import Recovery as R; read = R._read\n"
    "R._read = lambda s, at, i: read(s, {p: max(n - 1, 0) for p, n in at.items()}, i)\n",
    "carrying": "from freshrec.engine import carry; carry._add = lambda *_: None\n",
}


def freshrec(folder: Path, port: int, *arguments: object, first: str = "") -> Process:
    code = f"{first}from freshrec.cli import main; raise SystemExit(main())"
    return Process(folder, [sys.executable, "-c", code, *arguments], port)


def healths(store: Store) -> list[dict]:
    with suppress(StoreOutage):
        return [each.health for each in store.heartbeats() if time.time() - each.wall_time < 2.5]
    return []


class Relay:
    """Passes TCP connections on to a port, until they are cut."""

    def __init__(self, port: int) -> None:
        self._port, self._open = port, []
        self._listener = socket.create_server((HOST, free_port()))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        connections, self._open = self._open, []
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            near = self._listener.accept()[0]
            try:
                far = socket.create_connection((HOST, self._port))
            except OSError:
                near.close()
                continue
            for pair in (near, far), (far, near):
                pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=pair, daemon=True).start()
            self._open += near, far

    @staticmethod
    def _pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


class Faults:
    def __init__(self, folder, kafka, relay, server, workers, watch, rng) -> None:
        self.folder, self.kafka, self.relay, self.server = folder, kafka, relay, server
        self.workers, self.watch, self.rng = workers, watch, rng
        quick = self.sigkill, self.sigstop, self.redis_restart, self.flushall
        quick += self.cut_connections, self.damaged_snapshot
        self.kinds = [self.broker_restart, *quick * 3]  # a broker takes long to start

    def sigkill(self, worker: Process | None = None) -> None:
        worker = worker or self.rng.choice(self.workers)
        worker.kill()
        worker.start()

    def sigstop(self) -> None:
        worker = self.rng.choice(self.workers)
        worker.send(signal.SIGSTOP)
        time.sleep(GROUP_TIMEOUT + self.rng.uniform(4, 6))
        worker.send(signal.SIGCONT)

    def broker_restart(self) -> None:
        self.rng.choice([self.kafka.kill, self.kafka.stop])()
        self.kafka.start()

    def redis_restart(self) -> None:
        with self.watch.lock:
            self.server.kill()
            time.sleep(self.rng.uniform(0, 2))
            self.server.start()
            self.watch.losses += 1

    def flushall(self) -> None:
        with self.watch.lock:
            self.server.call("FLUSHALL")
            self.watch.losses += 1

    def cut_connections(self) -> None:
        for _ in range(5):
            self.relay.cut()
            self.server.call("CLIENT KILL TYPE normal")
            time.sleep(self.rng.uniform(0, 0.5))

    def damaged_snapshot(self) -> None:
        wait_until(lambda: any(self.folder.rglob("*.snapshot")), "a snapshot")
        newest = max(self.folder.rglob("*.snapshot"), key=lambda path: path.name)
        with suppress(FileNotFoundError), newest.open("r+b") as file:
            place = self.rng.randrange(file.seek(0, 2))
            if self.rng.random() < 0.5:
                file.truncate(place)
            else:
                file.seek(place)
                file.write(self.rng.randbytes(8))
        shard = int(re.search(r"shard-(\d+)|$", newest.parent.name)[1] or 0)
        self.sigkill(self.workers[shard])


def check_store(store: Store, client: redis.Redis, truth: Truth) -> list[str]:
    users = sorted(store.user_ids())
    profiles = client.mget(store.keys.profile + user.encode() for user in users)
    stored = (pointed_at(each) or (each and items_in(each)) for each in profiles)
    same = dict(zip(users, stored, strict=True)) == truth.lengths | truth.accounts
    return [] if same else ["the histories and merged ids in Redis are not those of the log"]


def check_model(worker: Process, folder: Path, truth: Truth) -> list[str]:
    """Stop the worker, and compare its last snapshot with the log."""
    worker.stop(120)
    saved = re.findall(r'"Saved a snapshot[^\n]*?"([^"]+\.snapshot)"', worker.log_file.read_text())
    state = load(next(folder.rglob(saved[-1])), {})
    engine, shard, name = state.engine, state.shard, worker.folder.name
    own = [user for user in engine.users.rows if shard.owns(user)]
    rows = np.array([engine.users.rows[user] for user in own], np.int32)
    learned = dict(zip(own, engine.history_lengths(rows).tolist(), strict=True))
    lengths = truth.lengths | {x: truth.lengths[account] for x, account in truth.accounts.items()}
    events, erased = engine.counts["events"], engine.counts["erased"]
    print(
        f"{name}, {shard}: {events:,} events and {erased:,} of erased users, {len(own):,} own ids "
        f"and {len(engine.users.rows) - len(own):,} others, {len(engine.catalogue):,} items"
    )
    checks = {
        "has not counted each event exactly once": events + erased == truth.events,
        "has other histories than the log": learned
        == {user: length for user, length in lengths.items() if shard.owns(user)},
        "has compacted no item away": len(engine.catalogue) < truth.items,
        "has dropped no other shard's user": shard.count == 1
        or len(engine.users.rows) < len(lengths),
    }
    return [f"{name} {failure}" for failure, held in checks.items() if not held]


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    kafka, server = Kafka(folder / "kafka"), Redis(folder / "redis")
    relay, properties = Relay(kafka.port), kafka.folder / "properties"
    advertised = "advertised.listeners=PLAINTEXT://"
    text = properties.read_text().replace(advertised + kafka.address, advertised + relay.address)
    properties.write_text(text)
    flags = ["--kafka", relay.address, "--redis", server.url, "--data", folder / "data"]
    flags += ["--group-timeout", GROUP_TIMEOUT, "--snapshot-period", 15]
    flags += ["--shards", options.shards, "--item-ttl", f"{DAYS // 20}d"]
    first = SABOTAGE.get(options.sabotage, "")
    workers = [
        freshrec(
            *(folder / f"worker-{n}", port, "worker", *flags),
            *("--shard", n % options.shards, "--metrics-port", port),
            first=first,
        )
        for n, port in enumerate(free_port() for _ in range(options.workers))
    ]
    store, rng = open_store(RedisSettings(redis=server.url)), random.Random(options.seed)
    watch, snapshots = Watch(server.url, store), folder / "data" / "freshrec"
    faults = Faults(snapshots, kafka, relay, server, workers, watch, rng)

    def all_are(state: str) -> bool:
        if dead := next((worker for worker in workers if not worker.running), None):
            raise RuntimeError(dead.last_words())
        found = healths(store)
        owned = defaultdict(list)
        for health in found:
            owned[health["shard"]] += health["partitions"]
        good = [each for each in found if each["status"] == state or each.get(state)]
        whole = all(sorted(each) == list(range(6)) for each in owned.values())
        return len(good) == len(workers) and whole

    with kafka, server, ThreadPoolExecutor(2) as pool:
        log = KafkaLog(KafkaSettings(kafka=relay.address))
        log.create()
        stream, watching = (
            Stream(log, watch, options.seed, options.events, options.users),
            pool.submit(watch.run),
        )
        stream.list_items()
        try:
            for worker in workers:
                worker.start()
            wait_until(lambda: all_are("ready"), "the workers", 300)
            kinds = [faults.kinds[n % len(faults.kinds)] for n in range(options.faults)]
            rng.shuffle(kinds)
            for number, fault in enumerate(kinds):
                began, count = time.monotonic(), (options.events + number) // options.faults
                sending = pool.submit(stream.send, count, 8 if fault == faults.sigstop else 3)
                time.sleep(rng.uniform(0.2, 1.5))
                fault()
                sending.result()
                give_up = time.monotonic() + RECOVERY_SECONDS * (rng.random() < 0.35)
                while not (ready := all_are("ready")) and time.monotonic() < give_up:
                    time.sleep(0.2)  # or else the next fault strikes during the recovery
                took, state = time.monotonic() - began, "ready" if ready else "recovering"
                print(f"{number + 1:3} {fault.__name__:17}{took:5.1f} s, {state}", flush=True)
            ended = time.time()
            wait_until(
                lambda: time.time() > ended + 3 and all_are("settled"), "the last lists", 600
            )
            truth = in_the_log(relay.address)
            print(
                f"the log: {truth.events:,} events, {len(truth.lengths):,} users, "
                f"{len(truth.accounts):,} merged ids, {truth.carried:,} entries carried, "
                f"{truth.items:,} items"
            )
            broken = check_store(store, redis.Redis.from_url(server.url), truth)
            broken += [each for worker in workers for each in check_model(worker, snapshots, truth)]
        finally:
            watch.stopping.set()
            for worker in workers:
                worker.kill()
            log.close()
        watching.result()
    print(f"{watch.reads:,} lists read on the way, {len(watch.forgotten)} users forgotten")
    return list(dict.fromkeys(watch.broken + broken))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"events": 1_000_000, "faults": 200, "shards": 2, "workers": 3}
    defaults |= {"users": 20_000, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--sabotage", choices=SABOTAGE)
    options, folder = parser.parse_args(), Path(mkdtemp(prefix="freshrec-faults-"))
    if options.workers < options.shards:
        parser.error("every shard needs a worker")
    print(f"Logs are in {folder}, which is kept if anything fails.")
    Engine.warm_up(ModelSettings())  # compile once, and not in every worker
    if broken := run(options, folder):
        print(f"{len(broken)} violations:", *broken[:10], *broken[10:][-3:], sep="\n  ")
        return 1
    print("Every guarantee held.")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
