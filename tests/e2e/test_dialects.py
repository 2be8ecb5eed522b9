"""One request gives the same tokens in every dialect, streamed as not, alone as in a crowd."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import scripted_agent
from dialect_calls import MESSAGES, RESPONSES, streamed_message, streamed_response
from http_calls import ok, response, sent
from server import Server

SCHEMA = {
    "type": "object",
    "properties": {"port": {"type": "string", "maxLength": 5}, "day": {"enum": [1, "é"]}},
    "required": ["port", "day"],
    "additionalProperties": False,
}
NAMES = ["tide", "wind"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = scripted_agent.save_random(tmp_path_factory.mktemp("dialects"))
    with Server(folder, "--max-batch-tokens", 64) as server:
        yield server


def random_case(seed):
    """A conversation, and what is asked of it, in no dialect."""
    rng = random.Random(seed)

    def words():
        return "".join(rng.choices('ab é"\\🐟<', k=rng.randint(1, 9))) + "."

    turns = []
    for turn in range(rng.randint(0, 2)):
        calls = [
            (f"call_{turn}{i}", rng.choice(NAMES), {"port": words(), "day": 1}, words())
            for i in range(rng.randint(0, 2))
        ]
        said = rng.choice([words(), ""]) if calls else words()
        turns.append((words(), rng.choice([words(), ""]), said, calls))
    return {
        "system": rng.choice([words(), None]),
        "turns": turns,
        "question": [words() for _ in range(rng.randint(1, 2))],
        "mode": ["free", "auto", "required", "named", "none", "typed"][seed % 6],
        "thinks": seed % 6 in (0, 1, 4) and rng.random() < 0.5,
        "sampling": {"seed": seed, "temperature": rng.choice([0.7, 1]), "top_k": 100, "top_p": 0.9},
    }


def as_chat(case):
    messages = [{"role": "system", "content": case["system"]}] if case["system"] else []
    for asked, thought, said, calls in case["turns"]:
        made = [
            {"id": id_, "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id_, name, arguments, _ in calls
        ]
        turn = {"content": said, "reasoning_content": thought or None, "tool_calls": made}
        messages += [{"role": "user", "content": asked}, {"role": "assistant", **turn}]
        messages += [{"role": "tool", "tool_call_id": c[0], "content": c[3]} for c in calls]
    parts = [{"type": "text", "text": text} for text in case["question"]]
    tools = {"tools": [{"function": {"name": name, "parameters": SCHEMA}} for name in NAMES]}
    return {
        "messages": [*messages, {"role": "user", "content": parts}],
        "max_tokens": 120,
        "reasoning_effort": None if case["thinks"] else "none",
    } | {
        "free": {},
        "auto": tools,
        "required": tools | {"tool_choice": "required", "parallel_tool_calls": False},
        "named": tools | {"tool_choice": {"function": {"name": "wind"}}},
        "none": tools | {"tool_choice": "none"},
        "typed": {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    }[case["mode"]]


def as_responses(case):
    items = []
    for asked, thought, said, calls in case["turns"]:
        items.append({"role": "user", "content": asked})
        items += [{"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]}]
        items += [{"role": "assistant", "content": [{"type": "output_text", "text": said}]}]
        items += [
            {"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(given)}
            for id_, name, given, _ in calls
        ]
        items += [{"type": "function_call_output", "call_id": c[0], "output": c[3]} for c in calls]
    parts = [{"type": "input_text", "text": text} for text in case["question"]]
    tools = {"tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]}
    return {
        "instructions": case["system"],
        "input": [*items, {"role": "user", "content": parts}],
        "max_output_tokens": 120,
        "reasoning": None if case["thinks"] else {"effort": "none"},
    } | {
        "free": {},
        "auto": tools,
        "required": tools | {"tool_choice": "required", "parallel_tool_calls": False},
        "named": tools | {"tool_choice": {"type": "function", "name": "wind"}},
        "none": tools | {"tool_choice": "none"},
        "typed": {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
    }[case["mode"]]


def as_messages(case):
    messages = []
    for asked, thought, said, calls in case["turns"]:
        blocks = [{"type": "thinking", "thinking": thought, "signature": "any"}]
        blocks += [{"type": "text", "text": said}]
        blocks += [{"type": "tool_use", "id": c[0], "name": c[1], "input": c[2]} for c in calls]
        results = [{"type": "tool_result", "tool_use_id": c[0], "content": c[3]} for c in calls]
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": blocks}]
        messages += [{"role": "user", "content": results}] if results else []
    parts = [{"type": "text", "text": text} for text in case["question"]]
    tools = {"tools": [{"name": name, "input_schema": SCHEMA} for name in NAMES]}
    return {
        "system": case["system"],
        "messages": [*messages, {"role": "user", "content": parts}],
        "max_tokens": 120,
        "thinking": None if case["thinks"] else {"type": "disabled"},
    } | {
        "free": {},
        "auto": tools,
        "required": tools | {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        "named": tools | {"tool_choice": {"type": "tool", "name": "wind"}},
        "none": tools | {"tool_choice": {"type": "none"}},
        "typed": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    }[case["mode"]]


def arguments_of(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


# Each gives the thinking, the text, the calls, and the counts of tokens in and out.
def by_chat(server, case):
    reply = ok(server, "/v1/chat/completions", as_chat(case) | case["sampling"])
    message, usage = reply["choices"][0]["message"], reply["usage"]
    calls = [
        (call["id"], call["function"]["name"], arguments_of(call["function"]["arguments"]))
        for call in message.get("tool_calls", [])
    ]
    said = message.get("reasoning_content", ""), message["content"] or ""
    return *said, calls, usage["prompt_tokens"], usage["completion_tokens"]


def by_responses(server, case, stream):
    body = as_responses(case) | case["sampling"]
    reply = streamed_response(server, body) if stream else ok(server, RESPONSES, body)
    items, usage = reply["output"], reply["usage"]
    said = [
        "".join(item["content"][0]["text"] for item in items if item["type"] == kind)
        for kind in ("reasoning", "message")
    ]
    calls = [(i["call_id"], i["name"], arguments_of(i["arguments"])) for i in items if "name" in i]
    return *said, calls, usage["input_tokens"], usage["output_tokens"]


def by_messages(server, case, stream):
    body = as_messages(case) | case["sampling"]
    reply = streamed_message(server, body) if stream else ok(server, MESSAGES, body)
    blocks, usage = reply["content"], reply["usage"]
    said = ["".join(block.get(key, "") for block in blocks) for key in ("thinking", "text")]
    calls = [(block["id"], block["name"], block["input"]) for block in blocks if "name" in block]
    prompt = usage["input_tokens"] + usage["cache_read_input_tokens"]
    return *said, calls, prompt, usage["output_tokens"]


def test_every_dialect_in_a_crowd_gives_what_a_chat_gives_alone(server):
    cases = [random_case(seed) for seed in range(24)]
    alone = [by_chat(server, case) for case in cases]
    assert len({str(answer[:3]) for answer in alone}) == len(cases)
    assert sum(bool(answer[2]) for answer in alone) >= 8
    ways = [(by, stream) for by in (by_responses, by_messages) for stream in (False, True)]
    with ThreadPoolExecutor(16) as pool:
        crowd = [[pool.submit(by, server, case, stream) for by, stream in ways] for case in cases]
    for case, want, answers in zip(cases, alone, crowd, strict=True):
        assert [answer.result() for answer in answers] == [want] * len(ways), case


@pytest.mark.parametrize(("path", "write"), [(RESPONSES, as_responses), (MESSAGES, as_messages)])
def test_a_reply_gives_the_seed_and_the_fingerprint_that_repeat_it(server, path, write):
    case = random_case(0)
    with sent(server, path, write(case)) as connection, response(connection) as reply:
        header, first = reply.headers["x-system-fingerprint"], json.load(reply)
    chat = ok(server, "/v1/chat/completions", as_chat(case) | {"seed": first["seed"]})
    assert header == first["system_fingerprint"] == chat["system_fingerprint"]
    blocks = first.get("content") or [item["content"][0] for item in first["output"]]
    said = "".join(block.get("text", block.get("thinking")) for block in blocks)
    message = chat["choices"][0]["message"]
    assert said == message.get("reasoning_content", "") + message["content"]
