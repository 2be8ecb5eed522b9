"""The official client, unchanged, on real models, and the examples of docs/http.md."""

import json
import re
import subprocess

import numpy as np
import openai
import pytest
import torch
from transformers import AutoTokenizer

from checkpoints import load_reference
from http_calls import call, ok
from paths import ROOT
from server import PATIENCE, Server

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MESSAGES = [{"role": "user", "content": "Name three rivers."}]
TEXTS = ["Sardines swim in schools.", "Kōbe is a port.", "A kettle boils. " * 20]
MANUAL = (ROOT / "docs/http.md").read_text()

# The client warns of each use of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def servers(smollm):
    with (
        Server(smollm, "--served-model-name", CHAT, "--kv-dtype", "f32") as chat,
        Server(EMBEDDER) as embedder,
        Server(RERANKER) as reranker,
        Server(CLASSIFIER) as classifier,
    ):
        yield {CHAT: chat, EMBEDDER: embedder, RERANKER: reranker, CLASSIFIER: classifier}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0, timeout=PATIENCE)


@pytest.fixture
def client(servers):
    with client_of(servers[CHAT]) as client:
        yield client


@pytest.fixture(scope="module")
def reference(smollm):
    return load_reference(smollm), AutoTokenizer.from_pretrained(smollm)


def logprobs_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def valid(reply):
    """The client builds its objects with no checks. This holds one to OpenAI's schema."""
    return type(reply).model_validate(reply.to_dict())


def test_chat_gives_what_transformers_gives(client, reference):
    model, tokenizer = reference
    asked = {"model": CHAT, "messages": MESSAGES, "temperature": 0, "max_completion_tokens": 12}
    reply = valid(client.chat.completions.create(**asked, logprobs=True, top_logprobs=3))
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0].tolist()
    [choice] = reply.choices
    assert choice.message.content == tokenizer.decode(ids[len(prompt) :], skip_special_tokens=True)
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (len(prompt), len(ids))
    rows = logprobs_of(model, ids)[len(prompt) - 1 : -1]
    for entry, row in zip(choice.logprobs.content, rows, strict=True):
        best = row.topk(3)
        assert [t.token for t in entry.top_logprobs] == [tokenizer.decode(i) for i in best.indices]
        assert [t.logprob for t in entry.top_logprobs] == pytest.approx(best.values, abs=1e-3)
        assert (entry.logprob, bytes(entry.bytes)) == (
            entry.top_logprobs[0].logprob,
            entry.token.encode(),
        )

    # An application sends the message that it got back, nulls and all.
    history = [*MESSAGES, choice.message.model_dump(), {"role": "user", "content": "Thanks."}]
    again = client.chat.completions.create(**asked | {"messages": history, "max_tokens": 1})
    assert again.usage.prompt_tokens_details.cached_tokens >= len(prompt) // 16 * 16 > 0


def test_a_streamed_chat_adds_up_to_the_whole_one(client):
    asked = {"model": CHAT, "messages": MESSAGES, "seed": 7, "n": 2, "max_tokens": 8}
    whole = client.chat.completions.create(**asked, logprobs=True)
    options = {"include_usage": True}
    with client.chat.completions.stream(**asked, logprobs=True, stream_options=options) as events:
        chunks = [valid(event.chunk) for event in events if event.type == "chunk"]
        joined = events.current_completion_snapshot
    assert [c.usage is not None for c in chunks] == [not c.choices for c in chunks]
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens == len(chunks) - 1
    for ours, theirs in zip(whole.choices, joined.choices, strict=True):
        assert ours.message.content == theirs.message.content
        assert ours.finish_reason == theirs.finish_reason
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks[:-1] if c.choices[0].index == choice.index]
        assert [t for part in parts for t in part.logprobs.content] == choice.logprobs.content


def test_completions_with_echo_give_the_logprobs_of_transformers(client, reference):
    model, tokenizer = reference
    asked = {"model": CHAT, "prompt": "The three largest oceans are", "temperature": 0}
    asked |= {"max_tokens": 5, "logprobs": 2}
    [choice] = client.completions.create(**asked, echo=True).choices
    ids = tokenizer.encode(choice.text)
    expected = logprobs_of(model, ids)[range(len(ids) - 1), ids[1:]]
    logprobs = choice.logprobs
    assert logprobs.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
    for token, offset in zip(logprobs.tokens, logprobs.text_offset, strict=True):
        assert choice.text.startswith(token, offset)
    plain = valid(client.completions.create(**asked)).choices[0]
    streamed = "".join(c.choices[0].text for c in client.completions.create(**asked, stream=True))
    assert asked["prompt"] + streamed == asked["prompt"] + plain.text == choice.text


