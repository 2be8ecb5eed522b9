"""A key or a value that the cache cannot hold fails its own request, and no other."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch

import checkpoints
from http_calls import call
from server import Server
from test_gpu import assert_within_twice, errors, on_gpu
from test_scoring import embed, ids, score

HINT = "overflow f16, use --kv-dtype bf16"
LARGE = 299  # The one token that overflows.
GOOD = [token % LARGE for token in ids(50)]
BAD = [*GOOD[:20], LARGE, *GOOD[21:]]


def overflowing(folder, projection):
    """One element of the projection is about 100,000 for LARGE, and 0 for other tokens."""
    rope = {"rope_type": "default", "rope_theta": 1e20}  # So that element hardly turns.
    model = checkpoints.random_model(attention_bias=True, rope_parameters=rope)
    layer = model.model.layers[0]
    attention = layer.self_attn
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 0
        model.model.embed_tokens.weight[LARGE, 0] = 10
        layer.input_layernorm.weight[0] = 1
        # Each query gives an infinite key the score -inf, which hides it and makes no NaN.
        for each, bias in [(attention.q_proj, -0.001), (attention.k_proj, 0.001)]:
            each.weight[11::12] = 0
            each.bias[11::12] = bias
        if projection == "q_proj":
            attention.k_proj.bias[11::12] = -0.001
        getattr(attention, projection).weight[11, 0] = 15_000
    return checkpoints.save(model, folder)


def assert_only_the_bad_fail(server):
    jobs = [
        lambda tokens: server.generate(tokens, 2, logprobs=1).choices,
        lambda tokens: score(server, [GOOD[:5], tokens[40:]], tokens[:40]).scores,
        lambda tokens: embed(server.stub, [GOOD[:5], tokens]),
    ]

    def outcome(job, tokens):
        try:
            return job(tokens)
        except grpc.RpcError as error:
            return error.code(), HINT in error.details()

    failed = (grpc.StatusCode.INTERNAL, True)
    alone = [job(GOOD) for job in jobs]
    assert [outcome(job, BAD) for job in jobs] == [failed] * 3
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(outcome, jobs * 2, [BAD] * 3 + [GOOD] * 3)) == [failed] * 3 + alone


@pytest.mark.parametrize("projection", ["k_proj", "v_proj"])
def test_on_the_cpu(projection, tmp_path):
    with Server(overflowing(tmp_path, projection), "--max-batch-tokens", 16) as server:
        assert_only_the_bad_fail(server)
        status, reply = call(server, "/v1/completions", {"prompt": BAD, "max_tokens": 1})
        assert status == 500 and HINT in reply["error"]["message"]
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        choice = server.generate(BAD, 2, logprobs=5).choices[0]
    assert checkpoints.compare(checkpoints.load_reference(tmp_path), BAD, choice)[0] < 1e-3


@pytest.mark.parametrize("projection", ["k_proj", "q_proj"])
def test_on_a_gpu(projection, tmp_path):
    with on_gpu(overflowing(tmp_path, projection), "--kv-dtype", "f16") as server:
        assert_only_the_bad_fail(server)


@pytest.mark.parametrize("projection", ["q_proj", "k_proj", "v_proj"])
def test_a_gpu_serves_them_from_a_scaled_cache(projection, tmp_path):
    with on_gpu(overflowing(tmp_path, projection), "--kv-dtype", "scaled16") as server:
        prompts = [BAD, BAD[:21], GOOD]
        choices = [server.generate(prompt, 4, logprobs=20).choices[0] for prompt in prompts]
    assert_within_twice(*errors(tmp_path, torch.bfloat16, prompts, choices))


def test_the_hint_works(tmp_path):
    with Server(overflowing(tmp_path, "k_proj"), "--kv-dtype", "bf16") as server:
        choice = server.generate(BAD, 2, logprobs=5).choices[0]
    assert checkpoints.compare(checkpoints.load_reference(tmp_path), BAD, choice)[0] < 0.1
