"""The real worker in simulated surroundings: time, a partitioned log, a group and a store."""

import random
import zlib
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import orjson

from freshrec.log import Chunk, LogOutage, Share
from freshrec.log.checks import check_offset, check_topics
from freshrec.metrics.worker import WorkerMetrics
from freshrec.ranking.records import Profile
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard
from freshrec.store import MemoryKeyspace, Store, StoreError, StoreFull, StoreOutage
from freshrec.store.formats import HEADER, pointed_at
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.restore import Restore
from freshrec.worker.clock import Clock
from freshrec.worker.lifecycle import Worker

TOPIC = "ratings"
START = 1_800_000_000.0
LEASE_SECONDS = 2.0
GROUP_TIMEOUT = 4.0
STANDING_BY = "waiting", "replaced"


class Time:
    def __init__(self):
        self.seconds = 0.0
        self.jobs = []  # "threads" that have not finished, each with the time at which it will
        self.job_seconds = 0.1
        self.clock = Clock(self.now, self.wall, self.sleep, self.background)

    def now(self):
        self.seconds += 1e-5
        return self.seconds

    def wall(self):
        return START + self.now()

    def sleep(self, seconds):
        self.seconds += seconds

    def background(self, job):
        future = _Job(job)
        self.jobs.append((self.seconds + self.job_seconds, future))
        return future

    def run_jobs(self):
        due = [future for at, future in self.jobs if at <= self.seconds]
        self.jobs = [(at, future) for at, future in self.jobs if at > self.seconds]
        for future in due:
            future.exception()


class _Job(Future):
    """Runs when someone waits for it."""

    def __init__(self, job):
        super().__init__()
        self._job = job

    def exception(self, timeout=None):
        if not self.done():
            try:
                self.set_result(self._job())
            except Exception as error:
                self.set_exception(error)
        return super().exception()


class Broker:
    """A `Log` whose feeds deliver random parts of random partitions."""

    topic = TOPIC

    def __init__(self, time, rng, partitions):
        self.time, self.rng = time, rng
        self.messages = {(TOPIC, n): [] for n in range(partitions)}
        self.first = {}  # what retention has left
        self.identity = {TOPIC: "first"}
        self.up = True
        self.stuck = set()  # partitions without a leader
        self.chunk = 200
        self.groups = defaultdict(lambda: Group(self))

    @property
    def count(self):
        return sum(topic == TOPIC for topic, _ in self.messages)

    @property
    def ends(self):
        return {partition: len(messages) for partition, messages in self.messages.items()}

    def create(self):
        self.reach()

    def reach(self):
        if not self.up:
            raise LogOutage("The broker does not answer.")

    def append(self, messages):
        for key, value in messages:
            self.put(value, zlib.crc32(key.encode()) % self.count)
        return self.ends

    def put(self, value, number, topic=TOPIC):
        value = orjson.dumps(value) if isinstance(value, dict | list) else value
        self.messages.setdefault((topic, number), []).append((value, self.time.wall()))

    def add_partition(self):
        self.messages[TOPIC, self.count] = []
        for group in self.groups.values():
            group.rebalance()

    def read(self, position, *, identity=None, sources=(), start_time=None):
        self.reach()
        check_topics(TOPIC, identity or {}, self.identity)
        return Feed(self, position, {TOPIC, *sources})

    def was_read_by(self, name):
        return self.groups[name].generation > 0

    def join(self, name, position):
        return Member(self, self.groups[name])

    @property
    def members(self):
        return [member for group in self.groups.values() for member in group.members]

    def expire_members(self):
        for group in self.groups.values() if self.up else ():
            alive = [x for x in group.members if self.time.seconds < x.heard + GROUP_TIMEOUT]
            if alive != group.members:
                group.members = alive
                group.rebalance()


class Group:
    def __init__(self, broker):
        self._broker, self.members, self.generation = broker, [], 0

    def rebalance(self):
        self.generation += 1
        count, now = self._broker.count, self._broker.time.seconds
        for place, member in enumerate(self.members):
            numbers = range(place, count, len(self.members))
            free_at = now + LEASE_SECONDS * (self.generation > 1)
            kept = member.usable_at if member.count == count else {}
            member.usable_at = {number: kept.get(number, free_at) for number in numbers}
            member.count = count


