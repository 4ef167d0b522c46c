"""Find the column of event types, and the rows that a quantity or a status marks as refunds."""

import re
from collections import Counter
from collections.abc import Sequence

from freshrec.events.mapping import TRACKERS
from freshrec.files.columns import Chooser, Columns, bare, matching, unused
from freshrec.files.database import YES, Database, literal, literals, one_row
from freshrec.files.options import FileError
from freshrec.files.sample import Sample
from freshrec.settings.events import EventSettings, plain_name

MAX_TYPES = 1_000

_ACTION = "(event|action|behaviou?r|activity|interaction|engagement|feedback|verb)"
_SURE_NAME = f".*(?<!trans){_ACTION}(type|kind)"
_TYPE_NAME = f"{_SURE_NAME}|.*(?<!trans){_ACTION}(name)?"
_OF_THE_ITEM = r".*(product|item|categor|genre|media|content|page|device|title|descr|query).*"
_MOST_VALUES = 30

_UNDONE = "(refund(ed)?|return(ed)?|cancell?ed|void(ed)?|chargeback|reversed)"
_REFUND_FLAG = f"(is|was)?{_UNDONE}(flag)?"
_REFUND_SIGN = (
    r".*(quantity|qty|amount|total|price|revenue)(ordered|sold|paid|usd|eur|gbp)?"
    r"|(net|gross)?(sales|units(sold)?)|menge|anzahl|cantidad|quantit[eéà]"
    r"|(order|line|item|financial|payment|transaction|return|refund)?(status|state)"
)
_NO_SIGN = ".*(discount|coupon|tax|fee|shipping|stock|inventory|balance|profit|margin).*"
_NEGATIVE = r"[^\d(]{0,4}[-−]\D{0,4}[0., ]*[1-9].*|\(\D{0,4}[0., ]*[1-9].*\)|[0., ]*[1-9][\d., ]*-"


def type_column(
    sample: Sample, chooser: Chooser, columns: Columns, settings: EventSettings
) -> list[int]:
    """By its name, or by holding known types. A type without a weight later stops the read."""
    names, usual, weights = sample.names, columns.get("type", []), settings.weights
    free = unused(names, columns)
    if not free and len(usual) < 2:
        return usual
    known: dict[int, list[float]] = {}  # the weights of the types in each column that has some
    for column in usual + free:
        counts = Counter(sample[column])
        del counts[""]
        found = {value: w for value in counts if (w := _weight(value, weights)) is not None}
        if found and (column in usual or _are_types(names[column], counts, found)):
            known[column] = list(found.values())
    if usual and usual[0] in known:
        negative = [column for column in known if min(known[column]) < 0]
        if usual[0] not in negative:
            chooser.only_one(names, "type", usual[:1] + [c for c in negative if c not in usual])
        return usual
    rivals = matching(names, list(known), _TYPE_NAME) or list(known)
    if not (rivals or usual):
        rivals = [c for c in matching(names, free, _SURE_NAME) if any(sample[c])]
    chooser.only_one(names, "type", rivals)
    return rivals or usual


def _weight(value: str, weights: dict[str, float]) -> float | None:
    """The weight of a type, also where it is written as `viewed`, `liked` or `views`."""
    name = plain_name(value)
    stems = name, name.removesuffix("ed"), name.removesuffix("d"), name.removesuffix("s")
    return next((weights[stem] for stem in stems if stem in weights), None)


def _are_types(header: str, counts: Counter[str], known: dict[str, float]) -> bool:
    """A `book` or a `watch` may also be a kind of product, so one known value is not enough."""
    name = plain_name(bare(header))
    few = len(counts) <= _MOST_VALUES
    if re.fullmatch(_TYPE_NAME if few else _SURE_NAME, name):
        return True
    if re.fullmatch(_OF_THE_ITEM, name):
        return False
    if re.fullmatch(_REFUND_SIGN, name):  # a status, whose refunds `refund_columns` finds
        return len(known) == len(counts) and any(weight > 2 for weight in known.values())
    mostly = len(known) > 1 and 2 * sum(counts[value] for value in known) >= counts.total()
    against = any(re.match(f"{_UNDONE}|dislike", plain_name(value)) for value in known)
    return mostly or (few and against)


