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


def records(text_blocks: Iterable[str], delimiter: str) -> Iterator[str]:
    """Blocks of records, line for line: a row of several lines is followed by empty ones."""
    text_blocks = iter(text_blocks)
    for block in text_blocks:
        if '"' in block and len(delimiter) == 1:
            yield "\n".join(_unquoted(deque(block.split("\n")), text_blocks, delimiter))
        elif delimiter == " ":
            yield "\n".join(_plain(line, delimiter) for line in block.split("\n"))
        else:
            yield _plain(block, delimiter)


def _plain(text: str, delimiter: str) -> str:
    if delimiter == " ":
        return NEXT_CELL.join(text.split())
    return text.replace(delimiter, NEXT_CELL)


def _unquoted(lines: deque[str], later_blocks: Iterator[str], delimiter: str) -> Iterator[str]:
    """A record for each line. A quote that is never closed costs its own line and no other."""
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
            yield NEXT_CELL.join(next(csv.reader(chain([line.rstrip(" ")], following()), dialect)))
            yield from [""] * len(borrowed)
        except csv.Error:
            lines.extendleft(reversed(borrowed))
            # Many writers of tab-separated files quote nothing, so there a quote is just text.
            yield _plain(line, delimiter) if delimiter == "\t" else BAD_QUOTES
        borrowed.clear()
