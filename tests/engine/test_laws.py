"""What holds for any stream and any settings."""

import itertools

import numpy as np
import orjson
import pytest

from freshrec import synthetic
from freshrec.engine.query.api import Queries
from freshrec.engine.query.documents import Publication
from freshrec.ranking import lists
from freshrec.ranking.query import JUDGED, METHODS, Evidence, Query
from freshrec.ranking.records import Profile
from freshrec.ranking.view import Shared, View
from tests.engine.event_streams import (
    DAY,
    answer,
    decoded,
    differences,
    event,
    eventful,
    feed,
    fingerprint,
    interactions,
    op,
    restored,
    scores,
    trained,
)

ODD_SETTINGS = [
    {},
    {"window": 1, "neighbours": 1, "rank": 0, "time_rank": 0, "id_horizon": 1, "list_size": 1},
    {"window": 300, "neighbours": 700, "rank": 17, "time_rank": 5, "allow_seen": True},
    {"ratings_only": True},
    {"max_item_age": 40_000, "max_per_tag": 1, "newcomer_share": 1, "id_horizon": 50},
    {"blend_without": ["trending", "came_next", "tags"], "rating_scale": (1, 5)},
]
any_settings = pytest.mark.parametrize("settings", ODD_SETTINGS, ids=lambda s: "-".join(s))


def ask_everything(engine):
    publication = Publication(engine)
    publication.users(np.arange(len(engine.users))[-5:], engine.now)
    publication.items(np.arange(len(engine.catalogue))[-5:], engine.now)
    return [answer(engine, "u0", 10, method, explain=True) for method in METHODS]


def assert_finite(engine):
    _, arrays = engine.state()
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    assert [name for name, array in floats.items() if np.isnan(array).any()] == []
    assert np.isfinite(Queries(engine.learned).view().shared.blend).all()
    for listed in ask_everything(engine):
        assert np.isfinite(listed.scores).all()
        assert len(set(listed.items)) == len(listed.items)


@any_settings
def test_batch_boundaries_change_nothing(settings):
    stream = eventful(0, 1500)
    whole = trained(stream, **settings)
    assert whole.counts["duplicates"] or whole.settings.id_horizon == 1
    assert whole.counts["erased"] and whole.rejections
    rng = np.random.default_rng(0)
    for cuts in range(1, len(stream)), sorted(rng.integers(len(stream), size=25)):
        pieces = trained(**settings)
        for start, stop in itertools.pairwise([0, *cuts, len(stream)]):
            feed(pieces, *stream[start:stop])
        assert differences(fingerprint(whole), fingerprint(pieces)) == []


def test_a_very_long_batch_equals_its_pieces():
    batch, whole, pieces = synthetic.one_visit(40_000), trained(), trained()
    whole.learn(batch)
    for start in range(0, len(batch), 7001):
        pieces.learn(batch[start : start + 7001])
    assert differences(fingerprint(whole), fingerprint(pieces)) == []


@any_settings
def test_restoring_changes_nothing_now_or_later(settings):
    stream = eventful(1, 1500)
    steady, resumed = trained(**settings), trained(**settings)
    for start, stop in itertools.pairwise([0, 0, 1, 9, 400, 1100, len(stream)]):
        resumed = restored(resumed)
        assert ask_everything(resumed) == ask_everything(steady)
        for engine in steady, resumed:
            feed(engine, *stream[start:stop])
        assert differences(fingerprint(steady), fingerprint(resumed)) == []


@any_settings
def test_asking_and_the_scoreboard_change_nothing(settings):
    stream = eventful(2, 1000)
    quiet, asked = trained(stream, **settings), trained(**settings)
    for start in range(0, len(stream), 150):
        asked.learn(decoded(stream[start : start + 150], asked.settings), judge_every=4)
        ask_everything(asked)
        answer(asked, "stranger", recent=["i1", "unknown"], exclude=["other"], tags=("none",))
    assert asked.scoreboard.judged > 50
    assert differences(fingerprint(quiet), fingerprint(asked)) == []
    assert ask_everything(quiet) == ask_everything(asked)


def test_the_scoreboard_does_not_depend_on_batches():
    batch, whole, pieces = decoded(eventful(3, 1500)), trained(), trained()
    whole.learn(batch, judge_every=3)
    for start in range(0, len(batch), 37):
        pieces.learn(batch[start : start + 37], judge_every=3)
    assert vars(whole.scoreboard) == vars(pieces.scoreboard)
    assert min(whole.scoreboard.hits.values()) > 0


def nearly_everything_seen():
    stream = [event("u0", f"i{n}", 3 * DAY + n) for n in range(596)]
    stream += [event("u1", f"i{n}", 3 * DAY + n) for n in range(560)]
    return interactions(5, 2500, 20, 600, gap=60) + stream


def catalogue_without_events():
    stream = [{"op": "item", "item": f"i{n}", "tags": [f"t{n % 3}"], "ts": 0} for n in range(400)]
    stream += [op("item", item=f"i{n}", hidden=True) for n in range(6, 160)]
    return stream + interactions(6, 40, 6, 5)


