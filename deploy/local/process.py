"""One child process with a folder, a log file and a test for readiness."""

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self, TypeVar

from deploy.local.programs import cache_folder

Value = TypeVar("Value")

HOST = "127.0.0.1"

# Below the ports that the system gives to outgoing connections and to whoever binds port 0.
_PORTS = range(20_000, 32_768)

_handed_out: set[int] = set()


@cache
def _claims() -> int:
    """A file in which each process locks the bytes of its ports, until it ends."""
    return os.open(cache_folder() / "ports.lock", os.O_CREAT | os.O_WRONLY, 0o600)


def free_port() -> int:
    """A loopback port that is free now, and that no living process has been given before."""
    claims = _claims()
    for _ in range(1000):
        port = secrets.choice(_PORTS)
        if port not in _handed_out:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((HOST, port))
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                _handed_out.add(port)
                return port
    raise OSError(f"found no free port from {_PORTS[0]} to {_PORTS[-1]} on {HOST}")


def wait_until(condition: Callable[[], Value], what: str, timeout: float = 60) -> Value:
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)
    return value


class Process:
    """Runs `command` in `folder`. It can be started again, and dies with us however we die."""

    def __init__(self, folder: Path, command: Sequence[object], port: int) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = list(map(str, command))
        self.port = port
        self.address = f"{HOST}:{port}"
        self.log_file = self.folder / "output.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child is not None, "not started"
        return self._child.pid

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def start(self, timeout: float = 180) -> Self:
        """Start the process unless it runs, and wait until it is ready."""
        if self.running:
            return self
        self.kill()
        with self.log_file.open("ab") as log:
            # In its own group, so that Ctrl-C reaches only us and we choose the order of stops.
            self._child = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        # The guard's input ends when we do, and it then kills the group it is in.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -9 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=self.pid,
        )
        try:
            wait_until(lambda: not self.running or self.ready(), str(self.log_file), timeout)
            if not self.running:
                raise RuntimeError(self.last_words())
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self, timeout: float = 30) -> None:
        """Ask the process to end, and kill it if it has not after `timeout` seconds."""
        if self._child is None:
            return
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """SIGKILL the process and any that it has started."""
        guard, self._guard = self._guard, None
        if guard is not None and self._child is not None:
            os.killpg(self.pid, signal.SIGKILL)
            guard.communicate()
            self._child.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def send(self, number: signal.Signals) -> None:
        """Send a signal, such as SIGSTOP to freeze the process and SIGCONT to thaw it."""
        if self._child is not None:
            self._child.send_signal(number)

    def last_words(self) -> str:
        output = self.log_file.read_text(errors="replace")[-3000:]
        return f"{self.folder.name} has stopped. The end of {self.log_file}:\n{output}"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


class HttpProcess(Process):
    """A reader, a worker or `freshrec up`, which is ready once /healthz answers.

    An open port does not tell: a reader first opens it for a moment, to see that it is free.
    """

    def ready(self) -> bool:
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=60)) as connection:
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
