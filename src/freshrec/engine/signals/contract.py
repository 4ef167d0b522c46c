"""What a signal's module may declare. All of it is optional but the class of its state.

| Name | Is |
|---|---|
| `create(settings)` | Its empty state. Without it, the class is called with no arguments. |
| `VERSION`, `SETTINGS` | A number, and names of settings. If either changes, it is relearned. |
| `prefetch(model, user, item)` | Asks for the memory of an event that is about to come. |
| `prepare`, `learn(model, user, event)` | Count an `Event`. Every `prepare` runs first. |
| `take_back(model, user, place)` | Undoes all events of the pair at that place of the history. |
| `EVIDENCE`, `gather(model, scratch, first, found)` | Proposes candidates; returns `found`. |
| `INPUTS`, `describe(model, scratch, first, rows)` | Writes nonzero inputs; returns `rows`. |
| `wake(model, user, waking)` | Takes up one entry of a user who was idle. Shares nothing. |
| `renumber_users(state, users, places)` | Mends the slots and history places that it holds. |
| `renumber_items(state, items, past)` | Mends the item rows that it holds. |

`first` is where the module's own evidence or inputs begin. `scratch.request` names the user.
An `entry_` array needs an `idle_` array of the same name, from which `wake` moves its row back.
"""

from typing import NamedTuple

NEXT, LATER = range(2)  # the two rankers


class UnknownSignalError(ValueError):
    """A name in `blend_without` that no signal has."""


class Event(NamedTuple):
    """An event in favour of an item, and not a user's repeat within a day."""

    item: int
    place: int  # of the pair in the history
    code: int  # of its type, or -1 where the pair moves and its popularity is counted already
    weight: float
    liking: float
    time: float
    is_first: bool  # of the pair


class Waking(NamedTuple):
    place: int  # of the entry in the history
    source: int  # its idle place, which must be left blank


class Input(NamedTuple):
    """One number about a candidate, roughly from -1 to 2, that the personal networks read."""

    signal: str  # its name in `explain` and `blend_without`
    next: float | None = 0.0  # its weight before any training, or None where it is not used
    later: float | None = None
    bonuses: tuple[float, float] = (0.0, 0.0)  # by ranker: a weight that lists add, never learned


class Evidence(NamedTuple):
    """A sum for each item, which becomes the input log(1 + gain × sum)."""

    signal: str
    gain: float = 100.0
    promise: float = 0.0  # the items with the largest Σ promise × sum become candidates
    next: float | None = 0.25  # this and the rest are as in `Input`
    later: float | None = None
    bonuses: tuple[float, float] = (0.0, 0.0)
