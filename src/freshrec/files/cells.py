"""Gather the cells that matter from a source into the table `given`, one column a field."""

from freshrec.events import fields
from freshrec.files import conditions, numbers, type_columns
from freshrec.files.columns import Columns
from freshrec.files.database import Database, literal, literals, one_row
from freshrec.files.options import PART_LINES, ReadOptions
from freshrec.files.sources import NOT_AN_ID, Source
from freshrec.files.summary import FileReport
from freshrec.files.text import UNDECODABLE

_IDS = ("user", "guest", "item", "id", "group")
_SPACES = literal("".join(filter(str.isspace, map(chr, range(0x3001)))))
_SAMPLE_ROWS = 3
_TOTALS = "('Total', 'Total:', 'TOTAL', 'Totals', 'Grand Total', 'Grand total', 'Sum')"

# What a text file has for a missing value. The fewer, the likelier that a value is meant.
_NULL = ["\\N", "NULL", "null", "NaN", "nan", "<NA>", "#N/A", "undefined", "(not set)"]
_NO_VALUE = ["\\N", "NULL", "null", "Null", "None", "NA", "N/A", "n/a", "#N/A", "NaT", "-"]
_BLANKS = {"user": ["\\N"], "title": ["\\N", "NULL"], "item": _NULL, "id": _NULL + _NO_VALUE}


def gather(
    database: Database,
    source: Source,
    used: Columns,
    wanted_fields: tuple[str, ...],
    options: ReadOptions,
    report: FileReport,
) -> None:
    """Make `given`: `line`, `record`, `reason`, `detail`, and `f_user` and so on as text."""
    where = conditions.Where(options.where, source.names) if options.where else None
    tested = set(where.columns.values() if where else ())
    wanted = sorted({c for found in used.values() for c in found} | tested)
    ids = [column for field in _IDS for column in used.get(field, ())]
    rows, cells = source.select(wanted, ids, max(used.get("ts", [0])))

    def text_of(field: str) -> str:
        found = [f"cell_{column}" for column in used.get(field, ())] or ["NULL::VARCHAR"]
        if field == "refund" and field in used:
            signs = (
                f"WHEN {type_columns.refund_sql(f'cell_{c}', source.names[c])} THEN '{c}'"
                for c in used[field]
            )
            return f"CASE {' '.join(signs)} END"
        cell = f"coalesce({', '.join(found)})"
        if field == "ts" and len(found) == 2:
            # `time` beside `date` is a clock, a whole time, or something short such as a duration.
            cell = f"""CASE WHEN regexp_matches({found[0]}, '^\\d\\d?:\\d\\d')
                THEN regexp_replace({found[1]}, '[T ]0?0:00(:00)?$', '') || ' ' || {found[0]}
                WHEN strlen({found[0]}) < 8 AND {found[1]} NOT NULL THEN {found[1]}
                ELSE {cell} END"""
        blank = literals(_BLANKS.get(field, _NULL if field.startswith("attr_") else _NO_VALUE))
        return cell if source.is_json else f"CASE WHEN {cell} IN {blank} THEN '' ELSE {cell} END"

    # Only operations and rows without a time need their whole record later.
    kept = "f_op <> '' OR coalesce(f_ts, '') = ''" if "op" in wanted_fields else "false"
    undecodable = " OR ".join(f"contains(f_{field}, '{UNDECODABLE}')" for field in used)
    database.execute(
        f"""CREATE OR REPLACE TABLE given AS
        SELECT * REPLACE (CASE WHEN {kept} THEN record END AS record,
            coalesce(reason, CASE WHEN {undecodable} THEN 'bad_field' END) AS reason,
            coalesce(detail, CASE WHEN {undecodable} THEN 'the text is not valid '
                || 'in this encoding; name the right one, as in --encoding cp1252' END) AS detail)
        FROM (SELECT line, record, reason, detail,
                {"".join(f"cell_{column} AS test_{column}, " for column in tested)}
                {", ".join(f"{text_of(field)} AS f_{field}" for field in wanted_fields)}
            FROM (SELECT line, record, reason, detail,
                {", ".join(f"{cell} AS cell_{column}" for column, cell in cells.items())}
                FROM ({rows})));
        DROP TABLE IF EXISTS lines"""
    )
    if not source.is_json and (totals := _drop_totals(database, used)):
        report.notes.append(f"skipped the row of totals at {report.where(totals)}")
    if source.may_lack_items:
        no_item = "DELETE FROM given WHERE reason IS NULL AND f_item = ''"
        report.passed_over += one_row(database, no_item)[0]
    if where:
        report.filtered = _filter(database, where, options.decimal)
    for field in ("user", "guest", "item"):
        if field in used and not source.is_json:
            _undo_float_ids(database, field, report.notes)


