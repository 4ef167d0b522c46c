"""Settings of the command line itself."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from freshrec.settings.fields import SettingsGroup

_AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)


class LoggingSettings(SettingsGroup):
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = "info"
    """The least severe messages that are logged."""

    log_format: Annotated[Literal["auto", "json", "text"], _AnyCase] = "auto"
    """JSON lines or readable text. `auto` is text on a terminal and JSON elsewhere."""


class ClientSettings(SettingsGroup):
    url: str | None = None
    """The reader that commands talk to. By default the one on this machine's `port`."""

    @field_validator("url")
    @classmethod
    def _a_plain_url(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", url, re.ASCII):
            raise ValueError("write http://host:port or https://host, with no password or query")
        return url
