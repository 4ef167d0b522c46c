"""How often simulated experiments, looked at after every day, declare a winner."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from benchmarks import table
from freshrec.ranking import sequential
from freshrec.ranking.report import TOO_EARLY, Reports
from freshrec.ranking.sequential import Share
from freshrec.ranking.shelves import Shelves
from freshrec.ranking.showings import LISTS, Count
from freshrec.settings.events import EventSettings

EXPERIMENTS = 1000
RATE, LIFT = 0.05, 0.1

# Visits a day of equally large classes of users: log-normal, from 0.004 to 2.5.
_ACTIVITY = 0.1 * np.exp(1.5 * np.array([NormalDist().inv_cdf((n + 0.5) / 32) for n in range(32)]))
_WEIGHTS = EventSettings().weights


def fixed_size() -> int:
    """The users a variant that one test at the end needs, at 5% and with a power of 80%."""
    low, high, z = RATE, RATE * (1 + LIFT), NormalDist().inv_cdf
    null = (low + high) * (1 - (low + high) / 2)
    true = low * (1 - low) + high * (1 - high)
    return round((z(0.975) * null**0.5 + z(0.8) * true**0.5) ** 2 / (high - low) ** 2)


def simulated(rates: Sequence[dict[str, float]], users: int, days: int) -> tuple[np.ndarray, dict]:
    """By day, experiment and variant: the users so far, and for each type those who did it.

    Users enter on their first visit, and may act on that and on every later one. By the last day a
    variant has about `users`, of whom the share that `rates` gives have done each type.
    """
    draw, shape = np.random.default_rng(0), (EXPERIMENTS, len(rates), len(_ACTIVITY))
    comes = -np.expm1(-_ACTIVITY)
    everyone = round(users * len(rates) / -np.expm1(-_ACTIVITY * days).sum())
    split = draw.multinomial(everyone, [1 / len(rates)] * len(rates), (shape[0], shape[2]))
    away, entered = split.transpose(0, 2, 1), np.zeros(shape, np.int64)
    did = {kind: np.zeros(shape, np.int64) for kind in rates[0]}
    chances = {kind: np.array([[_chance(own[kind], days)] for own in rates]) for kind in did}
    seen, acted = [], {kind: [] for kind in did}
    for _ in range(days):
        new = draw.binomial(away - entered, comes)
        for kind, chance in chances.items():
            did[kind] += draw.binomial(entered - did[kind], comes * chance)
            did[kind] += draw.binomial(new, chance)
            acted[kind].append(did[kind].sum(axis=2))
        entered += new
        seen.append(entered.sum(axis=2))
    return np.array(seen), {kind: np.array(each) for kind, each in acted.items()}


def _chance(rate: float, days: int) -> float:
    """Of acting on a day with a visit, such that `rate` of the visitors have by the last day."""
    chances, comes = np.geomspace(1e-5, 1, 2000), -np.expm1(-_ACTIVITY)
    shares = (1 - (1 - comes * chances[:, None]) ** days).sum(axis=1)
    return float(np.interp(rate, shares / (1 - (1 - comes) ** days).sum(), chances))


def first_verdicts(users: np.ndarray, acted: dict, *, any_type: bool = False) -> list[str]:
    """Each experiment's first verdict but "too early to say", or that if there is none."""
    firsts = []
    for experiment in range(users.shape[1]):
        own = {kind: each[:, experiment].tolist() for kind, each in acted.items()}
        daily = (
            _verdict(entered, {kind: each[day] for kind, each in own.items()}, any_type)
            for day, entered in enumerate(users[:, experiment].tolist())
        )
        firsts.append(next(filter(None, daily), TOO_EARLY))
    return firsts


def _verdict(users: list[int], acted: dict[str, list[int]], any_type: bool) -> str | None:
    shares = [list(map(Share, did, users)) for did in acted.values()]
    if not any(sequential.differs(each, own[0], 0.05) for own in shares for each in own[1:]):
        return None  # a report is never less strict, and takes far longer to make
    kinds = {LISTS: users} | acted
    rows = [(f"v{n}", kind, did, did, 0) for kind in kinds for n, did in enumerate(kinds[kind])]
    report = Reports(Shelves({}), [Count("home", "", 0, 0, False, rows)], _WEIGHTS).of("home")
    judged = list(report["variants"].values())
    judged += [own for each in judged for own in each["types"].values() if any_type]
    return next(
        (each["verdict"] for each in judged if each["verdict"] not in (None, TOO_EARLY)), None
    )


def run(_: object) -> None:
    size, same = 2 * fixed_size(), {"purchase": RATE}
    table.note(
        f"{EXPERIMENTS:,} experiments a row, each looked at after every day. Users visit from "
        f"{_ACTIVITY[0]:.3f} to {_ACTIVITY[-1]:.1f} times a day, and {RATE:.0%} of the control's "
        f"have bought by the last day. A test of fixed size needs {fixed_size():,} users a variant."
    )
    many = same | {"click": 0.4, "cart": 0.12, "like": 0.08, "refund": 0.005}
    for name, rates, users, days, any_type in (
        ("Two equal variants", [same] * 2, size, 30, False),
        ("The same, small", [same] * 2, 2000, 30, False),
        ("The same, large and for a year", [same] * 2, 20 * size, 365, False),
        ("Four equal variants", [same] * 4, size, 30, False),
        ("Two, and a verdict on any of five types", [many] * 2, size, 30, True),
    ):
        wrong = 1 - _share(
            first_verdicts(*simulated(rates, users, days), any_type=any_type), TOO_EARLY
        )
        target = table.Target("at most 5%", wrong <= 0.05)
        table.result(
            f"{name}: {users:,} users each, {days} days", f"{wrong:.1%} declare", target=target
        )
    better = [same, {"purchase": RATE * (1 + LIFT)}]
    found = _share(first_verdicts(*simulated(better, size, 30)), "better")
    target = table.Target("at least 80%", found >= 0.8)
    table.result(
        f"A lift of {LIFT:.0%}: {size:,} users each, 30 days", f"{found:.1%} find it", target=target
    )


def _share(verdicts: list[str], wanted: str) -> float:
    return verdicts.count(wanted) / len(verdicts)
