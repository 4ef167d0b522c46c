"""JSON lines as rows of cells, as they are or through a mapping."""

from collections.abc import Iterable, Sequence

import orjson

from freshrec.events.batch import Rejected
from freshrec.events.mapping import EventMapping
from freshrec.files import text
from freshrec.files.columns import MAX_COLUMNS, Chooser
from freshrec.files.database import Database, literal
from freshrec.files.options import FileError
from freshrec.files.sources import NOT_AN_ID, Cells, Source
from freshrec.files.summary import FileReport

_FAULT = text.NEXT_CELL  # starts a record that holds a reason, a space and a detail


def load_mapped(
    database: Database,
    blocks: Iterable[str],
    before: int,
    mapping: EventMapping,
    report: FileReport,
) -> int:
    """Add each event to `lines` under the number of its message's line. Returns their count."""
    count = 0
    for block in blocks:
        numbers: list[str] = []
        records: list[bytes] = []
        for number, line in enumerate(block.split("\n"), start=before + 1):
            if line and not line.isspace():
                events = mapping.of_json(line)
                report.passed_over += not events
                numbers += [str(number)] * len(events)
                records += map(_record, events)
        before = number
        if records:
            count += len(records)
            database.execute(
                """INSERT INTO lines SELECT unnest(string_split($1, ' '))::BIGINT,
                    unnest(string_split($2, chr(10)))""",
                [" ".join(numbers), b"\n".join(records).decode()],
            )
    return count


def _record(event: object) -> bytes:
    if not isinstance(event, Rejected):
        try:
            return orjson.dumps(event)
        except orjson.JSONEncodeError as error:
            event = Rejected("bad_mapping", str(error))
    return (_FAULT + " ".join(" ".join(event).split())).encode(errors="replace")


def mapping_notes(mapping: EventMapping) -> list[str]:
    if not mapping.unweighted:
        return []
    names = [f"{name[:40]} ({count:,})" for name, count in mapping.unweighted.most_common(8)]
    return [f"passed over unless --event-weights gives them a weight: {', '.join(names)}"]


def source(database: Database, chooser: Chooser, lines: int) -> Source:
    keys = database.execute(
        "SELECT DISTINCT unnest(keys) AS key FROM (SELECT DISTINCT json_keys(record) AS keys "
        f"FROM lines WHERE json_valid(record)) ORDER BY key LIMIT {MAX_COLUMNS + 1}"
    ).fetchall()
    if len(keys) > MAX_COLUMNS:
        raise FileError(f"the file is over the limit of {MAX_COLUMNS:,} different keys")
    if not keys:
        faults = f"SELECT line, record FROM lines WHERE record LIKE '{_FAULT}%' LIMIT 1"
        for line, record in database.execute(faults).fetchall():
            raise FileError(f"no row can be used: {record.partition(' ')[2]}", line)
        raise FileError("no line is a whole JSON object; write one object a line, or one array")
    paths = {key: [key] for (key,) in keys}
    for name in chooser.chosen.values():
        if name not in paths and name.split(".")[0] in paths:
            paths[name] = name.split(".")
    names = list(paths)

    def select(wanted: Sequence[int], ids: Sequence[int], _last: int) -> Cells:
        pointers = ", ".join(literal(_pointer(paths[names[column]])) for column in wanted)
        rows = f"""
            SELECT line, record,
                CASE WHEN record LIKE '{_FAULT}%' THEN split_part(record[2:], ' ', 1)
                    WHEN NOT json_valid(record) THEN 'bad_json'
                    WHEN NOT regexp_matches(record, '^\\s*\\{{') THEN 'not_an_object' END AS reason,
                CASE WHEN record LIKE '{_FAULT}%' THEN record[length(reason) + 3:]
                    WHEN reason IS NOT NULL THEN 'the line is not one JSON object' END AS detail,
                CASE WHEN reason IS NULL THEN json_extract(record, [{pointers}]) END AS cells
            FROM lines WHERE regexp_matches(record, '\\S')"""
        cells = {c: _as_text(f"cells[{at + 1}]", c in ids) for at, c in enumerate(wanted)}
        return Cells(rows, cells)

    return Source(names, select, lines, chooser, is_json=True)


def _pointer(path: Sequence[str]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def _as_text(value: str, is_id: bool) -> str:
    raw = f"{value}::VARCHAR"
    integer = f"regexp_extract({raw}, '^(-?\\d+)(\\.0)?$', 1)"
    other = f"coalesce(nullif({integer}, ''), '{NOT_AN_ID}')" if is_id else raw
    return f"""CASE WHEN {raw} LIKE '"%' THEN {value} ->> '$' WHEN {raw} = 'null' THEN ''
        WHEN {raw} IS NOT NULL THEN {other} END"""
