import pytest

from freshrec.engine.query.documents import Publication
from freshrec.engine.query.later_parts import LaterParts
from freshrec.engine.query.scoreboard import Judge
from freshrec.log import covers, decode_position
from freshrec.ranking.records import Profile, unpack_history
from freshrec.store import LeaseExpired, StoreFull, StoreOutage
from freshrec.store.formats import HEADER
from freshrec.worker.errors import WorkerError
from tests.worker.simulated import GROUP_TIMEOUT, LEASE_SECONDS, ratings


def written_users(site):
    """A list that gathers the user of every `recs` key that is set from now on."""
    users, prefix = [], site.store.keys.recs

    def note(commands):
        keys = [key for name, *rest in commands if name == "MSET" for key in rest[::2]]
        users.extend(key.removeprefix(prefix).decode() for key in keys if key.startswith(prefix))

    site.keyspace.after_write = note
    return users


def slow_writes(site, seconds_a_key):
    site.keyspace.before_write = lambda commands: site.time.sleep(
        seconds_a_key * sum(len(each) / (1 if each[0] == "UNLINK" else 2) for each in commands[:2])
    )


@pytest.fixture
def worker(site):
    process = site.start()
    site.send(*ratings(300))
    site.settle()
    return process


def test_every_public_key_is_written(site, worker):
    assert site.listed("recs:u1") and site.listed("similar:i1") and site.listed("similar-users:u1")
    assert len(site.get("trending")) == len(site.get("popularity")) == 30
    site.run(1)
    assert site.get("status").items() >= {"events": 300, "lag": 0, "status": "ready"}.items()


def test_one_event_with_a_new_user_and_a_new_item_is_served_at_once(site, worker):
    position = site.send({"user": "new", "item": "novel"})
    assert site.until(lambda: site.get("recs:new")) < 0.2
    item_data = site.keyspace.values[site.store.keys.lineage(site.store.manifests()[0].lineage)]
    assert b"novel" in item_data[b"page:0"]
    site.until(
        lambda: covers(decode_position(site.store.manifests()[0].progress.position), position), 1
    )
    assert site.get("similar:novel")
    assert site.settle() < 2
    assert b"novel" in site.get("trending")


@pytest.mark.parametrize("error", [StoreOutage, StoreFull, LeaseExpired])
def test_a_crowd_whose_write_fails_after_the_next_read_is_written_again(site, error):
    def crowd(item):
        return site.send(*({"user": f"u{n}", "item": item} for n in range(100)))

    def refuse(commands):
        if commands[0][0] == "MSET" and commands[0][1].startswith(site.store.keys.recs):
            slow_writes(site, 0)
            site.send({"user": "u0", "item": "third"})
            raise error("Not now.")

    worker = site.start()
    slow_writes(site, 1e-4)
    crowd("first"), crowd("second"), crowd("third")
    site.settle()
    site.keyspace.before_write, site.broker.chunk = refuse, 1000
    position, publisher = crowd("fourth"), worker.worker.loop.publisher
    site.until(lambda: publisher._lists._sent)
    site.until(lambda: covers(publisher.published, position))
    assert {site.history_length(f"u{n}") for n in range(100)} == {4}
    site.settle()
    assert worker.health.backlog == publisher._lists.users.backlog == 0


def test_lists_that_were_written_in_a_hurry_are_completed(site, monkeypatch):
    hurries, give = [], LaterParts.give
    monkeypatch.setattr(
        LaterParts, "give", lambda *given: (give(*given), hurries.extend(given[-1]))
    )

    def exact():
        rows = worker.engine.users.rows_of(users)
        full = Publication(worker.engine).users(rows, site.time.clock.wall())
        keys = (site.store.keys.profile + user.encode() for user in users)
        stored = [site.keyspace.values[key][HEADER.size :] for key in keys]
        return stored == [each.profile for each in full]

    users, worker = [f"u{n}" for n in range(30)], site.start()
    for number, user in enumerate(users):
        site.send(*({"user": user, "item": f"i{n + number}"} for n in range(64)))
    site.settle()
    slow_writes(site, 2e-3)
    for item in "i100", "i101":
        position = site.send(*({"user": user, "item": item} for user in users))
        site.until(lambda at=position: covers(worker.worker.loop.publisher.published, at), 5)
    site.settle()
    assert any(hurries) and exact()


