"""Every part of a chat reaches the prompt, or the request is refused with its name."""

import json
import random
import re
from pathlib import Path

import grpc
import pytest
from transformers import PreTrainedTokenizerFast

import checkpoints
from http_calls import call, ok
from server import PATIENCE, Server, pb, run
from template_cases import say

CHAT = "/v1/chat/completions"
WITH_TOOLS = {p.stem: p.read_text() for p in Path(__file__).parent.glob("tool_templates/*")}
TURN = "<{{ m.role }}>{{ m.content }}"
TAKES_TURNS = """{% for m in messages if m.role != 'tool' and not m.tool_calls %}
{%- if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Out of turn.') }}{% endif %}
{%- endfor %}"""


def each(condition, body=TURN):
    return "{% for m in messages if " + condition + " %}" + body + "{% endfor %}"


KNOWN = "m.role in ['system', 'user', 'assistant']"
TEMPLATES = WITH_TOOLS | {
    "three_roles": "{% if messages[0].role != 'system' %}<system>You help a developer.{% endif %}"
    + each(KNOWN),
    "any_role": "{# Not for a developer. #}" + each("true"),
    "own_developer": each(f"{KNOWN} or m.role == 'developer'"),
    "first_developer": each(f"{KNOWN} or m is sameas messages[0] and m.role == 'developer'"),
    "first_system": each("m.role in ['user', 'assistant'] or m is sameas messages[0]"),
    "no_system": each("m.role in ['user', 'assistant']"),
    "knows_tools": "{% for m in messages %}{% for call in m.tool_calls or [] %}"
    "{% if tools and call.function.name not in tools | map(attribute='function.name') %}"
    "{{ raise_exception('No such tool.') }}{% endif %}{% endfor %}{% endfor %}"
    + WITH_TOOLS["hermes"].replace("in messages", "in messages if turn.role != 'critic'"),
    "last_only": "{{ messages[-1].content }}",
    "cutting": each("true", "{{ m.content[:40] }}"),
    "wants_parts": each("true", "{% for part in m.content %}{{ part.text }}{% endfor %}"),
    "shouting": each("true", "{{ m.content | trim | upper | tojson(ensure_ascii=true) }}"),
    "forgetful": each(
        "true", "{{ m.content.split('</think>')[-1].split('<think>')[0].replace('/quick', '') }};"
    ),
    "first_call": WITH_TOOLS["hermes"].replace(
        "in turn.tool_calls", "in (turn.tool_calls or [])[:1]"
    ),
    "old_calls_gone": WITH_TOOLS["hermes"].replace(
        "in turn.tool_calls", "in (turn.tool_calls if loop.revindex < 4 else [])"
    ),
    "tools_at_first": WITH_TOOLS["hermes"].replace(
        "tools or []", "tools or [] if messages[3] is undefined"
    ),
    "strict_turns": TAKES_TURNS + WITH_TOOLS["mistral"],
    "documents": "{{ documents | tojson }}" + each("true"),
}
TOOLS = [{"type": "function", "function": {"name": "tide"}}]
HELLO = say("user", "Hello.")


def calling(text, *ports):
    functions = [{"name": "tide", "arguments": json.dumps({"port": port})} for port in ports]
    calls = [{"id": "abcde1234", "type": "function", "function": one} for one in functions]
    return say("assistant", text, tool_calls=calls)


def result(text):
    return say("tool", text, tool_call_id="abcde1234")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    model = checkpoints.random_model(max_position_embeddings=2048, num_hidden_layers=1)
    inner = checkpoints.byte_tokenizer(checkpoints.VOCABULARY)
    tokenizer, folders = PreTrainedTokenizerFast(tokenizer_object=inner), {}
    broken = {"default": TEMPLATES["any_role"], "tool_use": "{% fi %}"}
    for name, template in (TEMPLATES | {"broken_for_tools": broken}).items():
        folders[name] = tmp_path_factory.mktemp(name)
        model.save_pretrained(folders[name])
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folders[name])
    return folders


@pytest.fixture(scope="module")
def server(folders):
    models = [f"{name}={folder}" for name, folder in folders.items()]
    with Server(*models, "--kv-cache-tokens", 2048) as server:
        yield server


def outcome(server, model, messages, **fields):
    """The prompt, or the error."""
    status, reply = call(server, "/tokenize", {"model": model, "messages": messages} | fields)
    if status != 200:
        assert status == 400, reply
        return reply["error"]
    return ok(server, "/detokenize", {"model": model, "tokens": reply["tokens"]})["prompt"]


