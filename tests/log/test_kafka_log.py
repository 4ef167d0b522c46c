"""What is particular to Kafka: other producers, security, and topics that change under us."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource

from deploy.local import free_port, program
from deploy.local.process import wait_until
from freshrec.log import LogError, LogLost, LogOutage
from freshrec.log.kafka.clients import Clients
from freshrec.settings.kafka import KafkaSettings
from tests.log.reading import drain, numbered, values


@pytest.fixture
def producer(kafka, closed):
    return lambda **options: closed(KafkaProducer(bootstrap_servers=kafka, **options))


@pytest.fixture
def kcat(kafka, topic):
    def send(lines, *options):
        command = [program("kcat"), "-P", "-b", kafka, "-t", topic, *options]
        subprocess.run(command, input=b"\n".join(lines) + b"\n", check=True, timeout=60)

    return send


@pytest.fixture
def secure(broker):
    return {
        "kafka": broker.secure_address,
        "kafka_username": broker.username,
        "kafka_password": broker.password,
        "kafka_ca_file": broker.certificate.file,
    }


def poll_for_ever(feed):
    wait_until(lambda: feed.poll(0.2) is None, "the feed to fail")


def test_the_topic_is_created_once_with_safe_settings(kafka_log, admin, topic):
    kafka_log(retention="2d").create()
    kafka_log(partitions=5).create()
    configs = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    assert configs["message.timestamp.type"]["value"] == "LogAppendTime"
    assert configs["retention.ms"]["value"] == "172800000"
    assert len(admin.describe_topics([topic])[0]["partitions"]) == 3


def test_a_service_that_protects_some_topic_settings_still_gets_its_topic(
    kafka_log, admin, topic, monkeypatch
):
    create = KafkaAdminClient.create_topics

    def as_on_msk_express(self, topics):
        if topics[topic]["configs"].keys() & {"min.insync.replicas", "segment.ms"}:
            raise errors.InvalidRequestError
        create(self, topics)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", as_on_msk_express)
    kafka_log(retention="2d").create()
    configs = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    assert configs["retention.ms"]["value"] == "172800000"


def test_a_topic_that_gains_its_id_in_a_broker_upgrade_is_the_same(kafka_log, admin, topic, closed):
    log = kafka_log()
    position = log.append(numbered(10))
    identity = closed(log.read({})).identity
    before_kafka_2_8 = {topic: admin.describe_cluster()["cluster_id"] + "/None"}
    assert closed(log.read(position, identity=before_kafka_2_8)).identity[topic] == identity[topic]
    with pytest.raises(LogLost, match="another cluster"):
        log.read(position, identity={topic: "elsewhere/None"})


def test_a_compacted_topic_is_refused(kafka_log, admin, topic):
    admin.create_topics({topic: {"configs": {"cleanup.policy": "compact"}}}, wait_for_metadata=True)
    with pytest.raises(LogError, match="compacted"):
        kafka_log().append(numbered(1))


def test_keys_land_where_the_java_partitioner_puts_them(kafka_log, kcat, closed):
    keys = [f"{'é' * (n % 3)}user{n**3}" for n in range(60)]
    log = kafka_log()
    log.append([(key, key.encode()) for key in keys])
    kcat([f"{key}={key}".encode() for key in keys], "-K=", "-X", "partitioner=murmur2")
    chunks = drain(closed(log.read({})))
    assert len(values(chunks)) == 120
    assert len({(value, chunk.partition) for chunk in chunks for value in chunk.values}) == 60


def test_every_codec_and_a_null_value_are_read(kafka_log, kcat, producer, topic, closed):
    log = kafka_log()
    log.create()
    sent = []
    for codec in ["gzip", "snappy", "lz4", "zstd"]:
        lines = [f"{codec} {n} {'again ' * 50}".encode() for n in range(20)]
        kcat(lines, "-z", codec)
        producer(compression_type=codec).send(topic, lines[0]).get(30)
        sent += [*lines, lines[0]]
    producer().send(topic, None, key=b"u").get(30)
    read = values(drain(closed(log.read({}))))
    read.remove(None)
    assert sorted(read) == sorted(sent)


def test_a_resumed_partition_is_read_without_a_nap(kafka_log, kcat, topic, closed, monkeypatch):
    (log := kafka_log(partitions=2)).create()
    for partition in "01":
        kcat([b"."] * 16_000, "-p", partition)  # in one fetch, and several polls
    feed, naps = closed(log.read({})), []
    wait_until(lambda: feed.poll(0.1), "the first messages")
    monkeypatch.setattr("kafka.consumer.group.time", SimpleNamespace(sleep=naps.append))
    first, second = sorted(feed.position, key=feed.position.get, reverse=True)
    for paused in [first], [], [], [second]:  # the last leaves only what the client has put aside
        feed.resume(feed.position)
        feed.pause(paused)
        assert feed.poll(30)
    assert not naps


def test_only_committed_transactions_are_read(kafka_log, producer, topic, closed):
    log = kafka_log(partitions=1)
    log.create()
    feed = closed(log.read({}))
    writer = producer(transactional_id=topic)
    writer.init_transactions()

    def begin(value):
        writer.begin_transaction()
        writer.send(topic, value).get(30)

    begin(b"kept")
    writer.commit_transaction()
    begin(b"aborted")
    read = values(drain(feed))

    def no_backlog(offset):
        read.extend(values(feed.poll(0.1)))
        return feed.position == feed.fetch_ends() == feed.ends == {(topic, 0): offset}

    wait_until(lambda: no_backlog(2), "an open transaction not to count as backlog")
    writer.abort_transaction()
    wait_until(lambda: no_backlog(4), "the abort marker to be passed")
    assert read == [b"kept"]


BAD_HEADER = "-H", b"\xff=a header name that is not UTF-8"


def test_a_header_that_the_client_cannot_unpack_costs_no_message(kafka_log, kcat, closed):
    log = kafka_log(partitions=1)
    log.append([("u", b"before")])
    sent = [b"before"]
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        lines = [f"{codec} {n} {'again ' * 50}".encode() for n in range(1000)]
        kcat(lines, "-z", codec, "-k", "key", *BAD_HEADER)
        sent += lines
    feed = closed(log.read({}))
    read = values(feed.poll(30))
    feed.pause(feed.position)  # the client would now forget its error, and spin
    feed.poll(0)
    feed.resume(feed.position)
    assert read + values(drain(feed)) == sent

    log.append([("u", b"after")])
    (partition,) = feed.position
    within_a_batch = closed(log.read({partition: 4500}))
    assert values(drain(within_a_batch)) == [*sent[4500:], b"after"]
    assert values(drain(closed(log.read(feed.position, identity=feed.identity)))) == [b"after"]


def test_past_such_a_header_all_is_read_as_the_consumer_reads_it(
    kafka_log, kcat, producer, topic, closed
):
    log = kafka_log(partitions=2)
    log.create()
    kcat([b"first"], "-p", "0", *BAD_HEADER)
    writer = producer(transactional_id=topic)
    writer.init_transactions()
    for value in b"kept", b"aborted", None, b"aborted":
        writer.begin_transaction()
        for number in range(2):
            writer.send(topic, value, b"key", [("trace", b"1")], number).get(30)
        (writer.abort_transaction if value == b"aborted" else writer.commit_transaction)()
    wait_until(lambda: sum(log.fetch_ends().values()) == 17, "the last markers")
    plain, usual = closed(log.read({})), closed(log.read({(topic, 0): 2}))
    read = [
        {(c.partition, *row) for c in drain(feed) for row in zip(*c[1:4], strict=True)}
        for feed in (plain, usual)
    ]
    assert len(read[1]) == 3 and read[1] < read[0]
    assert {row[1] for row in read[0] - read[1]} == {b"first", b"kept"}
    assert plain.identity == usual.identity

    plain._plain_until = 0
    log.append([("u", b"with the consumer again")])
    assert values(drain(plain)) == [b"with the consumer again"]


def test_a_batch_that_fails_its_checksum_stops_the_feed(broker, kafka_log, admin, topic, closed):
    log = kafka_log(partitions=1)
    for value in b"sound", b"damaged":
        log.append([("u", value)])
    with next((broker.folder / "data" / f"{topic}-0").glob("*.log")).open("r+b") as segment:
        segment.seek(segment.read().index(b"damaged"))
        segment.write(b"D")
    with pytest.raises(LogError, match="offset 1: it fails its checksum"):
        poll_for_ever(closed(log.read({})))
    admin.delete_topics([topic])


def test_source_topics_are_read_from_the_start_time(kafka_log, admin, producer, topic, closed):
    log, source, now = kafka_log(), f"{topic}-source", time.time()
    log.append([("u", b"backfill")])
    with pytest.raises(LogError, match=f"no topic {source}"):
        log.read({}, sources=[source])
    admin.create_topics({source: {"num_partitions": 1}}, wait_for_metadata=True)
    writer = producer()
    for value, stamp in [(b"old", now - 60), (b"from a fast clock", now + 600)]:
        writer.send(source, value, timestamp_ms=int(stamp * 1000)).get(30)
    chunks = drain(closed(log.read({}, sources=[source], start_time=time.time())))
    assert sorted(values(chunks)) == [b"backfill", b"from a fast clock"]
    assert max(chunk.arrivals[0] for chunk in chunks) <= time.time()


def test_an_added_partition_is_read_from_its_start(kafka_log, admin, producer, topic, closed):
    log = kafka_log(partitions=1)
    log.create()
    feed = closed(log.read({}))
    admin.create_partitions({topic: 2})
    wait_until(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 2, "the partition")
    producer().send(topic, b"new", partition=1).get(30)
    (chunk,) = feed.poll(30)
    assert (chunk.partition, chunk.values) == ((topic, 1), [b"new"])


def test_retention_past_the_position_stops_the_feed(kafka_log, admin, topic, closed):
    log = kafka_log(partitions=1)
    log.append(numbered(10))
    feed = closed(log.read({(topic, 0): 2}))
    admin.delete_records({TopicPartition(topic, 0): 5})
    with pytest.raises(LogLost, match="Retention has deleted messages 2 to 4"):
        poll_for_ever(feed)
    with pytest.raises(LogLost, match="Retention has deleted messages 2 to 4"):
        log.read({(topic, 0): 2})
    assert values(drain(closed(log.read({})))) == [b"5", b"6", b"7", b"8", b"9"]


def test_a_deleted_or_recreated_topic_stops_the_feed(kafka_log, admin, topic, closed):
    log = kafka_log()
    log.append(numbered(10))
    feed, impatient = closed(log.read({})), closed(kafka_log(kafka_timeout=1).read({}))
    drain(feed)
    admin.delete_topics([topic])
    with pytest.raises(LogLost, match="deleted"):
        poll_for_ever(impatient)
    with pytest.raises(LogLost, match="deleted"):
        log.read(feed.position, identity=feed.identity)
    kafka_log().append(numbered(100))
    with pytest.raises(LogLost, match="recreated"):
        poll_for_ever(feed)


@pytest.mark.parametrize("mechanism", ["plain", "SCRAM-SHA-512"])
def test_sasl_over_tls_reaches_every_client(kafka_log, secure, mechanism, topic, closed, caplog):
    caplog.set_level("DEBUG")
    log = kafka_log(**secure, kafka_sasl=mechanism)
    log.append([("u", b"private")])
    assert values(drain(closed(log.read({})))) == [b"private"]
    group = closed(log.join(topic, {}))
    wait_until(lambda: group.share().owned, "a share")
    assert secure["kafka_password"] not in caplog.text


def test_a_wrong_password_is_named_and_stays_secret(kafka_log, secure, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(LogError, match="kafka_password") as raised:
        kafka_log(**secure | {"kafka_password": "hunter2"}, kafka_timeout=1).create()
    assert "hunter2" not in f"{raised.value} {caplog.text}"


def test_an_untrusted_certificate_is_refused(kafka_log, secure):
    with pytest.raises(LogError, match=r"certificate fails.*kafka_ca_file"):
        kafka_log(**secure | {"kafka_ca_file": None}, kafka_timeout=1).create()


def test_an_absent_broker_is_named_and_leaves_no_thread(kafka_log):
    address, threads = f"127.0.0.1:{free_port()}", set(threading.enumerate())
    with pytest.raises(LogOutage, match=address):
        kafka_log(kafka=address, kafka_timeout=1).append(numbered(1))
    wait_until(lambda: set(threading.enumerate()) <= threads, "the client's thread to end", 5)


def test_a_broker_crash_is_waited_out(broker, kafka_log, topic, closed):
    log = kafka_log(kafka_timeout=5)
    log.append(numbered(100))
    feed, group = closed(log.read({})), closed(log.join(topic, {}))
    read = values(drain(feed))
    wait_until(lambda: group.share().owned, "a share")
    broker.kill()
    try:
        with pytest.raises(LogOutage):
            log.append([("u", b"refused")])
        with pytest.raises(LogOutage):
            feed.fetch_ends(0.2)
        assert feed.poll(0.1) == []
        assert group.share().lease_until < time.monotonic()
    finally:
        broker.start()
    kafka_log().append(numbered(100, start=100))
    log.append(numbered(100, start=200))

    def reconnected():
        with suppress(LogOutage):
            return feed.fetch_ends()

    wait_until(reconnected, "the feed to reach the broker again")
    assert sorted(map(int, read + values(drain(feed)))) == list(range(300))
    wait_until(lambda: group.share().lease_until > time.monotonic(), "a new lease")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (errors.UnknownBrokerIdError(-1), LogOutage),  # a partition without a leader
        (errors.NotEnoughReplicasError(), LogOutage),
        (errors.TopicAuthorizationFailedError("ratings"), LogError),
        (errors.InvalidReplicationFactorError(), LogError),
    ],
)
def test_only_a_refusal_is_final(error, kind):
    with pytest.raises(LogError) as raised, Clients(KafkaSettings(kafka="a:1")).explained("try"):
        raise error
    assert raised.type is kind


def test_importing_the_package_loads_no_client():
    code = "import sys, freshrec.log.sqlite; print({'kafka', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
