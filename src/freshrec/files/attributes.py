"""A catalogue file's other columns as attributes. Each column's kind is told from its cells."""

from freshrec.events import fields
from freshrec.files import columns, numbers
from freshrec.files.columns import Columns
from freshrec.files.database import Database, literal, one_row
from freshrec.files.options import FileError
from freshrec.files.sources import Source

_TRUE, _FALSE = "('true', 'yes')", "('false', 'no')"
_CODE = r"0\d+|\d{16,}"  # digits that a number would not keep
_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CAD|AUD|NZD|CHF|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|kr|zł"
)
_NO_NUMBER = r"(?i)n/?a|nan|none|null|-+|#[A-Z/0]+[!?]?"  # the last are a spreadsheet's errors


def chosen(source: Source, used: Columns, option: str | None) -> dict[str, tuple[str, list[int]]]:
    """By each attribute's name, a field for `cells.gather` and its column."""
    names = source.names
    found: dict[str, int] = {}
    for part in option.split(",") if option else ():
        name, _, header = map(str.strip, part.partition("="))
        if part.strip() == "all":
            free = set(columns.unused(names, used)) - set(found.values())
            found |= {names[column]: column for column in sorted(free) if names[column]}
        elif (column := columns.find(names, header or name)) is None:
            raise FileError(
                f"--attrs names {header or name!r}, but the columns are {columns.listed(names)}"
            )
        else:
            found = {other: at for other, at in found.items() if at != column} | {name: column}
    for name, column in found.items():
        try:
            fields.attribute_name(name)
        except fields.InvalidEventError as error:
            raise FileError(f"{error}, as with --attrs all,other_name={column + 1}") from None
    return {name: (f"attr_{column}", [column]) for name, column in found.items()}


def value_sql(
    database: Database, cell: str, decimal: str | None, separator: str, as_list: str
) -> tuple[str, int]:
    """SQL for a column of `given` as JSON. One in which most cells are numbers holds numbers.

    Also gives how many of its cells then stay text.
    """
    amount = rf"regexp_replace({cell}, '^({_CURRENCY})[\s\pZ]*|[\s\pZ]*({_CURRENCY})$', '')"
    is_number = f"isfinite({numbers.number_sql(amount, decimal or '.')})"
    is_blank = f"regexp_full_match({cell}, '{_NO_NUMBER}')"
    filled, truths, numeric, codes, lists, currencies = one_row(
        database,
        f"""SELECT count(*) FILTER (NOT {is_blank}),
            count(*) FILTER (lower({cell}) IN {_TRUE} OR lower({cell}) IN {_FALSE}),
            count(*) FILTER ({is_number}), bool_or(regexp_full_match({cell}, '{_CODE}')),
            bool_or(contains({cell}, {literal(separator)}) OR {cell} LIKE '[%]'),
            count(DISTINCT nullif(regexp_extract({cell}, '{_CURRENCY}'), '')) FILTER ({is_number})
        FROM given WHERE {cell} <> ''""",
    )
    value, texts = f"to_json({as_list if lists else cell})", 0
    if 2 * truths > filled:
        value = f"""CASE WHEN lower({cell}) IN {_TRUE} THEN 'true'::JSON
            WHEN lower({cell}) IN {_FALSE} THEN 'false'::JSON ELSE {value} END"""
    elif 2 * numeric > filled and not codes and currencies < 2:
        number = numbers.column_sql(database, amount if currencies else cell, decimal)
        value = f"""CASE WHEN isfinite({number}) THEN to_json({number})
            WHEN {is_blank} THEN 'null'::JSON ELSE {value} END"""
        texts = filled - numeric
    return f"CASE WHEN {cell} = '' THEN 'null'::JSON ELSE {value} END", texts


def member_sql(values: dict[str, str], cells: dict[str, str]) -> str:
    """SQL for the `attrs` of a message: the object in `f_attrs`, and then these values."""
    own = """CASE WHEN regexp_matches(f_attrs, '^\\{\\s*"') AND json_valid(f_attrs)
        THEN f_attrs[2:-2] END"""
    pairs = [
        f"CASE WHEN {cells[name]} NOT NULL THEN to_json({literal(name)}) || ':' || {value} END"
        for name, value in values.items()
    ]
    return f"""',"attrs":' || CASE WHEN regexp_full_match(coalesce(f_attrs, ''), '(\\{{\\s*\\}})?')
        OR {own} NOT NULL THEN '{{' || concat_ws(',', {", ".join([own, *pairs])}) || '}}'
        ELSE to_json(f_attrs)::VARCHAR END"""
