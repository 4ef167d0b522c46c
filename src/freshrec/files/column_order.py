"""Ask, where a file without a header seems to have the item before the user."""

from freshrec.files.database import Database, one_row
from freshrec.files.options import FileError
from freshrec.files.sources import Source

_LIKE_ITEM = (
    r"B0[0-9A-Z]{8}|\d{9}X|97[89]\d{10}|tt\d{7,}"
    r"|(?i:i|item|sku|prod|product|movie|film|book|track|song|article|video)[-_ ]?\d+"
)
_LIKE_USER = (
    r".+@.+\..+|A[0-9A-Z]{11,}|(?i:u|usr|user|cust|customer|member|visitor|reviewer)[-_ ]?\d+"
)


def check(database: Database, file: int, source: Source) -> None:
    chooser, columns = source.chooser, source.columns()
    events = f"(FROM rows WHERE file = {file} AND fault IS NULL)"
    if chooser.chosen.keys() & {"user", "item"}:
        return
    if not (sign := _sign(database, events, "ts" in columns)):
        return
    first, second = columns["user"][0] + 1, columns["item"][0] + 1
    user, item = one_row(database, f"SELECT user_id, item_id FROM {events} ORDER BY line LIMIT 1")
    raise FileError(
        f"there is no header, and the item may come first, as {sign}. If {user[:40]!r} is an item "
        f"and {item[:40]!r} a user, give {chooser.flag_with(f'user={second}', f'item={first}')}; "
        f"if not, give {chooser.flag_with(f'user={first}', f'item={second}')}"
    )


def _sign(database: Database, events: str, is_timed: bool) -> str | None:
    """By the catalogue, else by the look of the ids, else by how they are spread."""
    listed = "(SELECT item_id FROM rows WHERE in_catalogue)"
    rows, rated, firsts, seconds, first_listed, second_listed, items = one_row(
        database,
        f"""SELECT count(*), count(rating), count(DISTINCT user_id), count(DISTINCT item_id),
            (SELECT count(DISTINCT user_id) FROM {events} WHERE user_id IN {listed}),
            (SELECT count(DISTINCT item_id) FROM {events} WHERE item_id IN {listed}),
            (SELECT count(DISTINCT item_id) FROM {listed})
        FROM {events}""",
    )
    if not rows:
        return None
    # Where users and items are both numbered, the catalogue has some of each by chance. So a
    # column must have ids that are mostly listed and many more of them, or nearly the same ids.
    first_fit = first_listed / (firsts + items - first_listed)
    second_fit = second_listed / (seconds + items - second_listed)
    if first_listed > max(2 * second_listed, firsts / 2) or first_fit > max(0.8, second_fit + 0.1):
        return "the catalogue has the ids of the first column"
    if second_listed > 2 * first_listed or second_fit > max(0.8, first_fit):
        return None

    def share(column: str, pattern: str) -> str:
        return f"avg(regexp_full_match({column}, '{pattern}')::INT)"

    (look,) = one_row(
        database,
        f"""SELECT {share("user_id", _LIKE_ITEM)} + {share("item_id", _LIKE_USER)}
            - {share("user_id", _LIKE_USER)} - {share("item_id", _LIKE_ITEM)}
        FROM (FROM {events} LIMIT 2000)""",
    )
    if abs(look) > 0.5:
        return "the ids look that way" if look > 0 else None
    if rows < 50 or seconds == rows > 10_000:  # among so many users, some would have come back
        return None
    sparse = rows < 2.5 * seconds and seconds >= 3 * firsts
    if not (sparse or (is_timed and 2 * rated > rows)):
        return None
    if is_timed and _closeness(database, events, "user_id") < 0.25:
        return None
    if sparse:
        return "the second column has far more ids than the first, and most occur once or twice"
    # People rate in sittings. Clicks would not tell, as a news item also has all its own at once.
    if _closeness(database, events, "item_id") < 0.025:
        return "the ratings of each id in the second column come in sittings, as a person's do"
    return None


def _closeness(database: Database, events: str, column: str) -> float:
    """The usual time between the rows of one id, over what it would be if they were spread evenly.

    By chance it is ln 2.
    """
    (closeness,) = one_row(
        database,
        f"""SELECT median(gap * uses / nullif(span, 0)) FROM (
            SELECT seconds - lag(seconds) OVER (PARTITION BY {column} ORDER BY seconds) AS gap,
                count(*) OVER (PARTITION BY {column}) AS uses,
                max(seconds) OVER () - min(seconds) OVER () AS span
            FROM {events})""",
    )
    return 1.0 if closeness is None else float(closeness)
