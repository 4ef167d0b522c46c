"""One Apache Kafka node, run from its Maven jars."""

import re
import secrets
import subprocess
from hashlib import sha256
from pathlib import Path
from typing import Self

from deploy.local.certificates import Certificate
from deploy.local.process import HOST, Process, free_port
from deploy.local.programs import Missing, fetched, program

OLDEST, NEWEST = "3.6.2", "4.4.0"  # the versions that the tests run

_POM = Path(__file__).with_name("pom.xml")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_QUICK_START = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_FULL_SPEED = ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
_STARTED = b"Kafka Server started"

_ONE_SMALL_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # A killed node may register again only after its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


class Kafka(Process):
    """A broker at `address`, without authentication.

    `benchmark` gives up a quick start for the JVM's full speed. `secure` adds a listener at
    `secure_address`, with TLS under `certificate` and SASL (PLAIN or SCRAM-SHA-512) for `username`
    and `password`. It also takes OAUTHBEARER, with any unsigned JWT of the scope `kafka`.
    """

    def __init__(
        self, folder: Path, *, version: str = NEWEST, benchmark: bool = False, secure: bool = False
    ) -> None:
        self._java = [_java(), "-cp", f"{_jars(version)}/*"]
        flags = _FULL_SPEED if benchmark else _QUICK_START
        super().__init__(folder, [*self._java, *flags, "kafka.Kafka", "properties"], free_port())
        controller = f"{HOST}:{free_port()}"
        listeners = f"PLAINTEXT://{self.address}"
        properties = _ONE_SMALL_NODE | {"controller.quorum.voters": f"1@{controller}"}
        self._format_options: list[str] = []
        if secure:
            self.secure_address = f"{HOST}:{free_port()}"
            self.certificate = Certificate(self.folder)
            self.username, self.password = "freshrec", secrets.token_hex(12)
            listeners += f",SECURE://{self.secure_address}"
            properties |= self._security()
            user = f"name={self.username},password={self.password}"
            self._format_options = ["--add-scram", f"SCRAM-SHA-512=[{user}]"]
        properties["listeners"] = f"{listeners},CONTROLLER://{controller}"
        properties["advertised.listeners"] = listeners  # before 3.9, never the controller
        lines = [f"{name}={value}\n" for name, value in properties.items()]
        (self.folder / "properties").write_text("".join(lines))

    def start(self, timeout: float = 180) -> Self:
        if not (self.folder / "data" / "meta.properties").exists():
            cluster_id = "A" + secrets.token_hex(10) + "A"  # 16 bytes in base64
            tool = [*self._java, *_QUICK_START, "kafka.tools.StorageTool", "format"]
            options = ["--config", "properties", "--cluster-id", cluster_id, *self._format_options]
            with self.log_file.open("ab") as log:
                if subprocess.call([*tool, *options], cwd=self.folder, stdout=log, stderr=log):
                    raise RuntimeError(self.last_words())
        self._earlier_output = self.log_file.stat().st_size if self.log_file.exists() else 0
        return super().start(timeout)

    def ready(self) -> bool:
        with self.log_file.open("rb") as log:
            log.seek(self._earlier_output)
            return _STARTED in log.read()

    def _security(self) -> dict[str, object]:
        keystore = self.folder / "keystore.pem"
        keystore.write_text(
            self.certificate.key_file.read_text() + self.certificate.file.read_text()
        )
        modules = "org.apache.kafka.common.security"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore.name,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.secure.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_{self.username}="{self.password}";'
            ),
            "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                f"{modules}.scram.ScramLoginModule required;"
            ),
            "listener.name.secure.oauthbearer.sasl.jaas.config": (
                f"{modules}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
            ),
            # Without a limit of its own, the broker lets a session outlive its token.
            "listener.name.secure.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }


def _java() -> str:
    java = program("java")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < 17:
        raise Missing(f"Kafka needs Java 17 or newer first on PATH, but {java} says: {banner}")
    return java


def _jars(version: str) -> Path:
    def copy(folder: Path) -> list[str]:
        options = [f"-Dkafka.version={version}", "-DincludeScope=runtime"]
        options.append(f"-DoutputDirectory={folder}")
        return [program("mvn"), "--quiet", "--batch-mode", "-f", str(_POM), _COPY_JARS, *options]

    return fetched(f"kafka-{version}-{sha256(_POM.read_bytes()).hexdigest()[:8]}", copy)
