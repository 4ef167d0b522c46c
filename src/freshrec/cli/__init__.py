"""The `freshrec` command. Only the chosen command is imported, so `--help` is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

_GC_THRESHOLD = 50_000  # objects

# By section: each command's module in this package, and its summary.
COMMANDS = {
    "run": {
        "up": ("up", "Run everything in one process, on your files or a demo."),
        "worker": ("services", "Learn from Kafka and publish to Redis."),
        "reader": ("services", "Serve the HTTP API and the console from Redis."),
    },
    "files": {
        "import": ("import_files", "Send the events of files to Kafka or to a reader."),
        "evaluate": ("evaluate", "Replay files and measure every method."),
    },
    "ask": {
        "recommend": ("queries", "List items for a user, a visit or a basket."),
        "similar": ("queries", "List the items that are most like an item."),
        "similar-users": ("queries", "List the users who are most like a user."),
        "trending": ("queries", "List what is popular now."),
        "items": ("items", "Read the catalogue, or find items by title."),
        "rank": ("queries", "Order the given items for a user."),
        "predict": ("queries", "Predict a user's rating of an item."),
        "report": ("report", "Say which variant of a shelf is better."),
        "export": ("queries", "Print what is held about a user."),
    },
    "tell": {
        "send": ("events", "Send one rating, view, purchase or other event."),
        "item": ("events", "Set an item's title, tags or expiry, or hide it."),
        "shown": ("events", "Say that a list was on a user's screen."),
        "unrate": ("events", "Take an item out of a user's history."),
        "merge": ("events", "Merge a visitor into an account."),
        "forget": ("events", "Erase a user. This cannot be undone."),
    },
    "operate": {
        "status": ("status", "Show health. The exit code is 0 when all is well."),
        "rejections": ("status", "Show the latest messages that were set aside."),
        "retrain": ("events", "Ask every worker for a full retrain."),
        "rebuild": ("services", "Go back to a snapshot and replay without a range of events."),
        "restore": ("restore", "Attach a snapshot to the log, and say what will be missed."),
        "dump": ("dump", "Write the histories, the catalogue and the vectors to files."),
        "compile": ("compile", "Compile the whole engine now, so that no start has to."),
    },
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "help":
        name, *rest = *rest[:1], "--help"
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(f"freshrec {version('freshrec')}")
        return 0
    # A snapshot forks, and OpenBLAS then stops its threads even while a request waits for them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if arguments is None:  # the process is ours
        # Modules are no garbage, yet collections would look through them at the start and the end.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    try:
        from freshrec.cli.runner import run

        return run({k: v for section in COMMANDS.values() for k, v in section.items()}, name, rest)
    except KeyboardInterrupt:
        return 130


def _overview() -> str:
    lines = [
        "usage: freshrec COMMAND [options]",
        "",
        "A streaming recommender: events in through Kafka, fresh lists out of Redis.",
    ]
    for section, commands in COMMANDS.items():
        lines += ["", f"{section}:"]
        lines += [f"  {name:<15}{summary}" for name, (_, summary) in commands.items()]
    lines += ["", "Start with `freshrec up --demo`. Each command has its own --help."]
    return "\n".join(lines)
