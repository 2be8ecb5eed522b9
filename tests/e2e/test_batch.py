"""`sardine batch`, held to the server's own answers."""

import hashlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from safetensors.numpy import load_file, save_file

import checkpoints
from http_calls import ok
from paths import ROOT, SARDINE
from server import PATIENCE, Server, environment, eventually, run

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
SAMPLES = ROOT / "tests/e2e/batch_samples"  # Written by the first release.
SHORT = {"prompt": "a", "max_tokens": 1}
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

    def resume(self, *flags):
        done = run(*self.arguments, *flags)
        assert done.returncode == 0, done.stderr
        self.log = done.stderr
        return results(self.output)

    def refusal(self, *flags):
        before = self.output.read_bytes()
        done = run(*self.arguments, *flags)
        assert done.returncode == 1 and self.output.read_bytes() == before, done.stderr
        return done.stderr

    def add(self, *lines):
        with self.input.open("ab") as file:
            file.write(jsonl(lines))

    def start(self, **options):
        return subprocess.Popen([SARDINE, *self.arguments], env=environment(), **options)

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
    for held in (
        of_others,
        b"my notes\n",
        b"my notes",
        "my notes\n".encode("utf-16-be"),
        b"\0\0\1",
    ):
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


@pytest.mark.parametrize("name", ["finished", "half_done"])
def test_an_output_of_the_first_release_resumes(batch, name):
    shutil.copy(SAMPLES / "input.jsonl", batch.input)
    shutil.copy(SAMPLES / f"{name}.jsonl", batch.output)
    *stored, cut = batch.output.read_bytes().split(b"\n")
    assert (len(stored) == 8, cut == b"") == (name == "finished",) * 2
    lines = batch.resume("--served-model-name=m")
    assert [line["custom_id"] for line in lines] == list("abcdefgh")
    assert set(stored) <= set(batch.output.read_bytes().splitlines())
    assert "8 of 8 requests, 2 failed" in batch.log
    # From now on the output says what answered it.
    batch.add(SHORT)
    batch.resume("--served-model-name=m")
    assert "other settings" in batch.refusal("--served-model-name=m", "--quantize=int8")


def test_the_identity_in_an_id_is_a_format(batch, model_copy):
    """Worked out here from the files, so that no build can change it unnoticed."""

    def digest(*values):
        encoded = [v.encode() if isinstance(v, str) else v for v in values]
        return hashlib.sha256(b"".join(b"%d:%s" % (len(v), v) for v in encoded)).hexdigest()[:16]

    values = []
    for name in ("chat_template.jinja", "config.json", "generation_config.json", "tokenizer.json"):
        values += [name, (model_copy / name).read_bytes()]
    for name, tensor in sorted(load_file(model_copy / "model.safetensors").items()):
        values += [name, "F32 " + ",".join(map(str, tensor.shape)), tensor.tobytes()]
    settings = digest("cpu", "f32", "int16", "scaled16", "", "", "200000")
    assert batch(jsonl([SHORT]))[0]["id"].endswith(f"_{digest(*values)}_{settings}")


@pytest.mark.parametrize("line", [SHORT, {"input": "a"}], ids=["completion", "embedding"])
def test_other_weights_are_refused_and_the_same_resume(batch, model_copy, line):
    batch(jsonl([line, line]))
    weights = model_copy / "model.safetensors"
    tensors = {name: tensor.copy() for name, tensor in load_file(weights).items()}
    tensors["model.layers.1.mlp.up_proj.weight"][33, 7] += 1
    save_file(tensors, weights, {"format": "pt"})
    assert "another model" in batch.refusal()
    batch.add(line)
    with batch.output.open("ab") as file:
        file.write(b'{"id":"batch_req_3')
    assert "another model" in batch.refusal()

    weights.unlink()
    same = checkpoints.random_model(max_position_embeddings=200_000)
    same.save_pretrained(model_copy, max_shard_size="100KB")
    (model_copy / "README.md").write_text("It changes no answer.")
    assert not weights.exists() and len(batch.resume()) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("generation_config.json", '{"temperature": 0.5}'),
        ("tokenizer_config.json", '{"eos_token": "a"}'),
        ("added_tokens.json", "{}"),
        ("chat_template.jinja", TEMPLATE + "!"),
        ("chat_template.json", '{"chat_template": "a"}'),
        ("additional_chat_templates/tool_use.jinja", TEMPLATE),
        ("sentence_bert_config.json", '{"do_lower_case": true}'),
    ],
)
def test_a_changed_file_beside_the_weights_is_refused(batch, model_copy, name, text):
    batch(jsonl([SHORT]))
    batch.add(SHORT)
    (model_copy / name).parent.mkdir(exist_ok=True)
    (model_copy / name).write_text(text)
    assert "another model" in batch.refusal()


def test_a_vocabulary_in_the_older_files_is_part_of_the_identity(tmp_path):
    folder = tmp_path / "m"
    checkpoints.random_encoder().save_pretrained(folder)
    specials = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
    (folder / "vocab.txt").write_text(specials + "a\nb\n")
    batch = Batch(folder, tmp_path)
    assert batch(jsonl([{"input": "a"}]))[0]["error"] is None
    (folder / "vocab.txt").write_text(specials + "b\na\n")
    assert "another model" in batch.refusal()


