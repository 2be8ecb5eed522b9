"""What both clients tell gRPC about their channel and about each call."""

import json
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from ._arguments import CallOptions

DEFAULT_ADDRESS = "127.0.0.1:50051"
_MAX_RETRIES = 4  # gRPC makes at most five attempts.
_LARGEST_REQUEST = 64 << 20  # The server's limit, for Attend.
# gRPC would drop or replace these, or take their values for bytes.
_RESERVED_HEADER = re.compile(r"grpc-.*|.*-bin|content-type|te|user-agent|host")


@dataclass(frozen=True, kw_only=True)
class Tls:
    """How to secure the connection. The files are PEM, and are read when a client is made."""

    ca: str | os.PathLike[str] | None = None
    """Who may have signed the server's certificate. By default gRPC's public authorities."""
    certificate: str | os.PathLike[str] | None = None
    """The client's own, for a server that asks for one."""
    key: str | os.PathLike[str] | None = None
    """The private key of `certificate`."""
    server_name: str | None = None
    """The name in the server's certificate, if that is not the address's host."""


def credentials_of(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.certificate is None) != (tls.key is None):
        raise ValueError("Tls needs both certificate and key, or neither")
    ca, key, certificate = (
        None if path is None else Path(path).read_bytes()
        for path in (tls.ca, tls.key, tls.certificate)
    )
    # gRPC would fail each call later, and not say that a file is the cause.
    checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.ca is not None:
            checker.load_verify_locations(tls.ca)
    except ssl.SSLError as error:
        raise ValueError(f"{tls.ca} holds no certificate in PEM") from error
    try:
        if tls.certificate is not None:
            checker.load_cert_chain(tls.certificate, tls.key, password="")
    except ssl.SSLError as error:
        raise ValueError(
            f"{tls.certificate} and {tls.key} are not a certificate and its unencrypted key in PEM"
        ) from error
    return grpc.ssl_channel_credentials(ca, key, certificate)


def channel_options(address: str, tls: Tls | None, retries: int) -> list[tuple[str, Any]]:
    if address.startswith(("http://", "https://")):
        raise ValueError(f"address must be the gRPC port's, as in {DEFAULT_ADDRESS}, not a URL")
    if not isinstance(retries, int) or not 0 <= retries <= _MAX_RETRIES:
        raise ValueError(f"retries must be from 0 to {_MAX_RETRIES}, not {retries!r}")
    options: list[tuple[str, Any]] = [
        ("grpc.max_receive_message_length", -1),
        # A request that does not fit in this is never sent again. The default is 256 KiB.
        ("grpc.per_rpc_retry_buffer_size", 2 * _LARGEST_REQUEST),
        # By default a server that is back could go unnoticed for two minutes, by new clients too.
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    if retries > 0:
        policy = {
            "maxAttempts": retries + 1,
            "initialBackoff": "0.5s",
            "backoffMultiplier": 2,
            "maxBackoff": "4s",
            "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"],
        }
        services = [{"service": "sardine.v1.Inference"}, {"service": "sardine.v1.Attention"}]
        config = {"methodConfig": [{"name": services, "retryPolicy": policy}]}
        options.append(("grpc.service_config", json.dumps(config)))
    if tls is not None and tls.server_name is not None:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    return options


def _header_value(name: str, value: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value):
        # Without the value, which may be a secret.
        raise ValueError(f"{name} must be a str of visible ASCII, with no space or line break")
    return value


def _metadata_of(headers: Mapping[str, str] | None) -> dict[str, str]:
    if headers is not None and not isinstance(headers, Mapping):
        raise TypeError(f"headers: expected a dict, not {type(headers).__name__}")
    metadata = {}
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[0-9A-Za-z_.-]+", name):
            raise ValueError("headers: a name must be letters, digits and the marks _ . -")
        if _RESERVED_HEADER.fullmatch(name.lower()):
            raise ValueError(f"headers: {name} is reserved by gRPC")
        if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value):
            raise ValueError(f"headers: {name} must be a str of printable ASCII")
        metadata[name.lower()] = value
    return metadata


class CallSettings:
    """The key, the headers and the timeout that a client gives to each of its calls."""

    def __init__(
        self, api_key: str | None, headers: Mapping[str, str] | None, timeout: float | None
    ) -> None:
        self._timeout = timeout
        self._metadata = _metadata_of(headers)
        if api_key is not None:
            if "authorization" in self._metadata:
                raise ValueError("api_key and an authorization header cannot both be given")
            self._metadata["authorization"] = f"Bearer {_header_value('api_key', api_key)}"

    def keywords(self, options: CallOptions) -> dict[str, Any]:
        metadata = self._metadata | _metadata_of(options.get("headers"))
        if (request_id := options.get("request_id")) is not None:
            metadata["x-request-id"] = _header_value("request_id", request_id)
        timeout = options.get("timeout", self._timeout)
        # gRPC's deadline overflows, and has then passed, long before a float does.
        if timeout is not None and timeout > 1e9:
            timeout = None
        return {"metadata": tuple(metadata.items()), "timeout": timeout}
