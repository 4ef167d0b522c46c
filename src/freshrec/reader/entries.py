"""The entries of a list as JSON. An item's id and title are written once, and then reused."""

import orjson

from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.query import Answer

_MOST_KEPT = 100_000  # items, at about 150 bytes each


def as_json(catalogue: Catalogue, answer: Answer) -> bytes:
    """The objects, with commas between them."""
    item_ids, scores, _, _, reasons, details = answer
    if not item_ids:
        return b""
    if reasons or details is not None:
        entries = [
            {"item": item_id, "score": score} | more
            for item_id, score, more in zip(
                item_ids, scores, details or [_title(catalogue, x) for x in item_ids], strict=True
            )
        ]
        for entry, reason in zip(entries, reasons or (), strict=False):
            entry["signals"], entry["because"] = reason
        return orjson.dumps(entries)[1:-1]
    kept = catalogue.entries
    forms = [kept.get(item_id) or _form(catalogue, item_id) for item_id in item_ids]
    return b",".join(forms) % tuple(orjson.dumps(scores)[1:-1].split(b","))


def _title(catalogue: Catalogue, item_id: str) -> dict[str, str]:
    title = catalogue.titles.get(catalogue.rows.get(item_id, -1))
    return {"title": title} if title else {}


def _form(catalogue: Catalogue, item_id: str) -> bytes:
    """The item's entry, with %b for its score. JSON's own text never holds a raw zero byte."""
    entry = {"item": item_id, "score": orjson.Fragment(b"\0"), **_title(catalogue, item_id)}
    form = orjson.dumps(entry).replace(b"%", b"%%").replace(b"\0", b"%b")
    if item_id in catalogue.rows:
        if len(catalogue.entries) >= _MOST_KEPT:
            catalogue.entries.clear()
        catalogue.entries[item_id] = form
    return form
