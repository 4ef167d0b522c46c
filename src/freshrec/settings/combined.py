"""Every setting of every command, so that one file can serve them all."""

from pydantic.fields import FieldInfo

from freshrec.settings.commands import ClientSettings, LoggingSettings
from freshrec.settings.events import EventSettings
from freshrec.settings.factors import FactorSettings
from freshrec.settings.fields import SettingsGroup
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.registry import RegistrySettings
from freshrec.settings.worker import WorkerSettings

GROUPS: dict[str, type[SettingsGroup]] = {
    "Kafka": KafkaSettings,
    "Schema Registry": RegistrySettings,
    "Redis": RedisSettings,
    "Reader": ReaderSettings,
    "Worker": WorkerSettings,
    "Events": EventSettings,
    "Rating model": FactorSettings,
    "Lists": ModelSettings,
    "Client": ClientSettings,
    "Logging": LoggingSettings,
}

FIELDS: dict[str, FieldInfo] = {
    name: field for group in GROUPS.values() for name, field in group.model_fields.items()
}


def names_by_title() -> dict[str, list[str]]:
    """Each setting once, under the first group that has it."""
    left = dict(FIELDS)
    return {
        title: [name for name in group.model_fields if left.pop(name, None)]
        for title, group in GROUPS.items()
    }
