"""A model that is divided among processes, and what it must answer."""

import contextlib
import random
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checkpoints import VOCABULARY
from paths import SARDINE
from server import PATIENCE, environment, eventually, pb

TEXT = random.Random(0).choices(range(3, VOCABULARY), k=200)
# Enough heads and rows for eight shards, and not a multiple of three.
WIDE = {"hidden_size": 256, "intermediate_size": 304, "num_hidden_layers": 4, "head_dim": 16}
WIDE |= {"num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 200_000}
JOBS = [
    (1, {}),
    (47, {"sampling": {"temperature": 0, "frequency_penalty": 0.5, "logit_bias": {5: 2.0}}}),
    (90, {"sampling": {"temperature": 0.8, "top_p": 0.9, "seed": 1}, "n": 2}),
    (20, {"constraint": {"regex": "[a-z]*"}, "stopping": {"ignore_eos": False}}),
]


def sizes(shards=1, stages=1):
    return ["--tensor-parallel-size", shards, "--pipeline-parallel-size", stages]


def answers(server, models=("",), at_once=True, jobs=None):
    """With logprobs and fingerprints, to the first so many jobs, and for a text to score."""

    def ask(case):
        model, (length, fields) = case
        reply = server.generate(TEXT[:length], 12, logprobs=3, model=model, **fields)
        return reply.system_fingerprint, reply.choices

    cases = [(model, job) for model in models for job in JOBS[:jobs]]
    with ThreadPoolExecutor(len(cases) if at_once else 1) as pool:
        generated = list(pool.map(ask, cases))
    text = pb.Input(tokens=pb.TokenIds(ids=TEXT[100:170]))
    return generated, server.stub.Score(pb.ScoreRequest(inputs=[text]), timeout=PATIENCE).scores


def workers_of(process):
    """Their ids, by rank."""
    found = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [int(pid) for pid in found.split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def node_flags(nodes, shards=1):
    """What all the nodes of a group on loopback have in common."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [*sizes(shards, nodes), "--nnodes", nodes, "--master-port", port]


class Process:
    """A command of ours that is not awaited as a server, such as a node other than the leader."""

    def __init__(self, *args, cwd=None, env=None, program=SARDINE):
        self._stack = contextlib.ExitStack()
        self._log = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [program, *map(str, args)], stderr=log, env=environment(**(env or {})), cwd=cwd
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait(PATIENCE)
        self._stack.close()

    def log(self):
        return self._log.read_text()

    def await_line(self, words):
        eventually(lambda: words in self.log() or self.process.poll() is not None)
        assert words in self.log()

    def status(self):
        return self.process.wait(PATIENCE)
