"""Anthropic's Messages API, with its own client and by hand."""

import re

import anthropic
import pydantic
import pytest

import scripted_agent
from dialect_calls import MESSAGES, PORT, QUESTION, steady, streamed_message
from http_calls import call, named_events, ok
from scripted_agent import ANSWER, THOUGHT
from server import Server

CONTEXT = 2048  # The random model's.
TIDE = {"name": "tide", "input_schema": PORT}
ASKED = [{"role": "user", "content": QUESTION}]
AGENT = {"model": "agent", "messages": ASKED, "max_tokens": 100, "tools": [TIDE]}
SEEDED = {"model": "random", "messages": ASKED, "seed": 5, "max_tokens": 24}


class Tide(pydantic.BaseModel):
    port: str
    hour: int


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("messages")
    scripted_agent.save_agent(folder / "agent")
    scripted_agent.save_agent(
        folder / "sloppy", scripted_agent.call_of("tide", '{"port"', ": Oban}")
    )
    scripted_agent.save_random(folder / "random")
    scripted_agent.save(folder / "plain", ["At", " six", " or", " seven."])
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(*(f"{path.name}={path}" for path in sorted(folder.iterdir()))) as server:
        yield server


def client_of(server, **key):
    return anthropic.Anthropic(
        base_url=server.url, max_retries=0, _strict_response_validation=True, **key
    )


@pytest.fixture
def client(server):
    with client_of(server, api_key="unused") as client:
        yield client


def both_ways(server, body):
    whole = ok(server, MESSAGES, body | {"seed": 1})
    assert steady(streamed_message(server, body | {"seed": 1})) == steady(whole)
    return whole


def answer_to(server, **fields):
    return steady(ok(server, MESSAGES, SEEDED | fields))


def text(words, **more):
    return {"type": "text", "text": words, **more}


def result_of(made, **fields):
    result = {"type": "tool_result", "tool_use_id": made["id"], "content": "At six."} | fields
    return {"role": "user", "content": [result]}


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_finishes_a_tool_loop_with_a_typed_answer(client, stream):
    def ask(messages):
        fields = AGENT | {"messages": messages, "output_format": Tide}
        if not stream:
            return client.messages.parse(**fields)
        with client.messages.stream(**fields) as events:
            return events.get_final_message()

    first = ask(ASKED)
    thought, made = first.content
    assert (thought.thinking, made.name, made.input) == (THOUGHT, "tide", {"port": "Oban"})
    assert (first.stop_reason, first.usage.output_tokens_details.thinking_tokens) == ("tool_use", 4)
    turns = [*ASKED, {"role": "assistant", "content": first.content}, result_of(made.to_dict())]
    second = ask(turns)
    assert (second.stop_reason, second.parsed_output) == ("end_turn", Tide(port="Oban", hour=6))
    count = client.messages.count_tokens(model="agent", messages=turns, tools=[TIDE])
    assert second.usage.cache_read_input_tokens > 0
    assert second.usage.input_tokens + second.usage.cache_read_input_tokens == count.input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_own_runner_finishes_a_tool_loop(client, stream):
    ports = []

    @anthropic.beta_tool
    def tide(port: str) -> str:
        """Gives the time of high water."""
        ports.append(port)
        return "At six."

    runner = client.beta.messages.tool_runner(
        **AGENT | {"tools": [tide]}, stream=stream, max_iterations=3
    )
    assert (runner.until_done().content[0].text, ports) == (ANSWER, ["Oban"])


@pytest.mark.parametrize(
    "fields", [{"model": "sloppy"}, {"max_tokens": 8}, {"stop_sequences": ['"}']}]
)
def test_arguments_that_are_no_json_are_empty_in_a_stream_too(client, fields):
    with client.messages.stream(**AGENT | fields) as events:
        streamed = events.get_final_message()
    whole = client.messages.create(**AGENT | fields)
    assert streamed.content[-1].input == whole.content[-1].input == {}


