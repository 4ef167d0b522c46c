"""API keys, and the guards of a loopback server that has none."""

import time

import pytest
from pydantic import ValidationError

from freshrec.reader.routes import ROUTES
from freshrec.settings.reader import ReaderSettings
from freshrec.store import Heartbeat

READ, WRITE = "r" * 16, "w" * 16
EVENT = {"user": "u", "item": "i"}
FOR_WRITERS = {"/v1/events", "/v1/export", "/v1/position", "/v1/rejections"}


def statuses(http, headers):
    """The status of a valid request to each route of /v1."""
    bodies = {"ToRank": {"items": []}, "Events": EVENT}
    return {
        path: http.request(
            "POST" if route.body else "GET",
            path.format(name="home"),
            params=dict.fromkeys(["q"] if path == "/v1/items" else route.required, "home"),
            json=bodies.get(route.body),
            headers=headers,
        ).status_code
        for path, route in ROUTES.items()
        if path.startswith("/v1/")
    }


def expected(reads, writes):
    paths = [path for path in ROUTES if path.startswith("/v1/")]
    return {path: writes if path in FOR_WRITERS else reads for path in paths}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_each_key_opens_its_own_routes(serve):
    http = serve(read_key=READ, write_key=WRITE)
    for headers in {}, bearer("x" * 16), bearer(READ[:-1]), {"x-api-key": "é".encode()}:
        assert statuses(http, headers) == expected(401, 401)
    assert statuses(http, bearer(READ)) == statuses(http, {"x-api-key": READ}) == expected(200, 403)
    assert statuses(http, bearer(WRITE)) == expected(200, 200)
    for path in "/healthz", "/readyz", "/metrics", "/openapi.json":
        assert http.get(path, headers={"host": "recs.example"}).status_code == 200


def test_without_a_write_key_nobody_writes_to_a_keyed_server(serve):
    http = serve(read_key=READ)
    assert statuses(http, bearer(READ)) == expected(200, 403)
    assert statuses(http, {}) == expected(401, 403)


def test_a_write_key_alone_leaves_reading_open_on_loopback(serve):
    http = serve(write_key=WRITE)
    assert statuses(http, {}) == expected(200, 401)
    assert statuses(http, bearer(WRITE)) == expected(200, 200)


def test_a_server_without_keys_answers_only_under_a_loopback_name(http):
    for host in "localhost:8000", "LOCALHOST", "127.0.0.1", "[::1]:8000":
        assert statuses(http, {"host": host}) == expected(200, 200)
    for host in "shop.example:8000", "localhost.shop.example", "127.0.0.1.shop.example":
        assert statuses(http, {"host": host}) == expected(403, 403)


def test_a_server_without_keys_takes_posts_only_from_its_own_pages(http):
    def posted_from(origin):
        return http.post("/v1/events", json=EVENT, headers={"origin": origin}).status_code

    assert posted_from(str(http.base_url)) == 200
    assert {posted_from(each) for each in ("https://shop.example", "null", "http://127.0.0.1")} == {
        403
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host": "0.0.0.0"}, "needs read_key"),
        ({"host": "::", "write_key": WRITE}, "needs read_key"),
        ({"read_key": READ, "write_key": READ}, "must differ"),
        ({"read_key": "short"}, "at least 16"),
        ({"host": "my-server"}, "IP address"),
    ],
)
def test_unsafe_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        ReaderSettings(**settings)


def test_only_the_write_key_is_told_an_outsize_id(serve, store):
    store.heartbeat(Heartbeat(1, time.time() + 600, {}, {}, outsize_users=[("crawler", 0.3)]))
    http = serve(read_key=READ, write_key=WRITE)
    told = http.get("/v1/status", headers=bearer(WRITE)).json()
    assert told["outsize_users"] == [{"user": "crawler", "share": 0.3}]
    for path in "/v1/status", "/metrics", "/readyz":
        assert "crawler" not in http.get(path, headers=bearer(READ)).raise_for_status().text
    assert b"crawler" not in store.keyspace.call("GET", store.keys.status)
