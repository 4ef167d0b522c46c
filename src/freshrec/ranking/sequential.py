"""Statistics that hold however often they are looked at.

The test is the mixture sequential probability ratio test (Robbins 1970; Johari, Pekelis and Walsh,
"Always valid inference"). For a statistic z of information v, and effects drawn from N(0, τ²),

    Λ = exp(z² τ²v / (2 (1 + τ²v))) / √(1 + τ²v)

is a martingale while there is no effect, so the chance that it ever reaches 1/α is at most α. The
effect is the log of a ratio of two rates, and z its score statistic, which also serves where few
users have acted.
"""

import math
from typing import NamedTuple

METHOD = "mixture sequential probability ratio test (mSPRT)"

# Each weight and τ. Most is staked on lifts near a tenth, and a little on large ones.
_MIXTURE = (0.9, 0.08), (0.1, 0.8)
_FARTHEST = 16.0  # the log of a ratio, past which an interval has no end
_HALVINGS = 30


class Share(NamedTuple):
    did: int
    users: int


def differs(variant: Share, control: Share, alpha: float, ratio: float = 1.0) -> bool:
    """Whether the variant's rate is shown not to be `ratio` times the control's."""
    (x1, n1), (x0, n0) = variant, control
    if not (n0 and n1 and x0 + x1):
        return False
    # The most likely rates under that ratio are a root of  a q² − b q + c.
    a, b, c = (n0 + n1) * ratio, (n1 + x0) * ratio + x1 + n0, x0 + x1
    q0 = 2 * c / (b + math.sqrt(max(b * b - 4 * a * c, 0)))
    q1 = ratio * q0
    variance = q1 * (1 - q1) / n1 + ratio**2 * q0 * (1 - q0) / n0
    if variance <= 0:  # everybody did it
        return False
    return _crosses((x1 / n1 - ratio * x0 / n0) ** 2 / variance, q1 * q1 / variance, alpha)


def lift_interval(variant: Share, control: Share, alpha: float) -> list[float] | None:
    """The lifts that `differs` leaves open. None while they have no upper end."""
    if not (control.did and differs(variant, control, alpha, math.exp(_FARTHEST))):
        return None
    ratio = variant.did * control.users / (variant.users * control.did)

    def end(outside: float) -> float:
        inside = math.log(ratio) if ratio else -_FARTHEST
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            if differs(variant, control, alpha, math.exp(middle)):
                outside = middle
            else:
                inside = middle
        return math.expm1(outside)

    bounded = ratio and differs(variant, control, alpha, math.exp(-_FARTHEST))
    return [end(-_FARTHEST) if bounded else -1.0, end(_FARTHEST)]


def uneven(users: list[int], alpha: float) -> bool:
    """Whether some variant is shown not to get its equal share of the users."""
    if len(users) < 2 or not sum(users):
        return False
    due = sum(users) / len(users)
    variance = due * (1 - 1 / len(users))
    tests = len(users) if len(users) > 2 else 1
    return any(_crosses((each - due) ** 2 / variance, variance, alpha / tests) for each in users)


def _crosses(z_squared: float, information: float, alpha: float) -> bool:
    ratio = 0.0
    for weight, tau in _MIXTURE:
        gain = tau * tau * information
        ratio += (
            weight * math.exp(min(z_squared * gain / (2 + 2 * gain), 700)) / math.sqrt(1 + gain)
        )
    return ratio * alpha >= 1
