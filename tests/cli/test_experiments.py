"""Experiments on running workers and readers."""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import httpx
import orjson
import pytest

from deploy.local import free_port, program
from deploy.local.process import wait_until
from freshrec import synthetic
from freshrec.events.encoder import encode
from freshrec.log import encode_position
from freshrec.log.kafka import KafkaLog
from freshrec.log.sqlite import SqliteLog
from freshrec.reader.server import serving
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import MemoryKeyspace, Store, open_store
from freshrec.worker import rebuild, running
from tests.experiments import reference

SHELVES = reference.SHELVES | {"plain": {"k": 3}}
MODEL = ModelSettings(newcomer_share=0)


@contextmanager
def reader(store, log, **given):
    settings = ReaderSettings(port=free_port(), after_timeout=60, **{"shelves": SHELVES} | given)
    with (
        serving(settings, store, log, MODEL) as url,
        httpx.Client(base_url=url, timeout=200, verify=False, trust_env=False) as http,
    ):
        site = SimpleNamespace(url=url, http=http, store=store, log=log, after=None)

        def send(*events):
            reply = http.post("/v1/events", json=events)
            assert reply.status_code == 200 and "ignored" not in reply.json(), reply.text
            site.after = reply.json()["position"]

        def get(path, status=200, **given):
            reply = http.get(path, params=given | ({"after": site.after} if site.after else {}))
            assert reply.status_code == status and reply.json().get("caught_up", True), reply.text
            return reply.json()

        site.send, site.get = send, get
        site.counted = lambda: reference.counted(
            get("/v1/report", shelf=name) for name in reference.SHELVES
        )
        yield site


@pytest.fixture
def live(tmp_path):
    """The worker does not know the shelves."""
    store = Store(MemoryKeyspace())
    with closing(SqliteLog(tmp_path)) as log:
        log.create()
        made = synthetic.skewed(30, 60, 600)
        position = log.append([(key.decode(), value) for key, value in encode(made)])
        with (
            running(WorkerSettings(data=tmp_path), MODEL, log, store, "freshrec") as worker,
            reader(store, log) as site,
        ):
            assert worker.wait_for(position, 300)
            yield site


def ids(answer):
    return [entry["item"] for entry in answer["items"]]


def test_a_shelfs_shown_event_is_counted_exported_and_erased(live):
    assert live.get("/v1/shelves/home")["shown"] is None
    assert live.get("/v1/report", shelf="home")["variants"]["ours"]["users"] == 0
    answer = live.get("/v1/shelves/cart", user="new")
    variant, first = answer["variant"], ids(answer)[0]
    assert (answer["shown"]["variant"], answer["shown"]["items"]) == (variant, ids(answer))
    live.send(answer["shown"])
    exported = live.get("/v1/export", user="new")
    assert [each["item"] for each in exported["shown"]] == ids(answer)[::-1]
    assert [(each["shelf"], each["variant"]) for each in exported["experiments"]] == [
        ("cart", variant)
    ]
    live.send(answer["shown"], {"user": "new", "item": first, "type": "purchase"})
    own = live.get("/v1/report", shelf="cart")["variants"][variant]
    assert (own["users"], own["lists"], own["click_through"]) == (1, 2, 0.5)
    assert own["types"]["purchase"]["on_shown"] == 1
    live.send({"op": "forget", "user": "new"})
    assert not live.counted() and not live.get("/v1/export", user="new")["known"]


def test_ignored_items_give_way_in_answers_and_in_the_stored_list(live):
    for user in "u1", "stranger":
        answer = live.get("/v1/shelves/plain", user=user)
        live.send(*[answer["shown"]] * 4)
        stored = live.get("/v1/export", user=user)["recommendations"]["items"]
        listed = ids(live.get("/v1/recommendations", user=user))
        assert listed == [item for item, _ in stored[:10]]
        assert len(listed) == 10 and not set(listed) & set(ids(answer))
    assert "no variants" in live.get("/v1/report", shelf="plain")["summary"]


