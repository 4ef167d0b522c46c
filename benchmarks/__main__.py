"""Measure freshrec beside its peers, and print Markdown tables. Needs Linux and a quiet machine."""

import argparse
import json
import os
import platform
import signal
import sys
import time
import traceback
from importlib import import_module, metadata
from pathlib import Path

DEFAULT = {
    "learning": "Recommender.learn beside Vowpal Wabbit and River",
    "lists": "recommend_many beside implicit's top-k",
    "taste_retrain": "a retrain of the taste model beside implicit's ALS, to equal recall",
    "evaluation": "evaluate beside refits of implicit's ALS",
    "calls": "one event, one list, save and load",
    "catch_up": "a worker that catches up from Kafka, beside a plain loop",
    "freshness": "from event to list beside a bare relay, and the highest rate",
    "reader": "every HTTP route beside a bare handler",
    "commands": "the command's start, import, and a worker's later starts",
    "first_start": "a worker's first start, which compiles, beside the commit --against",
}
EXTRA = {
    "scale": "the cost of an event and of a list at ten times the size",
    "sizing": "memory and pauses with a million users, beside a formula",
    "idle": "what five million idle users cost; needs 12 GB and --timeout 3600",
    "churn": "whether a worker and Redis stay level while ids come and go",
    "compaction": "the same for snapshots, and the pauses of compaction",
    "workers": "each worker's CPU time with 1, 2 and 4 shards, and a projection",
    "batch": "a million users' lists in a file, beside recommend_many",
    "files": "reading each kind of file, and refusing one that unpacks too far",
    "retrain_live": "ten million ratings retrain while events keep arriving",
    "rules": "the cost of filters, and freshness while attributes change",
    "shown": "what shown events cost a worker, in time and memory",
    "verdicts": "how often simulated experiments declare a winner",
    "giving_way": "clicks of simulated users who tire of what they ignore",
    "quality": "hit rates of every method, and what each signal adds",
}
ON_PUBLIC_LOGS = {
    "later": "recall over the coming weeks",
    "filtered": "the same under filters that leave 5% of the items",
    "random_split": "recall of a random fifth of each user's events",
    "similar": "how alike a film and its similar items are",
    "baskets": "how well a product's neighbours complete its order",
    "fans": "whether fans of a genre get that genre",
    "one_id": "how many top tens one added id can reach",
    "relearning": "the hit rate of a model that is learned again from its histories",
    "shard_quality": "the lists and the user memory of four shards, beside one worker",
    "anchors": "tuned popularity, ALS and EASE on the tasks of later and random_split",
    "next_anchors": "tuned ALS, item neighbours and sequential rules on the next item",
}
SECTIONS = DEFAULT | EXTRA | ON_PUBLIC_LOGS
_UNSET = "NUMBA_BOUNDSCHECK", "PYTHONDONTWRITEBYTECODE"
_PEERS = "vowpalwabbit", "river", "implicit", "kafka-python"


def _arguments() -> argparse.Namespace:
    listing = [
        f"{title}:\n" + "".join(f"  {name:14}{text}\n" for name, text in sections.items())
        for title, sections in (
            ("sections that run by default", DEFAULT),
            ("others", EXTRA),
            ("others that need --data, and no quiet machine", ON_PUBLIC_LOGS),
        )
    ]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", default=list(DEFAULT))
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="holds ml-latest-small/, movietweetings/ and online-retail/",
    )
    add("--scale", type=float, default=1.0, metavar="X", help="times every size (default 1)")
    add("--timeout", type=int, default=900, metavar="S", help="for each section (default 900)")
    add("--against", default="43aa816", metavar="COMMIT", help="for first_start (default 0.1.0's)")
    add = parser.add_argument_group("for the sections that need --data").add_argument
    add("--log", default="", metavar="TEXT", help="only logs with this in their name, as in retail")
    add("--catalogue", choices=("no", "yes", "both"), default="both", help="give titles and tags")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=JSON", help="a setting")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if not arguments.scale >= 0.01:
        parser.error("--scale must be at least 0.01")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data: {arguments.data} is not a folder")
    if not arguments.data and (needy := ON_PUBLIC_LOGS.keys() & arguments.sections):
        parser.error(f"the section {min(needy)} needs --data")
    return arguments


def _setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    return name, json.loads(value)


def _level_environment() -> None:
    """Before NumPy loads: BLAS picks its own kernels, on one thread, and settings are defaults.

    Python keeps its bytecode, which an installed package has.
    """
    for name in list(os.environ):
        if name.startswith(("OPENBLAS_", "FRESHREC_")) or name in _UNSET:
            del os.environ[name]
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    paths = str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PEERS)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"load {os.getloadavg()[0]:.1f}; Python {platform.python_version()}, {versions}."
    )


class _TimeIsUp(BaseException):
    """Not an `Exception`, which a client's retries would swallow."""


def _time_is_up(*_: object) -> None:
    raise _TimeIsUp("the section ran past --timeout")


def main() -> int:
    """Exits with 1 if a section could not finish. A missed target is a result, not an error."""
    arguments = _arguments()
    _level_environment()
    from benchmarks import table
    from benchmarks.fixtures import Bench, compile_kernels

    signal.signal(signal.SIGALRM, _time_is_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments.scale != 1:
        table.note(f"At scale {arguments.scale:g}. The targets are meant for scale 1.")
    if set(arguments.sections) - ON_PUBLIC_LOGS.keys():
        table.note(_machine())
        table.note(f"Compiling or loading the kernels took {compile_kernels():.1f} s, not counted.")
    failed = []
    with Bench(arguments) as bench:
        for name in arguments.sections:
            table.note(f"## {name}")
            began = time.monotonic()
            signal.alarm(arguments.timeout)
            try:
                import_module(f"benchmarks.{name}").run(bench)
            except (Exception, _TimeIsUp):
                traceback.print_exc()
                failed.append(name)
            finally:
                signal.alarm(0)
            ending = "FAILED after" if name in failed else "took"
            table.note(f"({name} {ending} {time.monotonic() - began:.0f} s)")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
