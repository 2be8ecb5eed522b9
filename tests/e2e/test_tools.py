"""Tools in each format, on a random model that only a constraint can make call one."""

import json
import re
from pathlib import Path

import grpc
import jsonschema
import pytest
from transformers import PreTrainedTokenizerFast

import checkpoints
from http_calls import call, ok, stream
from server import PATIENCE, Server, pb

CHAT = "/v1/chat/completions"
TEMPLATES = {p.stem: p.read_text() for p in Path(__file__).parent.glob("tool_templates/*")}
NATIVE = ["hermes", "llama", "mistral"]
SPECIALS = ["<|turn|>", "<|python_tag|>", "</s>", "[TOOL_CALLS]", "<tool_call>", "</tool_call>"]
TIDE = {
    "type": "object",
    "properties": {"port": {"type": "string", "maxLength": 6}, "day": {"enum": [1, 2.5, "é"]}},
    "required": ["port", "day"],
}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "Höhe.", "parameters": TIDE}},
    {"type": "function", "function": {"name": "time"}},
]
QUESTION = [{"role": "user", "content": "When is high water?"}]


def named(name):
    return {"type": "function", "function": {"name": name}}


def history(call_id="abcde1234", arguments='{"port": "Kōbe", "day": 1}'):
    made = {"id": call_id, "type": "function", "function": {"name": "tide", "arguments": arguments}}
    return [
        *QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call_id, "content": "At noon."},
    ]


@pytest.fixture(scope="module")
def tokenizer():
    inner = checkpoints.byte_tokenizer(checkpoints.VOCABULARY, SPECIALS)
    return PreTrainedTokenizerFast(tokenizer_object=inner)


@pytest.fixture(scope="module")
def server(tokenizer, tmp_path_factory):
    """A model for each template, and others whose templates treat tools in other ways."""
    templates = TEMPLATES | {
        "named": {"default": TEMPLATES["none"], "tool_use": TEMPLATES["hermes"]},
        "fussy": TEMPLATES["hermes"].replace(
            "tool | tojson",
            "tool.function.description + tool.function.parameters.type + tool | tojson",
        ),
        "dropping": TEMPLATES["hermes"].replace("tools or []", "(tools or [])[:1]"),
    }
    model, models = checkpoints.random_model(max_position_embeddings=4096), []
    for name, template in templates.items():
        folder = tmp_path_factory.mktemp(name)
        model.save_pretrained(folder)
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folder)
        models.append(f"{name}={folder}")
    with Server(*models) as server:
        yield server


def prompt_of(server, model, messages, tools=TOOLS):
    ids = ok(server, "/tokenize", {"model": model, "messages": messages, "tools": tools})["tokens"]
    return ok(server, "/detokenize", {"model": model, "tokens": ids})["prompt"]


def joined(chunks):
    """The calls of each choice, as a client puts them together."""
    calls = {}
    for choice in (choice for chunk in chunks[:-1] for choice in chunk["choices"]):
        assert choice["delta"]["content"] is None
        own = calls.setdefault(choice["index"], [])
        for piece in choice["delta"].get("tool_calls", []):
            if piece.pop("index") == len(own):
                own.append(piece)
            else:
                assert list(piece) == ["function"]
                own[-1]["function"]["arguments"] += piece["function"]["arguments"]
    return [calls[index] for index in sorted(calls)]


@pytest.mark.parametrize("model", [*NATIVE, "named"])
def test_the_prompt_is_that_of_transformers(server, tokenizer, model):
    template = TEMPLATES.get(model, TEMPLATES["hermes"])
    as_objects = history(arguments={"port": "Kōbe", "day": 1})
    for ours, theirs in [(QUESTION, QUESTION), (history(), as_objects), (as_objects, as_objects)]:
        expected = tokenizer.apply_chat_template(
            theirs, tools=TOOLS, chat_template=template, tokenize=False, add_generation_prompt=True
        )
        assert prompt_of(server, model, ours) == expected


def test_mistral_gets_ids_that_it_takes_and_that_still_match(server):
    prompt = prompt_of(server, "mistral", history("call_from_elsewhere"))
    assert re.search(r'"id": "([a-zA-Z0-9]{9})".*result of \1: At noon', prompt)


