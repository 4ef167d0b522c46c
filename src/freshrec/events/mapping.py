"""Turn JSON of another shape into events, with one JMESPath expression or a named one.

Source topics and files share this, so a history and its live topic give the same events.
"""

import tomllib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import resources
from typing import Any

import jmespath
import orjson
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.visitor import TreeInterpreter

from freshrec.events import fields
from freshrec.events.batch import Rejected
from freshrec.events.decoder import parse
from freshrec.settings.events import EventSettings, plain_name

MAX_EVENTS_A_MESSAGE = 10_000
_MAX_NAMES_COUNTED = 100

TRACKERS: dict[str, dict[str, Any]] = tomllib.loads(
    resources.files(__package__).joinpath("trackers.toml").read_text("utf-8")
)


class EventMapping:
    """The expression gives an event, a list of events, or null for a message of no interest.

    JMESPath cannot reach a parent from inside a list. So an event whose `item` is a list stands
    for one event an entry, and an entry that is an object adds its fields to the outer ones.
    An event's `guest` takes the place of a `user` that is missing or a placeholder.
    """

    def __init__(
        self,
        text: str,
        settings: EventSettings | None = None,
        limit: int | None = MAX_EVENTS_A_MESSAGE,
    ) -> None:
        self._limit = limit
        tracker = TRACKERS.get(text.strip().lower())
        expression = jmespath.compile(tracker["expression"] if tracker else text)
        # Its own `search` makes an interpreter for each value, which nearly doubles the time.
        self._search = partial(TreeInterpreter().visit, expression.parsed)
        self._types: dict[str, str] | None = None  # by plain name, the only ones that are kept
        if tracker:
            settings = settings or EventSettings()
            self._types = {name: name for name in settings.weights} | {
                plain_name(name): ours
                for name, ours in tracker["types"].items()
                if plain_name(name) not in settings.event_weights
            }
        self.unweighted: Counter[str] = Counter()  # events about a product, passed over by name

    def of_json(self, message: bytes | str | None) -> list[Any]:
        try:
            value = orjson.loads(message or b"")  # may be longer than one of our own messages
        except orjson.JSONDecodeError:
            return [parse(message.encode() if isinstance(message, str) else message)]
        return self.events(value)

    def events(self, value: Any) -> list[Any]:
        """Documents for `Decoder.documents`, or one `Rejected`. With none, it is passed over."""
        if isinstance(value, Rejected):
            return [value]
        if self._types is not None and not isinstance(value, dict | list):
            return [Rejected("not_an_object", "a tracker's message is a JSON object")]
        try:
            found = self._search(value)
        except JMESPathTypeError as error:  # its text would quote the value
            wanted = " or ".join(error.expected_types)
            return [Rejected("bad_mapping", f"{error.function_name}() needs {wanted}")]
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            return [Rejected("bad_mapping", f"the expression failed: {error}"[:200])]
        outer = found if isinstance(found, list) else [found]
        events = [event for each in outer if each is not None for event in self._spread(each)]
        if self._limit and len(events) > self._limit:
            return [Rejected("too_large", f"over the limit of {self._limit} events")]
        return events

    def _spread(self, event: Any) -> list[Any]:
        if not isinstance(event, dict):
            return [event]
        entries, event = event.get("item"), event.copy()
        if (guest := event.pop("guest", None)) is not None and _is_nobody(event.get("user")):
            event["user"] = guest
        if self._types is not None and entries:
            name = str(event["type"])
            event["type"] = self._types.get(plain_name(name))
            if not event["type"]:
                if name in self.unweighted or len(self.unweighted) < _MAX_NAMES_COUNTED:
                    self.unweighted[name] += 1
                return []
        if not isinstance(entries, list):
            return [event]
        del event["item"]
        return [event | (each if isinstance(each, dict) else {"item": each}) for each in entries]


def recognised(values: Sequence[Any]) -> str | None:
    """The named mapping whose sign most of these messages have."""
    for name, tracker in TRACKERS.items():
        sign = jmespath.compile(tracker["sign"])
        with suppress(JMESPathError):
            if 2 * sum(bool(sign.search(value)) for value in values) > len(values):
                return name
    return None


def _is_nobody(user: Any) -> bool:
    return user is None or (type(user) is str and user.strip().lower() in fields.PLACEHOLDERS)
