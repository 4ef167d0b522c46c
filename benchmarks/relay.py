"""A bare relay, which consumes and does one SET an event.

python -m benchmarks.relay BROKERS TOPIC REDIS_URL
"""

import struct
import sys

import orjson
import redis
from kafka import KafkaConsumer, TopicPartition

from freshrec.store.formats import HEADER

PREFIX = b"relayed:"
LISTENING = "Listening."

# The event's time lies where a stored profile has its user's newest.
_VALUE = struct.Struct(f"<{HEADER.size + 1}xd")


def consumer_of(brokers: str, topic: str) -> KafkaConsumer:
    """From the start of every partition, without a group or the client's own metrics."""
    consumer = KafkaConsumer(
        bootstrap_servers=brokers,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        metrics_enabled=False,
        max_poll_records=2000,
    )
    consumer.assign([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
    return consumer


def relay(brokers: str, topic: str, url: str) -> None:
    consumer = consumer_of(brokers, topic)
    pipeline = redis.Redis.from_url(url).pipeline(transaction=False)
    print(LISTENING, flush=True)
    while True:
        for records in consumer.poll(1000).values():
            for record in records:
                event = orjson.loads(record.value)
                pipeline.set(PREFIX + event["user"].encode(), _VALUE.pack(event["ts"]))
        pipeline.execute()


if __name__ == "__main__":
    relay(*sys.argv[1:])
