"""`view.best` leaves most rows unsorted, and must give what a full sort would."""

import numpy as np
import pytest

from freshrec.ranking.view import best


@pytest.mark.parametrize("seed", range(20))
def test_the_best_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([0, 7, 100, 5000]))
    tied = rng.integers(0, rng.choice([3, 10_000]), size).astype(np.float32)
    for scores in tied, np.sort(tied), np.where(tied > 1, -np.inf, tied):
        for share in 0.002, 0.5, 1:
            among = rng.random(size + 1) < share
            rows = sorted(np.flatnonzero(among[:size]).tolist(), key=lambda row: -scores[row])
            for count in 0, 1, 10, 500:
                assert best(among, scores, count).tolist() == rows[:count]
