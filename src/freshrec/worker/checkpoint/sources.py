"""Find the snapshots that together hold some users, for a command that reads them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from freshrec import snapshot
from freshrec.shard import WHOLE, Shard
from freshrec.worker.checkpoint.folder import Folder, lacks_users
from freshrec.worker.checkpoint.requests import request_snapshot
from freshrec.worker.checkpoint.state import Label
from freshrec.worker.errors import WorkerError


class Source(NamedTuple):
    path: Path
    shards: frozenset[Shard]  # the users to take from it; all have one count

    def gives(self, user_id: str) -> bool:
        count = next(iter(self.shards)).count
        return count == 1 or Shard.of(user_id, count) in self.shards


class _Found(NamedTuple):
    path: Path
    label: Label
    current: bool  # it was named, or a running worker has just saved it


def sources(paths: Sequence[Path], name: str, wanted: Shard = WHOLE) -> list[Source]:
    """For each user of `wanted`, the best among files and data folders. The best comes first.

    A worker that is running on a folder saves now. Raises `WorkerError` if users are missing.
    """
    found = [each for path in paths for each in _found_at(path, name, wanted)]
    found.sort(key=lambda each: (each.label.restored_at, each.label.rank), reverse=True)
    near = [each for each in found if each.label.shard.overlaps(wanted)]
    # A shard that has been split is out of date, although its parts may be on other machines.
    usable = [
        each
        for place, each in enumerate(near)
        if each.current or not any(_is_part(better, each) for better in near[:place])
    ]
    taken: defaultdict[Path, set[Shard]] = defaultdict(set)
    missing = []
    for part in wanted.parts([each.label.shard for each in near]):
        if holder := next((each for each in usable if each.label.shard.contains(part)), None):
            taken[holder.path].add(part)
        else:
            missing.append(part)
    if not near:
        raise WorkerError(lacks_users(found[0].path, found[0].label.shard, wanted))
    if missing:
        raise WorkerError(
            f"{near[0].path} is of {near[0].label.shard}, and there is no current snapshot of "
            f"{', '.join(map(str, missing[:8]))}. Name a snapshot or the data folder of every "
            "shard, or ask for one shard with --shards and --shard."
        )
    paths = list(dict.fromkeys(each.path for each in usable if each.path in taken))
    return [Source(path, frozenset(taken[path])) for path in paths]


def _is_part(part: _Found, wide: _Found) -> bool:
    return part.label.shard != wide.label.shard and wide.label.shard.contains(part.label.shard)


def _found_at(path: Path, name: str, wanted: Shard) -> Iterator[_Found]:
    if path.is_file():
        label = snapshot.read_label(path)  # a file from `Recommender.save` has none
        yield _Found(path, Label.unpack(label) if label else Label(0, {}, {}, {}, 0, []), True)
        return
    root = Folder(path / name if (path / name).is_dir() else path)
    found = []
    for shard, folder in {WHOLE: root, **root.others()}.items():
        running = shard.overlaps(wanted) and request_snapshot(folder)
        for held in {saved.label.shard for saved in folder.labelled()}:
            found += [_Found(x.path, x.label, running) for x in folder.snapshots(held)[:1]]
    if not found:
        raise WorkerError(
            min(root.unreadable.values(), default="")
            or f"found no snapshot of the deployment {name} at {path}; check the path and --name"
        )
    yield from found
