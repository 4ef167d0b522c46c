"""Look up single messages, to see that the log still holds what was read from it."""

from contextlib import closing

from kafka import errors

from freshrec.log.errors import LogOutage
from freshrec.log.identity import Bookmark
from freshrec.log.kafka.clients import Clients
from freshrec.log.kafka.plain_fetch import PlainFetch
from freshrec.log.kafka.records import Records, Undecodable, bookmark_of
from freshrec.log.position import Partition, Position


def bookmarks_at(clients: Clients, position: Position) -> dict[Partition, Bookmark]:
    """Those of the messages at `position`, where compaction has left one."""
    if not position:
        return {}
    try:
        try:
            with closing(Records(clients, position)) as records:
                first = records.first_records(clients.settings.kafka_timeout)
        except Undecodable:
            with closing(PlainFetch(clients, position)) as plain:
                first = {at: found[0] for at, found in plain.fetch(0, frozenset()).items()}
    except errors.OffsetOutOfRangeError as error:  # retention has just moved on
        raise LogOutage(f"Cannot check the log just now: {error}") from error
    return {at: bookmark_of(each) for at, each in first.items() if each.offset == position[at]}
