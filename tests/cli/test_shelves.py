"""Shelves and `recommend --all` on a running worker and reader."""

import json
import re
import time
import tomllib
from collections import Counter
from contextlib import closing
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import httpx
import orjson
import pytest

from deploy.local import free_port
from freshrec import Recommender, synthetic
from freshrec.log import encode_position
from freshrec.log.sqlite import SqliteLog
from freshrec.ranking.shelves import Shelves
from freshrec.reader.server import serving
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import MemoryKeyspace, Store
from freshrec.worker import running

MANUAL = (Path(__file__).parents[2] / "docs" / "shelves.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.S))
CONFIG = (
    BLOCKS["toml"]
    + """
[shelves.cheap]
filter = "price < $most"
exclude = ["i1"]
k = 100

[shelves.hot]
half_life = "1h"
variants = { only = { method = "trending" } }

[shelves.page.variants]
alike = {}
personal = { method = "next" }
"""
)
SHELVES = tomllib.loads(CONFIG)["shelves"]
USERS = [f"u{number}" for number in range(30)]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    data, store = tmp_path_factory.mktemp("data"), Store(MemoryKeyspace())
    events = [
        {"op": "item", "item": f"i{n}", "title": f"Item {n}", "tags": ["T"] * (n % 2)}
        | {"attrs": {"price": n, "in_stock": n % 5 > 0, "brand": "Acme" if n % 3 else "Other"}}
        for n in range(60)
    ]
    for n, event in enumerate(events):
        event["attrs"]["countries"] = ["FR", "DE"][: 1 + n % 2]
    made, now = synthetic.skewed(len(USERS), 60, 300), time.time()
    pairs = [*zip(made.users, made.items, strict=True), *product(USERS, ["i0"])]
    events += [
        {"user": user, "item": item, "rating": 4, "ts": now - 90_000 + n}
        for n, (user, item) in enumerate(pairs)
    ]
    settings = ReaderSettings(port=free_port(), shelves=SHELVES, after_timeout=30)
    model = ModelSettings(newcomer_share=0)
    with closing(SqliteLog(data)) as log:
        log.create()
        position = log.append([("", orjson.dumps(event)) for event in events])
        with (
            running(WorkerSettings(data=data), model, log, store, "freshrec") as worker,
            serving(settings, store, log, model) as url,
            httpx.Client(base_url=url, timeout=60, verify=False, trust_env=False) as http,
        ):
            assert worker.wait_for(position, 300)

            def get(path, status=200, **given):
                reply = http.get(path, params=given)
                assert reply.status_code == status, reply.text
                return reply.json()

            assert get("/v1/similar", item="i1", after=encode_position(position))["caught_up"]
            yield SimpleNamespace(get=get, http=http, url=url, data=data)


def ids(answer):
    return [entry["item"] for entry in answer["items"]]


def user_of(shelf, variant):
    shelf = Shelves(SHELVES).named(shelf)
    return next(user for user in USERS if shelf.variant_for(user).name == variant)


def test_each_variant_is_the_request_that_it_names(live):
    home = {"method": "later", "k": 12, "filter": SHELVES["home"]["filter"], "arg.country": "FR"}
    for variant, more in ("ours", {}), ("promoted", {"boost": "2:brand = 'Acme'"}):
        user = user_of("home", variant)
        for asked in {}, {"arg.country": "DE", "k": 3}:
            answer = live.get("/v1/shelves/home", user=user, **asked)
            plain = live.get("/v1/recommendations", user=user, **home | more | asked)
            assert (answer["variant"], answer["items"]) == (variant, plain["items"])
            assert len(answer["items"]) == asked.get("k", 12)
    assert ids(live.get("/v1/shelves/hot")) == ids(live.get("/v1/trending", half_life="1h"))
    for user in user_of("home", "present"), "":
        answer = live.get("/v1/shelves/home", user=user)
        assert (answer["variant"], answer["source"], answer["items"]) == ("present", "external", [])


def test_another_variant_can_be_previewed_and_has_no_event_to_send(live):
    user = user_of("page", "alike")
    answer = live.get("/v1/shelves/page", user=user, variant="personal")
    assert ids(answer) == ids(live.get("/v1/recommendations", user=user, method="next"))
    assert (answer["variant"], answer["shown"]) == ("personal", None)
    assert "has alike, personal" in live.get("/v1/shelves/page", 400, variant="other")["error"]
    assert "has none" in live.get("/v1/shelves/cheap", 400, variant="other")["error"]


def test_one_request_from_an_items_page_serves_variants_of_any_method(live):
    asked = {"item": "i3", "recent": "i4"}
    user = user_of("page", "alike")
    similar = live.get("/v1/similar", user=user, item="i3", exclude="i4")
    assert ids(live.get("/v1/shelves/page", user=user, **asked)) == ids(similar)
    user = user_of("page", "personal")
    personal = live.get("/v1/recommendations", user=user, method="next", recent=["i4", "i3"])
    assert ids(live.get("/v1/shelves/page", user=user, **asked)) == ids(personal)
    assert "needs an item" in live.get("/v1/shelves/accessories", 400)["error"]


def test_a_request_narrows_a_shelf_and_cannot_widen_it(live):
    asked = {"arg.most": 5, "exclude": "i2"}
    answer = live.get("/v1/shelves/cheap", filter="price > 50 or in_stock", **asked)
    assert (sorted(ids(answer)), answer["variant"]) == (["i3", "i4"], None)
    live.get("/v1/shelves/cheap", 400, filter="in_stock) or (in_stock", **asked)
    live.get("/v1/shelves/cheap", 400, filter=["in_stock", "price > 1"], **asked)
    assert "method" in live.get("/v1/shelves/cheap", 400, method="popular", **asked)["error"]
    assert "most" in live.get("/v1/shelves/cheap", 400)["error"]
    assert "home, accessories" in live.get("/v1/shelves/hom", 404)["error"]
    assert 'route="/v1/shelves/{name}"' in live.http.get("/metrics").text


def test_users_are_split_evenly_stably_and_apart_for_each_shelf():
    table = {"variants": {"a": {}, "b": {}}}
    one, other = map(Shelves({"one": table, "other": table}).named, ("one", "other"))
    users = [str(number) for number in range(8000)]
    cells = Counter((one.variant_for(user).name, other.variant_for(user).name) for user in users)
    assert len(cells) == 4 and all(abs(count - 2000) < 160 for count in cells.values())
    # A change of the hash would move users in the middle of every running experiment.
    assert "".join(one.variant_for(user).name for user in users[:16]) == "aababaaabbabbaba"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.methd = 'later'", "shelves.a: a shelf does not take methd; did you mean method?"),
        ("a.method = 'best'", "shelves.a: method must be one of blend"),
        ("a.k = 0", "shelves.a: k must be a whole number"),
        ("a.k = { b = 1 }", "shelves.a: k must be a text"),
        ("a.user = 'u1'", "the caller gives that"),
        ("a.filter = 'price <'", "shelves.a: "),
        ("a.variants.b.boost = 'high'", "shelves.a.variants.b: "),
        ("a.variants.b = { external = true, k = 3 }", "takes no k"),
        ("a.variants.b.external = 'no'", "external must be true or false"),
        ("a.external = true", "external belongs to a variant"),
        ("a.variants = ['b']", "shelves.a.variants: write one a line"),
        ("a = 'later'", "shelves.a: write a table"),
        ("'a/b' = {}", "a name is 1 to 64"),
    ],
)
def test_a_bad_shelf_is_refused_at_the_start(cli, text, message):
    Path("a.toml").write_text(f"[shelves]\n{text}")
    for words in ["up"], ["reader", "--redis", f"127.0.0.1:{free_port()}"]:
        assert message in cli(*words, "--config", "a.toml", "--port", free_port(), code=2).err
    assert not Path("freshrec-data").exists()
    with pytest.raises(ValueError, match=re.escape(message)):
        Recommender(shelves=tomllib.loads(text))


