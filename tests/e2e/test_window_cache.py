"""Sliding layers keep only their windows, and that changes no answer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import VOCABULARY, compare, load_reference, random_model, save
from server import Server

CONTEXT = 8192
TEXT = random.Random(0).choices(range(VOCABULARY), k=CONTEXT)


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """Five sliding layers in six, as in Gemma 3."""
    model = random_model(
        "gemma3_text",
        num_hidden_layers=6,
        layer_types=["sliding_attention"] * 5 + ["full_attention"],
        sliding_window=512,
        max_position_embeddings=CONTEXT,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    return save(model, tmp_path_factory.mktemp("gemma"))


def test_a_whole_context_runs_in_steps_of_512_in_a_pool_of_30_percent(gemma):
    pool = CONTEXT * 30 // 100 // 16 * 16
    flags = ["--kv-cache-tokens", pool, "--max-batch-tokens", 512, "--kv-dtype", "f32"]
    prompt = TEXT[:-4]
    with Server(gemma, *flags, "--no-speculation") as server:
        choice = server.generate(prompt, 4, logprobs=5).choices[0]
        load = server.load()
    assert load.kv_cache.total_pages == pool // 16
    assert (load.packing.steps, load.queue.preemptions) == (CONTEXT // 512 + 3, 0)
    error, same_tokens = compare(load_reference(gemma), prompt, choice)
    assert same_tokens and error < 1e-3


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """Every layer slides."""
    model = random_model("mistral", sliding_window=100, max_position_embeddings=CONTEXT)
    return save(model, tmp_path_factory.mktemp("mistral"))


@pytest.mark.parametrize("family", ["gemma", "mistral"])
def test_a_crowd_with_hits_and_drafts_in_a_small_pool_change_no_bit(family, request):
    def ask(server, length):
        sampling = {"seed": length, "logit_bias": {7: 100, 8: 98}}
        prompt = TEXT[:length] + ([7] * 6 + [8]) * 3
        return server.generate(prompt, 150, logprobs=2, sampling=sampling, n=2)

    folder = request.getfixturevalue(family)
    lengths = [3, 40, 90, 500, 700, 1300, 1310, 2500] * 2
    with Server(folder, "--max-seqs", 1, "--no-prefix-cache", "--no-speculation") as server:
        alone = [ask(server, length).choices for length in lengths]
    cramped = ["--max-batch-tokens", 100, "--kv-cache-tokens", 1400, "--threads", 2]
    with Server(folder, *cramped) as server, ThreadPoolExecutor(len(lengths)) as pool:
        replies = list(pool.map(lambda length: ask(server, length), lengths))
        assert [reply.choices for reply in replies] == alone
        assert ask(server, 2500).choices == alone[-1]
        assert ask(server, 2500).usage.cached_tokens > 2400
