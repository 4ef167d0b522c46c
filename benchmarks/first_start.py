"""A worker's first start, which compiles, beside that of an earlier commit."""

import compileall
import subprocess
from pathlib import Path

import freshrec
from benchmarks import table
from benchmarks.deployment import READY, Deployment
from benchmarks.fixtures import MEASURED_CORE, Bench


def run(bench: Bench) -> None:
    table.note(
        "From a new process until it is ready, on one core, with an empty topic and no compiled "
        f"kernels. Commit {bench.against} runs in turn, with the same libraries."
    )
    compileall.compile_dir(Path(freshrec.__file__).parent, quiet=1)
    ours, theirs = _start(bench), _start(bench, _checkout(bench))
    for work, index in ("A worker's first start", 0), ("The same, in CPU time", 1):
        ratio = ours[index] / theirs[index]
        table.result(
            work,
            table.duration(ours[index]),
            f"{bench.against}: {table.duration(theirs[index])}",
            ratio,
            None if index else table.at_most(ratio, 1, aim=0.5),
        )


def _checkout(bench: Bench) -> Path:
    """The folder of that commit's package."""
    folder, command = bench.folder(), ["git", "archive", bench.against, "src"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)  # as installing does
    return folder / "src"


def _start(bench: Bench, source: Path | None = None) -> tuple[float, float]:
    """The seconds of wall time, and of CPU time."""
    with Deployment(bench) as deployment:
        worker = deployment.worker(MEASURED_CORE, cache=bench.folder(), source=source)
        return worker.until(READY), worker.cpu_seconds()
