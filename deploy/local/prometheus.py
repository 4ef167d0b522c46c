"""A Prometheus server."""

import json
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from deploy.local.process import HOST, Process, free_port
from deploy.local.programs import program


class Prometheus(Process):
    """Scrapes `targets` (job name: host:port addresses) every `interval` seconds, at `url`.

    `key` is sent to every target as a bearer token.
    """

    def __init__(
        self,
        folder: Path,
        targets: Mapping[str, Sequence[str]],
        *,
        rules: Sequence[Path] = (),
        interval: int = 1,
        key: str | None = None,
    ) -> None:
        port = free_port()
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        listen = f"--web.listen-address={HOST}:{port}"
        super().__init__(folder, [program("prometheus"), *options, listen], port)
        self.url = f"http://{self.address}"
        configuration = {
            "global": {"scrape_interval": f"{interval}s", "evaluation_interval": f"{interval}s"},
            "rule_files": [str(file.resolve()) for file in rules],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(addresses)}]}
                | ({"authorization": {"credentials": key}} if key else {})
                for job, addresses in targets.items()
            ],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(configuration, indent=2))

    def query(self, expression: str) -> list[dict[str, Any]]:
        """The series that a PromQL expression gives now."""
        status, body = self._get(f"/api/v1/query?{urlencode({'query': expression})}")
        if status != 200:
            raise ValueError(f"{expression}: {body.decode()}")
        return json.loads(body)["data"]["result"]

    def ready(self) -> bool:
        return super().ready() and self._get("/-/ready")[0] == 200

    def _get(self, path: str) -> tuple[int, bytes]:
        connection = HTTPConnection(HOST, self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
