"""A shelf's report: what each variant's users did, and how that compares with the control."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

from freshrec.ranking import sequential
from freshrec.ranking.query import QueryError
from freshrec.ranking.sequential import Share
from freshrec.ranking.shelves import Shelf, Shelves
from freshrec.ranking.showings import CROSSED, LISTS, Count
from freshrec.settings.events import plain_name
from freshrec.settings.sources import did_you_mean

Verdict = Literal["better", "worse", "too early to say"]

TOO_EARLY: Verdict = "too early to say"

_ALPHA = 0.05
_SPLIT_ALPHA = 0.01
_MUCH_CROSSED = 0.05  # of users
_STALE_SECONDS = 3600.0  # after which lists of earlier variants are no longer expected


class TypeReport(TypedDict):
    """What a variant's users did of one event type, from their first `shown` on."""

    users: int
    events: int
    on_shown: int
    rate: float | None
    lift: float | None
    lift_interval: list[float] | None
    verdict: Verdict | None


class VariantReport(TypedDict):
    """`click_through` is the share of lists of which an item was then taken."""

    users: int
    lists: int
    click_through: float | None
    verdict: Verdict | None
    types: dict[str, TypeReport]


class ReportWarning(TypedDict):
    code: str
    message: str


class Report(TypedDict):
    """The control is the first of `variants`. Their verdicts go by the event type `goal`."""

    shelf: str
    experiment: str | None
    started: float | None
    ended: bool
    control: str | None
    goal: str | None
    method: str
    confidence: float
    summary: str
    warnings: list[ReportWarning]
    variants: dict[str, VariantReport]


class ListedShelf(TypedDict):
    """`served` says whether the settings have it, or only `shown` events."""

    shelf: str
    variants: list[str]
    served: bool


class UnknownShelfError(QueryError):
    """Neither the settings nor any `shown` event has a shelf of this name."""


class _Total(NamedTuple):
    users: int = 0
    events: int = 0
    on_shown: int = 0


_Totals = dict[str, dict[str, _Total]]  # by variant and kind


class Reports:
    """From the counts of every shard, and the weight of each event type."""

    def __init__(self, shelves: Shelves, counts: Iterable[Count], weights: Mapping[str, float]):
        self._shelves, self._weights = {shelf.name: shelf for shelf in shelves}, weights
        self._counts: defaultdict[str, list[Count]] = defaultdict(list)
        for count in sorted(counts, key=lambda each: each.last):
            self._counts[count.shelf].append(count)

    def names(self) -> list[str]:
        """The shelves of the settings, and then those that only `shown` events name."""
        return list(dict.fromkeys((*self._shelves, *sorted(self._counts))))

    def shelves(self) -> list[ListedShelf]:
        return [
            {"shelf": name, "variants": list(self._totals(name)), "served": name in self._shelves}
            for name in self.names()
        ]

    def of(self, name: str, goal: str | None = None) -> Report:
        if name not in self._shelves and name not in self._counts:
            known = ", ".join(self.names()) or "none"
            raise UnknownShelfError(f"unknown shelf {name[:64]!r}; those known are {known}")
        if goal and not self._weights.get(plain_name(goal)):
            hint = did_you_mean(plain_name(goal), list(self._weights))
            raise QueryError(f"goal {goal[:64]!r} is no event type with a weight{hint}")
        shelf, counts, totals = self._shelf(name), self._current(name), self._totals(name)
        types = {kind for own in totals.values() for kind in own} - {LISTS, CROSSED}
        weights = {kind: self._weights.get(kind, 1.0) for kind in types}
        usual = max(sorted(types), key=lambda kind: weights[kind], default=None)
        goal = plain_name(goal or "") or shelf.goal or usual
        if goal:
            weights[goal] = self._weights.get(goal, 1.0)
        variants = _compared(totals, weights, goal)
        return {
            "shelf": name,
            "experiment": (counts[0].experiment if counts else "") or shelf.experiment or None,
            "started": min((each.started for each in counts), default=None),
            "ended": bool(counts) and all(each.ended for each in counts),
            "control": next(iter(totals), None),
            "goal": goal,
            "method": sequential.METHOD,
            "confidence": 1 - _ALPHA,
            "summary": _summary(name, variants, goal),
            "warnings": [
                {"code": code, "message": text} for code, text in self._warnings(shelf, totals)
            ],
            "variants": variants,
        }

    def _shelf(self, name: str) -> Shelf:
        return self._shelves.get(name) or Shelf(name, ())

    def _current(self, name: str) -> list[Count]:
        """Each shard's count for the variants of the settings, or else for the latest ones."""
        counts, wanted = self._counts.get(name, []), self._shelf(name).experiment
        labels = [each.experiment for each in counts]
        label = (wanted if wanted in labels else "") if wanted or not labels else labels[-1]
        return [each for each in counts if each.experiment == label]

    def _totals(self, name: str) -> _Totals:
        """The control comes first. Without settings it is `control`, or else the first by name."""
        rows = [row for count in self._current(name) for row in count.rows]
        others = sorted({row[0] for row in rows}, key=lambda each: (each != "control", each))
        names = [variant.name for variant in self._shelf(name).variants if variant.name]
        totals: _Totals = {variant: {} for variant in (*names, *others)}
        for variant, kind, users, events, on_shown in rows:
            before = totals[variant].get(kind, _Total())
            totals[variant][kind] = _Total(
                before.users + users, before.events + events, before.on_shown + on_shown
            )
        return totals

    def _warnings(self, shelf: Shelf, totals: _Totals) -> Iterable[tuple[str, str]]:
        users = {variant: own.get(LISTS, _Total()).users for variant, own in totals.items()}
        if sequential.uneven(list(users.values()), _SPLIT_ALPHA):
            split = ", ".join(f"{variant} has {count:,}" for variant, count in users.items())
            yield (
                "uneven_split",
                f"The split of users is uneven ({split}), so do not trust the lift. Check that "
                "every variant sends `shown`, and at the same moment, even for an empty list.",
            )
        crossed = sum(own.get(CROSSED, _Total()).users for own in totals.values())
        if crossed > _MUCH_CROSSED * sum(users.values()):
            yield (
                "crossed_users",
                f"{crossed:,} of {sum(users.values()):,} users were shown more than one variant, "
                "as after signing in. Each counts for their first, which shrinks a lift.",
            )
        if not shelf.experiment:
            return
        if unknown := list(totals)[len(shelf.variants) :]:
            text = f"`shown` events name variants that the settings lack: {', '.join(unknown)}."
            yield "unknown_variant", text
        if shelf.goal and not self._weights.get(shelf.goal):
            yield "unknown_goal", f"The goal {shelf.goal} is no event type with a weight."
        current = self._current(shelf.name)
        others = [each for each in self._counts.get(shelf.name, []) if each not in current]
        if current and others:
            expected_until = max(current[0].started + _STALE_SECONDS, current[-1].last)
            if others[-1].last > expected_until:
                yield (
                    "other_experiment",
                    "The latest `shown` event is for other variants than this reader has, and is "
                    "not in this count. Give every reader and worker the same shelves.",
                )


