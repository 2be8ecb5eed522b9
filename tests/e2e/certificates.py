"""Certificates for loopback, made with the openssl command."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
AUTHORITY = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
LEAF = ["basicConstraints=CA:FALSE", "subjectAltName=DNS:localhost,IP:127.0.0.1"]


@dataclass
class Identity:
    cert: Path
    key: Path

    def flags(self):
        return ["--tls-cert", self.cert, "--tls-key", self.key]


def make(folder, name, signer=None, authority=False):
    """With no signer, an authority."""
    identity = Identity(folder / f"{name}.pem", folder / f"{name}.key")
    command = ["openssl", "req", "-x509", *NEW_KEY, "-days", "2", "-subj", f"/CN={name}"]
    command += ["-out", identity.cert, "-keyout", identity.key]
    for extension in LEAF if signer and not authority else AUTHORITY:
        command += ["-addext", extension]
    if signer:
        command += ["-CA", signer.cert, "-CAkey", signer.key]
    subprocess.run(command, check=True, capture_output=True)
    return identity


def for_http(authority, own=None):
    context = ssl.create_default_context(cafile=authority.cert)
    if own:
        context.load_cert_chain(own.cert, own.key)
    return context


def for_grpc(authority, own=None):
    files = [authority.cert, *([own.key, own.cert] if own else [])]
    return grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
