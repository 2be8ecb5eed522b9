"""The part of gpu_check.py that sets the main figures beside their targets for an H100."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from torch.nn.functional import linear

from gpu_program import Command
from gpu_report import Report
from gpu_steps import Step, Steps
from gpu_timings import Timings

ONE_STREAM_MS = 5.6
MANY_STREAMS_MS = 8
PREFILL_MS = 48
ATTENTION_TFLOPS = 500
SHARE_OF_CUBLAS = 0.9


@dataclass(frozen=True)
class Figure:
    name: str
    command: Command
    value: Callable[[float], float]  # From the command's seconds.
    target: float
    unit: str

    def shown(self, value: float | None) -> str:
        return "FAILED" if value is None else f"{value:.3g} {self.unit}"

    def is_met_by(self, value: float | None) -> bool:
        if value is None:
            return False
        return value <= self.target if self.unit == "ms" else value >= self.target


def milliseconds(seconds: float) -> float:
    return seconds * 1e3


def rate(work: float, seconds: float) -> float:
    return work / seconds


class Targets:
    def __init__(self, steps: Steps, timings: Timings, report: Report) -> None:
        self.steps = steps
        self.timings = timings
        self.sizes = steps.sizes
        self.report = report

    def whole_steps(self) -> Iterator[Figure]:
        """Decode steps overlap, as the server's do."""
        s = self.sizes
        for streams, target in ((1, ONE_STREAM_MS), (s.streams, MANY_STREAMS_MS)):
            step = Step(streams, s.context)
            yield Figure(f"step, {step}", step.command("overlapped"), milliseconds, target, "ms")
        step = self.steps.prefill
        yield Figure(f"step, {step}", step.command("step"), milliseconds, PREFILL_MS, "ms")

    def attention(self) -> Iterator[Figure]:
        s = self.sizes
        for length in (s.length // 2, s.length, 2 * s.length):
            lengths = [length] * max(1, s.tokens // length)
            value = partial(rate, self.timings.visible_flops(lengths) / 1e12)
            name = f"causal attention, {len(lengths)} x {length}"
            command = self.timings.attention("prefill", lengths)
            yield Figure(name, command, value, ATTENTION_TFLOPS, "TFLOP/s")

    def products(self) -> Iterator[Figure]:
        """A layer's four. Both sides take copies of the weights in turn, so no cache holds them."""
        s = self.sizes
        qkv = s.hidden + 2 * s.kv_heads * s.head_dim
        shapes = [(s.hidden, outputs) for outputs in (qkv, s.hidden, 2 * s.intermediate)]
        for inputs, outputs in [*shapes, (s.intermediate, s.hidden)]:
            copies = s.cold_bytes // (2 * inputs * outputs) + 1
            for rows in (1, s.streams, s.length // 2):
                value = partial(rate, self.cublas(rows, inputs, outputs, copies))
                command = ["product", copies * s.repeats, rows, inputs, outputs, copies, 16]
                name = f"product, {rows} x {inputs} x {outputs}"
                yield Figure(name, command, value, SHARE_OF_CUBLAS, "of cuBLAS")

    def cublas(self, rows: int, inputs: int, outputs: int, copies: int) -> float:
        x, weights = self.timings.random(rows, inputs), self.timings.random(copies, outputs, inputs)
        return self.timings.in_a_graph(lambda: [linear(x, one) for one in weights]) / copies

    def compare(self, figures: list[Figure], *first: Command) -> None:
        """Each side has a process of its own, so that a fault in one spares the other."""
        sides: list[list[float | None]] = []
        fast = self.steps.bench
        for bench in (fast.portable(), fast):
            sides.append([None] * len(figures))
            with self.report.attempt(f"{figures[0].name} with {bench.paths or 'no fast path'}"):
                results = bench.seconds(*first, *(figure.command for figure in figures))
                timed = zip(figures, results[len(first) :], strict=True)
                sides[-1] = [figure.value(result["total"]) for figure, result in timed]
        for figure, portable, ours in zip(figures, *sides, strict=True):
            cells = (figure.shown(value) for value in (ours, portable, figure.target))
            verdict = "met" if figure.is_met_by(ours) else "missed"
            self.report.row(figure.name, *cells, verdict if self.timings.device == "cuda" else "")

    def measure(self) -> None:
        in_use = ", ".join(self.steps.bench.paths_in_use()) or "none"
        self.report.line(f"\nThe targets are for an H100. The fast paths are: {in_use}.")
        self.report.table("Figure", "Fast paths", "Portable", "Target", "Verdict")
        model = self.steps.model(self.steps.by_kernel, self.sizes.layers)
        self.compare(list(self.whole_steps()), model)
        self.compare(list(self.attention()))
        self.compare(list(self.products()))
