"""HTTP on raw sockets: its framing, clients that leave or stall, and stopping."""

import contextlib
import http.client
import json
import re
from pathlib import Path

import pytest

from http_calls import ENDLESS, call, connect, events, ok, read_all, response, sent, wire
from server import PATIENCE, Server, eventually
from test_operations import comes_to_rest

TEXT = "/v1/completions"
SHORT = {"prompt": "b", "max_tokens": 20, "temperature": 0, "ignore_eos": True}


def exchange(server, request):
    """All that comes back until the server closes the connection."""
    with connect(server) as connection:
        connection.sendall(request)
        return read_all(connection)


def test_one_connection_serves_every_kind_of_request(tiny):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", tiny.http_port)) as client:

        def ask(*request):
            client.request(*request)
            reply = client.getresponse()
            return reply.status, reply.headers, reply.read()

        _, _, health = ask("GET", "/health")
        first = client.sock
        status, headers, body = ask("HEAD", "/health")
        assert (status, int(headers["Content-Length"]), body) == (200, len(health), b"")
        assert ask("HEAD", "/nowhere")[0] == ask("POST", "/nowhere", "x" * 100_000)[0] == 404
        status, headers, _ = ask("GET", TEXT)
        assert (status, headers["Allow"]) == (405, "POST")
        assert ask("BREW", "/health")[1]["Allow"] == "GET, HEAD"
        assert ask("POST", TEXT, "{")[0] == 400
        assert len(events(ask("POST", TEXT, json.dumps(SHORT | {"stream": True}))[2])) == 21
        in_chunks = iter([b'{"prom', b'pt": "', b"a" * 100_000, b'"}'])
        assert json.loads(ask("POST", "/tokenize", in_chunks)[2])["count"] == 100_000
        assert client.sock is first


def test_requests_sent_ahead_are_answered_in_order(tiny):
    last = wire("/tokenize", {"prompt": "abc"}, "Connection: close")
    replies = exchange(tiny, wire(TEXT, SHORT) + b"\r\n" + wire("/health") + last)
    assert replies.count(b"HTTP/1.1 200 OK") == 3
    assert replies.index(b"text_completion") < replies.index(b'"ok"') < replies.index(b'"count":3')


def test_a_target_in_absolute_form_is_its_path(tiny):
    assert ok(tiny, f"{tiny.url}{TEXT}", SHORT)["choices"] == ok(tiny, TEXT, SHORT)["choices"]
    assert ok(tiny, "HTTPS://[::1]/v1/models") == ok(tiny, "/v1/models")
    assert call(tiny, f"{tiny.url}/tokenizer_info?model=no%20such")[1]["error"][
        "message"
    ].startswith('model "no such"')
    for target in (f"{tiny.url}/x/../health", "ftp://localhost/health"):
        assert call(tiny, target)[0] == 404


def test_http_1_0_gets_a_stream_with_no_chunks(tiny):
    assert exchange(tiny, wire("/health", version="1.0")).endswith(b'\r\n\r\n{"status":"ok"}')
    request = wire(TEXT, SHORT | {"stream": True}, "Connection: keep-alive", version="1.0")
    head, body = exchange(tiny, request).split(b"\r\n\r\n")
    assert b"Connection: close" in head and events(body)[-1] == "[DONE]"


def test_expect_100_continue(tiny):
    head, body = wire(TEXT, SHORT, "Expect: 100-continue").split(b"\r\n\r\n")
    with connect(tiny) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert response(connection).status == 200


def test_an_oversize_body_is_refused_from_its_length_and_the_client_hears_it(tiny):
    head = f"POST {TEXT} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {2**40}\r\n\r\n"
    assert exchange(tiny, head.encode()).startswith(b"HTTP/1.1 413 ")
    # This client sends all of its body before it reads.
    status, reply = call(tiny, TEXT, b" " * (40 << 20))
    assert status == 413 and "16777216 bytes" in reply["error"]["message"]
    assert ok(tiny, "/tokenize", b'{"prompt": "a"}'.ljust(16 << 20))["count"] == 1


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (wire("/health", None, "Cookie: " + "a" * 40_000), 431),
    ],
    ids=range(4),
)
def test_what_is_not_good_http_gets_an_error_and_a_closed_connection(tiny, request_bytes, status):
    head, body = exchange(tiny, request_bytes).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status) and json.loads(body)["error"]["message"]


