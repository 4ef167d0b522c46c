"""Creates our topic, and asks the brokers what topics hold."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from freshrec.log.errors import LogError
from freshrec.log.identity import topic_id
from freshrec.log.kafka.clients import Admin, Clients
from freshrec.log.position import Partition, Position

_CONFIG_REFUSALS = (
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)

logger = logging.getLogger(__name__)


class Survey(NamedTuple):
    """The topics that exist, at one moment."""

    topic_ids: dict[str, str]
    ends: Position  # an open transaction's messages, and all after them, are not counted


def create_topic(clients: Clients) -> None:
    settings = clients.settings
    topic = settings.topic
    with closing(clients.admin()) as admin, clients.explained(f"create the topic {topic}"):
        if _existing(admin, [topic]):
            _refuse_compaction(admin, topic)
            return
        copies = settings.replication or min(3, len(admin.cluster.brokers()))
        layout = {"num_partitions": settings.partitions, "replication_factor": copies}
        needed = {
            "cleanup.policy": "delete",
            "message.timestamp.type": "LogAppendTime",
            "retention.ms": str(round(settings.retention * 1000)),
        }
        preferred = {
            "min.insync.replicas": "2" if copies >= 3 else "1",
            # Kafka deletes whole segments, so this bounds how far a message outlives retention.
            "segment.ms": str(round(min(settings.retention, 86_400) * 1000)),
        }
        with suppress(errors.TopicAlreadyExistsError):
            try:
                admin.create_topics({topic: layout | {"configs": needed | preferred}})
            except _CONFIG_REFUSALS:  # a managed service, such as MSK Express, sets these itself
                admin.create_topics({topic: layout | {"configs": needed}})
                logger.info("The brokers choose %s for %s.", " and ".join(preferred), topic)
        admin.wait_for_topics([topic], clients.timeout_ms)


def survey(admin: Admin, topics: Sequence[str]) -> Survey:
    ids = {}
    partitions: list[Partition] = []
    for found in _existing(admin, topics):
        ids[found["name"]] = topic_id(admin.cluster.cluster_id, found.get("topic_id"))
        partitions += [(found["name"], each["partition_index"]) for each in found["partitions"]]
    return Survey(ids, _offsets(admin, dict.fromkeys(sorted(partitions), OffsetSpec.LATEST)))


def first_offsets(admin: KafkaAdminClient, partitions: Iterable[Partition]) -> Position:
    return _offsets(admin, dict.fromkeys(partitions, OffsetSpec.EARLIEST))


def offsets_at(admin: KafkaAdminClient, partitions: Iterable[Partition], when: float) -> Position:
    """The first message stamped `when` or later, for the partitions that have one."""
    found = _offsets(admin, dict.fromkeys(partitions, round(when * 1000)))
    return {partition: offset for partition, offset in found.items() if offset >= 0}


def _offsets(admin: KafkaAdminClient, wanted: Mapping[Partition, int]) -> Position:
    asked = {TopicPartition(*partition): what for partition, what in wanted.items()}
    found = admin.list_partition_offsets(asked, isolation_level="read_committed")
    return {partition: found[partition].offset for partition in wanted}


def _refuse_compaction(admin: KafkaAdminClient, topic: str) -> None:
    with suppress(errors.AuthorizationError):
        resource = ConfigResource("topic", topic, ["cleanup.policy"])
        configs = admin.describe_configs([resource], config_filter="all")["topic"][topic]
        if "compact" in configs.get("cleanup.policy", {}).get("value", ""):
            raise LogError(
                f"The topic {topic} is compacted, so Kafka would keep only each user's last "
                "event. Set its cleanup.policy to delete, or choose another topic."
            )


def _existing(admin: KafkaAdminClient, names: Sequence[str]) -> list[Any]:
    unknown = errors.UnknownTopicOrPartitionError.errno
    topics = [each for each in admin.describe_topics(names) if each["error_code"] != unknown]
    for each in topics:
        if each["error_code"]:
            raise errors.for_code(each["error_code"])(each["name"])
    return topics
