"""Tokens for SASL's OAUTHBEARER, from an OAuth endpoint or from a command."""

import re
import shlex
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import orjson
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from freshrec.log.errors import LogError, LogOutage
from freshrec.settings.kafka import KafkaSettings

_ASSUMED_SECONDS = 20.0  # the life of a token that does not state one
_RETRY_SECONDS = 1.0
_MOST_BYTES = 1 << 20
_TOKEN = re.compile(r"[!-~]+")
_ERROR_CODES = re.compile(rb"(?:invalid|unauthorized|unsupported|access)_[a-z_]{1,20}")


class _Token(NamedTuple):
    text: str
    renew_at: float  # wall time, as the broker judges by that
    unusable_at: float


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One token for all connections. The client asks again before a broker ends a session."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.failure = ""  # of the last attempt
        self._settings = settings
        self._lock = threading.Lock()
        self._token: _Token | None = None
        self._retry_at = 0.0

    def current(self) -> str:
        """A refusal is final only before the first token. Later it is waited out as an outage."""
        with self._lock:
            token, now = self._token, time.time()
            if (not token or now >= token.renew_at) and now >= self._retry_at:
                try:
                    text, seconds = (
                        self._run() if self._settings.kafka_oauth_command else self._ask()
                    )
                    token = self._token = _Token(text, now + seconds / 2, now + seconds * 0.9)
                    self.failure = ""
                except LogError as error:
                    self.failure = str(error)
                    if not token:
                        raise
                    self._retry_at = time.time() + _RETRY_SECONDS
            if not token or (self.failure and time.time() >= token.unusable_at):
                raise LogOutage(self.failure)
            return token.text

    def renew_soon(self) -> None:
        """For when a broker may have refused the token before its time."""
        if token := self._token:
            self._token = token._replace(renew_at=0.0)

    def token(self) -> str:
        try:
            return self.current()
        except LogError as error:
            raise errors.KafkaConnectionError(str(error)) from None  # which the client retries

    def extensions(self) -> dict[str, str]:
        return self._settings.kafka_oauth_extensions

    def _ask(self) -> tuple[str, float]:
        """The client credentials grant of RFC 6749, section 4.4."""
        settings = self._settings
        assert settings.kafka_oauth_url and settings.kafka_username and settings.kafka_password
        form = {"grant_type": "client_credentials", **settings.kafka_oauth_parameters}
        request = Request(settings.kafka_oauth_url, urlencode(form).encode())
        login = map(
            quote_plus, (settings.kafka_username, settings.kafka_password.get_secret_value())
        )
        basic = b64encode(":".join(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
        tls = ssl.create_default_context()
        if settings.kafka_ca_file:
            tls.load_verify_locations(settings.kafka_ca_file)
        cause = f"Cannot get a token for Kafka from {settings.kafka_oauth_url}"
        try:
            with urlopen(request, timeout=settings.kafka_timeout, context=tls) as response:
                answer = orjson.loads(response.read(_MOST_BYTES))
            seconds = float(answer.get("expires_in") or _ASSUMED_SECONDS)
            return _checked(answer["access_token"]), seconds
        except HTTPError as error:
            raise _refusal(cause, error) from None
        except OSError as error:
            raise LogOutage(f"{cause}: {getattr(error, 'reason', error)}.") from None
        except (HTTPException, ValueError, KeyError, TypeError, AttributeError):
            raise LogOutage(f"{cause}: its answer holds no access_token.") from None

    def _run(self) -> tuple[str, float]:
        assert self._settings.kafka_oauth_command
        words = shlex.split(self._settings.kafka_oauth_command.get_secret_value())
        cause, limit = "kafka_oauth_command gave no token", self._settings.kafka_timeout
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            raise LogOutage(f"{cause} within {limit:g} s.") from None
        except OSError as error:
            raise LogError(f"{cause}: cannot run it: {error.strerror}.") from None
        if done.returncode:
            raise LogOutage(f"{cause}: it exits with {done.returncode}. Run it by hand to see why.")
        try:
            return _checked(done.stdout.decode().strip()), _ASSUMED_SECONDS
        except ValueError:
            raise LogError(f"{cause}: it must print the token and nothing else.") from None


def _checked(token: str) -> str:
    if not _TOKEN.fullmatch(token):
        raise ValueError("no token")
    return token


def _refusal(cause: str, error: HTTPError) -> LogError:
    """Only the answer's error code is passed on, as the rest may repeat our secret."""
    text = f"{cause}: status {error.code}"
    with error, suppress(OSError, HTTPException):
        if code := _ERROR_CODES.search(error.read(_MOST_BYTES)):
            text += f", {code[0].decode()}"
    if error.code in (408, 429) or error.code >= 500:
        return LogOutage(f"{text}.")
    names = "kafka_oauth_url, kafka_username, kafka_password and kafka_oauth_parameters"
    return LogError(f"{text}. Check {names}.")
