"""llama.cpp's converter, from its source, and its programs, from conda-forge."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

from filelock import FileLock

from outside import require, succeed
from paths import ROOT
from server import PATIENCE, eventually

sys.path.append(str(ROOT / "bench"))
import peers

# It knows a byte-level tokenizer by a hash of its output, which a made-up one cannot match. Through
# transformers it would read default keys for experts into a Nemotron that has none.
CONVERT = """
import json, logging, pathlib, sys
logging.disable(logging.WARNING)
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import conversion.base, convert_hf_to_gguf
recognise = conversion.base.TextModel.get_vocab_base_pre
load = conversion.base.ModelBase.load_hparams
def load_hparams(folder, *args, **options):
    config = json.loads(pathlib.Path(folder, "config.json").read_text())
    return config if config["model_type"] == "nemotron_h" else load(folder, *args, **options)
conversion.base.ModelBase.load_hparams = staticmethod(load_hparams)
for folder, file, split, flags in json.loads(sys.argv[2]):
    conversion.base.TextModel.get_vocab_base_pre = (lambda *_: split) if split else recognise
    sys.argv = ["convert", folder, "--outfile", file, *flags]
    convert_hf_to_gguf.main()
"""


def source():
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(peers.CACHE / "source.lock"):
        return peers.llama_cpp_source()


def convert(*jobs):
    """Each job is a folder, the file to write, the name of its split or None, and flags."""
    succeed(sys.executable, "-c", CONVERT, source(), json.dumps(jobs, default=str))


def quantize(file, to, kind, *flags):
    require("llama-quantize")
    succeed("llama-quantize", *flags, file, to, kind, 2)
    return to


def split(file, folder, tensors):
    """The parts, of so many tensors each."""
    require("llama-gguf-split")
    succeed("llama-gguf-split", "--split-max-tensors", tensors, file, folder / "part")
    return sorted(folder.glob("part-*.gguf"))


@contextmanager
def serving(file):
    """Gives a function that posts JSON to a path of llama-server."""
    require("llama-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["-m", file, "--host", "127.0.0.1", "--port", port, "-c", 256, "-t", 1, "--no-warmup"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}{path}", json.dumps(body).encode()
        )
        with opener.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)

    def ready():
        assert process.poll() is None
        with suppress(OSError):
            return post("/tokenize", {"content": "a"})

    command = ["llama-server", *map(str, flags), "--jinja"]
    with open(os.devnull, "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            eventually(ready)
            yield post
        finally:
            process.kill()
