"""Read a column of numbers, with decimal points or commas and with grouped digits."""

from freshrec.files.database import Database, one_row
from freshrec.files.options import FileError

_GROUP = r"[-+]?[1-9]\d{0,2}"
_GAP = "[ \u00a0\u202f\u2019'']"
_WIDE = "−" + "".join(chr(0xFEE0 + ord(char)) for char in ".0123456789")  # as typed in Japan


def number_sql(cell: str, decimal: str) -> str:
    """SQL for `cell` as a number, or NULL. `decimal` settles only 1,234 and 1.234."""
    grouping = "," if decimal == "." else "."
    tidy = f"""translate(CASE WHEN regexp_full_match({cell}, '{_GROUP}({_GAP}\\d{{3}})+([.,]\\d+)?')
        THEN regexp_replace({cell}, '{_GAP}', '', 'g') ELSE {cell} END,
        '{_WIDE}', '-.0123456789')"""
    return f"""coalesce(
        CASE WHEN {cell} NOT LIKE '%.___' THEN try_cast({cell} AS DOUBLE) END,
        try_cast(CASE WHEN contains({cell}, ':') THEN NULL
            WHEN regexp_full_match({tidy}, '{_GROUP}[{grouping}]\\d{{3}}')
                THEN replace({tidy}, '{grouping}', '')
            WHEN regexp_full_match({tidy}, '{_GROUP}(,\\d{{3}})+(,\\d{{3}}|\\.\\d+)')
                THEN replace({tidy}, ',', '')
            WHEN regexp_full_match({tidy}, '{_GROUP}(\\.\\d{{3}})+(\\.\\d{{3}}|,\\d+)')
                THEN replace(replace({tidy}, '.', ''), ',', '.')
            ELSE replace({tidy}, ',', '.') END AS DOUBLE))"""


def is_plain(database: Database, column: str, pattern: str) -> bool:
    """Whether every value in a column of `given` matches, which spares it the slow spellings."""
    odd = f"{column} <> '' AND NOT regexp_full_match({column}, '{pattern}')"
    return not database.execute(f"SELECT 1 FROM given WHERE {odd} LIMIT 1").fetchall()


def column_sql(database: Database, column: str, decimal: str | None) -> str:
    """SQL for a column of `given` as numbers. Its clear values show how to read the others."""
    if is_plain(database, column, r"-?\d+(\.\d\d?)?"):
        return f"try_cast({column} AS DOUBLE)"
    if decimal:
        return number_sql(column, decimal)
    either = f"regexp_full_match({column}, '{_GROUP}[.,]\\d{{3}}')"
    unclear, commas, points = one_row(
        database,
        f"""SELECT min((line, {column})) FILTER ({either}),
            bool_or(NOT {either} AND regexp_full_match({column}, '[-+]?[\\d.]*,\\d+')),
            bool_or(NOT {either} AND regexp_full_match({column}, '[-+]?[\\d,]*\\.\\d+'))
        FROM given WHERE EXISTS (FROM given WHERE contains({column}, ','))""",
    )
    if unclear and commas == points:
        line, value = unclear
        raise FileError(
            f"{value!r} is ambiguous, as its mark may be decimal or group thousands; "
            "give the decimal mark with --decimal . or --decimal ,",
            line,
        )
    return number_sql(column, "," if commas else ".")
