"""Reading each kind of file beside plain CSV, and refusing one that unpacks too far."""

import csv
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import orjson
import xlsxwriter

from benchmarks import table
from benchmarks.fixtures import Bench

_Rows = list[tuple[str, str, str, int]]
_HEADER = "user_id", "item_id", "event_type", "timestamp"
_PARTS = 385
_SEGMENT_NAMES = {"view": "Product Viewed", "purchase": "Order Completed"}

_METHOD = (
    "`freshrec import --dry-run` as a process, with its children: CPU seconds and the largest "
    "peak of memory. Each file holds the same events. Segment and GA4 have a page view beside each."
)


def run(bench: Bench) -> None:
    table.note(_METHOD)
    count, random = round(1_000_000 * bench.scale), np.random.default_rng(0)
    users, items = (random.integers(size, size=count).tolist() for size in (count // 20, 20_000))
    rows = [
        (f"u{user}", f"i{item}", "view" if at % 9 else "purchase", 1_700_000_000 + at)
        for at, (user, item) in enumerate(zip(users, items, strict=True))
    ]
    plain = None
    for name, write in _WRITERS.items():
        seconds, memory, said = _dry_run(write(bench.folder() / "events", rows))
        assert f"{count:,} events" in said, said
        plain = plain or seconds
        ours = f"{seconds:.1f} s, {table.size(memory)}"
        table.result(f"{count:,} events, {name}", ours, f"CSV: {plain:.1f} s", plain / seconds)
    for name, write in _BOMBS.items():
        path = write(bench.folder() / "bomb")
        seconds, memory, said = _dry_run([path])
        assert "over the limit" in said, said
        ours = f"refused in {seconds:.1f} s, {table.size(memory)}"
        table.result(f"{name}, packed to {table.size(path.stat().st_size)}", ours)


def _dry_run(paths: list[Path]) -> tuple[float, int, str]:
    # A child's peak starts at its parent's, so a small process stands between.
    report = (
        "import os, sys; *_, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
        "; print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)"
    )
    command = [sys.executable, "-m", "freshrec", "import", "--dry-run", *map(os.fspath, paths)]
    done = subprocess.run([sys.executable, "-c", report, *command], capture_output=True, text=True)
    seconds, memory = done.stdout.splitlines()[-1].split()
    return float(seconds), int(memory), done.stdout + done.stderr


def _csv(path: Path, rows: list, header: tuple[str, ...] = _HEADER) -> list[Path]:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return [path]


def _named_parts(path: Path, rows: _Rows) -> list[Path]:
    path.mkdir()
    ends = np.linspace(0, len(rows), _PARTS + 1).astype(int)
    return [_csv(path / f"{n}.csv", rows[ends[n] : ends[n + 1]])[0] for n in range(_PARTS)]


def _folder(path: Path, rows: _Rows) -> list[Path]:
    _named_parts(path, rows)
    return [path]


def _zip(path: Path, rows: _Rows) -> list[Path]:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for part in _named_parts(path.with_name("parts"), rows):
            archive.write(part, part.name)
    return [path]


def _workbook(path: Path, rows: _Rows) -> list[Path]:
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss", "remove_timezone": True}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, _HEADER)
        for at, (*texts, time) in enumerate(rows, start=1):
            sheet.write_row(at, 0, [*texts, datetime.fromtimestamp(time, UTC)])
    return [path]


def _shopify(path: Path, rows: _Rows) -> list[Path]:
    """Three lines to an order, and as many columns as the real export has."""
    named = "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku"
    others = [f"Tax {n} Name" for n in range(72)]
    lines = []
    for at, (_, item, _, _) in enumerate(rows):
        user, _, _, time = rows[at - at % 3]
        created = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S %z}"
        line = [f"#{at // 3}", f"{user}@example.test", "" if at % 3 else "paid", created, 1]
        lines.append([*line, f"Tea, {item}", item, *["" if at % 3 else "VAT"] * len(others)])
    return _csv(path, lines, (*named.split(","), *others))


def _segment(user: str, item: str, kind: str, time: int) -> Iterator[dict]:
    common = {
        "messageId": f"m{time}",
        "anonymousId": user,
        "userId": None,
        "timestamp": datetime.fromtimestamp(time, UTC).isoformat(),
        "context": {"library": {"name": "analytics.js"}, "page": {"path": f"/{item}"}},
    }
    product = {"product_id": item, "name": f"Tea {item}", "price": 10}
    yield common | {"type": "page", "properties": {"path": f"/{item}"}}
    properties = product if kind == "view" else {"products": [product]}
    yield common | {"type": "track", "event": _SEGMENT_NAMES[kind], "properties": properties}


def _ga4(user: str, item: str, kind: str, time: int) -> Iterator[dict]:
    common = {
        "event_timestamp": f"{time}000000",
        "user_pseudo_id": user,
        "event_params": [{"key": "page_location", "value": {"string_value": f"/{item}"}}],
    }
    yield common | {"event_name": "page_view", "items": []}
    name = "view_item" if kind == "view" else kind
    yield common | {"event_name": name, "items": [{"item_id": item, "price": 10}]}


def _own(*row: object) -> Iterator[dict]:
    yield dict(zip(_HEADER, row, strict=True))


def _json_lines(messages: Callable[..., Iterator[dict]]) -> Callable[[Path, _Rows], list[Path]]:
    def write(path: Path, rows: _Rows) -> list[Path]:
        with path.open("wb") as file:
            file.writelines(orjson.dumps(each) + b"\n" for row in rows for each in messages(*row))
        return [path]

    return write


def _swollen(member: str) -> Callable[[Path], Path]:
    def write(path: Path) -> Path:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(member, "w") as file,
        ):
            for _ in range(120):
                file.write(b"u1,i1,5,1\n" * 10**6)
        return path

    return write


def _one_text(path: Path) -> Path:
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for row in range(2_000):
            sheet.write_row(row, 0, ["x" * 32_000] * 100)
    return path


_WRITERS = {
    "CSV": _csv,
    "JSON lines": _json_lines(_own),
    f"a folder of {_PARTS}": _folder,
    f"a zip of {_PARTS}": _zip,
    f"{_PARTS} named files": _named_parts,
    "xlsx": _workbook,
    "Shopify": _shopify,
    "Segment": _json_lines(_segment),
    "GA4": _json_lines(_ga4),
}
_BOMBS = {
    "A zip of 1.2 GB": _swollen("events.csv"),
    "A workbook of 1.2 GB": _swollen("xl/workbook.xml"),
    "A workbook that shows one text 200,000 times, 6.4 GB": _one_text,
}
