"""Why an item is in a list."""

from collections.abc import Callable

import numpy as np

from freshrec.arrays import Rows
from freshrec.ranking.methods import Personal, Ranked, Terms
from freshrec.ranking.query import Evidence, Reason
from freshrec.ranking.records import AWAY, DISLIKED, LATER_VISIT, NO_SOURCE, SCORE_STEP
from freshrec.ranking.view import View

_SOURCES = 3
_HALVES = [bytes((byte & 15, byte >> 4)) for byte in range(256)]


def of_blend(
    view: View,
    evidence: Evidence,
    visit: Rows,
    first: Personal,
    second: Personal | None,
    ranked: Ranked,
    mixed: Ranked,
) -> Callable[[int, float], Reason]:
    """For a list that was `ranked` by `first`, and then `mixed` with items by `second`."""
    by_first = _Parts(view, first, evidence, visit)
    by_second = second and _Parts(view, second, evidence, visit)
    places_before, places_after = _places(ranked.rows), _places(mixed.rows)
    end = len(mixed.rows)

    def explain(row: int, score: float) -> Reason:
        before, after = places_before.get(row, end), places_after.get(row, end)
        if by_second and after < before:
            return by_second.reason(row, score, "place")
        return by_first.reason(row, score, "place" if after < end and before != after else "")

    return explain


def _places(rows: Rows) -> dict[int, int]:
    return dict(zip(rows.tolist(), range(len(rows)), strict=True))


class _Parts:
    """An item's shared part, and its personal part divided by each signal's pull on it."""

    def __init__(self, view: View, personal: Personal, evidence: Evidence, visit: Rows) -> None:
        mode, candidates = personal
        self._view, self._shared = view, view.scores(mode)
        self._places = _places(candidates["item"])
        self._whys = candidates["why"]
        self._parts = candidates["scores"][:, min(mode, AWAY)] * SCORE_STEP
        self._steps = evidence.profile.steps[:NO_SOURCE].tolist() if evidence.profile else []
        self._by_likeness = later = mode == LATER_VISIT
        self._led_to = [
            (row, set((record.similar["row"] if later else record.candidates["item"]).tolist()))
            for row in visit.tolist()
            if (record := evidence.items.get(row))
        ]

    def reason(self, row: int, score: float, rule: str) -> Reason:
        view, sources = self._view, list[int]()
        signals = {"trending": self._shared.item(row)}
        if view.lift is not None and (lift := view.lift.item(row)):
            signals = {"trending": signals["trending"] - lift, "boost": lift}
        if (place := self._places.get(row)) is not None:
            sources = self._add_personal(signals, row, place)
        # What is left over comes from the list's rules: mixing, a newcomer's place, or topping up.
        if abs(rest := score - sum(signals.values())) > 1e-3:
            signals[rule or ("newcomer" if rest > 0 else "filler")] = rest
        return Reason(signals, _ids(view, sources) if sources else [])

    def _add_personal(self, signals: dict[str, float], row: int, place: int) -> list[int]:
        """Returns the user's own items that led to this one."""
        names, part = self._view.shared.signals, self._parts.item(place)
        first, second, *shares = b"".join(map(_HALVES.__getitem__, self._whys[place].tolist()))
        whole = sum(shares[: len(names)])
        sources = [source for source, rows in self._led_to if row in rows]
        if self._by_likeness and sources:
            signals["similar_items"] = part
        elif whole:
            for name, share in zip(names, shares, strict=False):
                if share:
                    signals[name] = part * share / whole
        else:  # nothing of the user's own speaks for it
            signals["trending"] += part
            return []
        if not sources and part > 0:
            sources = [self._steps[step] for step in (first, second) if step < len(self._steps)]
        return sources


def of_item_neighbours(view: View, terms: Terms, row: int, score: float) -> Reason:
    mine = terms.items == row
    mine &= terms.held["standing"] != DISLIKED
    held = terms.held[mine]
    order = np.argsort(-terms.similarity[mine] * held["value"], kind="stable")
    return Reason({"item_cf": score}, _ids(view, held["item"][order].tolist()))


def _ids(view: View, rows: list[int]) -> list[str]:
    ids = view.catalogue.ids
    return [ids[row] for row in dict.fromkeys(rows) if 0 <= row < len(ids)][:_SOURCES]