def test_an_eager_tool_gets_its_input_as_it_is_written(server):
    tools = [TIDE | {"eager_input_streaming": True}]
    found = named_events(server, MESSAGES, AGENT | {"model": "sloppy", "tools": tools})
    pieces = [event.get("delta", {}).get("partial_json") for event in found]
    assert list(filter(None, pieces)) == ['{"port"', ": Oban}"]


def test_the_key_is_in_either_field(folder):
    key = "the-key-0123456789"
    with Server(f"agent={folder / 'agent'}", env={"SARDINE_API_KEY": key}) as server:
        for field in "api_key", "auth_token":
            assert client_of(server, **{field: key}).messages.create(**AGENT).content
            with pytest.raises(anthropic.AuthenticationError) as refused:
                client_of(server, **{field: "another"}).messages.create(**AGENT)
            assert refused.value.body["error"]["type"] == "authentication_error"


def test_each_stop_has_its_reason(server):
    def stop_of(body):
        reply = both_ways(server, body)
        return reply["stop_reason"], reply["stop_sequence"]

    plain = SEEDED | {"model": "plain"}
    assert stop_of(plain) == ("end_turn", None)
    assert stop_of(plain | {"stop_sequences": ["never", "x o"]}) == ("stop_sequence", "x o")
    assert stop_of(AGENT) == ("tool_use", None)
    for limit in range(1, 10):
        assert stop_of(AGENT | {"max_tokens": limit}) == ("max_tokens", None)
    full = SEEDED | {"messages": [{"role": "user", "content": "a" * 2024}], "max_tokens": 32_000}
    assert stop_of(full) == ("model_context_window_exceeded", None)


@pytest.mark.parametrize("length", [CONTEXT, 3 * CONTEXT, 100 * CONTEXT])
@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_is_worded_for_claude_code(server, length, stream):
    body = {"model": "random", "messages": [{"role": "user", "content": "a" * length}]}
    status, reply = call(server, MESSAGES, body | {"max_tokens": 32_000, "stream": stream})
    assert (status, reply["type"], reply["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    said = re.fullmatch(
        r"prompt is too long: (\d+) tokens > (\d+) maximum", reply["error"]["message"]
    )
    count = ok(server, f"{MESSAGES}/count_tokens", body)["input_tokens"]
    assert int(said[2]) == CONTEXT - 1 < int(said[1]) <= count
    assert int(said[1]) == count or length > 4 * CONTEXT


def test_thinking_is_switched_limited_and_omitted(server):
    def blocks(**thinking):
        return both_ways(server, AGENT | {"thinking": thinking})["content"]

    assert [block["type"] for block in blocks(type="disabled")] == ["tool_use"]
    assert blocks(type="enabled", budget_tokens=2)[0]["thinking"] in ("Look it", "Look it up.")
    assert blocks(type="enabled", budget_tokens=1)[0].get("thinking") != THOUGHT
    shown, omitted = blocks(type="adaptive"), blocks(type="adaptive", display="omitted")
    assert (shown[0]["thinking"], omitted[0]["thinking"]) == (THOUGHT, "")

    def after(content):
        turns = [*ASKED, {"role": "assistant", "content": content}, result_of(shown[1])]
        return answer_to(server, messages=turns)

    assert after(shown) == after(omitted) != after(shown[1:])


def test_a_last_assistant_message_is_continued(server):
    turns = [*ASKED, {"role": "assistant", "content": "At"}]
    reply = both_ways(server, SEEDED | {"model": "plain", "messages": turns})
    assert reply["content"] == [text(" six or seven.")]
    assert answer_to(server, messages=[*ASKED, {"role": "assistant", "content": ""}]) == answer_to(
        server
    )


def test_a_format_has_two_names(server):
    wanted = {"type": "json_schema", "schema": {"enum": ["ebb", "flood"]}}
    plain = {"thinking": {"type": "disabled"}}
    reply = answer_to(server, output_format=wanted, **plain)
    assert reply == answer_to(server, output_config={"format": wanted}, **plain)
    assert reply["content"][0]["text"] in ('"ebb"', '"flood"')


def test_a_failed_tool_says_so(server):
    made = {"type": "tool_use", "id": "call_1", "name": "tide", "input": {}}

    def after(**fields):
        turns = [*ASKED, {"role": "assistant", "content": [made]}, result_of(made, **fields)]
        return answer_to(server, messages=turns)

    assert after(is_error=True) == after(content=[text("Error: At six.")]) != after(is_error=False)


def test_a_deferred_tool_is_shown_once_it_is_referred_to(server):
    deferred = [TIDE | {"defer_loading": True}]
    assert answer_to(server, tools=deferred) == answer_to(server)
    made = {"type": "tool_use", "id": "call_1", "name": "search", "input": {}}
    found = result_of(made, content=[{"type": "tool_reference", "tool_name": "tide"}])
    added = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "tide"}}
    for turns in (
        [*ASKED, {"role": "assistant", "content": [made]}, found],
        [*ASKED, {"role": "system", "content": [added]}],
    ):
        loaded = answer_to(server, messages=turns, tools=deferred)
        assert loaded == answer_to(server, messages=turns, tools=[TIDE])


