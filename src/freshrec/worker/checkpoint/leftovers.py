"""The snapshots that a split leaves behind, in a folder on which no worker runs any more."""

from freshrec.log import covers
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.state import Erasure
from freshrec.worker.group.layout import Layout


def clear(folder: Folder, layout: Layout, before: float, erasure: Erasure | None) -> bool:
    """Remove those taken `before` a time, or before an erasure, unless a shard still needs them.

    Returns whether none is left from before the erasure.
    """
    clean = True
    for shard, other in folder.others().items():
        if not shard.overlaps(folder.shard) or layout.runs(shard):
            continue
        found, unclean = other.labelled(), set()
        if erasure:
            later = {each.path for each in found if covers(each.label.position, erasure.position)}
            unclean = other.files() - later
        if layout.has_replaced(shard):
            other.remove([*unclean, *(saved.path for saved in found if saved.label.time < before)])
            other.remove_drafts()
        elif unclean:
            clean = False
    return clean
