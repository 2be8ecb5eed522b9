"""The fields that steer thinking, special tokens and calls, over HTTP and gRPC."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.json_format import ParseDict

import checkpoints
from http_calls import call, ok, stream
from server import PATIENCE, Server, pb

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
TEMPLATE = (
    "{{ reasoning_effort }}{% for m in messages %}{{ m.role }}:"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant:<think>"
    "{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)
ASKED = [{"role": "user", "content": "When?"}]
START, END_OF_THINKING = 0, 4
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("tide", "time", "wind")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    checkpoints.random_model(max_position_embeddings=2048).save_pretrained(folder)
    specials = ["<s>", "<pad>", "</s>", "<think>", "</think>"]
    checkpoints.byte_tokenizer(checkpoints.VOCABULARY, specials).save(
        str(folder / "tokenizer.json")
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as server:
        yield server


def ids_of(server, text):
    return ok(server, "/tokenize", {"prompt": text})["tokens"]


def over_grpc(server, **fields):
    return server.stub.Generate(ParseDict(fields, pb.GenerateRequest()), timeout=PATIENCE)


def prompt_of(server, **fields):
    tokens = ok(server, "/tokenize", {"messages": ASKED} | fields)["tokens"]
    body = {"messages": ASKED, "max_tokens": 1, "return_token_ids": True} | fields
    assert ok(server, CHAT, body)["prompt_token_ids"] == tokens
    return ok(server, "/detokenize", {"tokens": tokens})["prompt"]


def test_the_effort_reaches_the_template_and_none_ends_thinking(server):
    assert prompt_of(server, reasoning_effort="low") == "lowuser:When?</s>assistant:<think>"
    assert prompt_of(server, reasoning_effort="none").endswith("<think></think>")
    request = pb.TokenizeRequest(chat={"messages": ASKED, "reasoning_effort": "low"})
    assert server.stub.Tokenize(request).token_ids[:3] == ids_of(server, "low")


def test_a_requests_effort_overrides_the_servers_default(folder):
    defaults = '{"enable_thinking": false, "reasoning_effort": "low"}'
    with Server(folder, "--default-chat-template-kwargs", defaults) as server:
        assert prompt_of(server) == "lowuser:When?</s>assistant:<think></think>"
        assert prompt_of(server, reasoning_effort="high") == "highuser:When?</s>assistant:<think>"
        [choice] = ok(server, CHAT, {"messages": ASKED, "max_tokens": 4, "seed": 1})["choices"]
        assert choice["message"]["content"] and "reasoning" not in choice["message"]


def letters_only(server):
    """With these the model would think for ever."""
    return {id: 100 for id in ids_of(server, "ab")}


@pytest.mark.parametrize("constraint", [{}, {"guided_regex": "[ab]{20}"}], ids=str)
@pytest.mark.parametrize("budget", [0, 5])
def test_thinking_ends_at_its_budget(server, budget, constraint):
    body = {"messages": ASKED, "max_tokens": 12, "seed": 1, "logit_bias": letters_only(server)}
    body |= {"thinking_token_budget": budget, "return_token_ids": True} | constraint
    reply = ok(server, CHAT, body)
    [choice] = reply["choices"]
    message = choice["message"]
    assert choice["token_ids"].index(END_OF_THINKING) == budget
    assert message.get("reasoning") == message.get("reasoning_content")
    assert (len(message.get("reasoning", "")), len(message["content"])) == (budget, 11 - budget)
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": budget + 1}

    *chunks, last, _ = stream(server, CHAT, body | {"stream_options": {"include_usage": True}})
    for name in ("reasoning", "reasoning_content", "content"):
        pieces = [chunk["choices"][0]["delta"].get(name, "") for chunk in chunks]
        assert "".join(pieces) == message.get(name, "")
    assert last["usage"]["completion_tokens_details"] == {"reasoning_tokens": budget + 1}


def test_the_budget_over_grpc_without_a_limit_and_in_a_crowd(server):
    sampling = {"seed": 1, "logit_bias": {str(id): 100 for id in letters_only(server)}}

    def answer(budget):
        stopping = {"max_tokens": 12, "max_thinking_tokens": budget}
        chat = {"messages": ASKED}
        return over_grpc(server, chat=chat, sampling=sampling, stopping=stopping, n=2)

    alone = [answer(budget) for budget in range(10)]
    assert [reply.usage.reasoning_tokens for reply in alone] == list(range(2, 22, 2))
    with ThreadPoolExecutor(10) as pool:
        assert [r.choices for r in pool.map(answer, range(10))] == [r.choices for r in alone]
    body = {"messages": ASKED, "max_tokens": 12, "thinking_token_budget": -1} | sampling
    assert len(ok(server, CHAT, body)["choices"][0]["message"]["reasoning"]) == 12


def test_special_tokens_stay_in_the_text_if_asked(server):
    common = {"max_tokens": 2, "allowed_token_ids": [START]}
    chat = {"messages": ASKED, "reasoning_effort": "none"}
    for skip, text in [(True, ""), (False, "<s><s>")]:
        fields = common | {"skip_special_tokens": skip}
        assert ok(server, CHAT, chat | fields)["choices"][0]["message"]["content"] == text
        [choice] = ok(server, TEXT, {"prompt": "a", "logprobs": 0} | fields)["choices"]
        assert (choice["text"], choice["logprobs"]["text_offset"]) == (text, [0, len(text) // 2])
        reply = over_grpc(
            server,
            prompt="a",
            sampling={"allowed_token_ids": [START]},
            stopping={"max_tokens": 2},
            output={"skip_special_tokens": skip},
        )
        assert reply.choices[0].text == text


def allowed(*names, mode="required"):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


def test_allowed_tools_narrow_the_calls_and_not_the_prompt(server):
    body = {"messages": ASKED, "tools": TOOLS, "reasoning_effort": "none", "seed": 2, "n": 24}
    body |= {"temperature": 20, "max_tokens": 200, "return_token_ids": True}

    def called(reply):
        messages = [choice["message"] for choice in reply["choices"]]
        return {made["function"]["name"] for m in messages for made in m.get("tool_calls", [])}

    free = ok(server, CHAT, body | {"tool_choice": "required"})
    narrow = ok(server, CHAT, body | {"tool_choice": allowed("time", "wind")})
    assert (called(free), called(narrow)) == ({"tide", "time", "wind"}, {"time", "wind"})
    assert narrow["prompt_token_ids"] == free["prompt_token_ids"]
    reply = over_grpc(
        server,
        chat={
            "messages": ASKED,
            "tools": [t["function"] for t in TOOLS],
            "reasoning_effort": "none",
        },
        tool_choice={"mode": "MODE_REQUIRED", "allowed": ["time", "wind"]},
        sampling={"seed": 2, "temperature": 20},
        stopping={"max_tokens": 200},
    )
    assert reply.choices[0].token_ids == narrow["choices"][0]["token_ids"]
    for choice in (allowed("rain"), allowed(), allowed("time", mode="any")):
        status, reply = call(server, CHAT, body | {"tool_choice": choice})
        assert status == 400 and reply["error"]["param"].startswith("tool_choice")