def test_what_claude_code_sends_is_taken_and_its_hash_is_dropped(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    body = AGENT | {
        "messages": [
            {"role": "user", "content": [text("<system-reminder/>"), text(QUESTION)]},
            {
                "role": "system",
                "content": [text("# Environment", **cached)],
                "output_config": {"effort": "medium"},
            },
        ],
        "metadata": {"user_id": "{}"},
        "max_tokens": 128_000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "seed": 1,
    }
    system = [text("x-anthropic-billing-header: cc_version=2.1;"), text("Be brief.", **cached)]
    reply = ok(server, f"{MESSAGES}?beta=true", body | {"system": system})
    assert reply["content"][-1]["input"] == {"port": "Oban"}
    assert steady(reply) == steady(streamed_message(server, body | {"system": "Be brief."}))


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (user(IMAGE), r"messages\[0\].content\[0\].source is an image, and the model"),
        (user({"type": "document"}), r'content\[0\] is not supported: .* not "document"'),
        (
            {"messages": [result_of({"id": "a"}, content=[IMAGE])]},
            r"content\[0\].content\[0\].source is an image",
        ),
        ({"system": [IMAGE]}, r'system\[0\] is not supported: .* not "image"'),
        (user({"type": "tool_result"}), "tool_use_id is required"),
        ({"messages": []}, "messages must be an array with at least one"),
        ({"messages": [{"role": "tool", "content": ""}]}, r"messages\[0\].role must be"),
        ({"max_tokens": None}, "max_tokens is required"),
        ({"max_tokens": 0}, "max_tokens must be from 1"),
        ({"stop_sequences": ["a" * 2000]}, r"stop_sequences\[0\] has 2000 bytes"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "web_search_20250305"),
        ({"tools": [TIDE | {"input_schema": []}]}, r"tools\[0\].input_schema must be"),
        ({"tools": [TIDE], "tool_choice": {"type": "tool", "name": "t"}}, "tool_choice names no"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens must be"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_20260112"),
        ({"container": "c"}, "container is not supported"),
    ],
)
def test_a_refusal_names_the_field(server, fields, words):
    status, reply = call(server, MESSAGES, SEEDED | fields)
    assert (status, reply["type"], reply["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert re.search(words, reply["error"]["message"])


def test_errors_before_the_translator_have_its_shape_too(server):
    for body, status, kind in [
        (SEEDED | {"model": "other"}, 404, "not_found_error"),
        (b"{", 400, "invalid_request_error"),
        (None, 405, "invalid_request_error"),
    ]:
        got, reply = call(server, MESSAGES, body)
        assert (got, reply["type"], reply["error"]["type"]) == (status, "error", kind)
