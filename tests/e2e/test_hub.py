"""The hub client against a mock hub, and beside huggingface_hub in one cache."""

import json
import random
import re
import resource
import shutil
import socket
import ssl
import subprocess
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest
from huggingface_hub.utils import WeakFileLock

from mock_hub import PATIENCE, Fault, MockHub, etag
from paths import BUILD

REPO = "org/name"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
CDN = "^/cdn/"
MIB = 1 << 20
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"version": "1.0"}',
    "generation_config.json": b'{"eos_token_id": [1, 2]}',
    "special_tokens_map.json": b"",
}
NEEDED = SMALL | {WEIGHTS: random.Random(0).randbytes(6 * MIB)}
UNNEEDED = {"README.md": b"# A model", "pytorch_model.bin": b"pickle", "extra.safetensors": b"x"}
MODULES = {
    "": "Transformer",
    "1_Pooling": "Pooling",
    "2_Dense": "Dense",
    "3_Normalize": "Normalize",
}
EMBEDDER = {
    "modules.json": json.dumps(
        [{"path": path, "type": f"sentence_transformers.models.{t}"} for path, t in MODULES.items()]
    ).encode(),
    "sentence_bert_config.json": b'{"max_seq_length": 8}',
    "config_sentence_transformers.json": b'{"prompts": {}}',
    "chat_template.json": b'{"chat_template": ""}',
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
    "1_Pooling/config.json": b'{"pooling_mode": "cls"}',
    "2_Dense/config.json": b'{"bias": true}',
}
BESIDE = {
    "added_tokens.json": b'{"<berth>": 257}',
    "adapter_config.json": b'{"peft_type": "LORA"}',
    "additional_chat_templates/default.jinja": b"{{ messages }}",
}
VOCABULARIES = [{"vocab.txt": b"[UNK]"}, {"vocab.json": b"{}", "merges.txt": b"a b"}]
DENSE = {f"2_Dense/{WEIGHTS}": b"dense"}
COPIES = {"onnx/config.json": b"{}", f"openvino/{WEIGHTS}": b"x", "2_Dense/pytorch_model.bin": b"x"}
WEIGHTS_HASH = etag(WEIGHTS, NEEDED[WEIGHTS])


class Client:
    """Runs the resolve_model program with an environment of its own."""

    def __init__(self, hub: MockHub, home: Path):
        self.hub = hub
        self.log = ""
        self.processes: list[subprocess.Popen] = []
        self.move_to(home)

    def move_to(self, home: Path) -> None:
        self.home = home
        self.cache = home / "hub"
        self.repo = self.cache / "models--org--name"
        self.blob = self.repo / "blobs" / WEIGHTS_HASH
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, model: str = REPO, *flags: str, popen=None, **env: str) -> subprocess.Popen:
        process = subprocess.Popen(
            [BUILD / "resolve_model", model, *flags],
            env={"HF_HOME": str(self.home), "HF_ENDPOINT": self.hub.url + "/"} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **(popen or {}),
        )
        self.processes.append(process)
        return process

    def finish(self, process: subprocess.Popen, code: int = 0) -> Path:
        out, self.log = process.communicate(timeout=PATIENCE)
        assert process.returncode == code, self.log
        return Path(out.strip())

    def resolve(self, *args, **env) -> Path:
        self.hub.requests.clear()
        return self.finish(self.start(*args, **env))

    def error(self, model: str = REPO, *flags, **env) -> str:
        self.finish(self.start(model, *flags, **env), code=1)
        line = self.log.splitlines()[-1]
        assert line.startswith(f'error: model "{model}": ')
        return line

    def python_download(self, name: str | None = None, **options) -> Path:
        """Downloads one file, or the whole snapshot, with huggingface_hub."""
        options |= {"cache_dir": self.cache, "endpoint": self.hub.url, "token": False}
        if name is None:
            return Path(huggingface_hub.snapshot_download(REPO, **options))
        return Path(huggingface_hub.hf_hub_download(REPO, name, **options))


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.publish(REPO, NEEDED | UNNEEDED)
        yield hub


