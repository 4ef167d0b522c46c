from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient

from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings


@pytest.fixture
def closed():
    """Call it on anything that must be closed after the test."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def kafka_log(kafka, topic, closed):
    """Makes a log on this test's topic, with any settings changed."""

    def make(**changes):
        settings = {"kafka": kafka, "topic": topic, "partitions": 3} | changes
        return closed(KafkaLog(KafkaSettings(**settings)))

    return make


@pytest.fixture(scope="session")
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka) as client:
        yield client
