"""The reader beside a bare handler on the same server that does one Redis GET."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import table
from benchmarks.fixtures import MEASURED_CORE, OTHER_CORES, Bench, Size, on
from deploy.local import Process, Redis, free_port, program
from freshrec import store as stores
from freshrec import synthetic
from freshrec.engine.engine import Engine
from freshrec.engine.query.documents import Publication
from freshrec.events.decoder import Decoder
from freshrec.log import encode_position
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings

CONNECTIONS = 64
TAGS = 20
BARE, LIST, SHORT = "bare handler", "recommendations", "a user with 20 items"
EMBEDDED = "one event, to the embedded log"
_RECOMMEND = "/v1/recommendations?user=u$u"
_TEN_ITEMS = ",".join(['"i$i"'] * 10)

# Name, what it is compared with, path, body. $u, $i and $t are a random user, item and tag.
CASES = [
    (LIST, BARE, _RECOMMEND, ""),
    ("with a tag and 3 exclusions", LIST, _RECOMMEND + "&tag=t$t" + "&exclude=i$i" * 3, ""),
    ("with max_per_tag=2", LIST, _RECOMMEND + "&max_per_tag=2", ""),
    ("with k=100", LIST, _RECOMMEND + "&k=100", ""),
    ("with explain", LIST, _RECOMMEND + "&explain=true", ""),
    (SHORT, LIST, "/v1/recommendations?user=short", ""),
    ("a user with 20,000 items", SHORT, "/v1/recommendations?user=long", ""),
    ("an unknown user", LIST, "/v1/recommendations?user=new$u", ""),
    ("a visit of 3 items", LIST, "/v1/recommendations?k=10" + "&recent=i$i" * 3, ""),
    *(
        (f"method={method}", LIST, f"{_RECOMMEND}&method={method}", "")
        for method in ("item_cf", "user_cf", "factors", "popular")
    ),
    ("similar", LIST, "/v1/similar?item=i$i", ""),
    ("similar-users", LIST, "/v1/similar-users?user=u$u", ""),
    ("trending", LIST, "/v1/trending", ""),
    ("predict", LIST, "/v1/predict?user=u$u&item=i$i", ""),
    ("rank of 10 items", LIST, "/v1/rank", f'{{"user":"u$u","items":[{_TEN_ITEMS}]}}'),
    ("export", LIST, "/v1/export?user=u$u", ""),
    *((path, LIST, path, "") for path in ("/v1/status", "/v1/rejections", "/healthz", "/readyz")),
    *((path, LIST, path, "") for path in ("/metrics", "/openapi.json", "/")),
]
EVENT = "/v1/events", '{"user":"u$u","item":"i$i"}'
CASES += [("one event, to Kafka", LIST, *EVENT), (EMBEDDED, LIST, *EVENT)]

_SCRIPT = """
local requests, sent = {}, 0
function init(args)
  local sizes = {u = tonumber(args[3]), i = tonumber(args[4]), t = tonumber(args[5])}
  local function filled(text)
    return (text:gsub('%$(%a)', function(kind) return math.random(sizes[kind]) - 1 end))
  end
  for n = 1, 20000 do
    local body = args[2] ~= '' and filled(args[2]) or nil
    requests[n] = wrk.format(body and 'POST' or 'GET', filled(args[1]), nil, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
"""


_TURNS, _TURN_SECONDS = 3, 2
_BOUNDED = "with a tag and 3 exclusions", "a user with 20,000 items"


class Figures(NamedTuple):
    requests_per_second: float
    cpu_microseconds: float  # of the server, for each request
    p50_ms: float  # with `CONNECTIONS` requests under way
    p99_ms: float


def run(bench: Bench) -> None:
    table.note(
        f"Each server is one process on one core. wrk keeps {CONNECTIONS} requests for random "
        "users and items under way, and shares the other cores with Redis and Kafka. The first "
        f"two rows are the median of {_TURNS} turns; the others take a second each."
    )
    for size in bench.large, bench.small:
        table.note(f"### {size.users:,} users and {size.items:,} items, 10 events a user")
        with ExitStack() as stack, on(OTHER_CORES):
            _measure(bench, size, stack)


def _measure(bench: Bench, size: Size, stack: ExitStack) -> None:
    store, script = stack.enter_context(Redis(bench.folder())), bench.folder() / "requests.lua"
    script.write_text(_SCRIPT)
    publish(store.url, size.users, size.items)

    def server(kind: str) -> Process:
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.servers", kind, port, store.url, bench.kafka]
        stack.callback((process := Process(bench.folder(), command, port)).kill)
        with on(MEASURED_CORE):
            return process.start()

    def load(server: Process, seconds: int, path: str = _RECOMMEND, body: str = "") -> Figures:
        return _load(server, seconds, [script, "--", path, body, size.users, size.items, TAGS])

    bare, reader = server("bare"), server("reader")
    for each in bare, reader:
        load(each, 1)  # to connect, and to load the item data
    seconds = _TURN_SECONDS if size == bench.large else 1
    turns = [(load(bare, seconds), load(reader, seconds)) for _ in range(_TURNS)]
    medians = (sorted(each)[_TURNS // 2] for each in zip(*turns, strict=True))
    found = dict(zip((BARE, LIST), medians, strict=True))
    _report(BARE, BARE, found)
    for case, beside, path, body in CASES:
        asked = server("embedded") if case == EMBEDDED else reader
        if (path, body) == EVENT:
            load(asked, 1, path, body)  # to open the log
        if case not in found:
            found[case] = load(asked, 1, path, body)
        _report(case, beside, found)


def _report(case: str, beside: str, found: dict[str, Figures]) -> None:
    rate, cpu, p50, p99 = found[case]
    ratio = rate / found[beside].requests_per_second
    bound, aim = (0.7, 0.8) if case == LIST else (0.5 if case in _BOUNDED else None, None)
    table.row(
        {
            "Request": case,
            "Rate": table.rate(rate),
            "CPU": table.duration(cpu / 1e6),
            "p50": table.duration(p50 / 1e3),
            "p99": table.duration(p99 / 1e3),
            "Ratio": "" if case == beside else f"{ratio:.2f}x of {beside}",
            **table.verdict(bound and table.at_least(ratio, bound, aim=aim)),
        }
    )


def publish(url: str, users: int, items: int) -> None:
    """Learn a generated stream of 10 events a user, and write everything as a worker would."""
    engine = Engine(ModelSettings())
    for batch in synthetic.skewed_pieces(users, items, 10 * users):
        engine.learn(batch)
    # The long history has 20,000 items however small the catalogue is, and leaves some unseen.
    everything = range(max(items, 21_000))
    events = [
        {"op": "item", "item": f"i{n}", "title": f"Item number {n}", "tags": [f"t{n % TAGS}"]}
        for n in everything
    ]
    shuffled = np.random.default_rng(0).permutation(everything)
    for user, length in ("short", 20), ("long", 20_000):
        events += [{"user": user, "item": f"i{n}"} for n in shuffled[:length]]
    engine.learn(Decoder(engine.settings).documents(events, [engine.now] * len(events)))

    store, publication = stores.open_store(RedisSettings(redis=url)), Publication(engine)
    lineage, guard, now = stores.Lineage(store), stores.Guard(store.epoch(), np.inf), time.time()
    lineage.upload_catalogue(guard, engine.catalogue, ())
    parts = {stores.keys.SHARED: publication.view().shared}
    for name, matrix in publication.matrices.items():
        parts[stores.keys.matrix_part(name, engine.generation)] = matrix()
    for part, value in parts.items():
        store.keyspace.send(guard, lineage.part_writes(part, value))()
    lineage.publish(guard, engine.generation, stores.Progress(encode_position({})), now)
    for rows in _steps(len(engine.users)):
        lineage.write(guard, engine.generation, users=publication.users(rows, now))
    for rows in _steps(len(engine.catalogue)):
        lineage.write(guard, engine.generation, items=publication.items(rows, now))
    store.close()


def _steps(count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, 500):
        yield np.arange(start, min(start + 500, count), dtype=np.int32)


def _load(server: Process, seconds: int, script: list[object]) -> Figures:
    command = [program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--latency"]
    command += ["--timeout", "30s", f"http://{server.address}", "-s", *map(str, script)]
    before = _cpu_seconds(server.pid)
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    cpu = _cpu_seconds(server.pid) - before
    # One more request waits behind those that wrk abandoned, which the next case must not pay for.
    with closing(HTTPConnection(server.address, timeout=60)) as connection:
        connection.request("GET", "/v1/recommendations?user=u0")
        connection.getresponse().read()
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"requests failed:\n{report}\n{server.log_file.read_text()}")

    def found(pattern: str) -> float:
        ((number, unit),) = re.findall(pattern, report)
        return float(number) * {"": 1, "us": 1e-3, "ms": 1, "s": 1e3}[unit]

    return Figures(
        found(r"Requests/sec: *([\d.]+)()"),
        1e6 * cpu / max(found(r"(\d+)() requests in"), 1),
        found(r" 50% +([\d.]+)(\w+)"),
        found(r" 99% +([\d.]+)(\w+)"),
    )


def _cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:  # it has just ended
            continue
        if str(pid) in (stat.parent.name, fields[1]):
            ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")
