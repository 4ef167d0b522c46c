"""A request, a reply and a refusal, as the routes see them."""

import asyncio
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import orjson
from granian.rsgi import RSGIProtocolClosed, RSGIReadError

from freshrec.reader.limits import BODY_SECONDS, MAX_BODY_BYTES

Headers = list[tuple[str, str]]
Parameters = dict[str, list[str]]


def headers_for(content_type: str) -> Headers:
    return [
        ("content-type", content_type),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
    ]


JSON = headers_for("application/json")


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    headers: Headers = JSON


class Refusal(Exception):
    """A request that is answered with `{"error": message, **more}`."""

    def __init__(
        self, status: int, message: str, headers: Headers | None = None, **more: Any
    ) -> None:
        super().__init__(message)
        self.reply = Reply(orjson.dumps({"error": message, **more}), status, JSON + (headers or []))


def parameters(query: str, known: frozenset[str]) -> Parameters:
    """Each parameter's values, in order."""
    given: Parameters = {}
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:
            try:
                name, value = unquote_plus(name), unquote_plus(value, errors="strict")
            except UnicodeDecodeError:
                raise Refusal(400, "the query must be percent-encoded UTF-8") from None
        if name in known:
            given.setdefault(name, []).append(value)
        elif name not in ("", "_"):  # `_` is what browsers' libraries add to get past caches
            takes = ", ".join(sorted(known)) or "none"
            raise Refusal(400, f"unknown parameter {name[:64]!r}; this route takes {takes}")
    return given


class Request(NamedTuple):
    given: Parameters
    scope: Any  # Granian's
    protocol: Any

    async def body(self) -> bytes:
        too_large = Refusal(413, f"the body is over the limit of {MAX_BODY_BYTES} bytes")
        if int(self.scope.headers.get("content-length") or 0) > MAX_BODY_BYTES:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for part in self.protocol.reader():
                    body += part
                    if len(body) > MAX_BODY_BYTES:
                        raise too_large
        except (TimeoutError, RSGIReadError, RSGIProtocolClosed):
            message = f"the body did not arrive in full within the limit of {BODY_SECONDS} s"
            raise Refusal(400, message) from None
        return bytes(body)


def json_value(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise Refusal(400, f"the body must be one JSON value in UTF-8: {error}") from None
