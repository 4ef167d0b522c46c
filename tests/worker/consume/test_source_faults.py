"""A registry that fails or lacks a schema, and a source whose messages are rejected."""

import json
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import ValidationError

from deploy.local import free_port
from freshrec.cli.status import problems_of
from freshrec.settings.worker import WorkerSettings
from freshrec.worker.errors import WorkerError

FIELDS = [{"name": name, "type": "string"} for name in ("user", "item")]
SCHEMA = json.dumps({"type": "record", "name": "Click", "fields": FIELDS})
LOGIN = b64encode(b"key:hunter2").decode()
SOURCES = {"clicks": "@"}


class StandIn(HTTPServer):
    """Answers GET /schemas/ids/N as a registry does, or else with `failure`."""

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), Handler)
        self.schemas, self.failure, self.requests = {1: SCHEMA}, None, 0
        self.settings = {
            "sources": SOURCES,
            "schema_registry": f"http://127.0.0.1:{self.server_port}",
            "schema_registry_username": "key",
            "schema_registry_password": "hunter2",
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        assert self.headers["Authorization"] == f"Basic {LOGIN}"
        schema = self.server.schemas.get(int(self.path.partition("?")[0].rpartition("/")[2]))
        found = (200, {"schema": schema}) if schema else (404, {"error_code": 40403})
        status, body = self.server.failure or found
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def click(user, schema_id=1):
    return b"\0" + schema_id.to_bytes(4) + bytes([2 * len(user)]) + user.encode() + b"\2i"


def problems(worker):
    status = {
        "starting": False,
        "missing_shards": [],
        "workers": [{"id": "w", **vars(worker.health)}],
    }
    return " ".join(problems_of(status))


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ((None, None), "does not answer"),
        ((503, {"error_code": 50003}), "status 503"),
        ((401, {"error_code": 40101, "message": f"hunter2 {LOGIN}"}), "schema_registry_password"),
        ((404, {"error_code": 404}), "Check schema_registry."),
        ((200, {"page": f"hunter2 {LOGIN}"}), "does not answer as a registry"),
    ],
    ids=["hangs up", "503", "401", "wrong path", "no registry"],
)
def test_an_outage_is_waited_out_and_loses_nothing(site, registry, caplog, failure, advice):
    caplog.set_level("DEBUG", "freshrec")
    site.broker.put(click("first"), 0, "clicks")
    worker = site.start(**registry.settings)
    site.settle()
    registry.failure, registry.schemas[2] = failure, SCHEMA
    for number in range(300):
        site.broker.put(click(f"u{number}", 1 + (number >= 100)), 0, "clicks")
    site.until(lambda: worker.health.status == "log_outage")
    site.send({"user": "own", "item": "i"})
    site.until(lambda: site.history_length("own") and worker.health.events == 102)
    assert advice in problems(worker) and registry.requests < 20
    for secret in "hunter2", LOGIN:
        assert secret not in caplog.text and not site.keys_with(secret)

    site.stop(worker)
    worker = site.start(**registry.settings)
    site.until(lambda: worker.health.status == "log_outage")
    registry.failure = None
    site.settle()
    assert (worker.health.events, worker.health.rejections, problems(worker)) == (302, {}, "")


def test_an_unknown_id_is_rejected_unless_the_registry_soon_has_it(site, registry):
    site.broker.put(click("known"), 0, "clicks")
    worker = site.start(**registry.settings)
    site.settle()
    site.broker.put(click("late", 2), 0, "clicks")
    site.until(lambda: registry.requests == 3)
    registry.schemas |= {2: SCHEMA, 4: "{"}
    for message in click("alice", 3), click("unusable", 4), click("after"):
        site.broker.put(message, 0, "clicks")
    site.until(lambda: worker.health.events == 3)
    site.settle()
    assert worker.health.rejections == {"unknown_schema": 2} and not site.keys_with("alice")

    registry.schemas[3] = SCHEMA
    site.run(11)
    site.broker.put(click("bob", 3), 0, "clicks")
    site.until(lambda: worker.health.events == 4)


def test_a_rejected_event_is_set_aside_as_json_that_erasure_can_search(site, registry):
    site.broker.put(click("alice")[:-2] + b"\0", 0, "clicks")
    site.start(**registry.settings)
    site.settle()
    assert [each["message"] for each in site.rejections()] == ['{"user":"alice","item":""}']
    site.send({"op": "forget", "user": "alice"})
    site.until(lambda: not site.keys_with("alice"))


@pytest.mark.parametrize(
    ("message", "name"), [(click("u"), "Avro"), (b"\0\0\0\0\1\0\n\1u", "Protobuf")]
)
def test_without_the_setting_the_status_names_the_format_and_the_way_on(site, message, name):
    for _ in range(10):
        site.broker.put(message, 0, "clicks")
    worker = site.start(sources=SOURCES)
    site.settle()
    for text in problems(worker), site.rejections()[0]["detail"]:
        assert f"looks like {name}" in text
        assert "freshrec[registry]" in text and "schema_registry" in text


def test_without_the_extra_the_worker_stops_and_names_it(site, registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry", None)
    monkeypatch.delitem(sys.modules, "freshrec.worker.consume.registry.client", raising=False)
    site.start(**registry.settings)
    with pytest.raises(WorkerError, match=r"freshrec\[registry\]"):
        site.run(1)


@pytest.mark.parametrize("url", ["https://key:hunter2@host", "host:8081", "http://a,http://b"])
def test_the_address_is_one_url_without_a_login(url):
    with pytest.raises(ValidationError, match="one URL") as raised:
        WorkerSettings(schema_registry=url)
    assert "hunter2" not in str(raised.value)


def test_a_source_that_is_nearly_all_rejected_is_unhealthy_until_it_recovers(site):
    def send(good=0, bad=0, other=0):
        messages = [{"user": "u", "sku": "i"}] * good + [{"user": "secret"}] * bad + [{}] * other
        for message in site.rng.sample(messages, len(messages)):
            site.broker.put(message, 0, "clicks")
        site.send(*[{"user": "own", "item": "i"}] * 200)
        site.until(
            lambda: worker.worker.loop and worker.worker.loop.state.position == site.broker.ends
        )
        site.settle()
        return problems(worker)

    worker = site.start(sources={"clicks": "[@][?user].{user: user, item: sku}"})
    assert not send(bad=3, other=500)
    assert not send(good=50, bad=50)
    problem = send(good=3, bad=97, other=2000)
    assert "97 of the last 100 messages of the source clicks" in problem
    assert "missing_field" in problem and "secret" not in problem
    counts = {"accepted": 53, "rejected": 150, "passed_over": 2500, "failing": True}
    assert worker.health.source_topics == {"clicks": counts}
    samples = {each.name: each.samples for each in worker.metrics.collect()}
    assert [each.value for each in samples["freshrec_worker_source_messages"]] == [53, 150, 2500]
    assert not send(good=20)