class Feed:
    def __init__(self, broker, position, topics):
        self._broker, self._topics, self._paused = broker, topics, set()
        self._position, self._ends = {}, {}
        self.stalled_until = 0.0
        self.identity = dict(broker.identity)
        self._survey(position)

    @property
    def position(self):
        return dict(self._position)

    @property
    def ends(self):
        return dict(self._ends)

    def _survey(self, saved):
        broker = self._broker
        self._ends = {each: end for each, end in broker.ends.items() if each[0] in self._topics}
        for partition, end in self._ends.items():
            first = broker.first.get(partition, 0)
            self._position[partition] = saved.get(partition, first)
            check_offset(partition, self._position[partition], first, end)

    def poll(self, timeout):
        broker, chunks = self._broker, []
        if flowing := broker.up and broker.time.seconds > self.stalled_until:
            self._survey(self._position)
        for partition, start in self._position.items() if flowing else ():
            if partition in self._paused | broker.stuck or broker.rng.random() < 0.2:
                continue
            if part := broker.messages[partition][
                start : start + broker.rng.randint(1, broker.chunk)
            ]:
                stop = self._position[partition] = start + len(part)
                values, arrivals = map(list, zip(*part, strict=True))
                offsets, arrivals = np.arange(start, stop), np.array(arrivals, np.float64)
                chunks.append(
                    Chunk(partition, values, offsets, arrivals, stop, self._ends[partition])
                )
        broker.time.sleep(0.001 if chunks else timeout + 0.001)
        return chunks

    def fetch_ends(self, timeout=5.0):
        self._broker.reach()
        self._survey(self._position)
        return self.ends

    def pause(self, partitions):
        self._paused |= set(partitions)

    def resume(self, partitions):
        self._paused -= set(partitions)

    def close(self):
        pass


class Member:
    def __init__(self, broker, group):
        self._broker, self._group = broker, group
        self._share = Share({}, 1, 0.0)
        self.usable_at, self.count, self.heard = {}, 0, 0.0

    def renew(self):
        """What the membership's thread does while its process runs."""
        broker = self._broker
        if not broker.up:
            return
        now = self.heard = broker.time.seconds
        if self not in self._group.members:
            self.usable_at = {}
            self._group.members.append(self)
            self._group.rebalance()
        since = {number: at for number, at in self.usable_at.items() if at <= now}
        self._share = Share(since, self.count, now + LEASE_SECONDS)

    def share(self):
        return self._share

    def commit(self, position):
        pass

    def close(self):
        if self in self._group.members:
            self._group.members.remove(self)
            self._group.rebalance()


class Keyspace(MemoryKeyspace):
    def __init__(self, time):
        super().__init__(time.now)
        self.up, self.full = True, False
        self.before_write = lambda commands: None
        self.after_write = lambda commands: None

    def reach(self):
        if not self.up:
            raise StoreOutage("Redis does not answer.")

    def epoch(self):
        self.reach()
        return super().epoch()

    def call(self, *command):
        self.reach()
        return super().call(*command)

    def scan(self, prefix):
        self.reach()
        return super().scan(prefix)

    def write(self, guard, commands, expected=None):
        if self.full and not guard.when_full:
            raise StoreFull("Redis is full.")
        if not commands:
            return
        self.before_write(commands)
        self.reach()
        super().write(guard, commands, expected)
        self.after_write(commands)

    def send(self, guard, parts):
        """As with Redis, an error shows only when the writes are confirmed."""
        outcome = Future()
        try:
            outcome.set_result(super().send(guard, parts))
        except StoreError as error:
            outcome.set_exception(error)
        return outcome.result


class Process:
    """One worker, as the operating system would see it."""

    def __init__(self, site, settings, model):
        self.metrics = WorkerMetrics()
        self.shard = Shard(*settings.asked_shard)
        self.frozen_until = 0.0
        self.in_step = False
        parts = site.broker, site.store, "freshrec", self.metrics, site.time.clock
        self.worker = Worker(settings, model, *parts)

    @property
    def health(self):
        return self.metrics.health

    @property
    def engine(self):
        return self.worker.loop.state.engine

    def step(self):
        if membership := self.worker._group.membership:
            membership.renew()
        self.in_step = True
        try:
            self.worker.step()
        finally:
            self.in_step = False


