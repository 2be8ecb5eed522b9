"""`sardine batch`, held to the server's own answers."""

import hashlib
import json
import os
import random
import resource
import subprocess

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

from http_calls import ok
from paths import SARDINE
from server import PATIENCE, Server, environment, eventually, run

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
REPLIES = {
    "/v1/completions": Completion,
    "/v1/chat/completions": ChatCompletion,
    "/v1/embeddings": CreateEmbeddingResponse,
}


def requests(count, tokens=20):
    rng = random.Random(count)
    for i in range(count):
        url = rng.choice(list(REPLIES))
        text = rng.choice(["", "a shared start " * 4]) + "é" * rng.randrange(40) + str(i)
        body = {"seed": i, "max_tokens": rng.randrange(1, tokens), "ignore_eos": True}
        if "chat" in url:
            body["messages"] = [{"role": "user", "content": text}]
        else:
            body = body | {"prompt": text} if "completions" in url else {"input": text}
        yield {"custom_id": f"r{i}", "method": "POST", "url": url, "body": body}


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def results(path):
    """Without what differs between runs: times, completions' ids and what was cached."""
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    for line in lines:
        if line["response"]:
            line["response"]["body"].pop("created", None)
            line["response"]["body"].pop("id", None)
            line["response"]["body"].get("usage", {}).pop("prompt_tokens_details", None)
    return lines


class Batch:
    def __init__(self, model, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.arguments = ["batch", str(model), str(self.input), str(self.output)]

    def __call__(self, data):
        self.input.write_bytes(data)
        self.output.unlink(missing_ok=True)
        return self.resume()

    def resume(self):
        done = run(*self.arguments)
        assert done.returncode == 0, done.stderr
        return results(self.output)

    def start(self):
        return subprocess.Popen([SARDINE, *self.arguments], env=environment())

    def size(self):
        return self.output.stat().st_size if self.output.exists() else 0


@pytest.fixture
def batch(model_copy, tmp_path):
    (model_copy / "chat_template.jinja").write_text(TEMPLATE)
    return Batch(model_copy, tmp_path)


def test_each_result_is_what_the_server_answers_in_the_order_of_the_input(batch, model_copy):
    asked = list(requests(60))
    lines = batch(jsonl(asked))
    assert len({line["id"] for line in lines}) == len(asked)
    with Server(model_copy) as server:
        for request, line in zip(asked, lines, strict=True):
            assert (line["custom_id"], line["error"]) == (request["custom_id"], None)
            assert line["response"]["status_code"] == 200
            body, served = line["response"]["body"], ok(server, request["url"], request["body"])
            REPLIES[request["url"]].model_validate(body | {"created": 0, "id": ""})
            key = "data" if "data" in served else "choices"
            assert body[key] == served[key]


def test_a_plain_line_is_a_body(batch):
    asked = list(requests(12))
    plain = batch(jsonl(r["body"] | {"custom_id": r["custom_id"]} for r in asked))
    for ours, theirs in zip(plain, batch(jsonl(asked)), strict=True):
        assert ours["custom_id"] == theirs["custom_id"]
        for key in ("data", "choices"):
            assert ours["response"]["body"].get(key) == theirs["response"]["body"].get(key)


def test_a_file_as_people_save_it_reads_like_a_clean_one(batch):
    clean = jsonl(requests(9))
    expected = batch(clean)
    crlf, blank = clean.replace(b"\n", b"\r\n"), b"\n" + clean.replace(b"\n", b"\n \t\n\n")
    for data in [b"\xef\xbb\xbf" + clean, crlf, blank, clean[:-1], b"\xef\xbb\xbf" + crlf[:-2]]:
        assert batch(data) == expected
    assert batch(b"") == batch(b"\n\n") == []


def test_a_bad_line_gets_its_own_error_and_spoils_no_other(batch):
    good = b'{"prompt": "a", "max_tokens": 1}'
    faults = {
        b'{"prompt": ': "invalid_json",
        b'{"prompt": "\xff"}': "invalid_json",
        b"[1]": "must be a JSON object",
        b'{"custom_id": "x"}': "it needs url and body",
        b'{"url": "/v1/images", "body": {}}': "/v1/images",
        b'{"prompt": "a", "stream": true}': "stream must be false",
        b'{"prompt": "a", "temperature": -1}': "temperature must be from",
        b'{"prompt": "a", "colour": 1}': "colour is not supported",
        b'{"prompt": "' + b"a" * (17 << 20) + b'"}': "more than 16777216 bytes",
    }
    lines = batch(b"".join(bad + b"\n\n" + good + b"\n" for bad in faults))
    assert [line["error"] for line in lines[1::2]] == [None] * len(faults)
    for i, (line, cause) in enumerate(zip(lines[::2], faults.values(), strict=True)):
        assert line["error"]["line"] == 3 * i + 1
        assert cause in line["error"]["code"] + line["error"]["message"]


def test_after_kill_9_it_goes_on_with_no_line_lost_or_doubled(batch):
    expected = batch(jsonl(requests(1500, tokens=120)))
    whole = batch.size()
    batch.output.unlink()
    for share in (0.05, 0.15, 0.25):
        with batch.start() as process:
            eventually(lambda least=whole * share: batch.size() > least)
            process.kill()
        assert batch.size() < whole
        os.truncate(batch.output, batch.size() - 7)  # As if it had died within a write.
    assert batch.resume() == expected
    finished = batch.output.read_bytes()
    batch.resume()
    assert batch.output.read_bytes() == finished


def test_a_full_disk_loses_nothing(batch):
    expected = batch(jsonl(requests(40)))
    batch.output.unlink()
    limit = (resource.RLIMIT_FSIZE, (5000, 5000))
    done = run(*batch.arguments, preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode != 0 and "the same command goes on from here" in done.stderr
    assert batch.resume() == expected


def test_a_file_that_holds_anything_else_is_left_alone(batch):
    batch(jsonl(requests(3)))
    of_others = batch.output.read_bytes()
    batch.input.write_bytes(jsonl(requests(4)))
    for held in (of_others, b"my notes\n", b"my notes"):
        batch.output.write_bytes(held)
        done = run(*batch.arguments)
        assert done.returncode != 0 and str(batch.output) in done.stderr
        assert batch.output.read_bytes() == held
    assert "is the input too" in run(*batch.arguments[:3], batch.input).stderr


def test_a_folder_is_the_same_model_however_it_is_spelled(batch):
    batch(jsonl(requests(3)))
    command, model, *files = batch.arguments
    assert "3 of the results already" in run(command, f"{model}/./", *files).stderr


def test_the_results_that_a_release_left_are_taken_up(batch):
    """An id is a format: it ties a stored result to its line and to the model's name."""
    batch.input.write_text('{"prompt": "a"}\n')
    digest = hashlib.sha256(b'1\nm\n{"prompt": "a"}').hexdigest()[:16]
    stored = f'{{"id":"batch_req_1_{digest}","custom_id":null,"response":null,"error":null}}\n'
    batch.output.write_text(stored)
    done = run(*batch.arguments, "--served-model-name=m")
    assert done.returncode == 0 and batch.output.read_text() == stored, done.stderr


def test_a_terminal_gets_a_bar(batch):
    batch.input.write_bytes(jsonl(requests(5)))
    screen, terminal = os.openpty()
    command = [SARDINE, *batch.arguments]
    subprocess.run(command, stderr=terminal, env=environment(), timeout=PATIENCE, check=True)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"\r[" + b"#" * 24 + b"] 5 of 5 requests" in shown
