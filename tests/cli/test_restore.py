"""`freshrec restore`: a model goes on in a log that does not continue it."""

import re
import shutil
from contextlib import closing, suppress

import orjson
import pytest
from kafka import KafkaAdminClient, TopicPartition

from deploy.local.process import wait_until
from freshrec import Recommender
from freshrec.log import LogLost, LogOutage
from freshrec.log.kafka import KafkaLog
from freshrec.log.sqlite import FILE_NAME, SqliteLog
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import MemoryKeyspace, Store
from freshrec.worker import WorkerError, rebuild, running
from freshrec.worker.checkpoint.folder import Folder


class Deployment:
    """On the embedded log, or with `kafka` settings on a broker."""

    def __init__(self, cli, data, **kafka):
        self.cli, self.data, self.kafka = cli, data, kafka
        self.name = kafka.get("topic", "freshrec")
        self.store = Store(MemoryKeyspace(), self.name)

    def log(self):
        if self.kafka:
            return closing(KafkaLog(KafkaSettings(**self.kafka)))
        return closing(SqliteLog(self.data))

    def send(self, *events):
        """Each text is a user who takes an item."""
        events = [{"user": each, "item": "i"} if type(each) is str else each for each in events]
        with self.log() as log:
            return log.append([(each["user"], orjson.dumps(each)) for each in events])

    def worker(self, log):
        return running(WorkerSettings(data=self.data), ModelSettings(), log, self.store, self.name)

    def run(self, *events):
        """Send them and run a worker. Gives its count of events and the users in the store."""
        position = self.send(*events)
        with self.log() as log, self.worker(log) as worker:
            assert worker.wait_for(position, 300)
            wait_until(lambda: worker.metrics.health.settled, "every list")
        return worker.metrics.health.events, " ".join(sorted(set(self.store.user_ids())))

    def refused(self, cause):
        """The snapshot that a refusal tells to restore."""
        with pytest.raises(LogLost, match=cause) as refusal:
            self.run()
        return re.search(r"`freshrec restore (\S+)`", str(refusal.value))[1]

    def restore(self, *words, code=0):
        flags = [f"--{name}={value}" for name, value in self.kafka.items()]
        return self.cli(
            "restore", *words, *flags, "--data", self.data, "--name", self.name, code=code
        )

    def newest(self):
        return Folder(self.data / self.name).snapshots()[0].path


@pytest.fixture
def embedded(cli, tmp_path):
    return Deployment(cli, tmp_path / "embedded")


@pytest.fixture
def on_kafka(cli, tmp_path, kafka, topic):
    return Deployment(cli, tmp_path / "on-kafka", kafka=kafka, topic=topic, partitions=1)


def test_a_model_of_another_log_replaces_stored_lists_only_after_a_restore(cli, tmp_path):
    production, staging = (Deployment(cli, tmp_path / name) for name in ("production", "staging"))
    assert (production.run("customer"), staging.run("tester")) == ((1, "customer"), (1, "tester"))
    staging.store = production.store
    with pytest.raises(WorkerError, match="from another log"):
        staging.run()
    assert production.store.user_ids() == {"customer"}
    staging.restore(staging.data)
    assert staging.run() == (1, "tester")


def test_a_model_moves_to_kafka_and_survives_a_gap_and_a_recreated_topic(embedded, on_kafka):
    def recreated():
        with suppress(LogOutage), on_kafka.log() as log:
            return not log.exists() and on_kafka.send("e")

    topic = on_kafka.kafka["topic"]
    embedded.run("a")
    said = on_kafka.restore(embedded.newest()).out
    assert (
        "1 events, 1 users" in said and "Missed: whatever reached its earlier log after 20" in said
    )
    assert on_kafka.run("b") == (2, "a b")

    with closing(KafkaAdminClient(bootstrap_servers=on_kafka.kafka["kafka"])) as admin:
        on_kafka.send("gone", "gone", "gone", "c")
        admin.delete_records({TopicPartition(topic, 0): 4})
        said = on_kafka.restore(on_kafka.refused("Retention")).out
        assert f"Missed: 3 messages of {topic} partition 0" in said
        assert on_kafka.run("d") == (4, "a b c d")

        admin.delete_topics([topic])
        wait_until(recreated, "the new topic")
    assert "1 messages in the log" in on_kafka.restore(on_kafka.refused("recreated")).out
    assert on_kafka.run("f") == (6, "a b c d e f")


def test_after_the_log_is_restored_its_new_messages_are_learned_and_none_twice(embedded):
    embedded.run("a", "b")
    backup = (embedded.data / FILE_NAME).read_bytes()
    embedded.run("c", "d")
    (embedded.data / FILE_NAME).write_bytes(backup)
    embedded.send("e", "f", "g")
    assert "goes on at offset 2" in embedded.restore(embedded.refused("from a backup")).out
    assert embedded.run() == (7, "a b c d e f g")


@pytest.mark.parametrize(("words", "learned"), [([], (3, "a b c")), (["--from=now"], (2, "a c"))])
def test_a_saved_recommender_becomes_a_deployment(embedded, tmp_path, words, learned):
    model = Recommender()
    model.learn("a", "i")
    model.save(tmp_path / "model")
    embedded.send("b")
    embedded.restore(tmp_path / "model", "--dry-run")
    assert not (embedded.data / "freshrec").exists()
    said = embedded.restore(tmp_path / "model", *words).out
    assert ("Missed: the first 1 messages" if words else "count twice") in said
    assert embedded.run("c") == learned


def test_a_restored_model_is_never_traded_for_what_the_log_holds(embedded, tmp_path):
    model = Recommender()
    model.learn("a", "i")
    model.save(tmp_path / "model")
    embedded.restore(tmp_path / "model")
    first = embedded.newest()
    embedded.run("b")
    first.unlink()
    with embedded.log() as log:
        rebuild(log, 1e9)
    assert embedded.run("c") == (3, "a b c")
    shutil.rmtree(embedded.data / "freshrec")
    with pytest.raises(WorkerError, match="restore --empty"):
        embedded.run()
    embedded.restore("--empty")
    assert embedded.run() == (1, "c")


def test_an_old_backup_brings_back_no_erased_user_and_can_be_undone(embedded, tmp_path):
    embedded.run("a", "b")
    backup = shutil.copy(embedded.newest(), tmp_path)
    embedded.run("c", {"op": "forget", "user": "a"})
    newer = embedded.newest()
    (embedded.data / FILE_NAME).unlink()
    assert "It replaces the model" in embedded.restore(backup).out
    assert embedded.run("d")[1] == "b d"
    embedded.restore(newer)
    assert embedded.run()[1] == "b c d"


def test_a_running_worker_changes_to_the_restored_model(on_kafka, tmp_path):
    model = Recommender()
    model.learn("a", "i")
    model.save(tmp_path / "model")
    position = on_kafka.send("b")
    with on_kafka.log() as log, on_kafka.worker(log) as worker:
        assert worker.wait_for(position, 300)
        on_kafka.restore(tmp_path / "model")
        wait_until(lambda: set(on_kafka.store.user_ids()) == {"a", "b"}, "the restored lists")


def test_what_is_no_snapshot_is_named_and_changes_nothing(embedded, tmp_path):
    (tmp_path / "text").write_text("user,item\n" * 10)
    assert "not a freshrec snapshot" in embedded.restore(tmp_path / "text", code=1).err
    assert "found no snapshot" in embedded.restore(tmp_path / "missing", code=1).err
    assert "either" in embedded.restore(code=2).err
    assert "--from" in embedded.restore("--empty", "--from=soon", code=2).err
    assert not embedded.data.exists()