def refund_columns(names: Sequence[str], columns: Columns) -> list[int]:
    free = unused(names, columns)
    found = matching(names, free, f"{_REFUND_SIGN}|{_REFUND_FLAG}")
    return [column for column in found if not matching(names, [column], _NO_SIGN)]


def refund_sql(cell: str, header: str) -> str:
    """SQL for whether a cell says that the row's purchase was undone."""
    says = f"regexp_full_match(lower({cell}), '{_NEGATIVE}|{_UNDONE}')"
    is_flag = re.fullmatch(_REFUND_FLAG, plain_name(bare(header)))
    return f"{says} OR lower({cell}) IN {YES}" if is_flag else says


def _types_in_use(database: Database) -> list[str]:
    found = database.execute(
        f"SELECT f_type FROM given WHERE f_type <> '' GROUP BY 1 ORDER BY count(*) DESC, 1 "
        f"LIMIT {2 * MAX_TYPES}"
    ).fetchall()
    return [kind for (kind,) in found]


def weights_in_use(database: Database, settings: EventSettings) -> dict[str, float]:
    """The weight of each known type in `given`, as it is spelled there."""
    weights, kinds = settings.weights, _types_in_use(database)
    return {kind: weights[plain_name(kind)] for kind in kinds if plain_name(kind) in weights}


def trackers_types(database: Database, settings: EventSettings) -> str | None:
    """SQL for `f_type` with ours in place of a tracker's names, as a warehouse has them."""
    ours = {
        plain_name(name): kind
        for tracker in TRACKERS.values()
        for name, kind in tracker["types"].items()
        if plain_name(name) not in settings.event_weights
    }
    cases = " ".join(
        f"WHEN {literal(kind)} THEN {literal(ours[plain_name(kind)])}"
        for kind in _types_in_use(database)
        if plain_name(kind) in ours
    )
    return f"CASE f_type {cases} ELSE f_type END" if cases else None


def refund_types(
    database: Database,
    chooser: Chooser,
    settings: EventSettings,
    names: list[str],
    notes: list[str],
) -> str | None:
    """SQL for `f_type` with the purchases and cart additions that `f_refund` marks turned round.

    `f_refund` is the number of the column that marks a row. None if there is no such row. A view
    or a rating is no purchase, whatever its price says.
    """
    built_in = EventSettings().weights
    positive = [kind for kind, weight in weights_in_use(database, settings).items() if weight > 0]
    carts = [kind for kind in positive if re.search("cart|basket", plain_name(kind))]
    purchases = [kind for kind in positive if built_in.get(plain_name(kind), 5) > 2]
    bought = f"""coalesce(f_rating, '') = '' AND reason IS NULL
        AND coalesce(f_type, '') IN {literals(["", *purchases])}"""
    undone = f"f_refund NOT NULL AND {bought}"
    count, rows, signs = one_row(
        database,
        f"""SELECT count(f_refund), count(*), list(DISTINCT f_refund::INT) FILTER ({undone})
        FROM given WHERE {bought}""",
    )
    if not count:
        return None
    header = " / ".join(names[column] for column in sorted(signs))
    if count > max(rows / 2, 5) and "refund" not in chooser.chosen:
        raise FileError(
            f"by {header}, {count / rows:.0%} of the purchases are refunds. If they are, give "
            f"{chooser.flag_with(chooser.pair('refund', names, min(signs)))}; if not, give "
            f"{chooser.flag_with('refund=')}"
        )
    notes.append(f"{count:,} rows were read as refunds, by {header}")
    removed = f"WHEN {undone} AND f_type IN {literals(carts)} THEN 'remove_from_cart'"
    return f"CASE {removed} WHEN {undone} THEN 'refund' ELSE f_type END"
