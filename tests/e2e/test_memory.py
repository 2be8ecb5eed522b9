"""What requests cost in memory, and a server that is asked for more than it has."""

import contextlib
import json
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import checkpoints
from http_calls import call, connect, response, sent, wire
from paths import ROOT
from process_memory import cgroup, peak_bytes, send_half_a_message
from server import PATIENCE, Server, eventually, pb, request

MIB = 1 << 20
CHAT = "/v1/chat/completions"
GENERATE = "/sardine.v1.Inference/Generate"
LONG_TOKEN = 3  # Of 1,000 bytes.
HELLO = {"messages": [{"role": "user", "content": "hello"}]}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
KEYS = ["a", "b", "c", "d", "e", "f", "quiet"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With a long context, a long token, a template that ignores its arguments, and keys."""
    folder = tmp_path_factory.mktemp("memory")
    checkpoints.random_model(max_position_embeddings=200_000).save_pretrained(folder)
    specials = ["<s>", "<pad>", "</s>", "x" * 1000]
    checkpoints.byte_tokenizer(checkpoints.VOCABULARY, specials).save(f"{folder}/tokenizer.json")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{m.content}}{% endfor %}")
    (folder / "keys").write_text("\n".join(KEYS))
    return folder


def address_space(size):
    return ["prlimit", f"--as={size}"]


def with_list(body, count, item=b"0"):
    """As JSON, with a list of `count` items in place of the string "LIST"."""
    items = b"[" + (item + b",") * (count - 1) + item + b"]"
    return json.dumps(body).encode().replace(b'"LIST"', items)


def with_ids(count):
    """A GenerateRequest whose prompt is so many zeros, which take a byte each."""

    def delimited(number, payload):
        size = [len(payload) >> shift & 127 | 128 for shift in (0, 7, 14, 21)]
        return bytes([number << 3 | 2, *size, 0]) + payload

    return delimited(pb.GenerateRequest.TOKENS_FIELD_NUMBER, delimited(1, bytes(count)))


def test_a_request_keeps_only_the_parts_of_its_body_that_it_uses(model):
    kept = [
        {"tools": [TOOL]},
        {"tools": [{"function": {"name": "f"}}]},
        {"chat_template_kwargs": {"a": 1}},
        {"guided_json": {"type": "array", "minItems": 100_000}, "ignore_eos": False},
    ]
    chat = HELLO | {"max_tokens": 150_000, "ignore_eos": True, "metadata": "LIST"}
    with Server(model, "--threads", 1) as server, contextlib.ExitStack() as chats:
        before = peak_bytes(server)
        for i in range(10):
            chats.enter_context(sent(server, CHAT, with_list(chat | kept[i % 4], 7_000_000)))
        eventually(lambda: server.load().queue.running == 10)
        assert peak_bytes(server) - before < 350 * MIB  # One parsed body takes 107 MiB.


def test_a_list_that_is_too_long_is_refused_before_it_is_read(model):
    with Server(model, "--max-model-len", 256, prefix=address_space(2_048_000 << 10)) as server:
        before = peak_bytes(server)
        generate = server.channel.unary_unary(GENERATE)
        for stopping, words in [
            ({"stop": [""] * 1_000_000}, "stopping.stop has 1000000 strings; the limit is 64"),
            ({"stop_token_ids": bytes(5_000_000)}, "stop_token_ids has 5000000 entries; the limit"),
        ]:
            message = pb.GenerateRequest(prompt="a", stopping=stopping).SerializeToString()
            with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{words}"):
                generate(message, timeout=PATIENCE)
        assert peak_bytes(server) - before < 30 * MIB

        for path, field, item, words in [
            ("/v1/completions", "stop", b'""', "strings; the limit is 64"),
            ("/v1/completions", "stop_token_ids", b"10", "entries; the limit is 1024"),
            ("/detokenize", "tokens", b"10", "entries; the limit is 1048576"),
        ]:
            status, reply = call(server, path, with_list({field: "LIST"}, 5_000_000, item))
            assert (status, reply["error"]["param"]) == (400, field)
            assert reply["error"]["message"] == f"{field} has 5000000 {words}"
        assert peak_bytes(server) - before < 150 * MIB


def status_of(server, key, path, body):
    with (
        sent(server, path, body, f"Authorization: Bearer {key}") as connection,
        response(connection) as reply,
    ):
        return reply.status, reply.read()


def test_a_request_that_finds_no_memory_fails_alone(model):
    with Server(model, "--max-model-len", 256, prefix=cgroup(700 * MIB)) as server:
        room = int(re.search(r"requests may hold (\d+) MiB", server.log())[1])
        assert 300 < room < 350
        with contextlib.ExitStack() as announced:
            for _ in range(40):  # To announce a body takes none.
                head = wire("/tokenize", bytes(15 * MIB))[:1000]
                announced.enter_context(connect(server)).sendall(head)
            assert call(server, "/tokenize", {"prompt": "a" * 500_000})[0] == 200

        huge = with_list(HELLO | {"chat_template_kwargs": {"a": "LIST"}}, 8_000_000)
        status, reply = call(server, CHAT, huge)
        assert status == 429 and "out of memory" in reply["error"]["message"]
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*out of memory") as caught:
            server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[LONG_TOKEN] * 500_000))
        assert dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"] == "1000"
        assert call(server, CHAT, HELLO | {"max_tokens": 2})[0] == 200


def test_one_keys_bodies_do_not_keep_out_anothers(model):
    most_of_a_body = wire("/tokenize", bytes(16 * MIB), "Authorization: Bearer a")[:-1]
    with Server(model, "--api-key-file", model / "keys") as server, contextlib.ExitStack() as held:
        connections = [held.enter_context(connect(server)) for _ in range(17)]
        for connection in connections:
            connection.sendall(most_of_a_body)
        [refused], _, _ = select.select(connections, [], [], PATIENCE)
        assert response(refused).status == 429
        assert (
            status_of(server, "b", "/tokenize", {"prompt": "a", "user": "a" * 15 * MIB})[0] == 200
        )


def hoard(server, held):
    """Fills the limits on bodies, on unread replies and on arriving messages."""
    for key in KEYS[:2]:
        fields = f"Authorization: Bearer {key}"
        most_of_a_body = wire("/tokenize", bytes(16 * MIB), fields)[:-1]
        for _ in range(11):
            held.enter_context(connect(server)).sendall(most_of_a_body)
        message = pb.DetokenizeRequest(token_ids=[LONG_TOKEN] * 80_000)
        channel = held.enter_context(server.connect(("grpc.http2.bdp_probe", 0)))
        detokenize = channel.unary_stream("/sardine.v1.Inference/Detokenize")
        for _ in range(2):
            unread = detokenize(
                message.SerializeToString(), metadata=[("authorization", f"Bearer {key}")]
            )
            held.callback(unread.cancel)
        body = {"tokens": [LONG_TOKEN] * 80_000}
        held.enter_context(sent(server, "/detokenize", body, fields)).recv(1)
    for _ in range(15):
        connection = held.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        with contextlib.suppress(OSError):
            send_half_a_message(connection, 30 * MIB)


@pytest.mark.parametrize("limit", [address_space, cgroup])
def test_the_costliest_requests_of_many_keys_stay_within_what_the_manual_gives(model, limit):
    size = int(re.search(r"Allow (\d+) GiB", (ROOT / "docs/limits.md").read_text())[1]) << 30
    chat = with_list(HELLO | {"max_tokens": 1, "chat_template_kwargs": {"a": "LIST"}}, 8_300_000)
    schema = HELLO | {"guided_regex": "(a|b)*a(a|b){22}"}
    ids = with_ids(16 * MIB - 100)
    gigabyte = {"tokens": [LONG_TOKEN] * 1_000_000}
    flags = ["--api-key-file", model / "keys", "--max-model-len", 256, "--max-seqs", 8]
    with Server(model, *flags, prefix=limit(size)) as server:

        def generate(key, message):
            metadata = [("authorization", f"Bearer {key}")]
            return server.channel.unary_unary(GENERATE).future(message, PATIENCE, metadata)

        with contextlib.ExitStack() as held, ThreadPoolExecutor(8) as threads:
            hoard(server, held)
            posts = [
                threads.submit(status_of, server, key, CHAT, body)
                for body in (chat, schema)
                for key in KEYS[2:6]
            ]
            calls = [generate(key, ids) for key in KEYS[2:6] * 3]
            posts.append(threads.submit(status_of, server, "c", "/detokenize", gigabyte))
            assert status_of(server, "quiet", CHAT, HELLO | {"max_tokens": 2})[0] == 200
            replies = [post.result() for post in posts]
            codes = {call.code().name for call in calls}
        assert {status for status, _ in replies} <= {200, 400, 429}
        assert codes <= {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
        assert b"out of memory" in replies[-1][1]
        assert peak_bytes(server) < size

        eventually(lambda: "too long" in str(generate("a", ids).exception()))
        assert status_of(server, "a", CHAT, chat)[0] != 429
        assert generate("quiet", request("a").SerializeToString()).result()
