"""Full retrains of the rating model, and the gate that a new model must pass."""

from freshrec.engine.retrain.folds import fold_errors
from freshrec.engine.retrain.retraining import Retraining, Verdict

__all__ = ["Retraining", "Verdict", "fold_errors"]
