"""Tell people from their sessions, and guests from accounts."""

import re

from freshrec.events import fields
from freshrec.files import cells
from freshrec.files.columns import PERSON, SESSION, VISITOR, Chooser, Columns, matching, unused
from freshrec.files.database import Database, literals, one_row
from freshrec.files.options import FileError
from freshrec.files.sample import Sample

_SHARED_BY_GUESTS = fields.PLACEHOLDERS | {"guest", "anonymous", "anon", "unknown", "-1"}
_ID_NAME = ".*(id|no|nr|num|number|key|hash|ref|code|token|mail|login|user|owner)"
_NOT_A_PERSON = re.compile(
    "item|product|sku|categor|brand|order|invoice|cart|event|store|shop|site|page|campaign|app"
    "|country|region|city|zip|post|currency|lang|channel|platform|status|type|session"
)
_MOST_SESSIONS_A_PERSON = 200


def guest_column(names: list[str], chooser: Chooser, columns: Columns) -> list[int]:
    """The column that tells guests apart, if the user's column was not picked by hand."""
    if "user" in chooser.chosen:
        return []
    free = unused(names, columns) + columns["user"][1:]
    return (matching(names, free, VISITOR) or matching(names, free, SESSION))[:1]


def check_person(sample: Sample, chooser: Chooser, columns: Columns) -> None:
    """Ask, where the user is a session or a browser and another column may be the person."""
    names, user = sample.names, columns["user"][0]
    if "user" in chooser.chosen or not matching(names, [user], f"{VISITOR}|{SESSION}"):
        return
    free = unused(names, columns)
    people = matching(names, free, PERSON)
    for column in matching(names, free, _ID_NAME) if not people else ():
        if not _NOT_A_PERSON.search(names[column].lower()) and _groups(sample, column, user):
            people.append(column)
    if people:
        person, visit = chooser.pair("user", names, people[0]), chooser.pair("guest", names, user)
        raise FileError(
            f"{names[people[0]]!r} may be the person behind each {names[user]!r}. If it is, give "
            f"{chooser.flag_with(person, visit)}; if not, give "
            f"{chooser.flag_with(chooser.pair('user', names, user))}"
        )


def _groups(sample: Sample, column: int, user: int) -> bool:
    """Whether each session has one value in `column`, and some share it, but not very many."""
    values, sessions, pairs = one_row(
        sample.database,
        f"""SELECT count(DISTINCT c0), count(DISTINCT c1), count(DISTINCT (c0, c1))
        FROM ({sample.all_rows([column, user])}) WHERE NOT {cells.is_placeholder("c0")}""",
    )
    return bool(values < sessions <= _MOST_SESSIONS_A_PERSON * values and pairs <= 1.05 * sessions)


def name_guests(database: Database, header: str, notes: list[str]) -> bool:
    """In `given`, make `f_guest` the user of the rows that have none. Says if there were any."""
    no_user = f"lower(trim(coalesce(f_user, ''))) IN {literals(_SHARED_BY_GUESTS)}"
    is_guest = f"{no_user} AND NOT {cells.is_placeholder('f_guest')} AND reason IS NULL"
    guests, numbered = one_row(
        database,
        f"""SELECT count(*) FILTER ({is_guest}),
            coalesce(bool_or(regexp_full_match(f_user, '\\d+')) FILTER (NOT {no_user}), true)
        FROM given""",
    )
    if not guests:
        return False
    # Session 7 is not user 7. Longer numbers are random, and so never meet.
    counted = f"{numbered} AND regexp_full_match(f_guest, '\\d{{1,10}}')"
    guest = f"CASE WHEN {counted} THEN 'guest:' || f_guest ELSE f_guest END"
    cells.rewrite(database, "f_user", f"CASE WHEN {is_guest} THEN {guest} ELSE f_user END")
    notes.append(f"{guests:,} rows have no user, and were read as guests by {header}")
    return True