def test_models_and_errors(client):
    [model] = client.models.list()
    assert valid(model) == valid(client.models.retrieve(CHAT))
    with pytest.raises(openai.NotFoundError) as caught:
        client.completions.create(model="gpt-4", prompt="a", extra_headers={"x-request-id": "r1"})
    assert (caught.value.code, caught.value.request_id) == ("model_not_found", "r1")
    with pytest.raises(openai.BadRequestError, match="prompt is too long") as caught:
        long = [{"role": "user", "content": "a " * 9000}]
        client.chat.completions.create(model=CHAT, messages=long, stream=True)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


def test_embeddings_are_those_of_sentence_transformers(servers):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(EMBEDDER, device="cpu")
    with client_of(servers[EMBEDDER]) as client:

        def embed(texts, **fields):
            reply = valid(client.embeddings.create(model=EMBEDDER, input=texts, **fields))
            assert [entry.index for entry in reply.data] == list(range(len(reply.data)))
            return np.array([entry.embedding for entry in reply.data], np.float32)

        vectors = embed(TEXTS)  # The client asks for base64.
        assert (vectors * reference.encode(TEXTS)).sum(1).min() > 0.99999
        assert (embed(TEXTS, encoding_format="float") == vectors).all()
        assert (embed(TEXTS[1]) == vectors[1]).all()
        assert (embed(reference.tokenizer(TEXTS)["input_ids"]) == vectors).all()
        assert embed(TEXTS, dimensions=8).shape == (3, 8)
        assert np.linalg.norm(embed(TEXTS[0], extra_body={"normalize": False})) > 2

        long = TEXTS[2] * 5
        with pytest.raises(openai.BadRequestError, match="256"):
            embed(long)
        for cut in [{"truncate": True}, *({"truncate_prompt_tokens": n} for n in (-1, 256))]:
            assert embed(long, extra_body=cut)[0] @ reference.encode(long) > 0.99999
        with pytest.raises(openai.BadRequestError) as caught:
            client.completions.create(model=EMBEDDER, prompt="a")
        assert caught.value.code == "unsupported_by_model"


def test_rerank_gives_the_scores_of_the_cross_encoder(servers):
    from sentence_transformers import CrossEncoder

    query, server = "Where do ships dock?", servers[RERANKER]
    expected = CrossEncoder(RERANKER, device="cpu").rank(query, TEXTS)
    results = ok(server, "/v1/rerank", {"query": query, "documents": TEXTS})["results"]
    for ours, theirs in zip(results, expected, strict=True):
        assert ours["index"] == theirs["corpus_id"]
        assert ours["document"] == {"text": TEXTS[ours["index"]]}
        assert ours["relevance_score"] == pytest.approx(theirs["score"], abs=1e-3)
    body = {"query": query, "documents": [{"text": text} for text in TEXTS]}
    [best] = ok(server, "/v1/rerank", body | {"top_n": 1, "return_documents": False})["results"]
    assert best == {key: results[0][key] for key in ["index", "relevance_score"]}
    assert call(servers[EMBEDDER], "/v1/rerank", body)[0] == 400


def examples(language, servers):
    """Each is pointed at the server of the model that it names."""
    for code in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL):
        [server] = [server for model, server in servers.items() if model in code]
        yield code.replace("http://127.0.0.1:8000", server.url)


def test_the_curl_examples_run(servers):
    chat, ranking, classes = (
        json.loads(subprocess.check_output(["sh", "-c", code], timeout=PATIENCE))
        for code in examples("sh", servers)
    )
    assert "Paris" in chat["choices"][0]["message"]["content"]
    assert [result["index"] for result in ranking["results"]] == [1]
    assert [entry["label"] for entry in classes["data"]] == ["POSITIVE", "NEGATIVE"]


def test_the_python_examples_run(servers, capsys):
    for code in examples("python", servers):
        exec(code, {})
    output = capsys.readouterr().out
    assert "Paris" in output and output.endswith("2 384\n")
