"""Trying shelves and rules for a user, and reading an experiment."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from deploy.local.process import wait_until
from tests.console.pages import (
    MARKUP,
    PHONE,
    has_no_broken_value,
    items_in,
    press,
    rewrite,
    send,
    settle,
    shows,
    submit,
    visit,
)


@contextmanager
def lists(page, path, **query):
    """The block makes the page ask for this list, and show the answer.

    Asking again is no check: scores move on, and a reader loads taste factors in the background.
    """

    def is_wanted(response):
        url = urlsplit(response.url)
        return (url.path, dict(parse_qsl(url.query))) == (
            f"/v1/{path}",
            query | {"explain": "true"},
        )

    with page.expect_response(is_wanted) as answered:
        yield
    items = [entry["item"] for entry in answered.value.json()["items"]]
    wait_until(lambda: items_in(page, "list") == items, "the list")


def user_in(site, variant):
    def variant_of(user):
        return site.http.get("v1/shelves/home", params={"user": user}).json()["variant"]

    return next(f"u{n}" for n in range(20, 200) if variant_of(f"u{n}") == variant)


def report(site, shelf):
    return site.http.get("v1/report", params={"shelf": shelf}).json()


def test_a_filter_and_other_rules_are_tried_and_kept_in_the_link(page, site):
    visit(page, site, user="u18")
    with lists(page, "recommendations", user="u18", filter="year < 1975"):
        submit(page, "Filter", "year < 1975")
    expect(page.locator("#list .attributes")).to_have_text([re.compile(r"^year: 197[0-4] $")] * 10)

    submit(page, "Filter", "yaer < 1975")
    shows(page, "list", "yaer.*year")
    submit(page, "Filter", "year < 1900")
    shows(page, "list", "No item is left")

    page.get_by_text("More parameters").click()
    page.get_by_label("More parameters").fill("arg.genre = crime\n\nk=3\nfields=year")
    rules = {"filter": "tags has $genre", "arg.genre": "crime", "k": "3", "fields": "year"}
    with lists(page, "recommendations", user="u18", **rules):
        submit(page, "Filter", rules["filter"])
    with lists(page, "recommendations", user="u18", **rules):
        page.reload()
    expect(page.locator("#list .main")).to_have_text([re.compile("The .*crime", re.DOTALL)] * 3)
    expect(page.get_by_label("Filter")).to_have_value(rules["filter"])
    request = page.locator("#request").inner_text()
    assert request == f"GET /v1/recommendations?{urlencode({'user': 'u18'} | rules)}"


def test_any_shelf_and_variant_is_tried_without_counting_as_shown(page, site):
    sent = []
    page.on("request", lambda request: request.method != "GET" and sent.append(request.url))
    user = user_in(site, "classics")
    visit(page, site, user=user)
    with lists(page, "shelves/home", user=user):
        page.get_by_label("Method or shelf").select_option(label="home")
    shows(page, "list", f"{user} is in variant classics")
    with lists(page, "shelves/home", user=user, variant="ours"):
        page.get_by_label("Variant").select_option("ours")
    shows(page, "list", "A preview of variant ours")
    page.get_by_label("Variant").select_option("present")
    shows(page, "list", "your app shows its own list")

    page.get_by_label("Method or shelf").select_option(label="accessories")
    shows(page, "list", "needs an item")
    expect(page.get_by_label("Variant")).to_be_hidden()
    page.get_by_text("More parameters").click()
    page.get_by_label("More parameters").fill("item=i1")
    with lists(page, "shelves/accessories", user=user, item="i1"):
        press(page, "Try")
    page.go_back()
    shows(page, "list", "needs an item")

    settle(site)
    assert sent == []
    assert not any(variant["lists"] for variant in report(site, "home")["variants"].values())
    press(page, "Experiments")
    expect(page.get_by_text("no shown event has been counted")).to_be_in_viewport()


@pytest.fixture(scope="module")
def mail(site):
    """300 users a variant. Of `good` half buy, of the control 3 in 10, of `bad` 1 in 10."""
    for variant, buyers in ("usual", 90), ("good", 150), ("bad", 30):
        users = [f"{variant} {n}" for n in range(300)]
        shown = {"op": "shown", "shelf": "mail", "variant": variant}
        events = [shown | {"user": user, "items": [f"i{n}"]} for n, user in enumerate(users)]
        for kind, count in ("purchase", buyers), ("click", 100):
            events += [{"user": users[n], "item": f"i{n}", "type": kind} for n in range(count)]
        send(site, *events)
    wait_until(
        lambda: (
            report(site, "mail")["variants"]["bad"]["types"].get("click", {}).get("users") == 100
        ),
        "the report",
    )
    return report(site, "mail")


def test_a_report_gives_verdicts_and_draws_each_interval_to_scale(page, site, mail):
    visit(page, site, experiment="mail")
    expect(page.locator("#report .summary")).to_have_text(mail["summary"])
    expect(page.locator("#report .summary")).to_be_in_viewport()
    verdicts = page.locator("#report [data-label=Verdict]")
    expect(verdicts).to_have_text(["Control", "Better", "Worse"])
    expect(page.locator("#report [data-label=Users]")).to_have_text(["300"] * 3)

    def middle(mark):
        box = mark.bounding_box()
        return box["x"] + box["width"] / 2

    zero, tick = middle(page.locator(".plot .zero").first), page.locator(".ticks span").last
    unit = (middle(tick) - zero) / (float(tick.inner_text().rstrip("%")) / 100)
    rows = [(kind, variant) for kind in ("purchase", "click") for variant in ("good", "bad")]
    for (kind, variant), plot in zip(rows, page.locator(".plot").all(), strict=True):
        counts, box = (
            mail["variants"][variant]["types"][kind],
            plot.locator(".interval").bounding_box(),
        )
        drawn = box["x"], middle(plot.locator(".estimate")), box["x"] + box["width"]
        low, high = counts["lift_interval"]
        assert drawn == pytest.approx([zero + unit * x for x in (low, counts["lift"], high)], abs=2)
    shows(page, "report", r"good\s*50\.0%.*\+67% \(\+\d+% to \+\d+%\)")

    page.get_by_label("Goal").select_option("click")
    expect(verdicts).to_have_text(["Control", "Too early to say", "Too early to say"])
    assert has_no_broken_value(page)


def test_a_report_with_odd_names_a_warning_and_vast_intervals_fits_a_phone(page, site, mail):
    def oddities(answer):
        answer["warnings"] = [{"code": "uneven_split", "message": MARKUP}]
        for counts in answer["variants"].values():
            counts["types"][MARKUP * 3] = counts["types"]["click"] | {"lift_interval": None}
        answer["variants"]["W" * 64] = answer["variants"].pop("bad")
        answer["variants"]["good"]["types"]["click"]["lift_interval"] = [-0.99, 5000]

    rewrite(page, "**/v1/report*", oddities)
    page.set_viewport_size(PHONE)
    visit(page, site, experiment="mail")
    expect(page.locator("#report .warnings")).to_have_text(MARKUP)
    expect(page.locator(".interval.open")).to_be_visible()
    assert page.locator(".interval").first.bounding_box()["width"] > 30
    assert page.locator("main :is(img, b)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert has_no_broken_value(page)
    page.unroute_all(behavior="wait")
