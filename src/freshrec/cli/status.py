"""`freshrec status` and `freshrec rejections`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from freshrec.cli import client
from freshrec.cli.client import Client, UnavailableError
from freshrec.cli.command import Command
from freshrec.cli.terminal import say, say_json
from freshrec.settings.sources import Given

_POLL_SECONDS = 0.25
_RETRAINS = {
    "accepted": "the new model went live",
    "worse": "the live model was better, and stays",
    "too_few_ratings": "too few ratings to need one",
}

Json = Mapping[str, Any]


def _json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def _status_arguments(parser: ArgumentParser) -> None:
    _json_flag(parser)
    parser.add_argument(
        "--wait", type=float, default=0, metavar="SECONDS", help="Wait this long for good health."
    )


def _status(arguments: Namespace, given: Given) -> int:
    deadline = time.monotonic() + arguments.wait
    with client.for_asking(given) as reader:
        while not (status := _look(reader))["healthy"] and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if arguments.json:
        say_json(status)
    else:
        _show(status)
    return 0 if status["healthy"] else 1


def _look(reader: Client) -> Json:
    try:
        status = reader.get("/v1/status")
        problems = list(problems_of(status))
        if not problems:
            reader.get("/readyz")
    except UnavailableError as error:
        status, problems = {"workers": []}, [str(error)]
    return {"healthy": not problems, "problems": problems, **status}


def problems_of(status: Json) -> Iterator[str]:
    if status["starting"] and not status["workers"]:
        yield "The worker is starting."
    elif not status["workers"]:
        published = status["published_at"]
        age = published and f"The lists are {_span(status['wall_time'] - published)} old."
        yield f"No worker is running. {age or 'Nothing has been published.'}"
    for missing in status["missing_shards"] if status["workers"] else ():
        yield (
            "Shard {shard} of {shards} is missing: it has no running worker. Its users keep their "
            "last lists."
        ).format_map(missing)
    for worker in status["workers"]:
        if worker["status"] == "waiting":
            yield (
                f"Worker {worker['id']}: waiting to take over from another number of shards, "
                "until all the new ones have caught up."
            )
        elif worker["status"] not in ("ready", "replaced"):
            yield f"Worker {worker['id']}: {worker['status'].replace('_', ' ')}."
        if worker["erasure_overdue"]:
            yield f"Worker {worker['id']}: a forgotten user is held past erasure_period."
        yield from (f"Worker {worker['id']}: {problem}" for problem in worker["problems"])


def _show(status: Json) -> None:
    say(*(("healthy", "bold green") if status["healthy"] else ("not healthy", "bold red")))
    for problem in status["problems"]:
        say(f"  {problem}")
    for each in status.get("outsize_users", ()):
        say(
            f"  The id {each['user']!r} sent {each['share']:.0%} of recent events. If it is a "
            "crawler's, or guests share it, add it to ignore_users."
        )
    _show_refused(status.get("refused", {}))
    for worker in sorted(status["workers"], key=itemgetter("shards", "shard")):
        say()
        say(f"worker {worker['id']}", "bold")
        for label, text in _facts(worker, status["wall_time"], status["min_judged"]).items():
            if text:
                say(f"  {label:<12}{text}")


def _show_refused(refused: Mapping[str, int]) -> None:
    if refused:
        say(f"The reader has refused these events with status 422: {_by_reason(refused)}.")


def _by_reason(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)


def _numbered(numbers: list[int]) -> str:
    listed = f"number{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    return f"{len(numbers)} ({listed})" if numbers else "none"


def _facts(worker: Json, now: float, min_judged: int) -> dict[str, str | None]:
    latency, rmse, snapshot = worker["latency_p99"], worker["rmse"], worker["snapshot_age"]
    return {
        "status": f"{worker['status']}, up for {_span(now - worker['started_at'])}",
        "shard": _shard(worker),
        "partitions": _numbered(worker["partitions"]),
        "learned": "{events:,} events, {users:,} users, {items:,} items".format_map(worker),
        "rate": "{events_per_second:,.1f} events a second".format_map(worker),
        "lag": "{lag:,} messages to learn, {backlog:,} lists to write".format_map(worker),
        "freshness": None if latency is None else f"99% of events show within {_span(latency)}",
        "rejected": _by_reason(worker["rejections"]) or "none",
        "sources": "; ".join(
            "{}: {accepted:,} accepted, {rejected:,} rejected, {passed_over:,} passed over".format(
                topic, **counts
            )
            for topic, counts in worker.get("source_topics", {}).items()
        ),
        "hit rate": _hit_rates(worker["hit_rate"], worker["judged"], min_judged),
        "RMSE": None if rmse is None else f"{rmse:.3f}",
        "retrain": "running" if worker["retraining"] else _retrain(worker["last_retrain"], now),
        "snapshot": "none yet" if snapshot is None else f"{_span(snapshot)} ago",
        "memory": worker["memory_bytes"] and f"{worker['memory_bytes'] / 1e6:,.0f} MB",
    }


def _shard(worker: Json) -> str | None:
    text = "{shard} of {shards}".format_map(worker)
    if worker["status"] == "replaced":
        return f"{text}, which has been split: this worker can be stopped"
    if worker["merging"]:
        text += "; {merging:,} merged users await a history from another shard".format_map(worker)
    return text if worker["shards"] > 1 else None


def _hit_rates(rates: Mapping[str, float], judged: int, min_judged: int) -> str:
    if judged < min_judged:
        return f"too early to say: {judged} of the {min_judged} events needed have been judged"
    methods = sorted(rates, key=lambda method: -rates[method])
    return ", ".join(f"{name} {rates[name]:.3f}" for name in methods) + f" ({judged:,} judged)"


def _retrain(verdict: Json | None, now: float) -> str:
    if not verdict:
        return "none yet"
    outcome = _RETRAINS.get(verdict["reason"], verdict["reason"])
    text = f"{_span(now - verdict['finished_at'])} ago: {outcome}"
    if None in (verdict.get("candidate_rmse"), verdict.get("live_rmse")):
        return text
    return text + " (RMSE {candidate_rmse:.3f} against {live_rmse:.3f})".format_map(verdict)


def _span(seconds: float) -> str:
    for unit, size in ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def _rejections(arguments: Namespace, given: Given) -> None:
    with client.for_asking(given) as reader:
        answer = reader.get("/v1/rejections")
    if arguments.json:
        say_json(answer)
        return
    _show_refused(answer["refused"])
    if not answer["rejections"]:
        say("No message has been set aside.")
    for each in answer["rejections"]:
        when = f"{datetime.fromtimestamp(each['time'], UTC):%Y-%m-%d %H:%M:%S} UTC"
        say("{}  {topic}[{partition}] at {offset}  {reason}: {detail}".format(when, **each), "bold")
        say(f"  {each['message']}")


COMMANDS = {
    "status": Command(_status, _status_arguments, client.ASKING_SETTINGS, client.ASKING_FEATURED),
    "rejections": Command(
        _rejections, _json_flag, client.ASKING_SETTINGS, ("url", "write_key", "redis", "name")
    ),
}
