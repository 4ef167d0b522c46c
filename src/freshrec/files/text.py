"""Text files as blocks of whole lines, and delimited lines as records."""

import codecs
import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator
from gzip import GzipFile
from io import BufferedReader, TextIOWrapper
from itertools import chain

from freshrec.files.options import FileError

MAX_LINE_LENGTH = 100_000_000
MAX_LINES_IN_ROW = 1_000
_BLOCK_LENGTH = 2_000_000

# A record is one row on one line, without quoting. These stand for what it cannot hold.
NEXT_CELL = "\x1f"
LINE_BREAK = "\x1e"
BAD_QUOTES = "\ufffe"
UNDECODABLE = "\uffff"

codecs.register_error("freshrec.mark", lambda error: (UNDECODABLE, error.end))


def decoded(stream: BufferedReader | GzipFile, encoding: str | None) -> TextIOWrapper:
    """`stream` as text with "\\n" line ends, and UNDECODABLE in place of bad bytes."""
    try:
        encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
        return TextIOWrapper(stream, encoding, errors="freshrec.mark")
    except LookupError:
        raise FileError(f"--encoding {encoding!r} is not an encoding such as cp1252") from None


def blocks(text: TextIOWrapper) -> Iterator[str]:
    """Runs of whole lines, each without its last line end."""
    while block := text.read(_BLOCK_LENGTH):
        rest = text.readline(MAX_LINE_LENGTH)
        if len(rest) == MAX_LINE_LENGTH:
            raise FileError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters")
        yield (block + rest).removesuffix("\n").replace("\ufeff", "")


def records(text_blocks: Iterable[str], delimiter: str, width: int = 0) -> Iterator[str]:
    """Blocks of records, line for line: a row of several lines is followed by empty ones.

    `width` is the number of columns, if it is known.
    """
    text_blocks = iter(text_blocks)
    for block in text_blocks:
        if delimiter == NEXT_CELL:  # a sheet's rows are records already
            yield block
        elif '"' in block and len(delimiter) == 1:
            yield "\n".join(_unquoted(deque(block.split("\n")), text_blocks, delimiter, width))
        elif delimiter == " ":
            yield "\n".join(_plain(line, delimiter) for line in block.split("\n"))
        else:
            yield _plain(block, delimiter)


def _plain(text: str, delimiter: str) -> str:
    if delimiter == " ":
        return NEXT_CELL.join(text.split())
    return text.replace(delimiter, NEXT_CELL)


def _unquoted(
    lines: deque[str], later_blocks: Iterator[str], delimiter: str, width: int
) -> Iterator[str]:
    """A record for each line. A stray quote costs at most its own line, even if another follows."""
    dialect = csv.reader((), delimiter=delimiter, skipinitialspace=True, strict=True).dialect
    borrowed: list[str] = []

    def following() -> Iterator[str]:
        while len(borrowed) < MAX_LINES_IN_ROW:
            if not lines:
                if (block := next(later_blocks, None)) is None:
                    return
                lines.extend(block.split("\n"))
            borrowed.append(lines.popleft())
            yield LINE_BREAK + borrowed[-1]

    while lines:
        line = lines.popleft()
        if '"' not in line:
            yield _plain(line, delimiter)
            continue
        try:
            cells = next(csv.reader(chain([line.rstrip(" ")], following()), dialect))
        except csv.Error:
            cells = []
        # Many writers of tab-separated files quote nothing, so there a quote may be just text.
        joins_cells = delimiter == "\t" and len(cells) < width == line.count("\t") + 1
        if cells and not (
            _takes_in_rows(line, borrowed, cells, delimiter, width) if borrowed else joins_cells
        ):
            yield NEXT_CELL.join(cells)
            yield from [""] * len(borrowed)
        else:
            lines.extendleft(reversed(borrowed))
            yield _plain(line, delimiter) if delimiter == "\t" else BAD_QUOTES
        borrowed.clear()


def _takes_in_rows(
    first: str, later: list[str], joined: list[str], delimiter: str, width: int
) -> bool:
    """Whether the lines that quotes have `joined` into one row look like rows of their own."""
    width = width or len(joined)
    rows = [_cells(line, delimiter, width) for line in later]
    if len(joined) != width:
        return any(len(cells) == width for cells in rows)
    # The first and last lines are rows only if both are whole. Their other halves are in `joined`.
    opening, closing = first.split(delimiter), rows.pop()
    if len(opening) >= width == len(closing):
        at = next(column for column, cell in enumerate(joined) if LINE_BREAK in cell)
        rows.append(closing[:at] + opening[len(opening) - width + at :])

    def is_row(cells: list[str]) -> bool:
        """Prose has commas too, but it has words where rows have numbers."""
        pairs = [pair for pair in zip(cells, joined, strict=True) if LINE_BREAK not in pair[1]]
        return 2 * sum(_look(cell) == _look(other) for cell, other in pairs) >= max(len(pairs), 1)

    return any(len(cells) == width and (delimiter not in ", " or is_row(cells)) for cells in rows)


def _cells(line: str, delimiter: str, width: int) -> list[str]:
    """A line on its own, split as it stands or else with regard to quotes."""
    cells = line.split(delimiter)
    if len(cells) <= width:
        return cells
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter))


def _look(cell: str) -> tuple[bool, ...]:
    """Whether a cell has digits, letters and spaces."""
    return tuple(any(map(test, cell.strip())) for test in (str.isdigit, str.isalpha, str.isspace))
