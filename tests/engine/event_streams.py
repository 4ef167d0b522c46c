"""Random streams of messages, and shorthand for feeding them to an engine and queries it."""

import json

import numpy as np

from freshrec.engine.engine import Engine
from freshrec.engine.query.api import Queries
from freshrec.events.decoder import Decoder
from freshrec.ranking.query import Query
from freshrec.settings.model import ModelSettings

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
ARRIVAL = 2e9
WEIGHTS = {"view": 1, "like": 2, "purchase": 5, "impression": 0, "skip": -1, "dislike": -3}


def event(user, item, second=0, **fields):
    return {"user": user, "item": item, "ts": START + second, **fields}


def op(name, second=0, **fields):
    return {"op": name, "ts": START + second, **fields}


def decoded(messages, settings=None):
    return Decoder(settings or ModelSettings()).documents(messages, [ARRIVAL] * len(messages))


def feed(engine, *messages):
    return engine.learn(decoded(messages, engine.settings))


def trained(messages=(), **settings):
    engine = Engine(ModelSettings(**settings), b"key")
    feed(engine, *messages)
    return engine


def interactions(seed, count, users=25, items=40, gap=200, late=0.15):
    """Ratings, some negative, and events of several types. Pairs repeat, and some come late."""
    rng = np.random.default_rng(seed)
    seconds = np.cumsum(rng.exponential(gap, count) * (rng.random(count) < 0.8)).round()
    seconds -= (rng.exponential(30 * gap, count) * (rng.random(count) < late)).round()
    kinds = [{"type": name} for name in (*WEIGHTS, "view", "view")]
    kinds += [{"rating": rating} for rating in (-1, 1, 3, 4, 4.5, 5)]
    return [
        event(f"u{user}", f"i{item}", second, **kinds[kind])
        for user, item, second, kind in zip(
            (users * rng.random(count) ** 2).astype(int),
            (items * rng.random(count) ** 2).astype(int),
            seconds.tolist(),
            rng.integers(len(kinds), size=count),
            strict=True,
        )
    ]


def eventful(seed, count, users=60, items=300, operations=0.1):
    """Interactions with ids, among resent ones, every operation, bad messages and a replay."""
    rng, messages = np.random.default_rng(seed), []
    for number, message in enumerate(interactions(seed, count, users, items)):
        messages.append({**message, "id": f"{'file:' * (number % 3 == 0)}{number}"})
        if rng.random() >= operations:
            continue
        user, item, ts = message["user"], message["item"], message["ts"]
        other, fresh = f"u{rng.integers(users)}", f"new{number}"
        tags = [f"t{tag}" for tag in rng.integers(5, size=2)]
        choices = [
            {"op": "item", "item": item, "tags": tags, "title": "A title"},
            {"op": "item", "item": fresh, "tags": tags},
            {"op": "item", "item": item, "hidden": bool(rng.integers(2))},
            {"op": "item", "item": item, "expires_at": ts + int(rng.integers(DAY))},
            {"op": "unrate", "user": user, "item": item},
            {"op": "merge", "user": other, "into": user},
            {"op": "forget", "user": other, "ts": ts - HOUR},
            {"op": "retrain"},
            {"user": user, "item": item, "rating": "many"},
            messages[rng.integers(len(messages))],
        ]
        chances = np.array([6, 3, 2, 2, 3, 0.5, 0.5, 1, 1, 3])
        messages.append({"ts": ts, **choices[rng.choice(len(choices), p=chances / chances.sum())]})
    return messages + messages[: count // 10]


def fingerprint(engine):
    meta, arrays = engine.state()
    parts = {name: (array.shape, array.tobytes()) for name, array in arrays.items()}
    return parts | {name: json.dumps(value) for name, value in meta.items()}


def differences(first, second):
    """The names of the parts in which two fingerprints differ."""
    return [name for name in first | second if first.get(name) != second.get(name)]


def restored(engine, **settings):
    meta, arrays = engine.state()
    meta, arrays = json.loads(json.dumps(meta)), {k: array.copy() for k, array in arrays.items()}
    return Engine.restore(ModelSettings(**meta["settings"] | settings), meta, arrays)


def answer(engine, user=None, k=10, method="blend", **query):
    row = engine.users.rows.get(user or "", -1)
    return Queries(engine.learned).answer(row, Query(k, method, **query), engine.now)


def scores(engine, user, method):
    """The items with a positive score by this method itself, without what fills the list."""
    listed = answer(engine, user, 1000, method)
    pairs = zip(listed.items, listed.scores, strict=True)
    return {item: score for item, score in pairs if score > 0 and listed.source == method}


def values(engine, user):
    """The user's items with the rating or weight of each."""
    if user not in engine.users.rows:
        return {}
    past = Queries(engine.learned).pasts(engine.users.rows_of([user]))[0]
    return {engine.catalogue.ids[item]: value for _, item, value, *_ in past.tolist()}
