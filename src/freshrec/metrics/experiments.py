"""The reports of experiments, as gauges. `forget` and a new count make them fall."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from freshrec.ranking.report import TOO_EARLY, Report

_OF_VARIANT = {
    "users": "Users who were shown the variant.",
    "lists": "Lists that they were shown.",
    "click_through": "The share of those lists of which an item was then taken.",
    "verdict": "By the goal: 1 for better than the control, -1 for worse, 0 for too early to say.",
}
_OF_TYPE = {
    "type_users": "Users of the variant with an event of this type.",
    "type_events": "Their events of this type.",
    "type_on_shown": "Those of them that were on an item shown.",
    "type_lift": "The relative change from the control in the share of such users.",
    "type_lift_low": "The lower end of its interval.",
    "type_lift_high": "The upper end of its interval.",
}
_VERDICTS = {"better": 1, "worse": -1, TOO_EARLY: 0, None: None}


class ExperimentMetrics:
    def __init__(self, reports: Sequence[Report]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        labels = ["shelf", "variant"]
        families = {name: _gauge(name, text, labels) for name, text in _OF_VARIANT.items()}
        families |= {name: _gauge(name, text, [*labels, "type"]) for name, text in _OF_TYPE.items()}
        warnings = _gauge("warning", "1 for each warning of a shelf's report.", ["shelf", "code"])

        def add(prefix: str, values: Mapping[str, Any], *labels: str) -> None:
            for name, value in values.items():
                if prefix + name in families and value is not None:
                    families[prefix + name].add_metric(labels, value)

        for report in self._reports:
            shelf = report["shelf"]
            for warning in report["warnings"]:
                warnings.add_metric((shelf, warning["code"]), 1)
            for name, variant in report["variants"].items():
                add("", {**variant, "verdict": _VERDICTS[variant["verdict"]]}, shelf, name)
                for kind, own in variant["types"].items():
                    ends = zip(("lift_low", "lift_high"), own["lift_interval"] or (), strict=False)
                    add("type_", {**own, **dict(ends)}, shelf, name, kind)
        yield from (each for each in (*families.values(), warnings) if each.samples)


def _gauge(name: str, text: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"freshrec_experiment_{name}", text, labels=labels)
