"""Sardine and its peers, each able to time a list of requests."""

import abc
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import compare_report
import peers
from servers import PROGRAM, LlamaCpp, Sardine, Server, bench
from subjects import Subject
from workloads import Request, Shape, Workload

# Always "seconds" and "output_tokens". A server adds "cached_tokens" and "gap_ms", and in its first
# turn "ready_seconds" and "peak_mib".
Figures = dict[str, float]
Runner = Callable[[int, list[Request]], Figures]  # It takes the number of clients.

REQUEST_SECONDS = 86_400  # A deep prefix takes a large model hours.
LEAST_GAIN = 1.02  # For which tuning changes a setting.


class Settings(dict[str, object]):
    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.items())


@dataclass(frozen=True)
class Cell:
    """One workload on one subject."""

    workload: Workload
    shape: Shape
    turns: list[list[Request]]

    @property
    def warm_up(self) -> list[Request]:
        return self.workload.warm_up(self.shape.vocabulary)

    @property
    def context(self) -> int:
        """Room for any of its requests."""
        requests = (request for turn in [self.warm_up, *self.turns] for request in turn)
        return 1 + max(len(request["prompt"]) + request["max_tokens"] for request in requests)


class Contender(abc.ABC):
    """Making one sets it up, so that nothing is built or converted between two timings."""

    name: str

    @abc.abstractmethod
    def __init__(self, subject: Subject, threads: int) -> None: ...

    @abc.abstractmethod
    def start(
        self, cell: Cell, settings: Settings
    ) -> contextlib.AbstractContextManager[Runner]: ...

    def settings(self, cell: Cell) -> Settings:
        """The fastest that we know of. Sardine has none, and runs as it comes."""
        return Settings()

    def alternatives(self, cell: Cell) -> list[Mapping[str, object]]:
        """Changes that may be faster on another processor or model."""
        return []

    @contextlib.contextmanager
    def warm(self, cell: Cell, settings: Settings) -> Iterator[Callable[[list[Request]], Figures]]:
        """Starts it and warms it up. Gives a function that times one turn."""
        with self.start(cell, settings) as run:
            run(1, cell.warm_up)

            def time(requests: list[Request]) -> Figures:
                figures = run(cell.workload.clients, requests)
                wanted = sum(request["max_tokens"] for request in requests)
                if (made := figures["output_tokens"]) != wanted:
                    raise SystemExit(f"{self.name} made {made} tokens of {wanted}")
                if cell.workload.counts == "decode":
                    figures["seconds"] = figures["decode_seconds"]
                return figures

            yield time


def tune(contender: Contender, cell: Cell) -> Settings:
    """Tries each alternative once, on the first turn's requests, and keeps those that gain."""

    def seconds(settings: Settings) -> float:
        with contender.warm(cell, settings) as time:
            taken = time(cell.turns[0])["seconds"]
        rate = cell.workload.tokens(cell.turns[0]) / taken
        print(f"{contender.name}, {settings}: {rate:.1f} tokens/s", file=sys.stderr)
        return taken

    best, alternatives = contender.settings(cell), contender.alternatives(cell)
    least = seconds(best) if alternatives else 0
    for change in alternatives:
        changed = Settings({**best, **change})
        if changed != best and (taken := seconds(changed)) * LEAST_GAIN < least:
            best, least = changed, taken
    return best


@contextlib.contextmanager
def _serve(server: Server) -> Iterator[Runner]:
    runs = 0

    def run(clients: int, requests: list[Request]) -> Figures:
        nonlocal runs
        flags = [f"--clients={clients}", "--warmup=0", f"--timeout={REQUEST_SECONDS}"]
        flags.append('--extra={"cache_salt": "compare"}')  # Or each run would get its own.
        with tempfile.NamedTemporaryFile("w") as file:
            print(*map(json.dumps, requests), sep="\n", file=file, flush=True)
            report = bench(server.url, f"--file={file.name}", *flags)
        figures = {key: report[key] for key in ("seconds", "output_tokens", "cached_tokens")}
        if report["itl_ms"]["count"]:
            figures["gap_ms"] = report["itl_ms"]["p99"]
            decode_ms = report["latency_ms"]["mean"] - report["ttft_ms"]["mean"]
            figures["decode_seconds"] = decode_ms / 1000
        runs += 1
        if runs <= 2:  # After the first turn, old prompts in a prefix cache would add to the peak.
            figures["ready_seconds"] = server.seconds_to_start
            figures["peak_mib"] = server.peak_bytes() / 2**20
        return figures

    with server:
        yield run


@contextlib.contextmanager
def _with_context(model: Path, context: int) -> Iterator[Path]:
    """The model, or if its limit is lower, links to its files beside a config that allows this."""
    config = json.loads((model / "config.json").read_bytes()) if model.is_dir() else {}
    if config.get("max_position_embeddings", context) >= context:
        yield model
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(
            json.dumps(config | {"max_position_embeddings": context})
        )
        for file in model.iterdir():
            if file.name != "config.json":
                Path(folder, file.name).symlink_to(file)
        yield Path(folder)


