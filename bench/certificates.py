"""Certificates for servers on loopback."""

import subprocess
from pathlib import Path

from bench.measure import TOOLS


def make_certificate(folder: Path, address: str) -> tuple[Path, Path]:
    """The files of a certificate that is its own authority, and of its key."""
    certificate, key = folder / f"{address}.pem", folder / f"{address}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", f"/CN={address}", "-addext", f"subjectAltName=IP:{address}"]
    subprocess.run(
        [TOOLS / "openssl", *options.split(), *names, "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return certificate, key
