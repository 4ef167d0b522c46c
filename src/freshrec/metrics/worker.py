"""The worker's health, which goes into its heartbeat, and its metrics."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from freshrec.arrays import Doubles
from freshrec.events.fields import REASONS
from freshrec.ranking.query import JUDGED

Status = Literal[
    "starting",  # loading the kernels and a snapshot
    "catching_up",  # writes nothing until it has reached the log's end
    "joining",  # waits for the group to give it a share
    "waiting",  # workers of another number of shards write its lists, until those hand over
    "replaced",  # its shard has been split, and the parts have taken over
    "refreshing",  # writes every list of its share once
    "ready",
    "behind",  # events arrive faster than it learns them
    "log_outage",
    "store_outage",
    "disagreeing",  # an older worker of the group has other settings
    "stopped",
]

_LATENCIES = np.array([1, 2.5, 5, 10, 25, 50, 75, 100, 250, 500, 1e3, 2.5e3, 1e4, 6e4, 3e5]) / 1000

# For each counter: its help text, then its label and all values of that label, if it has one.
_COUNTERS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "events": ("Interactions learned.", "", ()),
    "operations": ("Catalogue, unrate, merge, forget and retrain events applied.", "", ()),
    "dropped_events": (
        "Valid events that were not learned.",
        "reason",
        ("duplicate", "erased", "ignored", "skipped"),
    ),
    "rejections": ("Messages set aside.", "reason", REASONS),
    "ratings": ("Ratings predicted and then learned.", "", ()),
    "rating_squared_error": ("The sum of those predictions' squared errors.", "", ()),
    "judged_events": ("Liked events that every method was scored on before learning.", "", ()),
    "hits": ("Judged events whose item was in the method's top ten.", "method", JUDGED),
    "written_lists": ("Users and items written to the store.", "kind", ("user", "item")),
    "store_failures": ("Failed writes to the store.", "cause", ("outage", "lost", "lease")),
    "retrains": ("Finished retrains.", "outcome", ("accepted", "refused", "failed")),
    "snapshots": ("Finished snapshots.", "outcome", ("saved", "failed")),
    "damaged_snapshots": ("Snapshots that could not be loaded.", "", ()),
    "rebuilds": ("Orders to rebuild.", "outcome", ("applied", "refused")),
}


@dataclass(frozen=True)
class Health:
    """One worker at one moment. Totals are the model's, so they carry over restarts."""

    status: Status = "starting"
    problems: list[str] = field(default_factory=list)  # sentences for the operator
    started_at: float = 0.0
    partitions: list[int] = field(default_factory=list)  # those whose lists it writes
    shard: int = 0
    shards: int = 1
    missing_shards: list[int] = field(default_factory=list)  # those that have no live worker
    merging: int = 0  # merged users whose history it still awaits from another shard
    merge_wait: float = 0.0  # seconds for which this process has awaited the first of those
    store_epoch: str = ""  # a digest that changes when the worker has had to fill the store again

    events: int = 0
    events_per_second: float = 0.0
    rejections: dict[str, int] = field(default_factory=dict)
    users: int = 0
    items: int = 0

    lag: int = 0  # messages in the log that it has not learned
    lag_seconds: float = 0.0  # how long it has known of the oldest of them
    backlog: int = 0  # users and items that acted and wait to be written
    oldest_list_age: float = 0.0  # seconds since the oldest change that some stored list lacks
    oldest_idle_list_age: float = 0.0  # the same for idle ids, which that leaves out if very many
    settled: bool = False  # nothing is left to learn, and no stored list lacks anything
    latency_p99: float | None = None  # seconds from the log to the store, over the last minute

    rmse: float | None = None  # over about the last 10,000 ratings
    rating_range: tuple[float, float] | None = None  # declared or learned; None without ratings
    hit_rate: dict[str, float] = field(default_factory=dict)  # about the last 2,000 judged events
    judged: int = 0  # since this process started
    blend_weights: dict[str, dict[str, float]] = field(default_factory=dict)  # by mode and signal

    generation: int = 0  # retrains that have gone live
    retraining: bool = False
    last_retrain: dict[str, Any] | None = None  # its verdict, with "finished_at" and "seconds"

    snapshot_age: float | None = None  # seconds since the newest snapshot was taken
    unsaved_seconds: float = 0.0  # since the oldest change that no snapshot holds
    snapshot_failures: int = 0  # in a row
    snapshot_bytes: int = 0
    snapshot_pause: float = 0.0  # seconds for which the last one held up learning
    erasure_overdue: bool = False
    rebuilds: list[dict[str, Any]] = field(default_factory=list)  # "id", "start", "end", ...

    memory_bytes: int | None = None
    memory_available_bytes: int | None = None  # in its control group, or else on its machine
    memory_limit_bytes: int | None = None
    redis_memory_bytes: int | None = None  # of the fullest server
    redis_memory_limit_bytes: int | None = None  # its maxmemory, or else its machine's memory
    topic: str = ""
    topic_id: str = ""  # another cluster's topic of the same name has another
    sources: str = ""  # a digest of the source topics and the start time
    # For each, whether it is "failing", and its messages by outcome since this model was loaded
    source_topics: dict[str, dict[str, int]] = field(default_factory=dict)
    origin: str = ""  # the position in the log at which its model began
    restored: bool = False  # its model came through `restore`, and holds more than the log has

    @property
    def ready(self) -> bool:
        return self.status == "ready"


