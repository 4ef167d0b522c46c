"""Idle users, expiry, shards' guests and compaction."""

import itertools

import numpy as np
import pytest

from freshrec import synthetic
from freshrec.engine import export, tidying
from freshrec.engine.query.api import Queries
from freshrec.engine.query.documents import Publication
from freshrec.engine.signals import pair_table
from freshrec.engine.state import history
from freshrec.ranking.query import METHODS
from freshrec.shard import WHOLE, Shard
from tests.engine.event_streams import (
    DAY,
    HOUR,
    answer,
    decoded,
    differences,
    event,
    eventful,
    feed,
    fingerprint,
    op,
    restored,
    scores,
    trained,
    values,
)

CASES = {
    "idle": ({}, WHOLE),
    "ttls": ({"user_ttl": DAY, "item_ttl": DAY / 2}, WHOLE),
    "items": ({"item_ttl": DAY, "exclude_seen": ["purchase"]}, WHOLE),
    "ratings": ({"ratings_only": True, "user_ttl": 2 * DAY, "item_ttl": DAY}, WHOLE),
    "shard": ({}, Shard(3, 1)),
}
any_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(tidying, "RESIDENT_USERS", 12)
    monkeypatch.setattr(tidying, "_LEAST_EVENTS", 50)


def started(case, stream=()):
    settings, shard = CASES[case]
    engine = trained(**settings)
    engine.learned.shard = shard
    feed(engine, *stream)
    return engine


def churning(seed, count=2500):
    stream = eventful(seed, count, users=400, items=400)
    for number, message in enumerate(stream):
        if message.get("op") == "item" and "tags" in message:
            message |= {"title": f"word{number} word", "attrs": {"n": number, "t": f"t{number}"}}
            message |= {"embedding": [1.0, number % 5, -2.0], "group": f"g{number % 50}"}
    return stream


def idle_ids(engine):
    rows = np.flatnonzero(engine.learned.model.slots.row_records["place"] < 0)
    return engine.users.ids.at(rows)


def assert_consistent(engine):
    """Every slot, place and item row that is held anywhere means what it should."""
    state, model, items = engine.learned, engine.learned.model, len(engine.catalogue)
    past, held, (users, _, places, tokens, *_) = model.history, model.slots, state.sizes
    owners, codes = past.links["user"].repeat(history.CHUNK)[:places], past.entries["code"][:places]
    taken = np.flatnonzero(codes)
    assert (codes >> 7).max(initial=0) < max(items, 1)
    assert (np.bincount(owners[taken], minlength=users) == past.user_heads["length"][:users]).all()
    assert not past.entries[places:].view(np.uint8).any()
    slotted = np.flatnonzero(held.user_rows[:users])
    assert (state.slots_of(held.user_rows[slotted] - 1) == slotted).all()
    rows = np.flatnonzero(engine.users.ids.in_use()).astype(np.int32)
    idle = np.count_nonzero(held.idle_rows)
    assert engine.history_lengths(rows).sum() == len(taken) + idle
    assert idle == np.count_nonzero(past.idle_entries["code"])
    assert state.item_ids[:] == engine.catalogue.ids
    if engine.settings.ratings_only:
        return
    signals = model.signals
    counted = np.bincount(owners[codes & history.COUNTED != 0], minlength=users)
    assert (counted == signals.user_neighbours.user_items[:users]).all()
    members = signals.user_neighbours.item_members
    item, _ = some = np.nonzero(members["user"])
    assert (owners[members["place"][some]] == members["user"][some] - 1).all()
    assert (codes[members["place"][some]] >> 7 == item).all()
    item, _ = some = np.nonzero(signals.takers.item_places)
    found = codes[signals.takers.item_places[some] - 1]
    assert ((found >> 7 == item) | (found == 0)).all()
    table = signals.item_neighbours.item_pairs[:items]
    partners = table.reshape(items, -1, 4, pair_table.WAYS)[:, :, 0].astype(int) - 1
    assert partners.max() < items
    buckets = np.arange(partners.shape[1])[:, None]
    assert ((partners < 0) | (partners % len(buckets) == buckets)).all()
    assert model.recent_items.user_steps[:, :16].max() <= items
    content = signals.content
    having = np.bincount(content.item_tokens.ravel(), minlength=tokens)[1:]
    assert (having == content.token_counts[1:tokens, 0]).all()
    for token, member in zip(*np.nonzero(content.token_members[:tokens]), strict=True):
        assert content.token_members[token, member] <= items
    leaders = model.blend.leaders[: model.blend.leader_count[0]]
    assert sorted(leaders) == np.flatnonzero(model.blend.item_leading).tolist()


