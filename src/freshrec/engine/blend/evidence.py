"""How a signal proposes an item as a candidate."""

from typing import Any

import numpy as np

from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined
from freshrec.engine.jit.simd import WIDTH, Lanes, load16, store


@inlined
def _place(scratch: Scratch, found: int, item: int) -> tuple[int, int]:
    """The item's place, which may be new, and the number of items found. It does not branch."""
    place = scratch.item_places[item]
    found += place == 0
    place = found if place == 0 else place
    scratch.item_places[item] = place
    scratch.found[place] = item
    return int(place), int(found)


@inlined
def add(scratch: Scratch, found: int, item: int, first: int, lanes: Lanes) -> int:
    """Add a vector to the item's sums from lane `first` on. Returns the number of items found."""
    place, found = _place(scratch, found, item)
    store(scratch.sums, place, first, load16(scratch.sums, place, first) + lanes)
    return found


@inlined
def propose(scratch: Scratch, found: int, item: int, promise: Any) -> int:
    """Make an item a candidate if few promise more. Returns the number of items found."""
    if found + 1 >= len(scratch.found):
        return found
    place, found = _place(scratch, found, item)
    scratch.promises[place] += np.float32(promise)
    return found


@inlined
def clear(scratch: Scratch, found: int, has_sums: bool) -> None:
    for place in range(1, found + 1):
        scratch.item_places[scratch.found[place]] = scratch.promises[place] = 0
    nothing = load16(scratch.sums, 0, 0)
    for lane in range(0, scratch.sums.shape[1] * has_sums, WIDTH):
        for place in range(1, found + 1):
            store(scratch.sums, place, lane, nothing)
