"""The reports of experiments, from the counts that each shard has published."""

import orjson
from prometheus_client import generate_latest

from freshrec.metrics.experiments import ExperimentMetrics
from freshrec.ranking import parameters
from freshrec.ranking.query import QueryError
from freshrec.ranking.report import Reports, UnknownShelfError
from freshrec.ranking.shelves import Shelves
from freshrec.ranking.showings import Count
from freshrec.reader import records
from freshrec.reader.answers import age_of
from freshrec.reader.events import EventWriter
from freshrec.reader.exchange import Refusal, Reply, Request, position_in
from freshrec.shard import WHOLE, Shard
from freshrec.store import keys
from freshrec.store.reader import StoreReader


class ReportAnswers:
    def __init__(
        self, shelves: Shelves, reading: StoreReader, writer: EventWriter, after_timeout: float
    ) -> None:
        self._shelves, self._reading, self._writer = shelves, reading, writer
        self._after_timeout = after_timeout

    async def report(self, request: Request) -> Reply:
        given, waited = request.given, {}
        if not (name := parameters.one(given, "shelf")):
            raise QueryError("shelf is missing")
        if (position := position_in(given)) is not None:
            waited["caught_up"] = await records.catch_up(
                self._reading, position, self._after_timeout, factors=False, items=False
            )
        reports, missing = await self._reports()
        try:
            report = reports.of(name, parameters.one(given, "goal"))
        except UnknownShelfError as error:
            raise Refusal(404, str(error)) from None
        if missing:
            text = f"The users of {', '.join(map(str, missing))} are missing from these counts."
            report["warnings"].append({"code": "missing_shard", "message": text})
        age = age_of(await records.basis_for(self._reading))
        return Reply(orjson.dumps({**report, **age, **waited}))

    async def shelves(self, _: Request) -> Reply:
        reports, _missing = await self._reports()
        return Reply(orjson.dumps({"shelves": reports.shelves()}))

    async def metrics(self) -> bytes:
        reports, _ = await self._reports()
        return generate_latest(ExperimentMetrics([reports.of(each) for each in reports.names()]))

    async def _reports(self) -> tuple[Reports, list[Shard]]:
        """Also gives the shards that have no counts. A shard that is down keeps its last ones."""
        await self._reading.get()
        counts: list[Count] = []
        found: list[Shard] = []
        for replica in self._reading.replicas():
            shard = replica.manifest.progress.shard
            if any(map(shard.overlaps, found)):
                continue
            if (published := await replica.part(keys.COUNTS, _counts)) is not None:
                counts += published
                found.append(shard)
        missing = WHOLE.without(found) if found else []
        return Reports(self._shelves, counts, self._writer.settings.weights), missing


def _counts(*packed: list[object]) -> list[Count]:
    return [Count._make(each) for each in packed]