def ask_everything(engine):
    rows = np.arange(0, len(engine.users), 7)
    stored = Publication(engine).users(rows, engine.now)
    user = next(iter(idle_ids(engine) or engine.users.rows), None)
    return stored, [answer(engine, user, 10, method, explain=True) for method in METHODS]


@any_case
def test_batches_restoring_and_asking_change_nothing(case):
    stream = churning(0)
    whole, pieces = started(case, stream), started(case)
    assert idle_ids(whole) and whole.learned.model.clock["absent_pairs"]
    assert whole.learned.numbering or not whole.settings.item_ttl
    cuts = sorted(np.random.default_rng(0).integers(len(stream), size=12))
    for start, stop in itertools.pairwise([0, *cuts, len(stream)]):
        pieces.learn(decoded(stream[start:stop], pieces.settings), judge_every=9)
        assert_consistent(pieces)
        before = ask_everything(pieces)
        pieces = restored(pieces)
        assert (ask_everything(pieces), pieces.relearned) == (before, [])
    assert differences(fingerprint(whole), fingerprint(pieces)) == []
    singly = started(case)
    for message in stream:
        feed(singly, message)
    assert differences(fingerprint(whole), fingerprint(singly)) == []


@any_case
def test_relearning_and_retraining_go_on_after_compaction(case):
    stream = churning(1)
    engine = started(case, stream[:1500])
    histories = {user: values(engine, user) for user in engine.users.rows}
    engine = restored(engine, window=9, rank=8)
    assert engine.relearned
    assert_consistent(engine)
    assert {user: values(engine, user) for user in engine.users.rows} == histories
    feed(engine, *stream[1500:1700])
    assert idle_ids(engine)
    retrain = engine.begin_retrain()
    feed(engine, *stream[1700:2200])
    retrain.run()
    assert engine.finish_retrain().reason != "cancelled"
    feed(engine, *stream[2200:])
    assert_consistent(engine)


def test_idle_users_keep_their_histories_and_all_that_is_counted(monkeypatch):
    stream = churning(2)
    idling = trained(stream)
    gone = [op("forget", 30 * DAY, user=user) for user in idle_ids(idling)[::2]]
    assert len(gone) > 30
    feed(idling, *gone)
    monkeypatch.setattr(tidying, "RESIDENT_USERS", 10**6)
    resident = trained(stream + gone)
    assert not idle_ids(resident)
    assert sorted(idling.users.rows) == sorted(resident.users.rows)
    for user in resident.users.rows:
        assert values(idling, user) == values(resident, user)
    assert scores(idling, None, "trending") == scores(resident, None, "trending")
    ours, theirs = (each.learned.model.signals for each in (idling, resident))
    items = len(idling.catalogue)
    assert (
        ours.item_neighbours.item_users[:items] == theirs.item_neighbours.item_users[:items]
    ).all()
    assert ours.item_features.totals == pytest.approx(theirs.item_features.totals)
    dumped = [
        sorted(pair for b in export.histories(each) for pair in zip(b.users, b.items, strict=True))
        for each in (idling, resident)
    ]
    assert dumped[0] == dumped[1]


def test_an_idle_users_lists_stay_their_own():
    rng, stream = np.random.default_rng(0), []
    for user in range(1500):
        for step, item in enumerate(rng.choice(20, 5, replace=False)):
            stream.append(event(user, f"{'ab'[user % 2]}{item}", 600 * user + step))
    engine = trained(stream)
    engine.tidy()
    users = idle_ids(engine)[:200]
    assert len(users) == 200
    for user in users:
        listed = answer(engine, user, 5, "next").items
        assert {item[0] for item in listed} == {"ab"[int(user) % 2]}
        assert not set(listed) & set(values(engine, user))
    ids, tastes = export.vectors(engine)["user_taste"]
    assert len(ids) == 1500 and tastes.any(axis=1).all()


