"""Where the earlier owners of some partitions left off, so that the next one can go on there."""

from collections.abc import Sequence

from freshrec.log import decode_position
from freshrec.store import Progress, Store
from freshrec.worker.group.lease import Term
from freshrec.worker.publish.queue import LOG_START, Journal, Place, earliest


def published_places(
    store: Store, journal: Journal, gained: Term, basis: str
) -> tuple[Place | None, Place | None]:
    """How far all these partitions' users were written, and their items."""
    earlier = [
        each
        for each in (store.progresses() if gained.owned else ())
        if (each.basis, each.partitions, each.shard) == (basis, gained.count, gained.shard)
    ]
    of_users = [each.position for each in earlier]
    of_items = [each.items_position or each.position for each in earlier]
    return _reached(journal, gained, earlier, of_users), _reached(
        journal, gained, earlier, of_items
    )


def _reached(
    journal: Journal, gained: Term, earlier: Sequence[Progress], positions: Sequence[str]
) -> Place | None:
    places = [journal.last_within(decode_position(each)) for each in positions]
    owners = list(zip(places, earlier, strict=True))
    best = (
        max((place for place, each in owners if n in each.owned), key=_serial, default=LOG_START)
        for n in gained.owned
    )
    return earliest(*best)


def _serial(place: Place) -> int:
    return place.serial
