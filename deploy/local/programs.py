"""Finds the programs that the servers need, and fetches missing ones where that needs no root."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

# program: (Debian package, conda-forge package, Homebrew formula)
_PACKAGES = {
    "java": ("default-jre-headless", "openjdk", "openjdk"),
    "mvn": ("maven", "maven", "maven"),
    "redis-server": ("redis-server", "redis-server", "redis"),
    "prometheus": ("prometheus", "prometheus", "prometheus"),
    "promtool": ("prometheus", None, "prometheus"),  # conda-forge packages the server alone
    "openssl": ("openssl", "openssl", "openssl"),
    "kcat": ("kcat", None, "kcat"),
    "curl": ("curl", "curl", "curl"),
    "chromium": ("chromium", None, "chromium"),
    "wrk": ("wrk", None, "wrk"),
}


class Missing(Exception):
    """Something a server needs is not installed. The text says how to install it."""


def program(name: str) -> str:
    """The path of a program: from PATH, or else from conda-forge if a conda client is on PATH."""
    if found := shutil.which(name):
        return found
    debian, conda, brew = _PACKAGES[name]
    advice = f"{name} is not on PATH: run `sudo apt-get install {debian}` or `brew install {brew}`"
    if conda is None:
        raise Missing(advice)
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if client is None:
        raise Missing(f"{advice}, or put micromamba on PATH to have it fetched without root")

    def install(folder: Path) -> list[str]:
        channel = ["--override-channels", "--channel", "conda-forge"]
        return [client, "create", "--yes", "--quiet", "--prefix", str(folder), *channel, conda]

    try:
        return str(fetched(conda, install) / "bin" / name)
    except Missing as error:
        raise Missing(f"{advice}. {error}") from None


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "freshrec", "servers")
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def fetched(name: str, command: Callable[[Path], list[str]]) -> Path:
    """A folder in the user's cache, which `command(folder)` fills the first time."""
    cache = cache_folder()
    folder, complete = cache / name, cache / f"{name}.complete"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and folder.exists()):
            complete.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            arguments = command(folder)
            print(f"Fetching {name} into {folder}", file=sys.stderr, flush=True)
            # A fetched Maven finds its Java beside itself.
            path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(arguments[0]).parent)])
            done = subprocess.run(
                arguments, capture_output=True, text=True, env=os.environ | {"PATH": path}
            )
            if done.returncode:
                raise Missing(f"Fetching {name} failed:\n{(done.stdout + done.stderr)[-1500:]}")
            complete.touch()
    return folder
