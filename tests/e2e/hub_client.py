"""For the tests of the hub client: a model's files, a mock hub, and a program that fetches them."""

import json
import random
import shutil
import socket
import subprocess
import time
from pathlib import Path

import huggingface_hub
import pytest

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
    "hf_quant_config.json": b"{}",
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