def test_nothing_is_rewritten_when_nothing_changed(site, worker):
    users = written_users(site)
    site.send(b"not an event")
    for _ in range(3):
        site.skip(1000)
        site.run(2)
    assert users == []


def test_no_list_is_written_while_catching_up(site):
    site.send(*ratings(9000, users=50))
    users = written_users(site)
    worker = site.start()
    site.until(lambda: users)
    assert worker.engine.counts["events"] == 9000
    site.settle()
    assert len(users) == 50


def test_who_acts_goes_before_a_long_backlog(site):
    site.send(*({"user": f"u{n}", "item": n % 50} for n in range(4000)))
    slow_writes(site, 1e-4)
    users, worker = written_users(site), site.start()
    site.until(lambda: users)
    site.send({"user": "u0", "item": "fresh"})
    site.until(lambda: site.history_length("u0") == 2)
    assert len(users) < 2500
    assert worker.health.status != "ready"


def test_every_list_is_refreshed_within_the_period_even_without_spare_time(site):
    worker = site.start(refresh_period=20)
    site.send(*({"user": f"u{n}", "item": n % 20} for n in range(1000)))
    site.settle()
    slow_writes(site, 1e-3)  # a pass takes 4 s, which 10% of the time would stretch to 40 s
    for _ in range(40):
        site.send({"user": "u0", "item": 1})
        site.run(1)
        assert worker.health.oldest_list_age < 20
    oldest = min(site.get(f"recs:u{n}")["published_at"] for n in range(1000))
    assert site.time.wall() - oldest < 20


def test_the_sweep_takes_a_modest_share_of_the_time(site):
    site.start()
    site.send(*({"user": f"u{n}", "item": n % 20} for n in range(1000)))
    site.settle()
    slow_writes(site, 2.5e-4)  # a millisecond a user
    users = written_users(site)
    for _ in range(30):
        site.send({"user": "u0", "item": 1})
        site.run(1)
    assert 2000 < len(users) < 5000


@pytest.mark.parametrize("how", ["hidden", "expires_at"])
def test_a_closed_item_leaves_every_list_and_stays_out(site, worker, how):
    def lists_with_top():
        keys = [f"recs:u{n}" for n in range(20)] + [f"similar:i{n}" for n in range(30)]
        return sum(top in site.listed(key) for key in keys) + (top.encode() in site.get("trending"))

    top = site.listed("recs:u1")[0]
    site.send({"op": "item", "item": top, how: how == "hidden" or site.time.wall() + 10})
    site.run(3)
    assert bool(lists_with_top()) == (how == "expires_at")
    site.run(10)
    assert not lists_with_top()
    site.send({"user": "late", "item": top, "rating": 5}, {"op": "retrain"})
    site.settle()
    assert not lists_with_top()


def test_an_alias_serves_the_list_of_its_account_whoever_owns_it(site):
    visitors = [f"visitor-{n}" for n in range(8)]
    for _ in range(3):
        site.start()
    site.send(*ratings(200), *({"user": name, "item": f"seen by {name}"} for name in visitors))
    site.settle()
    before = site.history_length("u1")
    site.send(*({"op": "merge", "user": name, "into": "u1"} for name in visitors))
    site.settle()
    site.kill(site.processes[0])
    site.send({"user": visitors[0], "item": "afterwards"})
    site.settle()
    assert {site.history_length(name) for name in [*visitors, "u1"]} == {before + 9}


def test_workers_share_the_lists_and_take_over_from_a_dead_one(site):
    workers = [site.start() for _ in range(3)]
    site.send(*({"user": f"u{n}", "item": n % 20} for n in range(600)))
    site.settle()
    prefix = site.store.keys.profile
    writers = [HEADER.unpack_from(v)[0] for k, v in site.keyspace.values.items() if prefix in k]
    for worker in workers:
        assert 160 < writers.count(worker.worker.loop.publisher.lineage.id) < 240
    site.kill(workers[0])
    site.send(*({"user": f"u{n}", "item": "next"} for n in range(600)))
    site.until(
        lambda: all(site.history_length(f"u{n}") == 2 for n in range(0, 600, 20)),
        GROUP_TIMEOUT + LEASE_SECONDS + 2,
    )


