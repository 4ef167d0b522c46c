"""Kafka, Redis and Prometheus, with a worker and a reader that start as their images do."""

import json
import math
import re
import subprocess
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import httpx
import pytest

from deploy.local import HttpProcess, Process, Prometheus, Redis, free_port, program
from deploy.local.process import wait_until
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from tests.ops.deployed import (
    KEYS,
    ROOT,
    RULES,
    bearer,
    demo_messages,
    image,
    rules,
    wait_until_ready,
    with_variables,
)

BOARD = json.loads((ROOT / "deploy/grafana/freshrec.json").read_text())
QUERIES = [
    (panel["title"], target["expr"].replace("$__rate_interval", "1m").replace("$namespace", ".*"))
    for panel in BOARD["panels"]
    for target in panel.get("targets", ())
]

JOBS = {"freshrec-worker", "freshrec-reader"}


class Stack(NamedTuple):
    worker: Process
    reader: Process
    prometheus: Prometheus
    log: KafkaLog
    http: httpx.Client
    health_checks: dict[str, list[str]]


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with ExitStack() as running:
        redis = running.enter_context(Redis(folder / "redis"))
        log = running.enter_context(closing(KafkaLog(KafkaSettings(kafka=kafka, topic="watched"))))
        log.create()
        log.append(demo_messages(150, 4000))
        KafkaLog(KafkaSettings(kafka=kafka, topic="watched-source", partitions=1)).create()

        ports = {"worker": free_port(), "reader": free_port()}
        here = {
            "FRESHREC_KAFKA": kafka,
            "FRESHREC_TOPIC": log.topic,
            "FRESHREC_SOURCES": "watched-source=@",
            "FRESHREC_REDIS": redis.url,
            "FRESHREC_DATA": folder / "data",
            "FRESHREC_HOST": "127.0.0.1",
            "FRESHREC_PORT": ports["reader"],
            "FRESHREC_METRICS_HOST": "127.0.0.1",
            "FRESHREC_METRICS_PORT": ports["worker"],
            "FRESHREC_SNAPSHOT_PERIOD": 2,
        }
        services, health_checks = {}, {}
        for name, port in ports.items():
            built, example = image(name), ROOT / "services" / name / "freshrec.toml"
            variables = built.environment | KEYS | here | {"FRESHREC_CONFIG": example}
            command = with_variables(variables, built.command)
            services[name] = HttpProcess(folder / name, command, port)
            health_checks[name] = with_variables(variables, built.health_check)

        # The same rules, but for how long they wait, which their own cases cover.
        impatient = folder / RULES.name
        impatient.write_text(re.sub(r"for: \w+", "for: 1s", RULES.read_text()))
        prometheus = Prometheus(
            folder / "prometheus",
            {f"freshrec-{name}": [service.address] for name, service in services.items()},
            rules=[impatient],
            key=KEYS["FRESHREC_METRICS_KEY"],
        )
        for server in prometheus, *services.values():
            running.enter_context(server)
        for service in services.values():
            wait_until_ready(service)
        url = f"http://{services['reader'].address}"
        client = httpx.Client(base_url=url, headers=bearer("WRITE"), timeout=60)
        http = running.enter_context(client)
        http.post("/v1/events", json={"op": "retrain"}).raise_for_status()
        yield Stack(*services.values(), prometheus, log, http, health_checks)


def firing(stack):
    return {each["metric"]["alertname"] for each in stack.prometheus.query("ALERTS")}


def on_board(stack, title):
    return float(stack.prometheus.query(dict(QUERIES)[title])[0]["value"][1])


def health_check(stack, name):
    return subprocess.run(stack.health_checks[name], capture_output=True).returncode


def test_every_query_of_the_board_gives_numbers(stack):
    visit = [{"user": f"u{n}", "item": f"i{n}", "rating": 4} for n in range(100)]

    def without_numbers():
        return [
            (title, query)
            for title, query in QUERIES
            if not any(math.isfinite(float(s["value"][1])) for s in stack.prometheus.query(query))
        ]

    deadline = time.monotonic() + 300  # the retrain may have to compile
    while (missing := without_numbers()) and time.monotonic() < deadline:
        stack.log.append([("u1", b"not JSON")])
        assert stack.http.post("/v1/events", json={"user": "u1"}).status_code == 422
        stack.http.post("/v1/events", json=visit).raise_for_status()
        for user in "u1", "a stranger":
            stack.http.get("/v1/recommendations", params={"user": user}).raise_for_status()
        time.sleep(1)
    assert not missing


def test_every_metric_that_a_rule_or_the_manual_names_is_scraped(stack):
    def scrape_of_both():
        """A scrape that takes over a second fails, and hides that target until the next."""
        series = stack.prometheus.query('{__name__=~"freshrec_.+"}')
        return {each["metric"].get("job") for each in series} >= JOBS and series

    wait_until(lambda: len(stack.prometheus.query("freshrec_worker_retrain_rmse")), "a retrain")
    series = wait_until(scrape_of_both, "a scrape of both services")
    scraped = {each["metric"]["__name__"] for each in series}
    assert {n for rule in rules() for n in re.findall(r"freshrec_\w+", rule["expr"])} <= scraped

    families = {re.sub("_(bucket|sum|count)$", "", name) for name in scraped}
    manual = (ROOT / "docs/monitoring.md").read_text()
    documented = {
        f"freshrec_{service.lower()}_{name}"
        for service, section in re.findall(r"(?s)## (\w+) metrics\n(.*?)(?=\n## |\Z)", manual)
        for first_column in re.findall(r"(?m)^\|([^|]*)", section)
        for name in re.findall(r"`(\w+)", first_column)
    }
    assert documented == families


@pytest.mark.parametrize("name", ["worker", "reader"])
def test_promtool_passes_the_metrics_and_the_health_check_passes(stack, name):
    url = f"http://{getattr(stack, name).address}/metrics"
    text = stack.http.get(url, headers=bearer("METRICS")).raise_for_status().text
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "a stranger" not in text
    assert health_check(stack, name) == 0


def test_stopping_the_worker_fires_its_alert_and_fails_its_health_check(stack):
    wait_until(lambda: stack.prometheus.query("freshrec_worker_ready == 1"), "a scrape")
    wait_until(lambda: "FreshrecWorkerDown" not in firing(stack), "the start's alert to end")
    wait_until(lambda: on_board(stack, "Workers ready") == 1, "the board to show the worker")
    stack.worker.stop()
    alert = 'ALERTS{alertname="FreshrecWorkerDown", alertstate="firing"}'
    wait_until(lambda: stack.prometheus.query(alert), "the alert")
    assert stack.prometheus.query(alert)[0]["metric"]["instance"] == stack.worker.address
    wait_until(lambda: "FreshrecReaderDown" not in firing(stack), "a good scrape of the reader")
    assert on_board(stack, "Alerts firing") > on_board(stack, "Workers ready") == 0
    assert (health_check(stack, "worker"), health_check(stack, "reader")) == (1, 0)
    assert stack.http.get("/v1/recommendations?user=u1").json()["items"]
