"""The HTTP routes on a small random model: their shapes, and what they refuse."""

import json
import random

import pytest

import checkpoints
from http_calls import call, ok, stream
from server import Server, eventually

CHAT, TEXT, EMBED, RERANK = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/rerank",
)
TEMPLATE = (
    "{% for m in messages %}{{ m.name | default(m.role) }}{{ '!' if 'tool_calls' in m }}"
    ":{{ m.content }};{% endfor %}{{ extra | tojson if extra is defined }}"
    "{{ 'bot:' if add_generation_prompt }}"
)
HELLO = [{"role": "user", "content": "Good day"}]
GOOD = {
    CHAT: {"messages": HELLO, "max_tokens": 4, "temperature": 0},
    TEXT: {"prompt": "Good day", "max_tokens": 4, "temperature": 0},
    EMBED: {"input": "Good day"},
    RERANK: {"query": "q", "documents": ["d"]},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
}


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    flags = ["--chat-template", template, "--max-model-len", 64, "--served-model-name", "org/tiny"]
    with Server(tiny_model, *flags) as server:
        yield server


def rendered(server, messages, **fields):
    tokens = ok(server, "/tokenize", {"messages": messages} | fields)["tokens"]
    return ok(server, "/detokenize", {"tokens": tokens})["prompt"]


def test_the_probes(server):
    assert ok(server, "/health?probe=1") == {"status": "ok"}
    [model] = ok(server, "/v1/models")["data"]
    assert (model["id"], model["root"], model["max_model_len"]) == ("org/tiny", "org/tiny", 64)
    assert ok(server, "/v1/models/org/tiny") == ok(server, "/v1/models/org%2Ftiny") == model
    assert call(server, "/v1/models/%FF%")[0] == call(server, "/v1/moderations", {})[0] == 404
    info = ok(server, "/tokenizer_info")
    assert (info["chat_template"], info["eos_token"]) == (TEMPLATE, None)
    reply = ok(server, "/tokenize", {"prompt": "é\0🦊"})
    assert (reply["count"], reply["max_model_len"]) == (7, 64)
    assert ok(server, "/detokenize", {"tokens": reply["tokens"]})["prompt"] == "é\0🦊"


def test_with_no_model_only_health_works(no_model):
    assert ok(no_model, "/health")
    for path, body in [*GOOD.items(), ("/v1/models", None), ("/tokenizer_info", None)]:
        status, reply = call(no_model, path, body)
        assert status == 404 and "--no-model" in reply["error"]["message"]


def test_a_model_with_no_template_refuses_chats(tiny):
    status, reply = call(tiny, CHAT, GOOD[CHAT])
    assert status == 400 and "template" in reply["error"]["message"]


def test_what_reaches_the_template(server):
    def user(*texts, **members):
        parts = [{"type": "text", "text": text} for text in texts]
        return [{"role": "user", "content": parts} | members]

    assert rendered(server, HELLO) == rendered(server, user("Good day")) == "user:Good day;bot:"
    assert rendered(server, user("a", "b"), add_generation_prompt=False) == "user:a\nb;"
    assert rendered(server, user("a"), continue_final_message=True) == "user:a"
    assert rendered(server, user("a", name="Al", tool_calls=None, annotations=[])) == "Al:a;bot:"
    replayed = [{"type": "text", "text": "a", "annotations": []}]
    assert (
        rendered(server, said(replayed)["messages"] + said(None)["messages"]) == "user:a;user:;bot:"
    )
    arguments = {"extra": {"z": "a<é", "b": [1, 2]}}
    text = rendered(server, user("a"), chat_template_kwargs=arguments)
    assert text == 'user:a;{"z": "a<é", "b": [1, 2]}bot:'


def test_sampling_fields_mean_what_they_do_over_grpc(server):
    sampling = {"temperature": 1.5, "top_p": 0.9, "top_k": 40, "min_p": 0.02, "seed": 2**64 - 5}
    sampling |= {"repetition_penalty": 1.3, "frequency_penalty": 0.7, "presence_penalty": -0.4}
    sampling |= {"logit_bias": {"2": 3, "9": 3}}
    stopping = {"max_tokens": 40, "min_tokens": 20, "stop_token_ids": [9], "ignore_eos": True}
    theirs = server.generate("abc", sampling=sampling, stopping=stopping, logprobs=0, n=8)
    body = {"prompt": "abc", "logprobs": 0, "n": 8} | sampling | stopping
    ours = ok(server, TEXT, body)
    assert {choice["finish_reason"] for choice in ours["choices"]} >= {"stop"}
    for choice, expected in zip(ours["choices"], theirs.choices, strict=True):
        assert choice["text"] == expected.text
        assert choice["logprobs"]["token_logprobs"] == [t.logprob for t in expected.logprobs]
    assert ours["usage"]["completion_tokens"] == theirs.usage.completion_tokens
    assert ours["system_fingerprint"] == theirs.system_fingerprint
    assert ok(server, TEXT, body | {"seed": -5})["choices"] == ours["choices"]


