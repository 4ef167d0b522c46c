"""`freshrec up` as a real process, and the commands that talk to it."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from deploy.local.process import wait_until
from freshrec.cli.client import Client, UnavailableError

READ_KEY, WRITE_KEY = "r" * 16, "w" * 16
ODD_ID, ODD_TITLE = "-[bold]{x} 日本?", "[red]\x1b[2J:smile:\n"


@pytest.fixture(scope="module")
def demo_process(service):
    return service(
        "up", "--demo", "--data", "real", "--read-key", READ_KEY, "--write-key", WRITE_KEY
    )


@pytest.fixture
def demo(demo_process, ready, monkeypatch):
    monkeypatch.setenv("FRESHREC_URL", demo_process.url)
    monkeypatch.setenv("FRESHREC_WRITE_KEY", WRITE_KEY)
    ready(demo_process)
    return demo_process


@pytest.fixture
def tell(cli, demo):
    """Send an event, and give the option that waits for it."""
    return lambda *words: f"--after={cli(*words).out.strip()}"


def test_the_demo_is_labelled_live_and_apart_from_real_data(demo, ready):
    wait_until(lambda: "Ctrl-C" in demo.output, "the welcome")
    assert "synthetic" in demo.output
    assert f"console is at {demo.url}/" in demo.output
    assert READ_KEY not in demo.output
    shown = json.loads(re.search(r'\{"items".*?\n\].*', demo.output, re.S)[0].split("\n\n")[0])
    again = Client(re.search("'(http://[^/]*)", demo.output)[1], READ_KEY)
    assert len(again.get(re.search("(/v1/.*)'", demo.output)[1])["items"]) == 5
    assert [bool(entry["title"]) for entry in shown["items"]] == [True] * 5
    assert [path.name for path in (demo.folder / "real").iterdir()] == ["synthetic-demo"]
    before = ready(demo)["events"]
    wait_until(lambda: ready(demo)["events"] > before, "live events")


def test_the_demo_counts_its_users_reactions_to_both_variants(demo):
    def clicked():
        report = Client(demo.url, READ_KEY).get("/v1/report", shelf="synthetic-demo")
        clicks = [each["types"].get("click", {}) for each in report["variants"].values()]
        return all(each.get("on_shown") for each in clicks) and clicks

    assert len(wait_until(clicked, "clicks in each variant")) == 2
    assert f"{demo.url}/#experiment=synthetic-demo" in demo.output


def test_lists_take_their_filters(cli, demo):
    genre = {f"i{n}" for n in range(1, 640, 8)}
    first = cli("recommend", "u40", "--tag", "crime", "-k", 4, "--json")
    assert len(set(first.items) & genre) == 4
    following = cli("recommend", "u40", "--json", f"--cursor={first.json['next']}", "--tag=crime")
    assert not set(first.items) & set(following.items)
    assert (
        first.items[0]
        not in cli("trending", "--json", "-k", 999, "--exclude", first.items[0]).items
    )
    assert cli("recommend", "--recent", "i1", "--recent", "i9", "--json").items[0] in genre
    assert cli("similar", "i1", "--json").items[0] in genre
    assert cli("recommend", "u40", "--method", "item_cf", "--json").json["source"] == "item_cf"
    assert sorted(cli("rank", "u40", "i1", "i2", "--json").items) == ["i1", "i2"]
    assert "because of" in cli("recommend", "u40", "--explain").out
    assert re.search(r"1  u\d+", cli("similar-users", "u40", "-k", 3).out)
    assert 0.5 <= float(cli("predict", "u40", "i1").out) <= 5
    assert "limit of 1000" in cli("trending", "-k", 1001, code=1).err


def test_a_users_life_from_first_visit_to_erasure(cli, tell):
    def history(user, after):
        return {each["item"]: each for each in cli("export", user, after).json["history"]}

    tell("send", "visitor", "i1", "--type", "cart")
    assert history("visitor", tell("send", "visitor", "i2", "--rating", 4.5))["i2"]["rating"] == 4.5
    assert history("account", tell("merge", "visitor", "account")).keys() == {"i1", "i2"}
    assert history("account", tell("unrate", "account", "i2")).keys() == {"i1"}
    assert history("account", tell("forget", "account")) == {}


def test_a_hidden_item_leaves_and_returns(cli, tell):
    everything = "trending", "--json", "-k", 1000, "--tag", "nature"
    assert "i7" not in cli(*everything, tell("item", "i7", "--hidden")).items
    assert "i7" in cli(*everything, tell("item", "i7", "--no-hidden")).items


def test_markup_and_control_codes_are_shown_as_text(cli, tell):
    after = tell("item", "--title", ODD_TITLE, "--tag", "odd", "--", ODD_ID)
    printed = cli("rank", after, "--", "u40", ODD_ID).out
    assert ODD_ID in printed
    assert r"[red]\x1b[2J:smile:\n" in printed
    assert cli("rank", "--json", "--", "u40", ODD_ID).json["items"][0]["title"] == ODD_TITLE


def test_an_import_needs_the_write_key(cli, demo, monkeypatch):
    Path("a.csv").write_text("user,item\nkeyed,i1\n")
    monkeypatch.delenv("FRESHREC_WRITE_KEY")
    assert "write key" in cli("import", "a.csv", "--read-key", READ_KEY, code=1).err
    assert "Sent 1 rows" in cli("import", "a.csv", "--write-key", WRITE_KEY).out


def test_a_retrain_shows_in_the_status(cli, demo, ready):
    cli("retrain")
    wait_until(lambda: ready(demo)["last_retrain"], "the retrain", 300)
    assert re.search("retrain .* ago: the (new|live) model", cli("status", "--wait", 60).out)
    demo.stop()
    assert "no answer from" in cli("status", code=1).out


def test_a_file_counts_once_and_a_kill_loses_nothing(cli, service, ready, ratings_file):
    up = service("up", ratings_file(2000))
    assert ready(up)["events"] == 2000
    acknowledged = []

    def send_until_killed():
        with pytest.raises(UnavailableError):
            for n in count():
                Client(up.url, None).post("/v1/events", b'{"user": "late", "item": %d}' % n)
                acknowledged.append(str(n))

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_until_killed)
        wait_until(lambda: len(acknowledged) >= 50 or sending.done(), "acknowledgements")
        up.kill()
        sending.result()
    events = ready(up.start())["events"]  # which loads the file a second time
    kept = {each["item"] for each in cli("export", "late", "--url", up.url).json["history"]}
    assert kept >= set(acknowledged)
    assert events == 2000 + len(kept)


def test_an_interrupted_import_counts_once(cli, service, ready, ratings_file, monkeypatch):
    up, path, post = service("up"), ratings_file(12_000), Client.post

    def interrupted(*arguments):
        post(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Client, "post", interrupted)
        assert "Run the same command again" in cli("import", path, "--url", up.url, code=130).out
    wait_until(lambda: ready(up)["events"] == 10_000, "the first part")
    cli("import", path, "--url", up.url)
    cli("send", "last", "i1", "--url", up.url)
    wait_until(lambda: cli("export", "last", "--url", up.url).json["known"], "the last event")
    wait_until(lambda: ready(up)["events"] == 12_001, "each row, once")


def test_a_rebuild_leaves_out_a_range(cli, service, ready):
    up = service("up")
    cli("send", "u1", "right", "--url", up.url)
    start = time.time()
    after = cli("send", "u1", "wrong", "--url", up.url).out.strip()
    ready(up)
    assert len(cli("export", "u1", "--after", after, "--url", up.url).json["history"]) == 2
    rebuild = "rebuild", "--from", start, "--data", up.folder / "freshrec-data"
    assert "Another process" in cli(*rebuild, code=1).err
    up.send(signal.SIGINT)
    wait_until(lambda: not up.running, "a clean stop")
    assert "Traceback" not in up.output
    cli(*rebuild)
    assert ready(up.start())["events"] == 1
    history = cli("export", "u1", "--url", up.url).json["history"]
    assert [each["item"] for each in history] == ["right"]