def users_without_a_past():
    return [
        *interactions(7, 900, 10, 200),
        event("looker", "i1", 2 * DAY, type="impression"),
        event("undoer", "i1", 2 * DAY),
        op("unrate", 2 * DAY, user="undoer", item="i1"),
        op("merge", user="visitor", into="account"),
    ]


SITES = {
    "eventful": lambda: eventful(4, 2000, users=30, operations=0.2),
    "tiny": lambda: eventful(5, 60, users=8, items=5),
    "seen": nearly_everything_seen,
    "catalogue": catalogue_without_events,
    "pastless": users_without_a_past,
}


@pytest.mark.parametrize(
    "settings",
    [{"newcomer_share": 1}, {"allow_seen": True}, *ODD_SETTINGS[1::2], ODD_SETTINGS[4]],
    ids=lambda settings: "-".join(settings),
)
@pytest.mark.parametrize("site", SITES)
def test_the_compiled_paths_give_the_readers_lists(site, settings):
    engine = trained(SITES[site](), **settings)
    queries, judge, now = Queries(engine.learned), engine.judge, engine.now
    rows = np.array([-1, *sorted(set(engine.users.rows.values()))], np.int32)
    for k in (3, 10, 45):
        for row, listed in zip(rows.tolist(), queries.plain_lists(rows, k, now), strict=True):
            expected = queries.answer(row, Query(k), now)
            assert [item for item, _ in listed] == expected.items
            assert [score for _, score in listed] == pytest.approx(expected.scores, abs=1e-5)
    for k in (3, 45):
        tastes = queries.plain_lists(rows, k, now, "taste")
        for row, listed in zip(rows.tolist(), tastes, strict=True):
            expected = queries.answer(row, Query(k, "taste"), now)
            assert [score for _, score in listed] == pytest.approx(expected.scores, abs=1e-4)
            apart = np.abs(np.subtract.outer(expected.scores, expected.scores)) > 1e-4
            for place in np.flatnonzero(apart.sum(axis=1)[:-1] == len(listed) - 1):
                assert listed[place][0] == expected.items[place]
    view = View(engine.catalogue, Shared.unpack(queries.view().shared.pack()))
    query = Query(engine.settings.list_size)
    for row, stored in zip(rows[1:], Publication(engine).users(rows[1:], now), strict=True):
        read = lists.recommend(view, query, Evidence(Profile.unpack(stored.profile)), now)
        assert read.items == queries.answer(row, query, now).items
        assert [item for item, _ in orjson.loads(stored.recs)["items"]] == read.items
    for row in rows.tolist():
        for method, judged in zip(JUDGED, judge.lists(row, judge.freeze(row)), strict=True):
            expected = queries.answer(row, Query(10, method), now).items
            assert queries.item_ids(judged[judged >= 0]) == expected, (row, method)


@any_settings
def test_extreme_times_weights_and_ratings_leave_everything_finite(settings):
    rng = np.random.default_rng(0)
    weights = {"huge": 1000, "tiny": 1e-300, "awful": -1000}
    kinds = [{"type": name} for name in weights] + [{"rating": r} for r in (1e6, -1e6, 1e-30, 0, 3)]
    stream = [
        message
        | kinds[rng.integers(len(kinds))]
        | {"ts": float(rng.choice([0, 1e-9, 1, 9e8, 2e9]))}
        for message in interactions(8, 3000, 30, 100)
    ]
    stream += [event("bot", "i0", type="huge")] * 3000
    assert_finite(trained(stream, event_weights=weights, **settings))


def test_the_widest_settings_and_a_flood_of_operations_fit_the_working_memory():
    stream = [event(f"u{n % 2}", f"i{n // 2}", n) for n in range(1400)]
    stream += [event(f"v{n}", f"j{n}", 1400) for n in range(127)]
    stream += [op("item", item=f"k{n}", tags=[f"t{n % 90}"]) for n in range(500)]
    stream += [op("merge", user="u1", into="u2"), *interactions(9, 300)]
    engine = trained(stream, window=4096, neighbours=4096, rank=512, time_rank=64, list_size=1000)
    assert_finite(engine)
    assert (engine.judge.lists(0, engine.judge.freeze(0)) >= 0).all()


def test_history_costs_at_most_33_bytes_an_entry_at_25_entries_a_user():
    engine, batch = trained(), synthetic.uniform(30_000, users=1200, items=20_000)
    engine.learn(batch)
    history, (_, arrays) = engine.learned.model.history, engine.state()
    size = sum(array.nbytes for name, array in arrays.items() if name.startswith("history."))
    entries = len(set(zip(batch.users, batch.items, strict=True)))
    assert (size + history.slots.nbytes) / entries <= 33


def test_changed_settings_take_effect_on_restore():
    changed = {
        "trending_half_life": 60,
        "user_pair_half_life": 60,
        "interest_half_life": 60,
        "neighbours": 5,
        "user_neighbours": 3,
        "max_item_age": DAY,
        "allow_seen": True,
    }
    stream = interactions(0, 800, items=100)
    before = trained(stream)
    after, fresh = restored(before, **changed), trained(stream, **changed)
    for method in ("trending", "item_cf", "user_cf"):
        assert scores(after, "u9", method) == scores(fresh, "u9", method)
        assert scores(after, "u9", method) != scores(before, "u9", method)
