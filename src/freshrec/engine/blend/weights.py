"""A summary of what the blend has learned, for people to watch."""

import numpy as np

from freshrec.engine.blend import inputs, network, pulse
from freshrec.engine.blend.state import Blend
from freshrec.ranking.records import ACTIVE, AWAY, SIGNALS


def by_signal(blend: Blend) -> dict[str, dict[str, float]]:
    """By mode, how far the score rises when each of a signal's inputs goes from 0 to 1."""
    counts = np.arange(inputs.SHARED.inputs) < pulse.COUNTS
    weights = {}
    for name, mode in (("active", ACTIVE), ("away", AWAY)):
        weights[name] = {
            "trending": network.rise(blend.shared.average, inputs.SHARED, mode, counts),
            **{
                signal: network.rise(
                    blend.personal.average, inputs.PERSONAL, mode, np.equal(inputs.SIGNAL_OF, index)
                )
                for index, signal in enumerate(SIGNALS)
            },
        }
    return weights
