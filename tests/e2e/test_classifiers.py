"""Classifiers of texts and of tokens, over gRPC and HTTP, against transformers."""

import grpc
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from checkpoints import edit_json, random_model, save_encoder
from http_calls import call, ok
from quantized_checks import refusal
from server import PATIENCE, Server, pb
from test_encoders import TEXTS, TOLERANCE
from tokenizer_texts import PROSE, SCRIPTS
from vectors import embed, largest_error

LABELS = {0: "cod", 1: 'the "herring"', 2: "sprat"}
FAMILIES = ["bert", "roberta", "modernbert", "mpnet", "distilbert", "nomic_bert"]


def classify(server, texts, method="Classify", **fields):
    request = pb.ClassifyRequest(inputs=[{"text": text} for text in texts], **fields)
    return getattr(server.stub, method)(request, timeout=PATIENCE)


def scores_of(reply):
    return torch.tensor([score for result in reply.results for score in result.scores]).view(
        -1, len(reply.labels)
    )


def logits_of(kind, folder, texts):
    model, tokenizer = kind.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        rows = [model(**tokenizer(text, return_tensors="pt")).logits for text in texts]
    return torch.cat([each.flatten(0, -2) for each in rows])


@pytest.mark.parametrize(
    ("family", "settings", "activation"),
    [
        *((family, {}, lambda x: x.softmax(-1)) for family in FAMILIES),
        ("bert", {"problem_type": "multi_label_classification"}, torch.sigmoid),
        ("bert", {"problem_type": "regression"}, lambda x: x),
        ("llama", {"pad_token_id": 2}, lambda x: x.softmax(-1)),  # Each text ends with that.
    ],
)
def test_texts_match_and_have_the_same_bits_alone(family, settings, activation, tmp_path):
    kind = AutoModelForSequenceClassification
    save_encoder(random_model(family, kind=kind, id2label=LABELS, **settings), tmp_path)
    logits = logits_of(kind, tmp_path, TEXTS)
    with Server(tmp_path, "--kv-dtype=f32", "--max-batch-tokens", 16) as server:
        reply = classify(server, TEXTS)
        assert largest_error(scores_of(reply), activation(logits)) < TOLERANCE
        assert largest_error(scores_of(classify(server, TEXTS, logits=True)), logits) < TOLERANCE
        assert [classify(server, [text]).results[0] for text in TEXTS] == list(reply.results)
        data = ok(server, "/classify", {"input": TEXTS})["data"]
    assert [row["label"] for row in data] == [LABELS[i] for i in logits.argmax(-1).tolist()]
    assert torch.equal(torch.tensor([row["probs"] for row in data]), scores_of(reply))
    assert [(row["index"], row["num_classes"]) for row in data] == [(i, 3) for i in range(8)]


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_match_and_have_the_same_bits_alone(family, tmp_path):
    kind = AutoModelForTokenClassification
    save_encoder(random_model(family, kind=kind, id2label=LABELS), tmp_path)
    logits = logits_of(kind, tmp_path, TEXTS)
    with Server(tmp_path, "--kv-dtype=f32", "--max-batch-tokens", 16) as server:
        reply = classify(server, TEXTS, "ClassifyTokens")
        assert largest_error(scores_of(reply), logits.softmax(-1)) < TOLERANCE
        alone = [classify(server, [text], "ClassifyTokens").results[0] for text in TEXTS]
        data = ok(server, "/pooling", {"input": TEXTS, "task": "token_classify"})["data"]
    assert alone == list(reply.results)
    assert [best for result in alone for best in result.best] == logits.argmax(-1).tolist()
    assert [r.token_ids for r in alone] == AutoTokenizer.from_pretrained(tmp_path)(TEXTS).input_ids
    assert torch.equal(torch.cat([torch.tensor(row["data"]) for row in data]), scores_of(reply))


def test_what_a_classifier_cannot_do_is_refused(tmp_path):
    kind = AutoModelForSequenceClassification
    save_encoder(random_model("bert", kind=kind, id2label=LABELS), tmp_path)
    with Server(tmp_path) as server:
        for path, body, message in [
            ("/pooling", {"task": "token_classify"}, "cannot token_classify; it can classify"),
            ("/pooling", {"task": "embed"}, "/v1/embeddings"),
            ("/v1/embeddings", {}, "cannot embed; it can classify"),
            ("/classify", {"input": []}, "input"),
            ("/classify", {"input": ["a", "b" * 300]}, "input[1] has 302 tokens"),
            ("/classify", {"messages": []}, "messages"),
        ]:
            status, reply = call(server, path, {"input": "a"} | body)
            assert status == 400 and message in reply["error"]["message"]
        assert ok(server, "/classify", {"input": "b" * 300, "truncate": True})["usage"] == {
            "prompt_tokens": 256,
            "total_tokens": 256,
        }
        pooled = ok(server, "/pooling", {"input": "a"})["data"][0]["data"]
        assert pooled == ok(server, "/classify", {"input": "a"})["data"][0]["probs"]
        with pytest.raises(grpc.RpcError, match="2048"):
            classify(server, ["a"] * 2049)
    edit_json(tmp_path / "config.json", id2label={"0": "a", "1": "b", "7": "c"})
    assert "id2label.7: the ids must be from 0 to 2" in refusal(tmp_path)


REAL_TEXTS = [*PROSE, *SCRIPTS, "Angela Merkel met the head of Siemens in Paris. " * 20]


@pytest.mark.parametrize(
    ("name", "kind", "method"),
    [
        (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            AutoModelForSequenceClassification,
            "Classify",
        ),
        ("dslim/bert-base-NER", AutoModelForTokenClassification, "ClassifyTokens"),
    ],
)
def test_real_classifiers(name, kind, method):
    want = logits_of(kind, name, REAL_TEXTS).softmax(-1)
    for flags, tolerance in [(["--kv-dtype=f32"], TOLERANCE), ([], 0.01)]:
        with Server(name, *flags) as server:
            error = largest_error(scores_of(classify(server, REAL_TEXTS, method)), want)
        print(name, flags, error)
        assert error < tolerance


def test_all_mpnet_base():
    name = "sentence-transformers/all-mpnet-base-v2"
    texts = [*REAL_TEXTS, "a <mask> b [UNK] </s>"]
    want = SentenceTransformer(name, device="cpu").encode(texts, convert_to_tensor=True)
    with Server(name) as server:
        error = 1 - torch.cosine_similarity(embed(server, texts).double(), want.double()).min()
    print(name, error)
    assert error < 1e-5