NORWEGIAN = say("developer", "Answer in Norwegian.")
BRIEF = say("system", "Be brief.")
CARRIED = [
    ("three_roles", [NORWEGIAN, HELLO], "<system>Answer in Norwegian.<user>Hello."),
    ("any_role", [NORWEGIAN, HELLO], "<system>Answer in Norwegian.<user>Hello."),
    ("own_developer", [NORWEGIAN, HELLO], "<developer>Answer in Norwegian.<user>Hello."),
    ("first_developer", [HELLO, NORWEGIAN], "<user>Hello.<system>Answer in Norwegian."),
    ("first_system", [BRIEF, NORWEGIAN], "<system>Be brief.\n\nAnswer in Norwegian."),
    ("any_role", [BRIEF, BRIEF], "<system>Be brief.<system>Be brief."),
    ("no_system", [BRIEF, HELLO], "<user>Be brief.\n\nHello."),
    ("no_system", [BRIEF, NORWEGIAN, HELLO], "<user>Be brief.\n\nAnswer in Norwegian.\n\nHello."),
    ("no_system", [HELLO, BRIEF], "<user>Hello.\n\nBe brief."),
    ("first_system", [BRIEF, HELLO, BRIEF], "<system>Be brief.<user>Hello.\n\nBe brief."),
    ("no_system", [say("system", " \n"), HELLO], "<user>Hello."),
    ("no_system", [result("Noon.")], "<user><tool_response>\nNoon.\n</tool_response>"),
    ("any_role", [result("Noon.")], "<tool>Noon."),
    ("any_role", [{"role": "assistant", "content": None, "refusal": "No."}], "<assistant>No."),
    ("any_role", [say("assistant", "", refusal="No.")], "<assistant>No."),
    ("any_role", [say("assistant", "Hm. ", refusal="No.")], "<assistant>Hm. No."),
    ("shouting", [say("user", " é\n")], '"\\u00c9"'),
    ("forgetful", [say("assistant", "<think>Hm.</think>"), say("assistant", "<think>H")], ";;"),
    ("forgetful", [say("system", "/quick"), HELLO], ";Hello.;"),
    ("cutting", [HELLO], "Hello."),
]


@pytest.mark.parametrize(("model", "messages", "prompt"), CARRIED)
def test_a_message_is_carried(server, model, messages, prompt):
    assert outcome(server, model, messages) == prompt


@pytest.mark.parametrize("model", ["llama", "mistral", "strict_turns"])
def test_text_beside_a_call_gets_a_turn_of_its_own(server, model):
    ending = [result("Noon."), say("assistant", "At noon."), HELLO]
    apart = [say("assistant", "Let me look."), *[say("user", "")] * (model == "strict_turns")]
    together = outcome(
        server, model, [HELLO, calling("Let me look.", "Oban"), *ending], tools=TOOLS
    )
    assert "Let me look." in together
    assert together == outcome(
        server, model, [HELLO, *apart, calling("", "Oban"), *ending], tools=TOOLS
    )


def test_each_call_gets_a_turn_where_only_the_first_is_written(server):
    together = outcome(server, "first_call", [HELLO, calling("", "Oban", "Wick")])
    assert together.count("<tool_call>") == 2 and "Wick" in together


CALLED = [HELLO, calling("", "Oban"), result("Noon.")]
REFUSED = [
    ("three_roles", [HELLO, say("critic", "Wrong.")], {}, "messages[1].content"),
    ("three_roles", [HELLO, say("User", "Hello.")], {}, "messages[1].content"),
    ("three_roles", [HELLO, say("function", "Noon.", name="tide")], {}, "messages[1].content"),
    ("no_system", [NORWEGIAN], {}, "messages[0].content"),
    ("no_system", [say("system", ""), HELLO], {"tools": TOOLS}, "tools[0].function"),
    ("last_only", [HELLO, HELLO], {}, "messages[0].content"),
    ("last_only", [HELLO, HELLO], {"continue_final_message": True}, "messages[0].content"),
    ("cutting", [say("user", "a" * 41)], {}, "messages[0].content"),
    ("cutting", [say("assistant", "a" * 41)], {}, "messages[0].content"),
    ("cutting", [say("assistant", "See [1]. " * 5)], {}, "messages[0].content"),
    ("knows_tools", [*CALLED, say("critic", "No.")], {"tools": TOOLS}, "messages[3].content"),
    ("forgetful", [say("user", "What does </think> mean?")], {}, "messages[0].content"),
    ("wants_parts", [HELLO], {}, "messages[0].content"),
    ("old_calls_gone", [*CALLED, HELLO, HELLO], {}, "messages[1].tool_calls[0]"),
    ("tools_at_first", [*CALLED, HELLO], {"tools": TOOLS}, "tools[0].function"),
    ("any_role", [HELLO], {"chat_template_kwargs": {"tools": TOOLS}}, "chat_template_kwargs"),
    ("any_role", [HELLO], {"chat_template_kwargs": {"documents": ["a"]}}, "chat_template_kwargs"),
]