def test_outages_are_reported_and_outlasted(site, worker):
    site.keyspace.up = False
    site.send({"user": "meanwhile", "item": "i1"})
    site.until(lambda: worker.health.status == "store_outage", 2)
    assert worker.engine.counts["events"] == 301
    site.keyspace.empty()
    site.keyspace.up, site.broker.up = True, False
    site.until(lambda: worker.health.status == "log_outage", 4)
    assert worker.health.problems == ["The broker does not answer."]
    site.broker.up = True
    site.settle()
    assert site.get("recs:meanwhile") and site.get("recs:u1") and site.get("popularity")


def test_a_worker_that_stays_behind_says_so_and_still_writes(site, worker):
    site.broker.chunk = 5
    site.send(*ratings(6000, seed=1))
    slow_writes(site, 1e-4)
    users = written_users(site)
    while worker.health.status != "behind":
        assert site.time.seconds < 60
        site.time.sleep(0.1)
        site.step()
    assert worker.health.lag > 2000 and worker.health.lag_seconds > 10
    assert users


def test_rejections_are_kept_once_and_return_after_a_loss_of_the_store(site):
    worker = site.start()
    site.send(b"{", {"user": "u", "item": "i", "rating": "NaN"}, None, *ratings(5))
    site.settle()
    site.stop(worker)
    site.send(b"7")
    for _ in range(2):
        site.keyspace.empty()
        worker = site.start()
        site.settle()
        assert worker.health.rejections == dict.fromkeys(
            reasons := ["bad_json", "bad_rating", "empty", "not_an_object"], 1
        )
        assert sorted(each["reason"] for each in site.rejections()) == reasons
        site.kill(worker)
    site.start()
    site.send(*[b"x" * 50_000] * 500)
    site.settle()
    assert len(site.rejections()) == 200


def test_a_bot_with_a_long_history_is_written_less_often(site, worker):
    site.send(*({"user": "bot", "item": n} for n in range(10_100)))
    site.settle()
    users, began = written_users(site), site.time.seconds
    for number in range(100):
        site.send({"user": "bot", "item": f"new {number}"}, {"user": "person", "item": number})
        site.step()
    assert users.count("bot") < 25 * (site.time.seconds - began) + 2 < users.count("person")
    site.settle()
    assert site.history_length("bot") == 10_200


def test_a_long_history_is_sent_only_when_it_changes_and_is_always_whole(site):
    site.start(refresh_period=1e6)
    site.send(*ratings(3000, users=3000), *({"user": "fan", "item": f"i{n}"} for n in range(200)))
    site.settle()
    names, sent = site.store.keys, []
    site.keyspace.after_write = lambda commands: sent.extend(
        key for key in commands[0] if key == names.history + b"fan"
    )
    slow_writes(site, 1e-3)  # so that one pass lasts throughout

    def stored_items(user, event):
        position = site.send(event)
        site.until(lambda: covers(site.processes[0].worker.loop.publisher.published, position))
        profile, history = (
            site.keyspace.values[key + user] for key in (names.profile, names.history)
        )
        recent = Profile.unpack(profile, HEADER.size).recent
        return len({*recent["item"], *unpack_history(history, HEADER.size)["item"]})

    for number in range(201, 221):
        assert stored_items(b"fan", {"user": "fan", "item": f"i{number}"}) == number
    assert 1 <= len(sent) <= 4
    assert stored_items(b"fan", {"op": "unrate", "user": "fan", "item": "i0"}) == 219


def test_a_sorted_set_is_whole_after_an_outage_in_its_replacement(site, worker):
    def fail_once(commands):
        if any(name == "RENAME" and b"popularity" in key for name, key, *_ in commands):
            site.keyspace.before_write = lambda commands: None
            site.keyspace.values.pop(commands[0][1])  # the draft expires meanwhile
            raise StoreOutage("no answer")

    site.keyspace.before_write = fail_once
    site.send(*({"user": n % 50, "item": f"new {n}"} for n in range(2500)))
    site.settle()
    assert site.keyspace.before_write is not fail_once
    assert len(site.get("popularity")) == 2530