class SardineContender(Contender):
    name = "Sardine"

    def __init__(self, subject: Subject, threads: int, program: Path = PROGRAM) -> None:
        self.model = subject.file or peers.model_folder(subject.model)
        self.threads, self.program = threads, program
        # On random ids a model repeats itself, which speculation would gain from.
        self.flags = ["--device=cpu", "--no-speculation"]
        self.flags += (
            [] if subject.file or subject.bits == 16 else [f"--quantize=int{subject.bits}"]
        )

    @contextlib.contextmanager
    def start(self, cell: Cell, settings: Settings) -> Iterator[Runner]:
        flags = list(self.flags)
        if cell.workload.counts == "decode":  # The default cache may be too small.
            flags += [f"--max-model-len={cell.context}", f"--kv-cache-tokens={cell.context + 1024}"]
        with (
            _with_context(self.model, cell.context) as model,
            _serve(Sardine(str(model), self.threads, *flags, program=self.program)) as run,
        ):
            yield run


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
        self.gguf, self.architecture = subject.for_llama_cpp()

    def settings(self, cell: Cell) -> Settings:
        """Each slot computes a shared prefix for itself, so there it does best with one.

        Its flash attention is slow for a few rows after many keys. One cache for all slots gains
        only if no request waits for a slot.
        """
        workload = cell.workload
        return Settings(
            {
                "parallel": 1 if workload.prefix else workload.clients,
                "kv-unified": 1 < workload.requests <= workload.clients and not workload.prefix,
                "flash-attn": "off" if workload.prefix else "on",
                "ubatch-size": 512,
            }
        )

    def alternatives(self, cell: Cell) -> list[Mapping[str, object]]:
        changes: list[Mapping[str, object]] = [{"flash-attn": use} for use in ("on", "off")]
        if (clients := cell.workload.clients) > 1:
            counts = (2, 4) if cell.workload.prefix else (clients // 2,)
            changes += [{"parallel": count} for count in counts]
            changes += [{"kv-unified": use} for use in (True, False)]
        changes += [{"flash-attn": "on", "cache-type-k": "q8_0", "cache-type-v": "q8_0"}]
        if cell.workload.counts == "prompt" or clients > 1:
            changes += [{"ubatch-size": size} for size in (128, 2048)]
        return changes

    def start(self, cell: Cell, settings: Settings) -> contextlib.AbstractContextManager[Runner]:
        """Slots are no longer than the requests need. Copies of old prompts would never match."""
        flags: list[object] = ["--model", self.gguf, "--threads", self.threads, "--cache-ram", 0]
        flags += ["--ctx-size", cell.context * int(str(settings["parallel"]))]
        flags += ["--timeout", REQUEST_SECONDS]
        if cell.workload.counts == "decode":
            flags += ["--override-kv", f"{self.architecture}.context_length=int:{cell.context}"]
        for key, value in settings.items():
            if isinstance(value, bool):
                flags += [f"--{key}" if value else f"--no-{key}"]
            else:
                flags += [f"--{key}", value]
        return _serve(LlamaCpp(self.programs, *flags))


class OpenVinoContender(Contender):
    name = "OpenVINO"

    def __init__(self, subject: Subject, threads: int) -> None:
        self.folder, self.threads = subject.for_openvino(), threads

    def settings(self, cell: Cell) -> Settings:
        """It looks for a cached prefix only as a request arrives, whatever the settings.

        With bf16 arithmetic it gains from a cache of that type, and from a prompt in one piece.
        """
        bf16 = "_bf16" in Path("/proc/cpuinfo").read_text()
        return Settings(
            enable_prefix_caching=cell.workload.prefix > 0,
            max_num_batched_tokens=4096 if bf16 and cell.workload.counts == "prompt" else 1024,
            KV_CACHE_PRECISION="bf16" if bf16 else "f16",
        )

    def alternatives(self, cell: Cell) -> list[Mapping[str, object]]:
        changes: list[Mapping[str, object]] = [{"KV_CACHE_PRECISION": "u8"}]
        changes += [{"DYNAMIC_QUANTIZATION_GROUP_SIZE": size} for size in (0, 64)]
        if cell.workload.counts == "prompt" or cell.workload.clients > 1:
            changes += [{"max_num_batched_tokens": size} for size in (256, 1024, 4096)]
        return changes

    @contextlib.contextmanager
    def start(self, cell: Cell, settings: Settings) -> Iterator[Runner]:
        running = min(cell.workload.clients, cell.workload.requests)
        gigabytes = 1 + running * cell.context * cell.shape.cache_bytes // 10**9
        fixed = {"INFERENCE_NUM_THREADS": self.threads, "cache_size": gigabytes}
        driver = Path(__file__).with_name("openvino_driver.py")
        command = [*map(str, (peers.python(), driver, self.folder)), json.dumps(settings | fixed)]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

        def run(clients: int, requests: list[Request]) -> Figures:
            assert process.stdin and process.stdout
            job = json.dumps({"clients": clients, "requests": requests})
            print(job, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith('{"seconds"'):  # The library prints too.
                    return dict(json.loads(line))
            raise SystemExit(f"this ended early: {' '.join(command)}")

        try:
            yield run
        finally:
            process.kill()
            process.wait()


PEERS: dict[str, type[Contender]] = {"llama.cpp": LlamaCppContender, "openvino": OpenVinoContender}
