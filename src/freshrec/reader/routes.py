"""Every route of the API. The application and the OpenAPI document are both made from this."""

from typing import NamedTuple

from freshrec.reader.access import Need

_PAGE = ("k", "exclude", "cursor", "after")
_ITEM_LIST = (*_PAGE, "tag", "max_per_tag", "allow_seen", "explain")


class Route(NamedTuple):
    summary: str
    need: Need
    answer: str | None  # its name in `openapi`'s schemas, as is `body`; None for plain text
    parameters: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    body: str | None = None  # a route with one is a POST


ROUTES = {
    "/v1/recommendations": Route(
        "The list for a user, for a visit or basket, or for both",
        "read",
        "List",
        ("user", "recent", "method", *_ITEM_LIST),
    ),
    "/v1/similar": Route(
        "The items that go with an item", "read", "List", ("item", *_ITEM_LIST), ("item",)
    ),
    "/v1/similar-users": Route(
        "The users who are most like a user", "read", "List", ("user", *_PAGE), ("user",)
    ),
    "/v1/trending": Route("The leading items by decayed popularity", "read", "List", _ITEM_LIST),
    "/v1/predict": Route(
        "The rating that a user would give an item",
        "read",
        "Prediction",
        ("user", "item", "after"),
        ("user", "item"),
    ),
    "/v1/rank": Route(
        "The given items, reordered for a user", "read", "List", ("after",), body="ToRank"
    ),
    "/v1/events": Route(
        "Write events to the log: all of them, or none if any is invalid",
        "write",
        "Receipt",
        body="Events",
    ),
    "/v1/export": Route(
        "What is held about a user", "write", "Export", ("user", "after"), ("user",)
    ),
    "/v1/status": Route("The health of every live worker", "read", "Status"),
    "/v1/rejections": Route("The last messages that workers set aside", "write", "Rejections"),
    "/healthz": Route("Whether the process runs", "nothing", "Health"),
    "/readyz": Route("Whether the reader can answer from the store", "nothing", "Health"),
    "/metrics": Route("Prometheus metrics", "nothing", None),
}
