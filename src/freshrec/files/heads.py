"""Open a part, and tell its format and its columns from how it starts, never from its name."""

import gzip
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Literal, NamedTuple

import orjson

from freshrec.events import mapping
from freshrec.files import layout, parts, text
from freshrec.files.columns import EVENTS, Chooser
from freshrec.files.database import Database, literal
from freshrec.files.layout import Layout
from freshrec.files.options import FileError, explained
from freshrec.files.parts import Part

MAX_JSON_LENGTH = 100_000_000  # of JSON that is not in lines
_SAMPLE_LINES = 200

_UNSUPPORTED = {
    parts.ZIP: "a zip archive or a workbook, which cannot come through a pipe",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh91AY": "compressed with bzip2; unpack it first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
    b"Obj\x01": "an Avro file; export it as JSON lines or Parquet",
    b"SQLite format": "a database; export a table as CSV",
}


class Head(NamedTuple):
    kind: Literal["empty", "delimited", "json", "parquet"]
    format: str  # in the summary's words
    names: list[str]  # in JSON, the keys of the first lines
    layout: Layout | None = None
    mapping: str | None = None  # a name or an expression

    @property
    def has_header(self) -> bool:
        return self.layout is None or self.layout.header


class Opener(NamedTuple):
    database: Database
    scratch: Path
    chooser: Chooser
    encoding: str | None

    @contextmanager
    def open(self, part: Part) -> Iterator[tuple[Head, Iterator[str]]]:
        """With blocks of lines: the text of a delimited part, or else one JSON value a line."""
        with explained(part.name), part.path.open("rb") as raw:
            magic = raw.peek(16)
            for start, what in _UNSUPPORTED.items():
                if magic.startswith(start):
                    raise FileError(f"this is {what}")
            if magic.startswith(b"PAR1\x15"):
                yield self._parquet(part)
                return
            packed = gzip.GzipFile(fileobj=raw) if magic.startswith(b"\x1f\x8b") else None
            with text.decoded(
                packed or raw, "utf-8" if part.is_sheet else self.encoding
            ) as decoded:
                blocks = text.blocks(decoded)
                yield self._text(part, _bounded(blocks, raw, packed) if packed else blocks)

    def parquet_table(self, found: Iterable[Part]) -> str:
        folder, links = Path(mkdtemp(dir=self.scratch)), []
        for number, part in enumerate(found):  # DuckDB would take a user's path for a pattern
            (folder / str(number)).symlink_to(part.path.resolve())
            links.append(literal(str(folder / str(number))))
        return (
            f"read_parquet([{', '.join(links)}], hive_partitioning = false, union_by_name = true)"
        )

    def _parquet(self, part: Part) -> tuple[Head, Iterator[str]]:
        table = self.parquet_table([part])
        schema = self.database.execute(f"DESCRIBE FROM {table}").fetchall()
        names = [name for name, *_ in schema]

        def as_json(limit: int | str = "ALL") -> Iterator[str]:
            with self.database.cursor() as cursor:
                cursor.execute(f"SELECT to_json(t)::VARCHAR FROM {table} AS t LIMIT {limit}")
                while rows := cursor.fetchmany(2_000):
                    yield "\n".join(row for (row,) in rows)

        sample = _values(next(as_json(_SAMPLE_LINES), "")) if self._may_be_tracked(names) else []
        if found := self.chooser.mapping or mapping.recognised(sample):
            return _mapped("Parquet", found), as_json()
        return Head("parquet", "Parquet", names), iter(())

    def _text(self, part: Part, blocks: Iterator[str]) -> tuple[Head, Iterator[str]]:
        first = next(blocks, "")
        blocks, start = chain([first], blocks), first.lstrip()[:10_000]
        if not start:
            return Head("empty", "", []), blocks
        if part.is_sheet and text.NEXT_CELL in first:
            found = layout.detect(first, self.chooser, [text.NEXT_CELL])
        elif re.match(r"\[\s*[{\]]", start) and "]\n{" not in start:
            return self._json("a JSON array", _as_lines(_whole(blocks)), iter(()))
        elif re.match(r'\{\s*("[^"]*"\s*:\s*[\[{]\s*)?\n', start):
            return self._json("JSON", _unindented(_whole(blocks)), iter(()))
        elif re.match(r'(.*\n\s*)?\{\s*"', start):  # the first line may be a damaged one
            return self._json("JSON lines", next(blocks), blocks)
        else:
            found = layout.detect(first, self.chooser, layout.DELIMITERS)
        separator = layout.DELIMITERS.get(found.delimiter)
        described = f"text separated by {separator}" if separator else "a sheet"
        described += "" if found.header else ", no header"
        return Head("delimited", described, found.names, found), blocks

    def _json(self, described: str, first: str, rest: Iterator[str]) -> tuple[Head, Iterator[str]]:
        values = _values(first)
        names = sorted({key for value in values if isinstance(value, dict) for key in value})
        sample = values if self._may_be_tracked(names) else []
        if found := self.chooser.mapping or mapping.recognised(sample):
            return _mapped(described, found), chain([first], rest)
        if self._lacks_item(names) and "\n" not in first.strip() and names:
            # One object around the rows, as an API gives them
            tables = [key for key, value in values[0].items() if _is_table(value)]
            if len(tables) == 1 and (later := next(rest, "")).strip():
                rest = chain([later], rest)
            elif len(tables) == 1:
                lines = "\n".join(orjson.dumps(row).decode() for row in values[0][tables[0]])
                return self._json(f"a JSON array under {tables[0][:40]!r}", lines, rest)
        return Head("json", described, names), chain([first], rest)

    def _may_be_tracked(self, names: list[str]) -> bool:
        return self.chooser.role is EVENTS and self._lacks_item(names)

    def _lacks_item(self, names: list[str]) -> bool:
        """Whether neither the user nor the keys say where the item is."""
        return not (self.chooser.chosen or self.chooser.spelling(names, "item"))


def _mapped(described: str, found: str) -> Head:
    how = f"as {found}" if found in mapping.TRACKERS else "by an expression"
    return Head("json", f"{described}, mapped {how}", [], mapping=found)


def _bounded(blocks: Iterator[str], raw: BufferedReader, packed: gzip.GzipFile) -> Iterator[str]:
    for block in blocks:
        if raw.seekable():
            parts.check_growth(raw.tell(), packed.tell())
        yield block


def _values(block: str) -> list[Any]:
    values = []
    for line in block.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]:
        with suppress(orjson.JSONDecodeError):
            values.append(orjson.loads(line))
    return values


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {dict}


def _whole(blocks: Iterable[str]) -> str:
    whole = ""
    for block in blocks:
        whole += block + "\n"
        if len(whole) > MAX_JSON_LENGTH:
            raise FileError(
                f"JSON that is not in lines is limited to {MAX_JSON_LENGTH:,} characters; "
                "write one object a line"
            )
    return whole


def _as_lines(array: str) -> str:
    try:
        return "\n".join(orjson.dumps(value).decode() for value in orjson.loads(array))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise FileError(f"the JSON array is damaged: {error}") from None


def _unindented(whole: str) -> str:
    """Objects that each take several lines, as `jq` prints them, on one line each."""
    lines, end, decoder, filled = [], 0, json.JSONDecoder(), re.compile(r"[^\s,]")
    while start := filled.search(whole, end):
        try:
            _, end = decoder.raw_decode(whole, start.start())
        except (ValueError, RecursionError) as error:
            raise FileError(f"the JSON is damaged: {error}") from None
        lines.append(whole[start.start() : end].replace("\n", " "))
    return "\n".join(lines)
