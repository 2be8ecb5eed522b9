"""Real embedding models and a real reranker, against sentence-transformers and in a crowd."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from paths import ROOT
from server import Server, run
from tokenizer_texts import WRITTEN
from vectors import embed, largest_error, rerank

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LONG = "The boats came back at dusk, low in the water. " * 60
TEXTS = [*WRITTEN, LONG]


@pytest.mark.parametrize(
    "name",
    [MINILM, "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"],
)
def test_embeddings_match_sentence_transformers(name):
    with Server(name) as server:
        got = embed(server, TEXTS, truncate=True)
        with pytest.raises(grpc.RpcError) as error:
            embed(server, [LONG])
        assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    model = SentenceTransformer(name, device="cpu")
    want = model.encode(TEXTS, batch_size=4, convert_to_tensor=True)
    cosines = torch.cosine_similarity(got.double(), want.double())
    print(f"1 - cosine: {1 - cosines.min():.1e}, error: {largest_error(got, want):.1e}")
    assert cosines.min() >= 0.99999, TEXTS[cosines.argmin()]
    assert largest_error(got.norm(dim=1), want.norm(dim=1)) < 1e-3


def test_scores_match_sentence_transformers_and_have_the_same_bits_alone():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    query = "When did the boats come back?"
    with Server(name) as server:
        got = rerank(server, query, TEXTS, truncate=True)
        alone = [rerank(server, query, [text], truncate=True).item() for text in TEXTS]
    pairs = [(query, text) for text in TEXTS]
    want = CrossEncoder(name, device="cpu").predict(pairs, batch_size=4, convert_to_tensor=True)
    print(f"error: {largest_error(got, want):.1e}")
    assert largest_error(got, want) < 1e-3
    assert alone == got.tolist()


def test_concurrent_requests_share_packs_and_change_no_bit():
    texts = [text[:80] for text in WRITTEN]
    with Server(MINILM, "--threads", 1) as server:
        alone = torch.cat([embed(server, [text]) for text in texts])
    order = random.Random(0).choices(range(len(texts)), k=200)
    with Server(MINILM) as server, ThreadPoolExecutor(32) as pool:
        crowd = torch.cat(list(pool.map(lambda i: embed(server, [texts[i]]), order)))
        packing = server.load().packing
    assert torch.equal(crowd, alone[order])
    assert packing.sequences == len(order) > packing.steps


def test_the_manuals_example():
    page = (ROOT / "docs/models.md").read_text()
    command, output = re.findall(r"```(?:sh|json)\n(.*?)```", page, re.DOTALL)
    assert json.loads(output).items() <= json.loads(run(*command.split()[1:]).stdout).items()
