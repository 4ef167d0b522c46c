"""Seeded faults against the real loop. FAULT_SEEDS=200 runs more of them."""

import math
import os
from collections import defaultdict

import pytest

from freshrec.engine import carry
from freshrec.log import decode_position
from freshrec.ranking.records import Profile
from freshrec.shard import WHOLE, Shard
from freshrec.store import Manifest, StoreOutage
from freshrec.store.formats import HEADER, merge_mark, pointed_at
from freshrec.worker.group import lease
from freshrec.worker.group.layout import Layout
from freshrec.worker.group.lease import Term
from tests.worker.simulated import GROUP_TIMEOUT, START, Keyspace

ITEMS = 60
SETTINGS = {"snapshot_period": 6, "erasure_period": 30, "rank": 4, "list_size": 5}
SETTINGS |= {"item_ttl": "10d"}
TWO_SHARDS = Shard(2, 0), Shard(2, 1), Shard(2, 1)
HOUR = 3600  # of event time between two events, so that shards soon drop each other's users


class Broken(Exception):
    """A guarantee did not hold."""


class Referee:
    """Sends the events, and checks each write to the store as it lands.

    No id has an item twice, so the length of a stored history counts the events it reflects.
    """

    def __init__(self, site):
        self.site, self.rng = site, site.rng
        self.places = defaultdict(list)  # each id's events, as partitions, offsets and items
        self.active = [f"user-{n:03}" for n in range(25)]
        self.resting = []
        self.merges = {}  # by visitor: the account and the offset
        self.forgotten, self.deleted, self.pointing, self.reflected = set(), set(), set(), {}
        self.bad = self.named = 0
        self.faults = []
        self.time = START - 20_000 * HOUR
        for item in range(ITEMS):  # these never expire, and others do
            for number in range(site.broker.count):
                site.broker.put({"op": "item", "item": item, "ts": START}, number)

    def send(self, count):
        broker = self.site.broker
        for _ in range(count):
            user, number = self.rng.choice(self.active), self.rng.randrange(broker.count)
            item = (int(user[5:]) + 7 * len(self.places[user])) % ITEMS
            self.time += HOUR
            event = {"user": user, "item": item, "rating": self.rng.randint(1, 5), "ts": self.time}
            if self.rng.random() < 0.03:
                self.bad += 1
                broker.put(event | {"rating": "many"}, number)
                broker.put({"op": "item", "item": f"passing-{self.bad}", "ts": self.time}, number)
                continue
            self.places[user].append((("ratings", number), broker.ends["ratings", number], item))
            broker.put(event, number)
            if len(self.places[user]) == ITEMS or self.rng.random() < 0.05:
                self.resting.append(self.replace(user))

    def replace(self, user):
        self.named += 1
        self.active[self.active.index(user)] = f"user-{self.named + 100}"
        return user

    def account(self, user):
        return self.account(self.merges[user][0]) if user in self.merges else user

    def names(self, user, before=math.inf):
        """The id, and those merged into it before an offset."""
        merged = (
            x for x, (into, offset) in self.merges.items() if into == user and offset < before
        )
        return [user, *(name for each in merged for name in self.names(each, before))]

    def merge(self):
        """Of the visitor who has rested longest, who then acts again. All go in one partition."""
        visitors = [each for each in self.resting if each not in self.merges]
        account = self.account(self.rng.choice(self.active + self.resting))
        if visitors and visitors[0] != account:
            self.merges[visitors[0]] = account, self.site.broker.ends["ratings", 0]
            self.site.broker.put(
                {"op": "merge", "user": visitors[0], "into": account, "ts": self.time}, 0
            )
            if len(self.places[visitors[0]]) < ITEMS:
                self.active.append(self.resting.pop(self.resting.index(visitors[0])))

    def forget(self):
        user = self.rng.choice(self.active + self.resting)
        for name in self.names(self.account(user)):
            self.forgotten.add(name)
            if name in self.active:
                self.replace(name)
            else:
                self.resting.remove(name)
        self.site.broker.put({"op": "forget", "user": user}, 0)

    def check_write(self, commands):
        keys = self.site.store.keys
        for name, *arguments in commands:
            if name == "HSET" and arguments[0] == keys.manifests:
                self.check_progress(Manifest.unpack(arguments[2]).progress)
            for place, key in enumerate(arguments if name in ("MSET", "UNLINK") else ()):
                if not key.startswith(keys.profile) or (name == "MSET" and place % 2):
                    continue
                user = key.removeprefix(keys.profile).decode()
                if name == "UNLINK":
                    self.require(user in self.forgotten, f"{user} was deleted")
                    self.deleted.add(user)
                    continue
                self.require(user not in self.deleted, f"{user} returned after forget")
                if pointed_at(arguments[place + 1]):
                    self.pointing.add(user)
                    continue
                length = Profile.unpack(arguments[place + 1], HEADER.size).items
                self.require(user not in self.pointing, f"{user} lost an event: its merge")
                self.require(length >= self.reflected.get(user, 0), f"{user} lost an event")
                self.reflected[user] = length

    def items(self, user, position):
        names = self.names(user, position.get(("ratings", 0), 0))
        places = (place for name in names for place in self.places.get(name, ()))
        return {item for at, offset, item in places if offset < position.get(at, 0)}

    def check_progress(self, progress):
        """`after=` relies on this."""
        position = decode_position(progress.position)
        term = Term(dict.fromkeys(progress.owned, 0), progress.partitions, "", progress.shard)
        for user in filter(term.owns, self.places.keys() - self.forgotten - self.pointing):
            if merge_mark(user) not in progress.merging:
                kept = self.reflected.get(user, 0) >= len(self.items(user, position))
                self.require(kept, f"{user} lacks a promised event")

    def check_end(self):
        site, sent = self.site, sum(map(len, self.places.values()))
        for process in site.processes:
            counts = process.engine.counts
            assert counts["events"] + counts["erased"] == sent, self.faults
            assert process.health.rejections == {"bad_rating": self.bad}, self.faults
            assert len(process.engine.catalogue) < ITEMS + self.bad, "items have been compacted"
        for user, places in self.places.items():
            if user in self.forgotten:
                assert not site.keys_with(user) + site.files_with(user), self.faults
            elif places:
                expected = len(self.items(self.account(user), site.broker.ends))
                assert site.history_length(user) == expected, (user, self.faults)
        assert len(site.store.manifests()) == len(site.processes), "old item data is collected"

    def require(self, condition, failure):
        if not condition:
            raise Broken(f"{failure} after {self.faults}")


