"""What the panels show, and the ways between them."""

import re
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from freshrec.cli import main
from freshrec.ranking.query import METHODS
from tests.console.pages import (
    MARKUP,
    PHONE,
    READ_KEY,
    WRITE_KEY,
    enter_key,
    history,
    items_in,
    press,
    rate,
    rewrite,
    send,
    served,
    settle,
    shows,
    submit,
    visit,
)

ODD_IDS = ["a:b", "5 1/4", "{x}", "*", "日本", "<b>", "=1+1", "a&b#c%20"]


def test_an_item_shows_its_tags_and_reasons_and_leads_to_similar_items(page, site):
    settle(site)  # or a refresh could come between the page's answer and ours
    visit(page, site, user="u9")
    shows(page, "list", "Because of The ")
    item, row = items_in(page, "list")[0], page.locator("#list .rows > li").first
    (entry,) = site.http.get("v1/items", params={"item": item}).json()["items"]
    assert row.locator(".tags bdi").all_inner_texts() == entry["tags"] != []
    row.locator("summary").click()
    parts = [float(part) for part in row.locator("dd").all_inner_texts()]
    assert sum(parts) == pytest.approx(float(row.locator(".value").inner_text()), abs=0.05)
    row.locator("a").first.click()
    assert items_in(page, "similar") == served(site, "similar", item=item)

    for method in METHODS[1:]:
        page.get_by_label("Method or shelf").select_option(method)
        first = served(site, "recommendations", user="u9", method=method)[0]
        expect(page.locator("#list .main > a").first).to_have_attribute("data-item", first)


def test_names_come_from_the_server_and_a_dislike_is_drawn_against(page, site):
    def more_methods(document):
        for path, default in ("recommendations", "blend"), ("similar", None):
            schema = {"enum": ["blend", "together", "odd_one"], "default": default}
            parameters = document["paths"][f"/v1/{path}"]["get"]["parameters"]
            parameters.insert(0, {"name": "method", "schema": schema})

    def signals(answer):
        answer["items"][0]["signals"] = {"own_items": 2, "odd_signal": 1, "dislikes": -1}

    outsize = [{"user": MARKUP, "share": 0.3}]
    rewrite(page, "**/v1/status*", lambda status: status.update(outsize_users=outsize))
    rewrite(page, "**/openapi.json", more_methods)
    rewrite(page, "**/v1/recommendations*", signals)
    visit(page, site, user="u9", item="i1")
    expect(page.locator("#method > option")).to_have_text(["Blend", "Taken together", "odd_one"])
    row = page.locator("#list .rows > li").first
    expect(row.locator("dt")).to_have_text(["Near a dislike", "odd_signal", "Own items"])
    against, zero = (row.locator(f".signals {part}") for part in ("[data-hue=dislikes]", ".zero"))
    box = against.bounding_box()
    assert box["x"] + box["width"] == pytest.approx(zero.bounding_box()["x"], abs=1)
    with page.expect_request("**/v1/similar?item=i1&method=odd_one*"):
        page.get_by_label("Kind of similarity").select_option("odd_one")
    expect(page.locator("#outsize")).to_contain_text(f"{MARKUP} sent 30% of recent events")
    page.unroute_all(behavior="wait")


def test_the_charts_and_tables_show_what_the_worker_reports(page, site, capsys):
    send(site, {"user": "u10", "item": "i1"}, {"op": "retrain"})
    worker = settle(site)
    visit(page, site)
    expect(page.locator("#state")).to_have_text("Healthy")
    for chart, lines in (
        ("throughput", 1),
        ("freshness", 1),
        ("scoreboard", len(worker["hit_rate"])),
    ):
        expect(page.locator(f"#{chart} .line")).to_have_count(lines)
    expect(page.locator("#scoreboard strong")).to_have_text(f"{worker['hit_rate']['blend']:.1%}")
    expect(page.locator("#judged")).to_have_text(f"{worker['judged']:,} picks judged")
    expect(page.locator("#weights tbody tr")).to_have_count(len(worker["blend_weights"]["away"]))
    retrain = page.locator("#workers [data-label=Retrain]")
    expect(retrain).to_contain_text(re.compile("New model|Live model was better"), timeout=300_000)
    main(["status", "--url", site.url, "--read-key", READ_KEY])
    assert f"({worker['judged']:,} judged)" in capsys.readouterr().out


def test_panels_stay_current_and_keep_the_selection_and_the_focus(page, site):
    visit(page, site)
    page.get_by_label("User id").focus()
    page.keyboard.press("Tab")  # so the focus that follows is a keyboard's
    page.locator("#workers td").first.select_text()
    selected, up_for = page.evaluate("`${getSelection()}`"), page.locator("[data-label='Up for']")
    rewrite(page, "**/v1/status*", lambda status: status["workers"][0].update(started_at=0))
    expect(up_for).to_contain_text(" d")
    assert page.evaluate("`${getSelection()}`") == selected != ""
    page.unroute_all(behavior="wait")

    leader = items_in(page, "trending")[0]
    page.locator("#trending a").first.focus()
    send(site, *({"user": f"crowd {n}", "item": "sudden hit"} for n in range(150)))
    expect(page.locator("#trending a").first).to_have_text("sudden hit")
    assert page.evaluate("document.activeElement.dataset.item") == leader


def test_an_empty_answer_is_believed_only_when_it_comes_again(page, site):
    """A store that is filled again between two looks at the status gives one such answer."""
    empty, shown_before = iter([True, False]), []

    def emptied(answer):
        shown_before.append(page.locator("#trending li").count())
        if next(empty, True):
            answer["items"] = []

    visit(page, site)
    rewrite(page, "**/v1/trending*", emptied)
    shows(page, "trending", "Nothing yet")
    assert shown_before[:4] == [10] * 4
    page.unroute_all(behavior="wait")


