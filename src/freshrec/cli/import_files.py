"""`freshrec import`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from freshrec.cli import client, file_options
from freshrec.cli.client import Client, UnavailableError
from freshrec.cli.command import Command, CommandError, UsageError, names_in
from freshrec.cli.terminal import progress, say
from freshrec.log import Log, LogOutage, Position
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.sources import Given

if TYPE_CHECKING:
    from freshrec.files import FileLog

# A worker keeps time order exactly by ending its batches where these rounds of arrays end.
_ROWS_A_ROUND = 5000
_AGAIN = "Run the same command again: a row that is sent twice counts once."


def _arguments(parser: ArgumentParser) -> None:
    file_options.add_to(parser, "*")
    parser.add_argument("--dry-run", action="store_true", help="Read and check, but send nothing.")


def _import(arguments: Namespace, given: Given) -> None:
    if not (arguments.files or arguments.items):
        raise UsageError("give a FILE of events, or a catalogue with --items")
    target = given.strongest("url", "kafka")
    if not (target or arguments.dry_run):
        raise UsageError("say where to send the events, with --kafka ADDR or --url URL")
    with file_options.opened(arguments, given.read(EventSettings), say) as rows:
        if arguments.dry_run:
            say("Dry run: nothing was sent.")
            return
        try:
            place = _to_reader(rows, given) if target == "url" else _to_kafka(rows, given)
        except (LogOutage, UnavailableError) as error:
            raise CommandError(f"{str(error).rstrip('.')}. {_AGAIN}") from error
        except KeyboardInterrupt:
            say(f"Interrupted. {_AGAIN}")
            raise
        say(f"Sent {len(rows):,} rows to {place}.")


def append(rows: "FileLog", log: Log, *, packed: bool) -> Position:
    """Write every row to the log, with a progress bar, and return the position past them."""

    def messages(done: Callable[[int], None]) -> Iterator[tuple[str, bytes]]:
        runs = rows.messages(_ROWS_A_ROUND, log.partitions_of if packed else None)
        for number, run in enumerate(runs):
            yield from ((key.decode(), value) for key, value in run)
            done(min(len(rows) - number * _ROWS_A_ROUND, _ROWS_A_ROUND))

    with progress("Sending", len(rows)) as done:
        return log.append(messages(done))


def _to_kafka(rows: "FileLog", given: Given) -> str:
    from freshrec.log.kafka import KafkaLog

    settings = given.read(KafkaSettings)
    with closing(KafkaLog(settings, compressed=settings.pack_imports)) as log:
        append(rows, log, packed=settings.pack_imports)
        return f"the topic {log.topic}"


def _to_reader(rows: "FileLog", given: Given) -> str:
    from freshrec.reader.limits import MAX_BODY_BYTES, MAX_EVENTS

    reader = Client.of(given)

    def post(events: Sequence[bytes]) -> None:
        body = b"[%b]" % b",".join(events)
        if len(body) > MAX_BODY_BYTES and (half := len(events) // 2):
            post(events[:half])
            post(events[half:])
        else:
            reader.post("/v1/events", body)

    with progress("Sending", len(rows)) as done:
        for run in rows.messages(MAX_EVENTS):
            post([value for _, value in run])
            done(len(run))
    return reader.url


COMMANDS = {
    "import": Command(
        _import,
        _arguments,
        settings=[*names_in(KafkaSettings, EventSettings), *client.SETTINGS],
        featured=(
            "kafka",
            "topic",
            "url",
            "write_key",
            "pack_imports",
            "event_weights",
            "rating_scale",
        ),
    )
}
