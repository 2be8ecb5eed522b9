"""A real model: against transformers and tokenizers, and against itself in a crowd."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer

import checkpoints
from server import Server, pb
from tokenizer_texts import WRITTEN

LENGTHS = [1, 2, 16, 17, 65, 300, 513, 2000]


@pytest.fixture(scope="module")
def tokenizer(smollm):
    return Tokenizer.from_file(f"{smollm}/tokenizer.json")


@pytest.fixture(scope="module")
def prompts(tokenizer):
    """Stretches of prose, code and many scripts."""
    texts = WRITTEN * 10
    random.Random(0).shuffle(texts)
    ids = tokenizer.encode("\n\n".join(texts)).ids
    assert len(ids) > sum(LENGTHS)
    return [ids[sum(LENGTHS[:i]) :][:length] for i, length in enumerate(LENGTHS)]


@pytest.fixture(scope="module")
def server(smollm):
    with Server(smollm) as server:
        yield server


@pytest.fixture(scope="module")
def reference(smollm):
    return checkpoints.load_reference(smollm)


def errors_against(reference, server, prompts):
    return [
        checkpoints.compare(reference, prompt, server.generate(prompt, 16, logprobs=20).choices[0])
        for prompt in prompts
    ]


def test_an_f32_cache_matches_transformers(smollm, reference, prompts):
    with Server(smollm, "--kv-dtype", "f32") as exact:
        errors, same_tokens = zip(*errors_against(reference, exact, prompts), strict=True)
    print(f"largest error with an f32 cache: {max(errors):.2g}")
    assert all(error < 1e-3 for error in errors)
    assert all(same_tokens)


def test_the_default_is_close(server, reference, prompts):
    errors = [error for error, _ in errors_against(reference, server, prompts)]
    print(f"largest error by default: {max(errors):.2g}")
    assert all(error < 0.05 for error in errors)


def test_tokens_match_tokenizers(server, tokenizer):
    for text in [*WRITTEN, "A list:\n\n1. x =  12"]:
        ids = server.stub.Tokenize(pb.TokenizeRequest(text=text)).token_ids
        assert ids == tokenizer.encode(text).ids
        for skip in (False, True):
            request = pb.DetokenizeRequest(token_ids=ids, skip_special_tokens=skip)
            assert server.stub.Detokenize(request).text == tokenizer.decode(list(ids), skip)


def test_a_chat_turn_ends_at_eos(server, tokenizer):
    prompt = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    choice = server.generate(prompt, 200, stopping={"ignore_eos": False}).choices[0]
    assert choice.finish_reason == pb.FINISH_REASON_STOP
    assert choice.token_ids[-1] == tokenizer.token_to_id("<|im_end|>")
    assert choice.text == tokenizer.decode(list(choice.token_ids))
    assert "Paris" in choice.text


def test_packing_never_changes_an_answer(smollm, server, prompts):
    inputs = ["Name three rivers", *prompts[:6], prompts[5][:100] + prompts[4]]

    def ask(target, index):
        sampling = {"temperature": index % 2, "seed": index, "presence_penalty": index % 3 / 2}
        reply = target.generate(inputs[index], 24, logprobs=5, sampling=sampling)
        return reply.system_fingerprint, reply.choices[0].SerializeToString()

    alone = [ask(server, index) for index in range(len(inputs))]
    for flags in (
        ["--max-batch-tokens", 7, "--no-prefix-cache"],
        ["--max-batch-tokens", 64, "--threads", 1, "--kv-cache-tokens", 336],
    ):
        with Server(smollm, *flags) as crowded, ThreadPoolExecutor(len(inputs)) as pool:
            assert list(pool.map(ask, [crowded] * len(inputs), range(len(inputs)))) == alone
            packing = crowded.load().packing
            assert packing.sequences > packing.steps
