"""Name the few rows of an import that are dated far from all the others."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from freshrec.files.database import Database, one_row
from freshrec.files.summary import FileReport, utc

_DAY = 86_400
_LEAST_GAP_DAYS = 7
_MOST_SHARE = 0.05  # of the rows, or else up to three
_NEARBY_DAYS = 30


def outlying_dates(database: Database, reports: Sequence[FileReport]) -> list[str]:
    """A note for each end of the events in `rows` that has such dates."""
    good = "fault IS NULL AND document IS NULL"
    day = f"floor(seconds / {_DAY})::BIGINT"
    days = database.execute(
        f"SELECT {day}, count(*) FROM rows WHERE {good} GROUP BY 1 ORDER BY 1"
    ).fetchall()
    notes = []
    for side, inwards in ("before", days), ("after", days[::-1]):
        if count := _outlying_days(inwards):
            low, high = sorted((inwards[0][0], inwards[count - 1][0]))
            rows, first, last, (file, line) = one_row(
                database,
                f"""SELECT count(*), min(seconds), max(seconds), min((file, line)) FROM rows
                WHERE {good} AND {day} BETWEEN {low} AND {high}""",
            )
            dates = " to ".join(dict.fromkeys(utc(time)[:10] for time in (first, last)))
            gap = abs(inwards[count][0] - inwards[count - 1][0])
            notes.append(
                f"outlying dates: {rows:,} {'row is' if rows == 1 else 'rows are'} dated {dates}, "
                f"{gap:,} days {side} the rest, first at {reports[file].where(line)}"
                + (f"; --until {utc(first)[:10]} leaves them out" if side == "after" else "")
            )
    return notes


def _outlying_days(inwards: list[tuple[int, int]]) -> int:
    """How many of these (day, rows) lie before a gap that is far longer than those behind it."""
    total = sum(rows for _, rows in inwards)
    most = max(_MOST_SHARE * total, min(3, total / 4))
    gaps = [abs(near - far) for (far, _), (near, _) in pairwise(inwards)]
    found = 0
    for at, outside in enumerate(accumulate(rows for _, rows in inwards)):
        if outside > most:
            break
        usual = max(gaps[at + 1 : at + 1 + _NEARBY_DAYS], default=0)
        if gaps[at] >= max(_LEAST_GAP_DAYS, 4 * usual):
            found = at + 1
    return found
