"""A throwaway TLS certificate for the loopback address."""

import subprocess
from pathlib import Path

from deploy.local.process import HOST
from deploy.local.programs import program


class Certificate:
    """Self-signed, so `file` is also the authority that clients must trust."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder.resolve() / "certificate.pem"
        self.key_file = folder.resolve() / "key.pem"
        options = (
            "req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost "
            f"-addext subjectAltName=IP:{HOST},DNS:localhost"
        )
        files = ["-out", self.file, "-keyout", self.key_file]
        subprocess.run(
            [program("openssl"), *options.split(), *files], check=True, capture_output=True
        )
