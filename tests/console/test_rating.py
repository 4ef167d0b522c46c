"""Ratings, thumbs and Undo: each does what it says, for the user it names."""

import re

from playwright.sync_api import expect

from tests.console.pages import (
    held_back,
    history,
    items_in,
    press,
    rate,
    send,
    served,
    shows,
    submit,
    visit,
)


def test_a_rating_changes_the_list_and_a_second_one_moves_up_the_history(page, site):
    visit(page, site)
    submit(page, "User id", "u7")
    before = items_in(page, "list")
    assert len(before) == 10
    rate(page, before[0], "5")
    shows(page, "notice", r"Rated .* 5 as u7\. \d+ new item")
    after = items_in(page, "list")
    assert before[0] not in after
    assert page.locator("#list .pill", has_text="new").count() == len(set(after) - set(before))
    assert items_in(page, "history")[0] == before[0]
    expect(page.locator("#history li").first).to_contain_text("rated 5")

    old = items_in(page, "history")[-1]
    rate(page, old, "2")
    shows(page, "notice", "It was in the history")
    assert items_in(page, "history")[:2] == [old, before[0]]


def test_a_double_click_dislikes_one_item_and_undo_takes_it_back(page, site):
    before = history(site, "u8")
    visit(page, site, user="u8")
    first = items_in(page, "list")[0]
    page.get_by_role("button", name="Dislike").first.dblclick(delay=200)
    shows(page, "notice", "Undo")
    expect(page.locator("#history .value").first).to_have_text("dislike or similar")
    assert history(site, "u8") == before | {first: -3}
    press(page, "Undo")
    shows(page, "notice", "Taken back")
    assert history(site, "u8") == before


def test_a_dislike_only_counts_against_and_is_never_the_cause(page, site):
    send(site, {"user": "critic", "item": "i3", "type": "like"})
    visit(page, site, user="critic")
    disliked = items_in(page, "list")[0]
    expect(page.locator("#list [data-hue=dislikes]")).to_have_count(0)
    press(page, "Dislike")
    shows(page, "notice", "Undo")
    parts = page.locator("#list dt[data-hue=dislikes] + dd").all_text_contents()
    assert all(float(part) <= 0 for part in parts)
    causes = page.locator("#list .because a").evaluate_all("all => all.map(a => a.dataset.item)")
    assert set(causes) == {"i3"}, f"{disliked} was disliked"


def test_undo_spares_what_others_sent_before_after_or_meanwhile(page, site):
    def rated_elsewhere(item):
        event = {"user": "u12", "item": item, "rating": 4}
        site.http.post("v1/events", json=event).raise_for_status()
        return item

    def like_the_first():
        item = items_in(page, "list")[0]
        page.get_by_role("button", name=re.compile("^Like")).first.click()
        return item

    visit(page, site, user="u12")
    earlier = rated_elsewhere(items_in(page, "list")[0])
    like_the_first()
    shows(page, "notice", r"\(rated 4\), so there is no Undo")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)

    later = like_the_first()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    rated_elsewhere(later)
    press(page, "Undo")
    shows(page, "notice", "Not undone: the user has another event.* rated 4")

    meanwhile = like_the_first()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    with held_back(page, "events"):
        with page.expect_request("**/v1/events"):
            press(page, "Undo")
        rated_elsewhere(meanwhile)
    shows(page, "notice", "Not undone: the user has another event.* rated 4")
    assert [history(site, "u12")[item] for item in (earlier, later, meanwhile)] == [4, 4, 4]


def test_undo_spares_a_view_that_left_the_rating_as_it_was(page, site):
    visit(page, site, user="u17")
    item = items_in(page, "list")[0]
    rate(page, item, "5")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    send(site, {"user": "u17", "item": item})
    press(page, "Undo")
    shows(page, "notice", "Not undone: the user has another event")
    assert history(site, "u17")[item] == 5


def test_controls_name_their_user_and_wait_while_another_is_typed_or_loading(page, site):
    def are_off():
        for name in "^Like", "^Rate$":
            expect(page.get_by_role("button", name=re.compile(name)).first).to_be_disabled()

    before = history(site, "u13")
    visit(page, site, user="u13")
    expect(page.get_by_role("button", name=re.compile("^Like .* as u13$")).first).to_be_enabled()
    page.get_by_label("User id").fill("u14")
    shows(page, "rate-form", "Rate an item as u13.*Press Look up")
    are_off()
    with held_back(page, "recommendations"):
        page.keyboard.press("Enter")
        shows(page, "rate-form", "Loading u14")
        are_off()
    rate(page, "i1", "3")
    shows(page, "notice", "as u14.*list")
    assert (history(site, "u13"), history(site, "u14")["i1"]) == (before, 3)


def test_thumbs_queue_for_the_user_they_were_pressed_for(page, site):
    before = {user: history(site, user) for user in ("u15", "u16")}
    visit(page, site, user="u15")
    first, second, *_ = items_in(page, "list")
    likes = page.get_by_role("button", name=re.compile("^Like"))
    with held_back(page, "events"):
        likes.nth(0).click()
        likes.nth(1).click()
        shows(page, "notice", "Queued")
        expect(likes.nth(1)).to_be_disabled()
        submit(page, "User id", "u16")
        shows(page, "user-found", "The list for u16")
    expect(page.get_by_role("button", name="Undo")).to_have_count(2)
    assert history(site, "u15") == before["u15"] | {first: 2, second: 2}
    assert history(site, "u16") == before["u16"]


def test_items_are_found_by_title_and_a_new_id_is_confirmed(page, site):
    titles = {"a1": "Amélie", "h1": "Hamlet", "h2": "Hamlet", "z1": "Zazie dans le métro"}
    send(site, *({"op": "item", "item": item, "title": title} for item, title in titles.items()))
    visit(page, site, user="reader of titles")
    rate(page, "amelie", "4")
    shows(page, "history", "Amélie")
    rate(page, "hamlet", "4")
    shows(page, "rate-form", "Several items are called hamlet")
    press(page, "Hamlet h2")
    shows(page, "history", "Hamlet")

    page.get_by_label("Item to rate").fill("metro za")
    expect(page.get_by_role("option", name="Zazie")).to_be_visible()
    for key in "ArrowDown", "Enter", "4", "Enter":
        page.keyboard.press(key)
    shows(page, "history", "Zazie")

    rate(page, "Hamlte", "4")
    shows(page, "rate-form", "No item has the id or title Hamlte")
    press(page, "Cancel")
    rate(page, "h3", "4")
    press(page, "Create an item")
    shows(page, "history", "h3")
    assert history(site, "reader of titles").keys() == {"a1", "h2", "z1", "h3"}
    assert served(site, "items", item=["amelie", "hamlet", "Hamlte"]) == []

    submit(page, "Item to find", "zazie")
    expect(page.locator("#similar strong")).to_have_text(titles["z1"])
    submit(page, "Item to find", "Hamlte")
    shows(page, "item-form", "No item has the id or title Hamlte")


def test_the_scale_is_shown_and_a_stray_rating_is_questioned(page, site):
    visit(page, site, user="heavy thumb")
    shows(page, "rate-hint", r"Ratings run from [\d.]+ to 5\.")
    rate(page, "i1", "45")
    shows(page, "rate-form", "Did you mean 45")
    page.keyboard.press("Enter")  # which asks again
    shows(page, "rate-form", "Did you mean 45")
    assert history(site, "heavy thumb") == {}
    submit(page, "Rating", "4.5")
    shows(page, "history", "rated 4.5")
    rate(page, "i2", "45")
    press(page, "Send 45 anyway")
    shows(page, "history", "rated 45")
