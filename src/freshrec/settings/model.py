"""Every setting that the engine reads."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from freshrec.settings.events import EventSettings, plain_name
from freshrec.settings.factors import FactorSettings
from freshrec.settings.fields import Seconds

HalfLife = Annotated[Seconds, Field(ge=1)]


class ModelSettings(EventSettings, FactorSettings):
    trending_half_life: HalfLife = 21_600.0
    """The age at which an event counts half towards trending."""

    item_pair_half_life: HalfLife = 600.0
    """The gap at which two items of one user count half as a pair."""

    user_pair_half_life: HalfLife = 2_592_000.0
    """The gap at which two users of one item count half as a pair."""

    interest_half_life: HalfLife = 600.0
    """The age at which one of a user's items counts half in `item_cf` and `user_cf`."""

    window: int = Field(16, ge=1, le=4096)
    """How many of a user's last items, and of an item's last users, are paired."""

    neighbours: int = Field(50, ge=1, le=4096)
    """Neighbours an item. When given alone it also sets `user_neighbours`."""

    user_neighbours: int = Field(10, ge=1, le=4096)
    """Neighbours a user."""

    blend_without: tuple[str, ...] = ()
    """Signals that the blend leaves out, to measure what they add."""

    ratings_only: bool = False
    """Learn the rating model alone. Only `predict` and `method=factors` are then personal."""

    id_horizon: int = Field(2_000_000, ge=1, le=500_000_000)
    """A resent event is recognised by its `id` for at least this many later events with ids."""

    allow_seen: bool = False
    """Let a user's own items compete in their lists, as for groceries."""

    exclude_seen: tuple[str, ...] | None = None
    """The event types that take an item out of a user's lists. By default all do."""

    ignore_users: tuple[str, ...] = ()
    """Ids whose interactions are passed over, such as a crawler's or one that guests share."""

    max_item_age: Seconds | None = None
    """Leave out items older than this, counted from their creation or first event."""

    user_ttl: Annotated[Seconds, Field(ge=60)] | None = None
    """Delete users who have had no event for this long, by the time of events."""

    item_ttl: Annotated[Seconds, Field(ge=60)] | None = None
    """Delete items that have had no event and no `item` event for this long."""

    max_per_tag: int | None = Field(None, ge=1)
    """Prefer lists with at most this many items of any one tag."""

    newcomer_share: float = Field(0.25, ge=0, le=1)
    """The share of lists whose tenth place goes to a new item."""

    give_way_after: int = Field(4, ge=0, le=100)
    """An item that a user was shown so many times and ignored goes behind the others in their
    lists. 0 turns this off."""

    give_way_for: Annotated[Seconds, Field(gt=0)] = 604_800.0
    """How long it stays behind, and how long a showing counts against it."""

    list_size: int = Field(50, ge=1, le=1000)
    """Entries in each list stored in Redis. When given alone it also sets `idle_list_size`."""

    idle_list_size: int = Field(20, ge=1, le=1000)
    """The same for a user with at most five items and no event in the last week, once there are
    over 20,000 users. At `list_size` or more, such users are stored like any other."""

    refresh_period: Annotated[Seconds, Field(gt=0)] = 900.0
    """The stored lists of users and items with an event in the last week are recomputed at least
    this often."""

    @model_validator(mode="before")
    @classmethod
    def _one_size_covers_another(cls, given: Any) -> Any:
        for name, other in (("neighbours", "user_neighbours"), ("list_size", "idle_list_size")):
            if isinstance(given, dict) and name in given:
                given = {other: given[name], **given}
        return given

    @model_validator(mode="after")
    def _known_types(self) -> Self:
        for name in self.exclude_seen or ():
            if plain_name(name) not in self.weights:
                raise ValueError(f"exclude_seen names {name!r}, which is no known event type")
        return self

    @property
    def types_that_stay(self) -> list[bool]:
        """By type code, whether an event leaves its item in the user's lists.

        An event without a type counts as a `view`. Last is one with a rating, as a `rating`.
        """
        names = ["view", *self.type_names[1:], "rating"]
        if self.exclude_seen is None:
            return [False] * len(names)
        excluded = set(map(plain_name, self.exclude_seen))
        return [name not in excluded for name in names]
