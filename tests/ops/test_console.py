"""The console in headless Chromium, against `freshrec up`."""

import re
import sys
from contextlib import closing, contextmanager
from itertools import count
from urllib.parse import parse_qsl, urlencode

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from deploy.local import HttpProcess, free_port, program
from deploy.local.process import wait_until
from freshrec.log.sqlite import SqliteLog
from tests.ops.deployed import KEYS, bearer, demo_messages, wait_until_ready, with_variables

READ_KEY, WRITE_KEY = KEYS["FRESHREC_READ_KEY"], KEYS["FRESHREC_WRITE_KEY"]
ODD_IDS = ["a:b", "5 1/4", "{x}", "*", "日本", "<b>", "=1+1", "a&b#c%20"]
MARKUP = "<img src=x><b>bold</b>&amp;"
MARKS = count()
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@contextmanager
def up(folder, variables):
    port = free_port()
    command = [sys.executable, "-m", "freshrec", "up", "--data", folder / "data", "--port", port]
    command += ["--after-timeout", 10]  # the page gives up on a request after 15 s
    with HttpProcess(folder, with_variables(variables, command), port) as process:
        wait_until_ready(process)
        process.url = f"http://{process.address}/"
        yield process


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """The demo's films behind both keys, with one message set aside."""
    folder = tmp_path_factory.mktemp("site")
    with closing(SqliteLog(folder / "data")) as log:
        log.create()
        log.append([*demo_messages(200, 8000), ("u1", MARKUP.encode())])
    with (
        up(folder, KEYS) as process,
        httpx.Client(base_url=process.url, headers=bearer("WRITE"), timeout=60) as process.http,
    ):
        yield process


@pytest.fixture
def page(browser):
    """No test may raise in the page, break its content policy or ask another host."""
    faults = []
    with closing(browser.new_page(reduced_motion="reduce")) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: "//127.0.0.1:" in asked.url or faults.append(asked.url))
        yield page
    assert not faults


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Use key").click()


def visit(page, site, key=WRITE_KEY, **place):
    page.goto(f"{site.url}#{urlencode(place)}")
    enter_key(page, key)
    expect(page.locator("#trending li").first).to_be_visible()


def submit(page, label, value):
    page.get_by_label(label, exact=True).fill(value)
    page.keyboard.press("Enter")


def rate(page, item, rating):
    page.get_by_label("Item to rate").fill(item)
    submit(page, "Rating", rating)


def items_in(page, panel):
    links = page.locator(f"#{panel} .main > a")
    expect(links.first).to_be_visible()
    return links.evaluate_all("links => links.map(link => link.dataset.item)")


def served(site, path, field="items", **query):
    return [entry["item"] for entry in site.http.get(f"v1/{path}", params=query).json()[field]]


def settle(site):
    """Wait until every list and the heartbeat reflect every event so far. Gives the heartbeat.

    A heartbeat may be a second old. One that counts a new hidden item is from after all of them.
    """
    mark = {"op": "item", "item": f"mark {next(MARKS)}", "hidden": True}
    after = {"after": site.http.post("v1/events", json=mark).raise_for_status().json()["position"]}
    wait_until(lambda: site.http.get("v1/trending", params=after).json()["caught_up"], "the mark")

    def current():
        status = site.http.get("v1/status").json()
        return [w for w in status["workers"] if w["settled"] and w["items"] == status["items"]]

    (worker,) = wait_until(current, "the worker to settle")
    return worker


def test_rating_an_item_changes_the_list(page, site):
    visit(page, site)
    submit(page, "User id", "u7")
    before = items_in(page, "list")
    assert len(before) == 10
    rate(page, before[0], "5")
    expect(page.locator("#notice")).to_contain_text(re.compile(r"Rated The .* 5\. \d+ new item"))
    after = items_in(page, "list")
    assert before[0] not in after
    assert items_in(page, "history")[0] == before[0]
    expect(page.locator("#history li").first).to_contain_text("rated 5")
    assert page.locator("#list .pill", has_text="new").count() == len(set(after) - set(before))
    assert served(site, "export", "history", user="u7")[0] == before[0]


def test_a_double_click_dislikes_one_item_and_undo_takes_it_back(page, site):
    history = served(site, "export", "history", user="u8")
    visit(page, site, user="u8")
    first = items_in(page, "list")[0]
    page.get_by_role("button", name="Dislike").first.dblclick(delay=200)
    undo = page.get_by_role("button", name="Undo")
    expect(undo).to_be_visible()
    assert served(site, "export", "history", user="u8") == [first, *history]
    undo.click()
    expect(page.locator("#notice")).to_contain_text(re.compile("Took back.*list"))
    assert served(site, "export", "history", user="u8") == history


