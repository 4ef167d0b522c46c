"""Who has acted lately: the time that several users have reached, and a sample of their events."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Rows
from freshrec.engine.jit.decorators import inlined
from freshrec.engine.jit.intrinsics import mix
from freshrec.engine.state.renumbering import Lookup, from_one

VERSION = 1
_QUORUM = 3
_SAMPLE, _SAMPLED_ONE_IN = 4096, 4
_LEAST_SAMPLE, _LEAST_USERS = 100, 20
_OUTSIZE_SHARE, _OUTSIZE_TIMES_MEDIAN = 0.1, 10


class Activity(NamedTuple):
    latest_users: Rows  # the last few different users + 1, latest first
    latest_times: Doubles
    sampled_users: Rows  # a ring of user + 1


def create() -> Activity:
    return Activity(np.zeros(_QUORUM, np.int32), np.zeros(_QUORUM), np.zeros(_SAMPLE, np.int32))


def renumber_users(state: Activity, users: Lookup, places: Lookup) -> None:
    """One of the latest who has gone becomes -1, and so still counts as somebody."""
    known = state.latest_users > 0
    numbers = users(state.latest_users[known] - 1)
    state.latest_users[known] = np.where(numbers < 0, -1, numbers + 1)
    from_one(state.sampled_users, users)


@inlined
def note(activity: Activity, number: int, user: int, time: float) -> None:
    """Note the event with this number."""
    users, times = activity.latest_users, activity.latest_times
    turn = number // _SAMPLED_ONE_IN
    if number % _SAMPLED_ONE_IN == np.int64(mix(turn) % np.uint64(_SAMPLED_ONE_IN)):
        activity.sampled_users[turn % _SAMPLE] = user + 1
    place = 0
    while place < _QUORUM - 1 and users[place] != user + 1:
        place += 1
    if time >= times[place]:
        while place and times[place - 1] <= time:
            users[place], times[place] = users[place - 1], times[place - 1]
            place -= 1
        users[place], times[place] = user + 1, time


def agreed_time(activity: Activity) -> float:
    """The newest time that several users have reached. One user's clock cannot move it."""
    last = _QUORUM - 1
    return float(activity.latest_times[last if activity.latest_users[last] else 0])


def outsize(activity: Activity) -> list[tuple[int, float]]:
    """The users who sent far more of the recent events than others, with their shares."""
    sample = activity.sampled_users[activity.sampled_users > 0]
    users, counts = np.unique(sample - 1, return_counts=True)
    if len(sample) < _LEAST_SAMPLE or len(users) < _LEAST_USERS:
        return []
    least = max(_OUTSIZE_SHARE * len(sample), _OUTSIZE_TIMES_MEDIAN * np.median(counts))
    places = [place for place in np.argsort(-counts)[:10] if counts[place] >= least]
    return [(int(users[place]), float(counts[place] / len(sample))) for place in places]
