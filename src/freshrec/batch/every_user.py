"""Every user's list of one shelf, each in the user's own variant, written to a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from freshrec.batch import files
from freshrec.batch.formats import Chunk, Columns
from freshrec.ranking import parameters
from freshrec.ranking.documents import Listed
from freshrec.ranking.parameters import Parameters
from freshrec.ranking.query import Query
from freshrec.ranking.shelves import Shelf

Requests = Mapping[str | None, Parameters | None]  # by variant; None for an external one


class Source(NamedTuple):
    """What is asked of a model."""

    users: Iterable[list[str]]  # all of them, some at a time
    lists: Callable[[Sequence[str], Query], list[Listed]]
    similar: Callable[[str, Parameters], Listed]  # for a user
    details: Callable[[str, list[str]], dict[str, Any]]  # these fields of an item


def write(
    path: Path, source: Source, shelf: Shelf, requests: Requests, progress: Callable[[int], object]
) -> int:
    """Returns how many users it wrote."""
    queries = [parameters.of_any_list(each) for each in requests.values() if each is not None]
    names = dict.fromkeys(name for query in queries for name in query.fields or ("title",))
    shown = [name for name in names if name not in ("item", "score")]
    count = 0

    def chunks() -> Iterator[Chunk]:
        nonlocal count
        for users in source.users:
            yield _chunk(source, users, shelf, requests)
            count += len(users)
            progress(len(users))

    columns = Columns(None not in requests, shown, lambda item: source.details(item, shown))
    files.write(path, chunks(), columns)
    return count


def _chunk(source: Source, users: list[str], shelf: Shelf, requests: Requests) -> Chunk:
    variants = [shelf.variant_for(user).name for user in users]
    listed: dict[str | None, Iterator[Listed]] = {}
    for name, given in requests.items():
        own = [user for user, variant in zip(users, variants, strict=True) if variant == name]
        if given is None:
            listed[name] = repeat([])
        elif "item" in given:
            listed[name] = iter([source.similar(user, given) for user in own])
        else:  # without what a file does not take from the answer, it may be a plain list
            query = parameters.query(given)._replace(fields=None, explain=False)
            listed[name] = iter(source.lists(own, query))
    return Chunk(users, variants, [next(listed[variant]) for variant in variants])
