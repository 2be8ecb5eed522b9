"""`sardine verify`, on what `sardine batch` wrote and on forgeries of it."""

import copy
import json
import re
import shutil
import time
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

import checkpoints
from http_calls import call, ok
from paths import ROOT
from server import Server, run

SAMPLES = ROOT / "tests/e2e/batch_samples"  # Written by the first release.
TEMPLATE = (Path(__file__).parent / "tool_templates/hermes.jinja").read_text()
SPECIALS = ["<|turn|>", "<pad>", "</s>", "<tool_call>", "</tool_call>"]
SCHEMA = {
    "type": "object",
    "properties": {"port": {"type": "string", "maxLength": 9}, "day": {"enum": [1, 2.5, "é"]}},
    "required": ["port", "day"],
}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]
TEXT = {"prompt": "Sardines", "max_tokens": 24, "ignore_eos": True}
CHAT = {"messages": [{"role": "user", "content": "When is high water?"}], "max_tokens": 150}
CALL = CHAT | {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
LETTERS = {"logit_bias": {str(token): 30 for token in range(69, 73)}}  # From a to d.
FORMAT = {"type": "json_schema", "json_schema": {"name": "tide", "schema": SCHEMA}}
KINDS = [
    TEXT,
    TEXT | {"temperature": 0, "logprobs": 3},
    TEXT | {"seed": 2**64 - 1, "top_p": 0.8, "top_k": 40, "min_p": 0.01},
    TEXT | {"repetition_penalty": 1.4, "frequency_penalty": 1, "presence_penalty": -0.5},
    TEXT | LETTERS | {"stop": ["ab", "ccc"], "n": 4, "max_tokens": 90},
    TEXT | LETTERS | {"stop_token_ids": [70], "min_tokens": 5},
    TEXT | {"prompt": ["a", "bc" * 20, "a"], "n": 2},
    TEXT | {"prompt": [[5, 6], [7]], "echo": True, "logprobs": 2, "n": 2, "seed": 3},
    TEXT | {"echo": True, "logprobs": 1, "max_tokens": 0},
    TEXT | {"echo": True, "max_tokens": 0, "n": 2},
    TEXT | {"max_tokens": 1},
    TEXT | {"max_tokens": 1200},
    CHAT | {"logprobs": True, "top_logprobs": 2, "n": 3},
    CHAT | {"response_format": FORMAT, "n": 2},
    CHAT | {"response_format": {"type": "json_object"}, "frequency_penalty": 0.3},
    CHAT | {"tools": TOOLS},
    CALL | {"n": 2},
    {"input": ["a", "bc"]},
    {"input": "a", "encoding_format": "base64"},
    {"prompt": ""},
    TEXT | {"temperature": -1},
    {"query": "a", "documents": ["b"]},
    {"stream": True},
]


class Files:
    def __init__(self, model, folder):
        self.model, self.requests, self.results = model, folder / "in.jsonl", folder / "out.jsonl"

    def ask(self, requests):
        self.requests.write_text("".join(json.dumps(request) + "\n" for request in requests))

    def answer(self, requests, *flags, **options):
        self.ask(requests)
        self.results.unlink(missing_ok=True)
        done = run("batch", self.model, self.requests, self.results, *flags, **options)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in self.results.read_bytes().splitlines()]

    def verify(self, results, *flags, **options):
        if results is not None:
            self.results.write_text("".join(json.dumps(result) + "\n" for result in results))
        before = self.results.read_bytes()
        done = run("verify", self.model, self.requests, self.results, *flags, **options)
        assert self.results.read_bytes() == before
        self.log = done.stderr
        return done

    def passes(self, results=None, *flags, **options):
        done = self.verify(results, *flags, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return bool(re.fullmatch(r".*: (\d+) of \1 results are exactly what .*\n", done.stdout))

    def findings(self, results=None, *flags, **options):
        """By the number of the result's line, and negative for a request's."""
        done = self.verify(results, *flags, **options)
        assert done.returncode == 1 and "results passed; " in done.stderr, done.stdout + done.stderr
        lines = [line.split(":", 2) for line in done.stdout.splitlines()]
        signs = {str(self.results): 1, str(self.requests): -1}
        return {signs[name] * int(number): why.strip() for name, number, why in lines}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    checkpoints.random_model(max_position_embeddings=4096).save_pretrained(folder)
    inner = checkpoints.byte_tokenizer(checkpoints.VOCABULARY, SPECIALS)
    PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=TEMPLATE).save_pretrained(folder)
    return folder


