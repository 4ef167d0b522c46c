"""Each hook of all signals, joined into one function that kernels call."""

from collections.abc import Callable
from typing import Any

from freshrec.engine.blend import inputs
from freshrec.engine.jit.decorators import spliced
from freshrec.engine.signals.registry import MODULES


@spliced
def _no_event(model: Any, user: int, detail: Any) -> None:
    return


@spliced
def _no_list(model: Any, scratch: Any, count: int) -> int:
    return count


def _after_event(earlier: Callable[..., None], hook: Callable[..., None]) -> Callable[..., None]:
    @spliced
    def both(model: Any, user: int, detail: Any) -> None:
        earlier(model, user, detail)
        hook(model, user, detail)

    return both


def _after_list(
    earlier: Callable[..., int], hook: Callable[..., int], first: int
) -> Callable[..., int]:
    @spliced
    def both(model: Any, scratch: Any, count: int) -> int:
        return hook(model, scratch, first, earlier(model, scratch, count))

    return both


def _of_events(name: str) -> Callable[..., None]:
    joined: Callable[..., None] = _no_event
    for module in MODULES.values():
        if hasattr(module, name):
            joined = _after_event(joined, getattr(module, name))
    return joined


def _of_lists(name: str, firsts: dict[str, int]) -> Callable[..., int]:
    joined: Callable[..., int] = _no_list
    for signal, module in MODULES.items():
        if hasattr(module, name):
            joined = _after_list(joined, getattr(module, name), firsts[signal])
    return joined


prefetch, prepare, learn, take_back = map(_of_events, ("prefetch", "prepare", "learn", "take_back"))
wake = _of_events("wake")
gather = _of_lists("gather", inputs.FIRST_LANES)
describe = _of_lists("describe", inputs.FIRST_COLUMNS)
