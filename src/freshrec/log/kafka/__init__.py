"""The log in Kafka, through kafka-python."""

from freshrec.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
