"""LongRoPE: each sequence has the factors that transformers gives it alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import checkpoints
from server import Server
from test_encoders import pipeline, reference
from test_gpu import on_gpu
from test_scoring import embed, ids, score
from vectors import largest_error

TOLERANCE = 1e-3
TRAINED = 64
FACTORS = {"short_factor": [1, 1.1, 1.2, 1.3, 1.5, 2], "long_factor": [1.03, 2, 3, 8, 20, 64]}
SETTINGS = {
    "rope_parameters": {"rope_type": "longrope", "rope_theta": 10000} | FACTORS,
    "original_max_position_embeddings": TRAINED,
}
TEXT = ids(150)
# Long and short ones take turns, and each starts as the others do.
LENGTHS = [150, 40, TRAINED + 1, TRAINED, 100, TRAINED - 1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("long_rope")
    checkpoints.save(checkpoints.random_model("phi3", **SETTINGS), path)
    code = {"AutoConfig": "configuration_phi3.Phi3Config"}
    checkpoints.edit_json(path / "config.json", auto_map=code)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return checkpoints.load_reference(folder)


@pytest.fixture(scope="module")
def exact(folder):
    with Server(folder, "--kv-dtype", "f32") as server:
        yield server


@torch.no_grad()
def logprobs(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def scoring_error(model, tokens, result):
    rows = logprobs(model, tokens)[:-1]
    want = rows[range(len(rows)), tokens[1:]][-len(result.logprobs) :]
    return largest_error(torch.tensor([token.logprob for token in result.logprobs]), want)


def generating_error(model, prompt, choice):
    """Each token against a pass over the sequence as it was when that token was drawn."""
    tokens = prompt + list(choice.token_ids)
    return max(
        abs(drawn.logprob - logprobs(model, tokens[:i])[-1, tokens[i]].item())
        for i, drawn in enumerate(choice.logprobs, len(prompt))
    )


def test_short_and_long_texts_are_scored_on_one_server(exact, model):
    for length in LENGTHS:
        assert (
            scoring_error(model, TEXT[:length], score(exact, [TEXT[:length]]).scores[0]) < TOLERANCE
        )


@pytest.mark.parametrize("flags", [[], ["--no-prefix-cache"]])
def test_continuations_of_one_context_each_have_their_own_factors(folder, model, flags):
    with Server(folder, "--kv-dtype", "f32", *flags) as server:
        reply = score(server, [TEXT[35:length] for length in LENGTHS], TEXT[:35])
    for length, result in zip(LENGTHS, reply.scores, strict=True):
        assert scoring_error(model, TEXT[:length], result) < TOLERANCE


def test_a_cached_page_serves_only_sequences_with_its_factors(exact, model):
    text = ids(90, seed=1)
    for length, cached in [(90, 0), (50, 0), (70, 64), (60, 48)]:
        reply = exact.generate(text[:length], 2, logprobs=1)
        assert generating_error(model, text[:length], reply.choices[0]) < TOLERANCE
        assert reply.usage.cached_tokens == cached


def test_choices_that_outgrow_the_short_factors_are_computed_again(exact, model):
    prompt = TEXT[: TRAINED - 5]
    for choice in exact.generate(prompt, 10, logprobs=1, sampling={"seed": 1}, n=3).choices:
        assert generating_error(model, prompt, choice) < TOLERANCE
    given = torch.tensor([prompt])
    want = model.generate(given, attention_mask=given >= 0, max_new_tokens=20, eos_token_id=None)[0]
    assert prompt + list(exact.generate(prompt, 20).choices[0].token_ids) == want.tolist()


def test_a_crowd_with_drafts_and_preemptions_changes_no_bit(folder):
    def ask(server, length):
        sampling = {"seed": length, "logit_bias": {7: 100, 8: 98}}
        return server.generate(([7] * 6 + [8]) * length, 50, logprobs=2, sampling=sampling, n=2)

    lengths = [3, 5, 8, 9, 10] * 2
    with Server(folder, "--max-seqs", 1, "--no-prefix-cache", "--no-speculation") as server:
        alone = [ask(server, length).choices for length in lengths]
    cramped = ["--max-batch-tokens", 23, "--kv-cache-tokens", 256, "--threads", 2]
    with Server(folder, *cramped) as server, ThreadPoolExecutor(len(lengths)) as pool:
        assert list(pool.map(lambda length: ask(server, length).choices, lengths)) == alone


@pytest.mark.parametrize("pooling", ["lasttoken", "mean"])
def test_embeddings_of_one_request_each_have_their_own_factors(pooling, tmp_path):
    checkpoints.save_encoder(checkpoints.random_encoder("phi3", **SETTINGS), tmp_path)
    pipeline(tmp_path, pooling)
    texts = [("tide" * 40)[: length - 2] for length in LENGTHS]
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        got = torch.tensor(embed(server.stub, texts))
    assert largest_error(got, reference(tmp_path, texts, batch_size=1)) < TOLERANCE


def test_a_gpu_changes_factors_too(folder, model):
    prompt = TEXT[: TRAINED - 2]
    with on_gpu(folder, "--dtype", "f16") as server:
        choice = server.generate(prompt, 6, logprobs=1).choices[0]
    assert generating_error(model, prompt, choice) < 0.02
