"""The steps from files to one sorted table, in their order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat, zip_longest
from pathlib import Path
from typing import NamedTuple

import orjson

from freshrec.events.batch import Batch, Rejected
from freshrec.events.decoder import Decoder, parse
from freshrec.events.schema import field_names
from freshrec.files import (
    assignment,
    catalogue,
    column_order,
    events,
    item_ids,
    loading,
    outliers,
    row_order,
    tables,
    times,
)
from freshrec.files.columns import CATALOGUE, EVENTS, Chooser
from freshrec.files.database import Database, double, one_row
from freshrec.files.heads import Opener
from freshrec.files.options import PART_LINES, FileError, ReadOptions, explained
from freshrec.files.parts import Part, Unpacker
from freshrec.files.sources import Source
from freshrec.files.summary import FileReport
from freshrec.settings.events import EventSettings, plain_name

_OPERATIONS_AT_ONCE = 50_000


def decode_operations(decoder: Decoder, documents: list[str], ids: Sequence[str] = ()) -> Batch:
    """The operations in `documents`, with these ids. Their times are read like any row's."""
    parsed = [parse(document.encode()) for document in documents]
    for document, row_id in zip_longest(parsed, ids):
        if isinstance(document, dict):
            while key := field_names(document).get("ts"):
                del document[key]
            document["id"] = row_id
    return decoder.documents(parsed, repeat(0.0))


class _Table(NamedTuple):
    file: int  # its number in `rows`
    parts: list[Part]
    report: FileReport

    @property
    def modified(self) -> float:
        return max(part.modified for part in self.parts)


class Pipeline:
    """Takes tables one by one into the table `rows`, then sorts them."""

    def __init__(
        self,
        database: Database,
        scratch: Path,
        options: ReadOptions,
        settings: EventSettings,
        now: float,
    ) -> None:
        self._database = database
        self._unpacker = Unpacker(scratch, now)
        self._options = options
        self._settings = settings
        self._now = now
        self._until = times.cut_off(database, options.until)
        of_events = Chooser(EVENTS, options.columns, options.mapping)
        of_items = Chooser(CATALOGUE, options.item_columns, options.item_mapping)
        self._event_opener = Opener(database, scratch, of_events, options.encoding)
        self._item_opener = Opener(database, scratch, of_items, options.encoding)
        self.reports: list[FileReport] = []
        self._offered: dict[str, None] = {}  # the names of all parts, read or not
        self.after_until = 0
        self.notes: list[str] = []  # about all the files together
        row_order.create_rows(database)

    def add(self, paths: Sequence[Path], items: Path | None) -> None:
        """The events go first, as they tell which of a catalogue's columns holds their ids."""
        of_items = self._tables([items] if items else [], self._item_opener)
        of_events = self._tables(paths, self._event_opener)
        read = {name for report in self.reports for name in report.parts}
        if others := [name for name in self._offered if name not in read]:
            more = f" and {len(others) - 5:,} more" * (len(others) > 5)
            self.notes.append(f"not read, as other data: {', '.join(others[:5])}{more}")
        sources = [self._add_events(table) for table in of_events]
        headers = {plain_name(table.report.mapping.get("item", "")) for table in of_events}
        for table in of_items:
            self._add_catalogue(table, headers)
        for (file, _, report), source in zip(of_events, sources, strict=True):
            if not source.has_header:
                with explained(report.path):
                    column_order.check(self._database, file, source)
        if of_items and of_events:
            self.notes += item_ids.mismatch(self._database)

    def _tables(self, paths: Sequence[Path], opener: Opener) -> list[_Table]:
        found, groups = [], []
        for path in paths:
            inside = self._unpacker.parts(path)
            self._offered |= dict.fromkeys(part.name for part in inside if not part.is_blank)
            groups += tables.tables_in(str(path), inside, opener)
        for parts in tables.joined(groups, opener):
            names = [part.name for part in parts]
            several = str(paths[0]) if len(groups) == 1 else f"{names[0]} to {names[-1]}"
            report = FileReport(several if len(parts) > 1 else names[0], names)
            found.append(_Table(len(self.reports), parts, report))
            self.reports.append(report)
        return found

    def _add_catalogue(self, table: _Table, headers: set[str]) -> None:
        database, options, (file, parts, report) = self._database, self._options, table
        source = loading.load(self._item_opener, parts, self._settings, report)
        with explained(report.path, report.parts):
            chooser = item_ids.by_events(database, source, headers, report.notes)
            source = replace(source, chooser=chooser)
            others = assignment.gather_by_name(database, source, options, report)
            catalogue.add(database, file, table.modified, options, report, others)
            self._check(file, CATALOGUE.flag)

    def _add_events(self, table: _Table) -> Source:
        database, options, (file, parts, report) = self._database, self._options, table
        source = loading.load(self._event_opener, parts, self._settings, report)
        with explained(report.path, report.parts):
            assignment.gather_events(database, source, options, self._settings, report)
            events.add(database, file, options, self._settings, self._now, report.notes)
            self._check(file, EVENTS.flag)
            own_format = source.is_json and {"user", "item", "rating"} <= set(source.names)
            if not (own_format or options.unrated or self._settings.rating_scale):
                events.check_lowest_rating(database, file)
            end = self._now if self._until is None else min(self._now, self._until - 0.001)
            row_order.fill_times(database, file, end, table.modified, report.notes)
        return source

    def finish(self) -> dict[str, int]:
        """Make the tables `ordered` and `rejected`. Returns the code of each event type."""
        database = self._database
        if self._until is not None:
            late = f"fault IS NULL AND seconds >= {double(self._until)}"
            (self.after_until,) = one_row(database, f"DELETE FROM rows WHERE {late}")
        codes = events.type_codes(database, self._settings, self.reports)
        self.notes += outliers.outlying_dates(database, self.reports)
        weights = {kind: self._settings.type_weights[code] for kind, code in codes.items()}
        with explained("sorting the files"):
            database.execute("DROP TABLE IF EXISTS given")
            row_order.sort(database, self._now, weights, any(each.mapped for each in self.reports))
        return codes

    def _check(self, file: int, flag: str) -> None:
        """Reject the operations that the decoder would, and refuse a file with no good row."""
        database, decoder = self._database, Decoder(self._settings)
        faults = []
        database.execute(
            f"SELECT rowid, document FROM rows WHERE file = {file} AND fault IS NULL "
            "AND document NOT NULL"
        )
        while found := database.fetchmany(_OPERATIONS_AT_ONCE):
            ops = decode_operations(decoder, [document for _, document in found]).ops
            faults += [
                [str(found[row][0]), " ".join(op)]
                for row, op in ops.items()
                if isinstance(op, Rejected)
            ]
        if faults:
            database.execute(
                """UPDATE rows SET fault = pair[2]
                FROM (SELECT unnest($1::JSON::VARCHAR[][]) AS pair)
                WHERE rows.rowid = pair[1]::BIGINT""",
                [orjson.dumps(faults).decode()],
            )
        good, first_bad = one_row(
            database,
            f"""SELECT count(*) - count(fault), min((line, fault)) FILTER (fault NOT NULL)
            FROM rows WHERE file = {file}""",
        )
        if first_bad and not good:
            line, fault = first_bad
            taken = ", ".join(map(" = ".join, self.reports[file].mapping.items()))
            raise FileError(
                f"no row can be used. Line {line % PART_LINES}: {fault.partition(' ')[2]}. "
                f"The columns were taken as {taken}; {flag} can change that"
            )
