"""Read a column of times: Unix time in any unit, ISO 8601, and dates as people write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

from freshrec.events import fields
from freshrec.files.database import Database, literal, one_row
from freshrec.files.numbers import is_plain, number_sql
from freshrec.files.options import FileError

MAX_DAYS = 200_000

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)?)?"
_WRITTEN = (
    r"^(.*?)(?:(?:[T:_]|[\s,]+(?:AT\s+)?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([AP])\.?M\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*([-+]\d\d(?::?\d\d)?)?(?:\s*UTC|\s*\(.*\)|\[.*\])?(\s\d{4})?)?$"
)
_PARTS = ["day", "hour", "minute", "second", "fraction", "half", "zone", "year"]
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_SPREADSHEET_1970 = 25_569  # spreadsheets count days from the end of 1899


def column_sql(database: Database, column: str, date_order: str | None, notes: list[str]) -> str:
    """SQL for a column of `given` as Unix seconds, or NULL where a value is no time."""
    if is_plain(database, column, r"\d{1,4}|\d{9,10}(\.\d+)?"):
        return f"try_cast({column} AS DOUBLE)"
    if is_plain(database, column, r"[1-9]\d{12}"):
        return f"try_cast({column} AS DOUBLE) / 1e3"
    if is_plain(database, column, _ISO):
        return _instant(column)
    number = number_sql(column, ".")
    low, high, texts, small = one_row(
        database,
        f"""SELECT min(number), max(number), count(*) - count(number),
                count(*) FILTER (number < {fields.USUAL_SECONDS})
            FROM (SELECT {number} AS number FROM given WHERE {column} <> '')""",
    )
    from_number = _unix(column, number)
    if small and (day := _packed_day(database, column, small, date_order)):
        from_number = (
            f"CASE WHEN {number} < {fields.USUAL_SECONDS} THEN {day} ELSE {from_number} END"
        )
    elif low is not None and are_day_numbers(low, high):
        notes.append("times from 30,000 to 60,000 were read as a spreadsheet's day numbers")
        seconds = f"round(({number} - {_SPREADSHEET_1970}) * 86400)"
        from_number = _local(f"make_timestamp({seconds}::BIGINT * 1000000)")
    if not texts:
        return from_number
    _parse_written(database, column, number, date_order)
    return f"""CASE WHEN regexp_full_match({column}, '{_ISO}') THEN {_instant(column)}
        ELSE coalesce({from_number},
            (SELECT seconds FROM written_{column} WHERE cell = {column})) END"""


def _packed_day(database: Database, column: str, count: int, order: str | None) -> str | None:
    """SQL for dates such as 20250131 or 310125, if nearly all `count` small numbers are such."""
    for least, length, year in (7, 8, "%Y"), (6, 6, "%y"):  # a spreadsheet drops a leading 0
        fits = f"regexp_full_match({column}, '\\d{{{least},{length}}}(\\.0)?')"
        digits = f"lpad(split_part({column}, '.', 1), {length}, '0')"
        forms = {"ymd": f"{year}%m%d", "dmy": f"%d%m{year}", "mdy": f"%m%d{year}"}
        days = {how: f"try_strptime({digits}, '{form}')" for how, form in forms.items()}
        valid = (f"count(*) FILTER (year({day}) BETWEEN 1970 AND 2199)" for day in days.values())
        first, *counts = one_row(
            database, f"SELECT min((line, {column})), {', '.join(valid)} FROM given WHERE {fits}"
        )
        best = [how for how, found in zip(forms, counts, strict=True) if found == max(counts)]
        if max(counts) > 0.9 * count:
            if length == 8 and best[0] == "ymd":
                order = "ymd"
            elif not order and (len(best) > 1 or length == 6):
                raise _unclear(first[0], first[1], "is ambiguous")
            return f"CASE WHEN {fits} THEN {_local(days[order or best[0]])} END"
    return None


def are_day_numbers(low: float, high: float) -> bool:
    """Whether numbers in this range are a spreadsheet's dates."""
    return 30_000 < low <= high < 60_000


def possible_days(cell: str) -> tuple[set[date], bool]:
    """The dates that one cell may stand for, and whether it has a time of day after midnight."""
    with suppress(ValueError):
        seconds = fields.unix_seconds(cell)
        if seconds >= fields.USUAL_SECONDS:
            return {datetime.fromtimestamp(seconds, UTC).date()}, seconds % 86_400 > 0
    parts = re.fullmatch(_WRITTEN, cell.upper())
    day, hour, minute, second, _, half, _, year = parts.groups("") if parts else [""] * 8
    midnight = not (minute + second).strip("0") and hour + half in ("", "0", "00", "12A")
    return set(_readings(day + year, None).values()), not midnight


def cut_off(database: Database, until: str | float | None) -> float | None:
    """`--until` in Unix seconds. Like a time in a file, it is local unless it names a zone."""
    if not isinstance(until, str):
        return until
    seconds = None
    if re.match(r"\d{4}[-/.]\d\d?[-/.]|\d{8}", until):
        database.execute(f"CREATE TABLE given AS SELECT 1 AS line, {literal(until)} AS cut")
        (seconds,) = one_row(database, f"SELECT {column_sql(database, 'cut', None, [])} FROM given")
    if seconds is None:
        raise FileError(
            "--until must be Unix time, or a date such as 2025-01-31 or 2025-01-31T18:00"
        )
    return float(seconds)


