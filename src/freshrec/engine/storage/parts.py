"""The learned parts of a model. Each can be learned again from the histories and the catalogue."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from numpy.typing import NDArray

from freshrec.engine.blend import state as blend
from freshrec.engine.model import Model
from freshrec.engine.ratings import state as ratings
from freshrec.engine.signals import registry
from freshrec.engine.state import activity, recent_items
from freshrec.engine.state.renumbering import Lookup, Past, Renumbering
from freshrec.settings.model import ModelSettings

PARTS = {
    "factors": ratings,
    "activity": activity,
    "recent_items": recent_items,
    **{f"signals.{name}": module for name, module in registry.MODULES.items()},
    "blend": blend,
}
"""Each part's module, by its dotted name in the model."""

Arrays = Mapping[str, NDArray[Any]]


def label(part: str, settings: ModelSettings) -> dict[str, Any]:
    """A stored part is used only if it was stored with an equal label."""
    module = PARTS[part]
    names = (*getattr(module, "SETTINGS", ()), *(() if module is ratings else ("ratings_only",)))
    return {"version": getattr(module, "VERSION", 1), **{n: getattr(settings, n) for n in names}}


def renumber_users(model: Model, users: Lookup, places: Lookup) -> None:
    """Mend the slots and history places that each part holds."""
    for part, module in PARTS.items():
        if hasattr(module, "renumber_users"):
            module.renumber_users(attrgetter(part)(model), users, places)


def renumber_items(model: Model, items: Renumbering, past: Past) -> None:
    """Mend the item rows that each part holds. Its arrays are still in the old order."""
    for part, module in PARTS.items():
        if hasattr(module, "renumber_items"):
            module.renumber_items(attrgetter(part)(model), items, past)


def part_of(name: str) -> str:
    """The part that an array of this dotted name belongs to, or "" for a fact."""
    return next((part for part in PARTS if name.startswith(f"{part}.")), "")


def select(arrays: Arrays, *parts: str) -> dict[str, NDArray[Any]]:
    return {name: each for name, each in arrays.items() if part_of(name) in parts}
