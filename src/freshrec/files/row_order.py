"""The table `rows`, which holds every file's checked rows, and `ordered`, which is handed out."""

from collections.abc import Mapping

from freshrec.events.fields import FILE_ID_PREFIX, MAX_ID_LENGTH, own_id_prefix
from freshrec.files.database import Database, double, one_row
from freshrec.files.options import PART_LINES

_UNTIMED_STEP = 0.001
_UNTIMED_SPAN = 3_600.0


def create_rows(database: Database) -> None:
    database.execute(
        """CREATE TABLE rows (
            file INTEGER, line BIGINT, in_catalogue BOOLEAN DEFAULT false,
            user_id VARCHAR, item_id VARCHAR, rating DOUBLE, seconds DOUBLE, kind VARCHAR,
            own_id VARCHAR, digest UBIGINT,  -- of that id and the type, or else of the content
            document VARCHAR,  -- the JSON of an operation
            fault VARCHAR  -- for a rejected row: the reason, a space, and the detail
        )"""
    )


def fill_times(
    database: Database, file: int, end: float, modified: float, notes: list[str]
) -> None:
    """Give a time to each good row of an event file that has none, keeping its place.

    The same operation may be asked for again in a later file, so the id of one without a time
    also covers the time that it follows or, in a file of nothing but operations, `modified`.
    """
    good = f"file = {file} AND fault IS NULL"
    first, missing, events, last_line, rows = one_row(
        database,
        f"""SELECT min(seconds), count(*) - count(seconds),
            count(*) FILTER (seconds IS NULL AND document IS NULL), max(line), count(*)
        FROM rows WHERE {good}""",
    )
    if not missing:
        return
    if first is None:
        # So close together that no row's popularity has decayed much more than another's.
        place = "line"
        if last_line > PART_LINES:
            place, last_line = "row_number() OVER (ORDER BY line, rowid)", rows
        step = min(_UNTIMED_STEP, _UNTIMED_SPAN / last_line)
        filled = f"{double(end)} - ({last_line} - {place}) * {double(step)}"
        occasion = "0" if events else double(modified)
        notes.append("there are no times, so the order of the file is used")
    else:
        above = "ORDER BY line ROWS UNBOUNDED PRECEDING"
        filled = f"max(coalesce(seconds, {double(first)})) OVER ({above})"
        occasion = "filled"
        if events:
            notes.append(f"{events:,} rows have no time and were placed after the rows above them")
    database.execute(  # not an UPDATE, whose changes would all have to fit in memory
        f"""INSERT INTO rows SELECT * EXCLUDE (filled) REPLACE (filled AS seconds,
            CASE WHEN document IS NULL THEN digest
                ELSE md5_number_lower(concat(digest, ' ', {occasion})) END AS digest)
        FROM (SELECT *, {filled} AS filled FROM rows WHERE {good}) WHERE seconds IS NULL;
        DELETE FROM rows WHERE {good} AND seconds IS NULL"""
    )


def sort(database: Database, now: float, weights: Mapping[str, float], mapped: bool) -> None:
    """Make `ordered`: the catalogue, then events by time, file and line.

    Only where some file was `mapped` does a line have several rows, which then keep their order.
    """
    # An id depends on its row alone, so that it is the same in every export. The engine's key
    # covers the user and the item, so the digest leaves them out.
    # A refund often has its order's id, so a negative type never matches a live event.
    kinds = ["", *(kind for kind, weight in weights.items() if weight >= 0)]
    kept = "$2[list_position($1, coalesce(kind, ''))] || own_id"
    part = f"xor(digest, (file::UBIGINT << 32) + line::UBIGINT // {PART_LINES})"
    database.execute(
        f"""CREATE TABLE ordered AS
        SELECT coalesce(user_id, '') AS user_id, coalesce(item_id, '') AS item_id,
            coalesce(rating, 'NaN') AS rating, coalesce(kind, '') AS kind,
            least(coalesce(seconds, 0), {double(now)}) AS time, coalesce(document, '') AS document,
            CASE WHEN in_catalogue THEN ''
                WHEN document IS NULL AND length({kept}) <= {MAX_ID_LENGTH} THEN {kept}
                ELSE '{FILE_ID_PREFIX}' || lower(hex(digest)) || '-' ||
                    CASE WHEN own_id NOT NULL THEN 1 ELSE row_number()
                        OVER (PARTITION BY {part}, user_id, item_id
                            ORDER BY line) END
            END AS id, in_catalogue
        FROM rows WHERE fault IS NULL
        ORDER BY seconds NULLS FIRST, file, line{", rowid" * mapped}""",
        [kinds, list(map(own_id_prefix, kinds))],
    )
    database.execute(
        """CREATE TABLE rejected AS SELECT file, line, split_part(fault, ' ', 1) AS reason,
            fault[length(reason) + 2:] AS detail FROM rows WHERE fault NOT NULL ORDER BY file, line;
        DROP TABLE rows"""
    )
