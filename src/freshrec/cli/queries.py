"""The commands that ask for a list, a prediction or an export."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from freshrec.cli import all_lists, client
from freshrec.cli.command import Command, CommandError, UsageError
from freshrec.cli.terminal import note, say, say_json, say_table
from freshrec.ranking.query import METHODS, RELATIONS
from freshrec.ranking.shelves import EXTERNAL
from freshrec.settings.sources import Given

# The API's parameters, with the flags and argparse options of each
_PARAMETERS: dict[str, tuple[str, dict[str, Any]]] = {
    "user": ("user", {"metavar": "USER"}),
    "item": ("item", {"metavar": "ITEM"}),
    "items": ("items", {"metavar": "ITEM", "nargs": "+"}),
    "k": ("-k --k", {"type": int, "metavar": "N", "help": "How many to list."}),
    "method": ("--method", {"choices": METHODS, "help": "How to rank. Default: the blend."}),
    "similar?method": (
        "--method",
        {"choices": RELATIONS, "help": "`together` gives what is taken with the item or after it."},
    ),
    "similar?user": ("--user", {"metavar": "USER", "help": "Leave out this user's own items."}),
    "recent": (
        "--recent",
        {"action": "append", "metavar": "ITEM", "help": "An item of this visit. Repeatable."},
    ),
    "tag": ("--tag", {"action": "append", "help": "A tag that every item must have. Repeatable."}),
    "exclude": (
        "--exclude",
        {"action": "append", "metavar": "ID", "help": "Leave this one out. Repeatable."},
    ),
    "allow_seen": (
        "--allow-seen",
        {"action": BooleanOptionalAction, "help": "Let the user's own items compete."},
    ),
    "max_per_tag": (
        "--max-per-tag",
        {"type": int, "metavar": "N", "help": "Prefer at most this many items of any one tag."},
    ),
    "filter": (
        "--filter",
        {"metavar": "TEST", "help": "Only matching items: 'price < 20 and in_stock'"},
    ),
    "args": (
        "--arg",
        {
            "action": "append",
            "dest": "args",
            "metavar": "NAME=VALUE",
            "help": "The value of $NAME in a filter. Repeatable.",
        },
    ),
    "boost": (
        "--boost",
        {
            "action": "append",
            "metavar": "FACTOR:TEST",
            "help": "Multiply the odds of matching items. Repeatable.",
        },
    ),
    "pin": (
        "--pin",
        {
            "action": "append",
            "metavar": "PLACE:ITEM",
            "help": "Put an item at a place. Repeatable.",
        },
    ),
    "fields": ("--fields", {"metavar": "LIST", "help": "What to show of each item: title,price"}),
    "half_life": (
        "--half-life",
        {"metavar": "DURATION", "help": "The age at which an event counts half, as in 1h."},
    ),
    "explain": (
        "--explain",
        {"action": "store_const", "const": True, "help": "Show why each item is there."},
    ),
    "cursor": ("--cursor", {"help": "Go on from an earlier page's `next`, which --json shows."}),
    "after": (
        "--after",
        {"metavar": "POSITION", "help": "First wait for the event that printed this position."},
    ),
}
_PAGE = ("k", "exclude", "cursor", "after")
_RULES = ("filter", "args", "boost", "pin", "fields")
_FILTERED = (*_PAGE, *_RULES, "tag", "allow_seen", "max_per_tag", "explain")
_OF_RECOMMEND = ("user", "recent", "method", "half_life", *_FILTERED)
_STRONGEST_SIGNALS = 3


def _arguments(path: str, names: tuple[str, ...], parser: ArgumentParser) -> None:
    for name in names:
        flags, options = _PARAMETERS.get(f"{path}?{name}") or _PARAMETERS[name]
        if (path, name) == ("recommendations", "user"):
            options = options | {"nargs": "?"}
        parser.add_argument(*flags.split(), **options)
    parser.add_argument("--json", action="store_true", help="Print the API's own answer.")


def _recommend_arguments(parser: ArgumentParser) -> None:
    _arguments("recommendations", _OF_RECOMMEND, parser)
    add = parser.add_argument
    add("--shelf", metavar="NAME", help="Ask for this shelf of the settings.")
    add("--item", metavar="ITEM", help="With --shelf: the item whose page shows it.")
    add("--all", action="store_true", help="Write every user's list, from the model in --data.")
    add("--out", type=Path, metavar="FILE", help="With --all: a .csv, .jsonl or .parquet file.")
    add("--snapshot", type=Path, metavar="PATH", help="With --all: take the model from this file.")


def _recommend(arguments: Namespace, given: Given) -> None:
    names, shelf = (*_OF_RECOMMEND, "item"), arguments.shelf
    if shelf and arguments.method:
        raise UsageError("a shelf sets its own method, so --shelf does not take --method")
    if arguments.item and not shelf:
        raise UsageError("--item belongs to --shelf; see also freshrec similar")
    if arguments.all:
        return all_lists.write(arguments, _query(names, arguments), given)
    for name in "out", "snapshot":
        if getattr(arguments, name):
            raise UsageError(f"--{name} belongs to --all")
    if not (shelf or arguments.user or arguments.recent):
        raise UsageError("give a USER, the items of a visit with --recent, or --all")
    path = f"shelves/{quote(shelf, safe='')}" if shelf else "recommendations"
    return _ask(path, names, arguments, given)


def _query(names: tuple[str, ...], arguments: Namespace) -> dict[str, Any]:
    query = {name: getattr(arguments, name) for name in names}
    for name, equals, value in (each.partition("=") for each in query.pop("args", None) or ()):
        if not equals:
            raise UsageError("--arg takes NAME=VALUE, as in country=FR")
        query.setdefault(f"arg.{name}", []).append(value)
    return query


def _ask(path: str, names: tuple[str, ...], arguments: Namespace, given: Given) -> None:
    query = _query(names, arguments)
    with client.for_asking(given) as reader:
        if path == "rank":
            body = orjson.dumps({name: query.pop(name) for name in ("user", "items")})
            answer = reader.post("/v1/rank", body, **query)
        else:
            answer = reader.get(f"/v1/{path}", **query)
    if answer.get("caught_up") is False:
        note("The event at --after does not show yet.", "yellow")
    if arguments.json or path == "export":
        say_json(answer)
    elif path == "predict":
        _show_prediction(answer)
    else:
        show_list(answer, "user" if path == "similar-users" else "item")


def show_list(answer: Mapping[str, Any], kind: str = "item") -> None:
    if variant := answer.get("variant"):
        say(f"variant: {variant}", "dim")
    if answer["source"] == EXTERNAL:
        say("The app shows its own list.")
        return
    if not (entries := answer["items"]):
        published = answer["as_of"] is not None
        say("The list is empty." if published else "Nothing has been published yet.")
        return
    columns = {
        ">#": range(1, len(entries) + 1),
        kind: [entry["item"] for entry in entries],
        ">score": [f"{entry['score']:.3f}" for entry in entries],
        "title": [entry.get("title", "") for entry in entries],
        **{
            name: [_cell(entry.get(name, "")) for entry in entries]
            for name in dict.fromkeys(name for entry in entries for name in entry)
            if name not in (kind, "item", "score", "title", "because", "signals")
        },
        "because of": [", ".join(entry.get("because", ())) for entry in entries],
        "signals": [_strongest(entry.get("signals", {})) for entry in entries],
    }
    filled: dict[str, Any] = {head: cells for head, cells in columns.items() if any(cells)}
    say_table(list(filled), zip(*filled.values(), strict=True))
    say(f"source: {answer['source']}", "dim")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _strongest(signals: Mapping[str, float]) -> str:
    names = sorted(signals, key=lambda name: -abs(signals[name]))[:_STRONGEST_SIGNALS]
    return ", ".join(f"{name} {signals[name]:+.2f}" for name in names)


def _show_prediction(answer: Mapping[str, Any]) -> None:
    if answer["rating"] is None:
        raise CommandError("no rating has been learned yet, so none can be predicted")
    for kind in "user", "item":
        if not answer[f"known_{kind}"]:
            note(f"The {kind} is unknown, so an average one stands in.", "yellow")
    say(f"{answer['rating']:.2f}")


def _command(path: str, *names: str) -> Command:
    run, arguments = partial(_ask, path, names), partial(_arguments, path, names)
    return Command(run, arguments, client.ASKING_SETTINGS, client.ASKING_FEATURED)


COMMANDS = {
    "recommend": Command(
        _recommend,
        _recommend_arguments,
        (*client.ASKING_SETTINGS, "data", "shards", "shard"),
        (*client.ASKING_FEATURED, "data"),
    ),
    "similar": _command("similar", "item", "method", "user", *_FILTERED),
    "similar-users": _command("similar-users", "user", *_PAGE),
    "trending": _command("trending", "half_life", *_FILTERED),
    "rank": _command("rank", "user", "items", *_RULES, "after"),
    "predict": _command("predict", "user", "item", "after"),
    "export": _command("export", "user", "after"),
}
