"""The reader beside a bare handler on the same server that does one Redis GET.

    python -m benchmarks.reader [--seconds 5] [--users 100000] [--items 20000] [--only TEXT]

Each server is one process held to one core; wrk and Redis get the others. wrk asks for users and
items at random, and the reader caches no answer. Needs Linux, wrk and redis-server.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import redis.asyncio
from granian import Granian

from deploy.local import Process, Redis, free_port, program
from freshrec.reader import serving
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings

CONNECTIONS = 64
TAGS = 20
BARE, LIST, SHORT = "bare handler", "recommendations", "a user with 20 items"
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
    ("/metrics", LIST, "/metrics", ""),
]
EVENTS = ("one event, embedded log", LIST, "/v1/events", '{"user":"u$u","item":"i$i"}')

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


class Row(NamedTuple):
    name: str
    requests_per_second: float
    cpu_microseconds: float  # of the server, for each request
    p50_ms: float  # with `CONNECTIONS` requests under way
    p99_ms: float
    beside: str
    ratio: float  # these requests per second over those of `beside`


def run(seconds: int = 5, users: int = 100_000, items: int = 20_000, only: str = "") -> list[Row]:
    """One row a case. `only` is a pattern for their names; what they stand beside runs too."""
    cases = [case for case in (*CASES, EVENTS) if re.search(only, case[0])]
    wanted = {BARE, LIST, *(name for case in cases for name in case[:2])}
    rows: dict[str, Row] = {}
    with TemporaryDirectory() as name, Redis(Path(name) / "redis") as store:
        folder = Path(name)
        (folder / "requests.lua").write_text(_SCRIPT)
        publish(store.url, users, items)
        os.sched_setaffinity(store.pid, _cores()[1])
        for kind, group in (
            ("bare", [(BARE, BARE, _RECOMMEND, "")]),
            ("reader", CASES),
            ("embedded", [EVENTS]),
        ):
            if not (group := [case for case in group if case[0] in wanted]):
                continue
            with _server(kind, folder, store.url) as server:
                for case, beside, path, body in group:
                    script = [folder / "requests.lua", "--", path, body, users, items, TAGS]
                    if case in (BARE, LIST, EVENTS[0]):
                        _load(server, 1, script)  # to connect, and to load the item data
                    figures = _load(server, seconds, script)
                    ratio = figures[0] / rows[beside].requests_per_second if rows else 1.0
                    rows[case] = Row(case, *figures, beside, ratio)
    return list(rows.values())


def publish(url: str, users: int, items: int) -> None:
    """Learn a generated stream of 10 events a user, and write everything as a worker would."""
    from freshrec import store as stores
    from freshrec import synthetic
    from freshrec.engine.core import Engine
    from freshrec.engine.publishing import Publication
    from freshrec.events.decoding import Decoder
    from freshrec.log import encode_position
    from freshrec.settings.model import ModelSettings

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
    lineage.publish(
        guard,
        publication.view(),
        generation=engine.generation,
        factors=publication.item_factors,
        progress=stores.Progress(encode_position({})),
        wall_time=now,
    )
    for rows in _steps(len(engine.users)):
        lineage.write(guard, engine.generation, users=publication.users(rows, now))
    for rows in _steps(len(engine.catalogue)):
        lineage.write(guard, engine.generation, items=publication.items(rows, now))
    store.close()


def _steps(count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, 500):
        yield np.arange(start, min(start + 500, count), dtype=np.int32)


def _cores() -> tuple[list[int], list[int]]:
    """The server's core, and the others."""
    cores = sorted(os.sched_getaffinity(0))
    return cores[:1], cores[1:] or cores


def _pinned(cores: list[int]) -> list[str]:
    return [program("taskset"), "-c", ",".join(map(str, cores))]


def _server(kind: str, folder: Path, url: str) -> Process:
    port = free_port()
    command = ["env", f"PYTHONPATH={Path(__file__).resolve().parents[1]}", *_pinned(_cores()[0])]
    command += [sys.executable, "-m", "benchmarks.reader", "--serve", kind, str(port), url]
    return Process(folder / kind, command, port)


def _load(server: Process, seconds: int, script: list[object]) -> tuple[float, float, float, float]:
    command = [*_pinned(_cores()[1]), program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s"]
    command += [
        "--latency",
        "--timeout",
        "30s",
        f"http://{server.address}",
        "-s",
        *map(str, script),
    ]
    before = _cpu_seconds(server.pid)
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    cpu = _cpu_seconds(server.pid) - before
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"requests failed:\n{report}\n{server.log_file.read_text()}")

    def found(pattern: str) -> float:
        ((number, unit),) = re.findall(pattern, report)
        return float(number) * {"": 1, "us": 1e-3, "ms": 1, "s": 1e3}[unit]

    return (
        found(r"Requests/sec: *([\d.]+)()"),
        1e6 * cpu / found(r"(\d+)() requests in"),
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


class BareHandler:
    """What an app would write to serve the stored list, with the client that the reader uses."""

    def __init__(self, url: str) -> None:
        self._client = redis.asyncio.Redis.from_url(url, protocol=2)

    async def __call__(self, scope, protocol) -> None:
        stored = await self._client.get("freshrec:recs:" + scope.query_string.partition("=")[2])
        protocol.write_bytes(200, [("content-type", "application/json")], stored)


def _serve(kind: str, port: str, url: str) -> None:
    settings, store = ReaderSettings(port=int(port)), RedisSettings(redis=url)
    if kind == "bare":
        Granian(url, **serving.server_options(settings)).serve(target_loader=BareHandler)
    elif kind == "reader":
        serving.serve(settings, store, KafkaSettings(), EventSettings())
    else:
        from freshrec.log.sqlite import SqliteLog
        from freshrec.store import open_store

        log = SqliteLog(Path.cwd())
        log.create()
        with serving.serving(settings, open_store(store), log, EventSettings()):
            time.sleep(86_400)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--only", default="")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    if serve := options.pop("serve"):
        _serve(*serve)
        return
    print(f"{'':30}{'requests/s':>11}{'CPU µs':>8}{'p50 ms':>8}{'p99 ms':>8}  ratio")
    for name, rate, cpu, p50, p99, beside, ratio in run(**options):
        print(f"{name:30}{rate:11,.0f}{cpu:8.0f}{p50:8.1f}{p99:8.1f}  {ratio:.2f} of {beside}")


if __name__ == "__main__":
    main()
