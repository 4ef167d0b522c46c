"""OAUTHBEARER against the real broker, which ends a session when its token expires."""

import json
import sys
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest
from pydantic import ValidationError

from deploy.local import free_port
from deploy.local.process import wait_until
from freshrec.log import LogError, LogOutage
from freshrec.settings.kafka import KafkaSettings
from tests.log.reading import drain, values

SECRET = "hunter2 &:"
LOGIN = "Basic " + b64encode(b"app:hunter2+%26%3A").decode()


def unsigned(seconds, scope="kafka"):
    claims = {"sub": "app", "scope": scope, "iat": time.time() - 1, "exp": time.time() + seconds}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, answer = 401, {"error": "invalid_client", "got": self.headers["Authorization"]}
        if server.failure:
            status, answer = server.failure, {}
        elif self.headers["Authorization"] == LOGIN and form["grant_type"] == "client_credentials":
            server.issued.append(unsigned(server.seconds, form["scope"]))
            status, answer = 200, {"access_token": server.issued[-1], "expires_in": server.seconds}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", free_port()), Endpoint) as server:
        server.issued, server.failure, server.seconds = [], None, 3600
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def secure(broker):
    return {"kafka": broker.secure_address, "kafka_ca_file": broker.certificate.file}


@pytest.fixture
def oauth(secure, endpoint):
    return secure | {
        "kafka_oauth_url": f"http://127.0.0.1:{endpoint.server_port}/token",
        "kafka_username": "app",
        "kafka_password": SECRET,
        "kafka_oauth_parameters": {"scope": "kafka"},
        "kafka_oauth_extensions": {"logicalCluster": "lkc-1"},
    }


def test_one_token_serves_every_client(kafka_log, oauth, endpoint, topic, closed, caplog):
    caplog.set_level("DEBUG")
    log = kafka_log(**oauth)
    log.append([("u", b"private")])
    assert values(drain(closed(log.read({})))) == [b"private"]
    group = closed(log.join(topic, {}))
    wait_until(lambda: group.share().owned, "a share")
    (token,) = endpoint.issued
    assert token not in caplog.text and "hunter2" not in caplog.text


def test_tokens_are_renewed_and_an_outage_of_the_endpoint_is_waited_out(
    kafka_log, oauth, endpoint, topic, closed
):
    endpoint.seconds = 3
    log, plain = kafka_log(**oauth, kafka_timeout=5, partitions=1), kafka_log()
    log.create()
    feed, group, sent, read = closed(log.read({})), closed(log.join(topic, {})), [], []

    def goes_on(writer):
        sent.append(b"%d" % len(sent))
        writer.append([("u", sent[-1])])
        read.extend(values(feed.poll(0.1)))

    wait_until(lambda: goes_on(log) or len(endpoint.issued) > 2, "the first token to expire")

    def complaint():
        goes_on(plain)
        try:
            feed.fetch_ends(30)
        except LogOutage as error:
            return "status 503" in str(error)

    endpoint.failure = 503
    wait_until(complaint, "the last token to expire")
    endpoint.failure, endpoint.seconds = None, 3600
    wait_until(lambda: read.extend(values(feed.poll(0.1))) or read == sent, "every message")
    wait_until(lambda: group.share().lease_until > time.monotonic(), "a new lease")

    def writes():
        with suppress(LogOutage):
            return log.append([("u", b"again")])

    wait_until(writes, "the producer")


def test_a_wrong_secret_is_named_at_once_and_stays_secret(kafka_log, oauth):
    with pytest.raises(LogError, match=r"status 401, invalid_client.*kafka_password") as raised:
        kafka_log(**oauth | {"kafka_password": "swordfish"}).create()
    assert raised.type is LogError
    assert "swordfish" not in str(raised.value) and "Basic" not in str(raised.value)


def test_a_token_that_the_broker_refuses_is_named(kafka_log, oauth):
    with pytest.raises(LogOutage, match="scope"):
        kafka_log(**oauth | {"kafka_oauth_parameters": {"scope": "x"}}, kafka_timeout=1).create()


def test_a_command_can_give_the_token(kafka_log, secure, tmp_path, closed):
    path = tmp_path / "the token"
    log = kafka_log(**secure, kafka_oauth_command=f"cat '{path}'")
    with pytest.raises(LogOutage, match="kafka_oauth_command gave no token: it exits with 1"):
        log.create()
    path.write_text(unsigned(3600) + "\n")
    log.append([("u", b"private")])
    assert values(drain(closed(log.read({})))) == [b"private"]
    for command, cause in ("no-such-program", "cannot run"), (f"{sys.executable} -V", "nothing"):
        with pytest.raises(LogError, match=cause):
            kafka_log(**secure, kafka_oauth_command=command).create()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kafka_sasl": "oauthbearer"}, "either kafka_oauth_url or"),
        ({"kafka_oauth_parameters": {"scope": "a"}}, "either kafka_oauth_url or"),
        ({"kafka_oauth_url": "https://a/token"}, "needs kafka_username"),
        ({"kafka_oauth_command": "a", "kafka_sasl": "PLAIN"}, "takes no token"),
        ({"kafka_oauth_command": "a 'b"}, "closing quotation"),
        ({"kafka_oauth_command": "a", "kafka_oauth_extensions": {"a": "\1"}}, "pattern"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        KafkaSettings(**given)