@pytest.fixture
def files(model, tmp_path):
    return Files(model, tmp_path)


def body(result):
    return result["response"]["body"]


def tokens(result, choice=0):
    return result["transcript"]["token_ids"][choice]


def without(key, members):
    return {name: value for name, value in members.items() if name != key}


def test_an_honest_file_passes_however_it_is_packed(files):
    results = files.answer(KINDS)
    assert [bool(result["error"]) for result in results] == [False] * (len(KINDS) - 4) + [True] * 4
    assert body(results[16])["choices"][0]["finish_reason"] == "tool_calls"
    assert "stop" in {choice["finish_reason"] for choice in body(results[4])["choices"]}
    assert files.passes() and "generated again" not in files.log
    assert files.passes(None, "--max-batch-tokens=7", "--threads=1", "--no-prefix-cache")
    assert files.passes(None, "--max-seqs=2", "--no-speculation")
    assert files.passes([dict(reversed(result.items())) for result in results])


def test_a_transcript_has_the_tokens_and_seeds_that_the_server_would_use(files, model):
    [result] = files.answer([TEXT | {"prompt": ["a", "bc"], "n": 2}])
    seeds = result["transcript"]["seeds"]
    assert len(set(seeds)) == 2 and set(result["transcript"]) == {"seeds", "token_ids"}
    with Server(model) as server:
        served = [
            choice["text"]
            for prompt, seed in zip(["a", "bc"], seeds, strict=True)
            for choice in ok(
                server, "/v1/completions", TEXT | {"prompt": prompt, "n": 2, "seed": seed}
            )["choices"]
        ]
        assert served == [choice["text"] for choice in body(result)["choices"]]
        choices = server.generate("bc", 24, n=2, sampling={"seed": seeds[1]}).choices
        assert [list(choice.token_ids) for choice in choices] == [tokens(result, i) for i in (2, 3)]
        # No client of the server can hand the engine a transcript.
        assert (
            call(server, "/v1/completions", TEXT | {"transcript": result["transcript"]})[0] == 400
        )


def test_it_names_the_line_and_the_first_wrong_token(files):
    results = files.answer([TEXT | LETTERS | {"n": 2, "custom_id": f"r{i}"} for i in range(8)])
    right = tokens(results[1], 1)[7]
    tokens(results[1], 1)[7:9] = [5, 5]
    tokens(results[2])[0] = 2**31 - 1
    tokens(results[3]).pop()
    tokens(results[4]).append(70)
    text = body(results[5])["choices"][1]["text"]
    body(results[5])["choices"][1]["text"] = text[:11] + "!" + text[12:]
    body(results[6])["choices"][0]["text"] = body(results[6])["choices"][0]["text"][:20]
    found = files.findings(results)
    assert list(found) == [2, 3, 4, 5, 6, 7] and "2 of 8 results passed; 6 different" in files.log
    letter = "abcd"[right - 69]
    assert found[2] == (
        f'request 2 ("r1"): token 7 of choice 1 is 5 "!", and the model gives {right} "{letter}"'
    )
    assert "token 0 of choice 0 is 2147483647" in found[3]
    assert "token 23 of choice 0 is missing" in found[4]
    assert "token 24 of choice 0 is 70" in found[5] and found[5].endswith("gives none")
    assert "choices[1].text after 11 bytes" in found[6] and "from its token 11 on" in found[6]
    assert "from its token 20 on" in found[7]


def forgeries(value):
    """Each way to change one thing in it, with the key nearest to the change."""
    if isinstance(value, dict):
        yield "extra", value | {"extra": 1}
        for key, member in value.items():
            yield f"no {key}", without(key, value)
            for where, forged in forgeries(member):
                yield where or key, value | {key: forged}
    elif isinstance(value, list):
        yield "", [*value, value[-1] if value else 1]
        if value:
            yield "", value[:-1]
            for where, forged in forgeries(value[-1]):
                yield where, [*value[:-1], forged]
    elif isinstance(value, str):
        yield "", value + "x"
    elif isinstance(value, float):
        yield "", value + max(abs(value), 1e-30) * 2e-7
    else:
        yield "", 1 if value is None else value + 1


