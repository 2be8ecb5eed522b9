"""Sardine and llama.cpp's server behind one small interface, each on a loopback port."""

import abc
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import grpc

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "sardine"
TIMEOUT = 600  # Seconds, for starting and for each request.


def bench(url: str, *flags: str) -> dict[str, Any]:
    """One run of `sardine bench`, in which every request must succeed."""
    with tempfile.NamedTemporaryFile() as report:
        command = [str(PROGRAM), "bench", url, *flags, f"--json={report.name}"]
        done = subprocess.run(command, capture_output=True, text=True)
        run = json.loads(Path(report.name).read_text())["runs"][0] if done.returncode == 0 else {}
    if not run or run["completed"] != run["requests"]:
        raise SystemExit(f"{done.stdout}{done.stderr}requests failed: {' '.join(command)}")
    return run


class Server(abc.ABC):
    """A process that is started on entry and ended on exit."""

    def __init__(self) -> None:
        loopback = ("127.0.0.1", 0)
        with socket.create_server(loopback) as first, socket.create_server(loopback) as second:
            self.port: int = first.getsockname()[1]
            self.http_port: int = second.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.http_port}"

    @abc.abstractmethod
    def command(self) -> list[str]: ...

    @abc.abstractmethod
    def answers(self) -> bool:
        """Whether it is ready. It may raise OSError instead of saying no."""

    def __enter__(self) -> Self:
        start = time.perf_counter()
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command(), stdout=quiet, stderr=quiet)
        while self.process.poll() is None and time.perf_counter() - start < TIMEOUT:
            try:
                if self.answers():
                    self.seconds_to_start = time.perf_counter() - start
                    return self
            except OSError:
                pass
            time.sleep(0.01)
        self.process.kill()
        raise SystemExit(f"this did not start: {' '.join(self.command())}")

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.wait()

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Sardine(Server):
    def __init__(
        self, model: str, threads: int, *flags: str, program: Path = PROGRAM, key: str = ""
    ) -> None:
        """`key` is one that the flags let in, if they ask for any."""
        super().__init__()
        self.program = program
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        ports = [f"--grpc-port={self.port}", f"--http-port={self.http_port}"]
        self.arguments = [model, f"--threads={threads}", *ports, *flags]
        sys.path.append(str(ROOT / "proto"))
        self.pb, services = grpc.protos_and_services("sardine/v1/inference.proto")
        channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)])
        self.stub_class = services.InferenceStub
        self.stub = self.stub_class(channel)

    def command(self) -> list[str]:
        return [str(self.program), "serve", *self.arguments]

    def answers(self) -> bool:
        # A plain connection first: after a refusal, a gRPC channel would wait a second to retry.
        socket.create_connection(("127.0.0.1", self.port)).close()
        asked = self.stub.GetModelInfo.future(
            self.pb.GetModelInfoRequest(), timeout=TIMEOUT, metadata=self.metadata
        )
        return asked.code() != grpc.StatusCode.UNAVAILABLE and bool(asked.result().name)


class LlamaCpp(Server):
    def __init__(self, programs: Path, *flags: object) -> None:
        super().__init__()
        self.words = [programs / "llama-server", *flags]

    def command(self) -> list[str]:
        return [
            str(word) for word in [*self.words, "--host", "127.0.0.1", "--port", self.http_port]
        ]

    def answers(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=TIMEOUT)
        connection.request("GET", "/health")
        return connection.getresponse().status == http.HTTPStatus.OK
