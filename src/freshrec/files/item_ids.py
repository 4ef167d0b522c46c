"""Of a catalogue's columns, find the one with the ids that the events use."""

from freshrec.files.columns import Chooser, matching
from freshrec.files.database import Database, one_row
from freshrec.files.sample import Sample
from freshrec.files.sources import Source
from freshrec.settings.events import plain_name

_MAY_NAME_AN_ITEM = (
    r".*(id|no|nr|num|number|key|code|ref|sku|isbn\d*|asin|ean\d*|upc|gtin\d*|mpn|handle|slug|url"
    r"|link|name|title|description)|item|product|movie"
)
_MOST_COLUMNS = 32


def by_events(database: Database, source: Source, headers: set[str], notes: list[str]) -> Chooser:
    """The source's chooser, with the item's column settled where the events in `rows` tell.

    `headers` are the plain names of the events' own item columns, which settle a tie.
    """
    chooser, names = source.chooser, source.names
    if "item" in chooser.given or not source.has_header:
        return chooser
    usual = chooser.spelling(names, "item")
    if "item" in chooser.chosen:
        usual = [names.index(chooser.chosen["item"])]
    others = matching(names, range(len(names)), _MAY_NAME_AN_ITEM)
    if not usual:  # among names that say nothing, any column may be it
        others += range(len(names))
    columns = list(dict.fromkeys(usual + others))[:_MOST_COLUMNS]
    (items,) = one_row(database, "SELECT count(DISTINCT item_id) FROM rows WHERE fault IS NULL")
    if not items or len(columns) < 2:
        return chooser
    counts = {
        columns[int(name[1:])]: rest
        for name, *rest in database.execute(
            f"""SELECT name, count(*) FILTER (id IN (SELECT item_id FROM rows WHERE fault IS NULL)),
                count(*), sum(uses), bool_and(regexp_full_match(id, '\\d{{1,9}}'))
            FROM (SELECT name, regexp_replace(id, '^(\\d+)\\.0$', '\\1') AS id, count(*) AS uses
                FROM (SELECT * EXCLUDE (line) FROM ({Sample(database, source).all_rows(columns)}))
                UNPIVOT (id FOR name IN (COLUMNS(*))) WHERE id <> '' GROUP BY ALL)
            GROUP BY 1"""
        ).fetchall()
    }
    found = {column: counts.get(column, [0])[0] for column in columns}

    def identifies(column: int) -> bool:
        """Counters and categories have numbers too, which meet the items' own by chance."""
        matches, values, rows, are_numbers = counts[column]
        enough = 0.8 * items if usual and are_numbers else 0.5 * min(items, values)
        return column in usual or (matches >= enough and 5 * values > rows)

    best = max(
        (c for c in columns if found[c] and identifies(c)), key=found.__getitem__, default=-1
    )
    named = max(usual, key=found.__getitem__, default=best)
    if best < 0:
        return chooser
    if found[best] <= 2 * found[named]:  # a usual name holds, unless another fits far better
        best, equals = named, [column for column in usual if found[column] == found[named]]
        if len(equals) > 1:
            equals = [column for column in equals if plain_name(names[column]) in headers]
            best = equals[0] if len(equals) == 1 else -1
        if len(usual) == 1 or best < 0:
            return chooser
    pair = chooser.pair("item", names, best)
    notes.append(
        f"{names[best]!r} has {found[best]:,} of the {items:,} items in the events, so it is the "
        f"item; without them, give {chooser.flag_with(pair)}"
    )
    fields = ["item", "title"] if best in chooser.spelling(names, "title")[:1] else ["item"]
    return chooser.with_defaults(dict.fromkeys(fields, pair.partition("=")[2]))


def mismatch(database: Database) -> list[str]:
    """A note, if the catalogue in `rows` has none of the events' items."""
    shared = """SELECT item_id FROM rows WHERE NOT in_catalogue AND fault IS NULL
        AND item_id IN (SELECT item_id FROM rows WHERE in_catalogue) LIMIT 1"""
    if database.execute(shared).fetchall():
        return []
    return ["no item of the events is in the catalogue; --item-columns item=COLUMN picks its ids"]
