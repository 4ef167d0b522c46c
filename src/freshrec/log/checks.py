"""The rules that both logs apply to what is appended and to where reading starts."""

import time
from collections.abc import Iterable, Iterator, Mapping

from freshrec.log.errors import LogError, LogLost, MessageTooLarge
from freshrec.log.interface import MAX_MESSAGE_BYTES, Message
from freshrec.log.position import Partition

_RUN_MESSAGES = 1024  # with more, the producer's futures live to meet the garbage collector
_RUN_BYTES = 1 << 20

_START_AGAIN = (
    "To learn again from what the log holds now, move the snapshots out of the data folder and "
    "start again; import the older events first if you have them."
)

Run = list[tuple[bytes, bytes]]


def runs(messages: Iterable[Message]) -> Iterable[Run]:
    """`messages` as bytes, in runs of bounded size. A list is checked whole before any is used."""
    return list(_runs(messages)) if isinstance(messages, list) else _runs(messages)


def _runs(messages: Iterable[Message]) -> Iterator[Run]:
    run: Run = []
    run_bytes = 0
    for text, value in messages:
        key = text.encode()
        size = len(key) + len(value)
        if size > MAX_MESSAGE_BYTES:
            raise MessageTooLarge(
                f"A message has {size:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}."
            )
        run.append((key, value))
        run_bytes += size
        if len(run) == _RUN_MESSAGES or run_bytes >= _RUN_BYTES:
            yield run
            run, run_bytes = [], 0
    if run:
        yield run


def lost(cause: str) -> LogLost:
    return LogLost(f"{cause} {_START_AGAIN}")


def check_identity(own_topic: str, saved: Mapping[str, str], found: Mapping[str, str]) -> None:
    """Refuse to continue a state that was learned from other topics than those `found`."""
    if saved and own_topic not in saved:
        raise lost(
            f"The saved state was learned from another log ({', '.join(saved)}), not from "
            f"{own_topic}. Check the kafka and topic settings."
        )
    for topic, identity in found.items():
        if saved.get(topic, identity) != identity:
            raise lost(
                f"The log {topic} was recreated, or this is another cluster: its id is {identity}, "
                f"but the state was learned from {saved[topic]}."
            )


def check_offset(partition: Partition, offset: int, first: int, end: int) -> None:
    """Refuse to continue at `offset` in a partition that now runs from `first` to `end`."""
    topic, number = partition
    if offset < first:
        raise lost(
            f"Retention has deleted messages {offset:,} to {first - 1:,} of {topic} partition "
            f"{number}, which the state has not learned. A newer snapshot, such as another "
            "worker's, can continue."
        )
    if offset > end:
        raise lost(
            f"The state has learned {topic} partition {number} up to offset {offset:,}, but it "
            f"now ends at {end:,}: the log was cut short or restored from a backup. An older "
            "snapshot can continue."
        )


def check_start_time(start_time: float | None) -> None:
    if start_time is not None and not 0 <= start_time <= time.time():
        raise LogError("The start time must lie between 1970 and now.")
