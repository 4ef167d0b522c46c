"""The signals. A field here registers the module that defines its class: see `contract`."""

import sys
from types import ModuleType
from typing import NamedTuple

from freshrec.engine.signals.content import Content
from freshrec.engine.signals.item_features import ItemFeatures
from freshrec.engine.signals.item_neighbours import ItemNeighbours
from freshrec.engine.signals.near_items import NearItems
from freshrec.engine.signals.own_items import OwnItems
from freshrec.engine.signals.pool import Pool
from freshrec.engine.signals.popularity import Popularity
from freshrec.engine.signals.rating_affinity import RatingAffinity
from freshrec.engine.signals.takers import Takers
from freshrec.engine.signals.taste import Taste
from freshrec.engine.signals.user_neighbours import UserNeighbours
from freshrec.settings.model import ModelSettings


class Signals(NamedTuple):
    """Hooks run in this order."""

    popularity: Popularity
    item_features: ItemFeatures
    near_items: NearItems
    user_neighbours: UserNeighbours
    rating_affinity: RatingAffinity
    content: Content
    taste: Taste
    pool: Pool
    takers: Takers
    own_items: OwnItems
    item_neighbours: ItemNeighbours  # last, so that the memory that it has asked for has come


MODULES: dict[str, ModuleType] = {
    name: sys.modules[kind.__module__] for name, kind in Signals.__annotations__.items()
}


def create(settings: ModelSettings) -> Signals:
    return Signals(
        *(
            module.create(settings) if hasattr(module, "create") else kind()
            for module, kind in zip(MODULES.values(), Signals.__annotations__.values(), strict=True)
        )
    )
