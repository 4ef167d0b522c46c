"""From a source to the table `given`, with every column's meaning settled or asked about."""

from dataclasses import replace

from freshrec.events import schema
from freshrec.files import attributes, cells, time_columns, type_columns, user_columns
from freshrec.files.columns import Columns
from freshrec.files.database import Database
from freshrec.files.options import ReadOptions
from freshrec.files.sample import Sample
from freshrec.files.sources import Source
from freshrec.files.summary import FileReport
from freshrec.settings.events import EventSettings


def gather_by_name(
    database: Database, source: Source, options: ReadOptions, report: FileReport
) -> dict[str, str]:
    """Returns the column of `given` that holds each attribute."""
    chooser, used = source.chooser, _preferred(source, source.columns())
    others = attributes.chosen(source, used | {"-": list(source.spent)}, options.attrs)
    used, wanted = used | dict(others.values()), (*chooser.role.fields, *dict(others.values()))
    cells.gather(database, source, used, wanted, replace(options, where=None), report)
    _describe(database, source, used, report)
    for name, (field, _) in others.items():
        report.mapping[f"attrs.{name}"] = report.mapping.pop(field)
    return {name: f"f_{field}" for name, (field, _) in others.items()}


def gather_events(
    database: Database,
    source: Source,
    options: ReadOptions,
    settings: EventSettings,
    report: FileReport,
) -> None:
    chooser, used = source.chooser, source.columns()
    if source.has_header and "op" not in used:
        used = _by_values(Sample(database, source), source, used, settings)
    cells.gather(database, source, used, chooser.role.fields, options, report)
    if "type" in used and (types := type_columns.trackers_types(database, settings)):
        cells.rewrite(database, "f_type", types)
    if "guest" in used:
        header = _headers(source, used["guest"])
        if not user_columns.name_guests(database, header, report.notes):
            del used["guest"]
    if "refund" in used:
        types = type_columns.refund_types(database, chooser, settings, source.names, report.notes)
        if types:
            cells.rewrite(database, "f_type", types)
        else:
            del used["refund"]
    _describe(database, source, used, report)


def _by_values(sample: Sample, source: Source, named: Columns, settings: EventSettings) -> Columns:
    """The columns that the names gave, and those that take a look at the values."""
    chooser = source.chooser
    columns = named | {"-": chooser.skipped}
    if "ts" not in chooser.chosen:
        found = time_columns.time_column(sample, chooser, columns)
        if not (source.is_json and found == columns.get("ts", [])[:1]):
            columns["ts"] = found
    if "type" not in chooser.chosen:
        columns["type"] = type_columns.type_column(sample, chooser, columns, settings)
    if "refund" not in chooser.chosen:
        columns["refund"] = type_columns.refund_columns(source.names, columns)
    if "guest" not in chooser.chosen:
        columns["guest"] = user_columns.guest_column(source.names, chooser, columns)
    user_columns.check_person(sample, chooser, columns)
    found_fields = {field: columns[field] for field in chooser.role.fields if columns.get(field)}
    return _preferred(source, found_fields)


def _preferred(source: Source, columns: Columns) -> Columns:
    """One column a field. But each JSON line may spell a field in its own way."""
    return {
        field: found if source.is_json or field in ("ts", "refund") else found[:1]
        for field, found in columns.items()
    }


def _headers(source: Source, columns: list[int]) -> str:
    return " / ".join(source.names[column] for column in columns)


def _describe(database: Database, source: Source, used: Columns, report: FileReport) -> None:
    chooser, taken = source.chooser, set(source.spent).union(*used.values())
    report.mapping = {field: _headers(source, found) for field, found in used.items()}
    if "op" in used:  # an operation is read whole, and these are its fields
        own = set(schema.FIELDS) - set(schema.INTERACTION_FIELDS)
        taken |= {c for c, name in enumerate(source.names) if name in own}
    report.ignored = [name for c, name in enumerate(source.names) if name and c not in taken]
    shown = [
        field for field in used if field in chooser.role.fields and field not in ("guest", "refund")
    ]
    if any(chooser.is_guess(field, source.names[used[field][0]]) for field in shown):
        report.samples = cells.first_rows(database, shown)
