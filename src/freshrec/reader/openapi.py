"""The OpenAPI document."""

from importlib.metadata import version

from freshrec.reader.limits import MAX_HEAD_BYTES, MAX_URL_BYTES
from freshrec.reader.routes import ROUTES, Route
from freshrec.reader.schemas import Schema, components, named, parameter

_KEYED = {
    "400": "The request is malformed or past a limit, which the message names.",
    "401": "The API key is missing or wrong.",
    "403": "The key does not allow this, or a server without keys was addressed from outside.",
}
_WITH_BODY = {"413": "The body or its array is past a limit, which the message names."}
_WITH_EVENTS = {"422": "Some events are invalid, and none was written."}
_NAMED = {"404": "There is no shelf of this name."}
_OUTAGE = {"503": "The store or the log is unavailable. Try again."}


def document() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "freshrec",
            "version": version("freshrec"),
            "description": "Events in, fresh lists out. A server on loopback may have no keys.",
        },
        "paths": {
            path: {"post" if route.body else "get": _operation(path, route)}
            for path, route in ROUTES.items()
        },
        "components": {
            "schemas": components(),
            "securitySchemes": {
                "read": {"type": "http", "scheme": "bearer", "description": "Either key."},
                "write": {"type": "http", "scheme": "bearer", "description": "The write key."},
            },
        },
    }


def _operation(path: str, route: Route) -> Schema:
    keyed = route.need != "nothing"
    failures = (_KEYED if keyed else {}) | _OUTAGE
    failures |= (_WITH_BODY if route.body else {}) | (
        _WITH_EVENTS if route.body == "Events" else {}
    )
    names = [("name", "path")] if path.endswith("{name}") else []
    failures |= _NAMED if names or "shelf" in route.required else {}
    names += [(name, "query") for name in route.parameters]
    content = _json(route.answer) if route.answer else {"text/plain": {}}
    operation: Schema = {
        "operationId": path.replace("shelves/{name}", "shelf").rpartition("/")[2].replace("-", "_"),
        "summary": route.summary,
        "security": [{route.need: []}, {}] if keyed else [],
        "parameters": [
            {
                "name": name,
                "in": place,
                "required": place == "path" or name in route.required,
                "description": parameter(path, name)["description"],
                "schema": parameter(path, name),
            }
            for name, place in names
        ],
        "responses": {"200": {"description": "The answer.", "content": content}}
        | {
            status: {"description": text, "content": _json("Error")}
            for status, text in sorted(failures.items())
        },
    }
    if route.parameters:
        operation["responses"]["414"] = {"description": f"The URL is over {MAX_URL_BYTES} bytes."}
    too_long = f"The URL and headers together are over {MAX_HEAD_BYTES} bytes."
    operation["responses"]["431"] = {"description": too_long}
    if route.body:
        operation["requestBody"] = {"required": True, "content": _json(route.body)}
    return operation


def _json(schema: str) -> Schema:
    return {"application/json": {"schema": named(schema)}}