@pytest.mark.parametrize(("model", "messages", "fields", "part"), REFUSED)
def test_a_part_that_is_left_out_is_named(server, model, messages, fields, part):
    status, reply = call(server, CHAT, {"model": model, "messages": messages} | fields)
    assert status == 400, reply
    assert reply["error"]["param"] == part and " out" in reply["error"]["message"]
    assert outcome(server, model, messages, **fields) == reply["error"]


def test_documents_that_are_rendered_pass(server):
    arguments = {"documents": ["a"]}
    assert (
        outcome(server, "documents", [HELLO], chat_template_kwargs=arguments) == '["a"]<user>Hello.'
    )


def test_a_template_that_checks_the_names_of_calls_gets_them_as_they_are(server):
    assert "Noon." in outcome(server, "knows_tools", CALLED, tools=TOOLS)


def test_a_broken_template_for_tools_is_not_passed_over(server):
    assert outcome(server, "broken_for_tools", [HELLO]) == "<user>Hello."
    error = outcome(server, "broken_for_tools", [HELLO], tools=TOOLS)
    assert "template for tools cannot be used: line 1" in error["message"]


@pytest.mark.parametrize("role", ["user", "system", "developer", "tool", "assistant"])
def test_a_message_needs_its_content(server, role):
    for message in [{"role": role}, {"role": role, "contnet": "Hello."}]:
        status, reply = call(server, CHAT, {"model": "any_role", "messages": [message]})
        assert (status, reply["error"]["message"]) == (400, "messages[0].content is required")


def test_a_call_or_thinking_needs_no_content(server):
    called = {key: value for key, value in calling("", "Oban").items() if key != "content"}
    assert "Oban" in outcome(server, "hermes", [HELLO, called])
    thought = {"role": "assistant", "reasoning_content": "Hm."}
    assert outcome(server, "any_role", [thought]) == "<assistant>"


def test_grpc_loses_nothing_either(server):
    def ids(*messages):
        request = pb.TokenizeRequest(model="three_roles", chat={"messages": messages})
        return server.stub.Tokenize(request, timeout=PATIENCE)

    assert ids(NORWEGIAN, say("user", "")) == ids(NORWEGIAN | {"role": "system"}, say("user", ""))
    for message, words in [
        ({"role": "user"}, "is required"),
        (say("critic", "No."), "is left out"),
    ]:
        with pytest.raises(grpc.RpcError) as error:
            ids(HELLO, message)
        assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert f"messages[1].content {words}" in error.value.details()


def test_a_batch_loses_nothing_either(folders, tmp_path):
    chats = {"whole": [HELLO], "lost": [say("critic", "No.")], "typo": [{"role": "user"}]}
    lines = [
        {
            "custom_id": name,
            "method": "POST",
            "url": CHAT,
            "body": {"messages": chat, "max_tokens": 1},
        }
        for name, chat in chats.items()
    ]
    asked, answered = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    asked.write_text("".join(json.dumps(line) + "\n" for line in lines))
    run("batch", folders["three_roles"], asked, answered)
    replies = map(json.loads, answered.read_text().splitlines())
    statuses = {reply["custom_id"]: reply["response"]["status_code"] for reply in replies}
    assert statuses == {"whole": 200, "lost": 400, "typo": 400}


def random_message(rng, index):
    role = rng.choice(["system", "developer", "user", "user", "assistant", "call", "tool", "x"])
    text = f"word{index}."
    if role == "call":
        return calling(text, f"word{100 + index}.")
    return result(text) if role == "tool" else say(role, text)


@pytest.mark.parametrize("model", sorted(TEMPLATES.keys() - {"wants_parts"}))
def test_random_chats_are_whole_or_refused(server, model):
    rng, answered = random.Random(model), 0
    for _ in range(40):
        messages = [random_message(rng, i) for i in range(rng.randint(1, 5))]
        prompt = outcome(server, model, messages, tools=rng.choice([[], TOOLS]))
        if isinstance(prompt, str):
            answered += 1
            sent = re.findall(r"word\d+\.", json.dumps(messages))
            assert [word for word in sent if word not in prompt.lower()] == [], messages
    assert answered > 0
