"""Turn a request's parameters, as the texts of a URL or a shelf, into checked values."""

from functools import lru_cache
from typing import TypeVar

from freshrec.events.fields import InvalidEventError, text_id
from freshrec.ranking.query import (
    MAX_EXCLUDED,
    MAX_FILTER_TAGS,
    MAX_K,
    MAX_RECENT,
    METHODS,
    RELATIONS,
    Method,
    Query,
    QueryError,
    Relation,
    argument_names,
    with_rules,
)

Parameters = dict[str, list[str]]
Choice = TypeVar("Choice", bound=str)

PAGE = ("k", "exclude", "cursor", "after")
RULES = ("filter", "arg.NAME", "boost", "pin", "fields")
_ITEM_LIST = (*PAGE, *RULES, "tag", "max_per_tag", "allow_seen", "explain")
RECOMMENDATIONS = ("user", "recent", "method", "half_life", *_ITEM_LIST)
SIMILAR = ("item", "method", "user", *_ITEM_LIST)
TRENDING = ("half_life", *_ITEM_LIST)

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_DEFAULT = Query()
_SUBJECTS = {"user", "item"}
_FIRST_RULE = Query._fields.index("filter")
_RULES = frozenset({"filter", "boost", "pin", "fields", "half_life"})


def one(given: Parameters, name: str) -> str:
    """The only value of a parameter. An empty one counts as not given."""
    values = given.get(name)
    if values is None:
        return ""
    if len(values) > 1:
        raise QueryError(f"{name} may be given only once")
    return values[0]


def checked_id(value: object, name: str) -> str:
    try:
        return text_id(value, name)
    except InvalidEventError as error:
        raise QueryError(str(error)) from None


def needed_id(given: Parameters, name: str) -> str:
    return checked_id(one(given, name), name)


def optional_id(given: Parameters, name: str) -> str:
    value = one(given, name)
    return value and checked_id(value, name)


def choice(given: Parameters, name: str, choices: tuple[Choice, ...]) -> Choice:
    """The first is the default."""
    text = one(given, name) or choices[0]
    if text not in choices:
        raise QueryError(f"{name} must be one of {', '.join(choices)}")
    return choices[choices.index(text)]


def query(given: Parameters) -> Query:
    """What the parameters of a list ask for."""
    if given.keys() <= _SUBJECTS:
        return _DEFAULT
    plain = Query(
        ("k" in given and _count(given, "k")) or _DEFAULT.k,
        choice(given, "method", METHODS) if "method" in given else _DEFAULT.method,
        ids(given, "tag", MAX_FILTER_TAGS) if "tag" in given else (),
        ids(given, "exclude", MAX_EXCLUDED) if "exclude" in given else (),
        ids(given, "recent", MAX_RECENT) if "recent" in given else (),
        _flag(given, "allow_seen") if "allow_seen" in given else None,
        _count(given, "max_per_tag") if "max_per_tag" in given else None,
        one(given, "cursor"),
        "explain" in given and bool(_flag(given, "explain")),
    )
    if _RULES.isdisjoint(given):
        return plain
    rules = [(name, *given[name]) for name in given if name in _RULES or name.startswith("arg.")]
    return Query._make(plain[:_FIRST_RULE] + _checked_rules(plain.method, *rules)[_FIRST_RULE:])


@lru_cache(maxsize=256)
def _checked_rules(method: Method, *rules: tuple[str, ...]) -> Query:
    given = {name: values for name, *values in rules}
    return with_rules(
        Query(method=method),
        filter=one(given, "filter"),
        args={name[4:]: values for name, values in given.items() if name.startswith("arg.")},
        boost=given.get("boost"),
        pin=given.get("pin"),
        fields=given.get("fields"),
        half_life=one(given, "half_life"),
    )


def similar(given: Parameters) -> tuple[str, Relation, Query]:
    """The item, the method and the rest of a request for similar items."""
    rest = {name: values for name, values in given.items() if name != "method"}
    return needed_id(given, "item"), choice(given, "method", RELATIONS), query(rest)


def of_any_list(given: Parameters) -> Query:
    return similar(given)[2] if "item" in given else query(given)


def check(given: Parameters) -> None:
    """Check a part of a request. Its item and its arguments may still be to come."""
    method = choice(given, "method", tuple(dict.fromkeys((*METHODS, *RELATIONS))))
    optional_id(given, "item")
    given = {name: given[name] for name in given if name != "method" or method in METHODS}
    conditions = [("filter", text) for text in given.get("filter", ())]
    conditions += [("boost", text.partition(":")[2]) for text in given.get("boost", ())]
    for parameter, text in conditions:
        for name in argument_names(text, parameter) if text.strip() else ():
            given.setdefault(f"arg.{name}", ["0"])
    query(given)


def _count(given: Parameters, name: str) -> int | None:
    if not (text := one(given, name)):
        return None
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_K):
        raise QueryError(f"{name} must be a whole number from 1 to the limit of {MAX_K}")
    return int(text)


def _flag(given: Parameters, name: str) -> bool | None:
    if not (text := one(given, name)):
        return None
    if text.lower() not in _FLAGS:
        raise QueryError(f"{name} must be true or false")
    return _FLAGS[text.lower()]


def ids(given: Parameters, name: str, limit: int) -> tuple[str, ...]:
    if not (values := given.get(name)):
        return ()
    if len(values) > limit:
        raise QueryError(f"{name} is given more often than the limit of {limit} times")
    return tuple([checked_id(value, name) for value in values if value])
