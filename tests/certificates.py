"""Certificates for servers on loopback."""

import subprocess
import sys
from pathlib import Path


def make_certificate(folder, address):
    """The files of a certificate that is its own authority, and of its key."""
    certificate, key = folder / f"{address}.pem", folder / f"{address}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", f"/CN={address}", "-addext", f"subjectAltName=IP:{address}"]
    program = Path(sys.executable).parent / "openssl"
    subprocess.run(
        [program, *options.split(), *names, "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return certificate, key