def test_a_user_counts_as_published_before_the_item(site, worker):
    site.send({"user": "u1", "item": "i1"})
    site.run(0.1)
    position = site.send({"user": "u2", "item": "i1"})

    def has(place):
        return covers(decode_position(getattr(site.store.manifests()[0].progress, place)), position)

    assert site.until(lambda: has("position")) < 0.3
    assert not has("items_position")
    assert site.until(lambda: has("items_position")) < 1.2


def test_the_scoreboard_is_dense_when_idle_and_sparse_when_catching_up(make_site, monkeypatch):
    def judged(judge_every, *, idle):
        site = make_site()
        monkeypatch.setattr(Judge, "item_row", lambda *_: site.time.sleep(2e-4) or -1)
        worker = site.start(judge_every=judge_every)
        events = [{"user": n % 50, "item": n} for n in range(20 if idle else 5000)]
        for part in [[event] for event in events] if idle else [events]:
            site.send(*part)
            site.run(0.2)
        site.settle()
        return worker.health.judged / len(events)

    assert judged(None, idle=True) == 1
    assert 0 < judged(None, idle=False) < 0.2
    assert judged(0, idle=True) == 0
    assert judged(4, idle=False) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("change", [{"window": 8}, {"start_time": "2020-01-01"}])
def test_a_worker_with_other_settings_gives_way(site, worker, tmp_path, change):
    other = site.start(**change, data=tmp_path / "its own")
    with pytest.raises(WorkerError, match=f"other settings: .*{next(iter(change))}.*stop every"):
        site.run(20)
    assert other.health.status == "disagreeing"
    assert len(site.broker.members) == len(site.store.heartbeats()) == 1
    assert worker.health.ready


def test_a_worker_of_another_log_gives_way(site, worker, make_site):
    other = make_site()
    other.broker.identity = dict.fromkeys(other.broker.identity, "another")
    other.restore_empty()
    other.time.seconds, other.store = site.time.seconds, site.store
    other.start()
    with pytest.raises(WorkerError, match=r"another log.*name of its own"):
        for _ in range(40):
            site.run(0.5)
            other.run(0.5)
    assert site.listed("recs:u1")


def test_settings_may_change_straight_after_a_kill(site, worker):
    site.kill(worker)
    site.start(list_size=3)
    site.settle()
    assert len(site.listed("recs:u1")) == 3


def test_a_worker_that_joins_does_not_unsettle_the_others(site, worker):
    (member,) = site.broker.members
    site.start()
    site.settle()
    assert member in site.broker.members


def test_a_worker_that_lacks_what_the_log_has_deleted_does_not_join(site, worker, tmp_path):
    site.broker.first = site.broker.ends
    site.restore_empty(tmp_path / "empty")
    site.start(data=tmp_path / "empty")
    with pytest.raises(WorkerError, match=r"log does not hold.*same data folder"):
        site.run(20)
    assert site.get("recs:u1")


def test_a_worker_that_is_cut_off_from_the_store_gives_up_its_share(site, worker):
    site.keyspace.up = False
    site.until(lambda: not site.broker.members, 35)
    site.keyspace.up = True
    site.send({"user": "new", "item": "i1"})
    site.settle()
    assert site.get("recs:new")


def test_users_left_by_a_burst_do_not_take_turns_with_the_sweep(site, worker):
    slow_writes(site, 1e-4)
    users, began = written_users(site), site.time.seconds
    site.send(*({"user": f"burst {n}", "item": n % 30} for n in range(8000)))
    while sum(user.startswith("burst") for user in set(users)) < 8000:
        site.send(*({"user": f"steady {n}", "item": n % 30} for n in range(40)))
        site.step()
        assert site.time.seconds < began + 15


def test_a_join_and_a_leave_rewrite_only_what_moved(site):
    first = site.start()
    site.send(*({"user": f"u{n}", "item": n % 20} for n in range(600)))
    site.settle()
    users, second = written_users(site), site.start()
    site.settle()
    term = second.worker.loop._ownership.term
    moved = sorted(filter(term.owns, (f"u{n}" for n in range(600))))
    assert sorted(users) == moved and 150 < len(moved) < 250
    users.clear()
    site.stop(second)
    site.settle()
    assert sorted(users) == moved
    assert first.health.partitions == [0, 1, 2]


