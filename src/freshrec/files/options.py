"""What the user can say about their files, and the error that asks them to."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from zipfile import BadZipFile

import duckdb

from freshrec.settings.worker import check_expression

PART_LINES = 10**10
"""In a table of several parts, a row's `line` is its part's number times this, plus its own."""


class FileError(Exception):
    """A file or an option that cannot be used. The message names the cause and the way on."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line  # which `explained` puts into words


@contextmanager
def explained(subject: str, parts: Sequence[str] = ()) -> Iterator[None]:
    """Turn whatever goes wrong with a file, or with its `parts`, into a `FileError` naming it."""
    try:
        yield
    except FileError as error:
        if error.line is not None:
            part, line = divmod(error.line, PART_LINES)
            subject = f"{parts[part] if parts else subject}: line {line}"
        raise FileError(f"{subject}: {error}") from None
    except OSError as error:
        raise FileError(f"{subject}: {error.strerror or error}") from error
    except (EOFError, zlib.error, UnicodeError, BadZipFile, NotImplementedError) as error:
        raise FileError(f"{subject}: the file is damaged or cut short: {error}") from error
    except duckdb.Error as error:
        raise FileError(f"{subject}: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field holds, as typed, the flag of the same name, which error messages refer to."""

    columns: str | None = None
    """Which column holds which field, by name or number: `user=buyer,item=3,rating=`."""

    item_columns: str | None = None
    """The same for the catalogue: `item=code,title=label`."""

    mapping: str | None = None
    """What turns each JSON value into events: `segment`, `ga4` or a JMESPath expression."""

    item_mapping: str | None = None
    """The same for the catalogue: `variants[].{item: sku, title: name}`."""

    attrs: str | None = None
    """The catalogue's columns that become attributes: `price,stock=On hand`, or `all` others."""

    where: str | None = None
    """Keep only the rows that match: `Quantity > 0 and Country = 'France'`."""

    timezone: str = "UTC"
    """The zone of times that name none, such as `Europe/Paris`."""

    until: str | float | None = None
    """Keep only the events before this time, in ISO 8601 or Unix time."""

    date_order: str | None = None
    """How to read 01/02/03: `dmy`, `mdy` or `ymd`. Needed only where the file leaves it open."""

    decimal: str | None = None
    """The decimal mark, `.` or `,`. Needed only where the file leaves it open, as in 1,234."""

    encoding: str | None = None
    """The encoding of text files that are not Unicode, such as `cp1252`."""

    unrated: str | float | None = None
    """The rating that means "no rating", such as `0`, or `none` if every value is one."""

    tag_separator: str | None = None
    """What stands between the tags in a cell of the catalogue, such as `/`."""

    def __post_init__(self) -> None:
        if isinstance(self.unrated, int | float):
            object.__setattr__(self, "unrated", str(self.unrated))
        for name, value in vars(self).items():
            if name != "until" and not isinstance(value, str | None):
                flag = name.replace("_", "-")
                raise FileError(f"{name} must be one text, as --{flag} takes it, not {value!r}")
        if not re.fullmatch(r"none|-?\d+(\.\d+)?", str(self.unrated or "none")):
            raise FileError("--unrated must be a number, such as 0, or none")
        for flag, expression in ("--mapping", self.mapping), ("--item-mapping", self.item_mapping):
            try:
                check_expression(expression or "@", flag)
            except ValueError as error:
                raise FileError(str(error)) from None
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise FileError("--date-order must be dmy, mdy or ymd")
        if self.decimal not in (None, ".", ","):
            raise FileError("--decimal must be . or ,")
