"""The experiments that `shown` events have named, and each one's totals."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from freshrec.arrays import Flags, Longs, Records, Rows
from freshrec.engine.showings.count import VARIANTS
from freshrec.engine.state import arrays
from freshrec.events.batch import Shown
from freshrec.events.fields import MAX_EXPERIMENTS, MAX_VARIANTS
from freshrec.ranking.showings import CROSSED, IDLE_SECONDS, LISTS, Count
from freshrec.settings.events import EventSettings
from freshrec.shard import WHOLE, Shard

REFUSED = -1

assert MAX_VARIANTS <= VARIANTS


@dataclass
class Experiment:
    number: int
    shelf: str
    label: str  # "" until an event or the settings give one
    started: float
    last: float  # the clock at its last showing
    ended: bool = False
    variants: list[str] = field(default_factory=list)


class Experiments:
    """An experiment ends once nothing has been shown in it for `IDLE_SECONDS`."""

    def __init__(self, settings: EventSettings) -> None:
        self.labels: Mapping[str, str] = {}  # by shelf, for the events that have none; not stored
        self.shard = WHOLE  # whose users `totals` covers
        self._settings = settings
        self._all: dict[int, Experiment] = {}  # by number, from 1
        self._running: dict[str, list[Experiment]] = {}  # by shelf, the last shown last
        self._name_kinds([LISTS, CROSSED])

    def _name_kinds(self, known: list[str]) -> None:
        names = ["view", *self._settings.type_names[1:], "rating"]
        self._kinds = list(dict.fromkeys(known + names))
        self._kind_codes = np.array(list(map(self._kinds.index, names)), np.int32)
        self.totals: Longs = np.zeros((VARIANTS, len(self._kinds), 3), np.int64)

    def kinds_of(self, types: Rows, rated: Flags) -> Rows:
        """An event without a type counts as a `view`, or with a rating as a `rating`."""
        return self._kind_codes[np.where((types == 0) & rated, -1, types)]

    def arm(self, shown: Shown, time: float, clock: float) -> int:
        """Note a showing that has a variant, and return its arm, or REFUSED at a limit."""
        running = self._running.get(shown.shelf)
        label = shown.experiment or self.labels.get(shown.shelf, "")
        experiment = running[-1] if running else None
        if experiment is None or (label and label != experiment.label):
            experiment = self._switch(shown.shelf, label, time)
            if experiment is None:
                return REFUSED
        experiment.last = clock
        if shown.variant not in experiment.variants:
            if len(experiment.variants) == MAX_VARIANTS:
                return REFUSED
            experiment.variants.append(shown.variant)
        return experiment.number * VARIANTS + experiment.variants.index(shown.variant)

    def _switch(self, shelf: str, label: str, time: float) -> Experiment | None:
        """Make the experiment of this label the shelf's last. One without a label takes it."""
        running = self._running.get(shelf, [])
        found = next((each for each in running if each.label in (label, "")), None)
        if found := found or self._start(shelf, label, time):
            found.label = label
            self._running[shelf] = [*(each for each in running if each is not found), found]
        return found

    def _start(self, shelf: str, label: str, time: float) -> Experiment | None:
        """It replaces an ended one of its label or, at the limit, the one that ended first."""
        ended = sorted((each for each in self._all.values() if each.ended), key=_last)
        same = [each for each in ended if (each.shelf, each.label) in ((shelf, label), (shelf, ""))]
        for each in same or ended[: len(self._all) == MAX_EXPERIMENTS]:
            del self._all[each.number]
            self.totals[each.number * VARIANTS : (each.number + 1) * VARIANTS] = 0
        if len(self._all) == MAX_EXPERIMENTS:
            return None
        number = min(set(range(1, len(self._all) + 2)) - self._all.keys())
        self.totals = arrays.with_room(self.totals, (number + 1) * VARIANTS)
        self._all[number] = Experiment(number, shelf, label, time, time)
        return self._all[number]

    def next_end(self, clock: float) -> float:
        """No experiment ends up to this time, even one that starts at `clock`."""
        lasts = (each.last for running in self._running.values() for each in running)
        return min(lasts, default=clock) + IDLE_SECONDS

    def end(self, clock: float) -> list[int]:
        """End those that are due, and return their numbers. Their totals stay."""
        due = [e for e in self._all.values() if not e.ended and e.last + IDLE_SECONDS < clock]
        for each in due:
            each.ended = True
            self._running[each.shelf].remove(each)
            if not self._running[each.shelf]:
                del self._running[each.shelf]
        return [each.number for each in due]

    def add(self, tallies: Records, sign: int) -> None:
        """Add those of our shard's users to the totals, or with -1 take them out."""
        owners = tallies["owner"].astype(np.uint64) << np.uint64(32)
        own = tallies[self.shard.owns_hashes(owners) & (tallies["arm"] > 0)]
        counts = np.column_stack((np.ones(len(own), np.int64), own["events"], own["on_shown"]))
        np.add.at(self.totals, (own["arm"], own["kind"]), sign * counts)

    def narrow(self, shard: Shard, tallies: Records) -> None:
        """Go on as a part of our shard. What users without tallies did goes to the first part."""
        self.add(tallies, -1)
        if shard.index != self.shard.index:
            self.totals[:] = 0
        self.shard = shard
        self.add(tallies, 1)

    def names(self, arm: int, kind: int) -> tuple[Experiment, str, str]:
        experiment = self._all[arm // VARIANTS]
        return experiment, experiment.variants[arm % VARIANTS], self._kinds[kind]

    def counts(self) -> list[Count]:
        return [
            Count(each.shelf, each.label, each.started, each.last, each.ended, self._rows(each))
            for each in sorted(self._all.values(), key=_last)
        ]

    def _rows(self, experiment: Experiment) -> list[Any]:
        first, variants = experiment.number * VARIANTS, experiment.variants
        totals = self.totals[first : first + len(variants)]
        places = np.argwhere(totals[:, :, 0]).tolist()
        return [
            (variants[at], self._kinds[kind], *totals[at, kind].tolist()) for at, kind in places
        ]

    def state(self) -> dict[str, Any]:
        places = np.argwhere(self.totals[:, :, 0])
        running = [each for _, listed in sorted(self._running.items()) for each in listed]
        ended = [each for _, each in sorted(self._all.items()) if each.ended]
        return {
            "experiments": list(map(asdict, running + ended)),
            "kinds": self._kinds,
            "totals": np.column_stack((places, self.totals[tuple(places.T)])).tolist(),
            "shard": asdict(self.shard),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._name_kinds(state["kinds"])
        self.shard = Shard(**state["shard"])
        for each in (Experiment(**fields) for fields in state["experiments"]):
            self._all[each.number] = each
            if not each.ended:
                self._running.setdefault(each.shelf, []).append(each)
        self.totals = arrays.with_room(self.totals, (max(self._all, default=0) + 1) * VARIANTS)
        for arm, kind, *counts in state["totals"]:
            self.totals[arm, kind] = counts


def _last(experiment: Experiment) -> tuple[float, int]:
    return experiment.last, experiment.number