def test_a_template_with_no_tools_is_told_of_them_in_its_messages(server):
    more = [*history(), history()[-1], {"role": "user", "content": "And then?"}]
    _, question, called, results, _ = prompt_of(server, "none", more).split("<|turn|>")
    listed = question.split("<tools>\n")[1].split("\n</tools>")[0].splitlines()
    assert [json.loads(line) for line in listed] == [tool["function"] for tool in TOOLS]
    assert question.endswith(QUESTION[0]["content"])
    assert called == (
        '<tool_call>\n{"name": "tide", "arguments": {"port": "Kōbe", "day": 1}}\n</tool_call>'
    )
    assert results == "<tool_response>\nAt noon.\n</tool_response>\n" * 2 + "And then?"


def test_calls_reach_a_default_template_that_does_not_write_them(server):
    assert prompt_of(server, "named", history(), []) == prompt_of(server, "none", history(), [])
    assert "Kōbe" in prompt_of(server, "named", history(), [])


def test_a_template_gets_an_empty_description_and_what_it_cannot_do_without(server):
    blank = [{"type": "function", "function": {"name": "f", "description": ""}}]
    assert prompt_of(server, "hermes", QUESTION, blank).startswith(json.dumps(blank[0]))
    assert '"time", "description": "", "parameters"' in prompt_of(server, "fussy", QUESTION)


@pytest.mark.parametrize("tools", [[], TOOLS])
def test_a_developer_is_the_system_to_a_template_that_knows_none(server, tools):
    def prompt(role):
        return prompt_of(
            server, "hermes", [{"role": role, "content": "Be brief."}, *QUESTION], tools
        )

    assert prompt("developer") == prompt("system")


def test_a_tool_with_no_properties_gets_no_arguments_unless_it_asks_for_any(server):
    def arguments(**more):
        body = tool(parameters={"type": "object", "properties": {}} | more)
        body |= {
            "messages": QUESTION,
            "tool_choice": named("f"),
            "seed": 1,
            "n": 16,
            "max_tokens": 80,
        }
        calls = [c["message"]["tool_calls"][0] for c in ok(server, CHAT, body)["choices"]]
        return {"".join(one["function"]["arguments"].split()) for one in calls}

    assert arguments() == arguments(required=[], title="F") == {"{}"}
    assert arguments(additionalProperties=True) - {"{}"}


def test_a_tool_that_the_template_leaves_out_is_an_error(server):
    status, reply = call(server, CHAT, {"model": "dropping", "messages": QUESTION, "tools": TOOLS})
    assert (status, reply["error"]["param"]) == (400, "tools[1].function")
    assert "left out" in reply["error"]["message"]


@pytest.mark.parametrize("model", TEMPLATES)
def test_a_required_call_fits_its_tool_streamed_or_not_and_can_be_answered(server, model):
    body = {"model": model, "messages": QUESTION, "tools": TOOLS, "tool_choice": "required"}
    body |= {"seed": 5, "n": 24, "max_tokens": 2000}
    by_default = [len(c["message"]["tool_calls"]) for c in ok(server, CHAT, body)["choices"]]
    assert (max(by_default) == 1) == (model in ("llama", "none"))
    body["parallel_tool_calls"] = True
    choices = ok(server, CHAT, body)["choices"]
    assert {(c["finish_reason"], c["message"]["content"]) for c in choices} == {
        ("tool_calls", None)
    }
    calls = [choice["message"]["tool_calls"] for choice in choices]
    assert joined(stream(server, CHAT, body)) == calls
    assert (max(map(len, calls)) == 1) == (model == "llama")
    every = [one for own in calls for one in own]
    assert len({one["id"] for one in every}) == len(every)
    assert {one["function"]["name"] for one in every} == {"tide", "time"}
    for function in (one["function"] for one in every):
        schema = TIDE if function["name"] == "tide" else {"const": {}}
        jsonschema.validate(json.loads(function["arguments"]), schema)

    results = [{"role": "tool", "tool_call_id": one["id"], "content": "Noon."} for one in calls[0]]
    messages = [*QUESTION, choices[0]["message"], *results]
    assert prompt_of(server, model, messages).count("Noon.") == len(results)

    for fields in ({"parallel_tool_calls": False}, {"tool_choice": named("tide")}):
        made = [c["message"]["tool_calls"] for c in ok(server, CHAT, body | fields)["choices"]]
        assert set(map(len, made)) == {1}
    assert {own[0]["function"]["name"] for own in made} == {"tide"}


