"""Settings of the rating model and its retrains."""

from typing import Annotated, Literal

from pydantic import Field

from freshrec.settings.fields import Seconds, SettingsGroup

Rate = Annotated[float, Field(ge=0, le=0.25)]
Penalty = Annotated[float, Field(ge=0, le=4)]


class FactorSettings(SettingsGroup):
    rank: int = Field(32, ge=0, le=512)
    """Factors a user and an item."""

    factor_rate: Rate = 0.06
    """α, the learning rate of the factors."""

    factor_penalty: Penalty = 0.1
    """β, the penalty on the factors."""

    bias_rate: Rate = 0.005
    """χ, the learning rate of the biases. 0 switches them off."""

    bias_penalty: Penalty = 0.1
    """δ, the penalty on the biases."""

    time_rank: int = Field(4, ge=0, le=64)
    """Factors of an item's bias over time. 0 switches them off."""

    time_rate: Rate = 0.02
    """θ, the learning rate of the time factors."""

    time_penalty: Penalty = 0.005
    """ρ, the penalty on the time factors."""

    bin_width: Annotated[Seconds, Field(ge=1)] = 2_592_000.0
    """The span of time that shares one set of time factors."""

    adaptive_biases: bool = True
    """Give young biases larger steps, and each user a bias for the present visit and two slopes."""

    visit_gap: Annotated[Seconds, Field(gt=0)] = 180.0
    """The pause that halves a user's bias for the present visit."""

    replays: int = Field(2, ge=0, le=16)
    """Past ratings that are learned again with each new one."""

    retrain_order: Literal["factor_by_factor", "all_at_once"] = "factor_by_factor"
    """Whether a retrain fits one factor after another, or all of them together."""

    retrain_penalty: Annotated[float, Field(gt=0, le=1000)] | None = None
    """A retrain's penalty on the factors. By default it is chosen on held-out ratings."""