def test_a_change_of_variants_and_a_rebuild(live):
    event = {"op": "shown", "user": "u1", "shelf": "home", "variant": "ours", "items": ["i1"]}
    live.send(event)
    once = live.counted()
    changed = {"home": {"variants": {"present": {"external": True}, "ours": {"method": "later"}}}}
    with reader(live.store, live.log, shelves=SHELVES | changed) as later:
        assert once and not later.counted()
        later.send(event | {"user": "u2"})
        assert later.counted() == once
        start = time.time()
        wait_until(lambda: time.time() > start + 0.01, "the clock")
        later.send(event | {"user": "u3"})
        assert later.counted() != once
        rebuild(live.log, start + 0.005)
        wait_until(lambda: later.counted() == once, "the rebuild")
    assert live.counted() == once


def test_the_command_and_the_metrics_give_the_report(live, cli):
    for number in range(400):
        variant, user = ("present", "ours")[number % 2], f"v{number}"
        shown = {"op": "shown", "user": user, "shelf": "home", "variant": variant, "items": ["i1"]}
        bought = [{"user": user, "item": "i1", "type": "purchase"}]
        live.log.append([(user, orjson.dumps([shown, *bought * (number % 10 in (0, 1, 3, 5))]))])
    words = "u1", "--shelf", "mail", "--variant", "a", "--items", "i1", "i2", "--url", live.url
    live.after = cli("shown", *words).out.strip()
    report = live.get("/v1/report", shelf="home")
    printed = cli("report", "home", "--url", live.url).out
    assert printed.startswith("ours is better than present") and "+200.0%" in printed
    assert cli("report", "home", "--json", "--url", live.url).json["variants"] == report["variants"]
    assert "mail" in cli("report", "--url", live.url).out
    assert "those known are home, cart" in cli("report", "none", "--url", live.url, code=1).err
    assert "shelf is missing" in live.get("/v1/report", 400)["error"]
    text = live.http.get("/metrics").text
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    low = report["variants"]["ours"]["types"]["purchase"]["lift_interval"][0]
    for line in (
        'users{shelf="home",variant="ours"} 200.0',
        'verdict{shelf="home",variant="ours"} 1.0',
        f'type_lift_low{{shelf="home",type="purchase",variant="ours"}} {low}',
    ):
        assert f"\nfreshrec_experiment_{line}" in text
    with reader(live.store, live.log, read_key="sixteen-characters") as keyed:
        assert "freshrec_experiment" not in keyed.http.get("/metrics").text
        key = {"Authorization": "Bearer sixteen-characters"}
        assert "freshrec_experiment" in keyed.http.get("/metrics", headers=key).text


def test_with_kills_the_report_equals_a_count_of_the_log(
    service, kafka, topic, redis_url, redis_server
):
    """Users who are merged share a key, as the order of their events matters."""
    groups = {key: reference.log(seed, 2500, prefix=key) for seed, key in enumerate("abcdef")}
    turns = sorted((n, key, each) for key in groups for n, each in enumerate(groups[key]))
    sent = [(key, orjson.dumps(each)) for _, key, each in turns]
    flags = ["--kafka", kafka, "--topic", topic, "--redis", redis_url, "--name", topic]
    flags += ["--group-timeout", 2, "--snapshot-period", 0.3, "--data", Path.cwd()]
    with (
        closing(KafkaLog(KafkaSettings(kafka=kafka, topic=topic, partitions=3))) as log,
        closing(open_store(RedisSettings(redis=redis_url, name=topic))) as store,
        reader(store, log) as site,
    ):
        log.create()
        worker = service("worker", *flags, "--shelves", json.dumps(SHELVES))
        for start in 0, 5000:
            before = set(Path(topic).glob("*.snapshot"))
            log.append(sent[start : start + 3000])
            wait_until(lambda b=before: set(Path(topic).glob("*.snapshot")) - b, "a snapshot", 300)
            log.append(sent[start + 3000 : start + 5000])
            worker.kill()
            worker.start()
        redis_server.kill()
        redis_server.start()
        log.append(sent[10_000:])
        after = encode_position(log.fetch_ends())

        def caught_up():
            reply = site.http.get("/v1/report", params={"shelf": "home", "after": after})
            return reply.json().get("caught_up")

        wait_until(caught_up, "every event", 300)
        assert site.counted() == reference.count(chain(*groups.values()))
        worker.kill()
