"""A bare producer, which sends a message for each row of a CSV file and checks nothing.

python -m benchmarks.bare_producer BROKERS TOPIC FILE
"""

import csv
import sys

import orjson
from kafka import KafkaProducer


def produce(brokers: str, topic: str, path: str) -> None:
    """With the guarantees and the batch size of freshrec's producer."""
    producer = KafkaProducer(
        bootstrap_servers=brokers,
        enable_idempotence=True,
        acks="all",
        batch_size=256 << 10,
        metrics_enabled=False,
    )
    with open(path, newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for user, item, rating, time in rows:
            event = {"user": user, "item": item, "rating": float(rating), "ts": float(time)}
            producer.send(topic, orjson.dumps(event), user.encode())
    producer.close()


if __name__ == "__main__":
    produce(*sys.argv[1:])
