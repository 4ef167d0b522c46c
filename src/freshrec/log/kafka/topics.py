"""Creates our topic, and asks the brokers what topics hold."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from freshrec.log.errors import LogError
from freshrec.log.interface import Identity
from freshrec.log.kafka.clients import Clients
from freshrec.log.position import Partition, Position


class Survey(NamedTuple):
    """The topics that exist, at one moment."""

    identity: Identity
    ends: Position  # an open transaction's messages, and all after them, are not counted


def create_topic(clients: Clients) -> None:
    settings = clients.settings
    topic = settings.topic
    with closing(clients.admin()) as admin, clients.explained(f"create the topic {topic}"):
        (found,) = admin.describe_topics([topic])
        if errors.for_code(found["error_code"]) is not errors.UnknownTopicOrPartitionError:
            _raise(found["error_code"], topic)
            _refuse_compaction(admin, topic)
            return
        copies = settings.replication or min(3, len(admin.describe_cluster()["brokers"]))
        configs = {
            "cleanup.policy": "delete",
            "message.timestamp.type": "LogAppendTime",
            "min.insync.replicas": "2" if copies >= 3 else "1",
            "retention.ms": str(round(settings.retention * 1000)),
            # Kafka deletes whole segments, so this bounds how far a message outlives retention.
            "segment.ms": str(round(min(settings.retention, 86_400) * 1000)),
        }
        layout = {"num_partitions": settings.partitions, "replication_factor": copies}
        with suppress(errors.TopicAlreadyExistsError):
            admin.create_topics({topic: layout | {"configs": configs}})
        admin.wait_for_topics([topic], clients.timeout_ms)


def survey(admin: KafkaAdminClient, topics: Sequence[str]) -> Survey:
    cluster = admin.describe_cluster()["cluster_id"]
    identity = {}
    partitions: list[Partition] = []
    for found in admin.describe_topics(topics):
        topic = found["name"]
        if errors.for_code(found["error_code"]) is not errors.UnknownTopicOrPartitionError:
            _raise(found["error_code"], topic)
            identity[topic] = f"{cluster}/{found.get('topic_id')}"
            partitions += [(topic, each["partition_index"]) for each in found["partitions"]]
    return Survey(identity, _offsets(admin, dict.fromkeys(sorted(partitions), OffsetSpec.LATEST)))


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


def _raise(code: int, topic: str) -> None:
    if code:
        raise errors.for_code(code)(topic)
