"""Real servers as child processes on free loopback ports, for tests, benchmarks and `make stack`.

    with Kafka(folder / "kafka") as kafka, Redis(folder / "redis") as redis:
        print(kafka.address, redis.url)
        kafka.kill()
        kafka.start()  # the same port and the same data

A program that is neither on PATH nor obtainable without root raises `Missing`.
"""

from deploy.local.certificates import Certificate
from deploy.local.kafka import Kafka
from deploy.local.process import HttpProcess, Process, free_port
from deploy.local.programs import Missing, program
from deploy.local.prometheus import Prometheus
from deploy.local.redis import Redis, RedisCluster, RedisSentinel
from deploy.local.registry import SchemaRegistry

__all__ = [
    "Certificate",
    "HttpProcess",
    "Kafka",
    "Missing",
    "Process",
    "Prometheus",
    "Redis",
    "RedisCluster",
    "RedisSentinel",
    "SchemaRegistry",
    "free_port",
    "program",
]
