"""Sardine and its peers, each able to time a list of requests."""

import abc
import json
import subprocess
import tempfile
from pathlib import Path

import compare_report
import peers
from servers import PROGRAM, TIMEOUT, LlamaCpp, Sardine, Server, bench
from subjects import Subject
from workloads import Request

# Always "seconds" and "output_tokens". A server adds "gap_ms", "ready_seconds" and "peak_mib".
Figures = dict[str, float]


class Contender(abc.ABC):
    """Making one sets it up, so that nothing is built or converted between two timings."""

    name: str

    @abc.abstractmethod
    def __init__(self, subject: Subject, threads: int) -> None: ...

    @abc.abstractmethod
    def time(self, clients: int, warm_up: list[Request], requests: list[Request]) -> Figures: ...

    def close(self) -> None:  # noqa: B027 (most hold nothing between timings)
        """Ends any process that it keeps."""


def _drive(server: Server, clients: int, requests: list[Request]) -> Figures:
    with tempfile.NamedTemporaryFile("w") as file:
        print(*map(json.dumps, requests), sep="\n", file=file, flush=True)
        run = bench(server.url, f"--file={file.name}", f"--clients={clients}", "--warmup=0")
    figures = {key: run[key] for key in ("seconds", "output_tokens")}
    return figures | ({"gap_ms": run["itl_ms"]["p99"]} if run["itl_ms"]["count"] else {})


def _serve(
    server: Server, clients: int, warm_up: list[Request], requests: list[Request]
) -> Figures:
    with server:
        _drive(server, 1, warm_up)
        figures = _drive(server, clients, requests)
        memory = server.peak_bytes() / 2**20
    return figures | {"ready_seconds": server.seconds_to_start, "peak_mib": memory}


class SardineContender(Contender):
    name = "Sardine"

    def __init__(self, subject: Subject, threads: int, program: Path = PROGRAM) -> None:
        self.model = str(subject.file or peers.model_folder(subject.model))
        self.threads, self.program = threads, program
        # On random ids a model repeats itself, which speculation would gain from.
        self.flags = ["--device=cpu", "--no-speculation"]
        self.flags += (
            [] if subject.file or subject.bits == 16 else [f"--quantize=int{subject.bits}"]
        )

    def time(self, clients: int, warm_up: list[Request], requests: list[Request]) -> Figures:
        server = Sardine(self.model, self.threads, *self.flags, program=self.program)
        return _serve(server, clients, warm_up, requests)


class BaselineContender(SardineContender):
    """Another build of Sardine."""

    name = "Baseline"


class QuantizeContender(SardineContender):
    """Sardine on the model that a GGUF file was made from, which it rounds itself."""

    name = compare_report.OWN_ROUNDING

    def __init__(self, subject: Subject, threads: int) -> None:
        super().__init__(Subject(subject.model, subject.bits), threads)


class LlamaCppContender(Contender):
    name = "llama.cpp"

    def __init__(self, subject: Subject, threads: int) -> None:
        self.programs, self.threads = peers.llama_cpp(), threads
        self.gguf = subject.for_llama_cpp()

    def time(self, clients: int, warm_up: list[Request], requests: list[Request]) -> Figures:
        """It is at its best with a slot for each client, no longer than the requests need."""
        longest = max(len(request["prompt"]) + request["max_tokens"] for request in requests)
        server = LlamaCpp(self.programs, self.gguf, self.threads, clients, longest + 1)
        return _serve(server, clients, warm_up, requests)


class OpenVinoContender(Contender):
    """Its process sleeps between turns, since it takes long to start."""

    name = "OpenVINO"

    def __init__(self, subject: Subject, threads: int) -> None:
        folder = peers.openvino(subject.model, "int8" if subject.bits == 8 else "fp16")
        driver = Path(__file__).with_name("openvino_driver.py")
        self.command = [str(word) for word in (peers.python(), driver, folder, threads)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, text=True)
        self._ask(1, [])

    def _ask(self, clients: int, requests: list[Request]) -> Figures:
        assert self.process.stdin and self.process.stdout
        job = json.dumps({"clients": clients, "requests": requests})
        print(job, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith('{"seconds"'):  # The library prints too.
                return dict(json.loads(line))
        raise SystemExit(f"this ended early: {' '.join(self.command)}")

    def time(self, clients: int, warm_up: list[Request], requests: list[Request]) -> Figures:
        self._ask(1, warm_up)
        return self._ask(clients, requests)

    def close(self) -> None:
        self.process.kill()
        self.process.wait(TIMEOUT)


PEERS: dict[str, type[Contender]] = {"llama.cpp": LlamaCppContender, "openvino": OpenVinoContender}
