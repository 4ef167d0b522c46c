"""Run Kafka, Redis, a worker, a reader and Prometheus on this machine, until interrupted."""

import argparse
import fcntl
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from deploy.local import Kafka, Missing, Process, Prometheus, Redis, free_port

_RULES = Path(__file__).parents[1] / "prometheus" / "alerts.yml"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.local", description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path(".local"), help="the folder for data and logs (.local)"
    )
    parser.add_argument("--port", type=int, help="the reader's port (by default a free one)")
    arguments = parser.parse_args()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with ExitStack() as stack:
            servers = _start(stack, arguments.data.resolve(), arguments.port or free_port())
            while all(server.running for server in servers):
                time.sleep(0.2)
            sys.exit(next(server for server in servers if not server.running).last_words())
    except KeyboardInterrupt:
        print("Stopped.")
    except (Missing, RuntimeError, OSError) as error:
        sys.exit(str(error))


def _start(stack: ExitStack, folder: Path, port: int) -> list[Process]:
    """Start the servers, and return those that the stack cannot do without."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError(f"A stack is already running in {folder}.") from None
    kafka, redis = Kafka(folder / "kafka"), Redis(folder / "redis")
    freshrec = Path(sys.executable).with_name("freshrec")
    addresses = ["--kafka", kafka.address, "--redis", redis.url]
    metrics_port = free_port()
    worker = Process(
        folder / "worker",
        [freshrec, "worker", *addresses, "--data", "data", "--metrics-port", metrics_port],
        metrics_port,
    )
    reader = Process(folder / "reader", [freshrec, "reader", *addresses, "--port", port], port)
    if reader.ready():
        raise RuntimeError(f"Port {port} is in use.")
    targets = {"freshrec-worker": [worker.address], "freshrec-reader": [reader.address]}
    prometheus = Prometheus(folder / "prometheus", targets, rules=[_RULES])
    for server, address in [
        (kafka, kafka.address),
        (redis, redis.url),
        (worker, f"http://{worker.address}/metrics"),
        (reader, f"http://{reader.address}"),
        (prometheus, prometheus.url),
    ]:
        stack.enter_context(server)
        print(f"{server.folder.name:<11} {address:<32} pid {server.pid}", flush=True)
    print(f"Data and logs are in {folder}. Ctrl-C stops everything.")
    print("Lists appear once the worker has compiled its engine, which only a first start does.")
    print(f"Ready when http://{worker.address}/readyz says so.", flush=True)
    return [kafka, redis, reader, prometheus]  # one may stop the worker to see its alert fire


def _interrupt(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # make passes on a signal that we also get ourselves
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