def test_the_command_asks_for_a_shelf(cli, live):
    user, asked = user_of("home", "ours"), ("--url", live.url, "--shelf")
    assert "variant: ours" in cli("recommend", user, *asked, "home").out
    assert "its own list" in cli("recommend", *asked, "home").out
    answer = cli("recommend", user, *asked, "accessories", "--item", "i3", "--json").json
    assert answer["items"] == live.get("/v1/shelves/accessories", user=user, item="i3")["items"]
    assert answer["items"][0].keys() == {"item", "score", "title", "price"}
    assert "unknown shelf 'a b?'" in cli("recommend", *asked, "a b?", code=1).err


def test_all_lists_of_a_live_deployment_are_those_that_it_serves(cli, live):
    Path("a.toml").write_text(CONFIG)
    words = "recommend", "--all", "--out", "a.jsonl", "--config", "a.toml", "--data", live.data
    for more, path, asked in (
        (["--shelf", "home", "--arg", "country=DE"], "/v1/shelves/home", {"arg.country": "DE"}),
        (["--shelf", "page", "--item", "i3"], "/v1/shelves/page", {"item": "i3"}),
        (
            ["--filter", "price < 20", "-k", 3],
            "/v1/recommendations",
            {"filter": "price<20", "k": 3},
        ),
        ([], "/v1/recommendations", {}),
    ):
        assert f"{len(USERS)} users" in cli(*words, *more).out
        lines = list(map(json.loads, Path("a.jsonl").read_text().splitlines()))
        assert sorted(line["user"] for line in lines) == sorted(USERS)
        for line in lines:
            served = live.get(path, user=line["user"], **asked)
            assert line.get("variant") == served.get("variant")
            assert ids(line) == ids(served)
    assert "colour" in cli(*words, "--filter", "colour = 'red'", code=2).err
    assert list(map(json.loads, Path("a.jsonl").read_text().splitlines())) == lines


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--all", "needs --out"),
        ("u1 --out a.csv", "--out belongs to --all"),
        ("u1 --all --out a.csv", "does not take a USER"),
        ("--all --out a.csv --explain", "does not take --explain"),
        ("--all --out a.xlsx", "must end in one of .csv"),
        ("--all --out absent/a.csv", "no folder absent"),
        ("--all --out a.csv --shelf home", "unknown shelf 'home'; the settings have none"),
        ("--all --out a.csv -k 0", "k must be"),
        ("--all --out a.csv", "found no snapshot"),
        ("u1 --shelf home --method later", "a shelf sets its own method"),
        ("u1 --item i1", "--item belongs to --shelf"),
    ],
)
def test_a_wrong_command_says_why(cli, line, message):
    result = cli("recommend", *line.split(), code=None)
    assert result.code and message in result.err


def test_every_call_of_the_manuals_table_is_answered(live):
    calls = re.findall(r"`(/v1/\w+\?.*?)`", MANUAL)
    assert len(calls) > 10
    for call in calls:
        for letter, name in {"U": "u1", "A": "i3", "B": "i4"}.items():
            call = call.replace(f"={letter}", f"={name}")
        answer = live.http.get(call).json()
        assert answer["items"], call
        if method := re.search(r"method=(\w+)", call):
            assert answer["source"] == method[1]


def test_the_manuals_python_runs_and_shelves_are_saved():
    names = {}
    exec(BLOCKS["python"], names)
    names["rec"].save("model")
    assert Recommender.load("model").shelf("home", "cy") == names["rec"].shelf("home", "cy")
    replaced = Recommender.load("model", shelves={"home": {"method": "similar"}})
    variant, answer = replaced.shelf("home", item="heat")
    assert (variant, answer.items) == (None, ["ronin"])
