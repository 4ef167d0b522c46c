"""What the log's tests share."""

import time

from freshrec.log import covers


def drain(feed):
    """Every chunk up to the log's present end."""
    ends, chunks = feed.fetch_ends(30), []
    deadline = time.monotonic() + 60
    while not covers(feed.position, ends):
        assert time.monotonic() < deadline, f"stuck at {feed.position}, short of {ends}"
        chunks += feed.poll(0.2)
    return chunks


def values(chunks):
    return [value for chunk in chunks for value in chunk.values]


def numbered(count, start=0, keys=7):
    return [(f"u{n % keys}", b"%d" % n) for n in range(start, start + count)]
