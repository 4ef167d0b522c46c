"""The folder of a shard's snapshots, which any number of its workers may share."""

import logging
import re
import secrets
import time
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

from freshrec import snapshot
from freshrec.log import covers
from freshrec.shard import WHOLE, Shard
from freshrec.snapshot.file import DRAFT_SUFFIX, unless_removed
from freshrec.snapshot.fork import remove_drafts
from freshrec.worker.checkpoint.state import Erasure, Label
from freshrec.worker.errors import WorkerError

GENERATIONS = 3
CLEAN_BEFORE_PURGE = 2

_SUFFIX = ".snapshot"
_SHARD_FOLDER = re.compile(r"shard-(\d+)-of-([1-9]\d*)")
_HISTORY_DIVISORS = (2, 16, 128)

logger = logging.getLogger(__name__)


class Saved(NamedTuple):
    path: Path
    label: Label
    size: int


class Folder:
    """It may hold snapshots of several models, as after `restore`. Only one model is current."""

    def __init__(self, root: Path, shard: Shard = WHOLE) -> None:
        """`root` is the deployment's folder. One of several shards has its own in there."""
        self.root, self.shard = root, shard
        self.path = root if shard == WHOLE else root / shard.folder_name
        self.damaged: dict[Path, int] = {}  # with the size at which each was found so
        self.unreadable: dict[Path, str] = {}  # whole, but not for a worker, with the reason
        self.superseded: list[Saved] = []  # of other models, as of the last listing
        self._others: dict[Shard, Folder] = {}

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (probe := self.path / f".{secrets.token_hex(4)}").touch()
            probe.unlink()
            self.remove_drafts()
        except OSError as error:
            raise WorkerError(
                f"Cannot keep snapshots in {self.path}: {error.strerror}. Set data to a folder "
                "that this user may write."
            ) from error

    def new_path(self, wall_time: float) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)  # it may have been removed
        return self.path / f"{_stamp(wall_time)}-{secrets.token_hex(4)}{_SUFFIX}"

    def files(self) -> set[Path]:
        return set(self.path.glob(f"*{_SUFFIX}"))

    def others(self) -> dict[Shard, "Folder"]:
        """The folders of the deployment's other shards, and of those that it had before."""
        names = (_SHARD_FOLDER.fullmatch(path.name) for path in self.root.glob("shard-*"))
        shards = {WHOLE, *(Shard(int(name[2]), int(name[1])) for name in names if name)}
        for shard in shards - self._others.keys() - {self.shard}:
            self._others[shard] = Folder(self.root, shard)
        return self._others

    def labelled(self) -> list[Saved]:
        """Every snapshot that is not known to be damaged."""
        found = []
        for path in self.files():
            with unless_removed():
                if saved := self._labelled(path):
                    found.append(saved)
        return found

    def snapshots(self, shard: Shard | None = None) -> list[Saved]:
        """Those of the current model that have all users of our `shard`, the furthest first."""
        found = [each for each in self.labelled() if each.label.shard.contains(shard or self.shard)]
        labels = [saved.label for saved in found]
        others = {saved.path for saved in found if saved.label.is_superseded(labels)}
        self.superseded = [saved for saved in found if saved.path in others]
        current = (saved for saved in found if saved.path not in others)
        return sorted(current, key=lambda saved: saved.label.rank, reverse=True)

    def inherited(self) -> list[Saved]:
        """The `snapshots` in other folders from which our shard can be split."""
        found = [saved for other in self.others().values() for saved in other.snapshots(self.shard)]
        return sorted(found, key=lambda saved: saved.label.rank, reverse=True)

    def mark_damaged(self, path: Path, size: int, error: Exception) -> None:
        """Pass a file over from now on. It is removed once a good snapshot has been added."""
        logger.error("%s. It is passed over.", error, extra={"snapshot": path.name})
        owner = next((each for each in self._others.values() if each.path == path.parent), self)
        owner.damaged[path] = size

    def thin(self, wall_time: float, history: float) -> None:
        """Keep the best few, and for a rebuild the first of the last two spans of some lengths.

        Another model's snapshots stay as long as `history`, so that a restore can be undone.
        """
        found = self.snapshots()
        kept = {saved.path for saved in found[:GENERATIONS]}
        oldest_first = sorted(found, key=lambda saved: saved.label.time)
        for span in (history / divisor for divisor in _HISTORY_DIVISORS if history):
            first = {saved.label.time // span: saved.path for saved in reversed(oldest_first)}
            kept.update(path for number, path in first.items() if number >= wall_time // span - 1)
        restored_at = found[0].label.restored_at if found else 0
        old = [s for s in self.superseded if max(s.label.time, restored_at) < wall_time - history]
        self.remove([*self.damaged, *(s.path for s in (*found, *old) if s.path not in kept)])
        self.remove_drafts()

    def purge(self, erasure: Erasure, orders: Set[str]) -> bool:
        """Remove all from before an erasure, if enough snapshots are after it and know `orders`."""
        found = self.snapshots()
        clean = [saved for saved in found if covers(saved.label.position, erasure.position)]
        if sum(orders <= set(saved.label.orders) for saved in clean) < CLEAN_BEFORE_PURGE:
            return False
        unclean = [saved.path for saved in self.labelled() if saved not in clean]
        self.remove([*unclean, *self.damaged, *self.unreadable])
        self.remove_drafts(begun_before=erasure.time)
        return True

    def is_being_written(self, since: float) -> bool:
        return any(draft.name >= _stamp(since) for draft in self.path.glob(f"*{DRAFT_SUFFIX}"))

    def remove_drafts(self, begun_before: float = 0.0) -> None:
        """Those of dead workers, and those that a frozen worker began long ago."""
        remove_drafts(self.path, lambda draft: draft.name < _stamp(begun_before + 1))

    def _labelled(self, path: Path) -> Saved | None:
        size = path.stat().st_size
        if self.damaged.get(path) == size:
            return None
        self.damaged.pop(path, None)  # it was still being copied in
        try:
            if label := snapshot.read_label(path):
                return Saved(path, Label.unpack(label), size)
            self.unreadable[path] = (
                f"{path} is from Recommender.save. Attach it to the log with `freshrec restore`."
            )
        except snapshot.SnapshotVersionError as error:
            self.unreadable[path] = str(error)
        except snapshot.SnapshotError as error:
            self.mark_damaged(path, size, error)
        return None

    def remove(self, paths: Sequence[Path]) -> None:
        for path in paths:
            with unless_removed():
                path.unlink()
            self.damaged.pop(path, None)
            self.unreadable.pop(path, None)


def lacks_users(path: Path, held: Shard, shard: Shard) -> str:
    """Why `shard` cannot start from a snapshot, and what can."""
    wanted = "every user" if shard == WHOLE else f"the users of {shard}"
    return (
        f"{path} is of {held}, and so does not hold {wanted}. It serves that shard, or "
        f"shards {held.index} and {held.index + held.count} of {2 * held.count}, and so on for any "
        f"multiple of {held.count}. Correct shards and shard, or copy in a snapshot that holds "
        f"{wanted}. To change to another number of shards, use `freshrec dump` and `import` with "
        "a new name and topic, or learn the log again after `freshrec restore --empty`."
    )


def _stamp(wall_time: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(wall_time))
