"""Show how far a start has got that is slow because the engine is being compiled."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

from freshrec.cli.terminal import note, progress
from freshrec.engine.engine import Engine
from freshrec.engine.jit.decorators import declared
from freshrec.engine.warm_up import EVENT
from freshrec.settings.model import ModelSettings

_NOTICE = "Compiling the engine. Later starts reuse the result and are quick."
_LINE_EVERY = 20  # percent

Tell = Callable[[str], object]


class _Display(event.Listener):  # type: ignore[misc]
    """A bar on a terminal, and else a few lines. It counts the functions compiled so far."""

    def __init__(self, tell: Tell) -> None:
        self._tell, self._bar = tell, ExitStack()
        self._advance: Callable[[int], None] | None = None  # while the bar is up
        self._warming, self._began, self._percent = False, 0.0, 0
        self._done: set[Any] = set()

    def on_start(self, started: Any) -> None:
        if started.kind == EVENT:
            self._warming = True
        elif self._warming and not self._advance:
            self._tell(_NOTICE)
            self._began, self._percent = time.monotonic(), 0
            self._advance = self._bar.enter_context(progress("Compiling", 100))

    def on_end(self, ended: Any) -> None:
        advance = self._advance
        if ended.kind == EVENT:
            self._warming, self._advance = False, None
            self._bar.close()
            if advance and sys.exception() is None:
                self._tell(f"Compiled the engine in {time.monotonic() - self._began:.0f} s.")
        elif advance and (function := ended.data["dispatcher"]) in declared:
            self._done.add(function)
            before = self._percent
            self._percent = now = max(99 * len(self._done) // len(declared), before)
            advance(now - before)
            if now // _LINE_EVERY > before // _LINE_EVERY and not sys.stderr.isatty():
                self._tell(f"Compiling the engine: {now}%.")


@contextmanager
def announced(tell: Tell) -> Iterator[None]:
    """numba raises its event for real compilations only, not for code loaded from its cache."""
    display = _Display(tell)
    with event.install_listener(EVENT, display), event.install_listener("numba:compile", display):
        yield


def warm_up(settings: ModelSettings | None = None) -> None:
    """For a command that is about to use the engine."""
    with announced(note):
        Engine.warm_up(settings or ModelSettings.model_validate({}))
