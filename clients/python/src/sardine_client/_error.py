"""The exception of a failed call."""

from typing import Any

import grpc


class Error(Exception):
    """A call that the server refused, or that did not reach it or finish in time."""

    def __init__(self, code: grpc.StatusCode, message: str, request_id: str | None = None) -> None:
        super().__init__(code, message, request_id)  # All of them, so that it can be pickled.
        self.code = code
        self.message = message
        self.request_id = request_id

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def error_of(failure: Any) -> Error:
    """From the RpcError of a blocking or an asyncio call."""
    trailers = dict(iter(failure.trailing_metadata() or ()))
    return Error(failure.code(), failure.details() or "", trailers.get("x-request-id"))
