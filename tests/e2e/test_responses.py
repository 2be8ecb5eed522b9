"""OpenAI's Responses API, with its own client and by hand."""

import json
import re

import openai
import pydantic
import pytest

import scripted_agent
from dialect_calls import PORT, QUESTION, RESPONSES, steady, streamed_response
from http_calls import call, named_events, ok
from scripted_agent import ANSWER, THOUGHT, call_of
from server import Server, run

TIDE = {"type": "function", "name": "tide", "parameters": PORT, "strict": False}
SEEDED = {"model": "random", "input": QUESTION, "seed": 5, "max_output_tokens": 24}
PATCH = {"type": "custom", "name": "patch", "description": "Edits a file."}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}


class Tide(pydantic.BaseModel):
    port: str
    hour: int


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("responses")
    scripted_agent.save_agent(folder / "agent")
    scripted_agent.save_random(folder / "random")
    calls = {
        "patcher": call_of("patch", '{"input": "+a\\n', '\\"é\\""}'),
        "grouped": call_of("sea.tide", '{"port": "Oban"}'),
        "seeker": call_of("tool_search", '{"query": "tides"}'),
    }
    for name, tokens in calls.items():
        scripted_agent.save(folder / name, tokens)
    scripted_agent.save(folder / "chatty", ["Well", ", so.", *calls["grouped"], "Done", " now."])
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(*(f"{path.name}={path}" for path in sorted(folder.iterdir()))) as server:
        yield server


def client_of(server, key="unused"):
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


def both_ways(server, body):
    whole = ok(server, RESPONSES, body | {"seed": 1})
    assert steady(streamed_response(server, body | {"seed": 1})) == steady(whole)
    return whole


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("history", ["items", "previous", "references"])
def test_the_client_finishes_a_tool_loop_with_a_typed_answer(client, stream, history):
    def ask(**fields):
        fields |= {"model": "agent", "tools": [TIDE], "text_format": Tide}
        if not stream:
            return client.responses.parse(**fields)
        with client.responses.stream(**fields) as events:
            return events.get_final_response()

    asked = [{"role": "user", "content": QUESTION}]
    first = ask(input=asked)
    thought, made = first.output
    assert (thought.content[0].text, made.name) == (THOUGHT, "tide")
    assert json.loads(made.arguments) == {"port": "Oban"}
    assert first.usage.output_tokens_details.reasoning_tokens == 4
    result = [{"type": "function_call_output", "call_id": made.call_id, "output": "At six."}]
    items = [*asked, *first.output, *result]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    second = ask(
        **{
            "items": {"input": items},
            "previous": {"input": result, "previous_response_id": first.id},
            "references": {"input": [*asked, *references, *result]},
        }[history]
    )
    assert (second.status, second.output_text) == ("completed", ANSWER)
    assert second.output_parsed == Tide(port="Oban", hour=6)
    count = client.responses.input_tokens.count(model="agent", input=items, tools=[TIDE])
    assert second.usage.input_tokens == count.input_tokens


def test_a_previous_response_brings_back_all_but_its_instructions(server):
    items, previous = [], None
    for turn in range(3):
        asked = {"role": "user", "content": f"Turn {turn}"}
        common = SEEDED | {"instructions": f"Rule {turn}"}
        chained = ok(
            server, RESPONSES, common | {"input": [asked], "previous_response_id": previous}
        )
        replayed = ok(server, RESPONSES, common | {"input": [*items, asked]})
        assert steady(chained) == steady(replayed) | {"previous_response_id": previous}
        items, previous = [*items, asked, *chained["output"]], chained["id"]


def test_an_item_may_be_referred_to_once(server):
    reference = {"id": ok(server, RESPONSES, SEEDED)["output"][0]["id"]}
    status, reply = call(server, RESPONSES, SEEDED | {"input": [reference, reference]})
    assert (status, reply["error"]["param"]) == (400, "input[1].id")