def test_an_item_shows_its_reasons_and_leads_to_similar_items(page, site):
    settle(site)  # or a refresh could come between the page's answer and ours
    visit(page, site, user="u9")
    expect(page.locator("#list .because").first).to_contain_text("Because of The ")
    row = page.locator("#list .rows > li").first
    row.locator("summary").click()
    parts = [float(part) for part in row.locator("dd").all_inner_texts()]
    assert sum(parts) == pytest.approx(float(row.locator(".value").inner_text()), abs=0.05)
    item = items_in(page, "list")[0]
    row.locator("a").first.click()
    assert items_in(page, "similar") == served(site, "similar", item=item)

    for method in page.get_by_label("Method", exact=True).locator("option").all_inner_texts()[1:]:
        page.get_by_label("Method", exact=True).select_option(method)
        first = served(site, "recommendations", user="u9", method=method)[0]
        expect(page.locator("#list .main > a").first).to_have_attribute("data-item", first)


def test_the_charts_show_what_the_worker_reports(page, site):
    site.http.post("v1/events", json={"user": "u10", "item": "i1"}).raise_for_status()
    worker = settle(site)
    visit(page, site)
    expect(page.locator("#state")).to_have_text("Healthy")
    for chart, lines in ("throughput", 1), ("freshness", 1), ("scoreboard", 6):
        expect(page.locator(f"#{chart} .line")).to_have_count(lines)
    expect(page.locator("#scoreboard strong")).to_have_text(f"{worker['hit_rate']['blend']:.1%}")
    site.http.post("v1/events", json={"user": "u10", "item": "i2"}).raise_for_status()
    expect(page.locator("#totals")).to_contain_text(f"{worker['events'] + 1:,} events")


def test_odd_ids_round_trip(page, site):
    visit(page, site)
    for odd in ODD_IDS:
        submit(page, "User id", odd)
        expect(page.locator("#history")).to_have_text("Nothing yet.")
        rate(page, odd, "4")
        page.locator("#history").get_by_role("link", name=odd, exact=True).click()
        expect(page.locator("#similar strong")).to_have_text(odd)
        assert served(site, "export", "history", user=odd) == [odd]
        place = dict(parse_qsl(page.url.partition("#")[2]))
        assert place["user"] == place["item"] == odd
    page.reload()
    assert items_in(page, "history") == [odd]
    expect(page.get_by_label("Item id")).to_have_value(odd)


def test_markup_shows_as_text_and_long_text_fits_a_phone(page, site):
    long, users = "W" * 500, [MARKUP, f"{MARKUP} too", "W" * 500]
    events = [{"op": "item", "item": MARKUP, "title": f"<i>{long}</i>"}]
    events += [{"user": user, "item": item} for user in users for item in (MARKUP, long)]
    events += [{"user": f"fan {n}", "item": f"{MARKUP} hit"} for n in range(100)]
    site.http.post("v1/events", json=events).raise_for_status()
    settle(site)
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, site, user=MARKUP, item=long)
    for panel in "history", "similar":
        expect(page.locator(f"#{panel}")).to_contain_text(f"<i>{long}</i> {MARKUP}")
    expect(page.locator("#neighbours")).to_contain_text(f"{MARKUP} too")
    expect(page.locator("#trending")).to_contain_text(f"{MARKUP} hit")
    expect(page.locator("#rejections code")).to_have_text(MARKUP)
    assert page.locator("main :is(img, b, i)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_page_follows_the_keys(page, site):
    page.goto(f"{site.url}#user=u11")
    expect(page.locator("#state")).to_have_text("Locked")
    enter_key(page, "not-the-right-key")
    expect(page.get_by_text("That key is wrong.")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()

    enter_key(page, READ_KEY)
    expect(page.locator("#list .because").first).to_contain_text("Because of The ")
    for panel in "history", "rejections":
        expect(page.locator(f"#{panel}")).to_contain_text("needs the write key")
    for name in "Like", "Rate":
        expect(page.get_by_role("button", name=name).first).to_be_disabled()

    page.get_by_role("button", name="API key").click()
    enter_key(page, WRITE_KEY)
    assert items_in(page, "history")
    expect(page.locator("#rejections")).to_contain_text("bad_json")
    assert WRITE_KEY not in page.url + page.content() + str(page.context.storage_state())

    page.get_by_role("button", name="API key").click()
    page.get_by_role("button", name="Forget key").click()
    expect(page.locator("#state")).to_have_text("Locked")
    expect(page.locator("#history li")).to_have_count(0)


def test_an_empty_site_without_keys_takes_its_first_rating_and_reports_an_outage(page, tmp_path):
    with up(tmp_path, {"FRESHREC_RATING_SCALE": "1,5"}) as site:
        page.goto(site.url)
        expect(page.locator("#trending")).to_contain_text("Nothing yet")
        expect(page.locator("#rejections")).to_contain_text("No message has been rejected")
        expect(page.locator("#scoreboard")).to_contain_text("No event has been judged")
        assert not re.search("NaN|undefined|null|Infinity|∞", page.locator("body").inner_text())
        submit(page, "User id", "first")
        rate(page, "i1", "9")
        expect(page.locator("#notice")).to_contain_text(re.compile("rating.* 1 to 5", re.I))
        rate(page, "i1", "4.5")
        assert items_in(page, "history") == items_in(page, "trending") == ["i1"]
    expect(page.locator("#problems")).to_contain_text("The reader does not answer")
    assert not re.search("NaN|undefined|null|Infinity|∞", page.locator("body").inner_text())
