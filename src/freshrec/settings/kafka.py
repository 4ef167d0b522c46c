"""Settings of the Kafka connection and of our own topic."""

import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from freshrec.settings.fields import HttpAddress, Seconds, SettingsGroup

TopicName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]
_ExtensionName = Annotated[str, Field(pattern=r"^[a-zA-Z]+$")]
_ExtensionValue = Annotated[str, Field(pattern=r"^[ -~]+$")]
_BROKER = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:(?P<port>\d{1,5}))?")


class KafkaSettings(SettingsGroup):
    kafka: str | None = None
    """Brokers as host:port, separated by commas. Without it the log is embedded."""

    topic: TopicName = "ratings"
    """Our own topic, which is created if it is missing."""

    partitions: int = Field(default=6, ge=1, le=1000)
    """Partitions of a topic that we create. At most this many workers share the publishing."""

    replication: int | None = Field(default=None, ge=1)
    """Copies of a topic that we create. By default 3, or one a broker if there are fewer."""

    retention: Seconds = Field(default=30 * 86_400, ge=60)
    """How long Kafka keeps the messages of a topic that we create."""

    pack_imports: bool = True
    """Write the rows of files as arrays, many to a message. Turn it off if another consumer of the
    topic, or a worker of version 0.1.0, needs one event a message."""

    group_timeout: Seconds = Field(default=10, ge=1, le=300)
    """How long a worker may be silent before the others take over its publishing."""

    kafka_timeout: Seconds = Field(default=10, ge=1, le=600)
    """How long to wait for the brokers before reporting an outage."""

    kafka_tls: bool | None = None
    """Connect with TLS. By default on when a login or a certificate file is given."""

    kafka_ca_file: FilePath | None = None
    """PEM certificates that the brokers' must chain to, in place of the system's."""

    kafka_cert_file: FilePath | None = None
    """Our PEM certificate, for brokers that ask for one."""

    kafka_key_file: FilePath | None = None
    """The private key of kafka_cert_file, unless that file holds it too."""

    kafka_key_password: SecretStr | None = None
    """The password of that private key."""

    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    """The SASL mechanism. kafka_oauth_url and kafka_oauth_command imply OAUTHBEARER."""

    kafka_username: str | None = None
    """The SASL user, or the OAuth client's id."""

    kafka_password: SecretStr | None = None
    """The SASL password, or the OAuth client's secret."""

    kafka_oauth_url: HttpAddress | None = None
    """The OAuth token endpoint, which is asked with kafka_username and kafka_password."""

    kafka_oauth_parameters: dict[str, str] = Field(default_factory=dict)
    """Further fields of that request, such as scope or audience."""

    kafka_oauth_command: SecretStr | None = None
    """In place of an endpoint, a command that prints a token, as for Amazon MSK's IAM."""

    kafka_oauth_extensions: dict[_ExtensionName, _ExtensionValue] = Field(default_factory=dict)
    """SASL extensions to send with the token, such as Confluent Cloud's logicalCluster."""

    @field_validator("kafka")
    @classmethod
    def _hosts_and_ports(cls, kafka: str | None) -> str | None:
        if kafka is None:
            return None
        brokers = [broker.strip() for broker in kafka.split(",")]
        for broker in brokers:
            if not (match := _BROKER.fullmatch(broker)) or int(match["port"] or 0) > 65_535:
                raise ValueError("write host:port, or several with commas, and no scheme or login")
        return ",".join(brokers)

    @field_validator("kafka_sasl", mode="before")
    @classmethod
    def _any_case(cls, mechanism: object) -> object:
        return mechanism.upper() if isinstance(mechanism, str) else mechanism

    @field_validator("kafka_oauth_command")
    @classmethod
    def _words(cls, command: SecretStr | None) -> SecretStr | None:
        if command is not None and not shlex.split(command.get_secret_value()):
            raise ValueError("name a program")
        return command

    @model_validator(mode="after")
    def _one_source_of_tokens(self) -> Self:
        url, command = self.kafka_oauth_url, self.kafka_oauth_command
        oauth = self.kafka_oauth_parameters or self.kafka_oauth_extensions
        if (oauth or self.mechanism == "OAUTHBEARER") and bool(url) == bool(command):
            raise ValueError("OAUTHBEARER needs either kafka_oauth_url or kafka_oauth_command")
        if url and not (self.kafka_username and self.kafka_password):
            raise ValueError("kafka_oauth_url needs kafka_username and kafka_password")
        if "kafka_sasl" in self.model_fields_set and self.mechanism not in (None, self.kafka_sasl):
            raise ValueError(f"kafka_sasl is {self.kafka_sasl}, which takes no token")
        return self

    @model_validator(mode="after")
    def _complete_credentials(self) -> Self:
        if (self.kafka_username is None) != (self.kafka_password is None):
            raise ValueError("give both kafka_username and kafka_password")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("kafka_key_file needs kafka_cert_file")
        if self.kafka_tls is False and (self.kafka_ca_file or self.kafka_cert_file):
            raise ValueError("a certificate file is given, but kafka_tls is off")
        return self

    @property
    def mechanism(self) -> str | None:
        """That of SASL, if there is a login."""
        if self.kafka_oauth_url or self.kafka_oauth_command or self.kafka_sasl == "OAUTHBEARER":
            return "OAUTHBEARER"
        return None if self.kafka_password is None else self.kafka_sasl

    @property
    def uses_tls(self) -> bool:
        if self.kafka_tls is not None:
            return self.kafka_tls
        return any((self.mechanism, self.kafka_ca_file, self.kafka_cert_file))
