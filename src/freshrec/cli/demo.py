"""The generated site behind `freshrec up --demo`."""

import time
from contextlib import suppress

import orjson

from freshrec.cli.client import Client, UnavailableError
from freshrec.events.batch import Batch
from freshrec.events.encoder import encode
from freshrec.events.fields import FILE_ID_PREFIX
from freshrec.log import Log, LogOutage, Position
from freshrec.synthetic import DemoWorld

USER = "u40"
SHELF = "synthetic-demo"
SHELVES = {SHELF: {"variants": {"bestsellers": {"method": "popular"}, "personal": {}}}}
_EVENTS_A_SECOND = 8
_VISITS_A_SECOND = 25


class Demo:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._world = DemoWorld()
        self.label = self._world.label
        # One visit each, or in time every user of every variant would have bought something.
        self._visitors = self._world.visitors()

    def send_history(self) -> Position:
        """Its events have ids, so in a log that has them already they count once."""
        history = self._world.history(end=time.time())
        return self._send(history, [f"{FILE_ID_PREFIX}demo-{n}" for n in range(len(history))])

    def send_last_second(self, reader: Client) -> None:
        now = time.time()
        with suppress(LogOutage, UnavailableError):  # the worker and the reader report them
            self._send(self._world.events(_EVENTS_A_SECOND, now - 1, now))
            self._visit_shelf(reader)

    def _visit_shelf(self, reader: Client) -> None:
        """The next users get the shelf as an app would ask for it, and react to what it holds."""
        events = []
        for user in self._visitors[:_VISITS_A_SECOND]:
            shown = reader.get(f"/v1/shelves/{SHELF}", user=user)["shown"]
            events.append(shown)
            for item, kind in self._world.react(user, shown["items"]):
                events.append({"user": user, "item": item, "type": kind})
        if events:
            self._log.append([(event["user"], orjson.dumps(event)) for event in events])
            del self._visitors[:_VISITS_A_SECOND]

    def _send(self, events: Batch, ids: list[str] | None = None) -> Position:
        return self._log.append([(key.decode(), value) for key, value in encode(events, ids=ids)])