def first_rows(database: Database, shown: list[str]) -> list[dict[str, str]]:
    """These fields in the first rows of `given`."""
    columns = ", ".join(f"coalesce(f_{field}, '')[:40]" for field in shown)
    found = database.execute(
        f"SELECT {columns} FROM given WHERE reason IS NULL ORDER BY line LIMIT {_SAMPLE_ROWS}"
    ).fetchall()
    return [dict(zip(shown, row, strict=True)) for row in found]


def is_placeholder(cell: str) -> str:
    """SQL for whether a cell stands for no user, as `fields.user_id` has it."""
    return f"""CASE WHEN regexp_matches({cell}, '[1-9]') THEN false
        ELSE lower(trim(coalesce({cell}, ''), {_SPACES})) IN {literals(fields.PLACEHOLDERS)} END"""


def id_faults(field: str) -> str:
    """WHEN clauses that give the reason and detail for a bad id, as `fields.text_id` does."""
    cell, limit = f"f_{field}", fields.MAX_ID_LENGTH
    return f"""
        WHEN {cell} = '{NOT_AN_ID}' THEN 'bad_id {field} must be text or an integer'
        WHEN strlen({cell}) > {limit} AND length({cell}) > {limit}
            THEN 'bad_id {field} is longer than the limit of {limit} characters'
        WHEN {cell} LIKE '%E+__' AND regexp_full_match({cell}, '\\d([.,]\\d+)?E\\+\\d\\d')
            THEN 'bad_id {field} ' || {cell} || ' was rounded by a spreadsheet; '
                || 'export that column as text'"""


def rewrite(database: Database, column: str, value: str) -> None:
    """Like UPDATE, whose changes would all have to fit in memory."""
    database.execute(
        f"CREATE OR REPLACE TABLE given AS SELECT * REPLACE ({value} AS {column}) FROM given"
    )


def _drop_totals(database: Database, used: Columns) -> int | None:
    """Drop each last row that has `Total` for an id, and no time or title. Gives one's line."""
    ids = [f"f_{field}" for field in ("user", "item") if field in used]
    others = "".join(f" AND coalesce(f_{f}, '') = ''" for f in ("ts", "title") if f in used)
    named = " OR ".join(f"{cell} IN {_TOTALS}" for cell in ids)
    found = database.execute(
        f"""DELETE FROM given WHERE ({named}){others}
        AND line IN (SELECT max(line) FROM given GROUP BY line // {PART_LINES}) RETURNING line"""
    ).fetchall()
    return min(found)[0] if found else None


def _filter(database: Database, where: conditions.Where, decimal: str | None) -> int:
    """Drop the rows that fail a test, and count them. Broken rows and operations stay."""
    passes = where.sql(lambda cell: numbers.column_sql(database, cell, decimal))
    (dropped,) = one_row(
        database,
        f"""DELETE FROM given WHERE reason IS NULL AND coalesce(f_op, '') = ''
        AND NOT {passes}""",
    )
    return int(dropped)


def _undo_float_ids(database: Database, field: str, notes: list[str]) -> None:
    """A dataframe writes 42.0 for 42 in a column that has missing values."""
    cell = f"f_{field}"
    is_float = f"{cell} LIKE '%.0' AND regexp_full_match({cell}, '\\d+\\.0')"
    if not database.execute(f"SELECT 1 FROM given WHERE {is_float} LIMIT 1").fetchall():
        return
    part = f"line // {PART_LINES}"
    (parts,) = one_row(
        database,
        f"""SELECT list(part) FROM (SELECT {part} AS part FROM given WHERE reason IS NULL
            GROUP BY 1 HAVING bool_or({is_float})
                AND bool_and({is_float} OR {is_placeholder(cell)}))""",
    )
    if parts:
        undone = f"CASE WHEN {is_float} AND {part} IN {parts} THEN {cell}[:-3] ELSE {cell} END"
        rewrite(database, cell, undone)
        notes.append(f"every {field} ends in .0, so 42.0 was read as the id 42")
