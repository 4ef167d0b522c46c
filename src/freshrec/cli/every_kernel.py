"""Run every kernel once: those of a warm-up, and those that would compile at their first use."""

import numpy as np

from freshrec import synthetic
from freshrec.engine import carry, warm_up
from freshrec.engine.changes import Changes
from freshrec.engine.engine import Engine
from freshrec.engine.query.api import Queries
from freshrec.evaluation.folds import cross_validate
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard

_SIZE = 200, 100, 3000  # users, items and events: enough for both gates of a retrain
_MOST_RETRAINS = 20


def exercise() -> None:
    with warm_up.under_way():
        warm_up.exercise(Engine(_settings(item_ttl=86_400)))
        engine = _retrained()
        queries, user = Queries(engine.learned), engine.users.ids[0]
        queries.predict(0, 0)
        queries.plain_lists(np.zeros(1, np.int32), 10, engine.now, "taste")
        engine.signal_weights()
        cross_validate([synthetic.skewed(*_SIZE)], 2, engine.settings, lambda: None)
        engine = Engine.restore(_settings(ratings_only=True), *engine.state())  # relearns

        state = engine.learned
        state.shard = Shard.of(user, 2)
        carry.expect(state, user, [user])
        carry.adopt(state, carry.held(state, user), Changes(np.empty(0)))
        state.users.ids.drop(state.users.ids.add([f"{n:>64}" for n in range(_SIZE[0])]))
        state.users.ids.recycle()


def _settings(**changed: object) -> ModelSettings:
    return ModelSettings.model_validate(changed)


def _retrained() -> Engine:
    """Some kernels run only for a candidate that passes its gate, with events learned meanwhile."""
    ratings = taste = False
    for seed in range(_MOST_RETRAINS):
        engine, events = Engine(_settings()), synthetic.skewed(*_SIZE, seed=seed)
        engine.learn(events[:-100])
        retrain = engine.begin_retrain()
        engine.learn(events[-100:])
        retrain.run()
        verdict = engine.finish_retrain()
        ratings |= verdict.accepted
        taste |= bool(verdict.taste and verdict.taste.accepted)
        if ratings and taste:
            break
    return engine
