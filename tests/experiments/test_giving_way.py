"""Items that are shown and ignored go behind the others, and return."""

import numpy as np
import pytest

from benchmarks import giving_way
from freshrec import Recommender, synthetic

DAY = 86_400
USERS = [f"u{number}" for number in range(40)]
MADE = synthetic.skewed(len(USERS), 600, 4000)
NOW = float(MADE.times.max())


def trained(items=600, **settings):
    recommender = Recommender(**settings)
    ids = [f"i{int(item[1:]) % items}" for item in MADE.items]
    recommender.learn(MADE.users, ids, None, MADE.times)
    return recommender


def top(recommender, user="u30", k=10, **more):
    return [item for item, _ in recommender.recommend(user, k, **more)]


def show(recommender, items, times=1, user="u30", ts=NOW):
    recommender.send(*[{"op": "shown", "user": user, "items": items, "ts": ts}] * times)


@pytest.mark.parametrize("method", ["blend", "next", "later", "taste", "trending"])
def test_an_ignored_item_gives_way_and_returns(method):
    recommender, untouched = trained(), trained()
    first = top(recommender, method=method)
    show(recommender, first[:3], 3)
    assert top(recommender, method=method) == first
    show(recommender, first[:3])
    assert top(recommender, method=method)[:7] == first[3:]
    assert top(recommender, "u31", method=method) == top(untouched, "u31", method=method)
    for days, returned in (6.9, False), (7.1, True):
        for each in recommender, untouched:
            each.learn("u1", "i1", None, NOW + days * DAY)
        assert (top(recommender, method=method) == top(untouched, method=method)) == returned


def test_impressions_count_as_showings_and_a_stranger_tires_too():
    recommender = trained(newcomer_share=0)
    best = top(recommender, "stranger")[0]
    recommender.learn("stranger", [best] * 2, None, NOW, types="impression")
    show(recommender, [best] * 2, user="stranger")
    first = top(recommender, "stranger")
    assert first[0] == best
    show(recommender, first[:1], user="stranger")
    assert top(recommender, "stranger")[:9] == first[1:]


def test_acting_on_an_item_and_time_both_clear_its_count():
    recommender = trained()
    show(recommender, ["i1", "i2", "i3"], 3)
    recommender.learn("u30", "i1", None, NOW)
    show(recommender, ["i1", "i2"])
    show(recommender, ["i3"], ts=NOW + 6 * DAY)
    show(recommender, ["i4"], 3, ts=NOW - 2 * DAY)
    show(recommender, ["i4"], ts=NOW + 6 * DAY)
    held = {each["item"]: each["ignored"] for each in recommender.export_shown("u30")["shown"]}
    assert held == {"i1": 1, "i2": 4, "i3": 4, "i4": 1}


def test_a_merge_adds_up_the_showings():
    recommender = trained()
    first = top(recommender)[0]
    for user in "u30", "visitor":
        show(recommender, [first], 2, user)
    recommender.merge("visitor", "u30")
    assert first not in top(recommender)


def test_a_list_is_never_shorter_and_a_pin_holds():
    recommender = trained(items=12, allow_seen=True)
    first = top(recommender, k=12)
    show(recommender, first[:5], 4)
    assert top(recommender, k=12) == first[5:] + first[:5]
    scores = [score for _, score in recommender.recommend("u30", 12)]
    assert scores == sorted(scores, reverse=True)
    assert top(recommender, pin=f"1:{first[0]}")[0] == first[0]


@pytest.mark.parametrize("settings", [{}, {"max_per_tag": 3}, {"items": 40}])
def test_compiled_lists_equal_the_readers(settings):
    recommender, draw = trained(**settings), np.random.default_rng(0)
    for number in range(0, 600, 3):
        recommender.set_item(f"i{number}", tags=[f"t{number % 7}"])
    for user in USERS[::2]:
        show(recommender, top(recommender, user, int(draw.choice((3, 30, 250)))), 4, user)
    compiled = [[item for item, _ in each] for each in recommender.recommend_many(USERS, 20)]
    assert compiled == [recommender.page(user, 20).items for user in USERS]


@pytest.mark.parametrize(("settings", "times"), [({}, 3), ({"give_way_after": 0}, 9)])
def test_showings_change_nothing_else(settings, times):
    recommender, untouched = Recommender(**settings), trained()
    for start in range(0, len(MADE), 500):
        part = MADE[start : start + 500]
        recommender.learn(part.users, part.items, None, part.times)
        show(recommender, [f"i{start // 500}", f"unknown-{start}"], times, part.users[0])
    assert recommender.recommend_many(USERS) == untouched.recommend_many(USERS)
    assert not recommender.items(["unknown-0"])


def test_users_who_tire_click_more():
    without, given = (
        giving_way.clicks(0.7, shown=each, users=100, days=8) for each in (False, True)
    )
    assert given > 1.1 * without
