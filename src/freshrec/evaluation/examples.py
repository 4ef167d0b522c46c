"""A few users' lists and items' neighbours at the end of a replay, for a person to read."""

from typing import NamedTuple

import numpy as np

from freshrec.evaluation.replay import Trace
from freshrec.ranking.documents import Listed
from freshrec.recommender import at_event_time

SHOWN = 6  # items in each list
_USERS, _TRIED_USERS = 4, 200
_ITEM_QUANTILES = 1.0, 0.99, 0.95, 0.85, 0.7, 0.5  # by number of events


class UserExample(NamedTuple):
    items: int
    history: list[str]  # newest first
    listed: list[str]


class ItemExample(NamedTuple):
    title: str
    events: int
    similar: list[str]


class Examples(NamedTuple):
    """Items go by their titles, or else their ids. Users are not named."""

    users: list[UserExample]
    items: list[ItemExample]


def choose(trace: Trace) -> Examples:
    """Users from a short history to a long one, and items from the most popular to the median."""
    engine, recommender = trace.engine, at_event_time(trace.engine)
    catalogue = engine.catalogue

    def title(item: str) -> str:
        return catalogue.titles.get(catalogue.rows[item], item)

    def titles(listed: Listed) -> list[str]:
        return [title(item) for item, _ in listed]

    rows = np.random.default_rng(0).permutation(np.unique(trace.liked_users))[:_TRIED_USERS]
    ids = [trace.user_ids[row] for row in rows.tolist() if row >= 0]
    histories = {user: history for user in ids if user and (history := recommender.export(user))}
    by_length = sorted(histories, key=lambda user: len(histories[user]))
    users = []
    for place in np.unique((np.linspace(0.3, 0.95, _USERS) * len(by_length)).astype(int)):
        for user in by_length[place : place + 1]:
            latest = [
                title(entry["item"])
                + (f" · rated {entry['rating']:g}" if "rating" in entry else "")
                for entry in histories[user][:SHOWN]
            ]
            listed = titles(recommender.recommend(user, SHOWN))
            users.append(UserExample(len(histories[user]), latest, listed))
    counts = trace.item_events
    taken = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :].tolist()
    picked = dict.fromkeys(taken[int(q * (len(taken) - 1))] for q in _ITEM_QUANTILES if taken)
    items = [
        ItemExample(title(item), int(counts[row]), titles(recommender.similar_items(item, SHOWN)))
        for row in picked
        if (item := catalogue.ids[row])
    ]
    return Examples(users, items)
