"""Load the parts of one table, of any format, as a `Source`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from freshrec.events.mapping import EventMapping
from freshrec.files import json_source, shopify, sources, text
from freshrec.files.database import Database
from freshrec.files.heads import Opener
from freshrec.files.layout import Layout
from freshrec.files.options import PART_LINES, FileError, explained
from freshrec.files.parts import Part
from freshrec.files.sources import Source
from freshrec.files.summary import FileReport
from freshrec.settings.events import EventSettings


def load(
    opener: Opener, parts: Sequence[Part], settings: EventSettings, report: FileReport
) -> Source:
    database, chooser = opener.database, opener.chooser
    database.execute("CREATE OR REPLACE TABLE lines (line BIGINT, record VARCHAR)")
    first, mapping, lines, headers = None, None, 0, set[str]()
    for number, part in enumerate(parts):
        with opener.open(part) as (head, blocks):
            first, before = first or head, number * PART_LINES
            if head.kind == "empty":
                raise FileError("the file is empty")
            if head.kind == "parquet":
                break
            if head.mapping:
                mapping = mapping or EventMapping(head.mapping, settings, limit=None)
                lines += json_source.load_mapped(database, blocks, before, mapping, report)
                continue
            if head.layout and chooser.mapping:
                raise FileError(f"{chooser.role.mapping_flag} is for JSON and Parquet")
            if head.layout:
                blocks = _data_records(blocks, head.layout, headers)
            lines += _load_lines(database, blocks, before)
    assert first
    report.format, report.mapped = first.format, bool(mapping)
    with explained(report.path, report.parts):
        if mapping:
            report.notes += json_source.mapping_notes(mapping)
            if not lines:
                count = f"the mapping gave no event for any of {report.passed_over:,} messages"
                raise FileError("; ".join([count, *report.notes]))
        if first.layout:
            if first.layout.titles:
                report.notes.append(f"skipped the title above line {first.layout.first_line}")
            source = sources.delimited(first.layout, headers, lines, chooser)
        elif first.kind == "parquet":
            source = sources.parquet(database, opener.parquet_table(parts), chooser)
        else:
            source = json_source.source(database, chooser, lines)
        return shopify.adapted(database, source, report)


def _data_records(blocks: Iterator[str], layout: Layout, headers: set[str]) -> Iterator[str]:
    """With empty ones in place of the title and the header, which is added to `headers`."""
    records = text.records(blocks, layout.delimiter, len(layout.names))
    skipped = layout.first_line - 1 + layout.header
    top = next(records).split("\n", skipped)
    if layout.header:
        headers.add(top[skipped - 1])
    return chain(["\n" * skipped + "".join(top[skipped:])], records)


def _load_lines(database: Database, blocks: Iterable[str], before: int) -> int:
    """Returns their count."""
    count = 0
    for block in blocks:
        database.execute(
            "INSERT INTO lines SELECT $before + unnest(range(1, len(parts) + 1)), unnest(parts) "
            "FROM (SELECT string_split($block, chr(10)) AS parts)",
            {"before": before + count, "block": block},
        )
        count += block.count("\n") + 1
    return count