@pytest.mark.parametrize("seed", range(12))
def test_prompts_together_and_streamed_give_what_each_gives_alone(server, seed):
    rng = random.Random(seed)
    prompts = [
        rng.choice(["é🦊 " * rng.randint(1, 4), rng.sample(range(300), rng.randint(1, 30))])
        for _ in range(rng.randint(1, 4))
    ]
    echo, n = seed % 2 == 0, rng.randint(1, 3)
    body = {"n": n, "echo": echo, "max_tokens": rng.randint(1 - echo, 9), "seed": seed}
    body |= {"logprobs": rng.choice([None, 0, 20])}
    alone = [ok(server, TEXT, body | {"prompt": prompt}) for prompt in prompts]
    choices = [choice for reply in alone for choice in reply["choices"]]
    expected = [choice | {"index": i} for i, choice in enumerate(choices)]
    whole = ok(server, TEXT, body | {"prompt": prompts})
    assert whole["choices"] == expected

    options = {"include_usage": True, "continuous_usage_stats": seed % 3 == 0}
    *chunks, usage, done = stream(
        server, TEXT, body | {"prompt": prompts, "stream_options": options}
    )
    joined = {}
    for [part] in (chunk["choices"] for chunk in chunks):
        if (choice := joined.setdefault(part["index"], part)) is not part:
            assert choice["finish_reason"] is None
            choice |= {
                "text": choice["text"] + part["text"],
                "finish_reason": part["finish_reason"],
            }
            for key, values in (part["logprobs"] or {}).items():
                choice["logprobs"][key] += values
    assert [joined[i] for i in sorted(joined)] == expected
    assert (usage["choices"], done) == ([], "[DONE]")
    for key in ["prompt_tokens", "completion_tokens", "total_tokens"]:
        assert usage["usage"][key] == whole["usage"][key] == sum(r["usage"][key] for r in alone)


def test_usage_comes_only_when_it_is_asked_for(server):
    body = GOOD[CHAT] | {"ignore_eos": True}
    *chunks, done = stream(server, CHAT, body)
    assert done == "[DONE]" and not any("usage" in chunk for chunk in chunks)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert [choice["delta"].get("role") for choice in choices] == ["assistant", None, None, None]
    assert [choice["finish_reason"] for choice in choices] == [None, None, None, "length"]

    options = {"include_usage": True, "continuous_usage_stats": True}
    usages = [c["usage"] for c in stream(server, CHAT, body | {"stream_options": options})[:-1]]
    assert [usage["completion_tokens"] for usage in usages] == [1, 2, 3, 4, 4]
    assert {usage["prompt_tokens"] for usage in usages} == {len("user:Good day;bot:")}
    assert usages[-1]["prompt_tokens_details"] == {"cached_tokens": 16}


def test_echo_scores_a_prompt_the_same_after_a_cache_hit(server):
    body = {"prompt": "hello", "echo": True, "logprobs": 1, "max_tokens": 0}
    reply = ok(server, TEXT, body)
    [choice] = reply["choices"]
    logprobs = choice["logprobs"]
    assert (choice["text"], reply["usage"]["completion_tokens"]) == ("hello", 0)
    assert (logprobs["tokens"], logprobs["text_offset"]) == (list("hello"), [0, 1, 2, 3, 4])
    for key in ["token_logprobs", "top_logprobs"]:
        assert [entry is None for entry in logprobs[key]] == [True] + [False] * 4
    first, again = (ok(server, TEXT, body | {"prompt": "0123456789" * 4}) for _ in range(2))
    assert first["choices"] == again["choices"]
    assert sum(x is not None for x in again["choices"][0]["logprobs"]["token_logprobs"]) == 39