@pytest.mark.parametrize(
    "asked",
    [
        TEXT | {"max_tokens": 3, "logprobs": 2, "echo": True, "n": 2},
        CALL | {"logprobs": True, "top_logprobs": 1},
        {"input": ["a", "b"]},
        {"input": "a", "encoding_format": "base64"},
        {"query": "a", "documents": ["b", "c"]},
        {"prompt": ""},
    ],
    ids=["completion", "call", "embedding", "base64", "rerank", "error"],
)
def test_a_change_to_any_one_value_is_caught(files, tmp_path, asked):
    if "query" in asked:
        files.model = checkpoints.save_encoder(checkpoints.random_reranker(), tmp_path / "ranker")
    if "prompt" in asked or "messages" in asked:
        asked = asked | {"seed": 1}
    results = files.answer([asked] * 130)
    count = len(list(forgeries(results[0])))
    assert 20 < count < len(results) and bool(results[0]["error"]) == (asked.get("prompt") == "")
    # What no run repeats, and what a line may leave out.
    free = {"created", "cached_tokens", "line", "no transcript", "no seeds", "no token_ids"}
    free |= {"no seed", "no completion_tokens_details"}
    if "input" in asked or "query" in asked:
        free.add("no system_fingerprint")
    caught = set()
    for i, honest in enumerate(results[:count]):
        where, results[i] = list(forgeries(honest))[i]
        reply = results[i].get("response", {}).get("body", {})
        if where not in free and not (where == "id" and reply.get("id", "").endswith("x")):
            caught.add(i + 1)
    assert {abs(number) for number in files.findings(results)} == caught


def test_another_seed_is_caught(files):
    others = files.answer([TEXT | {"seed": 2}] * 3)
    results = files.answer([TEXT | {"seed": 1}] * 2 + [TEXT] * 2)
    for result, other in zip(results, others, strict=False):
        body(result)["choices"] = body(other)["choices"]
        result["transcript"]["token_ids"] = other["transcript"]["token_ids"]
    results[0]["transcript"]["seeds"] = [2]
    results[3]["transcript"]["seeds"][0] += 1
    found = files.findings(results)
    assert list(found) == [1, 2, 3, 4] and all(" of choice 0 is " in why for why in found.values())
    assert "its seeds are not the request's" in found[1]


def test_a_quantized_copys_answers_are_caught_under_the_honest_fingerprint(files):
    asked = [TEXT | {"seed": i, "max_tokens": 300} for i in range(4)]
    asked += [TEXT | {"temperature": 0, "max_tokens": 1, "logprobs": 0}, {"input": "a"}]
    honest = files.answer(asked)
    forged = files.answer(asked, "--quantize=int8")
    assert files.passes(None, "--quantize=int8")
    assert len(files.findings()) == 6 and "6 of the results name other settings" in files.log
    for result, model in zip(forged, honest, strict=True):
        result["id"] = result["response"]["request_id"] = model["id"]
        if "system_fingerprint" in body(model):
            body(result)["system_fingerprint"] = body(model)["system_fingerprint"]
    found = files.findings(forged)
    for i in range(4):
        pairs = zip(tokens(forged[i]), tokens(honest[i]), strict=True)
        first = next(at for at, (theirs, ours) in enumerate(pairs) if theirs != ours)
        assert f"token {first} of choice 0" in found[i + 1]
    assert "token_logprobs[0]" in found[5] and "embedding[0]" in found[6]
    assert "other settings" not in files.log


def test_a_result_of_another_arithmetic_is_named_as_such(files):
    results = files.answer([TEXT] * 2)
    body(results[1])["system_fingerprint"] = "fp_0"
    assert list(files.findings(results)) == [2]
    assert "1 of the results name another version of the arithmetic" in files.log


def test_a_setting_that_changes_no_bit_may_differ(files, model, tmp_path):
    files.model = shutil.copytree(model, tmp_path / "halved")
    checkpoints.load_reference(model).bfloat16().save_pretrained(files.model)
    files.answer(KINDS[:2], "--kv-dtype=f32")
    assert files.passes(None, "--kv-dtype=f32", "--dtype=f32")


def test_an_answer_that_is_cut_or_extended_throughout_is_caught(files):
    seeded = TEXT | {"seed": 1}
    short, long = files.answer([seeded | {"max_tokens": 20}, seeded | {"max_tokens": 30}])
    results = files.answer([seeded] * 2)
    for result, other in zip(results, [short, long], strict=True):
        result["response"]["body"], result["transcript"] = body(other), other["transcript"]
    found = files.findings(results)
    assert "token 20 of choice 0 is missing" in found[1] and "token 24 of choice 0" in found[2]