def test_an_embedders_pooling_is_part_of_its_identity(tmp_path):
    folder = checkpoints.save_encoder(checkpoints.random_encoder(), tmp_path / "m")
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    modules = [{"path": at, "type": f"sentence_transformers.models.{kind}"} for at, kind in modules]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    checkpoints.edit_json(folder / "1_Pooling/config.json", pooling_mode="mean")
    batch = Batch(folder, tmp_path)
    assert batch(jsonl([{"input": "a"}]))[0]["error"] is None
    checkpoints.edit_json(folder / "1_Pooling/config.json", pooling_mode="cls")
    assert "another model" in batch.refusal()


def test_only_settings_that_change_answers_must_stay(batch, tmp_path):
    batch(jsonl([SHORT, {"input": "a"}]))
    batch.add(SHORT, SHORT)
    (tmp_path / "other.jinja").write_text(TEMPLATE + "!")
    for flag in [
        "--quantize=int4",
        "--dtype=bf16",
        "--dtype=f32",
        "--kv-dtype=f32",
        "--max-model-len=64",
        "--kv-cache-tokens=64",
        "--allow-special-tokens",
        f"--chat-template={tmp_path}/other.jinja",
    ]:
        assert "other settings" in batch.refusal(flag), flag
    harmless = ["--threads=1", "--max-seqs=2", "--max-batch-tokens=7", "--no-prefix-cache"]
    harmless += ["--no-speculation", "--kv-dtype=scaled16", "--max-model-len=200000"]
    assert len(batch.resume(*harmless)) == 4


def test_an_input_that_is_written_anew_during_a_run_fails_it(batch):
    old, new = (jsonl(SHORT | {"prompt": f"{c}{i:5}"} for i in range(20_000)) for c in "ab")
    batch.input.write_bytes(old)
    with batch.start(stderr=subprocess.PIPE) as process:
        eventually(batch.size)
        process.send_signal(signal.SIGSTOP)
        batch.input.write_bytes(new)
        process.send_signal(signal.SIGCONT)
        assert b"was changed during the batch" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1
    batch.input.write_bytes(old)
    assert len(batch.resume()) == 20_000 and "of the results already" in batch.log


def test_zeros_from_a_power_cut_lose_no_whole_line(batch):
    expected = batch(jsonl(requests(100)))
    kept = b"".join(batch.output.read_bytes().splitlines(keepends=True)[:90])
    batch.output.write_bytes(kept + bytes(4096))
    assert batch.resume() == expected and batch.output.read_bytes().startswith(kept)
    assert "has 90 of the results" in batch.log
    batch.output.write_bytes(bytes(4096))
    assert batch.resume() == expected


def test_the_failures_of_the_whole_output_are_counted(batch):
    batch(jsonl([SHORT, {"prompt": ""}]))
    batch.resume()
    assert "2 of 2 requests, 1 failed" in batch.log
    batch.add([], SHORT)
    batch.resume()
    assert "4 of 4 requests, 2 failed" in batch.log


def codes(lines):
    return [line["error"] and line["error"]["code"] for line in lines]


def test_a_line_for_another_model_gets_an_error_unless_the_file_names_no_other(batch, model_copy):
    def naming(*names):
        return codes(batch(jsonl(SHORT | {"model": name} for name in names)))

    missing = "model_not_found"
    assert naming("other/model", str(model_copy), None) == [missing, None, None]
    assert naming("other/model", f"{model_copy}/", f"{model_copy}/.") == [missing, None, None]
    assert naming("gpt-a", "gpt-b", None) == [missing, missing, None]
    assert naming(7) == ["invalid_request"]
    assert naming("gpt-a", None, "gpt-a") == [None] * 3
    batch.add(SHORT | {"model": str(model_copy)})
    assert "now it names several" in batch.refusal()

    batch.output.unlink()
    batch.input.write_bytes(jsonl(SHORT | {"model": name} for name in ("m", str(model_copy))))
    assert codes(batch.resume("--served-model-name=m")) == [None, None]


def test_a_custom_id_is_answered_once(batch):
    lines = [SHORT | {"custom_id": name} for name in ("a", "b", "a", None, None, 1, "1")]
    twice = "duplicate_custom_id"
    assert codes(batch(jsonl(lines))) == [None, None, twice, None, None, None, None]
    with batch.input.open("a") as file:
        file.write('{"custom_id": "\\u0062", "url": "/v1/embeddings", "body": {"input": "a"}}')
    assert codes(batch.resume())[-1] == twice
    faulty_first = [SHORT | {"custom_id": "a", "stream": True}, SHORT | {"custom_id": "a"}]
    assert codes(batch(jsonl(faulty_first))) == ["invalid_request", twice]


def test_a_terminal_gets_a_bar(batch):
    batch.input.write_bytes(jsonl(requests(5)))
    screen, terminal = os.openpty()
    command = [SARDINE, *batch.arguments]
    subprocess.run(command, stderr=terminal, env=environment(), timeout=PATIENCE, check=True)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"\r[" + b"#" * 24 + b"] 5 of 5 requests" in shown


def test_a_line_may_have_many_prompts_and_one_that_never_fits_fails_as_too_large(batch):
    many = {"prompt": ["a", "bc"] * 1024, "max_tokens": 2, "seed": 1, "logprobs": 0}
    scored = {"prompt": [[5] * 3000] * 600, "echo": True, "max_tokens": 0, "logprobs": 20}
    lines = batch(jsonl([many | {"prompt": "a"}, many | {"prompt": "bc"}, many, scored]))
    a, bc, together = (line["response"]["body"]["choices"] for line in lines[:3])
    assert together == [choice | {"index": i} for i, choice in enumerate((a + bc) * 1024)]
    assert lines[3]["response"]["status_code"] == 400
    assert lines[3]["error"]["code"] == "reply_too_large"
