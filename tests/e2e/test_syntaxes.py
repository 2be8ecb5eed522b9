"""Calls and thinking in each template's own syntax. What transformers renders is read back."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

import checkpoints
from http_calls import ok
from scripted_api import CHAT, EOS, ScriptedApi
from server import Server
from syntaxes import SYNTAXES

QUESTION = [{"role": "user", "content": "When?"}]
TIDE = {
    "type": "object",
    "properties": {
        "port": {"type": "string", "maxLength": 12},
        "days": {"type": "integer", "minimum": 0, "maximum": 9},
        "high": {"type": "boolean"},
        "tags": {"type": "array", "items": {"enum": ["a", "1"]}, "maxItems": 2},
        "near": {"$ref": "#/$defs/place"},
    },
    "required": ["port"],
    "additionalProperties": False,
    "$defs": {"place": {"type": "object", "properties": {"km": {"enum": [1.5, 2]}}}},
}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "Höhe.", "parameters": TIDE}},
    {"type": "function", "function": {"name": "tide.now", "description": "Now."}},
]
STRICT = [{"function": tool["function"] | {"strict": True}} for tool in TOOLS]
FULL = {"port": "12", "days": 2, "high": True, "tags": ["a", "1"], "near": {"km": 1.5}}
CALLS = [("tide", FULL), ("tide.now", {}), ("tide", {"port": "Kōbe, <b>"})]


def turn(name, calls=(), content="", thought=""):
    message = {"role": "assistant", "content": content}
    if thought:
        message |= {"reasoning_content": thought, "thinking": thought}
    for index, (tool, arguments) in enumerate(calls):
        if name == "arguments_as_text":
            arguments = json.dumps(arguments)
        function = {"name": tool, "arguments": arguments}
        call = {"id": f"call{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return message


def rendered(api, messages, prompt):
    return api.tokenizer.apply_chat_template(
        messages, tools=TOOLS, tokenize=False, add_generation_prompt=prompt
    )


def reply_of(api, message):
    """What the model writes for that turn."""
    prompt, whole = rendered(api, QUESTION, True), rendered(api, [*QUESTION, message], False)
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt).split(EOS)[0]


@pytest.mark.parametrize("markers", ["special", "added", "text"])
@pytest.mark.parametrize("name", SYNTAXES)
def test_what_a_template_writes_is_read_back_and_fits_the_constraint(name, markers):
    calls = CALLS[:1] if name == "channels" else CALLS
    with ScriptedApi(SYNTAXES[name], markers) as api:
        results = [
            {"role": "tool", "tool_call_id": f"call{i}", "content": "Noon."}
            for i in range(len(calls))
        ]
        history = [*QUESTION, turn(name, calls, thought="Hmm."), *results]
        assert api.prompt(messages=history, tools=TOOLS) == rendered(api, history, True)

        script = reply_of(api, turn(name, calls, thought="Hmm, <so>."))
        expected = ("Hmm, <so>.", "", calls, "tool_calls")
        assert api.chat(script, tools=TOOLS) == expected
        # Under a constraint, nested values are JSON and the name comes first.
        if name not in ("nested_tags", "json_sorted"):
            assert api.chat(script, tools=STRICT) == expected
            assert api.chat(script, tools=TOOLS, tool_choice="required") == expected
        assert api.chat(script, tools=TOOLS, tool_choice="none", max_tokens=80)[2] == []

        thought = "" if name == "wrapped" else "Hmm."
        script = reply_of(api, turn(name, content='{"at": 6}', thought=thought))
        schema = {"type": "json_schema", "json_schema": {"schema": {"required": ["at"]}}}
        for fields in ({}, {"tools": TOOLS}, {"tools": TOOLS, "response_format": schema}):
            assert api.chat(script, **fields) == (thought, '{"at": 6}', [], "stop")


@pytest.mark.parametrize("name", [name for name in SYNTAXES if name != "arguments_as_text"])
def test_random_strings_come_back_as_they_went_in(name):
    draw = random.Random(name)
    pieces = [*"ab1 \n\"'\\{}[],:=<>é🐟", "None", "true", "</", "~"]
    with ScriptedApi(SYNTAXES[name]) as api:
        for _ in range(25):
            calls = [("tide", {"port": "".join(draw.choices(pieces, k=draw.randrange(8)))})]
            script = reply_of(api, turn(name, calls, thought="Hm."))
            assert api.chat(script, tools=TOOLS)[2] == calls, script


def test_the_headers_that_models_with_channels_really_write():
    with ScriptedApi(SYNTAXES["channels"] + "{# <|constrain|> #}") as api:
        start, call = "<|over|><|from|>assistant", [("tide", {"port": "Oban"})]
        for header in [
            "<|lane|>commentary to=functions.tide <|constrain|>json",
            "<|lane|>commentary to=functions.tide json",
            " to=functions.tide<|lane|>commentary <|constrain|>json",
        ]:
            script = f'<|lane|>analysis<|body|>Hm.{start}{header}<|body|>{{"port": "Oban"}}'
            for tools in (TOOLS, STRICT):
                assert api.chat(script, tools=tools) == ("Hm.", "", call, "tool_calls")
        script = (
            f"<|lane|>commentary<|body|>A moment.{start}<|lane|>analysis to=functions.tide code"
        )
        script += '<|body|>{"port": "Oban"}'
        assert api.chat(script, tools=TOOLS) == ("", "A moment.", call, "tool_calls")
        script = script.replace("analysis", "commentary").replace("code", "json")
        assert api.chat(script, tools=STRICT) == ("", "A moment.", call, "tool_calls")


def test_calls_that_lack_a_tag():
    first, second = "<fn=tide>\n<p=port>\na\n</p>\n", "<fn=tide>\n<p=port>\nb\n"
    with ScriptedApi(SYNTAXES["tags"]) as api:
        for script in [
            f"<do>\n{first}</fn>\n{second}</p>\n</fn>\n</do>",
            f"<do>\n{first}</do>\n<do>\n{second}</fn>\n</do>",
        ]:
            reply = api.chat("</think>" + script, tools=TOOLS)
            assert reply[1:3] == ("", [("tide", {"port": "a"}), ("tide", {"port": "b"})])


def test_a_template_that_writes_text_in_place_of_calls_gets_both():
    template = SYNTAXES["json"].replace(
        "in turn.tool_calls", "in turn.tool_calls if not turn.content"
    )
    with ScriptedApi(template) as api:
        prompt = api.prompt(messages=[*QUESTION, turn("", CALLS[:1], "Look.")], tools=TOOLS)
        apart = [*QUESTION, turn("", content="Look."), turn("", CALLS[:1])]
        assert prompt == rendered(api, apart, True)


def test_a_template_with_one_call_a_turn_gets_each_call_with_its_result():
    results = [{"role": "tool", "tool_call_id": f"call{i}", "content": f"R{i}"} for i in (1, 0)]
    apart = [turn("", CALLS[:1]), results[1], turn("", CALLS[1:2]), results[0]]
    with ScriptedApi(SYNTAXES["channels"]) as api:
        prompt = api.prompt(messages=[*QUESTION, turn("", CALLS[:2]), *results], tools=TOOLS)
        assert prompt == rendered(api, [*QUESTION, *apart], True)


@pytest.mark.parametrize(
    ("mention", "call"),
    [
        ("<|tool_list_start|>", '<|tool_call_start|>[tide(port="12")]<|tool_call_end|>'),
        ("<|tool_call|>", '<|tool_call|>[{"name": "tide", "arguments": {"port": "12"}}]'),
        (
            "<tool_call> <arg_key>",
            "<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>12</arg_value>\n</tool_call>",
        ),
    ],
)
def test_a_template_that_lists_tools_and_writes_no_calls(mention, call):
    template = (
        mention + "{{ tools }}{% for m in messages %}|{{ m.role }}:{{ m.content }}{% endfor %}"
    )
    calls = [("tide", {"port": "12"})]
    with ScriptedApi(template) as api:
        assert api.prompt(messages=QUESTION, tools=TOOLS) == rendered(api, QUESTION, True)
        assert api.chat(call, tools=TOOLS)[2] == calls
        history = [
            *QUESTION,
            turn("arguments_as_text", calls),
            {"role": "tool", "content": "Noon."},
        ]
        assert api.prompt(messages=history, tools=TOOLS).endswith(f"|assistant:{call}|tool:Noon.")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A random model for each syntax, which only a constraint can make call."""
    models = []
    for name, template in SYNTAXES.items():
        folder = tmp_path_factory.mktemp(name)
        with ScriptedApi(template) as api:
            api.tokenizer.save_pretrained(folder)
            model = checkpoints.random_model(
                max_position_embeddings=8192, vocab_size=len(api.tokenizer), eos_token_id=api.eos[0]
            )
        model.save_pretrained(folder)
        models.append(f"{name}={folder}")
    with Server(*models) as server:
        yield server


@pytest.mark.parametrize("name", SYNTAXES)
def test_forced_calls_fit_their_schema_and_are_the_same_in_a_crowd(server, name):
    def choices(seed):
        body = {"model": name, "messages": QUESTION, "tools": STRICT, "tool_choice": "required"}
        body |= {"seed": seed, "thinking_token_budget": 5, "temperature": 100, "logprobs": True}
        return ok(server, CHAT, body | {"parallel_tool_calls": seed % 2 == 0})["choices"]

    alone = [choices(seed) for seed in range(24)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(choices, range(24))) == alone
    names = set()
    for (choice,) in alone:
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        for function in (call["function"] for call in choice["message"]["tool_calls"]):
            schema = TIDE if function["name"] == "tide" else {"const": {}}
            jsonschema.validate(json.loads(function["arguments"]), schema)
            names.add(function["name"])
    assert names == {"tide", "tide.now"}
