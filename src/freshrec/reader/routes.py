"""Every route of the API. The application and the OpenAPI document are both made from this."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from freshrec.ranking.parameters import PAGE, RECOMMENDATIONS, RULES, SIMILAR, TRENDING
from freshrec.ranking.shelves import ASKABLE
from freshrec.reader.access import Need
from freshrec.reader.answers import Answers
from freshrec.reader.events import EventWriter
from freshrec.reader.exchange import Reply, Request
from freshrec.reader.health import Health
from freshrec.reader.items import Items
from freshrec.reader.reports import ReportAnswers
from freshrec.reader.shelves import ShelfAnswers

Handler = Callable[[Request], Awaitable[Reply]]


class Handlers(NamedTuple):
    answers: Answers
    writer: EventWriter
    health: Health
    catalogue: Items
    shelves: ShelfAnswers
    reports: ReportAnswers


class Route(NamedTuple):
    handler: Callable[[Handlers], Handler]
    summary: str
    need: Need
    answer: str | None  # its name in `openapi`'s schemas, as is `body`; None for plain text
    parameters: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    body: str | None = None  # a route with one is a POST


ROUTES = {
    "/v1/recommendations": Route(
        lambda handlers: handlers.answers.recommendations,
        "The list for a user, for a visit or basket, or for both",
        "read",
        "List",
        RECOMMENDATIONS,
    ),
    "/v1/similar": Route(
        lambda handlers: handlers.answers.similar,
        "The items that are like an item, or go with it",
        "read",
        "List",
        SIMILAR,
        ("item",),
    ),
    "/v1/similar-users": Route(
        lambda handlers: handlers.answers.similar_users,
        "The users who are most like a user",
        "read",
        "List",
        ("user", *PAGE),
        ("user",),
    ),
    "/v1/trending": Route(
        lambda handlers: handlers.answers.trending,
        "The leading items by decayed popularity",
        "read",
        "List",
        TRENDING,
    ),
    "/v1/shelves/{name}": Route(
        lambda handlers: handlers.shelves.shelf,
        "The list of a shelf of the settings, in the user's variant",
        "read",
        "Shelf",
        (*ASKABLE, "variant"),
    ),
    "/v1/shelves": Route(
        lambda handlers: handlers.reports.shelves,
        "The shelves, each with its variants",
        "read",
        "Shelves",
    ),
    "/v1/report": Route(
        lambda handlers: handlers.reports.report,
        "What the users of each variant of a shelf did, and which variant is better",
        "read",
        "Report",
        ("shelf", "goal", "after"),
        ("shelf",),
    ),
    "/v1/items": Route(
        lambda handlers: handlers.catalogue.items,
        "Items of the catalogue, by their ids or by words of their titles",
        "read",
        "Items",
        ("item", "q", "k", "after"),
    ),
    "/v1/predict": Route(
        lambda handlers: handlers.answers.predict,
        "The rating that a user would give an item",
        "read",
        "Prediction",
        ("user", "item", "after"),
        ("user", "item"),
    ),
    "/v1/rank": Route(
        lambda handlers: handlers.answers.rank,
        "The given items, reordered for a user",
        "read",
        "List",
        (*RULES, "after"),
        body="ToRank",
    ),
    "/v1/events": Route(
        lambda handlers: handlers.writer.events,
        "Write events to the log: all of them, or none if any is invalid",
        "write",
        "Receipt",
        body="Events",
    ),
    "/v1/position": Route(
        lambda handlers: handlers.writer.position,
        "Where the log ends now, whoever wrote to it",
        "write",
        "LogEnd",
    ),
    "/v1/export": Route(
        lambda handlers: handlers.answers.export,
        "What is held about a user",
        "write",
        "Export",
        ("user", "after"),
        ("user",),
    ),
    "/v1/status": Route(
        lambda handlers: handlers.health.status, "The health of every live worker", "read", "Status"
    ),
    "/v1/rejections": Route(
        lambda handlers: handlers.health.rejections,
        "The last messages that workers set aside",
        "write",
        "Rejections",
    ),
    "/healthz": Route(
        lambda handlers: handlers.health.healthz, "Whether the process runs", "nothing", "Health"
    ),
    "/readyz": Route(
        lambda handlers: handlers.health.readyz,
        "Whether the reader can answer from the store",
        "nothing",
        "Health",
    ),
    "/metrics": Route(
        lambda handlers: handlers.health.metrics, "Prometheus metrics", "nothing", None
    ),
}