class Site:
    """A deployment. Time passes only in `run` and `until`."""

    def __init__(self, folder, *, partitions=3, seed=0):
        self.folder = folder
        self.rng = random.Random(seed)
        self.time = Time()
        self.broker = Broker(self.time, self.rng, partitions)
        self.keyspace = Keyspace(self.time)
        self.store = Store(self.keyspace)
        self.processes = []

    def start(self, **given):
        model = {
            name: given.pop(name) for name in list(given) if name in ModelSettings.model_fields
        }
        settings = WorkerSettings(**{"data": self.folder, **given})
        self.processes.append(Process(self, settings, ModelSettings(**model)))
        return self.processes[-1]

    def start_shards(self, count, **given):
        return [self.start(shards=count, shard=index, **given) for index in range(count)]

    def restore_empty(self, data=None):
        settings = WorkerSettings(data=data or self.folder)
        restore = Restore(Folder(settings.data / "freshrec"), self.broker, settings)
        restore.save(restore.empty(ModelSettings()))

    def stop(self, process):
        self.processes.remove(process)
        process.worker.close(clean=True)

    def kill(self, process):
        self.processes.remove(process)
        if (loop := process.worker.loop) and (writing := loop._saver._writing):
            writing.write.cancel()
        if loop and (attempt := loop._retrainer._attempts._file):
            attempt.close()

    def send(self, *events):
        return self.broker.append(
            (str(event.get("user", "")), event) if isinstance(event, dict) else ("", event)
            for event in events
        )

    def step(self):
        self.time.sleep(0.001)
        self.time.run_jobs()
        self.broker.expire_members()
        awake = [
            each
            for each in self.processes
            if not each.in_step and each.frozen_until <= self.time.seconds
        ]
        for process in awake:
            if process in self.processes and not process.in_step:
                process.step()
        if not awake:
            self.time.sleep(0.05)

    def run(self, seconds):
        end = self.time.seconds + seconds
        while self.time.seconds < end:
            self.step()

    def skip(self, seconds):
        """Let a long time pass cheaply, as if all were idle."""
        self.time.sleep(seconds)
        for member in self.broker.members:
            member.heard += seconds

    def until(self, condition, seconds=60):
        """Run until `condition()` holds, and return the time that took."""
        began = self.time.seconds
        while not condition():
            assert self.time.seconds < began + seconds, [each.health for each in self.processes]
            self.step()
        return self.time.seconds - began

    def settle(self, seconds=60):
        """Run until everything is learned and written."""
        for process in self.processes:
            process.metrics.health = replace(process.health, settled=False)

        def settled():
            writing = [each for each in self.processes if each.health.status not in STANDING_BY]
            owned = defaultdict(list)
            for process in writing:
                owned[process.shard] += process.health.partitions
            whole = [sorted(each) == list(range(self.broker.count)) for each in owned.values()]
            return (
                bool(whole)
                and all(whole)
                and all(
                    each.health.settled
                    and not each.health.retraining
                    and self.broker.ends.items() >= each.worker.loop._consumer.position.items()
                    for each in writing
                )
            )

        return self.until(settled, seconds)

    def get(self, key):
        value = self.keyspace.values.get(f"freshrec:{key}".encode())
        return orjson.loads(value) if isinstance(value, bytes) else value

    def listed(self, key):
        return [name for name, _ in self.get(key)["items"]]

    def history_length(self, user):
        value = self.keyspace.values.get(self.store.keys.profile + user.encode())
        if account := pointed_at(value):
            return self.history_length(account)
        return value and Profile.unpack(value, HEADER.size).items

    def rejections(self):
        return list(map(orjson.loads, self.keyspace.values.get(self.store.keys.rejections, ())))

    def snapshots(self):
        return sorted((self.folder / "freshrec").rglob("*.snapshot"))

    def files_with(self, text):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return [path for path in files if text.encode() in path.read_bytes()]

    def keys_with(self, text):
        return [key for key, value in self.keyspace.values.items() if text in repr((key, value))]


def ratings(count, *, users=20, items=30, seed=0):
    rng = random.Random(seed)
    return [
        {
            "user": f"u{rng.randrange(users)}",
            "item": f"i{rng.randrange(items)}",
            "rating": rng.randint(1, 5),
        }
        for _ in range(count)
    ]
