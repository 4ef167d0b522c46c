"""Settings of the rating model and its retrains."""

from pydantic import Field

from freshrec.settings.fields import SettingsGroup


class FactorSettings(SettingsGroup):
    rank: int = Field(32, ge=0, le=512)
    """Factors a user and an item."""
