import errno
import shutil

import pytest

from freshrec import Recommender, snapshot
from freshrec.log import LogLost
from freshrec.worker.errors import WorkerError
from tests.test_snapshot import file_size_limit
from tests.worker.simulated import TOPIC, ratings


def save_after(site, events, seconds=400):
    site.send(*events)
    site.settle()
    before = site.snapshots()
    site.skip(seconds)
    site.until(lambda: site.snapshots() != before, 2)


def expire(site):
    site.broker.first = site.broker.ends


def test_a_clean_stop_leaves_the_last_lists_and_nothing_to_replay(site):
    worker = site.start()
    site.settle()
    site.send(*ratings(100))
    site.until(lambda: worker.engine.counts["events"] == 100)
    site.stop(worker)
    assert all(site.get(f"similar:{event['item']}") for event in ratings(100))
    assert site.get("status")["status"] == "stopped" and not site.broker.members
    expire(site)
    worker = site.start()
    site.settle()
    assert worker.health.events == 100
    assert worker.metrics.total("events") == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_newest_snapshot_gives_way_to_the_one_before(site, damage):
    worker = site.start()
    save_after(site, ratings(100))
    expire(site)
    save_after(site, ratings(50, seed=1))
    site.kill(worker)
    newest = site.snapshots()[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    worker = site.start()
    save_after(site, [])
    assert (worker.health.events, worker.metrics.total("events")) == (150, 50)
    assert worker.metrics.total("damaged_snapshots") == 1
    assert not newest.exists()


@pytest.mark.parametrize("length", [0, -1])
def test_with_every_snapshot_damaged_only_a_whole_log_will_do(site, length):
    worker = site.start()
    save_after(site, ratings(100))
    site.kill(worker)
    (only,) = site.snapshots()
    only.write_bytes(only.read_bytes()[:length] + b"?")
    worker = site.start()
    site.settle()
    assert worker.health.events == 100
    site.kill(worker)
    expire(site)
    site.start()
    with pytest.raises(WorkerError, match=r"Every snapshot .* is damaged.*backup"):
        site.run(1)
    assert only.exists()


def test_a_full_disk_costs_no_snapshot_and_no_event(site):
    worker = site.start()
    save_after(site, ratings(100))
    good = {path: path.read_bytes() for path in site.snapshots()}
    site.send(*ratings(50, seed=1))
    site.settle()
    with file_size_limit(100_000):
        site.skip(400)
        site.until(lambda: worker.health.snapshot_failures, 2)
    files = (site.folder / "freshrec").glob("*.snapshot*")
    assert {path: path.read_bytes() for path in files} == good
    assert worker.health.ready and "Cannot save" in worker.health.problems[0]
    site.until(lambda: len(site.snapshots()) == 2 and not worker.health.problems, 40)


def test_a_few_recent_and_a_few_older_snapshots_are_kept(site):
    site.start(rank=2, retrain_period=0)
    for hours in [12] * 18 + [0.5] * 6:
        save_after(site, ratings(1), hours * 3600)
    labels = [saved.label for saved in site.processes[0].worker._around.folder.snapshots()]
    ages = [(site.time.wall() - label.time) / 3600 for label in labels]
    assert ages[2] < 1.1 and len(ages) <= 9
    assert any(1 < age < 21 for age in ages)
    assert 3 * 24 < max(ages) < 7 * 24


def test_an_unchanged_state_is_not_saved_again(site):
    site.start()
    save_after(site, ratings(10))
    site.skip(1000)
    site.run(1)
    site.stop(site.processes[0])
    assert len(site.snapshots()) == 1


def test_a_new_worker_starts_from_anothers_snapshot_and_they_save_in_turn(site):
    site.start()
    save_after(site, ratings(100))
    expire(site)
    newcomer = site.start()
    save_after(site, ratings(20, seed=1))
    site.run(3)
    assert newcomer.health.events == 120
    assert len(site.snapshots()) == 2


def test_a_copied_snapshot_is_a_backup(site, tmp_path):
    worker = site.start()
    save_after(site, ratings(100))
    site.kill(worker)
    expire(site)
    (tmp_path / "restored" / "freshrec").mkdir(parents=True)
    shutil.copy(site.snapshots()[0], tmp_path / "restored" / "freshrec")
    worker = site.start(data=tmp_path / "restored")
    site.settle()
    assert worker.health.events == 100


def test_a_changed_setting_takes_effect_and_keeps_the_model(site, caplog):
    site.start()
    save_after(site, ratings(300))
    site.stop(site.processes[0])
    site.start(list_size=2)
    site.settle()
    assert len(site.listed("recs:u1")) == 2
    site.stop(site.processes[0])
    expire(site)
    with caplog.at_level("INFO"):
        site.start(rank=8, list_size=3)
        site.settle()
    assert len(site.listed("recs:u1")) == 3
    assert "Relearning from the histories: 100%" in caplog.text
    site.stop(site.processes[0])
    caplog.clear()
    with caplog.at_level("INFO"):
        site.start(rank=8)
        site.settle()
    assert "Loaded a snapshot" in caplog.text
    assert "Relearning" not in caplog.text


@pytest.mark.parametrize("cause", ["recreated", "Retention"])
def test_a_log_that_does_not_continue_the_snapshot_stops_the_worker(site, cause):
    site.start()
    save_after(site, ratings(100))
    site.stop(site.processes[0])
    site.send(*ratings(30))
    if cause == "recreated":
        site.broker.identity = {TOPIC: "second"}
    else:
        expire(site)
    site.start()
    with pytest.raises(LogLost, match=f"{cause}.*freshrec restore .*snapshot"):
        site.run(1)


def test_what_was_learned_since_the_last_snapshot_outlives_the_loss_of_the_log(site):
    worker = site.start()
    site.send(*ratings(100))
    site.settle()
    site.broker.messages = {partition: [] for partition in site.broker.messages}
    with pytest.raises(LogLost, match=r"cut short.*freshrec restore"):
        site.run(1)
    assert worker.health.events == 100 and Recommender.load(site.snapshots()[-1]).export("u1")


@pytest.mark.parametrize("accident", ["retention", "retention and an emptied store", "a new topic"])
def test_an_empty_folder_is_refused_where_the_log_cannot_replace_it(site, tmp_path, accident):
    worker = site.start()
    save_after(site, ratings(100))
    site.kill(worker)
    expire(site)
    if accident == "a new topic":
        site.broker.identity, site.broker.first = {TOPIC: "second"}, {}
    elif "store" in accident:
        site.keyspace.values.clear()
    site.send(*ratings(5, users=1))
    stored, unmounted = repr(site.keyspace.values), tmp_path / "unmounted"
    for _ in range(2):
        worker = site.start(data=unmounted)
        with pytest.raises(WorkerError, match=r"no snapshot.*mounted.*restore --empty"):
            site.run(1)
        site.stop(worker)
    assert repr(site.keyspace.values) == stored and not list((unmounted / "freshrec").iterdir())
    if accident != "a new topic":
        shutil.copy(site.snapshots()[-1], unmounted / "freshrec")
        worker = site.start(data=unmounted)
        site.settle()
        assert worker.health.events == 105


def test_an_empty_folder_will_do_for_a_whole_log_or_a_first_deployment(make_site, tmp_path):
    site, late = make_site(), make_site()
    site.start()
    save_after(site, ratings(100))
    site.stop(site.processes[0])
    late.send(*ratings(50))
    expire(late)
    late.send(*ratings(100))
    for each in site, late:
        worker = each.start(data=tmp_path / str(id(each)))
        each.settle()
        assert worker.health.events == 100


@pytest.mark.parametrize("running", [False, True])
def test_a_snapshot_that_is_copied_in_wins_over_newer_ones_that_know_less(site, tmp_path, running):
    site.start()
    save_after(site, ratings(100))
    site.stop(site.processes[0])
    expire(site)
    site.keyspace.values.clear()
    site.broker.groups.clear()  # nothing tells of the first model any more
    worker = site.start(data=tmp_path / "other")
    site.send(*ratings(5, users=1))
    site.settle()
    site.stop(worker)
    if running:
        site.start(data=tmp_path / "other")
        site.settle()
    good = site.snapshots()[-1]
    copy = tmp_path / "other" / "freshrec" / good.name
    copy.write_bytes(good.read_bytes()[:1000])
    site.run(2)
    copy.write_bytes(good.read_bytes())
    worker = site.processes[0] if running else site.start(data=tmp_path / "other")
    site.until(lambda: worker.health.events == 105 and worker.health.ready)


@pytest.mark.parametrize("then", ["running", "stopping"])
def test_a_folder_that_is_removed_is_written_again(site, then):
    worker = site.start()
    save_after(site, ratings(100))
    expire(site)
    shutil.rmtree(site.folder)
    if then == "running":
        site.until(site.snapshots, 3)
    (site.kill if then == "running" else site.stop)(worker)
    worker = site.start()
    site.settle()
    assert worker.health.events == 100


def test_a_stop_whose_last_snapshot_fails_is_an_error(site):
    worker = site.start()
    site.send(*ratings(100))
    site.settle()
    with file_size_limit(100_000), pytest.raises(WorkerError, match="last snapshot failed"):
        site.stop(worker)


@pytest.mark.parametrize("step", ["read_label", "read"])
def test_a_snapshot_that_another_machine_removes_on_nfs_is_passed_over(site, monkeypatch, step):
    read = getattr(snapshot, step)

    def stale(path):
        if path == newest:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(path)

    worker = site.start()
    save_after(site, ratings(100))
    expire(site)
    save_after(site, ratings(50, seed=1))
    site.kill(worker)
    newest = site.snapshots()[-1]
    monkeypatch.setattr(snapshot, step, stale)
    worker = site.start()
    site.settle()
    assert worker.health.events == 150 and not worker.metrics.total("damaged_snapshots")


def test_a_start_waits_for_the_broker(site):
    site.broker.up = False
    worker = site.start()
    site.run(5)
    assert worker.health.status == "log_outage"
    site.broker.up = True
    site.settle()


def test_the_python_api_opens_a_workers_snapshot(site):
    worker = site.start()
    site.send(*ratings(300))
    site.settle()
    site.stop(worker)
    listed = Recommender.load(site.snapshots()[-1]).recommend("u1", 5)
    assert [item for item, _ in listed] == site.listed("recs:u1")[:5]
