"""Settings of the Schema Registry that describes Avro, Protobuf and JSON Schema messages."""

from typing import Self

from pydantic import FilePath, SecretStr, model_validator

from freshrec.settings.fields import HttpAddress, SettingsGroup


class RegistrySettings(SettingsGroup):
    schema_registry: HttpAddress | None = None
    """The URL of a registry with Confluent's API. It needs the extra `freshrec[registry]`."""

    schema_registry_username: str | None = None
    """The user, or the API key, for basic authentication."""

    schema_registry_password: SecretStr | None = None
    """The password, or the API secret."""

    schema_registry_ca_file: FilePath | None = None
    """PEM certificates that the registry's must chain to, in place of the usual ones."""

    schema_registry_cert_file: FilePath | None = None
    """Our PEM certificate with its private key, for a registry that asks for one."""

    @model_validator(mode="after")
    def _complete_login(self) -> Self:
        if (self.schema_registry_username is None) != (self.schema_registry_password is None):
            raise ValueError("give both schema_registry_username and schema_registry_password")
        return self
