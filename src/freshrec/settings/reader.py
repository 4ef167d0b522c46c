"""Settings of the HTTP server."""

import ipaddress
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from freshrec.settings.fields import Seconds, SettingsGroup

MIN_KEY_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ReaderSettings(SettingsGroup):
    host: str = "127.0.0.1"
    """The IP address to listen on. Any but loopback needs read_key."""

    port: int = Field(default=8000, ge=1, le=65_535)
    """The port of the HTTP API and the console."""

    processes: int = Field(default=1, ge=1, le=256)
    """Processes of `freshrec reader`. Each uses one core."""

    read_key: SecretStr | None = None
    """The API key for lists, predictions and status."""

    write_key: SecretStr | None = None
    """The API key for sending events, exports and rejected messages. It also reads."""

    after_timeout: Seconds = Field(default=2, le=60)
    """How long a request with `after=` waits for its event to show."""

    @field_validator("host")
    @classmethod
    def _an_ip_address(cls, host: str) -> str:
        try:
            return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
        except ValueError:
            raise ValueError("write an IP address, such as 127.0.0.1, 0.0.0.0 or ::") from None

    @field_validator("read_key", "write_key")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        text = key.get_secret_value().strip()
        if len(text) < MIN_KEY_LENGTH or not all("!" <= letter <= "~" for letter in text):
            raise ValueError(
                f"a key is at least {MIN_KEY_LENGTH} ASCII characters without spaces; "
                "`openssl rand -hex 16` makes one"
            )
        return SecretStr(text)

    @model_validator(mode="after")
    def _keys_where_needed(self) -> Self:
        if not is_loopback(self.host) and not self.read_key:
            raise ValueError(
                f"listening on {self.host} needs read_key, and write_key to take events"
            )
        if self.read_key and self.read_key == self.write_key:
            raise ValueError("read_key and write_key must differ")
        return self