def test_null_harmless_and_neutral_fields_change_nothing(server):
    names = "seed stop top_p n stream stream_options logprobs model tools suffix no_such_field"
    idle = dict.fromkeys(names.split()) | {"user": "u", "metadata": {"a": 1}, "store": True}
    idle |= {"best_of": 1, "length_penalty": 1.0, "response_format": {"type": "text"}}
    own = {CHAT: {"tools": [], "tool_choice": "auto", "modalities": ["text"]}, TEXT: {"suffix": ""}}
    for path, more in own.items():
        expected = ok(server, path, GOOD[path])["choices"]
        assert ok(server, path, GOOD[path] | idle | more)["choices"] == expected
    as_saved = json.dumps(GOOD[TEXT], indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert ok(server, TEXT, as_saved)["choices"] == expected


def said(content, **members):
    return {"messages": [{"role": "user", "content": content} | members]}


REFUSALS = [
    (TEXT, {"prompt": None}, "prompt", "is required"),
    (TEXT, {"prompt": ""}, "prompt", "has no tokens"),
    (TEXT, {"prompt": []}, "prompt", "at least one"),
    (TEXT, {"prompt": [[]]}, "prompt", "has no tokens"),
    (TEXT, {"prompt": ["fine", ""]}, "prompt", "has no tokens"),
    (TEXT, {"prompt": ["a", 1]}, "prompt[1]", "must be a string or"),
    (TEXT, {"prompt": [1, None]}, "prompt[1]", "must be an integer"),
    (TEXT, {"prompt": [1.5]}, "prompt[0]", "must be an integer"),
    (TEXT, {"prompt": [-1]}, "prompt[0]", "from 0 to 299"),
    (TEXT, {"prompt": [1, 300]}, "prompt[1]", "from 0 to 299"),
    (TEXT, {"prompt": [2**32 + 10]}, "prompt[0]", "from 0 to 299"),
    (TEXT, {"prompt": ["a"] * 2049}, "prompt", "the limit is 2048"),
    (TEXT, {"prompt": "a" * 70}, "prompt", "prompt is too long: prompt has 70 tokens"),
    (TEXT, {"prompt": "a" * 4_000_000}, "prompt", "prompt is too long"),
    (TEXT, {"max_tokens": 2**63}, "max_tokens", "below 2^63"),
    (TEXT, {"max_tokens": 2**32 + 1}, "max_tokens", "max_model_len is 64"),
    (TEXT, {"max_tokens": 60}, "max_tokens", "prompt is too long"),
    (TEXT, {"": 1}, '""', "is not supported"),
    (TEXT, {"max_tokens": 0}, "max_tokens", "must be from 1"),
    (TEXT, {"max_tokens": "4"}, "max_tokens", 'must be an integer, not "4"'),
    (TEXT, {"min_tokens": 5}, "min_tokens", "must be from 0 to 4"),
    (TEXT, {"top_p": 1.5}, "top_p", "must be from 0 to 1"),
    (TEXT, {"temperature": 1e300}, "temperature", "must be from 0 to 100"),
    (TEXT, {"temperature": True}, "temperature", "must be a number"),
    (TEXT, {"n": 2**62, "prompt": ["a", "b"]}, "n", "must be from 1 to 128"),
    (TEXT, {"logprobs": 21}, "logprobs", "must be from 0 to 20"),
    (TEXT, {"seed": 2**64}, "seed", "must be an integer"),
    (TEXT, {"priority": 1001}, "priority", "must be from"),
    (TEXT, {"stop": [1]}, "stop[0]", "must be a string"),
    (TEXT, {"stop": ["a"] * 65}, "stop", "the limit is 64"),
    (TEXT, {"stop_token_ids": [300]}, "stop_token_ids[0]", "from 0 to 299"),
    (TEXT, {"logit_bias": {"01": 1}}, "logit_bias", "must be a token id"),
    (TEXT, {"logit_bias": {"1": 101}}, "logit_bias[1]", "from -100 to 100"),
    (TEXT, {"stream_options": {"x": 1}}, "stream_options.x", "is not supported"),
    (TEXT, {"stream_options": 1}, "stream_options", "must be an object"),
    (TEXT, {"best_of": 2}, "best_of", "is not supported, except as 1"),
    (TEXT, {"length_penalty": 1.0000001}, "length_penalty", "is not supported"),
    (TEXT, {"suffix": "."}, "suffix", "is not supported"),
    (TEXT, {"use_beam_search": True}, "use_beam_search", "is not supported"),
    (TEXT, {"guided_grammar": "a"}, "guided_grammar", "is not supported"),
    (TEXT, {"temprature": 0}, "temprature", "is not supported"),
    (TEXT, {"model": 1}, "model", "must be a string"),
    (CHAT, {"messages": []}, "messages", "messages"),
    (CHAT, {"messages": "hi"}, "messages", "must be an array"),
    (CHAT, {"messages": [{"content": "a"}]}, "messages[0].role", "is required"),
    (CHAT, said(7), "messages[0].content", "must be a string or"),
    (CHAT, said([{"type": "input_audio"}]), "messages[0].content[0]", "input_audio"),
    (CHAT, said("a", images=["aGk="]), "messages[0].images", "is not supported"),
    (CHAT, said("a", tool_calls=[{}]), "messages[0].tool_calls[0].function", "is required"),
    (CHAT, said("a" * 70), "messages", "prompt is too long"),
    (CHAT, {"max_completion_tokens": 64}, "max_completion_tokens", "max_model_len is 64"),
    (CHAT, {"logprobs": 1}, "logprobs", "true or false"),
    (CHAT, {"top_logprobs": 1}, "top_logprobs", "unless logprobs is true"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs", "must be from 0 to 20"),
    (CHAT, {"chat_template_kwargs": []}, "chat_template_kwargs", "must be an object"),
    (CHAT, {"functions": [{"name": "f"}]}, "functions", "is not supported"),
    (CHAT, {"modalities": ["text", "audio"]}, "modalities", "is not supported"),
    (EMBED, {"input": []}, "input", "at least one"),
    (EMBED, {"input": [[1], [300]]}, "input[1][0]", "from 0 to 299"),
    (EMBED, {"input": ["a", "a" * 70]}, "input[1]", "64"),
    (EMBED, {"encoding_format": "int8"}, "encoding_format", "base64"),
    (EMBED, {"dimensions": 49}, "dimensions", "48"),
    (EMBED, {"prompt_name": "query"}, "prompt_name", "query"),
    (EMBED, {"truncate_prompt_tokens": 65}, "truncate_prompt_tokens", "limit of 64"),
    (RERANK, {"documents": [{"image": "a"}]}, "documents[0].image", "is not supported"),
    (RERANK, {"documents": [None]}, "documents[0]", "is required"),
    (RERANK, {"query": ["q"]}, "query", "must be a string"),
    ("/tokenize", {"messages": HELLO}, "messages", "together with prompt"),
    ("/detokenize", {"tokens": [300]}, "tokens[0]", "from 0 to 299"),
]


@pytest.mark.parametrize(("path", "change", "param", "words"), REFUSALS, ids=lambda x: str(x)[:30])
def test_a_bad_field_is_named_before_any_stream_starts(server, path, change, param, words):
    streamed = {"stream": True} if path in (TEXT, CHAT) else {}
    status, reply = call(server, path, GOOD[path] | streamed | change)
    error = reply["error"]
    assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param), error
    assert param in error["message"] and words in error["message"]
    assert not any(word in error["message"] for word in ["sampling.", "stopping.", ".ids", "chat."])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "a"} x', "not valid JSON"),
        (b'{"temperature": NaN}', "not valid JSON"),
        (b'{"temperature": 1e999}', "overflow"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": "\\ud800"}', "surrogate"),
        ('{"prompt": "a"}'.encode("utf-16"), "UTF-16"),
        (b"[" * 1_000_000, "nested more than 64 deep"),
        (b"[1]", "must be a JSON object"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_a_body_that_is_not_a_json_object(server, body, words):
    for path in GOOD:
        status, reply = call(server, path, body)
        assert status == 400 and words in reply["error"]["message"]


def test_a_huge_body_that_is_wrong_throughout_costs_one_error(server):
    many = range(300_000)
    for path, change in [
        (TEXT, {f"k{i}": 1 for i in many}),
        (TEXT, {"logit_bias": {i: "x" for i in many}}),
        (TEXT, {"stop_token_ids": ["x" for _ in many]}),
        (CHAT, said("a", **{f"k{i}": 1 for i in many}, name=1)),
        (CHAT, {"messages": [{"role": "user", "content": "a", "reasoning": []}] * 65_000}),
        (CHAT, said([{} for _ in many])),
    ]:
        assert call(server, path, GOOD[path] | change)[0] == 400


def test_any_value_in_any_field_gives_an_answer_or_a_400(server):
    rng = random.Random(0)
    names = sorted({name for _, change, _, _ in REFUSALS for name in change} - {"model"})
    atoms = [None, True, 0, 1, -1, 0.5, 2**63, "", "a", "text"]

    def value(depth=0):
        keys = rng.sample(["role", "content", "type", "text", "1", "", "."], rng.randint(0, 2))
        if depth == 3 or rng.random() < 0.5:
            return rng.choice(atoms)
        members = {key: value(depth + 1) for key in keys}
        return rng.choice([members, list(members.values())])

    statuses = set()
    for _ in range(1000):
        path = rng.choice(list(GOOD))
        name = rng.choice(rng.choice([names, list(GOOD[path])]))
        statuses.add(call(server, path, GOOD[path] | {name: value()})[0])
    assert statuses == {200, 400}
    assert eventually(server.idle)


def test_a_completion_gets_special_tokens_unless_it_says_not(tmp_path):
    with Server(checkpoints.save_encoder(checkpoints.random_model(), tmp_path)) as server:
        for fields, tokens in [({}, 10), ({"add_special_tokens": False}, 8)]:
            assert ok(server, TEXT, GOOD[TEXT] | fields)["usage"]["prompt_tokens"] == tokens
