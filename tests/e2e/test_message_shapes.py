"""Messages as clients hand them back, and the settings that say how requests are read."""

import json

import grpc
import pytest

import checkpoints
from http_calls import call, ok
from server import FREE_PORTS, Server, pb, run

TEMPLATE = (
    "{{ mood }}{% for m in messages %}<{{ m.role }}>{{ m.name }}[{{ m.reasoning_content }}]"
    "{{ m.content }}{% for key in ('id', 'index', 'metadata') if key in m %}!{% endfor %}"
    "{% endfor %}"
)
ASKED = {"role": "user", "content": "When?"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = checkpoints.save(checkpoints.random_model(), tmp_path_factory.mktemp("model"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as server:
        yield server


def rendered(server, messages, **fields):
    tokens = ok(server, "/tokenize", {"messages": messages} | fields)["tokens"]
    return ok(server, "/detokenize", {"tokens": tokens})["prompt"]


def after(server, **members):
    return rendered(server, [ASKED, {"role": "assistant"} | members, ASKED])


def text(words, **members):
    return {"type": "text", "text": words} | members


@pytest.mark.parametrize(
    "notes",
    [
        {"id": 17, "index": 0},
        {"annotations": [{"type": "url_citation", "url_citation": {"start_index": 0}}]},
        {"metadata": {"trace": [1, {"a": None}]}},
        {"created_at": 1.5e9, "hidden": True, "usage": {"total_tokens": 3}, "tags": ["a"]},
        {"provider_specific_fields": {"refusal": None}, "audio": None, "prefix": False},
    ],
    ids=str,
)
def test_a_clients_notes_change_no_prompt(server, notes):
    plain = after(server, content="Six.")
    assert after(server, content="Six.", **notes) == plain
    assert after(server, content=[text("Six.", **notes)]) == plain
    assert rendered(server, [ASKED | notes]) == rendered(server, [ASKED])
    made = {"id": "c", "function": {"name": "tide", "arguments": "{}"}}
    assert after(server, tool_calls=[notes | made]) == after(server, tool_calls=[made])


@pytest.mark.parametrize(
    "members",
    [
        {"content": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, text("Six.")]},
        {"content": [text("Six."), {"type": "thinking", "thinking": [text("Hm.")]}]},
        {"content": [{"type": "reasoning", "text": "Hm."}, text("Six.")]},
        {"content": [{"type": "reasoning", "summary": [text("Hm.")]}, text("Six.")]},
        {"content": [{"type": "thinking", "thinking": "Hm."}, text("Six.")], "reasoning": "Hm."},
        {"content": [{"type": "redacted_thinking", "data": "x"}, text("Six.")], "reasoning": "Hm."},
        {"content": "Six.", "reasoning": "Hm.", "reasoning_content": "Hm."},
        {"content": "Six.", "thinking_blocks": [{"type": "thinking", "thinking": "Hm."}]},
        {"content": "Six.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
    ],
    ids=str,
)
def test_past_thinking_is_the_same_in_any_shape(server, members):
    prompt = after(server, content="Six.", reasoning_content="Hm.")
    assert "[Hm.]Six." in prompt
    assert after(server, **members) == prompt


def test_no_thinking_is_lost_where_there_are_several(server):
    parts = [{"type": "thinking", "thinking": words} for words in "bc"]
    assert "[a\nb\nc]<" in after(server, content=parts, reasoning_content="a")


def test_a_refusal_is_what_the_assistant_said(server):
    part = {"type": "refusal", "refusal": "No."}
    for members in [{"refusal": "No."}, {"content": [part]}, {"content": [part], "refusal": "No."}]:
        assert after(server, **members) == after(server, content="No.")


@pytest.mark.parametrize(
    ("members", "param", "words"),
    [
        ({"audio": {"id": "a"}}, "audio", "is not supported"),
        ({"function_call": {"name": "f"}}, "function_call", "is not supported"),
        ({"prefix": True}, "prefix", "continue_final_message"),
        ({"name": 7}, "name", "must be a string"),
        ({"reasoning_content": ["a"]}, "reasoning_content", "must be a string"),
        ({"content": [{"type": "thinking", "thinking": 1}]}, "content[0].thinking", "a string"),
        ({"content": [{"type": "refusal"}]}, "content[0].refusal", "is required"),
        ({"role": "user", "content": [{"type": "thinking"}]}, "content[0]", "only an assistant"),
    ],
    ids=str,
)
def test_what_the_model_would_miss_is_refused(server, members, param, words):
    message = {"role": "assistant", "content": "a"} | members
    status, reply = call(server, "/tokenize", {"messages": [message]})
    assert (status, reply["error"]["param"]) == (400, f"messages[0].{param}")
    assert words in reply["error"]["message"]


def fingerprint(server):
    return ok(server, "/tokenizer_info")["system_fingerprint"]


def test_default_template_arguments_give_way_to_a_requests_own(server, folder, tmp_path):
    defaults = {"mood": "calm", "other": [1]}
    config = tmp_path / "config.json"
    config.write_text(
        json.dumps({"default-chat-template-kwargs": dict(reversed(defaults.items()))})
    )
    with (
        Server(folder, "--default-chat-template-kwargs", json.dumps(defaults)) as by_flag,
        Server(folder, "--config", config) as by_file,
    ):
        assert fingerprint(by_flag) == fingerprint(by_file) != fingerprint(server)
        for own, mood in [(None, "calm"), ({"x": 1}, "calm"), ({"mood": "glad"}, "glad")]:
            want = rendered(server, [ASKED], chat_template_kwargs={"mood": mood})
            assert rendered(by_flag, [ASKED], chat_template_kwargs=own) == want
            body = {"messages": [ASKED], "max_tokens": 1, "chat_template_kwargs": own}
            assert ok(by_file, "/v1/chat/completions", body)["usage"]["prompt_tokens"] == len(want)


@pytest.mark.parametrize(
    ("value", "words"),
    [("[1]", "must be a JSON object"), ("{", "JSON object"), ('{"messages": 1}', "cannot replace")],
)
def test_bad_default_arguments_stop_start_up(folder, value, words):
    done = run("serve", folder, *FREE_PORTS, "--default-chat-template-kwargs", value)
    assert done.returncode == 1
    assert "default-chat-template-kwargs" in done.stderr and words in done.stderr


def test_auto_truncate_cuts_unless_the_request_says_otherwise(tmp_path):
    models = [
        f"{name}={checkpoints.save_encoder(model, tmp_path / name)}"
        for name, model in [
            ("e", checkpoints.random_encoder()),
            ("r", checkpoints.random_reranker()),
        ]
    ]
    long = "tide " * 200
    requests = [
        ("/v1/embeddings", {"input": ["a", long]}, "data"),
        ("/v1/rerank", {"query": "q", "documents": ["a", long]}, "results"),
        ("/classify", {"model": "r", "input": long}, "data"),
    ]
    with Server(*models) as strict, Server(*models, "--auto-truncate") as cutting:
        assert fingerprint(strict) != fingerprint(cutting)
        for path, body, member in requests:
            assert call(strict, path, body)[0] == 400
            want = ok(strict, path, body | {"truncate": True})[member]
            assert ok(cutting, path, body)[member] == want
            assert call(cutting, path, body | {"truncate": False})[0] == 400
        inputs = [{"text": long}]
        want = strict.stub.Embed(pb.EmbedRequest(inputs=inputs, truncate=True)).embeddings
        assert cutting.stub.Embed(pb.EmbedRequest(inputs=inputs)).embeddings == want
        with pytest.raises(grpc.RpcError, match="too long"):
            cutting.stub.Embed(pb.EmbedRequest(inputs=inputs, truncate=False))
