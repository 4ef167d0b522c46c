"""One Apicurio Registry, run from its Maven archive, behind its Confluent-compatible API."""

import tarfile
from pathlib import Path

from deploy.local.process import HOST, Process, free_port
from deploy.local.programs import fetched, program

_NAME, _VERSION = "apicurio-registry-app", "2.3.1.Final"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"


class SchemaRegistry(Process):
    """A registry at `url`, without authentication. It keeps its schemas in memory."""

    def __init__(self, folder: Path) -> None:
        def copy(into: Path) -> list[str]:
            artifact = f"-Dartifact=io.apicurio:{_NAME}:{_VERSION}:tar.gz:all"
            return [program("mvn"), "-q", "-B", _COPY, artifact, f"-DoutputDirectory={into}"]

        (archive,) = fetched(f"{_NAME}-{_VERSION}", copy).glob("*.tar.gz")
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        port = free_port()
        quick = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        address = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
        jar = f"{_NAME}-{_VERSION}-runner.jar"
        super().__init__(folder, [program("java"), *quick, *address, "-jar", jar], port)
        self.url = f"http://{self.address}/apis/ccompat/v6"

    def ready(self) -> bool:
        return b"Listening on" in self.log_file.read_bytes()
