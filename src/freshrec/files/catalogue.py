"""Turn the rows of a catalogue file, in `given`, into `item` events in `rows`."""

from freshrec.events.schema import ITEM_FIELDS
from freshrec.files import attributes, cells, times
from freshrec.files.database import NO, YES, Database, double, literal, one_row
from freshrec.files.options import ReadOptions
from freshrec.files.sources import NOT_AN_ID
from freshrec.files.summary import FileReport


def add(
    database: Database,
    file: int,
    modified: float,
    options: ReadOptions,
    report: FileReport,
    others: dict[str, str],
) -> None:
    """A blank cell clears its field; an absent one leaves it. The decoder checks the rest."""
    members = "".join(
        f""", CASE WHEN f_{field} NOT NULL THEN ',"{field}":'
            || coalesce(to_json({_value(database, field, options, report)})::VARCHAR, 'null') END"""
        for field in ITEM_FIELDS
        if field in report.mapping and field != "attrs"
    )
    values = {}
    for name, cell in others.items():
        values[name], texts = _attribute(database, cell, options)
        if texts:
            report.notes.append(f"{name} holds numbers, but in {texts:,} rows text, which is kept")
    if values or "attrs" in report.mapping:
        members += f", {attributes.member_sql(values, others)}"
    database.execute(
        f"""INSERT INTO rows BY NAME
        SELECT {file} AS file, line, true AS in_catalogue, f_item AS item_id,
            concat('{{"op":"item","item":', to_json(coalesce(f_item, '')){members},
                ',"file_time":', {double(modified)}, '}}') AS document,
            CASE WHEN reason NOT NULL THEN reason || ' ' || detail
                {cells.id_faults("item")} END AS fault
        FROM given"""
    )


def _value(database: Database, field: str, options: ReadOptions, report: FileReport) -> str:
    """SQL for a field as it is in a message. A cell that cannot be read stays text."""
    cell = f"f_{field}"
    match ITEM_FIELDS[field].kind:
        case "tags":
            separator = options.tag_separator or _separator(database, cell, report.mapping[field])
            if separator not in "|;,":
                report.notes.append(f"{field} were split at {separator!r}; see --tag-separator")
            return _tags(cell, separator)
        case "id":
            return f"CASE WHEN {cell} = '{NOT_AN_ID}' THEN 'false'::JSON ELSE to_json({cell}) END"
        case "flag":
            return f"""CASE WHEN lower({cell}) IN {YES} OR lower({cell}) = '{field}'
                THEN 'true'::JSON
                WHEN lower({cell}) IN {NO} THEN 'false'::JSON ELSE to_json({cell}) END"""
        case "time":
            seconds = times.column_sql(database, cell, options.date_order, report.notes)
            return f"""CASE WHEN {cell} <> '' THEN coalesce(
                to_json(CASE WHEN {seconds} < 0 THEN 0 ELSE {seconds} END), to_json({cell})) END"""
    return cell


def _attribute(database: Database, cell: str, options: ReadOptions) -> tuple[str, int]:
    """Bars separate a list, unless the option names another mark."""
    separator = options.tag_separator or "|"
    return attributes.value_sql(database, cell, options.decimal, separator, _tags(cell, separator))


def _separator(database: Database, cell: str, header: str) -> str:
    """The first of | ; , that is in common use, or else a mark whose parts also stand alone."""
    plain = f"SELECT {cell} FROM given WHERE NOT regexp_matches({cell}, '^[\\[{{(]')"
    # RecBole's headers say that a column is a sequence, which it separates with spaces.
    marks = "|;, " if header.lower().endswith("_seq") else "|;,"
    counts = ", ".join(f"count(*) FILTER (contains({cell}, '{mark}'))" for mark in marks)
    uses = one_row(database, f"SELECT {counts} FROM ({plain})")
    for mark, count in zip(marks, uses, strict=True):
        if count > max(uses) / (2 if " " in marks else 20):
            return mark
    for mark in "/> ":
        (share,) = one_row(
            database,
            f"""WITH cells AS (SELECT DISTINCT {cell} AS whole FROM ({plain}))
            SELECT avg((part IN (FROM cells))::INT) FROM (
                SELECT trim(unnest(string_split(whole, '{mark}'))) AS part
                FROM cells WHERE contains(whole, '{mark}'))""",
        )
        if share and share > 0.6:
            return mark
    return ","


def _tags(cell: str, separator: str) -> str:
    """SQL for a row's tags, from a written list or from text."""
    text = f"replace({cell}, '(no genres listed)', '')"
    listed = f"""CASE WHEN {cell} LIKE '[%]' THEN coalesce(
            CASE WHEN json_valid({cell}) THEN flatten(list_transform({cell}::JSON::JSON[],
                lambda tag: CASE WHEN json_type(tag) = 'ARRAY' THEN tag ->> '$[*]'
                    ELSE [tag ->> '$'] END)) END,
            try_cast({cell} AS VARCHAR[]))
        WHEN {cell} LIKE '{{%}}' THEN try_cast('[' || {cell}[2:-2] || ']' AS VARCHAR[]) END"""
    return f"""list_filter(
        coalesce({listed},
            list_transform(string_split({text}, {literal(separator)}), lambda t: trim(t))),
        lambda t: t NOT IN ('', '(no genres listed)'))"""
