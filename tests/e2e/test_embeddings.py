"""Embedding models and rerankers, against sentence-transformers and in a crowd."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from checkpoints import edit_json, random_encoder, random_reranker, save_encoder
from http_calls import call, ok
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


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_to_a_given_length(side, tmp_path):
    for name, model in [("embedder", random_encoder()), ("reranker", random_reranker())]:
        config = save_encoder(model, tmp_path / name) / "tokenizer_config.json"
        edit_json(config, model_max_length=64, truncation_side=side)
    embedder = SentenceTransformer(str(tmp_path / "embedder"), device="cpu")
    embedder.save(str(tmp_path / "embedder"), create_model_card=False)
    embedder.max_seq_length = 16
    reranker = CrossEncoder(str(tmp_path / "reranker"), device="cpu", max_length=16)
    texts, cut = [LONG, LONG[:30], "Ebb."], {"truncate_prompt_tokens": 16}
    with Server(tmp_path / "embedder", "--kv-dtype", "f32") as server:
        got = embed(server, texts, **cut)
        reply = ok(server, "/v1/embeddings", {"input": texts} | cut)
        assert torch.equal(torch.tensor([entry["embedding"] for entry in reply["data"]]), got)
        assert reply["usage"]["prompt_tokens"] == 16 + 16 + 6
        assert torch.equal(torch.cat([embed(server, [text], **cut) for text in texts]), got)
        for length, words in [(0, "from 1 to"), (65, "limit of 64"), (1, "cannot be cut to 1")]:
            body = {"input": texts, "truncate_prompt_tokens": length}
            status, reply = call(server, "/v1/embeddings", body)
            assert status == 400 and words in reply["error"]["message"]
    assert largest_error(got, embedder.encode(texts, convert_to_tensor=True)) < 1e-4
    with Server(tmp_path / "reranker", "--kv-dtype", "f32") as server:
        got = rerank(server, "When?", texts, **cut)
        reply = ok(server, "/v1/rerank", {"query": "When?", "documents": [LONG]} | cut)
        assert reply["usage"]["prompt_tokens"] == 16
        assert reply["results"][0]["relevance_score"] == pytest.approx(got[0].item(), abs=1e-7)
    want = reranker.predict([("When?", text) for text in texts], convert_to_tensor=True)
    assert largest_error(got, want) < 1e-4


def test_a_reranker_gets_token_types_only_if_its_tokenizer_gives_them(tmp_path):
    save_encoder(random_reranker(), tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    texts = [LONG[:30], "Ebb."]
    pairs = [("When?", text) for text in texts]
    want = CrossEncoder(str(tmp_path), device="cpu").predict(pairs, convert_to_tensor=True)
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        assert largest_error(rerank(server, "When?", texts), want) < 1e-4


def test_the_older_name_of_a_tokenizer_s_limit(tmp_path):
    file = save_encoder(random_reranker(), tmp_path) / "tokenizer_config.json"
    config = json.loads(file.read_text())
    del config["model_max_length"]
    file.write_text(json.dumps(config | {"max_len": 20}))
    want = CrossEncoder(str(tmp_path), device="cpu").predict(
        [("When?", LONG)], convert_to_tensor=True
    )
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        assert largest_error(rerank(server, "When?", [LONG], truncate=True), want) < 1e-4


def test_the_manuals_example():
    page = (ROOT / "docs/models.md").read_text()
    command, output = re.findall(r"```(?:sh|json)\n(.*?)```", page, re.DOTALL)
    assert json.loads(output).items() <= json.loads(run(*command.split()[1:]).stdout).items()