def test_a_response_is_stored_until_it_is_deleted(server, client):
    for made in ok(server, RESPONSES, SEEDED), streamed_response(server, SEEDED):
        assert ok(server, f"{RESPONSES}/{made['id']}") == made
        assert call(server, f"{RESPONSES}/{made['id']}?stream=true")[0] == 400
    made = client.responses.create(model="agent", input=QUESTION)
    assert client.responses.retrieve(made.id) == made
    client.responses.delete(made.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(made.id)
    unstored = ok(server, RESPONSES, SEEDED | {"store": False})
    status, reply = call(server, RESPONSES, SEEDED | {"previous_response_id": unstored["id"]})
    assert (status, reply["error"]["param"]) == (404, "previous_response_id")


def test_openais_other_routes_are_said_to_be_missing(server):
    made = ok(server, RESPONSES, SEEDED)["id"]
    for rest, body in (f"{made}/input_items", None), (f"{made}/cancel", {}), ("compact", {}):
        status, reply = call(server, f"{RESPONSES}/{rest}", body)
        assert (status, reply["error"]["code"]) == (404, "unknown_route")


def test_only_the_key_that_made_a_response_sees_it(folder, tmp_path):
    (tmp_path / "keys").write_text("first-key-0123456789\nsecond-key-0123456789\n")
    with Server(f"random={folder / 'random'}", "--api-key-file", tmp_path / "keys") as server:
        own, other = (
            client_of(server, f"{n}-key-0123456789").responses for n in ("first", "second")
        )
        ask = {"model": "random", "max_output_tokens": 8}
        made = own.create(input=QUESTION, **ask, extra_body={"seed": 5})
        for use in (
            lambda api: api.retrieve(made.id),
            lambda api: api.create(previous_response_id=made.id, input="And then?", **ask),
            lambda api: api.create(input=[{"id": made.output[0].id}], **ask),
            lambda api: api.input_tokens.count(previous_response_id=made.id, model="random"),
            lambda api: api.delete(made.id),
        ):
            with pytest.raises(openai.NotFoundError, match="stored for this key"):
                use(other)
            use(own)


def test_a_custom_tool_takes_free_text(server):
    lark = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"}
    body = {"model": "patcher", "input": QUESTION, "tools": [PATCH | {"format": lark}]}
    [made] = both_ways(server, body)["output"]
    assert (made["type"], made["name"], made["input"]) == ("custom_tool_call", "patch", '+a\n"é"')

    def reply_to(item, kind):
        result = {"type": kind, "call_id": made["call_id"], "output": "Done."}
        return steady(ok(server, RESPONSES, SEEDED | {"input": [item, result]}))

    plain = made | {"type": "function_call", "arguments": json.dumps({"input": made["input"]})}
    assert reply_to(made, "custom_tool_call_output") == reply_to(plain, "function_call_output")


def test_a_custom_tools_pattern_is_enforced(server):
    pattern = r"[ab]{2}-\d|x"
    tool = PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": pattern}}
    body = SEEDED | {"tools": [tool], "tool_choice": {"type": "custom", "name": "patch"}}
    for seed in range(4):
        reply = ok(
            server,
            RESPONSES,
            body | {"seed": seed, "max_output_tokens": 300, "reasoning": {"effort": "none"}},
        )
        assert re.fullmatch(pattern, reply["output"][-1]["input"])


def test_items_keep_the_order_in_which_they_were_written(server):
    group = {"type": "namespace", "name": "sea", "description": "Of the sea.", "tools": [TIDE]}
    before, made, after = both_ways(server, {"model": "chatty", "input": "a", "tools": [group]})[
        "output"
    ]
    assert [item["content"][0]["text"] for item in (before, after)] == ["Well, so.", "Done now."]
    assert (made["namespace"], made["name"]) == ("sea", "tide")


def test_a_clients_search_loads_the_tools_that_it_finds(server):
    body = {"model": "seeker", "input": [{"role": "user", "content": QUESTION}], "tools": [SEARCH]}
    [made] = both_ways(server, body)["output"]
    assert (made["type"], made["arguments"]) == ("tool_search_call", {"query": "tides"})
    group = {"type": "namespace", "name": "sea", "description": "", "tools": [TIDE]}
    found = {"type": "tool_search_output", "call_id": made["call_id"], "tools": [group]}
    reply = ok(
        server, RESPONSES, body | {"model": "grouped", "input": [*body["input"], made, found]}
    )
    later = ok(
        server, RESPONSES, {"model": "grouped", "previous_response_id": reply["id"], "input": "a"}
    )
    assert reply["output"][0]["namespace"] == later["output"][0]["namespace"] == "sea"


def test_what_codex_sends_is_taken(server):
    def message(role, *texts):
        parts = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": f"msg_{role}", "role": role, "content": parts}

    loaded = {"type": "namespace", "name": "functions", "description": "", "tools": [TIDE]}
    body = {
        "model": "agent",
        "input": [
            {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [loaded]},
            message("developer", "Be brief.", "Be kind."),
            message("user", "<environment_context/>"),
            message("user", QUESTION),
        ],
        "tools": [PATCH, SEARCH, {"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low", "summary": "auto", "context": "all_turns"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "text": {"verbosity": "low"},
        "client_metadata": {"thread_id": "thread"},
    }
    reply = both_ways(server, body)
    assert (reply["output"][-1]["namespace"], reply["output"][-1]["name"]) == ("functions", "tide")
    assert reply["tools"] == [PATCH, SEARCH]


def test_allowed_tools_narrow_the_calls_and_not_the_prompt(server):
    body = SEEDED | {
        "tools": [TIDE, {"type": "function", "name": "time"}],
        "max_output_tokens": 200,
    }
    body["reasoning"] = {"effort": "none"}
    choice = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "function", "name": "time"}],
    }
    reply = ok(server, RESPONSES, body | {"tool_choice": choice})
    assert {item["name"] for item in reply["output"]} == {"time"}
    assert reply["usage"]["input_tokens"] == ok(server, RESPONSES, body)["usage"]["input_tokens"]


