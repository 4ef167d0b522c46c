"""Shelves: named requests, whose variants split the users."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from freshrec.events.fields import MAX_VARIANTS, NAME
from freshrec.ranking import parameters
from freshrec.ranking.parameters import Parameters
from freshrec.ranking.query import METHODS, RELATIONS, QueryError, argument_names
from freshrec.settings.events import plain_name
from freshrec.settings.sources import SettingsError, did_you_mean

EXTERNAL = "external"  # the key of a variant without items, and the `source` of its answer

_OF_LISTS = tuple(
    dict.fromkeys((*parameters.RECOMMENDATIONS, *parameters.SIMILAR, *parameters.TRENDING))
)
SETTABLE = tuple(name for name in _OF_LISTS if name not in ("user", "cursor", "after"))
ASKABLE = tuple(name for name in _OF_LISTS if name != "method")
_ADDED = ("tag", "exclude", "recent", "boost", "pin")  # a request adds to these


class Variant(NamedTuple):
    name: str | None  # None is the only one of a shelf without variants
    own: Parameters | None  # None if the app shows its own list

    def request(self, given: Parameters) -> Parameters | None:
        """With a caller's parameters. It is a request for similar items if it has `item`.

        Callers do not know the variant, so each makes use of both `item` and `recent`.
        """
        if self.own is None:
            return None
        own, given = self.own, _filled(given)
        merged = own | given
        for name in own.keys() & given.keys() & set(_ADDED):
            merged[name] = own[name] + given[name]
        if "filter" in own and "filter" in given:
            # Alone first, or "a) or (b" would get round the shelf's.
            argument_names(parameters.one(given, "filter"))
            merged["filter"] = [f"({own['filter'][0]}) and ({given['filter'][0]})"]
        method = parameters.one(merged, "method")
        if method and method not in RELATIONS:
            if "item" in merged:
                merged["recent"] = merged.get("recent", []) + merged.pop("item")
        elif "item" in merged:
            if "recent" in merged:
                merged["exclude"] = merged.get("exclude", []) + merged["recent"]
        elif method and method not in METHODS:
            raise QueryError(f"this shelf needs an item, since its method is {method}")
        return merged


class Shelf(NamedTuple):
    name: str
    variants: tuple[Variant, ...]  # the first is the control
    experiment: str = ""  # a hash of the variants, if it has any
    goal: str = ""  # the event type that its experiment is judged by, if that is set

    def shown(self, user_id: str, item_ids: Iterable[str]) -> dict[str, Any]:
        """The event that says that the user has this list on screen."""
        variant = self.variant_for(user_id).name
        event = {"op": "shown", "user": user_id, "shelf": self.name, "variant": variant}
        return event | {"items": list(item_ids), "experiment": self.experiment or None}

    def variant_for(self, user_id: str) -> Variant:
        """The same in every process and release. Without a user it is the control."""
        if not user_id or len(self.variants) == 1:
            return self.variants[0]
        mark = xxh3_64_intdigest(f"{self.name}/{user_id}".encode())
        return self.variants[mark % len(self.variants)]

    def variant_named(self, name: str) -> Variant:
        for variant in self.variants:
            if variant.name == name:
                return variant
        known = ", ".join(each.name or "none" for each in self.variants)
        raise QueryError(f"unknown variant {name[:64]!r}; this shelf has {known}")


class Shelves:
    def __init__(self, tables: Mapping[str, Any]) -> None:
        """From the setting `shelves`. Raises SettingsError."""
        self._shelves = {name: _shelf(name, table) for name, table in tables.items()}

    def __iter__(self) -> Iterator[Shelf]:
        return iter(self._shelves.values())

    def experiments(self) -> dict[str, str]:
        """The experiment of each shelf that has variants."""
        return {shelf.name: shelf.experiment for shelf in self if shelf.experiment}

    def tables(self) -> dict[str, Any]:
        """A setting of plain texts that gives these shelves again."""
        tables: dict[str, Any] = {}
        for name, variants, _, goal in self:
            own = {key: {EXTERNAL: True} if given is None else given for key, given in variants}
            tables[name] = own.get(None, {"variants": own} | ({"goal": goal} if goal else {}))
        return tables

    def named(self, name: str) -> Shelf:
        if shelf := self._shelves.get(name):
            return shelf
        known = ", ".join(self._shelves) or "none"
        raise QueryError(f"unknown shelf {name[:64]!r}; the settings have {known}")

    def for_all(
        self, name: str | None, table: Mapping[str, Any]
    ) -> tuple[Shelf, dict[str | None, Parameters | None]]:
        """The shelf of a list for all users, and each variant's request. It may have no name."""
        if name is None:
            shelf, given = Shelf("", (Variant(None, {}),)), as_parameters(table, SETTABLE)
        else:
            known = tuple(each for each in SETTABLE if each in ASKABLE)
            shelf, given = self.named(name), as_parameters(table, known)
        return shelf, {variant.name: variant.request(given) for variant in shelf.variants}


