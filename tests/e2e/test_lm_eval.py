"""lm-evaluation-harness gives the same results through the server as with its own back end."""

import datasets
import lm_eval
import pytest
from lm_eval.tasks import TaskManager
from transformers import AutoTokenizer

from server import Server

QUESTIONS = [
    ("Which of these lives in the sea?", ["a sardine", "a camel", "an oak tree"]),
    ("The capital of France is", ["Paris", "the city of Kōbe", "🦊"]),
    ("What is 12 plus 30?", ["42", "1230", "none of them,\nI think"]),
]


def task(name, **config):
    rows = [{"question": question, "options": options} for question, options in QUESTIONS]
    data = datasets.DatasetDict(test=datasets.Dataset.from_list(rows))
    shared = {"custom_dataset": lambda **_: data, "test_split": "test"}
    return {"task": name, "doc_to_text": "{{question}}", "doc_to_target": 0} | shared | config


def answers(model, **arguments):
    """For each task, what was asked of the model and what it answered."""
    generation = {"until": ["."], "max_gen_toks": 4, "do_sample": False}
    tasks = [
        task("choose", output_type="multiple_choice", doc_to_choice="options"),
        task("read", output_type="loglikelihood_rolling", doc_to_target="{{question}}"),
        task("write", doc_to_target="{{options[0]}}", generation_kwargs=generation),
    ]
    manager = TaskManager(include_defaults=False)
    results = lm_eval.simple_evaluate(
        model, arguments, tasks, task_manager=manager, bootstrap_iters=0
    )
    return {
        name: [pair for s in samples for pair in zip(s["arguments"], s["resps"], strict=True)]
        for name, samples in results["samples"].items()
    }


@pytest.fixture(scope="module")
def expected(smollm):
    return answers("hf", pretrained=smollm, dtype="float32", device="cpu", batch_size=9)


@pytest.fixture(scope="module")
def server(smollm):
    with Server(smollm, "--kv-dtype", "f32") as server:
        yield server


@pytest.mark.parametrize(("backend", "batch"), [("huggingface", 4), ("remote", 1)])
def test_local_completions_equals_hf(smollm, server, expected, backend, batch, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"{server.url}/v1/completions"
    arguments = {"base_url": url, "tokenizer_backend": backend, "batch_size": batch}
    ours = answers("local-completions", pretrained=smollm, **arguments)
    tokenizer = AutoTokenizer.from_pretrained(smollm)

    def near(logprob, text):
        return pytest.approx(logprob, abs=1e-3 * len(tokenizer.encode(text)))

    assert [answer for _, [answer] in ours["choose"]] == [
        (near(logprob, option), greedy) for (_, option), [(logprob, greedy)] in expected["choose"]
    ]
    assert {greedy for _, [(_, greedy)] in ours["choose"]} == {False, True}
    assert [answer for _, [answer] in ours["read"]] == [
        near(logprob, text) for (text,), [logprob] in expected["read"]
    ]
    assert [text for _, text in ours["write"]] == [text for _, text in expected["write"]]
