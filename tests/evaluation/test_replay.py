"""The replay against a slow evaluation by the protocol, and the blend against single methods."""

import itertools
import math

import numpy as np
import pytest

from freshrec import synthetic
from freshrec.engine.engine import Engine
from freshrec.engine.query.api import Queries
from freshrec.engine.ratings import online
from freshrec.evaluation import replay
from freshrec.ranking import lists
from freshrec.ranking.query import JUDGED, Query
from freshrec.settings.model import ModelSettings
from tests.engine.event_streams import (
    decoded,
    differences,
    event,
    fingerprint,
    interactions,
    op,
)


def evaluate(batch, size=1000, *, strict=False, **settings):
    pieces = [batch[start : start + size] for start in range(0, len(batch), size)]
    total = len(batch) - len(batch.ops)
    return replay.evaluate(pieces, total, ModelSettings(**settings), strict=strict)


def slow_evaluation(batch, settings, strict):
    """Learn one event at a time, and ask the reader's code before each."""
    engine = Engine(settings)
    queries, stored, tied = Queries(engine.learned), {}, {}
    ratings, errors, positions = [], {}, []
    ranks = {method: [] for method in replay.METHODS}
    position, period, total = 0, -1, len(batch) - len(batch.ops)

    def listed(method, evidence):
        return lists.recommend(queries.view(), Query(10, method), evidence, engine.now).items

    def store(user):
        evidence = queries.evidence(queries.profile(engine.users.rows[user]), [])
        stored[user] = evidence, listed("blend", evidence)

    last_user = None
    for row, (user, item, rating, weight, time) in enumerate(
        zip(batch.users, batch.items, batch.ratings, batch.weights, batch.times, strict=True)
    ):
        if row in batch.ops:
            engine.learn(batch[row : row + 1])
            continue
        if time // settings.refresh_period > period:
            period = time // settings.refresh_period
            for known in engine.users.ids:
                store(known)
        elif last_user:
            store(last_user)
        user_row = engine.users.rows.get(user, -1)
        if not (strict and user in tied and tied[user][0] == time):
            shown = {m: queries.answer(user_row, Query(10, m), engine.now).items for m in JUDGED}
            shown["stored"] = shown["trending"]
            if user in stored:
                shown["blend"], shown["stored"] = listed("blend", stored[user][0]), stored[user][1]
                shown["next"] = listed("next", stored[user][0])
            tied[user] = time, shown
        liked = weight > 0 if math.isnan(rating) else not ratings or rating >= np.mean(ratings)
        if liked and position >= 0.2 * total:
            positions.append(position)
            for method, items in tied[user][1].items():
                ranks[method].append(items.index(item) if item in items else -1)
        if not math.isnan(rating):
            item_row = engine.catalogue.rows.get(item, -1)
            predicted = online.predict(engine.learned.model.factors, user_row, item_row, time)
            if min(user_row, item_row) >= 0:  # a new row's random start is not in `predict`
                errors[position] = rating - predicted
            ratings.append(rating)
        if np.isnan(engine.learn(batch[row : row + 1]).errors[0]):  # rated yet again
            errors.pop(position, None)
        position, last_user = position + 1, user
    return positions, ranks, errors, engine


@pytest.mark.parametrize("strict", [False, True])
def test_the_replay_equals_a_slow_evaluation_by_the_protocol(strict):
    stream = interactions(0, 400, users=20, items=60, gap=30, late=0)
    for earlier, later in itertools.pairwise(stream):  # baskets
        if later["ts"] == earlier["ts"]:
            later["user"] = earlier["user"]
    stream[300:300] = [op("item", item="i1", hidden=True), {"user": "rejected"}]
    batch = decoded(stream)
    positions, ranks, errors, engine = slow_evaluation(batch, ModelSettings(), strict)
    trace = evaluate(batch, 77, strict=strict)
    assert (trace.events, trace.rejected) == (400, {"missing_field": 1})
    assert trace.liked_positions.tolist() == positions
    for method, expected in ranks.items():
        assert trace.ranks[method].tolist() == expected, method
        assert max(expected) >= 0
    traced = dict(zip(trace.rating_positions.tolist(), trace.errors.tolist(), strict=True))
    assert len(traced) > 0.8 * np.isfinite(batch.ratings).sum()
    assert {position: traced[position] for position in errors} == pytest.approx(errors, abs=1e-4)
    assert differences(fingerprint(trace.engine), fingerprint(engine)) == []


