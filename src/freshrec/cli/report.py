"""`freshrec report`: how each variant of a shelf compares with its control."""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime
from typing import Any

from freshrec.cli import client
from freshrec.cli.command import Command
from freshrec.cli.terminal import note, say, say_json, say_table
from freshrec.settings.sources import Given


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("shelf", metavar="SHELF", nargs="?", help="Without one, the shelves are listed.")
    add("--goal", metavar="TYPE", help="The event type to judge by. Default: the shelf's.")
    add("--after", metavar="POSITION", help="First wait for the event that printed this position.")
    add("--json", action="store_true", help="Print the API's own answer.")


def _report(arguments: Namespace, given: Given) -> None:
    with client.for_asking(given) as reader:
        if arguments.shelf is None:
            answer = reader.get("/v1/shelves")
        else:
            query = {name: vars(arguments)[name] for name in ("shelf", "goal", "after")}
            answer = reader.get("/v1/report", **query)
    if answer.get("caught_up") is False:
        note("The event at --after does not show yet.", "yellow")
    if arguments.json:
        say_json(answer)
    elif arguments.shelf is not None:
        _say_report(answer)
    elif shelves := answer["shelves"]:
        say_table(["shelf", "variants"], [(s["shelf"], ", ".join(s["variants"])) for s in shelves])
    else:
        say("There are no shelves. Add a [shelves.NAME] table to the reader's settings.")


def _say_report(report: dict[str, Any]) -> None:
    variants = report["variants"].items()
    for warning in report["warnings"]:
        say(f"Warning: {warning['message']}", "yellow")
    say(report["summary"], "bold")
    if report["started"] is None:
        return
    say()
    say_table(
        ["variant", ">users", ">lists", ">click-through"],
        [
            (name, f"{own['users']:,}", f"{own['lists']:,}", _percent(own["click_through"]))
            for name, own in variants
        ],
    )
    if kinds := report["variants"][report["control"]]["types"]:
        say()
        heads = ">users", ">rate", ">events", ">on shown", ">lift", "95% interval", "verdict"
        rows = [
            (kind, name, *_cells(own["types"][kind])) for kind in kinds for name, own in variants
        ]
        say_table(["type", "variant", *heads], rows)
    say()
    since = f"{datetime.fromtimestamp(report['started'], UTC):%Y-%m-%d %H:%M} UTC"
    say(f"Counted from {since}{', and now ended' * report['ended']}. Method: {report['method']}.")


def _cells(own: dict[str, Any]) -> list[str]:
    return [
        f"{own['users']:,}",
        _percent(own["rate"]),
        f"{own['events']:,}",
        f"{own['on_shown']:,}",
        _percent(own["lift"], "+"),
        " to ".join(_percent(end, "+") for end in own["lift_interval"] or ()),
        own["verdict"] or "control",
    ]


def _percent(share: float | None, sign: str = "") -> str:
    return "" if share is None else f"{share:{sign}.1%}"


COMMANDS = {"report": Command(_report, _arguments, client.ASKING_SETTINGS, client.ASKING_FEATURED)}
