"""What was read, in a form to print."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from freshrec.files.options import PART_LINES


class BadRow(NamedTuple):
    path: str
    line: int  # from 1; in Parquet and in a JSON array, the number of the row
    reason: str  # one of `fields.REASONS`
    detail: str

    def __str__(self) -> str:
        return f"{self.path} line {self.line}: {self.detail} ({self.reason})"


@dataclass
class FileReport:
    """Of one table: a file, or the parts of a folder, a zip or a workbook that are alike."""

    path: str
    parts: list[str] = field(default_factory=list)  # the name of each
    format: str = ""
    mapped: bool = False  # by a named mapping or an expression
    mapping: dict[str, str] = field(default_factory=dict)  # field: column
    ignored: list[str] = field(default_factory=list)
    samples: list[dict[str, str]] = field(default_factory=list)  # where the mapping is a guess
    filtered: int = 0  # rows left out by --where
    passed_over: int = 0  # rows or messages about no product
    notes: list[str] = field(default_factory=list)

    def place(self, line: int) -> tuple[str, int]:
        """The part that a row of the table is in, and its line there."""
        return self.parts[line // PART_LINES], line % PART_LINES

    def where(self, line: int) -> str:
        return "{} line {}".format(*self.place(line))

    def lines(self) -> list[str]:
        mapping = ", ".join(f"{name} = {column}" for name, column in self.mapping.items())
        count = f"{len(self.parts):,} parts, each " * (len(self.parts) > 1)
        lines = [f"{self.path}: {count}{self.format}", f"  columns: {mapping}"]
        for row in self.samples:
            lines.append(f"    {', '.join(f'{name} {cell!r}' for name, cell in row.items())}")
        if self.ignored:
            more = ", ..." if len(self.ignored) > 12 else ""
            lines.append(f"  not used: {', '.join(self.ignored[:12])}{more}")
        if self.filtered:
            lines.append(f"  left out by --where: {self.filtered:,}")
        if self.passed_over:
            lines.append(f"  passed over, as no event on a product: {self.passed_over:,}")
        return lines + [f"  note: {note}" for note in self.notes]


@dataclass(frozen=True)
class Summary:
    """`str` gives plain text, which holds the user's own and so must not be read as markup."""

    files: list[FileReport]
    events: int  # interactions
    ratings: int  # interactions with a rating
    users: int
    items: int
    first_time: float | None
    last_time: float | None
    operations: int  # `op` events in event files
    catalogue: int  # rows of the catalogue
    after_until: int
    rejected_by_reason: dict[str, int]
    examples: list[BadRow]  # the first few rejected rows
    notes: list[str]  # about all the files together

    @property
    def rejected(self) -> int:
        return sum(self.rejected_by_reason.values())

    @property
    def passed_over(self) -> int:
        return sum(report.passed_over for report in self.files)

    def __str__(self) -> str:
        lines = [line for report in self.files for line in report.lines()]
        lines.append(
            f"{self.events:,} events ({self.ratings:,} rated), {self.users:,} users, "
            f"{self.items:,} items, {self.rejected:,} rejected rows"
        )
        if self.first_time is not None and self.last_time is not None:
            lines.append(f"from {utc(self.first_time)} to {utc(self.last_time)} UTC")
        lines += self.notes
        counts = {
            "catalogue rows": self.catalogue,
            "operations": self.operations,
            "left out by --until": self.after_until,
        } | {f"rejected as {reason}": count for reason, count in self.rejected_by_reason.items()}
        lines += [f"{what}: {count:,}" for what, count in counts.items() if count]
        lines += [f"  {row}" for row in self.examples]
        if self.rejected > len(self.examples):
            lines.append(f"  and {self.rejected - len(self.examples):,} more")
        return "\n".join(map(_printable, lines))


def utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def _printable(line: str) -> str:
    """`line` without the control characters by which a file could steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
