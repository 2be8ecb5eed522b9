"""Clients that share a server. The heavy ones ask for minutes of work, so nothing is timed."""

import contextlib
import random

import grpc
import pytest

from http_calls import ENDLESS, ok, sent
from server import PATIENCE, Server, eventually, request

SHORT = {"prompt": "Hello", "max_tokens": 4, "temperature": 0, "logprobs": 2, "ignore_eos": True}
OTHER_KEY = "Authorization: Bearer heavy"


def random_ids(seed, length):
    return random.Random(seed).choices(range(3, 200), k=length)


@pytest.mark.parametrize("header", [[OTHER_KEY], []], ids=["another key", "the same key"])
@pytest.mark.parametrize(
    "heavy",
    [
        ENDLESS | {"n": 128, "stream": True},
        ENDLESS | {"prompt": [random_ids(i, 20) for i in range(1152)], "stream": True},
        {"prompt": [random_ids(i, 150_000) for i in range(8)], "max_tokens": 1},
    ],
    ids=["choices", "prompts", "long prompts"],
)
def test_a_short_request_is_answered_beside_a_heavy_one(tiny, heavy, header):
    want = ok(tiny, "/v1/completions", SHORT)["choices"]
    with sent(tiny, "/v1/completions", heavy, *header):
        eventually(lambda: tiny.load().queue.running > 0)
        for _ in range(3):
            assert ok(tiny, "/v1/completions", SHORT)["choices"] == want
        assert tiny.load().queue.running > 0
    eventually(tiny.idle)


def test_a_request_that_gives_way_keeps_its_bits(tiny):
    heavy = request("One", 100, n=128, logprobs=1, sampling={"temperature": 1, "seed": 5})
    alone = tiny.stub.Generate(heavy, timeout=PATIENCE)
    crowded = tiny.stub.Generate.future(heavy, metadata=[("authorization", "Bearer heavy")])
    while not crowded.done():
        tiny.generate("Two", 4, n=20)
    assert crowded.result().choices == alone.choices


def refusal(server, message, timeout, **options):
    with pytest.raises(grpc.RpcError) as error:
        server.stub.Generate(message, timeout=timeout, **options)
    return error.value


def test_what_cannot_meet_its_deadline_is_refused_and_only_for_its_own_key(tiny_model):
    key = [("authorization", "Bearer heavy")]
    with Server(tiny_model, "--max-seqs=2") as server, contextlib.ExitStack() as calls:
        server.generate(random_ids(0, 8000), 50)  # The server learns what steps cost.
        hopeless = refusal(server, request(random_ids(1, 20_000), 3000, n=128), timeout=2)
        assert hopeless.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert "even alone" in hopeless.details()

        for _ in range(4):
            call = server.stub.GenerateStream(request("a", 190_000, n=64), metadata=key)
            calls.callback(call.cancel)
        eventually(lambda: server.load().queue.waiting == 4 * 64 - 2)
        late = refusal(server, request("b", 4), timeout=10, metadata=key)
        assert late.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "within its deadline" in late.details()
        assert int(dict(late.trailing_metadata())["grpc-retry-pushback-ms"]) > 1000
        assert server.stub.Generate(request("b", 4), timeout=10).usage.completion_tokens == 4
