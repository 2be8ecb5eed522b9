"""The fields that evaluation and training tools send, against transformers and in a crowd."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from google.protobuf.json_format import ParseDict
from transformers import generation

import checkpoints
from http_calls import call, ok, stream
from server import PATIENCE, Server, pb, run

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
HELLO = [{"role": "user", "content": "Good day"}]
INPUTS = {CHAT: {"messages": HELLO}, TEXT: {"prompt": "user:Good day;"}}
CONTEXT = 96
EOS = 2
# The model is computed in float32 throughout, as the reference is.
EXACT = ["--dtype=f32", "--kv-dtype=f32", f"--max-model-len={CONTEXT}"]
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = checkpoints.save_with_eos(checkpoints.random_model(), tmp_path_factory.mktemp("m"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def reference(folder):
    return checkpoints.load_reference(folder)


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, *EXACT, "--max-batch-tokens=24") as server:
        yield server


@pytest.fixture(scope="module")
def processed(folder):
    with Server(folder, *EXACT, "--logprobs-mode=processed_logprobs") as server:
        yield server


def ids_of(server, text):
    return ok(server, "/tokenize", {"prompt": text})["tokens"]


def ask(server, path=TEXT, **fields):
    usual = {"max_tokens": 6, "seed": 3, "return_token_ids": True}
    return ok(server, path, INPUTS[path] | usual | fields)


def over_grpc(server, **fields):
    return server.stub.Generate(ParseDict(fields, pb.GenerateRequest()), timeout=PATIENCE)


def logits_of(reference, tokens):
    with torch.no_grad():
        return reference(torch.tensor([tokens])).logits[0]


def holder(path, reply, choice=0):
    """What has the members about the prompt."""
    return reply if path == CHAT else reply["choices"][choice]


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_token_ids_come_whole_or_in_pieces(server, path):
    body = INPUTS[path] | {"max_tokens": 5, "seed": 1, "n": 3, "prompt_logprobs": 1}
    assert "token_ids" not in str(ok(server, path, body))
    whole = ask(server, path, **body)
    want = server.generate(
        "user:Good day;", 5, sampling={"seed": 1}, n=3, stopping={"ignore_eos": False}
    )
    assert [c["token_ids"] for c in whole["choices"]] == [c.token_ids for c in want.choices]
    assert holder(path, whole, 2)["prompt_token_ids"] == ids_of(server, "user:Good day;")

    *chunks, _ = stream(server, path, body | {"return_token_ids": True})
    for index, choice in enumerate(whole["choices"]):
        own = [chunk for chunk in chunks if chunk["choices"][0]["index"] == index]
        assert [id for chunk in own for id in chunk["choices"][0]["token_ids"]] == choice[
            "token_ids"
        ]
        first, *later = chunks if path == CHAT else own
        for name in ("prompt_token_ids", "prompt_logprobs"):
            assert holder(path, first)[name] == holder(path, whole, index)[name]
            assert name not in str(later)


@pytest.mark.parametrize("path", [CHAT, TEXT])
@pytest.mark.parametrize("count", [0, 3, 20])
def test_prompt_logprobs_and_ranks_are_those_of_transformers(processed, reference, path, count):
    reply = holder(path, ask(processed, path, prompt_logprobs=count, temperature=0.5))
    prompt = reply["prompt_token_ids"]
    first, *entries = reply["prompt_logprobs"]
    assert first is None
    rows = logits_of(reference, prompt).log_softmax(-1)[:-1]
    for token, entry, row in zip(prompt[1:], entries, rows, strict=True):
        order = row.argsort(descending=True).tolist()
        assert list(map(int, entry)) == list(dict.fromkeys([token, *order[:count]]))
        for id, listed in entry.items():
            assert listed["rank"] == order.index(int(id)) + 1
            assert listed["logprob"] == pytest.approx(row[int(id)].item(), abs=TOLERANCE)
    assert "".join(next(iter(e.values()))["decoded_token"] for e in entries) == "ser:Good day;"


def test_prompt_logprobs_go_with_an_echo_and_need_no_output(server):
    for logprobs, count in [(1, 4), (4, 1), (None, 2)]:
        [both] = ask(server, echo=True, logprobs=logprobs, prompt_logprobs=count)["choices"]
        [echoed] = ask(server, echo=True, logprobs=logprobs)["choices"]
        [scored] = ask(server, prompt_logprobs=count, max_tokens=0)["choices"]
        assert both == echoed | {"prompt_logprobs": scored["prompt_logprobs"]}
        assert scored["token_ids"] == []
    prompts = ["a", "b" * CONTEXT]
    choices = ask(server, prompt=prompts, n=2, prompt_logprobs=0, max_tokens=0)["choices"]
    assert [len(choice["prompt_logprobs"]) for choice in choices] == [1, 1, CONTEXT, CONTEXT]


def test_grpc_gives_the_same_prompt_logprobs_once(server):
    entries = ask(server, prompt_logprobs=2)["choices"][0]["prompt_logprobs"][1:]
    fields = INPUTS[TEXT] | {
        "n": 2,
        "stopping": {"max_tokens": 3},
        "output": {"prompt_logprobs": 2},
    }
    reply = over_grpc(server, **fields)
    assert reply.prompt_token_ids == ids_of(server, fields["prompt"])
    for got, entry in zip(reply.prompt_logprobs, entries, strict=True):
        want = entry[str(got.token_id)]
        assert (got.logprob, got.rank, len(got.top)) == (want["logprob"], want["rank"], 2)
    first, *later = server.stub.GenerateStream(ParseDict(fields, pb.GenerateRequest()))
    assert first.prompt_logprobs == reply.prompt_logprobs
    assert later and not any(delta.prompt_token_ids or delta.prompt_logprobs for delta in later)


def test_tokens_can_be_spelled_as_ids(server):
    [choice] = ask(server, logprobs=2, echo=True, return_tokens_as_token_ids=True)["choices"]
    names = [f"token_id:{id}" for id in choice["prompt_token_ids"] + choice["token_ids"]]
    assert choice["logprobs"]["tokens"] == names
    options = {"logprobs": True, "top_logprobs": 2, "return_tokens_as_token_ids": True}
    entries = ask(server, CHAT, **options)["choices"][0]["logprobs"]["content"]
    assert [entry["token"] for entry in entries] == names[-len(entries) :]
    for entry, top in zip(entries, choice["logprobs"]["top_logprobs"][-6:], strict=True):
        assert {e["token"]: e["logprob"] for e in [*entry["top_logprobs"], entry]} == top


WARPERS = {
    "repetition_penalty": generation.RepetitionPenaltyLogitsProcessor,
    "temperature": generation.TemperatureLogitsWarper,
    "top_k": generation.TopKLogitsWarper,
    "top_p": generation.TopPLogitsWarper,
    "min_p": generation.MinPLogitsWarper,
}


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"temperature": 0, "repetition_penalty": 1.5},
        {"temperature": 1.6, "top_k": 4},
        {"top_p": 0.3},
        {"temperature": 0.8, "min_p": 0.4},
        {"temperature": 1.2, "allowed_token_ids": [5, 40, 41, 299], "repetition_penalty": 1.3},
        {"repetition_penalty": 1.2, "temperature": 0.9, "top_k": 50, "top_p": 0.8, "min_p": 0.05},
    ],
    ids=str,
)
def test_processed_logprobs_are_those_of_transformers(processed, server, reference, settings):
    fields = settings | {"logprobs": 8, "return_tokens_as_token_ids": True, "ignore_eos": True}
    [choice] = ask(processed, **fields)["choices"]
    assert choice["token_ids"] == ask(server, **fields)["choices"][0]["token_ids"]
    tokens = choice["prompt_token_ids"]
    for token, top in zip(choice["token_ids"], choice["logprobs"]["top_logprobs"], strict=True):
        scores = logits_of(reference, tokens)[-1:].clone()
        allowed = settings.get("allowed_token_ids", range(300))
        scores[0, [id for id in range(300) if id not in allowed]] = -torch.inf
        for name, warper in WARPERS.items():
            if settings.get(name):
                scores = warper(settings[name])(torch.tensor([tokens]), scores)
        row = scores[0].log_softmax(-1)
        best = [id for id in row.topk(8).indices.tolist() if row[id].isfinite()]
        want = {f"token_id:{id}": row[id].item() for id in [*best, token]}
        assert top == pytest.approx(want, abs=TOLERANCE)
        tokens = [*tokens, token]


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_only_allowed_tokens_are_drawn(server, reference, path):
    allowed = [7, 31, 32, 150, 299]
    reply = ask(server, path, allowed_token_ids=allowed, temperature=50, n=8)
    assert {id for choice in reply["choices"] for id in choice["token_ids"]} == set(allowed)
    reply = ask(server, path, allowed_token_ids=allowed, temperature=0, max_tokens=20)
    prompt = holder(path, reply)["prompt_token_ids"]
    want = reference.generate(
        torch.tensor([prompt]),
        max_new_tokens=20,
        do_sample=False,
        prefix_allowed_tokens_fn=lambda *_: allowed,
    )
    assert prompt + reply["choices"][0]["token_ids"] == want[0].tolist()
    sampling = {"temperature": 0, "allowed_token_ids": allowed}
    [choice] = server.generate(prompt, 20, sampling=sampling).choices
    assert [*prompt, *choice.token_ids] == want[0].tolist()


def test_allowed_tokens_narrow_a_constraint(server):
    fields = {"guided_regex": "[a-f]{4}-[0-9]", "n": 8, "max_tokens": 20, "temperature": 9}
    choices = ask(server, allowed_token_ids=ids_of(server, "bez-7"), **fields)["choices"]
    assert {letter for choice in choices for letter in choice["text"][:4]} == {"b", "e"}
    assert {(c["text"][4:], c["finish_reason"]) for c in choices} == {("-7", "stop")}
    # EOS is not allowed, so it comes only where nothing else can.
    [choice] = ask(server, guided_regex="a{1,4}", allowed_token_ids=ids_of(server, "a"))["choices"]
    assert choice["text"] == "aaaa"
    for letters in ("z", "b-"):
        body = INPUTS[TEXT] | fields | {"allowed_token_ids": ids_of(server, letters)}
        status, reply = call(server, TEXT, body)
        assert (status, reply["error"]["param"]) == (400, "allowed_token_ids")


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_a_prompt_keeps_its_last_tokens(server, path):
    text = "".join(random.Random(1).choices("abc ", k=9000))
    long = {"messages": [{"role": "user", "content": text}]} if path == CHAT else {"prompt": text}
    whole = ok(server, "/tokenize", long)["tokens"]
    for kept, length in [(1, 1), (30, 30), (-1, CONTEXT - 6)]:
        reply = ask(server, path, **long, truncate_prompt_tokens=kept)
        assert holder(path, reply)["prompt_token_ids"] == whole[-length:]
        assert reply["usage"]["prompt_tokens"] == length
        tokens = reply["choices"][0]["token_ids"]
        assert ask(server, prompt=whole[-length:])["choices"][0]["token_ids"] == tokens
        [choice] = ask(server, prompt=whole, truncate_prompt_tokens=kept)["choices"]
        assert choice["token_ids"] == tokens
    assert ask(server, path, truncate_prompt_tokens=80)["choices"] == ask(server, path)["choices"]


def test_an_echo_is_of_what_was_kept(server):
    fields = {"prompt": ["abcdef", "gh"], "echo": True, "max_tokens": 0, "logprobs": 0}
    choices = ask(server, **fields, truncate_prompt_tokens=3)["choices"]
    assert [choice["text"] for choice in choices] == ["def", "gh"]
    assert choices[0]["logprobs"]["text_offset"] == [0, 1, 2]


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_the_seed_that_was_used_repeats_the_reply(server, path):
    first, second = (ask(server, path, seed=None, n=2) for _ in range(2))
    assert first["seed"] != second["seed"] and first["choices"] != second["choices"]
    assert ask(server, path, seed=first["seed"], n=2)["choices"] == first["choices"]
    body = INPUTS[path] | {"max_tokens": 3, "stream_options": {"include_usage": True}}
    *chunks, _ = stream(server, path, body | {"seed": 2**64 - 1})
    assert {chunk["seed"] for chunk in chunks} == {2**64 - 1}


def test_each_of_several_prompts_gives_its_own_seed(server):
    choices = ask(server, prompt=["a", "a", "b"], seed=None)["choices"]
    assert len({choice["seed"] for choice in choices}) == 3
    for prompt, choice in zip("aab", choices, strict=True):
        [again] = ask(server, prompt=prompt, seed=choice["seed"])["choices"]
        assert again["token_ids"] == choice["token_ids"]


def test_every_reply_about_a_model_has_its_fingerprint(server, processed):
    replies = [
        *(ask(server, path) for path in INPUTS),
        *stream(server, CHAT, INPUTS[CHAT] | {"max_tokens": 2})[:-1],
        ok(server, "/v1/embeddings", {"input": "a"}),
        ok(server, "/tokenize", {"prompt": "a"}),
        ok(server, "/detokenize", {"tokens": [5]}),
        ok(server, "/tokenizer_info"),
        *ok(server, "/v1/models")["data"],
    ]
    messages = [
        server.stub.Tokenize(pb.TokenizeRequest(text="a")),
        server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[5])),
        server.stub.GetModelInfo(pb.GetModelInfoRequest()),
    ]
    found = {r["system_fingerprint"] for r in replies} | {m.system_fingerprint for m in messages}
    assert len(found) == 1 and ask(processed)["system_fingerprint"] not in found


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"prompt_logprobs": 21}, "prompt_logprobs", "from 0 to 20"),
        ({"prompt_logprobs": -1}, "prompt_logprobs", "from 0 to 20"),
        ({"allowed_token_ids": []}, "allowed_token_ids", "at least 1"),
        ({"allowed_token_ids": [1, 300]}, "allowed_token_ids[1]", "from 0 to 299"),
        ({"allowed_token_ids": [1] * (2**20 + 1)}, "allowed_token_ids", "the limit is 1048576"),
        ({"allowed_token_ids": [EOS], "min_tokens": 1}, "allowed_token_ids", "min_tokens"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "must be -1, or from 1"),
        ({"truncate_prompt_tokens": CONTEXT + 1}, "truncate_prompt_tokens", f"of {CONTEXT}"),
        ({"return_token_ids": 1}, "return_token_ids", "true or false"),
        ({"thinking_token_budget": -2}, "thinking_token_budget", "at least 0"),
        ({"reasoning_effort": 1}, "reasoning_effort", "must be a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_value_is_named(server, fields, param, words):
    status, reply = call(server, CHAT, INPUTS[CHAT] | {"stream": True} | fields)
    assert (status, reply["error"]["param"]) == (400, param)
    assert words in reply["error"]["message"]


def test_grpc_names_a_bad_value_in_its_own_words(server):
    with pytest.raises(grpc.RpcError, match=r"sampling\.allowed_token_ids\[0\] must be"):
        over_grpc(server, prompt="a", sampling={"allowed_token_ids": [-1]})
    with pytest.raises(grpc.RpcError, match=r"output\.prompt_logprobs must be"):
        over_grpc(server, prompt="a", output={"prompt_logprobs": 21})


def random_request(rng, letters):
    text = "".join(rng.choices(["ab", "ba ", "c"], k=rng.randint(1, 25)))
    path = rng.choice([CHAT, TEXT])
    body = {"messages": [{"role": "user", "content": text}]} if path == CHAT else {"prompt": text}
    body |= {"logprobs": True, "top_logprobs": 3} if path == CHAT else {"logprobs": 3}
    body |= {"max_tokens": 12, "seed": rng.randrange(99), "n": rng.randint(1, 2)}
    return path, body | {
        "temperature": rng.choice([0, 0.8]),
        "top_p": rng.choice([1, 0.7]),
        "prompt_logprobs": rng.choice([None, 0, 5]),
        "allowed_token_ids": rng.choice([None, letters]),
        "guided_regex": rng.choice([None, "[a-z]{9}"]),
        "truncate_prompt_tokens": rng.choice([None, 20]),
        "return_tokens_as_token_ids": rng.random() < 0.5,
    }


@pytest.mark.parametrize("which", ["server", "processed"])
def test_a_crowd_changes_no_bit(request, which):
    server = request.getfixturevalue(which)
    rng = random.Random(7)
    letters = ids_of(server, "abc ")
    requests = [random_request(rng, letters) for _ in range(48)]

    def answer(request):
        path, body = request
        reply = ask(server, path, **body)
        return reply["choices"], reply.get("prompt_token_ids"), reply.get("prompt_logprobs")

    alone = list(map(answer, requests))
    before = server.load().packing
    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(answer, requests)) == alone
    after = server.load().packing
    assert after.sequences - before.sequences > after.steps - before.steps


def test_a_batch_gives_the_servers_answers_and_verifies_only_under_its_mode(
    processed, folder, tmp_path
):
    rng = random.Random(8)
    asked = [random_request(rng, ids_of(processed, "abc ")) for _ in range(12)]
    requests, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    requests.write_text("".join(json.dumps(body) + "\n" for _, body in asked))
    settings = [*EXACT, "--logprobs-mode=processed_logprobs"]
    assert run("batch", folder, requests, results, *settings).returncode == 0
    for (path, body), line in zip(asked, results.read_text().splitlines(), strict=True):
        got, want = json.loads(line)["response"]["body"], ok(processed, path, body)
        for name in ("choices", "prompt_logprobs", "seed", "system_fingerprint"):
            assert got.get(name) == want.get(name)
    assert run("verify", folder, requests, results, *settings).returncode == 0
    assert run("verify", folder, requests, results, *EXACT).returncode == 1
