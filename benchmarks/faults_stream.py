"""The events of `faults`, the watch on their lists, and what the log holds in the end."""

import random
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import closing, suppress
from typing import NamedTuple

import orjson
import redis
from kafka import KafkaConsumer, TopicPartition

from freshrec.log import LogOutage
from freshrec.log.kafka import KafkaLog
from freshrec.ranking.records import Profile
from freshrec.store import Store
from freshrec.store.formats import HEADER

ITEMS, WATCHED = 5003, 150
DAYS = 400  # of event time, so that shards drop each other's users and items expire

_VISITORS_A_ROUND, _VISITOR_EVENTS = 10, 3
_IDLE_ROUNDS = 4  # before a visitor is merged


def nth_item(user: str, number: int) -> str:
    """A user's items are all different, so the length of a history counts its events."""
    return f"i{(int(user[1:]) % 40 * 100 + number) % ITEMS}"


def items_in(stored: bytes) -> int:
    return Profile.unpack(stored, HEADER.size).items


class Watch:
    """Reads the lists of the most active users over and over, and notes each step back."""

    def __init__(self, url: str, store: Store) -> None:
        self.users = [f"w{number}" for number in range(WATCHED)]
        self.forgotten: dict[str, int] = {}  # with the number of losses before it was in the log
        self.merged_items: Counter[str] = Counter()  # the most that merges have added
        self.broken: list[str] = []
        self.losses = self.reads = 0  # the times that Redis was emptied
        self.lock, self.stopping = threading.Lock(), threading.Event()
        self._client, self._keys = redis.Redis.from_url(url), store.keys
        self._longest: Counter[str] = Counter()
        self._seen_at: dict[str, int] = {}
        self._gone: set[str] = set()

    def run(self) -> None:
        while not self.stopping.wait(0.2):
            with self.lock, suppress(redis.RedisError):
                users, together = list(self.users), self._client.pipeline()
                for user in map(str.encode, users):
                    together.get(self._keys.profile + user).get(self._keys.recs + user)
                values = together.execute()
                for user, profile, recs in zip(users, values[::2], values[1::2], strict=True):
                    self._check(user, profile and items_in(profile), recs)

    def _check(self, user: str, length: int, recs: bytes | None) -> None:
        if recs is None:
            deleted = self._seen_at.pop(user, -1) == self.losses
            if user not in self.forgotten and deleted:
                self.broken.append(f"the list of {user} vanished")
            elif deleted or self.forgotten.get(user, self.losses) < self.losses:
                self._gone.add(user)
            return
        self.reads += 1
        self._seen_at[user], longest = self.losses, self._longest[user]
        if user in self._gone:
            self.broken.append(f"{user} returned after forget")
        if length < longest:
            self.broken.append(f"{user} went back from {longest} events to {length}")
        own = longest - self.merged_items[user]
        if own > 0 and f'"{nth_item(user, own - 1)}"'.encode() in recs:
            self.broken.append(f"the list of {user} shows an item that it had known as seen")
        self._longest[user] = max(length, longest)