@pytest.mark.parametrize("model", TEMPLATES)
def test_with_a_format_too_a_reply_is_either_calls_or_in_the_format(server, tokenizer, model):
    schema = {
        "properties": {"name": {"enum": ["tide", "Al"]}},
        "required": ["name"],
        "type": "object",
    }
    tools = [{"function": tool["function"] | {"strict": True}} for tool in TOOLS]
    body = {"model": model, "messages": QUESTION, "tools": tools, "seed": 1, "n": 64}
    body["logit_bias"] = {tokenizer.convert_tokens_to_ids("<tool_call>"): 2}
    body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    choices = ok(server, CHAT, body)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop", "tool_calls"}
    for choice in choices:
        if choice["finish_reason"] == "stop":
            jsonschema.validate(json.loads(choice["message"]["content"]), schema)
        else:
            assert choice["message"]["content"] is None


@pytest.mark.parametrize("model", TEMPLATES)
def test_grpc_gives_the_calls_of_http(server, model):
    body = {"model": model, "messages": history(), "tools": TOOLS, "tool_choice": "required"}
    expected = ok(server, CHAT, body | {"seed": 2})["choices"][0]["message"]["tool_calls"]
    messages = history()
    messages[1]["tool_calls"] = [{"id": "abcde1234"} | messages[1]["tool_calls"][0]["function"]]
    tide = TOOLS[0]["function"] | {"parameters": json.dumps(TIDE)}
    asked = pb.GenerateRequest(
        model=model,
        chat={"messages": messages, "tools": [tide, {"name": "time"}]},
        tool_choice={"mode": "MODE_REQUIRED"},
        sampling={"seed": 2},
    )
    choice = server.stub.Generate(asked, timeout=PATIENCE).choices[0]
    assert choice.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    assert [(c.id, c.name, c.arguments) for c in choice.tool_calls] == [
        (c["id"], *c["function"].values()) for c in expected
    ]
    deltas = server.stub.GenerateStream(asked, timeout=PATIENCE)
    pieces = [piece for delta in deltas for piece in delta.choices[0].tool_calls]
    for whole in choice.tool_calls:
        for field in ("id", "name", "arguments"):
            parts = [getattr(piece, field) for piece in pieces if piece.index == whole.index]
            assert "".join(parts) == getattr(whole, field)


def tool(**function):
    return {"tools": [{"type": "function", "function": {"name": "f"} | function}]}


BEHIND = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(?<=a)b"}}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"type": "function"}]}, "tools[0].function is required"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type is not supported"),
        ({"tools": TOOLS * 2}, "tools[2].function.name is that of an earlier tool"),
        ({"tools": TOOLS * 257}, "the limit is 512"),
        (tool(name='a"b'), "tools[0].function.name must have"),
        (tool(parameters={"type": "string"}), "must be the schema of an object"),
        (tool(parameters=BEHIND, strict=True), "pattern"),
        (tool() | {"tool_choice": named("g")}, 'tool_choice names no tool: "g"'),
        (tool() | {"tool_choice": "any"}, "tool_choice must be"),
        (tool() | {"chat_template_kwargs": {"tools": []}}, 'cannot replace "tools"'),
        (tool() | {"tool_choice": "required", "ignore_eos": True}, "ignore_eos cannot be set"),
        ({"tool_choice": "required"}, "there are no tools"),
    ],
)
def test_a_bad_tool_is_refused_with_its_cause(server, fields, cause):
    status, reply = call(server, CHAT, {"messages": QUESTION} | fields)
    assert status == 400 and cause in reply["error"]["message"], reply
    assert reply["error"]["param"]


def test_a_schema_that_nothing_enforces_may_say_anything(server):
    ok(server, CHAT, {"messages": QUESTION, "max_tokens": 1} | tool(parameters=BEHIND))


def test_grpc_refuses_what_only_it_can_say(server):
    chat = {"messages": QUESTION, "tools": [{"name": "f"}]}
    for fields, cause in [
        (
            {"chat": chat | {"tools": [{"name": "f", "parameters": "{"}]}},
            "chat.tools[0].parameters",
        ),
        ({"chat": chat, "tool_choice": {"mode": 7}}, "tool_choice.mode"),
        ({"chat": chat, "tool_choice": {"mode": "MODE_NONE", "name": "f"}}, "forbids calls"),
    ]:
        with pytest.raises(grpc.RpcError, match=re.escape(cause)) as error:
            server.stub.Generate(pb.GenerateRequest(**fields), timeout=PATIENCE)
        assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
