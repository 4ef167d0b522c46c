"""The route of shelves, which hands each request on to the route of its list."""

import orjson

from freshrec.ranking import parameters
from freshrec.ranking.query import QueryError
from freshrec.ranking.shelves import EXTERNAL, Shelves
from freshrec.reader.answers import Answers
from freshrec.reader.exchange import Refusal, Reply, Request

_NO_ITEMS = orjson.dumps(
    {"items": [], "source": EXTERNAL, "next": None, "as_of": None, "published_at": None}
)


class ShelfAnswers:
    def __init__(self, shelves: Shelves, answers: Answers) -> None:
        self._shelves, self._answers = shelves, answers

    async def shelf(self, request: Request) -> Reply:
        try:
            shelf = self._shelves.named(request.scope.path.rpartition("/")[2])
        except QueryError as error:
            raise Refusal(404, str(error)) from None
        user_id = parameters.optional_id(request.given, "user")
        previewed = parameters.one(request.given, "variant")
        variant = shelf.variant_named(previewed) if previewed else shelf.variant_for(user_id)
        body = _NO_ITEMS
        if (given := variant.request(request.given)) is not None:
            answer = self._answers.similar if "item" in given else self._answers.recommendations
            body = (await answer(request._replace(given=given))).body
        item_ids = (entry["item"] for entry in orjson.loads(body)["items"])
        more = {
            "variant": variant.name,
            "shown": shelf.shown(user_id, item_ids) if user_id and not previewed else None,
        }
        return Reply(b"%b,%b" % (body[:-1], orjson.dumps(more)[1:]))
