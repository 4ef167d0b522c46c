"""The page stays open while a deployment starts, restarts and loses its store."""

import re
import shlex
import subprocess
from contextlib import closing

from playwright.sync_api import expect

from deploy.local import free_port, program
from freshrec.cli import main
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from tests.console.pages import (
    freshrec,
    has_no_broken_value,
    history,
    items_in,
    press,
    rate,
    send,
    server,
    shows,
    submit,
)
from tests.ops.deployed import demo_messages, wait_until_ready

WATCH = """() => {
  const seen = (window.seen = new Set());
  new MutationObserver(() => {
    seen.add(document.querySelector("#state").textContent);
    for (const id of ["list", "history", "trending", "similar"])
      if (!document.querySelector(`#${id} li`)) seen.add(`empty ${id}`);
    if (!document.querySelector("#report td")) seen.add("empty report");
  }).observe(document.body, { childList: true, characterData: true, subtree: true });
}"""


def start_a_count(page, site):
    shows(page, "report", "No experiment is running")
    send(site, {"op": "shown", "user": "u2", "shelf": "own", "variant": "a", "items": ["i1"]})
    expect(page.locator("#report [data-label=Users]")).to_have_text(["1"])


def emptied(page):
    """The panels that have been empty at any moment since WATCH."""
    return [each for each in page.evaluate("[...seen]") if each.startswith("empty")]


def test_from_an_empty_site_through_its_first_events_and_a_restart(page, tmp_path, capsys):
    variables = {"FRESHREC_RATING_SCALE": "1,5", "FRESHREC_JUDGE_EVERY": 1}
    with server(tmp_path, variables, "up") as site:
        wait_until_ready(site)
        page.goto(site.url)
        expect(page.get_by_role("heading", name="Nothing has been learned yet")).to_be_visible()
        shows(page, "welcome-file", f"freshrec import .* --url '{site.url[:-1]}'")
        expect(page.locator("#key-button")).to_be_hidden()
        assert has_no_broken_value(page)
        _, *words = shlex.split(page.locator("#welcome-event").inner_text().replace("\\\n", ""))
        subprocess.run([program("curl"), "--fail", "--noproxy", "*", *words], check=True)
        expect(page.locator("#welcome")).to_be_hidden()

        send(site, *({"user": f"u{n // 3 + 2}", "item": f"i{n % 5}"} for n in range(11)))
        shows(page, "judged", "12 of 200 picks judged")
        expect(page.locator("#scoreboard strong")).to_have_text("\u2013")
        main(["status", "--url", site.url])
        assert re.search("hit rate +too early to say: 12 of the 200", capsys.readouterr().out)

        submit(page, "User id", "u2")
        rate(page, "i9", "9")
        shows(page, "rate-form", "A rating here is from 1 to 5")
        page.locator("#history a").first.click()
        assert items_in(page, "similar")
        assert items_in(page, "trending")
        start_a_count(page, site)
        send(site, {"user": "u2", "item": "i4", "type": "purchase"})  # unknown to the page

        page.evaluate(WATCH)
        site.stop()
        shows(page, "problems", "The reader does not answer")
        assert has_no_broken_value(page)
        page.evaluate("seen.delete('No worker')")  # true for a moment, as the worker stops first
        site.start()
        wait_until_ready(site)
        shows(page, "history", "purchase or similar")
        expect(page.locator("#state")).to_have_text("Healthy")
        assert emptied(page) == []
        assert "No worker" not in page.evaluate("[...seen]")


def test_over_kafka_and_redis_that_is_emptied(
    page, kafka, topic, redis_server, redis_url, tmp_path
):
    with closing(KafkaLog(KafkaSettings(kafka=kafka, topic=topic))) as log:
        log.append(demo_messages(50, 1000))
    variables = {"FRESHREC_KAFKA": kafka, "FRESHREC_TOPIC": topic, "FRESHREC_REDIS": redis_url}
    port = free_port()
    words = "worker", "--data", tmp_path / "data", "--metrics-port", port
    with server(tmp_path / "reader", variables, "reader") as site:
        page.goto(f"{site.url}#item=i1&user=u3")
        expect(page.locator("#state")).to_have_text("Waiting for a worker")
        expect(page.locator("#problems")).to_be_hidden()
        with freshrec(tmp_path / "worker", variables, port, *words) as worker:
            wait_until_ready(worker)
            assert items_in(page, "history")
            before, liked = history(site, "u3"), items_in(page, "list")[0]
            page.get_by_role("button", name=re.compile("^Like")).first.click()
            expect(page.get_by_role("button", name="Undo")).to_be_visible()
            assert history(site, "u3") == before | {liked: 2}
            press(page, "Undo")
            shows(page, "notice", "Taken back")
            assert history(site, "u3") == before

            assert items_in(page, "similar")
            assert items_in(page, "trending")
            start_a_count(page, site)
            send(site, {"user": "u3", "item": "unknown to the page"})
            page.evaluate(WATCH)
            redis_server.call("FLUSHALL")
            shows(page, "history", "unknown to the page")
            expect(page.locator("#state")).to_have_text("Healthy")
            assert emptied(page) == []
            page.locator("#workers td").first.select_text()
        expect(page.locator("#workers")).to_have_text("No worker is running.")
        expect(page.locator("#state")).to_have_text("No worker")
        assert emptied(page) == []