@pytest.fixture
def client(hub, tmp_path, monkeypatch):
    # Whatever the caller's environment says, huggingface_hub talks to the mock and only to it.
    def mock_only(host, *args, lookup=socket.getaddrinfo, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return lookup(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", mock_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    client = Client(hub, tmp_path / "home")
    yield client
    for process in client.processes:
        with process:
            process.kill()


@pytest.fixture
def dead_url():
    """A port of ours that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose certificate for 127.0.0.1 is certificate.pem."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 8 MiB, mounted in the namespace of a child and reached through that."""
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as child:
        if (answer := child.stdout.readline().strip()) != "mounted":
            pytest.skip(f"this system allows no mount in a namespace: {answer}")
        yield Path(f"/proc/{child.pid}/root{folder}")


def fill(disk: Path) -> Path:
    """Takes all the room that is left, in a file that is returned."""
    ballast = disk / "ballast"
    with pytest.raises(OSError, match="No space left"):
        ballast.write_bytes(bytes(9 * MIB))
    return ballast


def assert_python_can_finish(client: Client, copy: Path) -> None:
    """huggingface_hub completes a copy of the cache, which we can then use as it is."""
    other = Client(client.hub, shutil.copytree(client.home, copy, symlinks=True))
    folder = other.python_download()
    assert contents(folder) == NEEDED | UNNEEDED
    assert huggingface_hub.scan_cache_dir(other.cache).warnings == []
    assert other.resolve(HF_HUB_OFFLINE="1") == folder


def contents(folder: Path) -> dict[str, bytes]:
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def ranges(hub: MockHub) -> list[str | None]:
    """The Range header of each request to the CDN."""
    return [request.headers.get("range") for request in hub.requests if request.on_cdn]


def index_of(*shards: str) -> dict[str, bytes]:
    return {INDEX: json.dumps({"weight_map": dict(enumerate(shards))}).encode()}


def start_and_stall(client: Client) -> subprocess.Popen:
    """Starts a download, and returns once it hangs with 1 MiB of the weights on disk."""
    client.hub.faults.append(Fault(CDN, times=1, stall_after=MIB))
    process = client.start(HF_HUB_DOWNLOAD_TIMEOUT=str(PATIENCE))
    deadline = time.monotonic() + PATIENCE
    while not (client.partial.exists() and client.partial.stat().st_size == MIB):
        assert time.monotonic() < deadline and process.poll() is None
        time.sleep(0.01)
    return process


def waits_for_lock(process: subprocess.Popen) -> bool:
    return any("waiting for another process" in line for line in process.stderr)


# What is fetched


@pytest.mark.parametrize("redirects", [True, False])
def test_fetches_only_what_serving_needs(hub, client, redirects):
    hub.redirects = redirects
    assert contents(client.resolve()) == NEEDED
    progress = [line for line in client.log.splitlines() if WEIGHTS in line]
    assert progress[0] == f"progress: {WEIGHTS} 0 {6 * MIB}"
    assert progress[-1] == f"progress: {WEIGHTS} {6 * MIB} {6 * MIB}"


def test_shards_come_from_the_index(hub, client):
    shards = {"a.safetensors": b"1", "sub/b #?%é.safetensors": b"2", "twin.safetensors": b"1"}
    files = SMALL | index_of(*shards, "a.safetensors") | shards
    hub.publish(REPO, files | UNNEEDED)
    folder = client.resolve()
    assert contents(folder) == files
    assert client.resolve() == folder and hub.requests == []
    (folder / "twin.safetensors").unlink()
    assert "twin.safetensors is not in the cache" in client.error(HF_HUB_OFFLINE="1")


def test_modules_come_from_their_list(hub, client):
    hub.publish(REPO, NEEDED | EMBEDDER | DENSE | COPIES)
    refused = Path(client.error(REPO, "--refuse").partition("refused ")[2])
    assert contents(refused) == SMALL | EMBEDDER
    folder = client.resolve()
    assert contents(folder) == NEEDED | EMBEDDER | DENSE
    assert client.resolve() == folder and hub.requests == []


@pytest.mark.parametrize("name", EMBEDDER | DENSE)
def test_missing_file_of_an_embedder_is_not_passed_over(hub, client, name):
    files = SMALL | {WEIGHTS: b"1"} | EMBEDDER | DENSE
    hub.publish(REPO, files)
    (client.resolve() / name).unlink()
    client.resolve(HF_HUB_OFFLINE="1")
    assert f"using the cached files without {name}," in client.log
    client.python_download(allow_patterns=["config.json"])  # It leaves a list of the files.
    assert f"the model has {name}, but it is not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == files


def test_every_file_that_changes_an_answer_is_fetched(hub, client):
    hub.publish(REPO, NEEDED | BESIDE | VOCABULARIES[0] | VOCABULARIES[1])
    assert contents(client.resolve()) == NEEDED | BESIDE


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_a_vocabulary_stands_in_for_tokenizer_json(hub, client, vocabulary):
    files = {"config.json": b"{}", WEIGHTS: b"1"} | vocabulary
    hub.publish(REPO, files | UNNEEDED)
    folder = client.resolve()
    assert contents(folder) == files
    assert client.resolve() == folder and hub.requests == [] and client.log == ""


def test_a_cached_vocabulary_does_not_hide_tokenizer_json(hub, client):
    hub.publish(REPO, NEEDED | VOCABULARIES[0])
    for name in ["config.json", "vocab.txt", WEIGHTS]:
        client.python_download(name)
    assert contents(client.resolve()) == NEEDED | VOCABULARIES[0]


def test_an_adapter_alone_is_named(hub, client):
    hub.publish(REPO, {"adapter_config.json": b"{}", "adapter_model.safetensors": b"1"})
    assert "an adapter (adapter_config.json)" in client.error()
    client.python_download()
    assert "an adapter (adapter_config.json)" in client.error(HF_HUB_OFFLINE="1")


def test_an_id_with_no_organisation(hub, client):
    hub.publish("gpt2", NEEDED)
    folder = client.resolve("gpt2")
    assert contents(folder) == NEEDED
    assert client.resolve("gpt2@main", HF_HUB_OFFLINE="1") == folder
    theirs = huggingface_hub.snapshot_download(
        "gpt2", cache_dir=client.cache, local_files_only=True
    )
    assert Path(theirs) == folder


def test_single_file_beats_the_index(hub, client):
    hub.publish(REPO, NEEDED | index_of("extra.safetensors") | UNNEEDED)
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7", None])
def test_revisions(hub, client, revision):
    files = NEEDED | {"config.json": b"{}"}
    commit = hub.publish(REPO, files, revision or "unnamed")
    folder = client.resolve(f"{REPO}@{revision or commit}")
    assert folder == client.repo / "snapshots" / commit and contents(folder) == files
    assert contents(client.repo / "refs") == ({revision: commit.encode()} if revision else {})
    assert all(commit in request.path for request in hub.requests[1:])
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [], "commits share a blob"


def test_refusal_comes_before_the_weights(hub, client):
    folder = Path(client.error(REPO, "--refuse").partition("refused ")[2])
    assert contents(folder) == SMALL
    assert not any(WEIGHTS in request.path for request in hub.requests)


# The cache


def test_complete_cache_needs_no_request_and_no_write(hub, client):
    folder = client.resolve()
    shutil.rmtree(client.cache / ".locks")
    before = {path: path.lstat().st_ctime_ns for path in client.home.rglob("*")}
    assert client.resolve() == folder
    assert hub.requests == [] and client.log == ""
    assert {path: path.lstat().st_ctime_ns for path in client.home.rglob("*")} == before


def test_cache_can_be_moved(client, tmp_path):
    client.resolve()
    moved = client.cache.rename(tmp_path / "moved")
    assert contents(client.resolve(HF_HUB_CACHE=str(moved), HF_HUB_OFFLINE="1")) == NEEDED


def test_lost_blob_is_fetched_again(client):
    client.resolve()
    client.blob.unlink()
    assert contents(client.resolve()) == NEEDED


def test_python_uses_our_download(client):
    folder = client.resolve()
    assert client.python_download(local_files_only=True) == folder
    for name in NEEDED:
        assert client.python_download(name, local_files_only=True) == folder / name
    absent = huggingface_hub.try_to_load_from_cache(REPO, "chat_template.jinja", client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert scan.warnings == [] and scan.size_on_disk == sum(map(len, NEEDED.values()))


def test_we_use_pythons_snapshot(hub, client):
    folder = client.python_download()
    assert client.resolve() == folder
    assert hub.requests == [] and client.log == ""


def test_we_use_pythons_single_files_and_markers(hub, client):
    for name in NEEDED:
        client.python_download(name)
    in_modules = [name for name in EMBEDDER if name.partition("/")[0] in MODULES]
    families = ["roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"]
    older = [*(f"sentence_{family}_config.json" for family in families), *BESIDE]
    for name in {"tokenizer_config.json", "chat_template.jinja", *EMBEDDER, *older} - {*in_modules}:
        with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
            client.python_download(name)
    assert contents(client.resolve()) == NEEDED
    assert hub.requests == [] and client.log == ""


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_partial_snapshot_is_completed_at_its_own_commit(hub, client, dead_url, as_snapshot):
    names = ["config.json", "tokenizer.json", WEIGHTS]
    if as_snapshot:
        client.python_download(allow_patterns=names)
    for name in names:
        folder = client.python_download(name).parent
    hub.publish(REPO, SMALL | {WEIGHTS: b"newer"})

    hub.faults.append(Fault("/revision/", times=1, status=503))
    for env in [{"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": dead_url}, {}]:
        hub.requests.clear()
        if as_snapshot:
            assert "the model has generation_config.json, but" in client.error(**env)
        else:
            assert client.resolve(**env) == folder
            [notice] = client.log.splitlines()
            assert "using the cached files without" in notice and "generation_config.json" in notice
        assert len(hub.requests) == (0 if env else 1)

    hub.faults.append(Fault("generation_config", times=4, status=503))
    assert "generation_config.json: HTTP 503" in client.error(), "now known to exist"
    assert client.resolve() == folder and contents(folder) == NEEDED
    assert client.resolve() == folder and hub.requests == []


# Transfers that go wrong


def test_resumes_for_as_long_as_it_gets_further(hub, client):
    hub.faults.append(Fault(CDN, cut_after=MIB))
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [None] + [f"bytes={n * MIB}-" for n in range(1, 6)]


@pytest.mark.parametrize(
    "fault",
    [{"ignore_range": True}, {"status": 416}, {"headers": {"Content-Range": "bytes 5-9/10"}}],
)
def test_starts_again_if_the_server_cannot_resume(hub, client, fault):
    hub.faults += [Fault(CDN, times=1, cut_after=MIB), Fault(CDN, times=1, **fault)]
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [None, f"bytes={MIB}-"] + ([] if "ignore_range" in fault else [None])


def test_stall_times_out_and_resumes(hub, client):
    hub.faults.append(Fault(CDN, times=1, stall_after=1000))
    assert contents(client.resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")) == NEEDED
    assert "timed out; retrying" in client.log and "bytes=1000-" in ranges(hub)


def test_passing_errors_are_retried(hub, client):
    hub.faults += [
        Fault("/revision/", times=2, status=429),
        Fault(WEIGHTS, "HEAD", times=2, status=502),
        Fault(CDN, times=2, status=503, body=b"<html>"),
    ]
    assert contents(client.resolve()) == NEEDED
    assert client.log.count("retrying") == 6


@pytest.mark.parametrize(
    ("path", "method", "status", "headers"),
    [
        ("/revision/", "GET", 429, {"RateLimit": '"pages";r=7;t=900, "api";r=0;t=1'}),
        ("/resolve/.*/config.json", "HEAD", 429, {"Retry-After": "1"}),
        (CDN, "GET", 503, {"Retry-After": "1"}),
    ],
)
def test_waits_as_long_as_it_is_told(hub, client, path, method, status, headers):
    hub.faults.append(Fault(path, method, times=1, status=status, headers=headers))
    assert contents(client.resolve()) == NEEDED
    first, second, *_ = (r.time for r in hub.requests if re.search(path, r.path))
    assert second - first >= 1
    assert "the hub asks for a wait of 1 s; retrying" in client.log


def test_a_wait_past_the_limit_is_not_begun(hub, client):
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    for headers in [{"RateLimit": '"api"; r=0; t=601'}, {"Retry-After": tomorrow}]:
        hub.requests.clear()
        hub.faults[:] = [Fault("/revision/", status=429, headers=headers)]
        assert "s, and the limit is 600 s" in client.error() and len(hub.requests) == 1


@pytest.mark.parametrize("value", ["soon", "-5", '"api";r=0;t=-5', '"api";r=0;t=' + "9" * 30])
def test_a_wait_that_makes_no_sense_is_passed_over(hub, client, value):
    headers = {"RateLimit": value, "Retry-After": value}
    hub.faults.append(Fault("/revision/", times=1, status=429, headers=headers))
    assert contents(client.resolve()) == NEEDED and "asks for a wait" not in client.log


@pytest.mark.parametrize(
    "fault", [{"status": 500}, {"cut_after": 10}, {"cut_after": MIB, "ignore_range": True}]
)
def test_retries_are_bounded(hub, client, fault):
    hub.faults.append(Fault(CDN, **fault))
    assert "gave up after 3 retries" in client.error()
    assert len(ranges(hub)) == 4


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_wrong_content_never_gets_a_name(hub, client, name):
    hub.faults.append(Fault(f"(cdn|resolve-cache).*/{name}", body=bytes(len(NEEDED[name]))))
    assert f"{name}: hash mismatch" in client.error()
    assert list(client.repo.glob(f"blobs/{etag(name, NEEDED[name])}*")) == []


@pytest.mark.parametrize("size", [100, 6 * MIB, 7 * MIB])
def test_bad_leftover_is_replaced(client, size):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(bytes(size))
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (401, "if the model is private or gated, set HF_TOKEN"),
        (404, "if it is private, set HF_TOKEN"),
        (429, "try again in a few minutes, or set HF_TOKEN for a higher limit"),
    ],
)
@pytest.mark.parametrize("halfway", [False, True])
def test_refusal_says_what_to_do_and_spoils_nothing(hub, client, tmp_path, status, advice, halfway):
    if halfway:  # The first request for the weights gets through, and is cut.
        hub.faults += [Fault(f"/resolve/.*/{WEIGHTS}", times=1), Fault(CDN, cut_after=MIB)]
    hub.faults.append(Fault(f"/resolve/.*/{WEIGHTS if halfway else 'config.json'}", status=status))
    error = client.error()
    assert f"HTTP {status}" in error and advice in error
    assert ("run again to resume" in error) == (halfway and status == 429)
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    hub.faults.clear()
    assert_python_can_finish(client, tmp_path / "copy")
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-" if halfway else None]


def test_kill_leaves_no_lock_and_loses_no_bytes(hub, client, tmp_path):
    with start_and_stall(client) as process:
        process.kill()
    assert_python_can_finish(client, tmp_path / "copy")
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-"] and "waiting" not in client.log


def test_waiting_process_takes_over_from_a_killed_one(hub, client):
    first = start_and_stall(client)
    second = client.start()
    assert waits_for_lock(second)
    first.kill()
    assert contents(client.finish(second)) == NEEDED
    assert ranges(hub) == [None, f"bytes={MIB}-"]


def test_two_processes_download_once(hub, client):
    first = start_and_stall(client)
    second = client.start()
    assert waits_for_lock(second)
    hub.release.set()
    folder = client.finish(first)
    assert client.finish(second) == folder and contents(folder) == NEEDED
    assert ranges(hub) == [None]


def test_processes_that_start_together_agree(hub, client):
    [folder] = {client.finish(process) for process in [client.start() for _ in range(4)]}
    assert contents(folder) == NEEDED and ranges(hub) == [None]


def test_lock_is_shared_with_python(hub, client):
    lock = client.cache / ".locks" / client.repo.name / f"{WEIGHTS_HASH}.lock"
    with start_and_stall(client) as process:
        with pytest.raises(TimeoutError), WeakFileLock(lock, timeout=0.1):
            pass
        process.kill()
    with WeakFileLock(lock, timeout=PATIENCE):
        process = client.start()
        assert waits_for_lock(process)
    assert contents(client.finish(process)) == NEEDED


# Tokens, certificates and proxies


def test_an_expired_token_blocks_only_what_needs_one(hub, client, tmp_path):
    hub.expired = "hf_expired"
    assert contents(client.resolve(HF_TOKEN=hub.expired)) == NEEDED
    assert client.log.count("the hub refuses the token") == 1 and hub.expired not in client.log
    assert sum("authorization" in request.headers for request in hub.requests) == 1
    assert "HF_TOKEN is valid" in client.error("org/private", HF_TOKEN=hub.expired)
    hub.token = "hf_right"
    client.move_to(tmp_path / "other")
    assert "gated" in client.error(HF_TOKEN=hub.expired) and "HF_TOKEN is valid" in client.log


def test_token_stays_with_the_hub(hub, client):
    hub.token = "hf_right"
    assert "gated (HTTP 401" in client.error() and "set HF_TOKEN" in client.log
    assert "gated (HTTP 403" in client.error(HF_TOKEN="hf_wrong") and "hf_wrong" not in client.log
    assert "HF_TOKEN" in client.error(HF_TOKEN="hf_two\nlines") and "hf_two" not in client.log
    assert contents(client.resolve(HF_TOKEN=hub.token)) == NEEDED
    sent = {(request.on_cdn, request.headers.get("authorization")) for request in hub.requests}
    assert sent == {(False, "Bearer hf_right"), (True, None)}


@pytest.mark.parametrize(
    ("location", "sent"),
    [
        ("http://127.0.0.1:{port}", True),
        ("http://localhost:{port}", False),
        ("http://127.0.0.1:{port}@localhost:{port}", False),
        ("http://127.0.0.1:{cdn_port}", False),
    ],
)
@pytest.mark.parametrize(("path", "method"), [("/revision/", "GET"), ("/config.json", "HEAD")])
def test_token_follows_no_redirect_to_another_host_or_port(
    hub, client, location, sent, path, method
):
    # The mock is the proxy too, so it gets every request, whatever host that names.
    origin = location.format(port=urlsplit(hub.url).port, cdn_port=urlsplit(hub.cdn_url).port)
    hub.faults.append(Fault(path, method, status=307, headers={"Location": f"{origin}/moved"}))
    client.error(HF_TOKEN="hf_secret", http_proxy=hub.url)
    [moved] = [request for request in hub.requests if request.path == "/moved"]
    assert ("hf_secret" in str(moved.headers)) == sent


def test_token_follows_no_redirect_to_plain_http(hub, client, tls, tmp_path):
    # The plain mock is the proxy, and so answers for the secure one's host and port.
    env = {"SSL_CERT_FILE": str(tmp_path / "certificate.pem"), "http_proxy": hub.url}
    with MockHub(tls=tls) as secure:
        location = secure.url.replace("https", "http") + "/moved"
        secure.faults.append(Fault("", status=307, headers={"Location": location}))
        client.error(HF_ENDPOINT=secure.url, HF_TOKEN="hf_secret", **env)
    [first], [moved] = secure.requests, hub.requests
    assert first.headers["host"] == moved.headers["host"]
    assert "hf_secret" in str(first.headers) and "hf_secret" not in str(moved.headers)


def test_certificates_are_checked(client, tls, tmp_path):
    certificate = tmp_path / "certificate.pem"
    with MockHub(tls=tls) as secure:
        secure.publish(REPO, NEEDED)
        assert "SSL_CERT_FILE" in client.error(HF_ENDPOINT=secure.url) and secure.requests == []
        for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            env = {variable: str(certificate), "HF_HOME": str(tmp_path / variable)}
            assert contents(client.resolve(HF_ENDPOINT=secure.url, **env)) == NEEDED


def test_proxy(hub, client, dead_url):
    hub.redirects = False
    env = {"HF_ENDPOINT": dead_url, "http_proxy": hub.url}
    assert f"{dead_url}: " in client.error(no_proxy="127.0.0.1", **env)
    assert contents(client.resolve(**env)) == NEEDED


# Errors


@pytest.mark.parametrize(
    ("model", "env", "words", "requests"),
    [
        ("./org/name", {}, "no such folder", 0),
        ("org/na me", {}, "not a valid hub id", 0),
        (REPO, {"HF_HUB_OFFLINE": "1"}, "offline (HF_HUB_OFFLINE): not in the cache", 0),
        (REPO, {"HF_ENDPOINT": "127.0.0.1:x"}, "HF_ENDPOINT must be", 0),
        ("org/other", {}, "private or gated, set HF_TOKEN", 1),
        ("org/other", {"HF_TOKEN": "hf_any"}, "no such model (HTTP 404", 1),
        (f"{REPO}@v9", {}, 'no revision "v9"', 1),
    ],
)
def test_model_that_is_not_there(hub, client, model, env, words, requests):
    assert words in client.error(model, **env)
    assert len(hub.requests) == requests and not client.home.exists()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (SMALL | UNNEEDED, "no safetensors weights"),
        ({"config.json": b"{}", WEIGHTS: b"1"}, "no tokenizer.json"),
        ({"tokenizer.json": b"{}", WEIGHTS: b"1"}, "no config.json"),
        (SMALL | UNNEEDED | index_of("extra.safetensors", "gone.bin"), 'names "gone.bin"'),
        (SMALL | index_of("../../../../x.bin") | {"../../../../x.bin": b"1"}, "outside the model"),
        (SMALL | index_of("/x.bin") | {"/x.bin": b"1"}, "outside the model"),
        (NEEDED | {"modules.json": b'[{"path": "../../x"}]'}, "outside the model"),
        (NEEDED | {"modules.json": b'[{"path": "a/../../x"}]'}, "outside the model"),
        (NEEDED | {"modules.json": b"[" + b"{}," * 64 + b"{}]"}, "more than 64 modules"),
        (NEEDED | {"modules.json": b"{}"}, "modules.json must be an array"),
        (SMALL | index_of(), "names no shards"),
        (SMALL | {INDEX: b"{"}, "not valid JSON"),
    ],
)
def test_model_that_cannot_be_served(hub, client, files, words):
    hub.publish(REPO, files)
    assert words in client.error()
    assert not any(request.path.endswith((".bin", ".safetensors")) for request in hub.requests)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault("/revision/", body=b"<html>Log in</html>"), "not a commit"),
        (Fault("/revision/", body=b'{"sha": "../../../x", "siblings": []}'), "not a commit"),
        (Fault("/revision/", status=302, headers={"Location": "again"}), "too many redirects"),
        (Fault("/revision/", status=302, headers={"Location": "file:///nowhere"}), "non-HTTP"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Etag": '"../../../x"'}), "not a hash"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Repo-Commit": "../../../x"}), "another commit"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": "-1"}), "file's size"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": "5"}), "more than the 5 bytes"),
        (Fault(WEIGHTS, "HEAD", headers={"X-Linked-Size": str(1 << 62)}), "the disk is full"),
        (Fault(WEIGHTS, "HEAD", status=404), "does not serve it"),
    ],
)
def test_bad_answers(hub, client, tmp_path, fault, words):
    hub.faults.append(fault)
    assert words in client.error()
    assert list(tmp_path.rglob("x*")) == [] and not client.blob.exists()