class Faults:
    def __init__(self, site, referee):
        self.site, self.rng, self.referee = site, site.rng, referee
        self.mend_at = math.inf

    def strike(self, name):
        self.referee.faults.append(name)
        getattr(self, name)()

    def mend(self, *, now=False):
        if now or self.site.time.seconds > self.mend_at:
            self.site.broker.up = self.site.keyspace.up = True
            self.site.keyspace.full = False
            self.site.broker.stuck.clear()

    def later(self):
        self.mend_at = self.site.time.seconds + self.rng.uniform(0.5, 7)

    def start(self, shard):
        self.site.start(shards=shard.count, shard=shard.index, **SETTINGS)

    def stop_the_replaced(self):
        for process in [each for each in self.site.processes if each.health.status == "replaced"]:
            self.site.stop(process)

    def split(self):
        shard = min(each.shard for each in self.site.processes)
        for index in shard.index, shard.index + shard.count:
            self.start(Shard(2 * shard.count, index))

    def fault_kill(self):
        self.site.kill(process := self.rng.choice(self.site.processes))
        self.start(process.shard)

    def fault_restart(self):
        self.site.stop(process := self.rng.choice(self.site.processes))
        self.start(process.shard)

    def fault_kill_while_merging(self):
        for _ in range(3):
            self.referee.merge()
        self.site.run(self.rng.uniform(0, 0.6))
        self.fault_kill()

    def fault_freeze(self):
        self.rng.choice(self.site.processes).frozen_until = self.site.time.seconds + 8

    def fault_freeze_while_writing(self):
        site = self.site

        def freeze(commands):
            if commands[0][0] == "MSET":
                site.keyspace.before_write = lambda commands: None
                self.referee.forget()
                for _ in range(2 * int(GROUP_TIMEOUT) + 2):
                    self.referee.send(15)
                    site.run(1)

        site.keyspace.before_write = freeze

    def fault_takeover_by_slow_readers(self):
        quick, *slow = self.rng.sample(self.site.processes, len(self.site.processes))
        for loop in filter(None, (process.worker.loop for process in slow)):
            loop._consumer.feed.stalled_until = self.site.time.seconds + 6
        self.referee.send(30)
        self.site.run(1)
        self.site.stop(quick)
        self.site.run(4)
        self.start(quick.shard)

    def fault_lost_reply(self):
        keyspace = self.site.keyspace

        def lose(commands):
            keyspace.after_write = self.referee.check_write
            self.referee.check_write(commands)
            raise StoreOutage("The connection was cut.")

        keyspace.after_write = lose

    def fault_broker_outage(self):
        self.site.broker.up = False
        self.later()

    def fault_partition_without_leader(self):
        self.site.broker.stuck.add(self.rng.choice(list(self.site.broker.messages)))
        self.later()

    def fault_store_outage(self):
        self.site.keyspace.up = False
        self.later()

    def fault_full_store(self):
        self.site.keyspace.full = True
        self.later()

    def fault_flush(self):
        self.site.keyspace.empty()

    def fault_damaged_snapshot(self):
        if snapshots := sorted(self.site.snapshots(), key=lambda path: path.name):
            data = bytearray(snapshots[-1].read_bytes())
            data[self.rng.randrange(len(data))] ^= 1
            snapshots[-1].write_bytes(data)
        self.fault_kill()

    def fault_added_partition(self):
        self.site.broker.add_partition()

    def fault_forget(self):
        self.referee.forget()

    def fault_retrain(self):
        self.site.send({"op": "retrain"})


