"""The default cache holds any key or value. One that f16 cannot hold fails only its own request."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch

import checkpoints
from http_calls import call
from server import Server
from test_gpu import assert_within_twice, errors, on_gpu
from test_scoring import embed, ids, score

HINT = "overflows f16, use --kv-dtype scaled16"
LARGE = 299  # The one token that overflows.
GOOD = [token % LARGE for token in ids(50)]
BAD = [*GOOD[:20], LARGE, *GOOD[21:]]


def overflowing(folder, projection, head=0):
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
        getattr(attention, projection).weight[12 * head + 11, 0] = 15_000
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
    flags = ["--kv-dtype=f16", "--max-batch-tokens=16"]
    with Server(overflowing(tmp_path, projection), *flags) as server:
        assert_only_the_bad_fail(server)
        status, reply = call(server, "/v1/completions", {"prompt": BAD, "max_tokens": 1})
        assert status == 500 and HINT in reply["error"]["message"]


def test_in_a_head_that_the_leader_of_a_group_does_not_hold(tmp_path):
    flags = ["--kv-dtype=f16", "--tensor-parallel-size=2", "--pipeline-parallel-size=2"]
    with Server(overflowing(tmp_path, "k_proj", head=1), *flags) as server:
        assert_only_the_bad_fail(server)


@pytest.mark.parametrize("projection", ["k_proj", "q_proj"])
def test_on_a_gpu(projection, tmp_path):
    with on_gpu(overflowing(tmp_path, projection), "--kv-dtype", "f16") as server:
        assert_only_the_bad_fail(server)


@pytest.mark.parametrize("projection", ["q_proj", "k_proj", "v_proj"])
def test_a_gpu_serves_them_by_default(projection, tmp_path):
    with on_gpu(overflowing(tmp_path, projection)) as server:
        prompts = [BAD, BAD[:21], GOOD]
        choices = [server.generate(prompt, 4, logprobs=20).choices[0] for prompt in prompts]
    assert_within_twice(*errors(tmp_path, torch.bfloat16, prompts, choices))


@pytest.mark.parametrize("projection", ["q_proj", "k_proj", "v_proj"])
@pytest.mark.parametrize(
    ("flags", "limit"), [([], 0.05), (["--kv-dtype=f32"], 1e-3), (["--kv-dtype=bf16"], 0.1)]
)
def test_the_other_caches_serve_them(projection, flags, limit, tmp_path):
    with Server(overflowing(tmp_path, projection), *flags) as server:
        choice = server.generate(BAD, 2, logprobs=5).choices[0]
    assert checkpoints.compare(checkpoints.load_reference(tmp_path), BAD, choice)[0] < limit


def test_the_default_has_the_same_bits_however_large_keys_and_values_are(tmp_path):
    """Powers of two move between the projections, which changes nothing in f32 either."""

    def answer(factor):
        model = checkpoints.random_model()
        with torch.no_grad():
            for attention in (layer.self_attn for layer in model.model.layers):
                for raised, lowered in [("k_proj", "q_proj"), ("v_proj", "o_proj")]:
                    getattr(attention, raised).weight *= factor
                    getattr(attention, lowered).weight /= factor
        with Server(checkpoints.save(model, tmp_path / str(factor))) as server:
            return server.generate(GOOD, 8, logprobs=5).choices[0]

    assert answer(2.0**24) == answer(1) == answer(2.0**-24)
