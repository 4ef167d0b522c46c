"""Shopify's exports of orders and of products.

Each has a row for a line of an order, or for a variant or an image of a product. What is said of
the whole order or product stands on its first row only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from freshrec.files.columns import CATALOGUE, EVENTS, matching
from freshrec.files.database import NO, Database
from freshrec.files.sample import Sample
from freshrec.files.sources import Cells, Source
from freshrec.files.summary import FileReport


class _Export(NamedTuple):
    """Columns are given as patterns of plain names. In SQL, `{name}` is a cell of `inputs`."""

    what: str
    signs: tuple[str, ...]  # columns by which it is known
    shared: str  # columns that hold for all the rows with one `key`
    inputs: Mapping[str, str]
    tidied: Mapping[str, str]  # SQL that stands for an input
    derived: Mapping[str, str]  # further columns, by header
    fields: Mapping[str, str]  # an input, a derived column, or nothing


_SKU = r"regexp_replace({sku}, '^''(\d)', '\1')"  # the mark keeps a spreadsheet off its zeros
_ITEM_BY_NAME = "(item name)"  # for a shop without SKUs

_EXPORTS = {
    EVENTS.flag: _Export(
        "orders",
        signs=("name", "lineitem(sku|name)", "lineitemquantity"),
        shared="(?!lineitem|vendor).*",
        inputs={
            "key": "name",
            "email": "email",
            "phone": "phone",
            "created": "createdat",
            "sku": "lineitemsku",
            "name": "lineitemname",
            "status": "financialstatus",
            "cancelled": "cancelledat",
        },
        tidied={"sku": _SKU, "email": "lower({email})"},
        derived={
            _ITEM_BY_NAME: "{name}",
            "(Phone, or the order)": "coalesce(nullif({phone}, ''), 'order:' || {key})",
            "(purchase or refund)": """CASE WHEN lower({status}) IN ('refunded', 'voided')
                OR {cancelled} <> '' THEN 'refund' ELSE 'purchase' END""",
        },
        fields={
            "user": "email",
            "guest": "(Phone, or the order)",
            "ts": "created",
            "type": "(purchase or refund)",
            "id": "key",
            "refund": "",
        },
    ),
    CATALOGUE.flag: _Export(
        "products",
        signs=("(url)?handle", "title", "urlhandle|variant(sku|price)|option1value"),
        shared="title|body|description|vendor|(custom|standardi[sz]ed)?(product)?(type|category)"
        r"|tags|published.*|status|giftcard|seo.*|option\dname|collection",
        inputs={
            "key": "(url)?handle",
            "title": "title",
            "tags": "tags",
            "sku": "(variant)?sku",
            "status": "status",
            "published": "published(ononlinestore)?",
            "first": "option1value",
            "second": "option2value",
            "third": "option3value",
        },
        tidied={
            "sku": _SKU,
            "tags": "to_json(list_transform(string_split({tags}, ','), lambda t: trim(t)))::TEXT",
        },
        derived={
            # As an order's line names it. A row that only adds an image has none.
            _ITEM_BY_NAME: """CASE WHEN {first} IN ('Default Title') THEN {title}
                WHEN {first} = '' THEN '' ELSE {title} || ' - '
                || concat_ws(' / ', {first}, nullif({second}, ''), nullif({third}, '')) END""",
            "(Status, Published)": f"""(lower({{status}}) IN ('draft', 'archived', 'unlisted')
                OR ({{published}} <> '' AND lower({{published}}) IN {NO}))::VARCHAR""",
        },
        fields={"title": "title", "tags": "tags", "group": "key", "hidden": "(Status, Published)"},
    ),
}


def adapted(database: Database, source: Source, report: FileReport) -> Source:
    """An export with every row filled in and its columns chosen. Any other source as it is."""
    export, own = _EXPORTS.get(source.chooser.role.flag), range(len(source.names))
    if not export or not all(matching(source.names, own, sign) for sign in export.signs):
        return source
    inputs = {
        name: found[0]
        for name, pattern in export.inputs.items()
        if (found := matching(source.names, own, pattern))
    }
    names = [*source.names, *export.derived]
    shared = set(matching(source.names, own, export.shared)) - {inputs["key"]}

    def select(wanted: Sequence[int], ids: Sequence[int], last: int) -> Cells:
        needed = sorted({*inputs.values(), *(column for column in wanted if column in own)})
        rows, cells = source.select(needed, ids, min(last, own[-1]))
        given = ", ".join(f"coalesce({cells[column]}, '') AS given_{column}" for column in needed)
        key = f"given_{inputs['key']}"
        filled = ", ".join(
            f"CASE WHEN given_{column} = '' AND {key} <> '' THEN max(given_{column}) "
            f"FILTER (reason IS NULL) OVER whole ELSE given_{column} END AS given_{column}"
            for column in needed
            if column in shared
        )
        rows = f"""SELECT * {f"REPLACE ({filled})" if filled else ""}
            FROM (SELECT line, record, reason, detail, {given} FROM ({rows}))
            WINDOW whole AS (PARTITION BY {key}) ORDER BY line"""
        named = dict.fromkeys(export.inputs, "''") | {n: f"given_{c}" for n, c in inputs.items()}
        sql = {inputs[name]: each for name, each in export.tidied.items() if name in inputs}
        sql |= dict(enumerate(export.derived.values(), start=len(own)))
        return Cells(rows, {c: sql.get(c, f"given_{c}").format(**named) for c in wanted})

    headers = {name: names[column] for name, column in inputs.items()}
    headers |= {header: header for header in (*export.derived, "")}
    fields = {field: headers[name] for field, name in export.fields.items() if name in headers}
    has_skus = (
        "sku" in inputs
        and database.execute(
            f"FROM ({Sample(database, source).all_rows([inputs['sku']])}) WHERE c0 <> '' LIMIT 1"
        ).fetchall()
    )
    fields["item"] = headers["sku" if has_skus else _ITEM_BY_NAME]
    report.format += f", Shopify's {export.what}"
    spent = [*inputs.values(), *range(len(own), len(names))]
    chooser = source.chooser.with_defaults(fields)
    return replace(
        source, names=names, select=select, chooser=chooser, spent=spent, may_lack_items=True
    )