def test_an_error_in_place_of_an_answer_is_caught_and_so_is_the_reverse(files):
    asked = [TEXT, {"prompt": ""}, {"input": "a"}, {"stream": True}]
    results = files.answer(asked)
    forged = [
        without("transcript", other) | {"id": result["id"]}
        for result, other in zip(results, [results[i] for i in (1, 0, 3, 2)], strict=True)
    ]
    found = files.findings(forged)
    assert 'it is the error "invalid_value", and the model gives an answer' in found[1]
    assert 'it is an answer, and the model gives the error "invalid_value"' in found[2]
    assert "it is the error" in found[3] and "it is an answer" in found[4]


def test_missing_extra_repeated_and_misplaced_results_are_caught(files):
    asked = [TEXT | {"custom_id": name} for name in "abcd"]
    a, b, c, d = files.answer(asked)
    assert files.findings([d, a, c]) == {-2: 'request 2 ("b") has no result'}
    assert files.findings([a, b, c, b, d]) == {4: "a second result for request 2"}
    assert "not in the order" in files.findings([a, c, b, d])[2]
    assert "no id of sardine batch" in files.findings([a, b, c, d, {"note": 1}])[5]
    assert len(files.findings([])) == 4
    swapped = files.findings([b | {"id": a["id"]}, a | {"id": b["id"]}, c, d])
    assert swapped[1].endswith('its custom_id is "b"') and list(swapped) == [1, 2]
    files.ask(asked[:3])
    assert files.findings([a, b, c, d]) == {4: "a result for request 4, and there are 3"}
    files.ask([asked[0] | {"user": "another"}])
    assert "its id is that of another request" in files.findings([a])[1]


def test_a_damaged_line_is_named_and_spoils_no_other(files):
    results = files.answer([TEXT] * 7)
    results[0]["transcript"]["token_ids"] = [[-1]]
    results[1]["transcript"]["seeds"] = "a"
    results[2]["transcript"]["time"] = {"unix_microseconds": 2**62, "utc_offset_seconds": 0}
    lines = [json.dumps(result, separators=(",", ":")).encode() for result in results]
    lines[3] = lines[3].replace(b'"text":', b'"text":"forged","text":')
    lines[4] = bytes(40) + lines[4][40:]
    lines[6] = lines[6][:-9]
    files.results.write_bytes(b"\n".join(lines))
    found = files.findings()
    assert set(found) == {1, 2, 3, 4, 5, -5, 7}
    assert "token_ids[0][0]" in found[1] and "seeds must be" in found[2] and "time" in found[3]
    assert "a key twice" in found[4] and "not valid JSON" in found[7]


def test_a_line_without_tokens_is_generated_again(files):
    results = files.answer(KINDS)
    for result in results:
        result.get("transcript", {}).pop("token_ids", None)
    assert files.passes(results) and "had to be generated again" in files.log
    body(results[0])["choices"][0]["text"] += "!"
    assert list(files.findings(results)) == [1]


def test_what_needs_a_seed_that_nobody_recorded_never_passes(files):
    greedy = {"temperature": 0}
    asked = [TEXT | {"seed": 1}, TEXT | greedy, TEXT | {"top_k": 1}, CALL | greedy | {"seed": 1}]
    asked += [TEXT | {"echo": True, "max_tokens": 0}, TEXT | {"logit_bias": {"70": 100}}]
    asked += [CALL | greedy] * 2
    results = [without("transcript", result) for result in files.answer(asked)]
    body(results[7])["choices"][0]["message"]["tool_calls"][0]["function"]["name"] = "time"
    found = files.findings(results)
    assert "5 of 8 results passed; 1 different, 2 impossible to check" in files.log
    assert "cannot be checked: it was sampled" in found[6]
    assert "cannot be checked: the ids of its tool calls" in found[7]
    assert "function.name" in found[8]