def _unix(cell: str, number: str) -> str:
    """SQL that does what `fields.unix_seconds` does with a number of over eight digits."""
    whole = f"try_cast({cell} AS BIGINT)"
    first, last = fields.PACKED_DAYS
    packed = ""
    for length, form in list(fields.PACKED_DATES.items())[1:]:
        local = _local(f"try_strptime({whole}::VARCHAR, {literal(form.replace('%f', '%g'))})")
        packed += f"WHEN n >= {first}e{length - 8} AND n < {last + 1}e{length - 8} THEN {local} "
    return f"""list_transform([{number}], lambda n: CASE WHEN n < 1e11 THEN n {packed}
        WHEN n < 1e14 THEN n / 1e3 WHEN n < 1e17 THEN n / 1e6
        WHEN n < 1e20 THEN coalesce({whole} // 1000000000 + {whole} % 1000000000 / 1e9, n / 1e9)
    END)[1]"""


def _local(timestamp: str) -> str:
    return f"epoch_us(({timestamp})::TIMESTAMPTZ) / 1e6"


def _instant(iso: str) -> str:
    return f"epoch_us(try_cast({iso} AS TIMESTAMPTZ)) / 1e6"


def _parse_written(database: Database, column: str, number: str, order: str | None) -> None:
    """Make a table of the seconds for other spellings. Only distinct days pass through Python."""
    tidy = "regexp_replace(upper(trim(cell)), '[\u00a0\u202f]', ' ', 'g')"
    tidy = f"regexp_replace({tidy}, '^(\\d{{8}}T\\d\\d)(\\d\\d)(\\d\\d)', '\\1:\\2:\\3')"
    database.execute(
        f"""CREATE OR REPLACE TABLE parts AS
        SELECT cell, line, unnest(regexp_extract({tidy}, '{_WRITTEN}', {_PARTS}))
        FROM (SELECT {column} AS cell, min(line) AS line FROM given WHERE {column} <> ''
            AND NOT regexp_full_match({column}, '{_ISO}') AND {number} IS NULL GROUP BY ALL)"""
    )
    lines = database.execute(
        f"SELECT day || year, min(line) FROM parts GROUP BY 1 ORDER BY 2 LIMIT {MAX_DAYS}"
    ).fetchall()
    days = _days(dict(lines), order)
    hour = "CASE half WHEN '' THEN hour::INT ELSE hour::INT % 12 + 12 * (half = 'P')::INT END"
    clock = f"""CASE WHEN hour = '' THEN '' ELSE ' ' || {hour} || ':' || minute || ':'
        || lpad(second, 2, '0') || '.' || fraction || '0' || CASE WHEN zone = ''
            AND regexp_matches(upper(cell), '\\d\\s*Z$|UTC|GMT') THEN 'Z' ELSE zone END END"""
    database.execute(
        f"""CREATE OR REPLACE TABLE written_{column} AS
        SELECT cell, {_instant(f"iso || {clock}")} AS seconds FROM parts JOIN (
            SELECT unnest($1::VARCHAR[]) AS written, unnest($2::VARCHAR[]) AS iso
        ) ON written = day || year""",
        [list(days), [day.isoformat() for day in days.values()]],
    )


def _days(lines: dict[str, int], order: str | None) -> dict[str, date]:
    """The date of each written day. One order of day and month must fit the whole column."""
    readings = {written: _readings(written, order) for written in lines}
    possible = {"dmy", "mdy", "ymd"}
    for written, found in readings.items():
        if found and "any" not in found:
            if possible.isdisjoint(found):
                raise _unclear(lines[written], written, "has another order than the dates above it")
            possible &= found.keys()
    days = {}
    for written, found in readings.items():
        fitting = sorted({day for how, day in found.items() if how in possible | {"any"}})
        if len(fitting) > 1:
            choices = " or ".join(map(date.isoformat, fitting))
            raise _unclear(lines[written], written, f"is ambiguous: it could be {choices}")
        if fitting:
            days[written] = fitting[0]
    return days


def _unclear(line: int, written: str, problem: str) -> FileError:
    return FileError(
        f"the date {written!r} {problem}; say which comes first with --date-order dmy, mdy or ymd",
        line,
    )


def _readings(written: str, order: str | None) -> dict[str, date]:
    """The valid date for each order of its numbers, or for "any" where the order is plain."""
    numbers = re.findall(r"\d+", written)
    months = [word[:3] for word in re.findall("[A-Z]+", written) if word[:3] in _MONTHS]
    if re.search(r"\d:\d", written):  # a clock that was not understood
        return {}
    if len(months) == 1 and len(numbers) == 2:
        numbers.insert(1, str(_MONTHS.index(months[0]) + 1))
        orders = {"any": "ymd" if len(numbers[0]) == 4 else "dmy"}
    elif re.fullmatch(r"\d{8}", written):
        numbers, orders = [written[:4], written[4:6], written[6:]], {"any": "ymd"}
    elif len(numbers) != 3:
        return {}
    elif len(numbers[0]) == 4:
        orders = {"any": "ymd"}
    elif order or "." in written:
        orders = {"any": order or "dmy"}
    else:
        orders = {how: how for how in ("dmy", "mdy", "ymd") if how != "ymd" or "-" in written}
    found = {}
    for how, letters in orders.items():
        year = "%Y" if len(numbers[letters.index("y")]) == 4 else "%y"
        pattern = " ".join(year if letter == "y" else f"%{letter}" for letter in letters)
        with suppress(ValueError):
            found[how] = datetime.strptime(" ".join(numbers), pattern).date()
    return found
