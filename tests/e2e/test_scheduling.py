"""Speculation, shared prefixes and the target gap on a real model. None may change an answer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from http_calls import stream
from server import Server, eventually

NOTE = (
    "The harbour at Port Ellen opens at dawn, when eleven boats bring in sardines, mackerel and"
    " hake. The catch is weighed on the quay, packed in ice, and sold before noon."
)
COPY = f"Note: {NOTE}\nThe same note again: The harbour at"


@pytest.fixture(scope="module")
def server(smollm):
    with Server(smollm) as server:
        yield server


@pytest.fixture(scope="module")
def plain(smollm):
    with Server(smollm, "--no-speculation", "--no-prefix-cache", "--target-gap=0") as server:
        yield server


def random_ids(seed, length):
    return random.Random(seed).choices(range(100, 30000), k=length)


def test_a_copy_takes_fewer_steps(server, plain):
    before = server.load()
    choice = server.generate(COPY, 32).choices[0]
    after = server.load()
    assert choice == plain.generate(COPY, 32).choices[0]
    assert choice.text[:100] in NOTE
    accepted = after.speculation.accepted_tokens - before.speculation.accepted_tokens
    drafted = after.speculation.drafted_tokens - before.speculation.drafted_tokens
    assert 16 < accepted <= drafted
    assert after.packing.steps - before.packing.steps == 32 - accepted
    assert plain.load().speculation.drafted_tokens == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"sampling": {"temperature": 0.7, "top_p": 0.9, "seed": 3}, "n": 2},
        {"sampling": {"temperature": 0, "frequency_penalty": 0.5, "repetition_penalty": 1.05}},
        {"stopping": {"stop": ["mackerel"]}},
    ],
    ids=["sampled", "penalties", "stop"],
)
def test_speculation_changes_no_bit(server, plain, fields):
    before = server.load().speculation.accepted_tokens
    got, want = (each.generate(COPY, 24, logprobs=3, **fields) for each in (server, plain))
    assert got.choices == want.choices
    assert got.usage.completion_tokens == want.usage.completion_tokens
    assert server.load().speculation.accepted_tokens > before


def test_streams_bring_every_token_of_a_step(server, plain):
    want = plain.generate(COPY, 24).choices[0]
    parts = [delta.choices[0] for delta in server.stream(COPY, 24)]
    assert [token for part in parts for token in part.token_ids] == want.token_ids
    assert "".join(part.text for part in parts) == want.text
    body = {"prompt": COPY, "max_tokens": 24, "temperature": 0, "ignore_eos": True}
    *chunks, _ = stream(server, "/v1/completions", body)
    assert len(chunks) == 24
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == want.text


def test_a_prefix_that_arrives_six_times_is_computed_once(server, plain):
    prompts = [random_ids(0, 192) + random_ids(own, 5) for own in range(1, 7)]
    eventually(server.idle)
    before = server.load()
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: server.generate(prompt, 1, logprobs=3), prompts))
    after = server.load()
    assert after.packing.tokens - before.packing.tokens == 192 + 6 * 5
    assert after.prefix_cache.hit_tokens - before.prefix_cache.hit_tokens == 5 * 192
    assert sum(reply.usage.cached_tokens for reply in replies) == 5 * 192
    assert replies[-1].choices == plain.generate(prompts[-1], 1, logprobs=3).choices


def test_steps_shrink_only_while_a_stream_waits(smollm, plain):
    with Server(smollm, "--target-gap=1", "--no-speculation") as server:
        server.generate(random_ids(1, 160), 1)
        assert server.load().packing.steps == 1
        waiting = server.stream("One, two,", 4000)
        next(waiting)
        before = server.load().packing
        reply = server.generate(random_ids(2, 160), 1, logprobs=3)
        after = server.load().packing
        waiting.cancel()
    # Each step that has two sequences has a chunk of the prompt.
    chunks = (after.sequences - before.sequences) - (after.steps - before.steps)
    assert chunks > 1
    assert reply.choices == plain.generate(random_ids(2, 160), 1, logprobs=3).choices
