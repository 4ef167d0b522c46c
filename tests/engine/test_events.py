"""What single events do to the model: odd input, repeats, resends, merges and erasures."""

import itertools
import json

import numpy as np
import pytest

from freshrec.engine.ratings import online
from tests.engine.event_streams import (
    DAY,
    START,
    answer,
    event,
    feed,
    interactions,
    op,
    restored,
    scores,
    trained,
    values,
)


def stars(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(60, size=(2, count)).tolist()
    noise = rng.integers(3, size=count).tolist()
    return [
        event(f"u{user}", f"i{item}", 60 * n, rating=1 + item % 3 + luck)
        for n, (user, item, luck) in enumerate(zip(users, items, noise, strict=True))
    ]


def predictions(engine, users, items):
    model, rows = engine.learned.model.factors, engine.catalogue.rows
    pairs = itertools.product(map(engine.users.rows.get, users), map(rows.get, items))
    return np.array([online.predict(model, user, item, engine.now) for user, item in pairs])


def test_rejected_messages_are_counted_by_reason_and_the_rest_is_learned():
    engine = trained([event("u", "a", rating="inf"), [], event("u", "b"), {}, {"user": "v"}])
    assert engine.rejections == {"bad_rating": 1, "not_an_object": 1, "missing_field": 2}
    assert (engine.users.ids[:], engine.catalogue.ids, engine.counts["events"]) == (["u"], ["b"], 1)


def test_one_wild_rating_barely_moves_other_predictions():
    engine, others = trained(stars()), [[f"{kind}{n}" for n in range(1, 60)] for kind in "ui"]
    before = predictions(engine, *others)
    feed(engine, event("u0", "i0", 60 * 3000, rating=660))
    assert np.abs(predictions(engine, *others) - before).max() < 0.1
    assert predictions(engine, ["u0"], ["i0"])[0] < 10


@pytest.mark.parametrize("name", ["factor_rate", "bias_rate", "time_rate"])
def test_a_learning_rate_of_ten_is_refused(name):
    with pytest.raises(ValueError, match=name):
        trained(**{name: 10})


def test_an_event_from_the_far_future_ages_nothing():
    engine = trained(interactions(0, 100))
    before = engine.now, scores(engine, None, "trending")
    feed(engine, {"user": "u", "item": "i", "ts": "2099-01-01"})
    assert (engine.now, scores(engine, None, "trending")) == before


def test_lists_stay_full_and_sensible_when_live_events_follow_a_history_from_1998():
    engine = trained([message | {"ts": message["ts"] - 8e8} for message in stars()])
    feed(engine, *(event(f"new{n}", "today", n) for n in range(30)))
    for user, method in itertools.product(["u1", "new1", None], ["blend", "item_cf", "factors"]):
        listed = answer(engine, user, 10, method)
        assert len(set(listed.items)) == 10
        assert np.isfinite(listed.scores).all()
    assert answer(engine, None, 1, "trending").items == ["today"]
    assert "today" in answer(engine, "u1", 10, "next").items
    assert answer(engine).items[0] == "today"


def test_a_late_older_rating_neither_stands_nor_counts_the_pair_again():
    engine = trained([event("u", "i", 0, rating=5), event("u", "i", 10, rating=4)])
    before = predictions(engine, "u", "i")
    feed(engine, event("u", "i", 0, rating=5))
    assert values(engine, "u") == {"i": 4}
    assert engine.learned.model.signals.item_neighbours.item_users[0] == 1
    assert predictions(engine, "u", "i") == before


@pytest.mark.parametrize(
    ("signals", "value"),
    [
        (["view", "purchase", "view"], 5),
        (["purchase", "skip"], -1),
        (["dislike", "skip"], -3),
        (["dislike", "like"], 2),
        (["dislike", "view"], -3),
        (["purchase", 2], 2),
        ([2, "purchase"], 2),
        ([5, 0], 0),
        (["like", "impression"], 2),
        (["impression"], None),
        (["view", "unrate"], None),
        ([5, "unrate", "view"], 1),
    ],
)
def test_a_pairs_value_follows_event_time_in_any_order_of_arrival(signals, value):
    def message(second, signal):
        field = "op" if signal == "unrate" else "type" if isinstance(signal, str) else "rating"
        return event("u", "i", second, **{field: signal})

    stream = list(itertools.starmap(message, enumerate(signals)))
    # A removal that arrives after a newer event changes nothing, so that case has one order.
    for order in [stream] if "unrate" in signals[:-1] else itertools.permutations(stream):
        assert values(trained(order), "u").get("i") == value


def test_a_late_view_does_not_undo_a_dislike_in_the_blend():
    view, rest = event("u", "a", 0), [event("u", "b", 5), event("u", "a", 9, type="dislike")]
    in_order, late = (trained(s).learned.model.recent_items for s in ([view, *rest], [*rest, view]))
    liking = slice(16, 18)
    assert (
        late.user_steps[0, liking].tolist() == in_order.user_steps[0, liking].tolist() == [-2, 0.5]
    )


def test_an_unrated_item_can_be_listed_again():
    engine = trained([event("u", "a"), event("u", "b")])
    assert answer(engine, "u").items == []
    feed(engine, op("unrate", 1, user="u", item="a"))
    assert answer(engine, "u").items == ["a"]


@pytest.mark.parametrize("own", [{"rating": 4}, {"type": "like"}, {"type": "dislike"}])
@pytest.mark.parametrize("other", [{}, {"type": "purchase"}, {"type": "skip"}, {"rating": 2}])
@pytest.mark.parametrize("second", [5, 10, 15])
def test_an_unrate_of_a_single_event_spares_any_other(own, other, second):
    def undone(*between):
        engine = restored(trained([event("u", "a", 10, **own), *between]))
        feed(engine, op("unrate", 10, user="u", item="a", if_single=True))
        return not values(engine, "u")

    extra = event("u", "a", second, **other)
    assert undone()
    assert undone(event("u", "a", second, type="impression"))
    assert not undone(extra)
    assert not undone(extra, op("merge", 20, user="u", into="account"))


def test_an_item_that_was_unrated_starts_again_as_single():
    engine = trained([event("u", "a"), event("u", "a", 1), op("unrate", 2, user="u", item="a")])
    feed(engine, event("u", "a", 3), op("unrate", 3, user="u", item="a", if_single=True))
    assert not values(engine, "u")


def test_events_that_share_an_id_count_once():
    engine = trained([event("u", item, day * DAY, id=1) for day in range(3) for item in "bc"])
    assert scores(engine, None, "popular") == {"b": 1, "c": 1}
    assert engine.counts["duplicates"] == 4


@pytest.mark.parametrize("horizon", [1, 7, 100])
def test_an_id_is_remembered_for_its_horizon_and_then_let_go(horizon):
    stream = [event("u", "i", id=n) for n in range(5 * horizon)]
    engine = trained([event("u", "i", id="file:1")], id_horizon=horizon)
    for n, message in enumerate(stream):
        feed(engine, message, stream[max(n - horizon, 0)])
    assert engine.counts["duplicates"] == len(stream)
    engine = restored(engine)
    feed(engine, stream[0], stream[-1], event("u", "i", id="file:1"))
    assert engine.counts["duplicates"] == len(stream) + 2


def test_popularity_does_not_depend_on_the_order_of_partitions():
    stream = [m for m in interactions(0, 1000, gap=20, late=0) if m.get("type") in ("view", "like")]
    stream = list({(m["user"], m["item"], m["type"]): m for m in stream}.values())
    shuffled = trained(stream[2::3] + stream[::3] + stream[1::3])
    for method in ("trending", "popular"):
        assert scores(shuffled, None, method) == pytest.approx(
            scores(trained(stream), None, method)
        )


def test_a_merge_moves_the_past_and_later_events_without_counting_them_again():
    engine = trained(
        [event("v", "a", 1), event("v", "b", 2, rating=4), event("u", "b", 0, rating=5)]
    )
    counts, popular = engine.counts, scores(engine, None, "popular")
    changes = feed(engine, *[op("merge", 3, user="v", into="u")] * 2)
    assert changes.merged == ["v"]
    assert engine.counts == counts | {"operations": 2}
    assert scores(engine, None, "popular") == popular
    feed(engine, event("v", "c", 4))
    assert values(engine, "u") == values(engine, "v") == {"a": 1, "b": 4, "c": 1}


def test_chains_and_circles_of_merges_end_in_one_profile():
    merges = [op("merge", 1, user=a, into=b) for a, b in ("ab", "bc", "da", "cd", "aa")]
    engine = restored(trained([*(event(user, user) for user in "abcd"), *merges]))
    assert len({engine.users.rows[user] for user in "abcd"}) == 1
    assert values(engine, "a").keys() == set("abcd")


def shared_device():
    return [
        event("device", "first", 0),
        op("merge", 1, user="device", into="ann"),
        op("merge", 2, user="device", into="bob"),
        event("device", "second", 3),
    ]


def test_a_shared_device_does_not_join_two_accounts():
    engine = trained(shared_device())
    assert (values(engine, "ann"), values(engine, "bob")) == ({"first": 1}, {"second": 1})


def test_a_replayed_merge_into_a_forgotten_account_spares_the_devices_next_owner():
    engine = trained([*shared_device(), op("forget", 9, user="ann"), shared_device()[1]])
    assert (values(engine, "ann"), values(engine, "bob")) == ({}, {"second": 1})


def test_a_late_merge_into_a_forgotten_account_erases_the_visitor():
    stream = [event("v", "a", 0), op("forget", 9, user="u"), op("merge", 1, user="v", into="u")]
    assert trained(stream * 2).users.rows == {}


def secret_life():
    return [
        *(event("secret-visitor", f"i{n}", n, rating=5, id=n) for n in range(10)),
        op("merge", 20, user="secret-visitor", into="secret-account"),
        *(event("secret-account", f"i{n}", 20 + n, rating=1) for n in range(5, 25)),
    ]


@pytest.mark.parametrize("name", ["secret-account", "secret-visitor"])
def test_a_forgotten_user_stays_forgotten_under_every_id(name):
    engine = trained(stars(300) + secret_life())
    row = engine.users.rows[name]
    changes = feed(engine, op("forget", DAY, user=name))
    assert sorted(changes.removed) == ["secret-account", "secret-visitor"]
    engine = restored(engine)
    feed(engine, *secret_life(), op("unrate", 50, user=name, item="i1"))
    meta, arrays = engine.state()
    assert engine.counts["erased"] == 30
    assert "secret" not in json.dumps(meta)
    assert not any(b"secret" in array.tobytes() for array in arrays.values())
    assert row not in arrays["history.links"]["user"]
    assert row + 1 not in arrays["signals.user_neighbours.item_members"]["user"]
    own = {k: array[row] for k, array in arrays.items() if k.split(".")[-1].startswith("user_")}
    assert [key for key, held in own.items() if any(held.tobytes())] == []


def test_events_after_an_erasure_make_a_new_profile():
    old, new, forget = event("u", "old", 0), event("u", "new", 9), op("forget", 5, user="u")
    for order in [old, forget, new], [forget, old, new], [forget, new, old]:
        engine = restored(trained(order))
        feed(engine, old)
        assert values(engine, "u") == {"new": 1}


@pytest.mark.parametrize("ts", [0, START - DAY, START + 5])
def test_an_erasure_with_any_time_erases_all_that_came_before_it(ts):
    stream = [event("u", "a", 0, type="purchase"), event("u", "a", 9), event("u", "b", 9, rating=5)]
    engine = trained([*stream, {"op": "forget", "user": "u", "ts": ts}, *stream])
    assert (engine.users.rows, scores(engine, None, "popular")) == ({}, {})
    feed(engine, event("u", "a", 10))
    assert values(engine, "u") == {"a": 1}


def test_erasures_can_be_applied_to_an_earlier_state():
    earlier = trained(stars(100) + secret_life())
    later = restored(earlier)
    feed(later, op("forget", DAY, user="secret-account"), op("forget", DAY, user="unseen"))
    earlier.adopt_erasures(*later.erasures())
    assert earlier.users.rows == later.users.rows
    assert earlier.is_erased("unseen", START) and not earlier.is_erased("unseen", START + 2 * DAY)


def test_a_running_retrain_does_not_bring_a_forgotten_user_back():
    # The live model hardly learns, so that the candidate is sure to be accepted.
    distinct = {(each["user"], each["item"]): each for each in stars()}.values()
    engine = trained([*secret_life(), *distinct], rank=4, factor_rate=0, adaptive_biases=False)
    row = engine.users.rows["secret-account"]
    retraining = engine.begin_retrain()
    retraining.run()
    feed(engine, event("secret-account", "i40", 70, rating=5), event("late", "i1", 70, rating=5))
    feed(engine, op("forget", DAY, user="secret-account"))
    assert engine.finish_retrain().accepted
    _, arrays = engine.state()
    own = {k: array[row] for k, array in arrays.items() if k.startswith("factors.user_")}
    assert own and [key for key, held in own.items() if any(held.tobytes())] == []
    assert values(engine, "late") == {"i1": 5}


def test_pairs_stay_found_when_many_users_with_one_item_follow_one_with_many():
    events = [event("bot", n) for n in range(3000)] + [event(n, 0) for n in range(1500)]
    engine = trained()
    for start in range(0, len(events), 50):
        feed(engine, *events[start : start + 50])
    feed(engine, *events[-1500:])
    assert engine.history_lengths(np.arange(1501)).tolist() == [3000] + [1] * 1500
