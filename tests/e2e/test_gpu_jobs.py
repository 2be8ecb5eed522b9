"""Embedding, reranking and scoring with `--device cuda`, in a server whose GPU is the emulator."""

import random
import string

import pytest
import torch
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from checkpoints import (
    VOCABULARY,
    random_encoder,
    random_model,
    random_reranker,
    save,
    save_encoder,
)
from server import PATIENCE, pb
from test_families import CASES
from test_gpu import assert_within_twice, device_of, on_gpu

# With inputs of one token, which alone make a step that runs as a graph.
INPUTS = [
    random.Random(i).choices(range(3, VOCABULARY), k=n) for i, n in enumerate((1, 70, 1, 12, 1))
]


def as_inputs(inputs):
    return [pb.Input(tokens=pb.TokenIds(ids=ids)) for ids in inputs]


def assert_as_close_as_transformers(ours, kind, folder, dtype, compute):
    """`compute` takes a model. The errors are from its result in f32."""
    with torch.no_grad():
        exact, rounded = (
            compute(kind.from_pretrained(folder, dtype=one, attn_implementation="eager").eval())
            for one in (torch.float32, dtype)
        )
    assert_within_twice((torch.tensor(ours) - exact).abs(), (rounded - exact).abs())


def assert_means_match(vectors, folder, inputs):
    def means(model):
        states = (model(torch.tensor([ids])).last_hidden_state[0] for ids in inputs)
        return torch.stack([state.float().mean(0) for state in states])

    assert_as_close_as_transformers(vectors, AutoModel, folder, torch.bfloat16, means)


def embed(server, inputs):
    request = pb.EmbedRequest(inputs=as_inputs(inputs), normalize=False)
    return [list(one.values) for one in server.stub.Embed(request, timeout=PATIENCE).embeddings]


def rerank(server, query, documents):
    reply = server.stub.Rerank(pb.RerankRequest(query=query, documents=documents), timeout=PATIENCE)
    return [result.score for result in sorted(reply.results, key=lambda result: result.index)]


def score(server, inputs):
    reply = server.stub.Score(pb.ScoreRequest(inputs=as_inputs(inputs)), timeout=PATIENCE)
    return [entry.logprob for one in reply.scores for entry in one.logprobs]


@pytest.mark.parametrize(
    "family", ["bert", "roberta", "modernbert", "mpnet", "distilbert", "nomic_bert"]
)
def test_embeddings_match_and_have_the_same_bits_alone(family, tmp_path):
    save_encoder(random_encoder(family).bfloat16(), tmp_path)
    with on_gpu(tmp_path) as server:
        assert device_of(server).startswith("cuda/emulator")
        vectors = embed(server, INPUTS)
        assert [embed(server, [ids])[0] for ids in INPUTS] == vectors
        assert embed(server, INPUTS[::2]) == vectors[::2]
    assert_means_match(vectors, tmp_path, INPUTS)


def test_a_real_encoder_matches():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    inputs = AutoTokenizer.from_pretrained(name)(
        ["The boats lay close together.", "Tide"]
    ).input_ids
    with on_gpu(name) as server:
        vectors = embed(server, inputs)
    assert_means_match(vectors, name, inputs)


@pytest.mark.parametrize("family", ["bert", "modernbert", "distilbert"])
def test_a_reranker_matches_and_has_the_same_bits_alone(family, tmp_path):
    save_encoder(random_reranker(family).bfloat16(), tmp_path)
    query = "which boat"
    documents = ["".join(random.Random(n).choices(string.ascii_letters, k=n)) for n in range(1, 25)]
    with on_gpu(tmp_path) as server:
        scores = rerank(server, query, documents)
        assert rerank(server, query, documents[7:8]) == scores[7:8]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)

    def relevance(model):
        pairs = (tokenizer(query, document, return_tensors="pt") for document in documents)
        return torch.cat([model(**pair).logits[0] for pair in pairs]).float().sigmoid()

    kind = AutoModelForSequenceClassification
    assert_as_close_as_transformers(scores, kind, tmp_path, torch.bfloat16, relevance)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("gemma2", torch.bfloat16),
        ("gemma3", torch.bfloat16),
        ("gpt2", torch.bfloat16),
        ("phi3", torch.float16),
        ("qwen3-moe", torch.float16),
    ],
    ids=str,
)
def test_scores_match_and_have_the_bits_of_decoding(name, dtype, tmp_path):
    family, settings, _ = CASES[name]
    if family == "qwen3_moe":  # PyTorch's grouped product takes rows of a multiple of 16 bytes.
        settings = settings | {"moe_intermediate_size": 24}
    save(random_model(family, **settings).to(dtype), tmp_path)
    with on_gpu(tmp_path, "--max-batch-tokens", 64) as server:
        choice = server.generate(INPUTS[3], 6, logprobs=0).choices[0]
        texts = [INPUTS[1], INPUTS[3] + list(choice.token_ids)]
        logprobs = score(server, texts)
    assert logprobs[-6:] == [drawn.logprob for drawn in choice.logprobs]

    def of_texts(model):
        rows = (model(torch.tensor([ids[:-1]])).logits[0].float().log_softmax(-1) for ids in texts)
        return torch.cat(
            [row[range(len(row)), ids[1:]] for row, ids in zip(rows, texts, strict=True)]
        )

    assert_as_close_as_transformers(logprobs, AutoModelForCausalLM, tmp_path, dtype, of_texts)