def as_parameters(table: Mapping[str, Any], known: tuple[str, ...]) -> Parameters:
    """Values from TOML or Python, as the texts that a URL would hold."""
    given: Parameters = {}
    for name, value in table.items():
        if name in ("arg", "args") and isinstance(value, Mapping):
            given |= as_parameters({f"arg.{key}": each for key, each in value.items()}, known)
        elif name not in known and not name.startswith("arg."):
            hint = did_you_mean(name, known) or f"; it takes {', '.join(known)}"
            if name in _OF_LISTS:
                hint = "; the caller gives that" if name in ASKABLE else "; the shelf sets that"
            raise QueryError(f"a shelf does not take {name}{hint}")
        elif value is not None:
            several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
            values = value if several else [value]
            given[name] = [_text(each, name) for each in values]
    return given


def _filled(given: Parameters) -> Parameters:
    """An empty parameter counts as not given, but an argument may be the empty text."""
    return {name: texts for name, texts in given.items() if any(texts) or name.startswith("arg.")}


def _text(value: object, name: str) -> str:
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise QueryError(f"{name} must be a text, a number, true or false, or a list of these")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shelf(name: str, table: object) -> Shelf:
    where = f"shelves.{name}"
    shared = _table(name, table, where)
    goal = shared.pop("goal", "")
    if not isinstance(goal, str) or (goal and "variants" not in shared):
        raise SettingsError(f"{where}.goal: name one event type, on a shelf that has variants")
    if "variants" not in shared:
        return Shelf(name, (_variant(None, {}, shared, where),))
    tables = shared.pop("variants")
    if not (isinstance(tables, Mapping) and tables):
        raise SettingsError(f'{where}.variants: write one a line, as in a = {{ method = "later" }}')
    if len(tables) > MAX_VARIANTS:
        raise SettingsError(f"{where}.variants: there are more than the limit of {MAX_VARIANTS}")
    # So that a fault of the shelf is not put down to a variant. `trending` takes every parameter.
    _variant(None, {"method": "trending"}, shared, where)
    places = {key: f"{where}.variants.{key}" for key in tables}
    variants = tuple(
        _variant(key, shared, _table(key, tables[key], at), at) for key, at in places.items()
    )
    written = orjson.dumps(list(map(tuple, variants)), option=orjson.OPT_SORT_KEYS)
    return Shelf(name, variants, xxh3_64_hexdigest(written)[:8], plain_name(goal))


def _table(name: object, table: object, where: str) -> dict[str, Any]:
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise SettingsError(f"{where}: a name is 1 to 64 of A-Z, a-z, 0-9, _ and -")
    if not isinstance(table, Mapping):
        raise SettingsError(f'{where}: write a table of parameters, such as {{ method = "later" }}')
    return dict(table)


def _variant(name: str | None, shared: dict[str, Any], own: dict[str, Any], where: str) -> Variant:
    try:
        if name and not isinstance(external := own.pop(EXTERNAL, False), bool):
            raise QueryError("external must be true or false")
        if name and external:
            if own:
                raise QueryError(f"an external variant has no items, so it takes no {min(own)}")
            return Variant(name, None)
        if EXTERNAL in own:
            raise QueryError("external belongs to a variant")
        merged = _filled(as_parameters(shared, SETTABLE) | as_parameters(own, SETTABLE))
        parameters.check(merged)
    except ValueError as error:
        raise SettingsError(f"{where}: {error}") from None
    return Variant(name, merged)
