"""What workers publish and readers serve, in Redis or in memory.

    store = open_store(RedisSettings(redis="redis://host"))   # in memory without `redis`

Nothing connects until it is used. A worker writes like this (`Store` and `Lineage` say more):

    lineage = Lineage(store)             # once a process: it names this numbering of items
    epoch = store.epoch()                # then reach freshly fetched end offsets, then write
    guard = Guard(epoch, share.lease_until)
    lineage.publish(guard, ...)          # item data first: records refer to it
    lineage.write(guard, generation, users=publication.users(rows, now), items=...)
    store.heartbeat(Heartbeat(lineage.id, ...))    # every second, also while catching up

| Error | Meaning | The way on |
|---|---|---|
| `StoreOutage` | No answer or a refusal; a part may be written. | Keep the marks; retry. |
| `StoreFull` | An outage for want of memory. | Go on with writes `when_full`. |
| `LeaseExpired` | The write came too late. | Keep the marks; ask for the share again. |
| `StoreLost` | Emptied, restarted or failed over. | New `epoch()`, catch up, write everything. |

An idle worker learns of a loss from `Lineage.publish`, which it calls every second or two.
Readers use `reader.StoreReader`. `keys` has every key name.
"""

from freshrec.settings.redis import RedisSettings
from freshrec.store.backends.keyspace import (
    Confirm,
    Guard,
    LeaseExpired,
    StoreError,
    StoreFull,
    StoreLost,
    StoreOutage,
    StoreUnsupported,
)
from freshrec.store.backends.memory import MemoryKeyspace
from freshrec.store.formats import Heartbeat, Manifest, Progress, Rejection
from freshrec.store.lineage import Lineage
from freshrec.store.store import Store

__all__ = [
    "Confirm",
    "Guard",
    "Heartbeat",
    "LeaseExpired",
    "Lineage",
    "Manifest",
    "MemoryKeyspace",
    "Progress",
    "Rejection",
    "Store",
    "StoreError",
    "StoreFull",
    "StoreLost",
    "StoreOutage",
    "StoreUnsupported",
    "open_store",
]


def open_store(settings: RedisSettings) -> Store:
    if not settings.redis:
        return Store(MemoryKeyspace(), settings.name)
    from freshrec.store.backends.redis import RedisKeyspace  # the client takes a while to import

    return Store(RedisKeyspace(settings), settings.name)
