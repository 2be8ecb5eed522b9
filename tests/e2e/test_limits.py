"""A server that has more than it can take: the queue, connections and idle time."""

import contextlib
import json
import socket

import grpc
import openai
import pytest

from http_calls import call, connect, read_all, response, sent, wire
from process_memory import CHECK, peak_bytes, send_half_a_message
from scrape import Scrape
from server import PATIENCE, Server, eventually, pb, request, services

ENDLESS = 150_000
RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "1000s",  # Only the server's hint can bring the retry in time.
    "maxBackoff": "1000s",
    "backoffMultiplier": 1,
    "retryableStatusCodes": ["RESOURCE_EXHAUSTED"],
}


def refusals(server, protocol, code):
    return Scrape(server)("sardine_responses_total", protocol=protocol, code=code)


def test_a_full_queue_gives_a_hint_that_real_clients_follow(tiny_model):
    with Server(tiny_model, "--max-seqs", 1, "--max-queue", 0) as server:
        key = [("authorization", "Bearer k")]  # Another key would find room.
        blocker = server.stub.GenerateStream(request("a", ENDLESS), PATIENCE, key)
        next(blocker)
        with sent(server, "/v1/completions", {"prompt": "b"}, ": ".join(key[0])) as connection:
            reply = response(connection)
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=1) as client:
            with pytest.raises(openai.RateLimitError):
                client.completions.create(model=str(tiny_model), prompt="b")
            eventually(lambda: refusals(server, "http", "429") == 3)

        config = {"methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}]}
        with server.connect(("grpc.service_config", json.dumps(config))) as channel:
            generate = services.InferenceStub(channel).Generate
            retried = generate.future(request("b"), PATIENCE, key)
            eventually(lambda: refusals(server, "grpc", "RESOURCE_EXHAUSTED") > 0)
            blocker.cancel()
            assert retried.result().choices
            # What can never fit is not worth sending again.
            with pytest.raises(grpc.RpcError, match="the limit is") as caught:
                generate(request("b" * (17 << 20)), timeout=PATIENCE)
            assert dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"] == "-1"


def test_a_request_that_waits_too_long_is_refused(tiny_model):
    with Server(tiny_model, "--max-seqs", 1, "--queue-timeout", 1) as server:
        blocker = server.stream("a", ENDLESS)
        next(blocker)
        status, reply = call(server, "/v1/completions", {"prompt": "b"})
        assert status == 429 and "queue-timeout" in reply["error"]["message"]
        assert server.load().queue.running == 1
        blocker.cancel()


def test_connections_beyond_the_limit_are_refused_but_for_health(tiny_model):
    with Server(tiny_model, "--max-connections", 2) as server:

        def new_channel_works():
            with server.connect() as channel, contextlib.suppress(grpc.RpcError):
                services.InferenceStub(channel).GetLoad(pb.GetLoadRequest(), timeout=PATIENCE)
                return True
            return False

        with contextlib.ExitStack() as held:
            for _ in range(2):
                connection = held.enter_context(connect(server))
                connection.sendall(wire("/health"))
                assert response(connection).status == 200
                grpc.channel_ready_future(held.enter_context(server.connect())).result(PATIENCE)
            status, reply = call(server, "/v1/models")
            assert status == 503 and "max-connections" in reply["error"]["message"]
            assert call(server, "/health")[0] == 200
            assert Scrape(server)("sardine_ready") == 1
            assert not new_channel_works()
        eventually(new_channel_works)
        eventually(lambda: call(server, "/v1/models")[0] == 200)


def test_idle_connections_are_closed_and_busy_ones_are_not(tiny_model):
    with Server(tiny_model, "--idle-timeout", 1) as server:
        busy = server.stub.Generate.future(request("a", ENDLESS))
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
        with contextlib.ExitStack() as held:
            idle = [held.enter_context(connect(server))]
            for greeting in (b"", preface):
                address = ("127.0.0.1", server.port)
                idle.append(held.enter_context(socket.create_connection(address, PATIENCE)))
                idle[-1].sendall(greeting)
            for connection in idle:
                with contextlib.suppress(ConnectionResetError):
                    read_all(connection)  # It raises TimeoutError unless the server hangs up.
        assert busy.running() and server.load().queue.running == 1
        busy.cancel()


@pytest.mark.parametrize("how", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_message_is_refused_without_being_inflated(how):
    with Server("--no-model") as server:
        before = peak_bytes(server)
        with pytest.raises(grpc.RpcError, match=r"(?s)UNIMPLEMENTED.*disabled"):
            server.channel.unary_unary(CHECK)(bytes(60 << 20), compression=how, timeout=PATIENCE)
        assert server.serving()
        assert peak_bytes(server) - before < 20 << 20


def test_messages_that_are_on_their_way_are_bounded_together():
    with Server("--no-model", "--api-key=k") as server:
        with contextlib.ExitStack() as connections:
            for _ in range(40):
                connection = socket.create_connection(("127.0.0.1", server.port))
                with contextlib.suppress(OSError):
                    send_half_a_message(connections.enter_context(connection), 30 << 20)
            assert 300 << 20 < peak_bytes(server) < 800 << 20
        check = server.channel.unary_unary(CHECK)
        eventually(lambda: check.future(b"", timeout=PATIENCE).code() == grpc.StatusCode.OK)