def test_names_in_the_listing_make_no_path(hub, client, tmp_path):
    names = ["../x", "../../../../x/config.json", f"{tmp_path}/x.safetensors"]
    hub.publish(REPO, NEEDED | dict.fromkeys(names, b"1"))
    assert contents(client.resolve()) == NEEDED
    assert list(tmp_path.rglob("x*")) == []


def test_cached_ref_leads_only_to_a_snapshot(client):
    folder = client.resolve()
    shutil.copytree(folder, client.repo / "x")
    (client.repo / "refs/main").write_text("../x")
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert client.resolve() == folder


def test_unwritable_cache(client):
    client.home.write_text("a file where the folder should be")
    assert f"cannot write {client.cache}" in client.error()


def test_failed_write_can_be_resumed(hub, client):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    # The child inherits Python's ignoring of SIGXFSZ, so its write fails as on a full disk.
    error = client.error(popen={"preexec_fn": limit, "restore_signals": False})
    assert f"cannot write {client.partial}" in error
    assert contents(client.resolve()) == NEEDED and ranges(hub) == [f"bytes={MIB}-"]


@pytest.mark.parametrize("halfway", [False, True])
def test_full_disk_says_what_to_do_and_spoils_nothing(hub, client, small_disk, tmp_path, halfway):
    client.move_to(small_disk / "home")
    process = start_and_stall(client) if halfway else None
    ballast = fill(small_disk)
    hub.release.set()
    client.finish(process or client.start(), code=1)
    assert ("No space left on device" if halfway else "the disk is full") in client.log
    assert "free some space, or set HF_HUB_CACHE" in client.log
    assert "not in the cache" in client.error(HF_HUB_OFFLINE="1")
    assert_python_can_finish(client, tmp_path / "copy")
    ballast.unlink()
    assert contents(client.resolve()) == NEEDED
    assert ranges(hub) == [f"bytes={MIB}-" if halfway else None]


def test_disk_that_fills_before_the_ref_is_written(hub, client, small_disk):
    client.move_to(small_disk / "home")
    folder = client.resolve()
    (client.repo / "refs/main").unlink()
    ballast = fill(small_disk)
    assert "refs/main: No space left on device; free some space" in client.error()
    assert contents(client.repo / "refs") == {}, "an empty ref would mislead huggingface_hub"
    ballast.unlink()
    assert client.resolve() == folder and ranges(hub) == []
