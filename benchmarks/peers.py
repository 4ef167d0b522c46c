"""The peers, each used in the fastest way that does the job."""

import math
from collections.abc import Iterable
from pathlib import Path

from implicit.cpu.als import AlternatingLeastSquares
from river import optim, reco
from vowpalwabbit import Workspace

from freshrec.events.batch import Batch
from freshrec.settings.model import ModelSettings

RANK = ModelSettings().rank


def river_model() -> reco.BiasedMF:
    """With the settings of its documentation, at our rank."""
    return reco.BiasedMF(
        n_factors=RANK,
        bias_optimizer=optim.SGD(0.025),
        latent_optimizer=optim.SGD(0.025),
        latent_initializer=optim.initializers.Normal(mu=0.0, sigma=0.1, seed=71),
    )


def als_model() -> AlternatingLeastSquares:
    return AlternatingLeastSquares(factors=RANK, num_threads=1, random_state=0)


class Wabbit:
    """Vowpal Wabbit on a text file that is written beforehand."""

    def __init__(self, path: Path, batches: Iterable[Batch]) -> None:
        self.events, ids = 0, set()
        with path.open("w") as file:
            for batch in batches:
                columns = batch.ratings.tolist(), batch.users, batch.items
                file.writelines(map("{} |u {} |i {}\n".format, *columns))
                self.events += len(batch)
                ids.update(batch.users, batch.items)
        bits = math.ceil(math.log2(len(ids) * (RANK + 1)))  # the least that has room for the model
        self._options = ["--data", str(path), "--lrq", f"ui{RANK}", "-b", str(bits), "--quiet"]
        # A long queue spares its parser and its learner most switches on their one core.
        self._options += ["--example_queue_limit", "1024"]

    def learn(self) -> None:
        with Workspace(arg_list=self._options) as workspace:
            if workspace.get_weighted_examples() != self.events:
                raise RuntimeError("Vowpal Wabbit did not learn every event")
