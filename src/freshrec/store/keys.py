"""Every key's name. A name that ends in a colon is followed by an id."""

import re
from typing import Literal, NamedTuple

from freshrec.ranking.records import FORMAT

# The fields of a lineage's hash. The first page of a part is under the part's own name.
ID, MANIFEST = b"id", b"manifest"
SHARED, COUNTS = "shared", "counts"
ATTRIBUTE = "attribute."

_KEY = re.compile(
    rb"(?:(?P<public>recs|similar-users|similar)|(?P<version>\d+)(?P<private>[phi]?)):"
)


def matrix_part(name: str, generation: int) -> str:
    return f"{name}:{generation}"


def attribute_part(name: str) -> str:
    return ATTRIBUTE + name.encode().hex()


def catalogue_field(number: int) -> bytes:
    return b"page:%d" % number


def later_fields(part: str, version: int, pages: int) -> list[bytes]:
    """Where the other pages of one version of a part are."""
    return [f"{part}:{version}:{number}".encode() for number in range(1, pages)]


def patch_fields(part: str, version: int, stop: int, start: int = 0) -> list[bytes]:
    """Where its patches are."""
    return [f"{part}:{version}+{number}".encode() for number in range(start, stop)]


class StoredKey(NamedTuple):
    key: bytes
    kind: Literal["user", "item", "other"]
    id: str  # for "other", the rest of the key
    outdated: bool  # it is private, and of an earlier format


class Keys:
    def __init__(self, name: str, version: int = FORMAT) -> None:
        self.earlier = [Keys(name, each) for each in range(1, version)]
        self.prefix = public = f"{name}:".encode()
        self.recs = public + b"recs:"
        self.similar = public + b"similar:"
        self.similar_users = public + b"similar-users:"
        self.trending = public + b"trending"
        self.popularity = public + b"popularity"
        self.status = public + b"status"

        self._private = public + b"%d" % version
        self.profile = self._private + b"p:"
        self.history = self._private + b"h:"
        self.item = self._private + b"i:"

        # The braces put these in one Cluster slot, where they change in one step.
        self._together = self._private + b":{%s}:" % name.encode()
        self.stamp = self._together + b"stamp"  # changes with every manifest
        self.manifests = self._together + b"manifests"
        self.handovers = self._together + b"handovers"  # by partition: a last owner's manifest
        self.heartbeats = self._together + b"heartbeats"
        self.rejections = self._together + b"rejections"

    def parse(self, key: bytes) -> StoredKey | None:
        """None for a key that no id has, unless it is of an earlier format."""
        if not (match := _KEY.match(key, len(self.prefix))):
            return None
        version, tag = int(match["version"] or FORMAT), match["private"] or match["public"]
        if version > FORMAT or (version == FORMAT and not tag):
            return None
        kind: Literal["user", "item", "other"] = "item" if tag in (b"i", b"similar") else "user"
        name = key[match.end() :].decode(errors="replace")
        return StoredKey(key, kind if tag else "other", name, version < FORMAT)

    def lineage(self, lineage: int) -> bytes:
        return self._together + b"%08x" % lineage

    def draft(self, key: bytes, writer: str) -> bytes:
        """Where one writer builds the next value of `key`, in the same slot."""
        return self._private + b":{%s}:%s" % (key, writer.encode())

    def epoch(self, tag: int) -> bytes:
        """The epoch of the server that holds the slot of `tag`."""
        return self._private + b":{%d}:epoch" % tag

    def turn(self, tag: int, writer: str) -> bytes:
        """The number of one writer's last write to that server."""
        return self._private + b":{%d}:%s" % (tag, writer.encode())
