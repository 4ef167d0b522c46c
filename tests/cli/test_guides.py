"""The commands of the guides, run as they stand but for the addresses."""

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from deploy.local import Missing, Process, free_port, program
from deploy.local.process import wait_until
from freshrec.events.mapping import EventMapping
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings

DOCS = Path(__file__).parents[2] / "docs"


class Script(Process):
    def ready(self):
        return True


def blocks(guide):
    return re.findall(r"```(\w+)\n(.*?)```", guide, re.S)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a guide from top to bottom, and give what each of its blocks printed."""
    port = free_port()
    if not shutil.which("curl"):
        raise Missing("curl is not on PATH")
    folders = [Path(each).parent for each in (sys.executable, program("redis-server"))]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    monkeypatch.setenv("FRESHREC_PORT", str(port))
    monkeypatch.setenv("FRESHREC_METRICS_PORT", "0")
    monkeypatch.setenv("FRESHREC_AFTER_TIMEOUT", "30")

    def run(name, addresses=()):
        guide = (DOCS / name).read_text("utf-8")
        steps = [
            f"python - <<'PYTHON'\n{code}PYTHON\n" if kind == "python" else code
            for kind, code in blocks(guide)
            if kind in ("sh", "python")
        ]
        stop = re.search("`(kill .*?)`", guide)[1]
        script = "echo ====\n".join([*steps, f"{stop}; wait %1; touch finished\n"])
        for written, real in (*addresses, ("localhost:8000", f"127.0.0.1:{port}")):
            script = script.replace(written, real)
        with Script(tmp_path, ["bash", "-euc", script], port) as shell:
            wait_until(lambda: not shell.running, "the guide", 600)
        assert Path("finished").exists(), shell.last_words()
        return shell.log_file.read_text().split("====\n")[:-1]

    return run


def lists(printed):
    answers = map(json.loads, printed.splitlines())
    return [[entry["item"] for entry in each["items"]] for each in answers if "items" in each]


def weekly():
    with Path("weekly.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_film_guide(follow):
    started, pages, rated, _ = follow("film-guide.md")
    assert "12 events, 5 users, 6 items" in started
    for_you, comedies, alike = lists(pages)
    assert for_you[0] == "vault" and "harbour" not in for_you
    assert comedies == ["wedding", "picnic"]
    assert alike[0] == "getaway" and "harbour" not in alike
    assert '"year":2019' in pages
    assert 3 < json.loads(pages.splitlines()[-1])["rating"] <= 5
    assert "because of" in rated and "The Vault" not in rated
    assert {row["user"] for row in weekly()} == {"ann", "bo", "cy", "di", "ed", "flo"}
    assert {row["item"] for row in weekly()} == {"vault", "getaway", "wedding"}


def test_the_news_guide(follow):
    _, sent, pages, under = follow("news-guide.md")
    assert json.loads(sent.splitlines()[0])["accepted"] == 13
    front, most_read, latest = lists(pages)
    assert front[0] == "final" and len(front) == 4 and "budget" not in front
    assert most_read[0] == "budget"
    assert len(latest) == 5 and "fair" not in latest + most_read
    for listed in lists(under):
        assert listed[0] == "vote" and not {"tax", "budget"} & set(listed)
    assert json.loads(under.splitlines()[1])["variant"] == "related"


def test_the_guide_to_experiments(follow):
    _, _, learned, _, reported, _ = follow("experiments.md")
    assert json.loads(learned.splitlines()[-1])["shown"]["user"] == "c0"
    assert reported.startswith("ours is better than present")
    report = json.loads(reported.splitlines()[-1])
    assert sum(each["users"] for each in report["variants"].values()) == 800
    assert not report["warnings"]


def test_the_shop_guide(follow, kafka, redis_url):
    servers = ("localhost:9092", kafka), ("redis://localhost:6379", redis_url)
    checked, _, started, stored, python, http, _, _, changed, _ = follow("shop-guide.md", servers)
    assert "12 events" in checked
    assert "user = Customer ID" in checked
    assert "Hit rate" in Path("report.html").read_text("utf-8")
    assert "12 events, 5 users, 7 items" in started
    assert json.loads(stored)["items"][0][0] == "sencha"
    assert re.fullmatch(r"for c5: sencha \w+ \w+\nfor a stranger: \w+ \w+ \w+\n", python)
    category, product, basket, again, offers = lists(http)
    assert set(category) == {"grinder", "beans"}
    assert set(again) == {"grinder", "beans", "filters"}
    assert set(offers) == {"sencha", "cups", "beans"}
    assert product[0] == "beans"
    assert {"cups", "kettle"} <= set(basket)
    for_c5, for_c6, exported = changed.split("source: ")
    assert "Copper kettle" in for_c5
    assert "Stoneware cup" not in for_c5
    assert "Hand grinder" in for_c6  # viewed, and not bought
    assert "House blend" not in for_c6
    assert '"known": false' in exported
    mailed = {(row["item"], float(row["price"])) for row in weekly()}
    assert mailed == {("sencha", 8), ("beans", 9.5), ("filters", 2.5)}
    assert {row["user"] for row in weekly()} == {"c1", "c2", "c4", "c5", "c6"}
    assert list(Path("freshrec-data").rglob("*.snapshot"))


def test_the_shop_guides_mapping_reads_its_order():
    guide = (DOCS / "shop-guide.md").read_text("utf-8")
    Path("a.toml").write_text(dict(blocks(guide))["toml"])
    expression = Given({}, {}, Path("a.toml")).read(WorkerSettings).sources["orders"]
    order = re.search(r'`(\{"number".*?)`', guide)[1].encode()
    event = {"user": "c1", "id": 1008, "type": "purchase", "item": "cups"}
    assert EventMapping(expression).of_json(order) == [event]