def _compared(
    totals: _Totals, weights: Mapping[str, float], goal: str | None
) -> dict[str, VariantReport]:
    """The variants share one chance of an error for the goal, and another for all other types."""
    kinds = sorted(weights, key=lambda kind: (kind != goal, -abs(weights[kind]), kind))
    reports: dict[str, VariantReport] = {}
    for variant, own in totals.items():
        lists, control = own.get(LISTS, _Total()), next(iter(reports.values()), None)
        types: dict[str, TypeReport] = {}
        for kind in kinds:
            total = own.get(kind, _Total())
            types[kind] = {
                "users": total.users,
                "events": total.events,
                "on_shown": total.on_shown,
                "rate": total.users / lists.users if lists.users else None,
                "lift": None,
                "lift_interval": None,
                "verdict": None,
            }
            if control:
                alpha = _ALPHA / (len(totals) - 1) / (1 if kind == goal else len(kinds) - 1)
                theirs = Share(control["types"][kind]["users"], control["users"])
                _judge(types[kind], Share(total.users, lists.users), theirs, alpha, weights[kind])
        reports[variant] = {
            "users": lists.users,
            "lists": lists.events,
            "click_through": lists.on_shown / lists.events if lists.events else None,
            "verdict": (types[goal]["verdict"] if goal else TOO_EARLY) if control else None,
            "types": types,
        }
    return reports


def _judge(report: TypeReport, own: Share, control: Share, alpha: float, weight: float) -> None:
    """Fill in the comparison. More of a type with a negative weight is worse."""
    if own.users and control.did:
        report["lift"] = own.did * control.users / (own.users * control.did) - 1
        report["lift_interval"] = sequential.lift_interval(own, control, alpha)
    report["verdict"] = TOO_EARLY
    if sequential.differs(own, control, alpha):
        more = own.did * control.users > control.did * own.users
        report["verdict"] = "better" if more == (weight >= 0) else "worse"


def _summary(shelf: str, variants: Mapping[str, VariantReport], goal: str | None) -> str:
    if not variants:
        return f"{shelf} has no variants, so there is nothing to compare."
    control, *others = variants
    if not any(each["users"] for each in variants.values()):
        return "It is too early to say: no `shown` event has been counted for these variants."
    if not others:
        return f"It is too early to say: {control} is the only variant."
    if not goal:
        return "It is too early to say: no user has acted yet."
    return " ".join(
        _sentence(name, control, goal, variants[name]["types"][goal]) for name in others
    )


def _sentence(name: str, control: str, goal: str, own: TypeReport) -> str:
    text = f"{name} is {own['verdict']} than {control}"
    if own["verdict"] == TOO_EARLY:
        text = f"It is too early to say whether {name} beats {control}"
    if own["lift"] is None:
        return f"{text}, by {goal}."
    interval: Sequence[float] | None = own["lift_interval"]
    bounds = f" ({interval[0]:+.1%} to {interval[1]:+.1%})" if interval else ""
    return f"{text}: the lift in users with a {goal} event is {own['lift']:+.1%}{bounds}."
