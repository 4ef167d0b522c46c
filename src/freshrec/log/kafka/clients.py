"""Opens kafka-python's clients from our settings, and turns their errors into ours."""

import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net import KafkaNetClient

from freshrec.log.errors import LogError, LogOutage
from freshrec.log.kafka.tokens import Tokens
from freshrec.settings.kafka import KafkaSettings

# The client's other errors, retriable by its account or not, are from brokers coming and going.
_REFUSALS = (
    errors.BrokerResponseError,
    errors.IncompatibleBrokerVersion,
    errors.KafkaConfigurationError,
    errors.UnsupportedCodecError,
)
_PASSING = (
    errors.RetriableError,
    errors.UnknownError,
    errors.BrokerNotAvailableError,
    errors.OutOfOrderSequenceNumberError,  # these three pass with a new producer
    errors.UnknownProducerIdError,
    errors.InvalidProducerEpochError,
)

# At DEBUG these log the SASL password, and every message.
for _name in ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.DEBUG)


class Admin(KafkaAdminClient):  # type: ignore[misc]
    """Its `cluster` has the id and the brokers that the client has learned from Metadata requests.

    `describe_cluster` fails on brokers with only version 0 of that request: Kafka 2.8 to 3.6, and
    Redpanda.
    """

    def __init__(self, kafka_client: Any, **config: object) -> None:
        def network(**options: object) -> object:
            opened = kafka_client(**options)
            self.cluster = opened.cluster
            return opened

        super().__init__(kafka_client=network, **config)


class Clients:
    """Opening a client connects, and waits for at most the `kafka_timeout` setting."""

    def __init__(self, settings: KafkaSettings) -> None:
        if settings.kafka is None:
            raise LogError("Give the brokers' address in the kafka setting.")
        self.settings = settings
        self.timeout_ms = round(settings.kafka_timeout * 1000)
        self._shared: dict[str, Any] = {
            "bootstrap_servers": settings.kafka.split(","),
            "client_id": "freshrec",
            "bootstrap_timeout_ms": self.timeout_ms,
            "request_timeout_ms": self.timeout_ms,
            "connections_max_idle_ms": max(540_000, 2 * self.timeout_ms),
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": "SSL" if settings.uses_tls else "PLAINTEXT",
            "ssl_context": _tls(settings) if settings.uses_tls else None,
        }
        self._tokens = Tokens(settings) if settings.mechanism == "OAUTHBEARER" else None
        self._login = "kafka_username, kafka_password, kafka_sasl"  # the settings, for advice
        if settings.mechanism:
            self._shared["security_protocol"] = f"SASL_{self._shared['security_protocol']}"
            self._shared["sasl_mechanism"] = settings.mechanism
        if self._tokens:
            self._shared["sasl_oauth_token_provider"] = self._tokens
            self._login = "the token's audience and scope, kafka_oauth_extensions"
        elif settings.kafka_password is not None:
            self._shared["sasl_plain_username"] = settings.kafka_username
            self._shared["sasl_plain_password"] = settings.kafka_password.get_secret_value()

    def admin(self) -> Admin:
        admin: Admin = self._open(Admin)
        return admin

    def producer(self, **options: object) -> KafkaProducer:
        return self._open(
            KafkaProducer, metrics_enabled=False, allow_auto_create_topics=False, **options
        )

    def consumer(self, **options: object) -> KafkaConsumer:
        return self._open(
            KafkaConsumer,
            metrics_enabled=False,
            allow_auto_create_topics=False,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            **options,
        )

    def network(self) -> KafkaNetClient:
        """What the other clients send their requests through."""

        def connected(kafka_client: Any, **config: object) -> Any:
            network = kafka_client(**config)
            network.check_version(timeout_ms=self.timeout_ms)
            return network

        return self._open(connected)

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """Turns a client's error into a `LogOutage` if waiting may help, or else a `LogError`."""
        try:
            yield
        except errors.KafkaError as error:
            cause = f"Cannot {doing} at {self.settings.kafka}: {str(error).rstrip('.')}."
            if isinstance(error, errors.SaslAuthenticationFailedError):
                if self._tokens:  # it may have been revoked, and the next one be good
                    self._tokens.renew_soon()
                kind = LogOutage if self._tokens else LogError
                raise kind(f"{cause} Check {self._login} and kafka_tls.") from error
            if isinstance(error, errors.AuthorizationError):
                raise LogError(f"{cause} Grant the access that docs/kafka.md lists.") from error
            if self._tokens and self._tokens.failure:
                cause += f" {self._tokens.failure}"
            lasting = isinstance(error, _REFUSALS) and not isinstance(error, _PASSING)
            raise (LogError if lasting else LogOutage)(cause) from error

    def _open(self, kind: Any, **options: object) -> Any:
        if self._tokens:
            self._tokens.current()  # or its failure would show only as a timeout
        # A client that fails to connect would leave its I/O thread running, out of our reach.
        networks = []

        def network(**config: object) -> object:
            networks.append(KafkaNetClient(**config))
            return networks[-1]

        try:
            with self.explained("reach Kafka"):
                return kind(**self._shared | options, kafka_client=network)
        except BaseException as error:
            for opened in networks:
                opened.close()
            if isinstance(error, LogOutage):
                raise self._why_unreachable() from error
            raise

    def _why_unreachable(self) -> LogError:
        """The client reports a refused connection, certificate or login alike, as a timeout."""
        cause = f"Cannot reach Kafka at {self.settings.kafka}"
        broker = urlsplit(f"//{self._shared['bootstrap_servers'][0]}")
        try:
            with socket.create_connection((broker.hostname, broker.port or 9092), 1) as link:
                if tls := self._shared["ssl_context"]:
                    tls.wrap_socket(link, server_hostname=broker.hostname).close()
        except ssl.SSLCertVerificationError as error:
            advice = "Name its authority's certificate in kafka_ca_file."
            return LogError(f"{cause}: its certificate fails: {error.verify_message}. {advice}")
        except (ssl.SSLError, ConnectionResetError) as error:
            return LogOutage(f"{cause}: TLS fails ({error}). Check the port and kafka_tls.")
        except OSError as error:
            return LogOutage(f"{cause}: {error.strerror or error}. Is it running?")
        if self._tokens:
            self._tokens.renew_soon()
        return LogOutage(
            f"{cause}: it accepts a connection but does not let us in. Unless it is starting, "
            f"check {self._login} and kafka_tls."
        )


def _tls(settings: KafkaSettings) -> ssl.SSLContext:
    password = settings.kafka_key_password
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(
                settings.kafka_cert_file,
                settings.kafka_key_file,
                password.get_secret_value() if password else "",
            )
    except OSError as error:
        raise LogError(
            f"Cannot load the certificate files for Kafka: {error}. They must be PEM, and an "
            "encrypted key needs kafka_key_password."
        ) from error
    return context
