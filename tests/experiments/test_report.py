"""The report's verdicts, intervals and warnings."""

import numpy as np
import pytest

from benchmarks import verdicts
from freshrec.ranking import sequential
from freshrec.ranking.query import QueryError
from freshrec.ranking.report import TOO_EARLY, Reports
from freshrec.ranking.sequential import Share
from freshrec.ranking.shelves import Shelves
from freshrec.ranking.showings import CROSSED, LISTS, Count
from freshrec.settings.events import EventSettings
from freshrec.settings.sources import SettingsError

VARIANTS = {"old": {"external": True}, "new": {}}
BUYING = {"purchase": verdicts.RATE}


def count(label="", last=0, **variants):
    """Each variant is its users and then, by kind, how many of them did it."""
    rows = [
        (name, kind, did, did, 0)
        for name, (users, kinds) in variants.items()
        for kind, did in ({LISTS: users} | kinds).items()
    ]
    return Count("home", label, 0, last, False, rows)


def report(*counts, asked=None, **table):
    shelves = Shelves({"home": {"variants": VARIANTS} | table})
    return Reports(shelves, counts, EventSettings().weights).of("home", asked)


def codes(answer):
    return [each["code"] for each in answer["warnings"]]


@pytest.mark.parametrize("variants", [2, 3])
def test_at_most_one_experiment_in_twenty_between_equals_ever_has_a_winner(variants):
    days = verdicts.simulated([BUYING] * variants, 2 * verdicts.fixed_size(), 30)
    assert 950 <= verdicts.first_verdicts(*days).count(TOO_EARLY) < 1000


def test_a_lift_of_a_tenth_is_found_four_times_in_five_with_twice_the_fixed_size():
    size = 2 * verdicts.fixed_size()
    users, acted = verdicts.simulated([BUYING, {"purchase": 0.055}], size, 30)
    assert size == pytest.approx(62_468, abs=2)
    assert users[-1].mean() == pytest.approx(size, rel=0.001)
    assert (acted["purchase"][-1] / users[-1]).mean(axis=0) == pytest.approx([0.05, 0.055], 0.005)
    assert verdicts.first_verdicts(users, acted).count("better") >= 800


@pytest.mark.parametrize(("rate", "ratio"), [(0.05, 1.1), (0.01, 3), (0.8, 0.5), (0.9, 1.1)])
def test_an_interval_holds_the_true_lift_at_every_look(rate, ratio):
    draw, missed = np.random.default_rng(0), 0
    for _ in range(40):
        did = draw.binomial(1000, (rate * ratio, rate), (12, 2)).cumsum(axis=0).tolist()
        shares = [[Share(each, 1000 * day) for each in both] for day, both in enumerate(did, 1)]
        ends = [sequential.lift_interval(*each, 0.05) or (-1, np.inf) for each in shares]
        missed += not all(low < ratio - 1 < high for low, high in ends)
        assert 1 + ends[-1][1] < 3 * (1 + ends[-1][0])
    assert missed <= 2


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (495, 640, "better"),
        (640, 495, "worse"),
        (495, 520, TOO_EARLY),
        (100, 0, "worse"),
        (0, 100, "better"),
        (0, 3, TOO_EARLY),
        (4000, 4000, TOO_EARLY),
    ],
)
def test_the_verdict_agrees_with_the_interval(old, new, verdict):
    answer = report(count(old=(4000, {"purchase": old}), new=(4000, {"purchase": new})))
    control, ours = answer["variants"].values()
    own = ours["types"]["purchase"]
    assert (control["verdict"], ours["verdict"], own["verdict"]) == (None, verdict, verdict)
    assert verdict in answer["summary"] and not answer["warnings"]
    if old:
        low, high = own["lift_interval"]
        assert low <= own["lift"] == pytest.approx(new / old - 1) and own["lift"] <= high
        assert (low < 0 < high) == (verdict == TOO_EARLY)
    else:
        assert own["lift"] is own["lift_interval"] is None


def test_the_goal_decides_and_more_refunds_are_worse():
    old, new = {"click": 1000, "purchase": 200, "refund": 20}, {"click": 1500, "purchase": 200}
    counted = count(old=(4000, old), new=(4000, new | {"refund": 90}))
    answers = report(counted), report(counted, goal="Click"), report(counted, asked="refund")
    assert [(each["goal"], each["variants"]["new"]["verdict"]) for each in answers] == [
        ("purchase", TOO_EARLY),
        ("click", "better"),
        ("refund", "worse"),
    ]
    with pytest.raises(QueryError, match="did you mean purchase"):
        report(counted, asked="purchace")
    assert codes(report(counted, goal="purchace")) == ["unknown_goal"]


def test_more_variants_widen_the_intervals():
    same = 4000, {"purchase": 400}
    two = report(count(old=same, new=same))
    three = report(count(old=same, new=same, third=same), variants=VARIANTS | {"third": {}})
    narrow, wide = (each["variants"]["new"]["types"]["purchase"] for each in (two, three))
    assert narrow["lift_interval"][1] < wide["lift_interval"][1]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ((1000, {}), (950, {}), []),
        ((1000, {}), (800, {}), ["uneven_split"]),
        ((50_000, {}), (48_000, {}), ["uneven_split"]),
        ((0, {}), (30, {}), ["uneven_split"]),
        ((100, {CROSSED: 8}), (100, {CROSSED: 8}), ["crossed_users"]),
    ],
)
def test_warnings_about_the_split(old, new, expected):
    assert codes(report(count(old=old, new=new))) == expected


def test_warnings_about_events_that_the_settings_do_not_expect():
    label, some = report()["experiment"], (3, {})
    assert codes(report(count(old=some, new=some, typo=some))) == ["unknown_variant"]
    ours = count(label, 9000, old=some, new=some)
    assert not codes(report(ours, count("earlier", 8000, old=some)))
    assert codes(report(ours, count("earlier", 9001, old=some))) == ["other_experiment"]


@pytest.mark.parametrize(
    "table",
    [
        {"goal": "click"},
        {"goal": 1, "variants": VARIANTS},
        {"variants": {f"v{n}": {} for n in range(33)}},
    ],
)
def test_a_bad_goal_or_too_many_variants_are_refused(table):
    with pytest.raises(SettingsError, match=r"shelves\.home\.(goal|variants)"):
        Shelves({"home": table})
