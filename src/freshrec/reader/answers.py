"""The routes that answer from the store: lists, predictions and exports."""

import time
from typing import Any

import orjson

from freshrec.arrays import Records
from freshrec.metrics.reader import ReaderMetrics
from freshrec.ranking import documents, lists, parameters, showings
from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.parameters import Parameters
from freshrec.ranking.query import (
    MAX_RANKED,
    Answer,
    Evidence,
    Query,
    item_mark,
    next_cursor,
    served_marks,
)
from freshrec.ranking.records import ItemRecord, Profile, unpack_history
from freshrec.ranking.trends import Trends
from freshrec.reader import entries, records
from freshrec.reader.exchange import Refusal, Reply, Request, json_value, position_in
from freshrec.reader.records import Basis
from freshrec.store.formats import HEADER
from freshrec.store.reader import StoreReader

Json = dict[str, Any]

_NO_LIST = Answer([], [], "trending")
_NOT_ASKED: Json = {}


class Answers:
    def __init__(self, reading: StoreReader, metrics: ReaderMetrics, after_timeout: float) -> None:
        self._reading = reading
        self._keys = reading.keys
        self._prefixes = {"user_cf": [self._keys.similar_users], "taste": [self._keys.history]}
        self._metrics = metrics
        self._after_timeout = after_timeout

    async def recommendations(self, request: Request) -> Reply:
        given = request.given
        return await self._recommend(
            given, parameters.optional_id(given, "user"), parameters.query(given)
        )

    async def trending(self, request: Request) -> Reply:
        query = parameters.query(request.given | {"method": ["trending"]})
        return await self._recommend(request.given, "", query)

    async def similar(self, request: Request) -> Reply:
        given, reading = request.given, self._reading
        item_id, relation, query = parameters.similar(given)
        user_id = parameters.optional_id(given, "user")
        waited = await self._wait(given, user_id, items=True)
        keys = [self._keys.item + item_id.encode()]
        stored, profile = await records.user_values(reading, user_id, (), keys)
        basis, answer = await records.basis_for(reading, profile), _NO_LIST
        if basis:
            record = await records.record_in(reading, basis.replica, ItemRecord, stored)
            asked = item_id, record, time.time(), relation, basis.profile
            answer = lists.similar(basis.view, query, *asked)
        return self._list("similar", relation, basis, answer, waited)

    async def similar_users(self, request: Request) -> Reply:
        user_id, query = (
            parameters.needed_id(request.given, "user"),
            parameters.query(request.given),
        )
        served = served_marks(query.cursor) if query.cursor else []
        waited = await self._wait(request.given, user_id)
        stored, _ = await records.user_values(self._reading, user_id, [self._keys.similar_users])
        document = documents.read_neighbours(stored) if stored else None
        excluded, marks = set(query.exclude), set(served)
        page = [
            (other, weight)
            for other, weight in (document.items if document else ())
            if other not in excluded and item_mark(other) not in marks
        ][: query.k]
        full = len(page) == query.k
        age = (
            {"as_of": document.as_of, "published_at": document.published_at}
            if document
            else age_of(await records.basis_for(self._reading))
        )
        return _reply(
            {
                "items": [
                    {"item": other, "user": other, "score": weight} for other, weight in page
                ],
                "source": "user_cf",
                "next": next_cursor(served, [other for other, _ in page]) if full else None,
                **age,
                **waited,
            }
        )

    async def rank(self, request: Request) -> Reply:
        user_id, item_ids = _to_rank(json_value(await request.body()))
        query = parameters.query(request.given)
        waited = await self._wait(request.given, user_id, items=True)
        basis = await self._basis_of(user_id)
        if basis:
            rows = lists.wanted_for_rank(basis.profile)
            items = await records.item_records(self._reading, basis, rows, {})
            answer = lists.rank(
                basis.view, item_ids, Evidence(basis.profile, items), time.time(), query
            )
        else:
            item_ids = [] if query.filter else list(dict.fromkeys(item_ids))
            answer = Answer(item_ids, [0.0] * len(item_ids), "trending")
        return self._list("rank", "blend", basis, answer, waited)

    async def predict(self, request: Request) -> Reply:
        user_id, item_id = (parameters.needed_id(request.given, name) for name in ("user", "item"))
        waited = await self._wait(request.given, user_id, factors=True)
        basis = await self._basis_of(user_id)
        model = await records.model_of(basis) if basis else None
        answer: Json = {"rating": None, "known_user": False, "known_item": False}
        if model:
            row = model.replica.catalogue.rows.get(item_id, -1)
            if model.factors.ratings:
                answer["rating"] = model.factors.predict(model.vector, row)
            answer["known_user"] = model.vector is not None
            answer["known_item"] = 0 <= row < len(model.factors.vectors) - 1
        return _reply(answer | age_of(basis) | waited)

    async def export(self, request: Request) -> Reply:
        user_id = parameters.needed_id(request.given, "user")
        waited = await self._wait(request.given, user_id)
        names = self._keys
        prefixes = names.history, names.recs, names.similar_users
        stored = await records.user_values(self._reading, user_id, prefixes)
        history, recs, similar, profile = stored
        held: dict[str, Json] = {}
        vector, shown = [], b""
        if profile:
            unpacked = Profile.unpack(profile, HEADER.size)
            held, vector = (
                await self._history(profile, unpacked.recent),
                unpacked.vector.tolist(),
            )
            shown = unpacked.shown
        basis = await records.basis_for(self._reading)
        if history:  # on a Cluster it may be one write ahead of the profile
            held |= await self._history(history, unpack_history(history, HEADER.size))
        return _reply(
            {
                "user": user_id,
                "known": any(stored),
                "history": list(held.values()),
                "vector": vector,
                "recommendations": recs and orjson.loads(recs),
                "similar_users": similar and orjson.loads(similar),
                **showings.exported(shown, basis.view.catalogue if basis else Catalogue()),
                **age_of(basis),
                **waited,
            }
        )

    async def _recommend(self, given: Parameters, user_id: str, query: Query) -> Reply:
        reading, names, method = self._reading, self._keys, query.method
        waited = _NOT_ASKED
        if "after" in given:
            of_items = method == "item_cf" or bool(query.recent)
            waited = await self._wait(
                given,
                user_id,
                factors=method in ("factors", "taste") or bool(query.half_life),
                items=of_items,
            )
        keys = [names.item + item_id.encode() for item_id in query.recent] if query.recent else []
        stored = await records.user_values(reading, user_id, self._prefixes.get(method, ()), keys)
        basis = await records.basis_for(reading, stored[-1])
        if basis is None:
            return self._list(method, method, basis, _NO_LIST, waited)
        evidence = Evidence(basis.profile)
        if user_id and not basis.profile:
            query = query._replace(user=user_id)
        if rows := lists.wanted_items(basis.view, query, basis.profile):
            fetched = dict(zip(query.recent, stored, strict=False))
            items = await records.item_records(reading, basis, rows, fetched)
            evidence = Evidence(basis.profile, items)
        elif method == "user_cf" and user_id:
            neighbours = await records.neighbour_profiles(reading, basis, stored[-2])
            evidence = Evidence(basis.profile, neighbours=neighbours)
        elif method == "factors":
            evidence = Evidence(basis.profile, scores=await records.ratings(basis))
        elif query.half_life:
            replica = basis.replica
            trends = await replica.matrix("trends", Trends, replica.manifest.generation)
            evidence = Evidence(basis.profile, trends=trends)
        if query.needs_taste and (basis.profile or query.recent):
            history = stored[-2] if method == "taste" and user_id else None
            taste = await records.taste(reading, basis, history, fresh=method == "taste")
            evidence = evidence._replace(taste=taste)
        answer = lists.recommend(basis.view, query, evidence, time.time())
        return self._list(method, method, basis, answer, waited)

    async def _basis_of(self, user_id: str) -> Basis | None:
        stored = await records.user_values(self._reading, user_id)
        return await records.basis_for(self._reading, *stored)

    async def _wait(
        self, given: Parameters, user_id: str, *, factors: bool = False, items: bool = False
    ) -> Json:
        """Wait for `after=`, and give what the answer is to say about it."""
        if (position := position_in(given)) is None:
            return _NOT_ASKED
        timeout = self._after_timeout
        return {
            "caught_up": await records.catch_up(
                self._reading, position, timeout, factors=factors, items=items, user_id=user_id
            )
        }

    async def _history(self, stored: bytes, past: Records) -> dict[str, Json]:
        """The PAST entries of a stored record, by item."""
        writer = await self._reading.replica(HEADER.unpack_from(stored)[0])
        if writer is None or past["item"].max(initial=-1) >= len(writer.catalogue):
            raise Refusal(503, "this user's items are being published; try again in a moment")
        ids, titles = writer.catalogue.ids, writer.catalogue.titles
        return {
            ids[row]: {
                "item": ids[row],
                "ts": when,
                "rating" if rated else "weight": float(f"{value:.7g}"),
            }
            | ({"title": titles[row]} if row in titles else {})
            for when, row, value, rated, _ in past.tolist()
        }

    def _list(
        self, kind: str, asked_for: str, basis: Basis | None, answer: Answer, waited: Json
    ) -> Reply:
        age = time.time() - basis.replica.viewed.wall_time if basis else None
        self._metrics.answer(kind, answer.source != asked_for, age)
        items = entries.as_json(basis.view.catalogue if basis else Catalogue(), answer)
        rest = {"source": answer.source, "next": answer.next, **age_of(basis), **waited}
        return Reply(b'{"items":[%b],%b' % (items, orjson.dumps(rest)[1:]))


def age_of(basis: Basis | None) -> Json:
    if basis is None:
        return {"as_of": None, "published_at": None}
    return {"as_of": basis.view.shared.now, "published_at": basis.replica.viewed.wall_time}


def _reply(answer: Json) -> Reply:
    return Reply(orjson.dumps(answer))


def _to_rank(body: object) -> tuple[str, list[str]]:
    if not (isinstance(body, dict) and isinstance(items := body.get("items"), list)):
        raise Refusal(400, 'the body must be {"user": id, "items": [id, ...]}')
    if unknown := body.keys() - {"user", "items"}:
        raise Refusal(400, f"unknown field {min(unknown)[:64]!r}; the body takes user and items")
    if len(items) > MAX_RANKED:
        raise Refusal(413, f"there are more items than the limit of {MAX_RANKED}")
    user = body.get("user")
    user_id = "" if user in (None, "") else parameters.checked_id(user, "user")
    return user_id, [parameters.checked_id(item, "an item") for item in items]
