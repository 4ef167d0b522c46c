"""`freshrec recommend --all`."""

from argparse import Namespace
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freshrec.cli.command import CommandError, UsageError
from freshrec.cli.restore import sources_at
from freshrec.cli.terminal import progress, say
from freshrec.ranking import parameters
from freshrec.ranking.query import QueryError
from freshrec.ranking.shelves import Shelves
from freshrec.settings.redis import RedisSettings
from freshrec.settings.shelves import ShelfSettings
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard

_OF_ONE_LIST = ("cursor", "after", "explain", "json")


def write(arguments: Namespace, query: Mapping[str, Any], given: Given) -> None:
    """`query` holds the API's parameters, each None unless it was given."""
    if not arguments.out:
        raise UsageError("--all needs --out FILE")
    if arguments.user:
        raise UsageError("--all does not take a USER")
    for name in _OF_ONE_LIST:
        if getattr(arguments, name):
            raise UsageError(f"--all does not take --{name}")
    from freshrec.batch import files
    from freshrec.cli import compile_notice
    from freshrec.recommender import Recommender

    asked = {name: value for name, value in query.items() if value is not None}
    shelves = given.read(ShelfSettings).shelves
    try:  # what can fail quickly comes first
        files.writer_for(arguments.out)
        for request in Shelves(shelves).for_all(arguments.shelf, asked)[1].values():
            parameters.of_any_list(request or {})
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings, name = given.read(WorkerSettings, metrics_port=0), given.read(RedisSettings).name
    wanted = Shard(*settings.asked_shard)
    sources = sources_at([arguments.snapshot or settings.data], name, wanted)
    compile_notice.warm_up()
    for path, shard in ((each.path, shard) for each in sources for shard in sorted(each.shards)):
        out: Path = arguments.out
        if len(sources) > 1:
            out = out.with_stem(shard.named(out.stem))
        saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        try:
            with progress("Loading"):
                recommender = Recommender.load(path, shard=shard, shelves=shelves)
        except ValueError as error:
            raise CommandError(f"{path}: {error}") from None
        try:
            with progress("Users", recommender.user_count) as advance:
                count = recommender.write_lists(out, arguments.shelf, progress=advance, **asked)
        except QueryError as error:
            raise UsageError(str(error)) from None
        del recommender  # before the next is loaded
        say(f"Wrote the lists of {count:,} users to {out}.")
        say(f"They are from {path}, saved at {saved:%Y-%m-%d %H:%M:%S} UTC.")