@pytest.mark.parametrize("strict", [False, True])
def test_the_result_does_not_depend_on_how_the_log_is_cut(strict, monkeypatch):
    batch = decoded(interactions(1, 1200, users=100, items=200, gap=40, late=0))
    monkeypatch.setattr(replay, "_STEP_EVENTS", 10**9)
    whole = evaluate(batch, len(batch), strict=strict)
    monkeypatch.setattr(replay, "_STEP_EVENTS", 1)
    cut = evaluate(batch, 13, strict=strict)
    assert whole.shown == cut.shown
    assert whole.errors.tolist() == cut.errors.tolist()
    for method in replay.METHODS:
        assert whole.ranks[method].tolist() == cut.ranks[method].tolist(), method


@pytest.mark.parametrize("strict", [False, True])
def test_a_new_item_and_one_that_the_user_has_are_misses(strict):
    stream = [event(f"u{n % 5}", f"i{n}", 2 * n + again) for n in range(50) for again in (0, 1)]
    trace = evaluate(decoded(stream), strict=strict)
    assert len(trace.liked_positions) == 80
    assert {ranks.max() for ranks in trace.ranks.values()} == {-1}


@pytest.mark.parametrize("stream", [[], [op("item", item="a")], [event("u", "a", type="skip")]])
def test_a_log_with_nothing_to_score_gives_an_empty_trace(stream):
    trace = evaluate(decoded(stream))
    assert (len(trace.errors), len(trace.ranks["blend"]), trace.shown["blend"]) == (0, 0, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: synthetic.news(10_000, users=700, items=1000),
        lambda: synthetic.one_visit(10_000, items=1000),
        lambda: synthetic.shifting(10_000, users=170, items=1000),
    ],
    ids=["news", "one_visit", "shifting"],
)
def test_the_blend_is_as_good_as_each_single_method(make):
    hits = {method: ranks >= 0 for method, ranks in evaluate(make()).ranks.items()}
    assert hits["blend"].mean() > 1.5 * hits["popular"].mean()
    for method in JUDGED[2:]:
        gains = hits["blend"].astype(float) - hits[method]
        assert gains.mean() >= -1.96 * gains.std() / math.sqrt(len(gains)), method


def test_every_method_is_at_chance_on_uniformly_random_items():
    trace = evaluate(synthetic.uniform(12_000, users=1200, items=200))
    chance = 10 / 200
    margin = 3.3 * math.sqrt(chance * (1 - chance) / len(trace.liked_positions))
    rates = {method: (ranks >= 0).mean() for method, ranks in trace.ranks.items()}
    assert rates == pytest.approx(dict.fromkeys(rates, chance), abs=margin)


def test_users_and_items_keep_their_identities_when_others_expire():
    rng = np.random.default_rng(0)
    stream = [
        event(f"u{n // 9 + user}", f"i{n // 30 + item}", 60 * n)
        for n, (user, item) in enumerate(rng.integers(12, size=(2500, 2)).tolist())
    ]
    kept, expiring = (
        evaluate(decoded(stream), **s) for s in ({}, {"user_ttl": "8h", "item_ttl": "8h"})
    )
    assert expiring.engine.learned.numbering > 5 and expiring.users < kept.users / 3
    assert (expiring.items, expiring.repeats) == (kept.items, kept.repeats)
    assert expiring.liked_users.tolist() == kept.liked_users.tolist()
    hits = [(each.ranks["trending"] >= 0).mean() for each in (kept, expiring)]
    assert hits[1] >= 0.95 * hits[0] > 0.1
    assert len(expiring.item_events) == len(expiring.engine.catalogue)