@pytest.mark.parametrize("change", ["join", "leave", "restart"])
def test_events_are_confirmed_long_before_what_moved_is_rewritten(site, change):
    def confirmed(position):
        progress = [each.progress for each in site.store.manifests()]
        done = (each for each in progress if covers(decode_position(each.position), position))
        return {number for each in done for number in each.owned} == {0, 1, 2}

    workers = [site.start() for _ in range(1 + (change == "leave"))]
    site.send(*({"user": f"u{n}", "item": n % 20} for n in range(3000)))
    site.settle()
    slow_writes(site, 2e-3)  # a third of the users takes 8 s
    if change != "join":
        site.stop(workers[-1])
    if change != "leave":
        site.start()
    site.run(1)  # the partitions that move have no owner now
    site.send(*({"op": "forget", "user": f"u{n}"} for n in range(10)))
    position = site.send(*({"user": f"u{n}", "item": "next"} for n in range(10, 30)))
    users = written_users(site)
    site.until(lambda: confirmed(position))
    assert len(users) < 700
    assert [site.history_length(f"u{n}") for n in range(30)] == [None] * 10 + [2] * 20


def test_a_full_store_is_rid_of_the_forgotten_and_the_hidden_also_by_a_new_worker(site):
    worker = site.start()
    site.send(*ratings(300), *({"user": "gone", "item": f"i{n}"} for n in range(20)))
    site.settle()
    assert len(site.keys_with("gone")) > 4  # as another's neighbour too
    site.keyspace.full = True
    site.send({"user": "new", "item": "i1"}, {"op": "forget", "user": "gone"})
    site.until(lambda: not site.keys_with("gone"), 5)
    site.stop(worker)
    top, worker = site.listed("recs:u1")[0], site.start()
    site.send({"op": "item", "item": top, "hidden": True})
    site.run(10)
    assert not any(top in site.listed(f"recs:u{n}") for n in range(20))
    assert top.encode() not in site.get("trending") and not site.get("recs:new")
    assert (
        site.get("status").items()
        >= {"status": "store_outage", "problems": ["Redis is full."]}.items()
    )
    site.keyspace.full = False
    site.settle()
    assert site.get("recs:new")


def test_an_erasure_is_overdue_while_the_store_cannot_be_rid_of_it(site):
    worker = site.start(erasure_period=20)
    site.send(*ratings(300))
    site.settle()
    site.keyspace.up = False
    site.send({"op": "forget", "user": "u1"})
    assert 20 < site.until(lambda: worker.health.erasure_overdue) < 22
    site.keyspace.up = True
    site.until(lambda: not worker.health.erasure_overdue)
    assert not site.get("recs:u1")


def test_matrices_that_take_longer_than_a_lease_arrive_and_hold_up_no_user(site, monkeypatch):
    def slow_pages(commands):
        site.time.sleep(
            0.05 * commands[0][2].startswith(b"factors") if commands[0][0] == "HSET" else 0
        )

    monkeypatch.setattr("freshrec.store.lineage.PAGE_BYTES", 50)
    site.keyspace.before_write = slow_pages
    site.start()
    site.send(*ratings(300))
    assert site.settle() > 2 * LEASE_SECONDS
    site.send({"user": "rater", "item": "i1", "rating": 3})
    site.until(lambda: site.processes[0].worker.loop.publisher._shared.matrices.running)
    site.send({"user": "new", "item": "i1"})
    assert site.until(lambda: site.get("recs:new")) < 0.5


def test_an_outsize_id_is_named_in_the_heartbeat_until_it_is_forgotten(site):
    site.start()
    crawls = [{"user": "crawler", "item": n} for n in range(600)]
    site.send(*site.rng.sample([*crawls, *ratings(1400, users=100)], 2000))
    site.settle()
    site.run(1.1)
    ((user, share),) = site.store.heartbeats()[0].outsize_users
    assert (user, share) == ("crawler", pytest.approx(0.3, abs=0.08))
    site.send({"op": "forget", "user": "crawler"})
    site.until(lambda: not site.keys_with("crawler"), 5)


def test_the_events_of_an_ignored_id_are_counted(site):
    worker = site.start(ignore_users=("u1",))
    site.send({"user": "u1", "item": "i1"}, {"user": "u2", "item": "i1"})
    site.settle()
    assert worker.metrics.total("dropped_events", "ignored") == 1
    assert site.store.user_ids() == {"u2"}