def test_a_request_id_comes_back_if_it_is_plain(tiny):
    def echoed(value, path="/health"):
        with sent(tiny, path, None, f"X-Request-Id: {value}") as connection:
            return response(connection).headers["x-request-id"]

    assert echoed("job 7/a") == echoed("job 7/a", "/nowhere") == "job 7/a"
    assert echoed("a\r\n Set-Cookie: b") == "a Set-Cookie: b"
    made = {echoed(value) for value in ("é", "a" * 129, "")}
    assert len(made) == 3 and all(re.fullmatch("[0-9a-f]{16}", each) for each in made)


@pytest.mark.parametrize("streamed", [False, True])
def test_work_ends_when_the_client_leaves(tiny, streamed):
    before = tiny.load().packing.tokens
    with sent(tiny, TEXT, ENDLESS | {"prompt": ["a", "b", "c"], "stream": streamed}):
        eventually(lambda: tiny.load().queue.running == 3)
    assert eventually(tiny.idle)
    assert tiny.load().packing.tokens - before < ENDLESS["max_tokens"]


def test_streams_that_nobody_reads_hold_up_neither_requests_nor_health(tiny_model):
    with Server(tiny_model, "--max-seqs", 201, "--max-queue", 0) as server:
        alone = ok(server, TEXT, SHORT)["choices"]
        with contextlib.ExitStack() as streams:
            for _ in range(200):
                streams.enter_context(
                    sent(server, TEXT, ENDLESS | {"stream": True, "logprobs": 20})
                )
            eventually(lambda: server.load().queue.running == 200)
            assert ok(server, "/health")
            assert ok(server, TEXT, SHORT)["choices"] == alone
            status, reply = call(server, TEXT, SHORT | {"n": 2})
            assert (status, reply["error"]["code"]) == (429, "queue_full")
        assert eventually(server.idle)


def test_a_reply_that_would_be_too_large_is_refused(tiny):
    body = {"prompt": "a" * 1000, "echo": True, "logprobs": 20, "n": 128, "max_tokens": 1}
    status, reply = call(tiny, TEXT, body)
    assert (status, reply["error"]["code"]) == (400, "reply_too_large")
    assert eventually(tiny.idle)


def test_running_out_of_descriptors_neither_spins_nor_kills(tiny_model):
    with Server(tiny_model, prefix=["prlimit", "--nofile=64"]) as server:
        with contextlib.ExitStack() as sockets:
            for _ in range(100):
                sockets.enter_context(connect(server))
            # The other port's accept holds the last one while it waits.
            eventually(lambda: len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) >= 63)
            assert comes_to_rest(server.process)
        assert ok(server, TEXT, SHORT)


def test_sigterm_drains(tiny_model):
    with Server(tiny_model, "--max-seqs", 1) as server, sent(server, "/health") as idle:
        assert response(idle).read()
        running = server.stream("a", ENDLESS["max_tokens"])
        next(running)
        with sent(server, TEXT, SHORT | {"stream": True, "max_tokens": 50}) as queued:
            eventually(lambda: server.load().queue.waiting == 1)
            server.process.terminate()
            assert idle.recv(1) == b""
            assert call(server, "/health")[0] == call(server, TEXT, SHORT)[0] == 503
            running.cancel()
            chunks = events(response(queued).read())
            assert (len(chunks), chunks[-1]) == (51, "[DONE]")
            assert server.process.wait(PATIENCE) == 0
        assert "timed out" not in server.log()


def test_a_request_that_is_arriving_when_a_drain_begins_gets_its_refusal(tiny_model):
    with Server(tiny_model) as server, connect(server) as connection:
        whole = wire(TEXT, SHORT, "Expect: 100-continue")
        connection.sendall(whole[:-1])
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        eventually(lambda: call(server, TEXT, SHORT)[0] == 503)
        connection.sendall(whole[-1:])
        assert response(connection).status == 503
        assert server.process.wait(PATIENCE) == 0


def test_a_drain_has_a_deadline_and_the_stream_ends_with_an_error(tiny_model):
    with (
        Server(tiny_model, "--drain-timeout", 0) as server,
        sent(server, TEXT, ENDLESS | {"stream": True}) as connection,
    ):
        reply = response(connection)
        server.process.terminate()
        assert events(reply.read())[-1]["error"]["code"] == "unavailable"
        assert server.process.wait(PATIENCE) == 0
        assert "the drain timed out" in server.log()
