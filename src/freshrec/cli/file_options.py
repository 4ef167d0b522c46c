"""What `up`, `import` and `evaluate` share: the options for files, and reading them aloud."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from freshrec.cli.terminal import note, progress
from freshrec.settings.events import EventSettings

if TYPE_CHECKING:
    from freshrec.files import FileLog

# The fields of `files.ReadOptions`, which is slow to import
_OPTIONS = {
    "columns": ("MAP", "Which column holds which field: user=buyer,item=3,rating="),
    "item_columns": ("MAP", "The same for --items: item=code,title=label"),
    "mapping": ("segment|ga4|EXPR", "What turns each JSON value into events, as in JMESPath."),
    "item_mapping": ("EXPR", "The same for --items: 'variants[].{item: sku, title: name}'"),
    "attrs": ("LIST|all", "The columns of --items that become attributes: price,stock=Qty"),
    "where": ("TEST", "Keep only matching rows: \"Quantity > 0 and Country = 'France'\""),
    "until": ("TIME", "Keep only events before this time, in ISO 8601 or Unix time."),
    "timezone": ("ZONE", "The zone of times that name none, as in Europe/Paris. Default: UTC."),
    "date_order": ("dmy|mdy|ymd", "How to read 01/02/03, where the file leaves it open."),
    "decimal": (".|,", "The decimal mark, where the file leaves it open."),
    "encoding": ("NAME", "The encoding of text that is not Unicode, as in cp1252."),
    "unrated": ("NUMBER|none", "The rating that means no rating, as in 0."),
    "tag_separator": ("TEXT", "What stands between the tags in a cell of --items."),
}


def add_to(parser: ArgumentParser, count: str) -> None:
    """`count` is argparse's `nargs` for the event files."""
    parser.add_argument(
        "files",
        nargs=count,
        metavar="FILE",
        help="Events as CSV, JSON, Parquet or a workbook, or a folder or zip of those.",
    )
    section = parser.add_argument_group("reading files")
    section.add_argument("--items", metavar="FILE", help="A catalogue: ids, titles and tags.")
    for name, (kind, meaning) in _OPTIONS.items():
        section.add_argument("--" + name.replace("_", "-"), metavar=kind, help=meaning)
    section.add_argument(
        "--list-rejected", action="store_true", help="List every rejected row, not just a few."
    )


def given(arguments: Namespace) -> dict[str, str]:
    """The `ReadOptions` that the user set."""
    return {name: text for name in _OPTIONS if (text := getattr(arguments, name)) is not None}


@contextmanager
def opened(
    arguments: Namespace, settings: EventSettings, tell: Callable[[str], None] = note
) -> Iterator["FileLog"]:
    """The files, read and checked, after telling their mapping and counts."""
    from freshrec import files

    with _interruptible(), progress("Reading"):
        rows = files.read(
            arguments.files,
            items=arguments.items,
            options=files.ReadOptions(**given(arguments)),
            settings=settings,
        )
    with _interruptible(), rows:
        for line in str(rows.summary).splitlines():
            tell(line)
        if arguments.list_rejected:
            for row in rows.rejections():
                tell(str(row))
        yield rows


@contextmanager
def _interruptible() -> Iterator[None]:
    """DuckDB drops the KeyboardInterrupt of a Ctrl-C in mid-query, and raises this in its place."""
    try:
        yield
    except RuntimeError as error:
        if error.args == ("Query interrupted",):
            raise KeyboardInterrupt from None
        raise
