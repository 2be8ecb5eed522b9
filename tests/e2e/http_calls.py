"""HTTP by hand, for what a client library would not send or would hide."""

import contextlib
import http.client
import json
import socket

from server import PATIENCE

ENDLESS = {"prompt": "a", "max_tokens": 150_000, "ignore_eos": True}  # Minutes of work.


def connect(server):
    return socket.create_connection(("127.0.0.1", server.http_port), timeout=PATIENCE)


def wire(path, body=None, *fields, version="1.1"):
    """A GET, or a POST of bytes or of a value as JSON."""
    method = "GET" if body is None else "POST"
    if not isinstance(body, bytes):
        body = b"" if body is None else json.dumps(body).encode()
    lines = [f"{method} {path} HTTP/{version}", "Host: localhost", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, *fields, "", ""]).encode() + body


def response(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


@contextlib.contextmanager
def sent(server, *request):
    with connect(server) as connection:
        connection.sendall(wire(*request))
        yield connection


def strict(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text.decode(), parse_constant=refuse)


def call(server, path, body=None):
    """The status and the JSON of the reply."""
    with sent(server, path, body) as connection, response(connection) as reply:
        assert reply.headers["Content-Type"] == "application/json"
        return reply.status, strict(reply.read())


def ok(server, path, body=None):
    status, reply = call(server, path, body)
    assert status == 200, reply
    return reply


def events(body):
    """The data of a whole stream's events."""
    *parts, rest = body.split(b"\n\n")
    assert rest == b"" and all(part.startswith(b"data: ") for part in parts)
    return ["[DONE]" if part == b"data: [DONE]" else strict(part[6:]) for part in parts]


def stream(server, path, body):
    with sent(server, path, body | {"stream": True}) as connection, response(connection) as reply:
        assert reply.headers.get_content_type() == "text/event-stream", reply.read()
        return events(reply.read())


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def named_events(server, path, body):
    """The data of a stream whose events each have their `type` as their name."""
    with sent(server, path, body | {"stream": True}) as connection, response(connection) as reply:
        assert reply.headers.get_content_type() == "text/event-stream", reply.read()
        *parts, rest = reply.read().split(b"\n\n")
    found = [strict(part.partition(b"\ndata: ")[2]) for part in parts]
    names = [part.partition(b"\n")[0].decode() for part in parts]
    assert rest == b"" and names == [f"event: {event['type']}" for event in found]
    return found
