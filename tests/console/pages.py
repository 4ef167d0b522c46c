"""What a user does in the console, and what the server holds meanwhile."""

import re
import sys
from contextlib import contextmanager
from itertools import count
from urllib.parse import urlencode

import httpx
from playwright.sync_api import expect

from deploy.local import HttpProcess, free_port
from deploy.local.process import wait_until
from tests.ops.deployed import KEYS, bearer, with_variables

READ_KEY, WRITE_KEY = KEYS["FRESHREC_READ_KEY"], KEYS["FRESHREC_WRITE_KEY"]
MARKUP = "<img src=x><b>bold</b>&amp;"
PHONE = {"width": 340, "height": 700}
_MARKS = count()


def freshrec(folder, variables, port, *words):
    command = [sys.executable, "-m", "freshrec", *words]
    return HttpProcess(folder, with_variables(variables, command), port)


@contextmanager
def server(folder, variables, *words):
    """`freshrec up` or `freshrec reader`, with a `url` and an `http` client."""
    port = free_port()
    variables = variables | {"FRESHREC_PORT": port, "FRESHREC_DATA": folder / "data"}
    variables["FRESHREC_AFTER_TIMEOUT"] = 10  # the page gives up on a request after 15 s
    with freshrec(folder, variables, port, *words) as process:
        process.url = f"http://{process.address}/"
        with httpx.Client(
            base_url=process.url, headers=bearer("WRITE"), timeout=60
        ) as process.http:
            yield process


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Use key").click()


def visit(page, site, **place):
    page.add_init_script(f"sessionStorage.setItem('freshrec-key', '{WRITE_KEY}')")
    page.goto(f"{site.url}#{urlencode(place)}")
    expect(page.locator("#trending li").first).to_be_visible()


def submit(page, label, value):
    page.get_by_label(label, exact=True).fill(value)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def rate(page, item, rating):
    page.get_by_label("Item to rate").fill(item)
    submit(page, "Rating", rating)


def shows(page, panel, pattern):
    expect(page.locator(f"#{panel}")).to_contain_text(re.compile(pattern, re.DOTALL))


def items_in(page, panel):
    links = page.locator(f"#{panel} .main > a")
    expect(links.first).to_be_visible()
    return links.evaluate_all("links => links.map(link => link.dataset.item)")


def has_no_broken_value(page):
    return not re.search("NaN|undefined|null|Infinity|∞", page.locator("body").inner_text())


@contextmanager
def held_back(page, path):
    """The page's requests for `path` wait until the block ends."""
    routes, holding = [], True
    page.route(
        f"**/v1/{path}*", lambda route: routes.append(route) if holding else route.fallback()
    )
    yield
    holding = False
    for route in routes:
        route.fallback()


def rewrite(page, pattern, change):
    """The page gets the server's answers after `change(answer)`."""

    def handle(route):
        answer = route.fetch().json()
        change(answer)
        route.fulfill(json=answer)

    page.route(pattern, handle)


def served(site, path, field="items", **query):
    return [entry["item"] for entry in site.http.get(f"v1/{path}", params=query).json()[field]]


def history(site, user):
    """Each item's rating or weight, with everything in the log learned."""
    query = {"user": user, "after": site.http.get("v1/position").json()["position"]}
    entries = site.http.get("v1/export", params=query).json()["history"]
    return {entry["item"]: entry.get("rating", entry.get("weight")) for entry in entries}


def send(site, *events):
    """Wait until they are published."""
    after = {
        "after": site.http.post("v1/events", json=events).raise_for_status().json()["position"]
    }
    wait_until(lambda: site.http.get("v1/trending", params=after).json()["caught_up"], "the events")


def settle(site):
    """Wait until every list and the heartbeat reflect every event so far. Gives the heartbeat.

    A heartbeat may be a second old. One that counts a new hidden item is from after all of them.
    """
    send(site, {"op": "item", "item": f"mark {next(_MARKS)}", "hidden": True})

    def current():
        status = site.http.get("v1/status").json()
        return [w for w in status["workers"] if w["settled"] and w["items"] == status["items"]]

    (worker,) = wait_until(current, "the worker to settle")
    return worker
