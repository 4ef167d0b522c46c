import json
import logging
import os
import sys
from typing import NamedTuple

import pytest

from deploy.local import HttpProcess, free_port
from freshrec import synthetic
from freshrec.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def items(self):
        return [entry["item"] for entry in self.json["items"]]


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith("FRESHREC_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process. It must exit with `code`, unless that is None."""

    def run(*words, code=0):
        try:
            result = Result(main(list(map(str, words))), *capsys.readouterr())
        except SystemExit as helped:
            result = Result(helped.code, *capsys.readouterr())
        assert code in (None, result.code), result
        return result

    root, handlers = logging.getLogger(), logging.getLogger().handlers[:]
    yield run
    root.handlers = handlers
    logging.captureWarnings(False)
    for name in "freshrec", "freshrec.reader", "kafka":
        logging.getLogger(name).setLevel(logging.NOTSET)


class Service(HttpProcess):
    """`freshrec up`, `worker` or `reader` as a process of its own."""

    def __init__(self, folder, command, *words):
        port, flag = free_port(), "--metrics-port" if command == "worker" else "--port"
        temporary = f"TMPDIR={folder}"  # a kill leaves temporary files
        python = "env", temporary, "FRESHREC_AFTER_TIMEOUT=30", sys.executable
        super().__init__(folder, [*python, "-m", "freshrec", command, *words, flag, port], port)
        self.url = f"http://{self.address}"

    @property
    def output(self):
        return self.log_file.read_text()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Start a `Service`. Any that still run are killed after the module."""
    started = []

    def start(command, *words):
        started.append(Service(tmp_path_factory.mktemp(command), command, *words))
        return started[-1].start()

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def ready(cli):
    """Wait for good health, which may take a compilation, and give the only worker's."""

    def wait(service):
        status = cli("status", "--json", "--wait", 300, "--url", service.url, code=None).json
        assert status["healthy"], service.last_words()
        return status["workers"][0]

    return wait


@pytest.fixture(scope="session")
def ratings_file(tmp_path_factory):
    """Write `count` events of the demo's world as CSV."""

    def write(count):
        events = synthetic.DemoWorld(users=120).events(count, 1.7e9, 1.7e9 + 30 * 86_400)
        rows = zip(events.users, events.items, events.ratings, events.times, strict=True)
        text = "".join(f"{user},{item},{rating},{time:.0f}\n" for user, item, rating, time in rows)
        path = tmp_path_factory.mktemp("files") / "ratings.csv"
        path.write_text("userId,movieId,rating,timestamp\n" + text.replace("nan", ""))
        return path

    return write
