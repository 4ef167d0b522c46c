"""Generated streams are repeatable and hold the structure that they claim."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pytest

from freshrec import synthetic
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.events.encoder import encode
from freshrec.settings.events import EventSettings

STREAMS = {
    name: getattr(synthetic, name) for name in ("demo", "news", "one_visit", "shifting", "uniform")
} | {"skewed": partial(synthetic.skewed, 300, 200)}


def numbers(ids):
    return np.array([int(text[1:]) for text in ids])


@pytest.mark.parametrize("events", [1, 3_000])
@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_stream_is_seeded_ordered_and_survives_encoding(make, events):
    batch = make(events, seed=1, end=1e9)
    assert len(batch) - len(batch.ops) == events
    assert (np.diff(batch.times) >= 0).all() and batch.times[-1] <= 1e9
    assert batch.times[-1] != make(events, seed=2, end=1e9).times[-1]
    values = [value for _, value in encode(make(events, seed=1, end=1e9))]
    decoded = Decoder(EventSettings()).messages(values, [1e9] * len(values))
    assert (decoded.users, decoded.items, decoded.ops) == (batch.users, batch.items, batch.ops)
    for column in ("ratings", "weights", "times"):
        np.testing.assert_array_equal(getattr(decoded, column), getattr(batch, column))


def test_skewed_covers_everyone_with_skew_and_few_repeats():
    parts = list(synthetic.skewed_pieces(5_000, 4_000, 250_000, size=30_000))
    batch = Batch.join(parts)
    assert max(map(len, parts)) == 30_000 and len(batch) == 250_000
    assert (np.diff(batch.times) >= 0).all()
    assert len(set(batch.users)) == 5_000 and len(set(batch.items)) > 3_960
    assert len(set(zip(batch.users, batch.items, strict=True))) > 0.97 * len(batch)
    for ids in batch.users, batch.items:
        counts = np.sort(np.bincount(numbers(ids)))
        assert counts[-len(counts) // 10 :].sum() > 0.3 * len(batch)


def test_skewed_ratings_differ_by_item_and_can_be_sparse():
    batch = synthetic.skewed(2_000, 200, 40_000, rated=0.5)
    rated = ~np.isnan(batch.ratings)
    item, ratings = numbers(batch.items)[rated], batch.ratings[rated]
    means = np.bincount(item, ratings) / np.bincount(item)
    assert rated.mean() == pytest.approx(0.5, abs=0.02)
    assert np.var(ratings - means[item]) < 0.9 * np.var(ratings)


def test_demo_has_labelled_titles_and_tastes_that_last_into_live_events():
    world = synthetic.DemoWorld()
    films = world.history(100).ops.values()
    assert len({film.title for film in films}) == len(films)
    assert all("synthetic" in film.tags for film in films)
    live = world.events(5_000, synthetic.END, synthetic.END + 1)
    own = numbers(live.users) % 8 == numbers(live.items) % 8
    assert synthetic.END <= live.times[0] <= live.times[-1] <= synthetic.END + 1
    assert own.mean() > 0.6
    assert np.nanmean(live.ratings[own]) > np.nanmean(live.ratings[~own]) + 0.5
    assert len(world.events(0, 0, 1)) == 0


def test_demo_users_react_to_what_a_list_holds():
    world = synthetic.DemoWorld()

    def reactions(shift):
        """To ten films of each user's own genre, or of another."""
        lists = {f"u{n}": [f"i{(n + shift) % 8 + 8 * k}" for k in range(10)] for n in range(600)}
        done = [(lists[user], *each) for user in lists for each in world.react(user, lists[user])]
        assert all(item in listed for listed, item, _ in done)
        return Counter(kind for *_, kind in done)

    suited, unsuited = reactions(0), reactions(1)
    assert suited["click"] > 2 * unsuited["click"] > 0
    assert suited["click"] > suited["purchase"] > 2 * unsuited["purchase"]
    assert world.react("u1", []) == world.react("u1", ["not a film of the demo"]) == []


def test_demo_trends_shift():
    def leaders(items):
        return {item for item, _ in Counter(items).most_common(30)}

    items = synthetic.demo(100_000).items
    same_days = leaders(items[-10_000::2]) & leaders(items[-9_999::2])
    weeks_apart = leaders(items[1_000:11_000:2]) & leaders(items[-9_999::2])
    assert len(weeks_apart) < len(same_days) - 4


def test_news_is_stale_in_an_hour():
    batch, first = synthetic.news(), {}
    ages = [t - first.setdefault(item, t) for item, t in zip(batch.items, batch.times, strict=True)]
    assert np.quantile(ages, 0.95) < 3_600


def test_most_users_visit_once():
    batch, times = synthetic.one_visit(), defaultdict(list)
    for user, time in zip(batch.users, batch.times, strict=True):
        times[user].append(time)
    assert np.mean([seen[-1] - seen[0] < 3_600 for seen in times.values()]) > 0.9


def test_tastes_hold_within_an_era_and_not_across():
    batch = synthetic.shifting()
    counts = np.zeros((8, 1_000, 20))
    half_era = ((batch.times - synthetic.END) // (7.5 * 86_400) + 8).astype(int).clip(0, 7)
    np.add.at(counts, (half_era, numbers(batch.users), numbers(batch.items) % 20), 1)
    favourite = counts.argmax(axis=2)
    assert (
        (favourite[0] == favourite[1]).mean() > 0.6 > 0.15 > (favourite[1] == favourite[2]).mean()
    )


def test_uniform_items_are_equally_popular():
    counts = np.bincount(numbers(synthetic.uniform().items))
    assert counts.var() == pytest.approx(counts.mean(), rel=0.15)
