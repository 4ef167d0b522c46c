"""Check an event file's rows, in `given`, by the rules for messages, and add them to `rows`."""

from freshrec.events import fields
from freshrec.files import cells, numbers, times, type_columns
from freshrec.files.database import Database, double, literals, one_row
from freshrec.files.options import FileError, ReadOptions
from freshrec.files.summary import FileReport
from freshrec.files.type_columns import MAX_TYPES
from freshrec.settings.events import EventSettings, plain_name


def add(
    database: Database,
    file: int,
    options: ReadOptions,
    settings: EventSettings,
    now: float,
    notes: list[str],
) -> None:
    low, high = fields.rating_bounds(settings.rating_scale)
    rating = numbers.column_sql(database, "f_rating", options.decimal)
    seconds = times.column_sql(database, "f_ts", options.date_order, notes)
    weights = type_columns.weights_in_use(database, settings)
    unrated = f"f_type IN {literals(kind for kind in weights if not weights[kind])}"
    if options.unrated and options.unrated != "none":
        unrated += f" OR rating = {double(float(options.unrated))}"
    fault = f"""CASE WHEN reason IS NOT NULL THEN reason || ' ' || detail
        WHEN f_ts <> '' AND (seconds >= 0) IS NOT TRUE THEN 'bad_time ts must be a date, '
            || 'or Unix time in s, ms, µs or ns, from 1970 on, not ' || to_json(f_ts[:40])
        WHEN seconds > {double(now + fields.MAX_SECONDS_AHEAD)}
            THEN 'future_time ts is more than a day ahead: ' || to_json(f_ts[:40])
        WHEN f_op <> '' THEN NULL
        WHEN coalesce(f_user, '') = '' THEN 'missing_field user is missing'
        WHEN {cells.is_placeholder("f_user")} THEN 'bad_id user ' || to_json(f_user[:40])
            || ' stands for no user; if a column tells guests apart, give --columns guest=COLUMN'
        WHEN coalesce(f_item, '') = '' THEN 'missing_field item is missing'
        {"".join(cells.id_faults(field) for field in ("user", "item", "id"))}
        WHEN f_rating <> '' AND ({unrated}) IS NOT TRUE
            AND (rating BETWEEN {double(low)} AND {double(high)}) IS NOT TRUE
            THEN 'bad_rating rating must be a number from {low:g} to {high:g}, not '
                || to_json(f_rating[:40])
    END"""
    # What makes two rows the same event. Imported ids are remembered, so this must never change.
    # Rows without a time have less to tell them apart, so their other cells count too.
    content = """CASE WHEN f_op <> '' THEN try(json(record))::VARCHAR
        WHEN f_id <> '' THEN concat_ws(chr(31), 'id', f_id, lower(f_type))
        ELSE concat(rating, chr(31), seconds, chr(31), lower(f_type), chr(31), record) END"""
    database.execute(
        f"""INSERT INTO rows BY NAME
        SELECT {file} AS file, line, f_user AS user_id, f_item AS item_id, seconds, fault,
            CASE WHEN ({unrated}) IS NOT TRUE THEN rating END AS rating,
            nullif(f_type, '') AS kind, CASE WHEN f_op <> '' THEN record END AS document,
            md5_number_lower({content}) AS digest, nullif(f_id, '') AS own_id
        FROM (SELECT *, {fault} AS fault FROM (
            SELECT * REPLACE (coalesce(f_type, '') AS f_type),
                {rating} AS rating, {seconds} AS seconds FROM given))"""
    )


def check_lowest_rating(database: Database, file: int) -> None:
    """Ask, where many ratings are a 0 or a −1 that stands apart from the rest."""
    rated = f"FROM rows WHERE file = {file} AND fault IS NULL AND rating NOT NULL"
    low, high, count = one_row(database, f"SELECT min(rating), max(rating), count(*) {rated}")
    if low not in (0, -1) or high <= 1:
        return
    lowest, near, second = one_row(
        database,
        f"""SELECT count(*) FILTER (rating = {low}),
            count(*) FILTER (rating > {low} AND rating <= {double(max(high / 4, 1))}),
            min(rating) FILTER (rating > {low}) {rated}""",
    )
    common = lowest >= count / (3 if low == 0 else 20)
    if common and second > 0 and near < lowest / 3:
        raise FileError(
            f"{lowest / count:.0%} of the ratings are {low:g}, far from the others, so it may mean "
            f'"no rating". If it does, give --unrated {low:g} to read those rows as events without '
            "one; if it is a rating, give --unrated none"
        )


def type_codes(
    database: Database, settings: EventSettings, reports: list[FileReport]
) -> dict[str, int]:
    """The code of each type in `rows`, as it is spelled there. All must have a weight."""
    found = database.execute(
        f"""SELECT kind, count(*), min((file, line)) FROM rows
        WHERE kind NOT NULL AND fault IS NULL AND document IS NULL
        GROUP BY kind ORDER BY 2 DESC, 1 LIMIT {MAX_TYPES + 1}"""
    ).fetchall()
    known = settings.type_codes
    if unknown := [row for row in found if plain_name(row[0]) not in known]:
        listed = "; ".join(
            f"{kind[:40]!r} ({count:,} rows, first at {reports[file].where(line)})"
            for kind, count, (file, line) in unknown[:10]
        )
        raise FileError(
            f"unknown event type: {listed}{'; and more' * (len(unknown) > 10)}. Give each a "
            f"weight, as in --event-weights {plain_name(unknown[0][0])[:40] or 'TYPE'}=1, leave "
            "its rows out with --where, or ignore the column with --columns type="
        )
    if len(found) > MAX_TYPES:
        raise FileError(f"the files are over the limit of {MAX_TYPES:,} event types")
    return {kind: known[plain_name(kind)] for kind, *_ in found}
