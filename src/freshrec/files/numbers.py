"""Read a column of numbers, with decimal points or commas and with grouped digits."""

from freshrec.files.database import Database, one_row
from freshrec.files.options import FileError

_GROUP = r"[-+]?[1-9]\d{0,2}"


def number_sql(cell: str, decimal: str) -> str:
    """SQL for `cell` as a number, or NULL. `decimal` settles only 1,234 and 1.234."""
    grouping = "," if decimal == "." else "."
    tidy = f"replace(regexp_replace({cell}, '(\\d)[ \u00a0\u202f''’](\\d{{3}})', '\\1\\2', 'g'), '−', '-')"
    tidy = f"regexp_replace({tidy}, '(\\d)[ \u00a0\u202f''’](\\d{{3}})', '\\1\\2', 'g')"
    return f"""CASE
        WHEN regexp_full_match({cell}, '-?\\d+(\\.\\d\\d?)?') THEN try_cast({cell} AS DOUBLE)
        WHEN contains({cell}, ':') THEN NULL
        ELSE try_cast(CASE
            WHEN regexp_full_match({tidy}, '{_GROUP}[{grouping}]\\d{{3}}')
                THEN replace({tidy}, '{grouping}', '')
            WHEN regexp_full_match({tidy}, '{_GROUP}(,\\d{{3}})+(,\\d{{3}}|\\.\\d+)')
                THEN replace({tidy}, ',', '')
            WHEN regexp_full_match({tidy}, '{_GROUP}(\\.\\d{{3}})+(\\.\\d{{3}}|,\\d+)')
                THEN replace(replace({tidy}, '.', ''), ',', '.')
            ELSE replace({tidy}, ',', '.') END AS DOUBLE) END"""


def column_sql(database: Database, column: str, decimal: str | None) -> str:
    """SQL for a column of `given` as numbers. Its clear values show how to read the others."""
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
            f"line {line}: {value!r} is ambiguous, as its mark may be decimal or group thousands; "
            "give the decimal mark with --decimal . or --decimal ,"
        )
    return number_sql(column, "," if commas else ".")