def test_an_idle_users_predictions_are_as_with_a_slot(monkeypatch):
    stream = [
        event(f"u{user}", f"i{(user + step) % 20}", 600 * user, rating=1 + user % 4 + step % 2)
        for user in range(400)
        for step in range(6)
    ]
    engine = trained(stream)
    rows = engine.users.rows_of(idle_ids(engine)[100:300]).tolist()
    monkeypatch.setattr(tidying, "RESIDENT_USERS", 10**6)
    ours, theirs = (
        np.array([Queries(each.learned).predict(row, 15) for row in rows])
        for each in (engine, trained(stream))
    )
    assert np.abs(ours - theirs).mean() < 0.25 * theirs.std()


def test_a_user_who_returns_during_a_retrain_keeps_their_ratings():
    batch, engine = synthetic.skewed(200, 100, 12_000), trained()
    feed(engine, *(event("harsh", f"i{n}", n, rating=1) for n in range(8)))
    engine.learn(batch)
    feed(engine, *({"user": f"v{n}", "item": "i0", "ts": engine.now} for n in range(200)))
    feed(engine, *({"user": f"w{n}", "item": "i0", "ts": engine.now + DAY} for n in range(20)))
    engine.tidy()
    assert "harsh" in idle_ids(engine)
    retrain = engine.begin_retrain()
    feed(engine, {"user": "harsh", "item": "i9", "ts": engine.now})
    queries, row = Queries(engine.learned), engine.users.rows["harsh"]
    before = queries.predict(row, 20) - queries.predict(-1, 20)
    retrain.run()
    assert engine.finish_retrain().accepted
    assert queries.predict(row, 20) - queries.predict(-1, 20) < before / 2 < -0.1


def test_forgetting_an_idle_user_leaves_no_trace():
    others = [event(f"u{n}", f"i{n % 9}", DAY + 100 * n) for n in range(200)]
    engine = trained([event("a secret name", "i0", 1234.5), *others])
    assert "a secret name" in idle_ids(engine)
    traces = b"a secret", np.float64(event("", "", 1234.5)["ts"]).tobytes()

    def held():
        _, arrays = engine.state()
        del arrays["item_flags.item_records"]  # an item keeps its date
        return [any(trace in each.tobytes() for each in arrays.values()) for trace in traces]

    assert held() == [True, True]
    feed(engine, op("forget", 2 * DAY, user="a secret name"))
    assert held() == [False, False]


def visitors(second, count=5):
    return [event(f"v{n}", "fresh", second + n) for n in range(count)]


def test_an_expired_user_goes_and_the_counts_stay():
    start = [event("old", "a"), event("old", "b", 1), op("merge", 2, user="cookie", into="old")]
    start += [event("looker", "a", 3), event("looker", "b", 20 * DAY, type="impression")]
    engine = trained(start, user_ttl="30d")
    assert not feed(engine, *visitors(29 * DAY)).expired
    row, changes = engine.users.rows["old"], feed(engine, *visitors(34 * DAY))
    assert (changes.expired, changes.freed, changes.removed) == (["old", "cookie"], [row], [])
    assert {"old", "cookie"}.isdisjoint(engine.users.rows) and "looker" in engine.users.rows
    assert scores(engine, None, "popular").items() >= {"a": 2, "b": 1}.items()
    assert not engine.users.cutoffs
    feed(engine, event("old", "b", 35 * DAY))
    assert (values(engine, "old"), engine.users.rows["old"]) == ({"b": 1}, row)


def test_one_wrong_clock_expires_nothing():
    engine = trained(visitors(0), user_ttl="1d", item_ttl="1d")
    changes = feed(engine, *(event("fast", f"i{n}", 400 * DAY + n) for n in range(300)))
    assert (changes.expired, changes.expired_items, engine.tidy().expired) == ([], [], [])
    assert len(engine.users.rows) == 6


