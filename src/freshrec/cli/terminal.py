"""What commands print. Users' text stays text: no markup is read, and no control code is sent."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console, RenderableType
from rich.text import Text

# C0 and C1 codes, line separators, the marks that reorder text, and halves of surrogate pairs
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 100_000


def printable(text: object) -> str:
    """`text` on one line, with anything that a terminal would obey written as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "", style: str = "") -> None:
    """A line of the command's result, on standard output."""
    _write(Text(printable(text), style), sys.stdout)


def note(text: str = "", style: str = "") -> None:
    """A line about the command's work, on standard error."""
    _write(Text(printable(text), style), sys.stderr)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def say_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A head that starts with ">" marks a column of numbers."""
    from rich import box
    from rich.table import Table  # slow to import, as is the bar

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for head in heads:
        justify = head.startswith(">")
        table.add_column(head.lstrip(">"), justify="right" if justify else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    _write(table, sys.stdout)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar, drawn on a terminal only. Call what it yields with each amount that gets done."""
    console = _console(sys.stderr)
    if not console.is_terminal:
        yield lambda _amount: None
        return
    from rich import progress as bars

    counts = () if total is None else (bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    columns = bars.TextColumn(label, markup=False), bars.BarColumn(), *counts
    with bars.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


def _write(content: RenderableType, stream: TextIO) -> None:
    """Goes through `stream` itself, which keeps the text above any progress bar."""
    console = _console(stream)
    with console.capture() as drawn:
        console.print(content, soft_wrap=isinstance(content, Text))
    encoding = console.encoding
    lines = drawn.get().encode(encoding, "backslashreplace").decode(encoding).splitlines()
    print("\n".join(line.rstrip(" ") for line in lines), file=stream, flush=True)


def _console(stream: TextIO) -> Console:
    return Console(file=stream, width=None if stream.isatty() else _PIPE_WIDTH, highlight=False)
