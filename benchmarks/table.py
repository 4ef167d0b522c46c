"""Markdown, printed a row at a time."""

from typing import NamedTuple

_columns: tuple[str, ...] = ()  # of the table being printed


class Target(NamedTuple):
    text: str
    met: bool


def at_least(ratio: float, bound: float, *, aim: float | None = None) -> Target:
    return Target(f"at least {bound:g}x{_aim(aim, aim and ratio >= aim)}", ratio >= bound)


def at_most(ratio: float, bound: float, *, aim: float | None = None) -> Target:
    return Target(f"at most {bound:g}x{_aim(aim, aim and ratio <= aim)}", ratio <= bound)


def _aim(aim: float | None, met: object) -> str:
    return f" (aim {aim:g}x: {'met' if met else 'not met'})" if aim else ""


def note(text: str) -> None:
    global _columns
    _columns = ()
    print(f"\n{text}", flush=True)


def row(cells: dict[str, object]) -> None:
    """Cells by column. Other columns than the last row's begin a new table."""
    global _columns
    if tuple(cells) != _columns:
        _columns = tuple(cells)
        print(f"\n| {' | '.join(cells)} |\n|{'---|' * len(cells)}")
    print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)


def result(
    work: str, ours: str, peer: str = "", ratio: float | None = None, target: Target | None = None
) -> None:
    times = "" if ratio is None else f"{ratio:.2f}x"
    row({"Work": work, "freshrec": ours, "Beside": peer, "Ratio": times, **verdict(target)})


def verdict(target: Target | None) -> dict[str, str]:
    if target is None:
        return {"Target": "", "Met": ""}
    return {"Target": target.text, "Met": "yes" if target.met else "**no**"}


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s"


def duration(seconds: float) -> str:
    for unit, length in ("µs", 1e-6), ("ms", 1e-3):
        if seconds < 999 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.1f} s"


def size(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"
