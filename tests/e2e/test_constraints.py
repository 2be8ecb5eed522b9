"""Constrained output from the server, held to jsonschema and re."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import pytest

import checkpoints
import random_schemas
from http_calls import call, ok, stream
from server import PATIENCE, Server, pb, request
from test_gpu import on_gpu

TEXT = "/v1/completions"
PAIR = {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 99}, "maxItems": 2}


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    return checkpoints.save_with_eos(checkpoints.random_model(), tmp_path_factory.mktemp("tiny"))


def in_schema(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    }


def constrained(constraint, seed, max_tokens=60, **fields):
    fields |= {"sampling": {"seed": seed}, "stopping": {"ignore_eos": False}, "logprobs": 1}
    return request(f"prompt {seed} " * 3, max_tokens, constraint=constraint, **fields)


def test_every_finished_reply_of_a_small_model_fits_its_random_schema(smollm):
    def finishes(seed):
        schema = random_schemas.schema(seed)
        body = {"messages": [{"role": "user", "content": "Give a short example in JSON."}]}
        body |= {"temperature": 1, "seed": seed, "max_tokens": 200} | in_schema(schema)
        choice = ok(server, "/v1/chat/completions", body)["choices"][0]
        if choice["finish_reason"] == "length":
            return False
        checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
        jsonschema.validate(
            json.loads(choice["message"]["content"]), schema, format_checker=checker
        )
        return True

    with Server(smollm) as server, ThreadPoolExecutor(64) as pool:
        finished = sum(pool.map(finishes, range(200)))
    print(f"{finished} of 200 finished")
    assert finished >= 150  # The model never leaves some recursive schemas.


def is_object(text):
    return isinstance(json.loads(text), dict)


def is_pair(text):
    return jsonschema.Draft202012Validator(PAIR).is_valid(json.loads(text))


COLOURS = ["red", "grün", "red wine", ""]
CODE = r"[A-F]{2}-\d{1,3}é?"
SPELLINGS = [
    (is_pair, {"json_schema": json.dumps(PAIR)}, in_schema(PAIR), "json", [PAIR, json.dumps(PAIR)]),
    (re.compile(CODE).fullmatch, {"regex": CODE}, None, "regex", [CODE]),
    (COLOURS.__contains__, {"choices": {"texts": COLOURS}}, None, "choice", [COLOURS]),
    (is_object, {"json_object": True}, {"response_format": {"type": "json_object"}}, "", []),
]


@pytest.mark.parametrize(("fits", "constraint", "openai", "name", "values"), SPELLINGS)
def test_each_way_to_ask_gives_the_same_replies_and_they_fit(
    tiny, fits, constraint, openai, name, values
):
    asked = constrained(constraint, 1, n=64)
    choices = tiny.stub.Generate(asked, timeout=PATIENCE).choices
    finished = [choice.text for choice in choices if choice.finish_reason == pb.FINISH_REASON_STOP]
    assert len(set(finished)) > 1 and all(map(fits, finished))

    ways = [{"structured_outputs": {name: v}} for v in values] + [
        {f"guided_{name}": v} for v in values
    ]
    for way in filter(None, [openai, *ways]):
        body = {"prompt": asked.prompt, "seed": 1, "n": 64, "max_tokens": 60} | way
        assert [c["text"] for c in ok(tiny, TEXT, body)["choices"]] == [c.text for c in choices]
    pieces = [chunk["choices"][0] for chunk in stream(tiny, TEXT, body)[:-1]]
    assert "".join(piece["text"] for piece in pieces if piece["index"] == 5) == choices[5].text


def test_a_completion_in_a_form_is_not_cut_at_sixteen_tokens(tiny):
    choice = ok(tiny, TEXT, {"prompt": "a", "guided_regex": "x{40}"})["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == ("x" * 40, "stop")


@pytest.mark.parametrize(("start", "count"), [(Server, 48), (on_gpu, 6)], ids=["cpu", "cuda"])
def test_packing_changes_no_constrained_answer(tiny_model, start, count):
    def form(seed):
        kinds = [
            {"json_schema": json.dumps(random_schemas.schema(seed))},
            {"regex": "(prompt ){5}"},
        ]
        return [*kinds, None][seed % 3]

    def answer(asked):
        return server.stub.Generate(asked, timeout=PATIENCE).choices

    requests = [constrained(form(seed), seed, count, n=1 + seed % 2) for seed in range(count)]
    with start(
        tiny_model, "--no-speculation", "--no-prefix-cache", "--max-model-len=128"
    ) as server:
        alone = list(map(answer, requests))
    assert ("prompt " * 5).startswith(alone[1][0].text)
    crowded = ["--kv-cache-tokens=256", "--max-batch-tokens=32", "--max-model-len=128"]
    with start(tiny_model, *crowded) as server, ThreadPoolExecutor(count) as pool:
        for _ in range(2):  # The second time, grammars and masks come from their caches.
            assert list(pool.map(answer, requests)) == alone
        assert start is on_gpu or server.load().queue.preemptions > 0


def test_forced_text_takes_few_steps_and_changes_no_bit(smollm):
    names = ["is_available_for_delivery", "has_been_paid_in_full", "needs_a_signature_on_arrival"]
    schema = {
        "type": "object",
        "properties": {name: {"type": "boolean"} for name in names},
        "required": names,
    }
    sentence = "Sardines swim in large schools along the coast at night"
    forms = [{"json_schema": json.dumps(schema)}, {"regex": sentence}]
    requests = [constrained(forms[seed % 2], seed) for seed in range(6)]
    for asked in requests:
        asked.sampling.temperature = 0.3

    def answer(asked):
        return server.stub.Generate(asked, timeout=PATIENCE).choices

    with Server(smollm, "--no-speculation") as server:
        plain = list(map(answer, requests))
        plain_steps = server.load().packing.steps
    with Server(smollm) as server, ThreadPoolExecutor(6) as pool:
        assert list(map(answer, requests)) == plain
        print(f"{server.load().packing.steps} steps, and {plain_steps} without drafts")
        assert server.load().speculation.accepted_tokens > 0
        assert list(pool.map(answer, requests)) == plain


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        (in_schema({"multipleOf": 0.1}), "response_format.json_schema.schema", "multipleOf"),
        (in_schema(None), "response_format.json_schema.schema", "is required"),
        (in_schema(False), "response_format", ""),
        ({"response_format": {"type": "yaml"}}, "response_format.type", "json_object"),
        ({"guided_regex": "(a"}, "guided_regex", ""),
        ({"guided_regex": "a" * 1_000_000}, "guided_regex", "limit"),
        ({"guided_json": "{"}, "guided_json", ""),
        ({"guided_choice": []}, "guided_choice", "at least 1"),
        ({"guided_choice": ["a"] * 4097}, "guided_choice", "4096"),
        ({"guided_choice": ["a"], "guided_regex": "a"}, "guided_choice", "another constraint"),
        ({"guided_regex": "a", "min_tokens": 1}, "min_tokens", "cannot be set"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar", "not supported"),
    ],
)
def test_a_bad_constraint_is_a_400_that_names_it(tiny, fields, param, cause):
    status, reply = call(tiny, TEXT, {"prompt": "a"} | fields)
    assert status == 400 and cause in reply["error"]["message"], reply
    assert (reply["error"]["param"] or "").startswith(param), reply


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ({}, "constraint needs"),
        ({"json_object": False}, "constraint needs"),
        ({"json_schema": "["}, "constraint.json_schema"),
        ({"json_schema": '{"uniqueItems": true}'}, "uniqueItems"),
    ],
)
def test_over_grpc_it_is_an_invalid_argument(tiny, constraint, cause):
    with pytest.raises(grpc.RpcError, match=cause) as error:
        tiny.stub.Generate(constrained(constraint, 0), timeout=PATIENCE)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
