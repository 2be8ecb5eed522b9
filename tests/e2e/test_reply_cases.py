"""What real models and clients do with thinking, stops and calls."""

import json

import pytest

from scripted_api import CHAT, ScriptedApi
from syntaxes import SYNTAXES, plain

HERMES = plain("<tool_call>\n{{ f | tojson }}\n</tool_call>")
QUESTION = [{"role": "user", "content": "When?"}]
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PORT}}
    for name in ("tide", "wind")
]
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Oban"}}\n</tool_call>'
OBAN = [("tide", {"port": "Oban"})]
SCHEMA = {"type": "json_schema", "json_schema": {"schema": PORT}}


@pytest.fixture(scope="module", params=["special", "added"])
def api(request):
    with ScriptedApi(HERMES, request.param) as api:
        yield api


def test_a_stop_string_counts_only_after_the_thinking(api):
    script = "<think>Q: when?</think>\n\nAt six. Q: why?"
    assert api.chat(script, stop=["Q:", "\n"]) == ("Q: when?", "At six. ", [], "stop")


def test_a_stop_string_that_is_a_token_stops_anywhere(api):
    assert api.chat("<think>Hm.</think>At six.", stop="</think>") == ("Hm.", "", [], "stop")
    for stop in ("<|turn|>", ".<|turn|>us"):
        text = "Calm." if stop == "<|turn|>" else "Calm"
        assert api.chat("Calm.<|turn|>user", stop=stop) == ("", text, [], "stop")
        body = {"prompt": "a", "stop": stop, "temperature": 0}
        (choice,) = api.ok("/v1/completions", body, "Calm.<|turn|>user")["choices"]
        assert (choice["text"], choice["finish_reason"]) == (text, "stop")


def test_special_tokens_stay_in_the_text_only_on_request():
    with ScriptedApi(HERMES) as api:
        script = "<think>Hm.</think>a<|turn|>b"
        assert api.chat(script, stop="<|turn|>c")[:2] == ("Hm.", "ab")
        assert api.chat(script, skip_special_tokens=False)[:2] == ("Hm.", "a<|turn|>b")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_ends_thinking_that_was_not_closed(api, choice):
    reply = api.chat("<think>Look it up." + CALL, tools=TOOLS, tool_choice=choice)
    assert reply == ("Look it up.", "", OBAN, "tool_calls")


@pytest.mark.parametrize("fields", [{}, {"response_format": SCHEMA}])
def test_only_the_token_ends_thinking(api, fields):
    script = ["<think>Cut at </th", 'ink> here.</think>{"port": "Oban"}']
    assert api.chat(script, **fields)[:2] == ("Cut at </think> here.", '{"port": "Oban"}')


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("[THINK]", "[/THINK]"),
        ("<|think|>", "<|/think|>"),
        ("<|think_start|>", "<|think_end|>"),
        ("<reasoning>", "</reasoning>"),
    ],
)
def test_thinking_tags_that_a_template_only_mentions(start, end):
    template = "{# " + start + end + " #}{% for m in messages %}{{ m.content }}{% endfor %}"
    with ScriptedApi(template) as api:
        assert api.chat(f"{start}Hmm.{end}At six.")[:2] == ("Hmm.", "At six.")


def test_thinking_that_nothing_opens():
    template = plain("", thought="{{ turn.reasoning_content }}\n[FINAL ANSWER]\n", opened="Steps:")
    with ScriptedApi(template, "text") as api:
        assert api.chat("Hmm.\n[FINAL ANSWER]\nAt six.")[:2] == ("Hmm.", "At six.")


@pytest.mark.parametrize("name", ["json", "channels"])
@pytest.mark.parametrize("markers", ["special", "text"])
def test_thinking_ends_at_its_budget_and_is_counted(name, markers):
    start = "<think>" if name == "json" else "<|lane|>analysis<|body|>"
    with ScriptedApi(SYNTAXES[name], markers) as api:
        opening = len(api.tokenizer.encode(start))
        body = {"messages": QUESTION, "temperature": 0, "max_tokens": 100}
        reply = api.ok(CHAT, body | {"thinking_token_budget": opening + 5}, start + "m" * 200)
        message = reply["choices"][0]["message"]
        assert message["reasoning_content"] == "mmmmm"
        end = "</think>" if name == "json" else "<|over|><|from|>assistant"
        thought = reply["usage"]["completion_tokens_details"]["reasoning_tokens"]
        assert 0 <= thought - (opening + 5 + len(api.tokenizer.encode(end))) <= 1
        assert set(message["content"]) == {"m"}


