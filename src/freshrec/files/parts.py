"""The parts that a path stands for: a file, the files of a folder or a zip, a workbook's sheets."""

import json
import re
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from freshrec.files import text
from freshrec.files.columns import listed
from freshrec.files.options import FileError, explained

MAX_ZIP_BYTES = 20 * 10**9
MAX_ZIP_MEMBERS = 50_000
MAX_WORKBOOK_BYTES = 10**9
MAX_WORKBOOK_MEMORY = 2 * 10**9
MAX_GROWTH = 200  # times the packed size. The most that deflate can reach is 1,032.
_FREE_BYTES = 10**8  # up to here, any growth is harmless

ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_IN_WORKBOOK = {
    "xl/workbook.xml": "xlsx",
    "xl/workbook.bin": "xlsb",
    "META-INF/manifest.xml": "ods",
}
_WORKBOOK_PROGRAM = str(Path(__file__).with_name("workbook.py"))
_NO_DATA = re.compile(
    r"(.*/)?([._]|~\$).*"
    r"|(.*/)?((readme[^/.]*|licen[cs]e|copying|changelog)(\.txt)?|thumbs\.db|desktop\.ini)"
    r"|.*\.(md|rst|pdf|html?|docx?|pptx?|png|jpe?g|gif|webp|svg|crc|md5|sha\d+|sh|pl|py|ipynb)",
    re.IGNORECASE,
)


class Part(NamedTuple):
    name: str  # as the user would write it, such as shop.zip/orders.csv
    path: Path
    modified: float  # of the file that the user has; for a pipe, now
    is_sheet: bool = False

    @property
    def is_blank(self) -> bool:
        return self.path.is_file() and not self.path.stat().st_size


def check_growth(packed: int, unpacked: int) -> None:
    if unpacked > max(_FREE_BYTES, MAX_GROWTH * packed):
        raise FileError(
            f"it unpacks to over {_FREE_BYTES // 10**6} MB and over the limit of {MAX_GROWTH} "
            "times its size; if you trust it, unpack it yourself"
        )


class Unpacker:
    """Unpacks into `scratch`, and each file only once."""

    def __init__(self, scratch: Path, now: float) -> None:
        self._scratch, self._now = scratch, now
        self._unpacked: dict[Path, list[Part]] = {}

    def parts(self, path: Path) -> list[Part]:
        """A path may lead into a zip or a workbook, as shop.xlsx/Orders does."""
        with explained(str(path)):
            outer = next(filter(Path.is_file, path.parents), path)
            files = [outer] if not outer.is_dir() else _files_in(outer)
        found = [part for file in files for part in self._of_file(file)]
        if outer != path:
            inside = [part.name.removeprefix(f"{outer}/") for part in found]
            found = [part for part in found if Path(part.name).is_relative_to(path)]
            if not found:
                raise FileError(f"{path}: there is no such part; {outer} holds {listed(inside)}")
        if not found:
            raise FileError(f"{path}: it holds no file of data")
        return found

    def _of_file(self, path: Path) -> list[Part]:
        if not path.is_file():
            return [Part(str(path), path, self._now)]
        if path not in self._unpacked:
            part = Part(str(path), path, min(path.stat().st_mtime, self._now))
            self._unpacked[path] = list(self._opened(part))
        return self._unpacked[path]

    def _opened(self, part: Part, in_zip: bool = False) -> Iterator[Part]:
        members = []
        with explained(part.name):
            with part.path.open("rb") as raw:
                magic = raw.read(4)
            if magic == _OLD_WORKBOOK:
                yield from self._sheets(part, "xls")
            elif magic != ZIP:
                yield part
            else:
                with zipfile.ZipFile(part.path) as archive:
                    if found := _IN_WORKBOOK.keys() & archive.namelist():
                        _check_size(archive, part, MAX_WORKBOOK_BYTES, "save its sheets as CSV")
                        yield from self._sheets(part, _IN_WORKBOOK[max(found)])
                    elif in_zip:
                        raise FileError("this is a zip inside a zip; unpack the outer one first")
                    else:
                        _check_size(archive, part, MAX_ZIP_BYTES, "unpack it yourself")
                        members = list(self._members(archive, part))
        for member in members:
            yield from self._opened(member, in_zip=True)

    def _members(self, archive: zipfile.ZipFile, part: Part) -> Iterator[Part]:
        """The library gives no more of a member than the size that the archive declares."""
        if len(archive.infolist()) > MAX_ZIP_MEMBERS:
            raise FileError(
                f"it is over the limit of {MAX_ZIP_MEMBERS:,} files; unpack it yourself"
            )
        for member in sorted(archive.infolist(), key=lambda member: _in_order(member.filename)):
            name = "/".join(step for step in member.filename.split("/") if step.strip("."))
            if member.is_dir() or _NO_DATA.fullmatch(name):
                continue
            # Other methods are unpacked without regard to that size.
            if member.flag_bits & 1 or member.compress_type > zipfile.ZIP_DEFLATED:
                raise FileError(f"{name!r} has a password or a rare compression; unpack it first")
            path = Path(archive.extract(member, mkdtemp(dir=self._scratch)))
            yield Part(f"{part.name}/{name}", path, part.modified)

    def _sheets(self, part: Part, kind: str) -> Iterator[Part]:
        folder = Path(mkdtemp(dir=self._scratch))
        given = part.path.resolve(), folder, MAX_WORKBOOK_MEMORY, text.NEXT_CELL, text.LINE_BREAK
        command = [sys.executable, "-P", _WORKBOOK_PROGRAM, *map(str, given), kind]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode in (-signal.SIGABRT, -signal.SIGKILL) or b"MemoryError" in done.stderr:
            raise FileError(
                f"it needs over the limit of {MAX_WORKBOOK_MEMORY // 10**9} GB of memory; "
                "save its sheets as CSV"
            )
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")
            raise FileError(f"the workbook cannot be read ({cause[2]}); save its sheets as CSV")
        for number, name in enumerate(json.loads(done.stdout)):
            yield Part(f"{part.name}/{name}", folder / str(number), part.modified, is_sheet=True)


def _check_size(archive: zipfile.ZipFile, part: Part, limit: int, way_on: str) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > limit:
        raise FileError(f"it unpacks to over the limit of {limit // 10**9} GB; {way_on}")
    check_growth(part.path.stat().st_size, unpacked)


def _files_in(folder: Path) -> list[Path]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return [folder / name for name in sorted(names, key=_in_order) if not _NO_DATA.fullmatch(name)]


def _in_order(name: str) -> str:
    """So that part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
