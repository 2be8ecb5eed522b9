"""The parts of gpu_check.py that time whole steps, and profile their dearest kernels."""

import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, replace

from gpu_program import Bench
from gpu_report import Report
from gpu_sizes import Sizes
from gpu_tests import refusal_in, tool

PAGE_TOKENS = 16
PROFILED_KERNELS = 3


@dataclass(frozen=True)
class Step:
    streams: int
    context: int
    tokens: int = 1
    top_p: int = 0  # In percent. 0 is greedy.

    def command(self, name: str) -> list[object]:
        return [name, self.streams, self.context, self.tokens, self.top_p]

    def pages(self) -> int:
        return self.streams * -(-(self.context + self.tokens) // PAGE_TOKENS)

    def __str__(self) -> str:
        if self.context == 0:
            return f"prefill of {self.tokens}"
        return f"{self.streams} streams at {self.context} keys"


def readable(kernel: str) -> str:
    if kernel.startswith("_Z") and shutil.which("c++filt"):
        kernel = subprocess.check_output(["c++filt", "--no-params", kernel], text=True).strip()
    return re.sub(r"sardine::|kernels::|gpu::|\(anonymous namespace\)::", "", kernel)


class Steps:
    def __init__(self, bench: Bench, sizes: Sizes, report: Report) -> None:
        self.bench = bench
        self.sizes = sizes
        self.report = report
        self.prefill = Step(1, 0, 4 * sizes.context)
        self.by_kernel = [Step(1, sizes.context), Step(sizes.streams, sizes.context), self.prefill]
        self.kernels: list[dict[str, float]] = []  # For each of those.

    def model(self, steps: list[Step], layers: int) -> list[object]:
        s = self.sizes
        pages = max(step.pages() for step in steps)
        return ["model", layers, s.hidden, s.intermediate, s.heads, s.kv_heads, s.vocabulary, pages]

    def fits(self, step: Step, free_bytes: int) -> bool:
        s = self.sizes
        kv_width = 2 * s.kv_heads * s.head_dim
        layer = s.hidden * (2 * s.hidden + kv_width + 3 * s.intermediate)
        weights = s.layers * layer + 2 * s.vocabulary * s.hidden
        cache = step.pages() * PAGE_TOKENS * s.layers * kv_width
        return 2 * (weights + cache) < 0.9 * free_bytes

    def time_all(self, free_bytes: int) -> None:
        s = self.sizes
        wanted = [Step(n, context) for context in (s.context, s.length) for n in s.step_streams]
        greedy = [step for step in [*wanted, self.prefill] if self.fits(step, free_bytes)]
        timed = [*greedy, *(replace(step, top_p=90) for step in greedy)]
        # By kernel comes last, since a step has no graph after that.
        commands = [step.command("step") for step in timed]
        commands += [step.command("kernels") for step in self.by_kernel]
        model = self.model([*timed, *self.by_kernel], s.layers)
        results = self.bench.seconds(model, *commands)[1:]
        seconds = {step: result["total"] for step, result in zip(timed, results, strict=False)}
        self.kernels = results[len(timed) :]

        self.report.table("Step", "Greedy, ms", "Top-p, ms")
        for step in [*wanted, self.prefill]:
            both = (seconds.get(one) for one in (step, replace(step, top_p=90)))
            cells = ("does not fit" if one is None else f"{one * 1e3:.3g}" for one in both)
            self.report.row(str(step), *cells)
        self.report.table("Step", "Kernel", "ms", "Share")
        for step, kernels in zip(self.by_kernel, self.kernels, strict=True):
            for name, taken in sorted(kernels.items(), key=lambda item: -item[1]):
                share = f"{taken / sum(kernels.values()):.0%}"
                self.report.row(str(step), f"`{readable(name)}`", f"{taken * 1e3:.3g}", share)

    def dearest(self) -> list[tuple[str, Step]]:
        """The kernels with the largest shares of a step, each with that step."""
        if not self.kernels:
            commands = [step.command("kernels") for step in self.by_kernel]
            model = self.model(self.by_kernel, self.sizes.layers)
            self.kernels = self.bench.seconds(model, *commands)[1:]
        shares = Counter[tuple[str, Step]]()
        for step, kernels in zip(self.by_kernel, self.kernels, strict=True):
            for name, taken in kernels.items():
                shares[name, step] = round(1000 * taken / sum(kernels.values()))
        steps: dict[str, Step] = {}
        for (name, step), _ in shares.most_common():
            steps.setdefault(name, step)
        return list(steps.items())[:PROFILED_KERNELS]

    def profile(self) -> None:
        ncu = tool("ncu")
        if ncu is None:
            self.report.line("\nNot run: ncu is not installed.")
            return
        dearest = self.dearest()
        self.report.table("Kernel", "Step", "ncu")
        for i, (name, step) in enumerate(dearest):
            command = [
                ncu,
                "--clock-control",
                "none",
                "--profile-from-start",
                "off",
                "--set",
                "full",
            ]
            command += [
                "--kernel-name-base",
                "mangled",
                "--kernel-name",
                name,
                "--launch-count",
                "4",
            ]
            # Two layers, since the last is cut short in a prefill.
            given = self.bench.lines(self.model([step], 2), step.command("kernels"))
            outcome = self.report.run(
                "ncu", [*command, self.bench.program], given, 1 / (len(dearest) - i)
            )
            result = f"see {self.report.log_of('ncu').name}"
            if refusal := refusal_in(outcome):
                result = f"not run: {refusal}"
            elif outcome.status != 0 or "No kernels were profiled" in outcome.output:
                self.report.fail(f"ncu of {readable(name)}", result)
                result = "FAILED"
            self.report.row(f"`{readable(name)}`", str(step), result)