def test_shards_are_named_and_a_missing_one_is_a_problem(page, site):
    missing = [{"shard": 1, "shards": 2}]

    def sharded(status):
        (worker,) = status["workers"]
        status["workers"] = [worker | {"shard": 0, "shards": 2}, worker | {"status": "replaced"}]
        status["missing_shards"] = missing

    rewrite(page, "**/v1/status*", sharded)
    visit(page, site)
    expect(page.locator("#workers [data-label=Shard]")).to_have_text(["0 of 2", "0 of 1"])
    expect(page.locator("#state")).to_have_text("Shard missing")
    shows(page, "problems", "No worker publishes shard 1 of 2")
    missing.clear()
    expect(page.locator("#state")).to_have_text("Healthy")
    page.unroute_all(behavior="wait")


def test_refused_events_are_counted(page, site, capsys):
    bad = [{"user": "u1", "item": "i1", "type": "wink"}] * 3
    assert site.http.post("v1/events", json=bad).status_code == 422
    visit(page, site)
    shows(page, "refused", "refused 3 events.* 3 unknown_type")
    expect(page.locator("#throughput dd").last).to_have_text("4")  # with the one set aside
    for command in "status", "rejections":
        main([command, "--url", site.url, "--write-key", WRITE_KEY])
        assert "422: 3 unknown_type" in capsys.readouterr().out


def test_the_forms_are_a_few_tab_presses_away(page, site):
    visit(page, site, user="u9")
    assert items_in(page, "list")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_label("User id")).to_be_focused()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.get_by_label("Item to rate")).to_be_focused()


def test_a_copied_link_holds_only_its_subject_and_opens_in_sight(page, site):
    page.set_viewport_size(PHONE)
    visit(page, site, user="u9")
    expect(page.get_by_label("User id")).to_be_in_viewport()
    link = page.locator("#trending a").first.get_attribute("href")
    assert dict(parse_qsl(link[1:])).keys() == {"item"}
    page.locator("#list a").first.click()
    assert "user=u9" in page.url
    for address in page.url, site.url + link:
        page.goto(f"{site.url}healthz")
        page.goto(address)
        expect(page.locator("#similar strong")).to_be_in_viewport()


def test_odd_ids_round_trip(page, site):
    visit(page, site)
    for odd in ODD_IDS:
        submit(page, "User id", odd)
        expect(page.locator("#history")).to_have_text("Nothing yet.")
        rate(page, odd, "4")
        press(page, "Create an item")
        page.locator("#history").get_by_role("link", name=odd, exact=True).click()
        expect(page.locator("#similar strong")).to_have_text(odd)
        assert history(site, odd) == {odd: 4}
        place = dict(parse_qsl(page.url.partition("#")[2]))
        assert place["user"] == place["item"] == odd
    page.reload()
    assert items_in(page, "history") == [odd]
    expect(page.get_by_label("Item to find")).to_have_value(odd)


def test_markup_shows_as_text_and_long_text_fits_a_phone(page, site):
    long, users = "W" * 500, [MARKUP, f"{MARKUP} too", "W" * 500]
    tags = [MARKUP, long]
    events = [{"op": "item", "item": MARKUP, "title": f"<i>{long}</i>"}]
    events += [{"op": "item", "item": long, "tags": tags}]
    events += [{"user": user, "item": item} for user in users for item in (MARKUP, long)]
    send(site, *events, *({"user": f"fan {n}", "item": f"{MARKUP} hit"} for n in range(100)))
    settle(site)
    page.set_viewport_size(PHONE)
    visit(page, site, user=MARKUP, item=long)
    for panel in "history", "similar":
        expect(page.locator(f"#{panel}")).to_contain_text(f"<i>{long}</i> {MARKUP}")
    expect(page.locator("#similar .tags bdi")).to_have_text(tags)
    expect(page.locator("#neighbours")).to_contain_text(f"{MARKUP} too")
    expect(page.locator("#trending")).to_contain_text(f"{MARKUP} hit")
    expect(page.locator("#rejections code")).to_have_text(MARKUP)
    page.get_by_label("Item to rate").fill("<i>WW")
    expect(page.get_by_role("option", name=f"<i>{long}</i>")).to_be_visible()
    assert page.locator("main :is(img, b, i)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_page_follows_the_keys_and_a_wrong_one_replaces_none(page, site):
    page.goto(f"{site.url}#user=u11")
    expect(page.locator("#state")).to_have_text("Locked")
    enter_key(page, "not-the-right-key")
    expect(page.get_by_text("That key is wrong.")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()

    enter_key(page, READ_KEY)
    shows(page, "list", "Because of The ")
    for panel in "history", "rejections":
        shows(page, panel, "needs the write key")
    for name in "Like", "Rate":
        expect(page.get_by_role("button", name=name).first).to_be_disabled()

    press(page, "Read key")
    enter_key(page, WRITE_KEY[:-1])
    shows(page, "key-form", "The read key is in use.*That key is wrong")
    press(page, "Cancel")
    expect(page.locator("#key-form")).to_be_hidden()
    page.reload()
    assert items_in(page, "list")

    press(page, "Read key")
    enter_key(page, WRITE_KEY)
    assert items_in(page, "history")
    shows(page, "rejections", "bad_json")
    assert WRITE_KEY not in page.url + page.content() + str(page.context.storage_state())

    press(page, "Write key")
    press(page, "Forget key")
    expect(page.locator("#state")).to_have_text("Locked")
    expect(page.locator("#history li")).to_have_count(0)
