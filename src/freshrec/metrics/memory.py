"""How much more memory this process can get before Linux ends it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Room(NamedTuple):
    """Bytes."""

    available: int
    limit: int


class _Version(NamedTuple):
    """Where one version of control groups keeps its figures."""

    mount: str
    limit: str
    usage: str
    prefix: str  # of the lines of memory.stat that count the groups below too


_BY_CONTROLLER = {
    "": _Version("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": _Version(
        "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
    ),
}


def room(root: Path = Path("/")) -> Room | None:
    """That of the machine or of a control group above us, whichever is least. None off Linux.

    Other processes count against it too. Cached files do not, as the kernel drops them in need.
    """
    try:
        machine = _figures(root / "proc/meminfo")
    except OSError:
        return None
    return min([Room(1024 * machine["MemAvailable:"], 1024 * machine["MemTotal:"]), *_groups(root)])


def _groups(root: Path) -> Iterator[Room]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, own = line.split(":", 2)
            if version := _BY_CONTROLLER.get(controller):
                # A container may see its own group at the mount, under a longer name.
                for group in (path := Path(own.lstrip("/")), *path.parents):
                    with suppress(OSError, ValueError, KeyError):  # no such group, or no limit
                        yield _group(root / version.mount / group, version)


def _group(folder: Path, version: _Version) -> Room:
    limit, usage = (int((folder / name).read_text()) for name in (version.limit, version.usage))
    figures = _figures(folder / "memory.stat")
    cached = sum(figures[version.prefix + name] for name in ("active_file", "inactive_file"))
    return Room(max(limit - usage + cached, 0), limit)


def _figures(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