class WorkerMetrics:
    """A Prometheus collector that the worker's thread writes and any thread reads.

    Counters start at zero with the process, and so count replayed events again.
    """

    def __init__(self) -> None:
        self.health = Health()
        self.periods: dict[str, float] = {}  # the settings by which alerts judge ages, in seconds
        self.stepped_at: float | None = None  # monotonic; None while there is no loop to watch
        self.latencies = np.zeros(len(_LATENCIES) + 1, np.int64)
        self._latency_sum = 0.0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()
        self._process = ProcessCollector(registry=None)
        self._memory: int | None = None
        self._measured_at = -np.inf

    def count(self, name: str, label: str = "", amount: float = 1) -> None:
        self._counts[name, label] += amount  # type: ignore[assignment]

    def total(self, name: str, label: str = "") -> float:
        return self._counts[name, label]

    def observe_latencies(self, seconds: Doubles) -> None:
        buckets = np.bincount(_LATENCIES.searchsorted(seconds), minlength=len(self.latencies))
        with self._lock:
            self.latencies = self.latencies + buckets
            self._latency_sum += float(seconds.sum())

    def latency_p99(self, earlier: Any) -> float | None:
        """The upper edge of the bucket that holds it, counting from an `earlier` `latencies`."""
        running = np.cumsum(self.latencies - earlier)
        if not running[-1]:
            return None
        return float(_LATENCIES.take(running.searchsorted(0.99 * running[-1]), mode="clip"))

    def memory_bytes(self) -> int | None:
        """Resident memory as of the last second, where the system tells it."""
        if time.monotonic() > self._measured_at + 1:
            families = {family.name: family for family in self._process.collect()}
            resident = families.get("process_resident_memory_bytes")
            self._memory = int(resident.samples[0].value) if resident else None
            self._measured_at = time.monotonic()
        return self._memory

    def collect(self) -> Iterator[Metric]:
        for name, (text, label, values) in _COUNTERS.items():
            counter = CounterMetricFamily(_named(name), text, labels=[label] if label else [])
            for value in values or [""]:
                counter.add_metric([value] if label else [], self.total(name, value))
            yield counter
        with self._lock:
            running, total = np.cumsum(self.latencies).tolist(), self._latency_sum
        yield HistogramMetricFamily(
            _named("event_to_list_seconds"),
            "From an event's timestamp in the log until its user's list is in the store.",
            list(zip(map(floatToGoString, [*_LATENCIES, np.inf]), running, strict=True)),
            total,
        )
        stepped_at = self.stepped_at
        yield GaugeMetricFamily(
            _named("step_age_seconds"),
            "Time since the loop last went round. While it hangs, the other figures stand still.",
            0.0 if stepped_at is None else time.monotonic() - stepped_at,
        )
        for name, seconds in self.periods.items():
            yield GaugeMetricFamily(_named(f"{name}_seconds"), f"The setting {name}.", seconds)
        yield from _gauges(self.health)
        yield from _sources(self.health.source_topics)


