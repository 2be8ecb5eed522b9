"""Cohere's reranking and the routes of Text Embeddings Inference, against transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import cohere
import pytest
import torch
from huggingface_hub import InferenceClient
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import checkpoints
from http_calls import call, ok, response, sent
from outside import blocks, succeed
from server import Server
from test_encoders import TOLERANCE
from vectors import embed, largest_error

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"  # Its own scores are logits.
LABELS = {0: "cod", 1: 'the "herring"', 2: "sprat"}
QUERY = "What do sardines eat?"
DOCUMENTS = [
    "A kettle boils, and nobody's unscrewing its lid.",
    "Sardines feed on zooplankton, near the surface.",
    "Boats land sardines at dawn.",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    checkpoints.save_encoder(checkpoints.random_encoder(), folder / "embedder")
    classifier = checkpoints.random_reranker(num_labels=len(LABELS), id2label=LABELS)
    checkpoints.save_encoder(classifier, folder / "classifier")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    models = [f"{name}={folder / name}" for name in ("embedder", "classifier")]
    with Server(*models, f"reranker={RERANKER}", "--kv-dtype=f32") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return cohere.ClientV2("unused", base_url=server.url)


@pytest.fixture(scope="module")
def logits_of():
    """Of the query with each document, of which so many tokens are kept."""
    tokenizer = AutoTokenizer.from_pretrained(RERANKER)
    model = AutoModelForSequenceClassification.from_pretrained(RERANKER).eval()

    def logits_of(documents, kept=512):
        length = min(512, len(tokenizer.encode(QUERY)) + kept + 1)
        cut = {"truncation": "only_second", "max_length": length, "return_tensors": "pt"}
        with torch.no_grad():
            return torch.cat([model(**tokenizer(QUERY, d, **cut)).logits[0] for d in documents])

    return logits_of


def in_order(ranked):
    """From pairs of an index and a score, which must come best first."""
    assert ranked == sorted(ranked, key=lambda pair: -pair[1])
    return torch.tensor([score for _, score in sorted(ranked)], dtype=torch.float64)


def test_coheres_client_reranks_with_scores_from_0_to_1(client, logits_of):
    def logits(documents, **fields):
        reply = client.rerank(model="reranker", query=QUERY, documents=documents, **fields)
        return in_order([(r.index, r.relevance_score) for r in reply.results]).logit()

    documents = [*DOCUMENTS, "Plankton drifts. " * 2000]
    assert largest_error(logits(documents), logits_of(documents)) < 1e-3
    for kept in 1, 4, 5, 9:
        assert (
            largest_error(logits(DOCUMENTS, max_tokens_per_doc=kept), logits_of(DOCUMENTS, kept))
            < 1e-3
        )
    [best] = client.rerank(model="reranker", query=QUERY, documents=DOCUMENTS, top_n=1).results
    assert best.index == 1


def test_coheres_errors_are_a_message(client):
    with pytest.raises(cohere.BadRequestError) as refused:
        client.rerank(model="reranker", query=QUERY, documents=DOCUMENTS, max_tokens_per_doc=0)
    assert refused.value.body == {
        "message": "max_tokens_per_doc must be from 1 to 2147483647, not 0"
    }
    with pytest.raises(cohere.NotFoundError):
        client.rerank(model="rerank-v3.5", query=QUERY, documents=DOCUMENTS)


def test_rerank_gives_a_sigmoid_or_raw_scores(server, logits_of):
    body = {"query": QUERY, "texts": DOCUMENTS}
    raw = ok(server, "/rerank", body | {"raw_scores": True, "return_text": True})
    assert [rank["text"] for rank in raw] == [DOCUMENTS[rank["index"]] for rank in raw]
    logits = in_order([(rank["index"], rank["score"]) for rank in raw])
    assert largest_error(logits, logits_of(DOCUMENTS)) < 1e-3
    ranks = ok(server, "/rerank", body)
    assert ranks[0].keys() == {"index", "score"}
    assert (
        largest_error(in_order([(r["index"], r["score"]) for r in ranks]), logits.sigmoid()) < 1e-6
    )
    theirs = ok(server, "/v1/rerank", {"query": QUERY, "documents": DOCUMENTS})["results"]
    assert [rank["score"] for rank in raw] == [result["relevance_score"] for result in theirs]


def test_embed_gives_a_list_of_vectors(server):
    for normalize in None, True, False:
        vectors = ok(server, "/embed", {"inputs": DOCUMENTS, "normalize": normalize})
        want = embed(server, DOCUMENTS, normalize=normalize is not False)
        assert torch.equal(torch.tensor(vectors), want)
    client = InferenceClient(f"{server.url}/embed", token="unused")
    one = client.feature_extraction(
        DOCUMENTS[0], normalize=False, truncate=True, truncation_direction="right"
    )
    assert torch.equal(torch.tensor(one), want[:1])
    assert (
        len(ok(server, "/embed", {"inputs": "a" * 999, "truncate": True, "dimensions": 5})[0]) == 5
    )


def test_predict_takes_a_text_a_pair_or_a_batch(server, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder / "classifier")
    model = AutoModelForSequenceClassification.from_pretrained(folder / "classifier").eval()
    inputs = [DOCUMENTS[:1], DOCUMENTS[1:]]
    with torch.no_grad():
        logits = torch.cat(
            [model(**tokenizer(*texts, return_tensors="pt")).logits for texts in inputs]
        )
    places = {label: index for index, label in LABELS.items()}
    for raw, want in (False, logits.softmax(-1)), (True, logits):
        batch = ok(server, "/predict", {"inputs": inputs, "raw_scores": raw})
        got = [in_order([(places[p["label"]], p["score"]) for p in each]) for each in batch]
        assert largest_error(torch.stack(got), want) < TOLERANCE
    batch = ok(server, "/predict", {"inputs": inputs})
    alone = [ok(server, "/predict", {"inputs": one}) for one in (DOCUMENTS[0], *inputs)]
    assert alone == [batch[0], *batch]


def test_info_describes_each_kind_of_model(server, folder):
    info = ok(server, "/info")
    assert (info["model_id"], info["model_type"]) == (
        "embedder",
        {"embedding": {"pooling": "mean"}},
    )
    assert (info["max_input_length"], info["auto_truncate"]) == (256, False)
    assert len(ok(server, "/embed", {"inputs": ["a"] * info["max_client_batch_size"]})) == 2048
    assert list(ok(server, "/info?model=reranker")["model_type"]) == ["reranker"]
    with Server(folder / "classifier", "--auto-truncate") as cutting:
        info = ok(cutting, "/info")
        assert info["model_type"]["classifier"]["id2label"] == {
            str(i): label for i, label in LABELS.items()
        }
        assert info["auto_truncate"] is True
        assert len(ok(cutting, "/predict", {"inputs": ["a" * 999, "b"]})) == len(LABELS)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/embed", {"inputs": ["a", "b" * 999]}, "inputs[1] has 1001 tokens, and max_input_length"),
        ("/embed", {"inputs": "a", "truncation_direction": "left"}, "truncation_direction is not"),
        ("/embed", {"input": "a"}, "inputs is required"),
        ("/rerank", {"query": "a", "texts": []}, "texts is empty"),
        ("/rerank", {"query": "a", "texts": ["b " * 999]}, "texts[0] with the query has"),
        ("/predict", {"inputs": ["a", "b", "c"]}, "inputs must be a text, a pair"),
        ("/predict", {"inputs": [["a"], []]}, "inputs[1] must be a text, a pair"),
        ("/predict", {"inputs": "a", "model": "embedder"}, "cannot classify"),
    ],
)
def test_a_refusal_has_teis_shape(server, path, body, words):
    status, reply = call(server, path, body)
    assert (status, reply.keys(), reply["error_type"]) == (
        400,
        {"error", "error_type"},
        "Validation",
    )
    assert words in reply["error"]


def test_the_manuals_examples_run(server, capsys):
    [python], [shell] = (blocks("retrieval.md", language) for language in ("python", "sh"))
    url = "http://127.0.0.1:8000"
    exec(python.replace(url, server.url).replace(RERANKER, "reranker"), {})
    assert capsys.readouterr().out == "1\n"
    assert json.loads(succeed("sh", "-c", shell.replace(url, server.url)))[0]["index"] == 1


REQUESTS = [
    ("embedder", "/embed", {"inputs": DOCUMENTS}),
    ("classifier", "/predict", {"inputs": [DOCUMENTS[:2], DOCUMENTS[2:]]}),
    ("classifier", "/classify", {"input": DOCUMENTS}),
    ("classifier", "/pooling", {"input": DOCUMENTS, "model": "classifier"}),
    ("reranker", "/rerank", {"query": QUERY, "texts": DOCUMENTS}),
    ("reranker", "/v1/rerank", {"query": QUERY, "documents": DOCUMENTS}),
    ("reranker", "/v2/rerank", {"query": QUERY, "documents": DOCUMENTS, "max_tokens_per_doc": 6}),
]


def test_each_reply_has_its_fingerprint_and_the_same_bits_in_a_crowd(server):
    def ask(request):
        model, path, body = request
        with sent(server, path, body) as connection, response(connection) as reply:
            header, answer = reply.headers["x-system-fingerprint"], json.load(reply)
        assert header == ok(server, f"/info?model={model}")["system_fingerprint"]
        if isinstance(answer, list):
            return answer
        assert answer["system_fingerprint"] == header
        return answer.get("results") or answer["data"]

    alone = [ask(request) for request in REQUESTS]
    with ThreadPoolExecutor(14) as pool:
        assert list(pool.map(ask, REQUESTS * 4)) == alone * 4
