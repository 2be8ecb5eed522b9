"""Requests of many prompts, and those that are too large ever to be served."""

import random

import grpc
import pytest

import checkpoints
from http_calls import call, ok, response, sent, stream, strict
from server import PATIENCE, Server, eventually, pb

TEXT = "/v1/completions"
LIMIT = str(16 << 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = checkpoints.random_model(max_position_embeddings=200_000)
    folder = checkpoints.save_with_eos(model, tmp_path_factory.mktemp("large"))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}{{ extra | length }}")
    with Server(folder) as server:
        yield server


def steps(server):
    return server.load().packing.steps


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2, "logprobs": 2, "echo": True},
        {"n": 3, "logprobs": 0, "stop": list("abcdefghijklmnop"), "frequency_penalty": 1},
        {"n": 2, "logprobs": 0, "guided_regex": "[a-c]{2,9}"},
        {"n": 2, "logprobs": 1, "echo": True, "max_tokens": 0},
        {"n": 2, "echo": True, "max_tokens": 0},
    ],
    ids=["echo", "stops", "constraint", "scores", "no-work"],
)
def test_the_most_prompts_get_the_bits_that_each_gets_alone(server, fields):
    rng = random.Random(1)
    start = rng.choices(range(256), k=20)
    different = [start[: rng.randrange(21)] + rng.choices(range(256), k=2) for _ in range(12)]
    different += ["é🦊"[i % 2] * rng.randint(1, 3) for i in range(4)]
    body = {"max_tokens": 5, "seed": 7} | fields
    alone = [ok(server, TEXT, body | {"prompt": prompt}) for prompt in different]
    order = rng.choices(range(len(different)), k=2048)
    together = ok(server, TEXT, body | {"prompt": [different[i] for i in order]})
    expected = [choice for i in order for choice in alone[i]["choices"]]
    assert together["choices"] == [choice | {"index": i} for i, choice in enumerate(expected)]
    for key in ["prompt_tokens", "completion_tokens"]:
        assert together["usage"][key] == sum(alone[i]["usage"][key] for i in order)
    if "stop" in fields:
        assert {choice["finish_reason"] for choice in expected} == {"stop", "length"}
    assert eventually(server.idle)


def test_with_no_seed_each_prompt_draws_its_own_tokens(server):
    body = {"prompt": ["same"] * 8, "temperature": 5, "ignore_eos": True, "logprobs": 0}
    choices = ok(server, TEXT, body)["choices"]
    assert len({tuple(choice["logprobs"]["tokens"]) for choice in choices}) == 8


def test_a_bad_prompt_is_named_before_any_other_runs(server):
    before = steps(server)
    status, reply = call(server, TEXT, {"prompt": [[5]] * 999 + [[5, 300]], "stream": True})
    assert (status, reply["error"]["param"]) == (400, "prompt[1]")
    assert reply["error"]["message"].endswith("not 300 (in prompt 999)")
    assert steps(server) == before


def test_every_chunk_of_usage_counts_all_prompts(server):
    body = {"prompt": ["abc"] * 400, "max_tokens": 1}
    *chunks, _ = stream(server, TEXT, body | {"stream_options": {"continuous_usage_stats": True}})
    counts = [(c["usage"]["prompt_tokens"], c["usage"]["completion_tokens"]) for c in chunks]
    assert counts == [(1200, i + 1) for i in range(400)]


def test_many_prompts_neither_hold_up_nor_keep_out_another_request(tiny_model, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("alpha\nbeta\n")
    alpha, beta = (f"Authorization: Bearer {key}" for key in ["alpha", "beta"])
    # None of them can end, so a request that waited for one would see them all fail as too large.
    many = {"prompt": ["a"] * 1152, "max_tokens": 150_000, "ignore_eos": True, "stop": "z" * 99}
    short = {"prompt": "b", "max_tokens": 4, "seed": 1, "logprobs": 0}

    def answer(key):
        with sent(server, TEXT, short, key) as connection, response(connection) as reply:
            assert reply.status == 200
            return strict(reply.read())["choices"]

    def queue():
        metadata = [("authorization", "Bearer alpha")]
        return server.stub.GetLoad(pb.GetLoadRequest(), metadata=metadata, timeout=PATIENCE).queue

    with Server(tiny_model, "--api-key-file", keys) as server:
        alone = answer(alpha)
        with sent(server, TEXT, many, alpha):
            eventually(lambda: queue().running == 128)
            assert answer(alpha) == answer(beta) == alone
            assert queue().waiting > 1000
        eventually(lambda: (load := queue()).waiting + load.running == 0)


SCORED = {"echo": True, "max_tokens": 0}
TOO_LARGE = {
    "scored": SCORED | {"prompt": [[5] * 3000] * 600, "logprobs": 20},
    "scored-once": SCORED | {"prompt": [[5] * 3000] * 200, "logprobs": 1},
    "scored-stream": SCORED | {"prompt": [[5] * 3000] * 200, "logprobs": 1, "stream": True},
    "echoed": {"prompt": "a" * 5000, "echo": True, "n": 128},
    "ignore_eos": {"prompt": ["a"] * 64, "max_tokens": 9000, "ignore_eos": True},
    "min_tokens": {"prompt": "a", "n": 100, "min_tokens": 1000, "logprobs": 20},
    "first-tokens": {"prompt": ["a"] * 2048, "n": 64, "logprobs": 20},
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_reply_that_cannot_fit_is_refused_before_the_model_runs(server, case):
    before = steps(server)
    status, reply = call(server, TEXT, TOO_LARGE[case])
    assert (status, reply["error"]["code"]) == (400, "reply_too_large")
    assert LIMIT in reply["error"]["message"] and steps(server) == before


def test_grpc_refuses_it_too_and_says_not_to_retry(server):
    before = steps(server)
    with pytest.raises(grpc.RpcError, match=f"(?s)RESOURCE_EXHAUSTED.*{LIMIT}") as caught:
        server.generate("a", 5000, n=128)
    assert dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"] == "-1"
    assert steps(server) == before
    streamed = server.stream("a", 5000, n=128)
    assert next(streamed).choices
    streamed.cancel()
    assert eventually(server.idle)


def test_a_reply_that_may_end_early_is_served(server):
    body = {"prompt": "a", "n": 128, "max_tokens": 150_000, "logit_bias": {"9": 100}}
    token = ok(server, "/detokenize", {"tokens": [9]})["prompt"]
    for fields in [{"stop_token_ids": [9]}, {"stop": token}]:
        reply = ok(server, TEXT, body | {"ignore_eos": True} | fields)
        assert reply["usage"]["completion_tokens"] == 128


def test_the_limit_on_a_reply_is_exact(server):
    # A token counts for 32 bytes and its text, and each choice repeats the echo.
    body = SCORED | {"n": 128}
    fits = (16 << 20) // 128 // 33
    assert len(ok(server, TEXT, body | {"prompt": "a" * fits})["choices"]) == 128
    assert call(server, TEXT, body | {"prompt": "a" * (fits + 1)})[0] == 400


def test_huge_template_arguments_are_not_told_to_retry(server):
    body = b'{"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, '
    body += b'"chat_template_kwargs": {"extra": [%b0]}}' % (b"0," * 5_000_000)
    before = steps(server)
    status, reply = call(server, "/v1/chat/completions", body)
    if status != 200:
        assert status == 400 and "limit" in reply["error"]["message"] and steps(server) == before