def simulate(site, names, shards=(WHOLE,) * 3):
    referee = Referee(site)
    faults = Faults(site, referee)
    site.keyspace.after_write = referee.check_write
    site.broker.chunk = 12
    for shard in shards:
        faults.start(shard)
    for name in names:
        for _ in range(site.rng.randint(1, 6)):
            referee.send(site.rng.randint(1, 25))
            site.run(site.rng.uniform(0, 1))
            faults.mend()
        referee.merge()
        faults.strike(name)
    site.keyspace.before_write = lambda commands: None
    faults.mend(now=True)
    site.run(15)  # for the dead to fall silent
    site.settle()
    faults.stop_the_replaced()
    site.run(45)  # for erasure, and for the item data of the dead to be collected
    referee.check_end()


def every_fault_twice(site):
    kinds = [name for name in vars(Faults) if name.startswith("fault_")]
    return site.rng.sample(kinds * 2, 2 * len(kinds))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", "3"))))
def test_no_fault_loses_or_doubles_an_event(make_site, seed):
    site = make_site(seed=seed)
    simulate(site, every_fault_twice(site))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", "1"))))
def test_nor_does_one_among_shards_that_merge_users_and_are_split(make_site, seed):
    site = make_site(seed=seed)
    names = every_fault_twice(site)
    names.insert(site.rng.randrange(len(names)), "split")
    simulate(site, names, TWO_SHARDS)
    assert {each.shard for each in site.processes} == {Shard(2, 1), Shard(4, 0), Shard(4, 2)}


def _without_carrying(monkeypatch):
    monkeypatch.setattr(carry, "_add", lambda state, row, entries: None)


def _without_taking_turns(monkeypatch):
    monkeypatch.setattr(Layout, "_standing", lambda self, able: "writing")
    monkeypatch.setattr(Layout, "others_wrote_since", lambda self, wall_time: False)


@pytest.mark.parametrize(
    ("sabotage", "names"),
    [
        (_without_carrying, ["fault_retrain"] * 20),
        (_without_taking_turns, ["split", *["fault_takeover_by_slow_readers"] * 6]),
    ],
)
def test_the_simulation_notices_a_missing_safeguard_of_shards(site, monkeypatch, sabotage, names):
    sabotage(monkeypatch)
    with pytest.raises(Broken, match=r"lost an event|lacks a promised event"):
        simulate(site, names, TWO_SHARDS)


def _without_leases(monkeypatch):
    write = Keyspace.write
    monkeypatch.setattr(
        Keyspace,
        "write",
        lambda self, guard, *rest: write(self, guard._replace(lease_until=math.inf), *rest),
    )


def _without_catching_up(monkeypatch):
    monkeypatch.setattr(lease, "covers", lambda reached, wanted: True)


@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [
        (_without_leases, "fault_freeze_while_writing"),
        (_without_catching_up, "fault_takeover_by_slow_readers"),
    ],
)
def test_the_simulation_notices_a_missing_safeguard(site, monkeypatch, sabotage, fault):
    sabotage(monkeypatch)
    with pytest.raises(Broken, match=r"lost an event|returned after forget|was deleted"):
        simulate(site, [fault] * 6)
