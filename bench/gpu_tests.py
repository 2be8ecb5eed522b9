"""The parts of gpu_check.py that run gpu_test, plainly and under NVIDIA's tools."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_report import Outcome, Report

SELF_CHECK = "*PassesTheSelfCheck/cuda_bf16"
EXPERTS_AND_ADAPTERS = "*ExpertsMatch*_bf16:*Adapters*_bf16"
FAST_PATHS = "*PassesTheSelfCheck/hopper_bf16:*Fp8ProductTest.EachGroup*"
WIDE_DRAWS = "*AWideRowIsDrawn*/cuda_bf16"
IN_EACH = f"{SELF_CHECK}:{EXPERTS_AND_ADAPTERS}:{FAST_PATHS}:{WIDE_DRAWS}"
# A sanitizer slows kernels down many times over, so each gets the tests that show it the most.
SANITIZERS = {
    "memcheck": f"{IN_EACH}:*EachHeadSize*_bf16:*RandomShapes*_bf16:*RandomSettings*_bf16"
    ":*RandomMixes*/0:*ReplayedGraph*_bf16:*AttentionPathTest.Each*/hopper",
    "racecheck": f"{IN_EACH}:GpuAttentionTest.Packing*",
    "synccheck": f"{IN_EACH}:GpuAttentionTest.Packing*",
}
TESTS_IN_A_PROCESS = 12
RERUNS = 3
REFUSAL = re.compile(r".*(Device not supported|ERR_NVGPUCTRPERM|Profiling is not supported).*")


def tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")


def refusal_in(outcome: Outcome) -> str | None:
    found = REFUSAL.search(outcome.output)
    return found[0].strip("= ") if found else None


def passed(outcome: Outcome) -> bool:
    return outcome.status == 0 and bool(re.search(r"PASSED  \] [1-9]", outcome.output))


class Tests:
    def __init__(self, program: Path, report: Report) -> None:
        self.program = program
        self.report = report

    def command(self, tests: str) -> list[object]:
        return [self.program, "--gtest_brief=1", f"--gtest_filter={tests}"]

    def names(self, tests: str) -> list[str]:
        listing = self.report.run("tests", [*self.command(tests), "--gtest_list_tests"]).output
        suites = re.findall(r"^(\S+\.)(?: +#.*)?\n((?:  .*\n)+)", listing, re.MULTILINE)
        return [suite + line.split()[0] for suite, lines in suites for line in lines.splitlines()]

    def verdict(self, what: str, outcome: Outcome, log: str) -> str:
        if passed(outcome):
            return "passed"
        ending = "did not finish" if outcome.status is None else f"status {outcome.status}"
        self.report.fail(what, f"{ending}; see {self.report.log_of(log).name}")
        return "FAILED"

    def self_check(self) -> None:
        outcome = self.report.run("tests", self.command(SELF_CHECK))
        self.report.row("Self-check", self.verdict("the self-check", outcome, "tests"))

    def run_all(self, tests: str) -> None:
        """A few in each process, since CUDA is slow to start. A fault on the device fails all that
        follows, so those of a process that fails run again, each in its own."""
        names = self.names(tests)
        if not names:
            self.report.fail("tests", f"none were found; see {self.report.log_of('tests').name}")

        def run(name: str) -> Outcome:
            return self.report.run("tests", self.command(name), share=0.75)

        with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
            count = -(-len(names) // TESTS_IN_A_PROCESS)
            groups = [names[i::count] for i in range(count)]
            ran = zip(groups, pool.map(run, map(":".join, groups)), strict=True)
            outcomes = {name: outcome for group, outcome in ran for name in group}
            again = [name for name in names if not passed(outcomes[name])]
            outcomes |= zip(again, pool.map(run, again), strict=True)
        # One that passes alone may still have failed after another.
        if again and all(passed(outcomes[name]) for name in again):
            self.report.fail("tests", "some failed together, and then passed alone")
        failed = [name for name in names if self.verdict(name, outcomes[name], "tests") != "passed"]
        self.report.line(f"\n{len(names) - len(failed)} of {len(names)} tests passed.")
        reruns = [name for name in failed if outcomes[name].status is not None][:RERUNS]
        if reruns:
            self.report.table("Failed test", "Under memcheck")
        for i, name in enumerate(reruns):
            self.report.row(name, self.sanitize("memcheck", name, 1 / (len(reruns) - i)))

    def sanitize(self, kind: str, tests: str, share: float) -> str:
        sanitizer = tool("compute-sanitizer")
        if sanitizer is None:
            return "not run: compute-sanitizer is not installed"
        command = [sanitizer, "--tool", kind, "--error-exitcode", 1, *self.command(tests)]
        outcome = self.report.run("sanitizers", command, share=share)
        if refusal := refusal_in(outcome):
            return f"not run: {refusal}"
        return self.verdict(kind, outcome, "sanitizers")

    def run_sanitizers(self) -> None:
        self.report.table("Sanitizer", "Result")
        for i, (kind, tests) in enumerate(SANITIZERS.items()):
            self.report.row(kind, self.sanitize(kind, tests, 1 / (len(SANITIZERS) - i)))
