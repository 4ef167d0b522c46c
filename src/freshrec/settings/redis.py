"""Settings of the Redis connection and of the deployment's name."""

from typing import Self
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from freshrec.settings.fields import Seconds, SettingsGroup

_URL_OPTIONS = ("db", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")


class RedisSettings(SettingsGroup):
    name: str = Field(default="freshrec", pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._-]{0,63}$")
    """The deployment's name: its key prefix, consumer group and snapshot folder."""

    redis: SecretStr | None = None
    """The URL of a server, of any Cluster node or of a Sentinel: redis://host:6379, or rediss://
    for TLS. Further nodes or Sentinels follow after commas. Without it the store is in memory."""

    redis_sentinel: str | None = None
    """The service name under which the Sentinels at `redis` watch the primary."""

    redis_username: str | None = None
    """The ACL user, unless the URL has one."""

    redis_password: SecretStr | None = None
    """The password, unless the URL has one."""

    redis_sentinel_password: SecretStr | None = None
    """The password of the Sentinels themselves."""

    redis_ca_file: FilePath | None = None
    """PEM certificates that the server's must chain to, besides the system's."""

    redis_cert_file: FilePath | None = None
    """Our PEM certificate, for servers that ask for one."""

    redis_key_file: FilePath | None = None
    """The private key of redis_cert_file, unless that file holds it too."""

    redis_timeout: Seconds = Field(default=2, ge=0.05, le=600)
    """How long to wait for Redis before reporting an outage."""

    @field_validator("redis")
    @classmethod
    def _a_url(cls, given: SecretStr | None) -> SecretStr | None:
        if given is None:
            return None
        url = given.get_secret_value().strip()
        url = url if "://" in url else f"redis://{url}"
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("redis", "rediss") and _addresses(url)
        except ValueError:
            valid = False
        if not valid or not (parts.path.strip("/") or "0").isdigit():
            raise ValueError(
                "write redis://[user:password@]host[:port][/database], or rediss:// for TLS; "
                "percent-encode a password's punctuation, or give it as redis_password"
            )
        if not parse_qs(parts.query).keys() <= set(_URL_OPTIONS):
            raise ValueError(f"the URL's options may be {', '.join(_URL_OPTIONS)}")
        return SecretStr(url)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.redis_key_file and not self.redis_cert_file:
            raise ValueError("redis_key_file needs redis_cert_file")
        if (self.redis_ca_file or self.redis_cert_file) and not self.redis_url.startswith("rediss"):
            raise ValueError("a certificate file is given, so the URL must start with rediss://")
        return self

    @property
    def redis_url(self) -> str:
        """The URL, password and all, or "" for a store in memory."""
        return self.redis.get_secret_value() if self.redis else ""

    @property
    def redis_addresses(self) -> list[tuple[str, int]]:
        """Each host and port of the URL. These are safe to show."""
        return _addresses(self.redis_url)


def _addresses(url: str) -> list[tuple[str, int]]:
    hosts = [urlsplit(f"//{host}") for host in urlsplit(url).netloc.rpartition("@")[2].split(",")]
    return [(host.hostname, host.port or 6379) for host in hosts if host.hostname]
