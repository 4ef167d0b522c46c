"""Settings of the worker that do not change what a model learns from an event."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import Field, field_validator, model_validator

from freshrec.settings.fields import Seconds
from freshrec.settings.kafka import TopicName
from freshrec.settings.registry import RegistrySettings
from freshrec.settings.server import ApiKey, IpAddress, is_loopback
from freshrec.settings.shelves import ShelfSettings


def check_expression(expression: str, subject: str) -> None:
    """Raise ValueError unless it is JMESPath, as the name of a mapping also is."""
    try:
        jmespath.compile(expression)
    except JMESPathError as error:
        cause = re.split(r",? for expression|\n", str(error))[0].rstrip(":")
        raise ValueError(f"{subject} is not JMESPath: {cause}") from None


class WorkerSettings(RegistrySettings, ShelfSettings):
    data: Path = Path("freshrec-data")
    """The folder for snapshots and the embedded log. The workers of a group may share it."""

    shards: int = Field(default=1, ge=1, le=1024)
    """Among how many shards the users are split. Raise it only to a multiple."""

    shard: int | None = Field(default=None, ge=0)
    """Which of them this worker is, from 0."""

    snapshot_period: Seconds = Field(default=300, gt=0)
    """The time between snapshots, and so the most that a restart replays."""

    snapshot_history: Seconds = Field(default=7 * 86_400, ge=0)
    """The age up to which a few older snapshots are kept for `freshrec rebuild`."""

    erasure_period: Seconds = Field(default=86_400, ge=1)
    """A forgotten user has left every snapshot, the embedded log and all lists after this time."""

    retrain_period: Seconds = 6 * 3600
    """The time between retrains, which wait until 1% of events are new. 0 turns them off."""

    judge_every: int | None = Field(default=None, ge=0)
    """Put one liked event in this many on the scoreboard; 0 is none. By default, as many as take
    3% of the time."""

    sources: dict[TopicName, str] = Field(default_factory=dict)
    """Read-only topics, each with the mapping that turns a message into events: `segment`, `ga4`
    or a JMESPath expression."""

    start_time: datetime | None = None
    """Where a first start begins in the source topics or, without any, in our own: ISO 8601 (UTC
    unless it says otherwise) or Unix time. By default at the oldest message."""

    metrics_host: IpAddress = "127.0.0.1"
    """The IP address of the worker's /metrics, /healthz and /readyz. Any but loopback needs
    metrics_key."""

    metrics_port: int = Field(default=9108, ge=0, le=65_535)
    """Their port. 0 turns them off."""

    metrics_key: ApiKey | None = None
    """The bearer token for the worker's /metrics. The two probes need none."""

    @field_validator("sources")
    @classmethod
    def _valid_expressions(cls, sources: dict[str, str]) -> dict[str, str]:
        for topic, expression in sources.items():
            check_expression(expression, f"the expression of {topic}")
        return sources

    @field_validator("start_time")
    @classmethod
    def _utc_by_default(cls, when: datetime | None) -> datetime | None:
        return when and when.replace(tzinfo=when.tzinfo or UTC)

    @model_validator(mode="after")
    def _key_where_needed(self) -> Self:
        if self.metrics_port and not is_loopback(self.metrics_host) and not self.metrics_key:
            raise ValueError(f"listening on {self.metrics_host} needs metrics_key")
        return self

    @model_validator(mode="after")
    def _shard_exists(self) -> Self:
        if (self.shard or 0) >= self.shards:
            raise ValueError(
                f"shard is {self.shard}, but with shards = {self.shards} the last one is "
                f"{self.shards - 1}"
            )
        return self

    @property
    def asked_shard(self) -> tuple[int, int]:
        """The count and the index of the shard that was named, or else of the whole."""
        return (1, 0) if self.shard is None else (self.shards, self.shard)

    @property
    def start_seconds(self) -> float | None:
        return self.start_time.timestamp() if self.start_time else None