def test_reasoning_effort_reaches_the_template_and_its_switch():
    with ScriptedApi(
        "{{ reasoning_effort }}|{{ enable_thinking }}{{ messages[0].content }}"
    ) as api:
        assert api.prompt(messages=QUESTION, reasoning_effort="low") == "low|TrueWhen?"
        assert api.prompt(messages=QUESTION, reasoning_effort="none") == "none|FalseWhen?"
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        assert api.prompt(messages=QUESTION, reasoning_effort="low", **off) == "low|FalseWhen?"
    fussy = "{{ raise_exception('No.') if reasoning_effort == 'none' }}{{ thinking }}"
    with ScriptedApi(fussy + "{{ messages[0].content }}") as api:
        assert api.prompt(messages=QUESTION, reasoning_effort="none") == "FalseWhen?"
        assert api.prompt(messages=QUESTION, reasoning_effort="high") == "TrueWhen?"


def test_arguments_that_the_model_wrote_as_a_string(api):
    call = {"name": "tide", "arguments": json.dumps({"port": "Oban"})}
    assert api.chat(f"<tool_call>{json.dumps(call)}</tool_call>", tools=TOOLS)[2] == OBAN


def test_a_call_that_is_not_allowed_cannot_open(api):
    _, content, calls, _ = api.chat("So." + CALL, tools=TOOLS, tool_choice="none")
    assert (content[:3], calls) == ("So.", []) and "<tool_call>" not in content
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "wind"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    assert api.chat(CALL, tools=TOOLS, tool_choice=choice)[2] == [("wind", {"port": "Oban"})]


def test_past_calls_with_no_arguments_give_one_prompt():
    def prompt(arguments):
        call = {"id": "a", "function": {"name": "tide", "arguments": arguments}}
        past = {"role": "assistant", "content": "", "tool_calls": [call]}
        return api.prompt(messages=[*QUESTION, past], tools=TOOLS)

    with ScriptedApi(SYNTAXES["tags"]) as api:
        assert {prompt(arguments) for arguments in ("null", " null ", "", None)} == {prompt("{}")}


def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(api):
    schema = PORT | {"properties": {"port": {"type": "string", "pattern": "(?<=O)b"}}}
    tool = {"name": "tide", "parameters": schema}
    assert api.chat(CALL, tools=[{"function": tool}], tool_choice="required")[2] == OBAN
    body = {"messages": QUESTION, "tools": [{"function": tool | {"strict": True}}]}
    status, text = api.call(CHAT, body)
    assert status == 400 and "pattern" in text


def test_a_schema_goes_on_from_a_prefill(api):
    def body(prefill):
        messages = [*QUESTION, {"role": "assistant", "content": prefill}]
        return {"messages": messages, "continue_final_message": True, "response_format": SCHEMA}

    for prefill in ('{"port": "', '<think>Hm.</think>\n\n{"port": "'):
        assert api.chat('Oban"}', **body(prefill)) == ("", 'Oban"}', [], "stop")
    status, text = api.call(CHAT, body("Here it is:"))
    assert status == 400 and "prefill" in text


def test_the_chats_of_coding_agents_reach_a_template_that_insists_on_its_order():
    template = """
    {%- for m in messages %}
        {%- if not loop.first and m.role in ("system", loop.previtem.role) %}
            {{- raise_exception("Out of order.") }}
        {%- endif %}{{ m.role }}:{{ m.content }}|
    {%- endfor %}"""

    def prompt(*roles):
        return api.prompt(messages=[{"role": r, "content": str(i)} for i, r in enumerate(roles)])

    with ScriptedApi(template) as api:
        assert prompt("system", "user", "system") == "system:0|user:1\n\n2|"
        assert prompt("developer", "developer", "user", "user") == "system:0\n\n1|user:2\n\n3|"
        status, text = api.call("/tokenize", {"messages": [{"role": "a", "content": "b"}] * 2})
        assert status == 400 and "Out of order." in text
