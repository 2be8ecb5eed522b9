"""An OpenAI-compatible server on loopback that sends what it is told to, when it is told to."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Body = dict[str, Any]


@dataclass
class Reply:
    # Each is sent so many seconds after the request came.
    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    status: int = 200
    cut: bool = False  # Whether to hang up in place of ending the body.


def event(**fields: object) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()


def tokens(body: Body, first: float = 0, gap: float = 0) -> Reply:
    """As many as the request asks for."""
    count = body["max_tokens"]
    pieces = []
    for i in range(count):
        choice = {"text": "a", "finish_reason": "length" if i == count - 1 else None}
        pieces.append((first + i * gap, event(choices=[choice])))
    usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": count}
    return Reply([*pieces, (0, event(choices=[], usage=usage) + b"data: [DONE]\n\n")])


class ScriptedServer(ThreadingHTTPServer):
    """`script` is given each request's body. `requests` has them all, and `keys` their keys."""

    request_queue_size = 1024

    def __init__(self, script: Callable[[Body], Reply], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script = script
        self.requests: list[Body] = []
        self.keys: set[str] = set()
        self.closing = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedServer

    def handle(self) -> None:
        with suppress(OSError):  # Clients hang up.
            super().handle()

    def log_message(self, *args: object) -> None:
        """ScriptedServer.requests is the log."""

    def do_GET(self) -> None:
        self.play(Reply([(0, b'{"data": [{"id": "scripted"}]}')]), 0)

    def do_POST(self) -> None:
        came = time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.add(self.headers.get("Authorization", ""))
        self.play(self.server.script(body), came)

    def play(self, reply: Reply, came: float) -> None:
        self.send_response(reply.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for delay, data in reply.pieces:
            self.server.closing.wait(came + delay - time.monotonic())
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
