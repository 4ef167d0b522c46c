"""Places in the log, and their form as opaque URL-safe text."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Mapping

Partition = tuple[str, int]
"""A topic and a partition number."""

Position = dict[Partition, int]
"""The offset of the next message in each partition. One that is left out is at its start."""

_ENTRY = re.compile(r"([\w.-]{1,249}):(\d{1,9}):(\d{1,18})", re.ASCII)


def covers(reached: Mapping[Partition, int], wanted: Mapping[Partition, int]) -> bool:
    """Whether whoever has read up to `reached` has read everything before `wanted`."""
    return all(reached.get(partition, 0) >= offset for partition, offset in wanted.items())


def encode_position(position: Mapping[Partition, int]) -> str:
    """Non-empty text of letters, digits, `-` and `_`."""
    entries = [f"{topic}:{number}:{offset}" for (topic, number), offset in sorted(position.items())]
    return urlsafe_b64encode(",".join(["1", *entries]).encode()).decode().rstrip("=")


def decode_position(text: str) -> Position:
    """The inverse of `encode_position`. Raises ValueError for any other text."""
    try:
        padded = text + "=" * (-len(text) % 4)
        version, *entries = b64decode(padded, altchars="-_", validate=True).decode().split(",")
    except ValueError:
        version, entries = "", []
    matches = [match for entry in entries if (match := _ENTRY.fullmatch(entry))]
    if version != "1" or len(matches) != len(entries):
        raise ValueError("not a position: pass on the one that came back when the event was sent")
    return {(match[1], int(match[2])): int(match[3]) for match in matches}