@pytest.mark.parametrize("limit", range(1, 10))
def test_a_reply_that_is_cut_short_is_incomplete(server, limit):
    body = {"model": "agent", "input": QUESTION, "tools": [TIDE], "max_output_tokens": limit}
    reply = both_ways(server, body)
    assert (reply["status"], reply["incomplete_details"]) == (
        "incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in reply["output"][-1:]] in ([], ["incomplete"])


def test_logprobs_are_those_of_the_answers_tokens(server):
    wanted = {"include": ["message.output_text.logprobs"], "top_logprobs": 2, "temperature": 0}
    [_, text] = both_ways(server, {"model": "agent", "input": QUESTION} | wanted)["output"]
    [part] = text["content"]
    assert "".join(entry["token"] for entry in part["logprobs"]) == part["text"]
    assert {len(entry["top_logprobs"]) for entry in part["logprobs"]} == {2}


def test_an_overflow_is_an_error_and_in_a_stream_a_failed_response(server):
    body = SEEDED | {"input": "a" * 3000}
    status, reply = call(server, RESPONSES, body)
    assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
    found = named_events(server, RESPONSES, body)
    assert [(event["sequence_number"], event["type"]) for event in found] == list(
        enumerate(["response.created", "response.in_progress", "response.failed"])
    )
    failed = found[-1]["response"]
    assert failed["error"] == {key: reply["error"][key] for key in ("code", "message")}
    assert (failed["id"], failed["status"]) == (found[0]["response"]["id"], "failed")


def user(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (
            user({"type": "input_image", "image_url": "data:,"}),
            "input[0].content[0].image_url",
            "must start like",
        ),
        (user({"type": "input_file", "file_id": "f"}), "input[0].content[0]", "input_file"),
        (user({"type": "input_text"}), "input[0].content[0].text", "required"),
        ({"input": [{"type": "web_search_call"}]}, "input[0]", "web_search_call"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0].role", '"developer"'),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id", "required"),
        ({"input": []}, "input", "at least one"),
        ({"input": None}, "input", "required"),
        ({"tools": [{"type": "code_interpreter"}]}, "tools[0]", "code_interpreter"),
        ({"tools": [TIDE, TIDE]}, "tools[1].name", "earlier tool"),
        ({"tools": [TIDE], "tool_choice": {"type": "web_search"}}, "tool_choice", "web_search"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
        ({"max_output_tokens": 0}, "max_output_tokens", "must be from 1"),
        ({"top_logprobs": 21}, "top_logprobs", "must be from 0 to 20"),
        ({"truncation": "auto"}, "truncation", "not supported"),
        ({"background": True}, "background", "not supported"),
        ({"conversation": "conv_1"}, "conversation", "not supported"),
    ],
)
def test_a_refusal_names_the_field(server, fields, param, words):
    for stream in False, True:
        status, reply = call(server, RESPONSES, SEEDED | fields | {"stream": stream})
        assert (status, reply["error"]["param"]) == (400, param)
        assert words in reply["error"]["message"]


def test_a_batch_answers_responses_and_they_verify(server, folder, tmp_path):
    forced = {"tools": [TIDE], "tool_choice": "required", "max_output_tokens": 60}
    bodies = [SEEDED, SEEDED | {"seed": None}, SEEDED | forced, SEEDED | {"top_logprobs": 2}]
    lines = [{"custom_id": str(i), "url": RESPONSES, "body": body} for i, body in enumerate(bodies)]
    requests, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    requests.write_text("".join(json.dumps(line) + "\n" for line in lines))
    files = f"random={folder / 'random'}", requests, results
    assert run("batch", *files).returncode == 0
    answers = [json.loads(line) for line in results.read_text().splitlines()]
    for body, answer in zip(bodies, answers, strict=True):
        reply = answer["response"]["body"]
        served = ok(server, RESPONSES, body | {"seed": reply["seed"], "store": False})
        assert steady(reply) == steady(served)
    checked = run("verify", *files)
    assert checked.returncode == 0, checked.stdout

    answers[1]["response"]["body"]["output"][0]["content"][0]["text"] += "!"
    results.write_text("".join(json.dumps(answer) + "\n" for answer in answers))
    checked = run("verify", *files)
    assert checked.returncode == 1 and "output[0].content[0].text" in checked.stdout
