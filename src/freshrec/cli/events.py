"""The commands that send one event. Each prints the event's position, for `--after`."""

import math
import time
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from freshrec.cli import client
from freshrec.cli.client import Client
from freshrec.cli.command import Command, CommandError, UsageError, names_in
from freshrec.cli.terminal import note, say
from freshrec.events import schema
from freshrec.log import encode_position
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.sources import Given

if TYPE_CHECKING:
    from freshrec.log.kafka import KafkaLog

_FLAGS: dict[schema.Kind, dict[str, Any]] = {
    "number": {"metavar": "NUMBER"},
    "time": {"metavar": "TIME"},
    "flag": {"action": BooleanOptionalAction},
    "tags": {"action": "append"},
    "ids": {"nargs": "*", "metavar": "ITEM", "required": True},
    "vector": {"metavar": "N,N,..."},
}


_OTHER_FIELDS: dict[str | None, Iterable[str]] = {
    None: schema.INTERACTION_FIELDS,
    "item": schema.ITEM_FIELDS,
    "shown": (*schema.SHOWN_FIELDS, "ts", "id"),
}


def _attribute(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError("write NAME=VALUE, as in price=24.5")
    try:
        return name, orjson.loads(value)
    except orjson.JSONDecodeError:
        return name, value


def _arguments(op: str | None, parser: ArgumentParser) -> None:
    """The ids that the event needs, in order, and a flag for each of its other fields."""
    needed = schema.OPERATIONS[op] if op else ("user", "item")
    for name in needed:
        parser.add_argument(name, metavar=name.upper())
    add = partial(parser.add_argument, default=SUPPRESS)
    for name in _OTHER_FIELDS.get(op, ()):
        field, flag = schema.FIELDS[name], name.replace("_", "-")
        options: dict[str, Any] = {
            "dest": name,
            "help": field.meaning,
            **_FLAGS.get(field.kind, {}),
        }
        if field.kind == "tags":
            add(f"--no-{flag}", dest=name, action="store_const", const=[], help="Clear them.")
            flag = flag.removesuffix("s")
            options |= {"metavar": flag.upper(), "help": f"{field.meaning} Repeat it for each."}
        elif field.kind == "attributes":
            flag = flag.removesuffix("s")
            options |= {"action": "append", "type": _attribute, "metavar": "NAME=VALUE"}
            options["help"] += " A value is JSON, or else text. Repeat it for each."
        elif getattr(field, "cleared", None) == math.inf:
            options["type"] = lambda text: None if text == "never" else text
            options["help"] += " `never` clears it."
        if name not in needed:
            add(f"--{flag}", **options)


def _send(op: str | None, arguments: Namespace, given: Given) -> None:
    event: dict[str, Any] = {"op": op} if op else {}
    event |= {name: vars(arguments)[name] for name in schema.FIELDS if name in arguments}
    if op == "item" and not event.keys() & schema.ITEM_FIELDS:
        raise UsageError("say what to change, as with --title, --tag or --hidden")
    if "attrs" in event:
        event["attrs"] = dict(event["attrs"])
    message = orjson.dumps(event)
    if given.strongest("url", "kafka") == "kafka":
        position = _to_kafka(event.get("user") or event.get("item", ""), message, given)
    else:
        receipt = Client.of(given).post("/v1/events", message)
        position = receipt["position"]
        if "ignored" in receipt:
            note(f"Ignored: {', '.join(receipt['ignored'])}")
    note(f"Sent {message.decode()}")
    say(position)


def _to_kafka(key: str, message: bytes, given: Given) -> str:
    from freshrec.events.batch import ItemUpdate, Rejected
    from freshrec.events.decoder import Decoder
    from freshrec.log.kafka import KafkaLog

    outcome = Decoder(given.read(EventSettings)).messages([message], [time.time()]).ops.get(0)
    if isinstance(outcome, Rejected):
        raise CommandError(outcome.detail)
    with closing(KafkaLog(given.read(KafkaSettings))) as log:
        if not (outcome is None or isinstance(outcome, ItemUpdate)):
            require_topic(log)
        return encode_position(log.append([(key, message)]))


def require_topic(log: "KafkaLog") -> None:
    """An order about earlier events would create a mistyped topic, and seem to have worked."""
    if not log.exists():
        raise CommandError(f"Kafka has no topic {log.topic}; name the workers' topic with --topic")


COMMANDS = {
    op or "send": Command(
        partial(_send, op),
        partial(_arguments, op),
        [*client.SETTINGS, *names_in(KafkaSettings, EventSettings)],
        ("url", "write_key", "kafka", "topic"),
    )
    for op in (None, *schema.OPERATIONS)
}