def test_an_output_of_the_first_release_is_generated_again(tiny_model, tmp_path):
    files = Files(shutil.copytree(tiny_model, tmp_path / "model"), tmp_path)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
    (files.model / "chat_template.jinja").write_text(template)
    shutil.copy(SAMPLES / "input.jsonl", files.requests)
    # Its arithmetic was another, so only the lines that came out as they do today can pass.
    assert run("batch", files.model, files.requests, files.results).returncode == 0
    today, then = (
        [result["error"] or body(result).get("choices") or body(result)["data"] for result in lines]
        for path in (files.results, SAMPLES / "finished.jsonl")
        for lines in [map(json.loads, path.read_bytes().splitlines())]
    )
    changed = [i + 1 for i in range(8) if today[i] != then[i]]
    shutil.copy(SAMPLES / "finished.jsonl", files.results)
    done = files.verify(None)
    assert [int(number) for number in re.findall(r": request (\d+)", done.stdout)] == changed
    assert done.returncode == bool(changed) and len(changed) <= 3
    assert "5 of the results had no token ids" in files.log
    shutil.copy(SAMPLES / "half_done.jsonl", files.results)
    assert sum("has no result" in why for why in files.findings().values()) == 2


def test_a_template_that_writes_the_date_gets_that_of_the_batch(files, tmp_path):
    def dated(form):
        (tmp_path / "dated.jinja").write_text(f"{{{{ strftime_now('{form}') }}}}{TEMPLATE}")
        return f"--chat-template={tmp_path}/dated.jinja"

    flag = dated("%c %f %s")
    asked = [CHAT | {"seed": 1, "logprobs": True, "max_tokens": 3}]
    began = time.time()
    [result] = files.answer(asked, flag, env={"TZ": "EAST-9"})
    clock = result["transcript"]["time"]
    assert began <= clock["unix_microseconds"] / 1e6 <= time.time()
    assert clock["utc_offset_seconds"] == 9 * 3600
    assert files.passes(None, flag, env={"TZ": "WEST+8"})
    for key in clock:
        forged = copy.deepcopy(result)
        forged["transcript"]["time"][key] -= 86400
        assert files.findings([forged], flag) and "1 different" in files.log
    undated = [without("transcript", result)]
    assert "cannot be checked: the chat template writes" in files.findings(undated, flag)[1]

    # A line that records no time is tried with that of its reply.
    flag = dated("%Y")
    [result] = files.answer(asked, flag)
    body(result)["created"] = result.pop("transcript")["time"]["unix_microseconds"] // 10**6
    assert files.passes([result], flag)
    body(result)["created"] = 0
    assert "cannot be checked" in files.findings([result], flag)[1]


def test_the_model_may_lie_elsewhere_than_it_did(files, model, tmp_path):
    asked = [{"prompt": ""}, TEXT | {"model": str(model)}, TEXT | {"model": "other"}]
    results = files.answer([*asked, TEXT | {"custom_id": "a"}, TEXT | {"custom_id": "a"}])
    assert results[2]["error"]["code"] == "model_not_found"
    files.model = shutil.copytree(model, tmp_path / "elsewhere")
    assert files.passes() and f'calls the model "{model}"' in files.log
    assert len(files.findings(None, "--served-model-name=m")) == 5
    checkpoints.edit_json(files.model / "config.json", rms_norm_eps=0.01)
    assert list(files.findings()) == [2, 4] and "name other weights" in files.log


def test_files_as_people_save_them_read_like_clean_ones(files):
    files.answer(KINDS[:3] + KINDS[-6:])
    clean = {path: path.read_bytes() for path in (files.requests, files.results)}
    for save in (
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")[:-2],
        lambda data: b"\n" + data.replace(b"\n", b"\n \t\n\n"),
    ):
        for path, data in clean.items():
            path.write_bytes(save(data))
            assert files.passes()


def test_wrong_files_get_one_clear_error(files, tmp_path):
    files.answer([TEXT])
    (tmp_path / "wide").write_bytes(files.results.read_text().encode("utf-16"))
    for requests, results, message in [
        (files.results, files.requests, "holds no result of sardine batch"),
        (files.results, files.results, "both the requests and the results"),
        (files.requests, tmp_path / "absent", "No such file"),
        (tmp_path, files.results, "regular file"),
        (files.requests, tmp_path / "wide", "UTF-16"),
    ]:
        done = run("verify", files.model, requests, results)
        assert (done.returncode, done.stdout) == (1, "") and message in done.stderr, done.stderr
    assert not (tmp_path / "absent").exists()
    assert run("verify", files.model, files.requests).returncode == 2