def _gauges(health: Health) -> Iterator[Metric]:
    retrain = health.last_retrain or {}
    for name, text, value in (
        ("ready", "1 when it is caught up and its lists are written.", health.ready),
        ("partitions", "Partitions whose lists it writes.", len(health.partitions)),
        ("missing_shards", "Shards that have no live worker.", len(health.missing_shards)),
        ("merging_users", "Merged users whose history another shard owes.", health.merging),
        ("merge_wait_seconds", "How long the first of those has waited.", health.merge_wait),
        ("model_events", "Interactions in the model, each counted once.", health.events),
        ("model_users", "User ids in the model.", health.users),
        ("model_items", "Items in the model.", health.items),
        ("model_generation", "Retrains that have gone live.", health.generation),
        ("lag_messages", "Messages in the log that are not learned yet.", health.lag),
        ("lag_seconds", "How long the oldest of those has been known.", health.lag_seconds),
        ("backlog_lists", "Users and items that acted and are not written yet.", health.backlog),
        (
            "oldest_list_age_seconds",
            "The age of the oldest change that some stored list lacks.",
            health.oldest_list_age,
        ),
        (
            "oldest_idle_list_age_seconds",
            "The same for users and items without an event in the last week.",
            health.oldest_idle_list_age,
        ),
        ("rmse", "The error over about the last 10,000 ratings.", health.rmse),
        ("retraining", "1 while a retrain runs.", health.retraining),
        ("retrain_duration_seconds", "How long the last retrain took.", retrain.get("seconds")),
        ("retrain_timestamp_seconds", "When the last one finished.", retrain.get("finished_at")),
        ("retrain_failed", "1 if the last retrain failed.", retrain.get("outcome") == "failed"),
        ("snapshot_failures", "Snapshots that have failed in a row.", health.snapshot_failures),
        ("snapshot_age_seconds", "The age of the newest snapshot.", health.snapshot_age),
        (
            "unsaved_seconds",
            "The age of the oldest change that no snapshot holds.",
            health.unsaved_seconds,
        ),
        ("snapshot_bytes", "The size of the newest snapshot.", health.snapshot_bytes),
        (
            "snapshot_pause_seconds",
            "How long the last one held up learning.",
            health.snapshot_pause,
        ),
        (
            "erasure_overdue",
            "1 while files or the store hold a user past erasure_period.",
            health.erasure_overdue,
        ),
        ("memory_bytes", "Resident memory.", health.memory_bytes),
        (
            "memory_available_bytes",
            "What is left in its control group or on its machine, whichever is less.",
            health.memory_available_bytes,
        ),
        ("memory_limit_bytes", "All the memory of that one.", health.memory_limit_bytes),
        ("redis_memory_bytes", "What the fullest Redis server uses.", health.redis_memory_bytes),
        (
            "redis_memory_limit_bytes",
            "That server's maxmemory, or without one its machine's memory.",
            health.redis_memory_limit_bytes,
        ),
    ):
        if value is not None:
            yield GaugeMetricFamily(_named(name), text, float(value))
    states = {(status,): status == health.status for status in get_args(Status)}
    yield _labelled("status", "1 for what the worker is doing.", ["status"], states)
    shard = {(str(health.shard), str(health.shards)): 1}
    yield _labelled("shard_info", "Which shard it is, of how many.", ["shard", "shards"], shard)
    rates = {(method,): rate for method, rate in health.hit_rate.items()}
    yield _labelled("hit_rate", "Hits at 10 in about the last 2,000 judged.", ["method"], rates)
    weights = {
        (mode, signal): weight
        for mode, signals in health.blend_weights.items()
        for signal, weight in signals.items()
    }
    yield _labelled("blend_weight", "The blend's learned weights.", ["mode", "signal"], weights)
    errors = {(model,): retrain.get(f"{model}_rmse") for model in ("live", "candidate")}
    yield _labelled("retrain_rmse", "The last retrain's held-out errors.", ["model"], errors)
    for name, text in (
        ("factor_rmse", "The last retrain's error after each factor."),
        ("factor_epochs", "The epochs that it spent on each factor."),
    ):
        values = {(str(factor),): value for factor, value in enumerate(retrain.get(name, ()))}
        yield _labelled(f"retrain_{name}", text, ["factor"], values)


def _sources(topics: Mapping[str, Mapping[str, int]]) -> Iterator[Metric]:
    text = "Messages read from a source topic."
    counter = CounterMetricFamily(_named("source_messages"), text, labels=["topic", "outcome"])
    for topic, counts in topics.items():
        for outcome in "accepted", "rejected", "passed_over":
            counter.add_metric([topic, outcome], counts[outcome])
    yield counter
    failing = {(topic,): counts["failing"] for topic, counts in topics.items()}
    yield _labelled("source_failing", "1 while nearly all are rejected.", ["topic"], failing)


def _labelled(
    name: str, text: str, labels: list[str], values: Mapping[Any, float | None]
) -> Metric:
    family = GaugeMetricFamily(_named(name), text, labels=labels)
    for label_values, value in values.items():
        if value is not None:
            family.add_metric(label_values, float(value))
    return family


def _named(name: str) -> str:
    return f"freshrec_worker_{name}"
