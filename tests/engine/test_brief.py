"""The short records of idle users answer nearly as whole ones do."""

import numpy as np
import orjson
import pytest

from freshrec import synthetic
from freshrec.engine.engine import Engine
from freshrec.engine.query.api import Queries
from freshrec.engine.query.documents import Publication
from freshrec.ranking import lists
from freshrec.ranking.query import Evidence, Query
from freshrec.ranking.records import Profile
from freshrec.settings.model import ModelSettings


@pytest.fixture(scope="module", autouse=True)
def as_a_large_site():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("freshrec.engine.query.brief.FEW_USERS", 1000)
        yield


@pytest.fixture(scope="module")
def engine():
    batch, engine = synthetic.one_visit(12_000, items=1000), Engine(ModelSettings())
    raters = np.array([int(user[1:]) % 3 == 0 for user in batch.users])
    batch.ratings[raters] = np.random.default_rng(0).integers(1, 6, raters.sum())
    engine.learn(batch)
    return engine


@pytest.fixture(scope="module")
def users(engine):
    """The stored documents, the stored profile and the whole one, of some idle users."""
    rows = np.arange(0, len(engine.users), 20, dtype=np.int32)
    rows = rows[engine.last_times(rows) < engine.now - 8 * 86_400]
    rows, queries = rows[engine.history_lengths(rows) <= 5], Queries(engine.learned)
    stored = Publication(engine).users(rows, engine.now)
    assert len(stored) > 100
    return [
        (each, Profile.unpack(each.profile), queries.profile(row))
        for each, row in zip(stored, rows.tolist(), strict=True)
    ]


@pytest.fixture(scope="module")
def answer(engine):
    view = Publication(engine).view()
    return lambda profile, **query: lists.recommend(
        view, Query(**query), Evidence(profile), engine.now
    )


def test_the_keys_are_small_and_keep_their_shapes(users, answer):
    for stored, _, whole in users:
        recs, similar = orjson.loads(stored.recs), orjson.loads(stored.similar)
        assert [item for item, _ in recs["items"]] == answer(whole, k=20).items
        assert len(similar["items"]) == len(similar["pairs"]) <= 4
        assert len(stored.profile) <= (434 if not whole.recent["rated"].any() else 540)


def test_all_but_the_candidates_is_kept_exactly(users):
    for _, brief, whole in users:
        for name in set(Profile._fields) - {"candidates", "later", "vector"}:
            assert np.array_equal(getattr(brief, name), getattr(whole, name)), name
        first = 0 if whole.recent["rated"].any() else ModelSettings().rank
        assert np.array_equal(brief.vector[first:], whole.vector[first:])
        assert not brief.vector[:first].any()


@pytest.mark.parametrize(
    ("method", "k"), [("blend", 10), ("later", 20), ("next", 10), ("again", 5)]
)
def test_the_first_page_is_that_of_the_whole_record(users, answer, method, k):
    same = [
        answer(brief, k=k, method=method).items == answer(whole, k=k, method=method).items
        for _, brief, whole in users
    ]
    assert np.mean(same) >= 0.97


def test_later_pages_are_full_and_mostly_the_same(users, answer):
    shared = {False: [], True: []}
    for _, brief, whole in users:
        listed, cursor = [], None
        for _ in range(5):
            page = answer(brief, k=10, cursor=cursor)
            listed, cursor = listed + page.items, page.next
        assert len(set(listed)) == 50
        same = len(set(listed) & set(answer(whole, k=50).items)) / 50
        shared[whole.recent["rated"].any()].append(same)
    assert np.mean(shared[False]) > 0.9
    assert np.mean(shared[True]) > 0.6, "a vector takes the room of some candidates"


def test_a_reason_adds_up_and_names_the_strongest_signal_and_the_first_source(users, answer):
    personal = 0
    for _, brief, whole in users:
        short, full = (answer(each, k=3, explain=True) for each in (brief, whole))
        for score, reason, whole_reason in zip(short.scores, short[4], full[4], strict=True):
            (signals, because), (all_signals, all_sources) = reason, whole_reason
            assert sum(signals.values()) == pytest.approx(score, abs=2e-3)
            assert because == all_sources[:1]
            for name in signals.keys() - {"trending"}:
                others = (abs(part) for each, part in all_signals.items() if each != "trending")
                assert abs(all_signals[name]) == pytest.approx(max(others))
                personal += 1
    assert personal > len(users)


@pytest.mark.parametrize("settings", [{"idle_list_size": 50}, {"list_size": 50}, {}])
def test_idle_users_are_whole_on_request_and_on_a_small_site(engine, settings, monkeypatch):
    if not settings:
        monkeypatch.setattr("freshrec.engine.query.brief.FEW_USERS", len(engine.users))
    copy = Engine.restore(ModelSettings(**settings), *engine.state())
    (stored,) = Publication(copy).users(np.array([1], np.int32), copy.now)
    assert len(orjson.loads(stored.recs)["items"]) == 50
    assert len(Profile.unpack(stored.profile).later) > 60
