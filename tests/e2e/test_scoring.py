"""Score against transformers and against Generate, the edges of Embed, and docs/grpc.md."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

import checkpoints
from paths import ROOT
from server import PATIENCE, Server, eventually, pb, services

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
# Chunks that end inside pages, and a pool so small that sequences are preempted.
CRAMPED = ["--max-batch-tokens", 7, "--kv-cache-tokens", 160, "--threads", 2]


def ids(length, seed=0):
    return random.Random(seed).choices(range(checkpoints.VOCABULARY), k=length)


def as_input(value):
    return {"text": value} if isinstance(value, str) else {"tokens": {"ids": value}}


def score(server, inputs, context=None, **fields):
    if context is not None:
        fields["context"] = as_input(context)
    request = pb.ScoreRequest(inputs=map(as_input, inputs), **fields)
    return server.stub.Score(request, timeout=PATIENCE)


def embed(stub, inputs, **fields):
    reply = stub.Embed(pb.EmbedRequest(inputs=map(as_input, inputs), **fields), timeout=PATIENCE)
    return [list(embedding.values) for embedding in reply.embeddings]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = checkpoints.save(checkpoints.random_model(), tmp_path_factory.mktemp("scoring"))
    (path / "chat_template.jinja").write_text(TEMPLATE)
    return path


@pytest.fixture(scope="module")
def exact(folder):
    with Server(folder, "--kv-dtype", "f32") as server:
        yield server


def test_scores_are_those_of_transformers(exact, folder):
    model = checkpoints.load_reference(folder)

    def check(result, tokens, first):
        with torch.no_grad():
            rows = model(torch.tensor([tokens])).logits[0, first - 1 : -1].log_softmax(-1)
        assert [entry.token_id for entry in result.logprobs] == tokens[first:]
        for row, entry in zip(rows, result.logprobs, strict=True):
            assert [top.token_id for top in entry.top] == row.topk(3).indices.tolist()
            for one in (entry, *entry.top):
                assert one.logprob == pytest.approx(row[one.token_id].item(), abs=1e-4)
        assert result.logprob == pytest.approx(sum(entry.logprob for entry in result.logprobs))
        assert result.greedy == (rows.argmax(-1).tolist() == tokens[first:])

    texts = [ids(length, length) for length in (2, 17, 100, 256)]  # The last fills the context.
    for result, text in zip(score(exact, texts, top_logprobs=3).scores, texts, strict=True):
        check(result, text, 1)

    context = ids(37)
    endings = [ids(1, 1), ids(40, 2), list(exact.generate(context, 5).choices[0].token_ids)]
    reply = score(exact, endings, context, top_logprobs=3)
    for result, ending in zip(reply.scores, endings, strict=True):
        check(result, context + ending, len(context))
    assert reply.scores[2].greedy and reply.usage.prompt_tokens == 37 + 46


def test_a_cache_hit_skips_no_logprob(exact):
    text = ids(40, 7)
    exact.generate(text)
    first, second = (score(exact, [text]).scores[0] for _ in range(2))
    assert len(first.logprobs) == 39 and first == second
    reply = score(exact, [text[35:]], text[:35])
    assert reply.usage.cached_tokens == 32
    assert list(reply.scores[0].logprobs) == first.logprobs[34:]


@pytest.mark.parametrize("flags", [[], ["--no-prefix-cache"]], ids=["cache", "no-cache"])
def test_a_crowd_gets_the_bits_of_generation_and_of_each_input_alone(exact, folder, flags):
    def work(server, seed):
        prompt = ids(5 + 3 * seed, seed % 3)
        choice = server.generate(prompt, 60, logprobs=2, sampling={"seed": seed}, n=3).choices[2]
        drawn = list(choice.token_ids)
        whole = score(server, [prompt, prompt + drawn], top_logprobs=2).scores[1]
        continued = score(server, [drawn[:9], drawn], prompt, top_logprobs=2).scores[1]
        assert (
            whole.logprobs[len(prompt) - 1 :] == list(continued.logprobs) == list(choice.logprobs)
        )
        return whole, embed(server.stub, [prompt, prompt + drawn])

    with Server(folder, "--kv-dtype", "f32", *CRAMPED, *flags) as server:
        with ThreadPoolExecutor(12) as pool:
            together = list(pool.map(lambda seed: work(server, seed), range(24)))
        assert server.load().queue.preemptions > 0
    assert together == [work(exact, seed) for seed in range(24)]


def test_the_logits_of_a_long_text_never_exist_at_once(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 4096}
    model = checkpoints.random_model(vocab_size=150_000, tie_word_embeddings=True, **sizes)
    with Server(checkpoints.save(model, tmp_path)) as server:

        def kibibytes(field):
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(re.search(rf"{field}:\s+(\d+)", status)[1])

        before = kibibytes("VmRSS")
        budget = sum(map(int, re.findall(r"(?:activations|up to) (\d+) MiB", server.log())))
        assert len(score(server, [ids(4096)]).scores[0].logprobs) == 4095
        # All the logits would be 2,343 MiB. The request, the reply and gRPC's threads get 16.
        assert 0 < budget < 200
        assert (kibibytes("VmHWM") - before) / 1024 < budget + 16


def test_chunked_inputs_give_the_unchunked_vectors_in_order(exact, folder):
    inputs = [ids(length, length) for length in (2, 17, 64)]
    flags = ["--kv-dtype", "f32", "--max-model-len", 64, "--max-batch-tokens", 16]
    with Server(folder, *flags) as server:
        vectors = embed(server.stub, inputs)
    assert vectors == [embed(exact.stub, [tokens])[0] for tokens in inputs]
    model = checkpoints.load_reference(folder).model
    for vector, tokens in zip(vectors, inputs, strict=True):
        last = model(torch.tensor([tokens])).last_hidden_state[0, -1]
        assert vector == pytest.approx(last.tolist(), abs=1e-4)


def test_the_largest_request_and_a_crowd_of_small_ones_are_accepted(exact):
    texts = [f"text {i}" for i in range(2048)]
    vectors = embed(exact.stub, texts)
    requests = [
        pb.EmbedRequest(inputs=map(as_input, texts[i : i + 32])) for i in range(0, 2048, 32)
    ]
    calls = [exact.stub.Embed.future(request, timeout=PATIENCE) for request in requests]
    assert [list(one.values) for call in calls for one in call.result().embeddings] == vectors


def test_a_cancelled_call_ends_its_work(tiny):
    request = pb.ScoreRequest(inputs=[as_input(ids(100_000, seed)) for seed in range(4)])
    before = tiny.load().packing.tokens
    call = tiny.stub.Score.future(request)
    eventually(lambda: tiny.load().packing.tokens > before)
    call.cancel()
    eventually(tiny.idle)
    assert tiny.load().packing.tokens - before < 100_000


def connect_as_documented(server, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(EXAMPLES[0].replace("127.0.0.1:50051", server.address), names)
    return names


def test_requests_and_replies_may_pass_four_mebibytes(tmp_path, monkeypatch):
    sizes = {"hidden_size": 4096, "head_dim": 4, "intermediate_size": 4, "num_hidden_layers": 1}
    with Server(checkpoints.save(checkpoints.random_model(**sizes), tmp_path)) as server:
        stub = connect_as_documented(server, monkeypatch)["sardine"]
        assert len(embed(stub, ["word " * (1 << 17)] * 10, truncate=True)) == 10
        inputs = [[token] for token in range(300)]
        assert [len(vector) for vector in embed(stub, inputs)] == [4096] * 300
        with pytest.raises(grpc.RpcError, match="larger than max"):
            embed(services.InferenceStub(server.connect()), inputs)


def test_the_documented_examples_run(exact, tmp_path, monkeypatch, capsys):
    *generative, rerank = EXAMPLES[1:]
    assert len(generative) == 4
    for example in generative:
        exec(example, connect_as_documented(exact, monkeypatch))
        assert capsys.readouterr().out

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = BertForSequenceClassification(BertConfig(vocab_size=300, num_labels=1, **sizes))
    with Server(checkpoints.save(model, tmp_path)) as server:
        exec(rerank, connect_as_documented(server, monkeypatch))
        assert len(capsys.readouterr().out.splitlines()) == 2
        info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
        assert (info.jobs, info.dimensions, info.max_input_tokens) == (
            ["rerank", "classify"],
            0,
            512,
        )


TEXT = [as_input("a")]
BAD_REQUESTS = [
    (pb.ScoreRequest(), "inputs is empty"),
    (pb.ScoreRequest(inputs=TEXT * 2049), "inputs has 2049 entries; the limit is 2048"),
    (pb.ScoreRequest(inputs=[*TEXT, {}]), "inputs[1] needs text or tokens"),
    (pb.ScoreRequest(inputs=TEXT, context={}), "context needs text or tokens"),
    (pb.ScoreRequest(inputs=TEXT, context=as_input("")), "context has no tokens"),
    (pb.ScoreRequest(inputs=[*TEXT, as_input("")]), "inputs[1] has no tokens"),
    (pb.ScoreRequest(inputs=[as_input([1, 300])]), "inputs[0].tokens.ids[1] must be from 0 to 299"),
    (pb.ScoreRequest(inputs=[as_input("x" * 257)]), "has 257 tokens, and max_model_len is 256"),
    (pb.ScoreRequest(inputs=[as_input("x y" * 2_000_000)]), "has more than 4608 tokens"),
    (pb.ScoreRequest(inputs=TEXT, context=as_input([1] * 256)), "after the context's 256"),
    (pb.ScoreRequest(inputs=TEXT, top_logprobs=21), "top_logprobs must be from 0 to 20, not 21"),
    (pb.ScoreRequest(inputs=TEXT, priority=1001), "priority must be from -1000 to 1000"),
    (pb.ScoreRequest(inputs=[as_input("x" * 256)] * 99, top_logprobs=20), "the limit is 524288"),
    (pb.EmbedRequest(), "inputs is empty"),
    (pb.EmbedRequest(inputs=[as_input([])]), "inputs[0] has no tokens"),
    (pb.EmbedRequest(inputs=[as_input([-1])]), "tokens.ids[0] must be from 0 to 299, not -1"),
    (pb.EmbedRequest(inputs=[as_input("x" * 300)]), "300 tokens, and max_input_tokens is 256"),
    (pb.EmbedRequest(inputs=TEXT, dimensions=0), "dimensions must be from 1 to 48, not 0"),
    (pb.EmbedRequest(inputs=TEXT, dimensions=49), "dimensions must be from 1 to 48, not 49"),
    (pb.EmbedRequest(inputs=TEXT, prompt_name="verse"), 'prompt_name is "verse"'),
    (pb.RerankRequest(documents=["a"]), "cannot rerank; it can generate, score and embed"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_REQUESTS, ids=[m for _, m in BAD_REQUESTS])
def test_a_bad_request_is_named(exact, bad, message):
    method = type(bad).__name__.removesuffix("Request")
    with pytest.raises(grpc.RpcError) as caught:
        getattr(exact.stub, method)(bad, timeout=PATIENCE)
    assert message in caught.value.details()
    expected = "FAILED_PRECONDITION" if method == "Rerank" else "INVALID_ARGUMENT"
    assert caught.value.code().name == expected
    assert eventually(exact.idle)
