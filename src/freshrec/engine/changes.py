"""What a batch of events changed, for whoever publishes the results."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from freshrec.arrays import Doubles, Rows


@dataclass
class Changes:
    errors: Doubles  # one a batch row: rating − the prediction from before it, or NaN
    pages: set[int] = field(default_factory=set)  # of the catalogue
    removed: list[str] = field(default_factory=list)  # forgotten ids, aliases included
    merged: list[str] = field(default_factory=list)  # ids that have just become aliases
    expired: list[str] = field(default_factory=list)  # ids past `user_ttl`, aliases included
    expired_items: list[str] = field(default_factory=list)  # and past `item_ttl`
    freed: list[int] = field(default_factory=list)  # user rows given up, which other ids may get
    renumbered: bool = False  # any item may have another row; `items` and `pages` are then void
    forgotten: int = 0  # `forget` events applied
    eligibility: bool = False  # stored lists may hold an item that is now hidden or expired
    attributes: bool = False  # some have changed, which no stored list depends on
    too_many_attributes: bool = False  # an event was rejected for that
    retrain: bool = False  # one was asked for
    counted: bool = False  # the counts of an experiment may have changed
    # Rows of users whom a `shown` event put in an experiment, or for whom it put an item to rest
    shown_to: list[int] = field(default_factory=list)
    _users: list[Rows] = field(default_factory=list)
    _items: list[Rows] = field(default_factory=list)

    def touch(self, users: Rows | list[int], items: Rows | list[int]) -> None:
        self._users.append(np.asarray(users, np.int32))
        self._items.append(np.asarray(items, np.int32))

    @cached_property
    def users(self) -> Rows:
        """The rows of the users whose events were learned, each once."""
        return _distinct(self._users)

    @cached_property
    def items(self) -> Rows:
        """The rows of the items that events named, each once."""
        return _distinct(self._items)


def _distinct(parts: list[Rows]) -> Rows:
    rows = np.sort(np.concatenate([np.full(1, -1, np.int32), *parts]))
    distinct: Rows = rows[1:][rows[1:] != rows[:-1]]
    return distinct