class Stream:
    def __init__(self, log: KafkaLog, watch: Watch, seed: int, events: int, users: int) -> None:
        self._users = users
        self._log, self._watch, self._rng = log, watch, random.Random(seed)
        self._counts: Counter[str] = Counter()
        self._active = list(watch.users)
        self._visitors: deque[str] = deque()
        self._aliases: dict[str, str] = {}  # of accounts, the last
        self._step = DAYS * 86_400 / events
        self._time = time.time() - 1.1 * DAYS * 86_400
        self._rounds = 0

    def list_items(self) -> None:
        """Dated today, so that only the passing items of each round expire."""
        self.append([{"op": "item", "item": f"i{number}"} for number in range(ITEMS)])

    def send(self, events: int, seconds: float) -> None:
        """Send this many events over about that time, with merges, and forget a watched user."""
        rng, self._rounds = self._rng, self._rounds + 1
        visitors = [f"v{self._rounds * _VISITORS_A_ROUND + n}" for n in range(_VISITORS_A_ROUND)]
        users = visitors * _VISITOR_EVENTS
        users += [self._any_user(0.1) for _ in range(events - len(users))]
        passing = (f"passing-{self._rounds}-{number}" for number in range(20))
        self.append([{"op": "item", "item": item, "ts": self._time} for item in passing])
        due = len(self._visitors) >= _IDLE_ROUNDS * _VISITORS_A_ROUND
        merging = [self._visitors.popleft() for _ in range(_VISITORS_A_ROUND * due)]
        starts = range(0, len(users), 500)
        for turn, start in enumerate(starts):
            merges = map(self._merge, merging[turn :: len(starts)])
            self.append([*map(self._event, users[start : start + 500]), *merges])
            time.sleep(seconds / len(starts))
        self._visitors += visitors
        user = self._active.pop(rng.randrange(len(self._active)))
        self._watch.forgotten[user] = sys.maxsize
        self.append([{"op": "forget", "user": self._aliases.get(user, user)}])
        with self._watch.lock:
            self._watch.forgotten[user] = self._watch.losses
            self._watch.users.append(f"w{len(self._watch.users)}")
        self._active.append(self._watch.users[-1])

    def append(self, events: list[dict]) -> None:
        """A retry may double messages in the log, so the log is what the workers are held to."""
        messages = [(each.get("user") or each["item"], orjson.dumps(each)) for each in events]
        while True:
            with suppress(LogOutage):
                self._log.append(messages)
                return

    def _any_user(self, watched: float) -> str:
        rng = self._rng
        if rng.random() < watched:
            return rng.choice(self._active)
        return f"u{rng.randrange(self._users)}"

    def _event(self, user: str) -> dict:
        item, self._time = nth_item(user, self._counts[user]), self._time + self._step
        self._counts[user] += 1
        return {"user": user, "item": item, "rating": self._rng.randint(1, 5), "ts": self._time}

    def _merge(self, visitor: str) -> dict:
        account = self._any_user(0.3)
        self._aliases[account] = visitor
        self._watch.merged_items[account] += _VISITOR_EVENTS
        return {"op": "merge", "user": visitor, "into": account, "ts": self._time}


class Truth(NamedTuple):
    events: int
    lengths: dict[str, int]  # of each remaining account: its distinct items
    accounts: dict[str, str]  # of each remaining visitor who was merged
    items: int
    carried: int  # entries that went from shard to shard, repeats included


def in_the_log(address: str) -> Truth:
    """By a plain consumer. The order does not matter, as nobody acts after a merge or erasure."""
    events, carried, listed = 0, 0, set()
    items, accounts, forgotten = defaultdict(set), {}, []
    with closing(KafkaConsumer(bootstrap_servers=address, enable_auto_commit=False)) as consumer:
        partitions = [TopicPartition("ratings", number) for number in range(6)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        ends = consumer.end_offsets(partitions)
        while any(consumer.position(each) < end for each, end in ends.items()):
            polled = consumer.poll(1000, 50_000).values()
            for event in (orjson.loads(record.value) for each in polled for record in each):
                match event.get("op"):
                    case None:
                        events += 1
                        items[event["user"]].add(event["item"])
                    case "item":
                        listed.add(event["item"])
                    case "merge":
                        accounts[event["user"]] = event["into"]
                    case "forget":
                        forgotten.append(event["user"])
                    case "history":
                        carried += len(event["entries"])
    for visitor, account in accounts.items():
        items[account] |= items.pop(visitor)
    for user in forgotten:
        items.pop(accounts.get(user, user), None)
    lengths = {user: len(distinct) for user, distinct in items.items()}
    accounts = {visitor: account for visitor, account in accounts.items() if account in lengths}
    return Truth(events, lengths, accounts, len(listed), carried)
