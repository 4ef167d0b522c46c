"""Headless Chromium and one `freshrec up`, which the console's tests share."""

import json
import os
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from deploy.local import program
from freshrec.log.sqlite import SqliteLog
from tests.console.pages import MARKUP, server
from tests.ops.deployed import KEYS, demo_messages, wait_until_ready

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SHELVES = {
    "home": {
        "variants": {
            "present": {"external": True},
            "ours": {},
            "classics": {"filter": "year < 1980"},
        }
    },
    "accessories": {"method": "together"},
    "mail": {"variants": {"usual": {"external": True}, "good": {}, "bad": {"method": "new"}}},
}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    chromium = program("chromium")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        for name in os.environ:
            if name.startswith("FRESHREC_"):  # or the servers would take it
                patch.delenv(name)
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    """The demo's films behind both keys, with one message set aside."""
    folder = tmp_path_factory.mktemp("site")
    with closing(SqliteLog(folder / "data")) as log:
        log.create()
        log.append([*demo_messages(200, 8000), ("u1", MARKUP.encode())])
    variables = {"FRESHREC_JUDGE_EVERY": 10, "FRESHREC_SHELVES": json.dumps(SHELVES)}
    with server(folder, KEYS | variables, "up") as process:
        wait_until_ready(process)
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
