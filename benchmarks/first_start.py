"""A worker's first start, which compiles, beside that of an earlier commit."""

import compileall
import subprocess
from pathlib import Path

import freshrec
from benchmarks import table
from benchmarks.deployment import PATIENCE_SECONDS, READY, Deployment, Service
from benchmarks.fixtures import MEASURED_CORE, Bench
from deploy.local.process import wait_until


def run(bench: Bench) -> None:
    table.note(
        "CPU time from a new process until it is ready, with an empty topic and no compiled "
        f"kernels. Commit {bench.against} has the same libraries, and starts at the same time on "
        "the same core, because a machine's speed can drift a long way in the minute of a start."
    )
    compileall.compile_dir(Path(freshrec.__file__).parent, quiet=1)
    sources = None, _checkout(bench)
    with Deployment(bench) as first, Deployment(bench) as second:
        ours, theirs = _seconds_until_ready(
            [
                each.worker(MEASURED_CORE, cache=bench.folder(), source=source)
                for each, source in zip((first, second), sources, strict=True)
            ]
        )
    table.result(
        "A worker's first start",
        table.duration(ours),
        f"{bench.against}: {table.duration(theirs)}",
        ours / theirs,
        table.at_most(ours / theirs, 1, aim=0.5),
    )


def _checkout(bench: Bench) -> Path:
    """The folder of that commit's package."""
    folder, command = bench.folder(), ["git", "archive", bench.against, "src"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)  # as installing does
    return folder / "src"


def _seconds_until_ready(workers: list[Service]) -> list[float]:
    seconds: dict[Service, float] = {}

    def all_ready() -> bool:
        for worker in workers:
            if worker not in seconds and worker.has_said(READY):
                seconds[worker] = worker.cpu_seconds()
        return len(seconds) == len(workers)

    wait_until(all_ready, "both workers", PATIENCE_SECONDS)
    return [seconds[worker] for worker in workers]
