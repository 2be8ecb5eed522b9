"""Runs the real binary, and talks to it with grpcio."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import grpc
from google.protobuf.json_format import ParseDict
from grpc_health.v1 import health_pb2, health_pb2_grpc

from paths import ROOT, SARDINE

PATIENCE = 120  # Seconds. It only keeps a failure from hanging.
FREE_PORTS = ["--grpc-port=0", "--http-port=0"]


sys.path.append(str(ROOT / "proto"))
pb, services = grpc.protos_and_services("sardine/v1/inference.proto")
attention_pb, attention_services = grpc.protos_and_services("sardine/v1/attention.proto")


def environment(**variables):
    """Ours, without the caller's own settings, and on the CPU unless told otherwise."""
    clean = {key: value for key, value in os.environ.items() if not key.startswith("SARDINE_")}
    return clean | {"SARDINE_DEVICE": "cpu"} | variables


def run(*args, env=None, program=SARDINE, **options):
    return subprocess.run(
        [program, *map(str, args)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=environment(**(env or {})),
        **options,
    )


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def watched(call):
    """Cancels a gRPC call that outlasts our patience. Dropping the call still cancels it too."""
    weak = weakref.ref(call)
    timer = threading.Timer(PATIENCE, lambda: (alive := weak()) and alive.cancel())
    timer.daemon = True
    if call.add_callback(timer.cancel):
        timer.start()
    return call


def request(prompt, max_tokens=8, *, logprobs=None, stopping=None, sampling=None, **fields):
    """Greedy unless `sampling` is given. `prompt` is text or ids."""
    fields |= {"prompt": prompt} if isinstance(prompt, str) else {"tokens": {"ids": prompt}}
    fields["sampling"] = {"temperature": 0} if sampling is None else sampling
    fields["stopping"] = {"max_tokens": max_tokens, "ignore_eos": True} | (stopping or {})
    fields["output"] = {"logprobs": logprobs}
    return ParseDict(fields, pb.GenerateRequest())


class Server:
    """`sardine serve` on free loopback ports."""

    def __init__(self, *args, env=None, prefix=(), program=SARDINE):
        self.expected_status = 0
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, program, "serve", *FREE_PORTS, *map(str, args)],
                stderr=log,
                env=environment(**(env or {})),
            )
        try:
            self.address = eventually(self._address)
        except BaseException:
            self.process.kill()
            raise
        self.port = int(self.address.rsplit(":", 1)[1])
        self.url = re.search(r"HTTP on (\S+)", self.log())[1]
        self.http_port = int(self.url.rsplit(":", 1)[1])
        self.channel = self.connect(("grpc.max_receive_message_length", 256 << 20))
        self.stub = services.InferenceStub(self.channel)
        self.attention = attention_services.AttentionStub(self.channel)

    def _address(self):
        assert self.process.poll() is None, self.log()
        ready = re.search(r'gRPC on ([^\s"]+)["\n]', self.log())
        return ready and ready[1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.channel.close()
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert status == self.expected_status, self.log()
        self._folder.cleanup()

    def connect(self, *options):
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(self.address, [*own, *options])

    def log(self):
        return self._log.read_text()

    # These two send no deadline, for which the server could refuse them.
    def generate(self, *args, **fields):
        return self.stub.Generate.future(request(*args, **fields)).result(PATIENCE)

    def stream(self, *args, **fields):
        return watched(self.stub.GenerateStream(request(*args, **fields)))

    def load(self):
        return self.stub.GetLoad(pb.GetLoadRequest(), timeout=PATIENCE)

    def idle(self):
        load = self.load()
        return load.queue.waiting + load.queue.running + load.kv_cache.used_pages == 0

    def serving(self, service=""):
        def check():
            call = health_pb2_grpc.HealthStub(self.channel).Check.future
            return call(health_pb2.HealthCheckRequest(service=service), timeout=PATIENCE)

        asked = check()
        if asked.code() == grpc.StatusCode.CANCELLED:  # It crossed the GOAWAY of a drain.
            asked = check()
        return asked.result().status == health_pb2.HealthCheckResponse.SERVING