def test_expired_items_go_and_the_others_keep_all_that_they_had():
    def described(name, second):
        details = {"title": f"{name} title", "tags": [name], "attrs": {"price": len(name)}}
        return op("item", second, item=name, group=name, **details)

    stream = [described(name, 0) for name in ("stale", "listed", "tea", "teapot")]
    stream += [event(f"u{n}", item, n) for n in range(9) for item in ("stale", "tea", "teapot")]
    stream += [op("item", 9 * DAY, item="listed", hidden=True)]
    stream += [event("w", item, 9 * DAY) for item in ("tea", "teapot")]
    engine = trained(stream, item_ttl="10d")
    changes = feed(engine, *visitors(12 * DAY))
    assert (changes.expired_items, changes.renumbered) == (["stale"], True)
    assert_consistent(engine)
    assert values(engine, "u0") == {"tea": 1, "teapot": 1}
    kept = {
        item: (u.title, u.tags, u.attrs, u.group, u.hidden) for item, u in export.catalogue(engine)
    }
    assert kept.pop("fresh") == (None,) * 5
    assert kept == {
        name: (f"{name} title", (name,), {"price": len(name)}, name, name == "listed" or None)
        for name in ("listed", "tea", "teapot")
    }
    feed(engine, event("new", "tea", 12 * DAY + 9))
    assert list(scores(engine, "new", "item_cf")) == ["teapot"]
    assert len(engine.learned.vocabulary) == 7


def test_a_shard_keeps_its_own_users_and_counts_everyone():
    stream = [event(f"u{n}", f"i{n % 7}", 600 * n) for n in range(1000)]
    shard, whole = CASES["shard"][1], trained(stream)
    own = [f"u{n}" for n in range(1000) if shard.owns(f"u{n}")]
    linked, other = [f"u{n}" for n in range(20) if not shard.owns(f"u{n}")][:2]
    cookies = {shard.owns(name): name for name in map("c{}".format, range(20))}
    merges = [op("merge", user=cookies[True], into=linked)]
    merges += [op("merge", user=cookies[False], into=other)]
    engine = started("shard", merges)
    changes = feed(engine, *stream)
    assert not changes.expired and changes.freed
    assert all(values(engine, user) for user in [*own, cookies[True], "u998", "u999"])
    assert cookies[False] in engine.users.rows and not values(engine, other)
    guests = set(engine.users.rows) - set(own)
    assert len(guests) < 2.3 * DAY / 600
    assert engine.own_users() == len(own)
    assert scores(engine, None, "trending") == scores(whole, None, "trending")


@pytest.mark.parametrize("forgets", [False, True])
def test_the_state_stays_level_under_churn(forgets, monkeypatch):
    monkeypatch.setattr(tidying, "RESIDENT_USERS", 10**6)
    lifetime, sizes = 1500, []
    engine = trained(**({} if forgets else {"user_ttl": lifetime * 60, "item_ttl": lifetime * 60}))
    for turn in range(0, 6 * lifetime, 500):
        stream = []
        for n in range(turn, turn + 500):
            items = (n % 50, n % 7) if forgets else (n // 10, n // 25 - 9)
            stream += [event(f"visitor-{n}", f"i{item}", 60 * n) for item in items]
            stream += [op("forget", 60 * n, user=f"visitor-{n - lifetime}")] * forgets
        feed(engine, *stream)
        sizes.append(engine.learned.sizes[:5])
    early, late = np.mean(sizes[6:9], axis=0), np.max(sizes[9:], axis=0)
    assert (late <= 1.3 * early).all()
    assert_consistent(engine)


def test_an_idle_user_of_two_events_is_stored_in_under_160_bytes():
    def stored_bytes(count):
        engine, batch = trained(), synthetic.uniform(2 * count, users=10, items=50)
        users = [f"{n // 2:032x}" for n in range(len(batch))]
        engine.learn(
            type(batch)(users, batch.items, batch.ratings, batch.weights, times(batch), batch.keys)
        )
        engine.tidy()
        return sum(each.nbytes for each in engine.state()[1].values())

    def times(batch):
        return HOUR * np.arange(len(batch), dtype=float)

    assert (stored_bytes(6000) - stored_bytes(1000)) / 5000 < 160
