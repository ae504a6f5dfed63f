"""Generates certificates at test time, so that the repository contains no private key."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "DNS:localhost,IP:127.0.0.1,IP:::1"


@dataclass
class Certificate:
    """The paths of two PEM files."""

    certificate: str
    key: str


def make_certificate(directory, subject, names=None, issuer=None, rsa=False):
    """Returns a CA certificate if `names` is None, and a self-signed one if `issuer` is None."""
    pair = Certificate(*(str(Path(directory, subject + suffix)) for suffix in (".crt", ".key")))
    command = ["openssl", "req", "-config", "/dev/null", "-x509", "-noenc", "-days", "2"]
    command += ["-subj", f"/CN={subject}", "-out", pair.certificate, "-keyout", pair.key, "-newkey"]
    command += ["rsa:2048"] if rsa else ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    extension = f"subjectAltName={names}" if names else "basicConstraints=critical,CA:TRUE"
    command += ["-addext", extension]
    if issuer:
        command += ["-CA", issuer.certificate, "-CAkey", issuer.key]
    subprocess.run(command, check=True, capture_output=True)
    return pair


def make_loopback_pair(directory):
    """Returns a CA, and a server certificate that it issued for localhost, 127.0.0.1 and ::1."""
    authority = make_certificate(directory, "authority")
    return authority, make_certificate(directory, "server", LOOPBACK, authority)
