"""Ask the registry for a schema and all that it refers to, and make a reader of them."""

from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from freshrec.settings.registry import RegistrySettings
from freshrec.worker.consume.registry import avro, protobuf
from freshrec.worker.consume.registry.errors import NoSchema, RegistryOutage
from freshrec.worker.errors import WorkerError

_TIMEOUT_SECONDS = 5
# No such subject, version or schema. Any other 404 comes from a wrong path or from a proxy.
_NOT_FOUND = 40401, 40402, 40403
_LARGEST_ID = 2**31 - 1
_READERS = {"AVRO": avro.reader, "PROTOBUF": protobuf.reader}


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self._name = f"The Schema Registry at {settings.schema_registry}"
        options = {"url": settings.schema_registry, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if password := settings.schema_registry_password:
            login = f"{settings.schema_registry_username}:{password.get_secret_value()}"
            options["basic.auth.user.info"] = login
        if settings.schema_registry_ca_file:
            options["ssl.ca.location"] = str(settings.schema_registry_ca_file)
        if settings.schema_registry_cert_file:
            options["ssl.certificate.location"] = str(settings.schema_registry_cert_file)
        try:
            self._client: Any = SchemaRegistryClient(options)
        except OSError as error:
            raise WorkerError(
                f"Cannot load the certificate files for the Schema Registry: {error}. They must be "
                "PEM, and schema_registry_cert_file must hold its key too."
            ) from None

    def reader(self, schema_id: int) -> Callable[[bytes], bytes]:
        """From a message's payload to JSON. Raises `RegistryOutage` or `NoSchema`."""
        schema, referred = self._fetch(schema_id)
        if schema.schema_type == "JSON":
            return bytes
        try:
            return _READERS[schema.schema_type or "AVRO"](schema.schema_str or "", referred)
        except (OSError, MemoryError) as error:
            raise RegistryOutage(f"Cannot prepare schema {schema_id}: {error!r}.") from None
        except Exception as error:
            raise NoSchema(f"schema {schema_id} cannot be used: {error!r}"[:300]) from None

    def _fetch(self, schema_id: int) -> tuple[Schema, dict[str, str]]:
        """The registry's own words are never passed on, as a proxy's may repeat our login."""
        unknown = NoSchema(f"the registry lacks schema {schema_id}, or one that it refers to")
        if schema_id > _LARGEST_ID:
            raise unknown
        try:
            schema = self._client.get_schema(schema_id, fmt="serialized")
            if not schema.schema_str:
                raise ValueError("no schema")
            return schema, {} if schema.schema_type == "JSON" else self._referred(schema, set())
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                raise unknown from None
            status = error.http_status_code
            advice = " Check schema_registry." if status < 429 else ""
            if status in (401, 403):
                advice = " Check schema_registry_username and schema_registry_password."
            raise RegistryOutage(f"{self._name} answers with status {status}.{advice}") from None
        except Exception as error:
            self._client.clear_caches()  # or it would keep an answer that is no schema
            raise RegistryOutage(f"{self._name} {_failure(error)}.") from None

    def _referred(self, schema: Schema, seen: set[str]) -> dict[str, str]:
        """The schemas that it refers to, by name, each after those that it needs."""
        found: dict[str, str] = {}
        for each in schema.references or ():
            if each.name and each.subject and each.version and each.name not in seen:
                seen.add(each.name)
                other = self._client.get_version(each.subject, each.version, True, "serialized")
                found |= self._referred(other.schema, seen)
                found[each.name] = other.schema.schema_str or ""
        return found


def _failure(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return f"cannot be reached: {cause}" if cause else "does not answer as a registry does"
