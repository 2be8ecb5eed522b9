"""Checks the CUDA backend on this machine's GPU, times it beside PyTorch, and writes a report.

The exit status is 1 if a check fails or cannot run. A speed target that is missed is only reported.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from gpu_timings import COLUMNS, SMALL, Sizes, Timings

BUDGET = 460  # Seconds for everything. The checks may take 320 of them.
SELF_CHECK = "*PassesTheSelfCheck/cuda_bf16"
EXPERTS = "*ExpertsMatch*_bf16"
# A sanitizer slows kernels down many times over, so each gets the tests that show it the most.
SANITIZERS = {
    "memcheck": f"{SELF_CHECK}:*EachHeadSize*_bf16:*RandomShapes*_bf16:*RandomSettings*_bf16"
    f":*RandomMixes*/0:{EXPERTS}:*ReplayedGraph*_bf16",
    "racecheck": f"{SELF_CHECK}:{EXPERTS}:GpuAttentionTest.Packing*",
    "synccheck": f"{SELF_CHECK}:{EXPERTS}:GpuAttentionTest.Packing*",
}


class Report:
    """Each line is printed and saved at once, so a run that is cut short leaves what it had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failures: list[str] = []
        path.write_text("")

    def line(self, text: str = "") -> None:
        print(text, flush=True)
        with self.path.open("a") as file:
            print(text, file=file)

    def row(self, *cells: str) -> None:
        self.line(f"| {' | '.join(cells)} |")

    def table(self, *columns: str) -> None:
        self.line()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def fail(self, what: str, details: str) -> None:
        self.failures.append(f"\n## {what} failed\n\n```\n{details.strip()[-3000:]}\n```")


def checks(programs: Path, emulated: bool) -> Iterator[tuple[str, list[str], int]]:
    """A name, a command and the most seconds that it may take."""
    if emulated:
        suite = [str(programs / "emulated_gpu_test"), "--gtest_brief=1"]
        for name, tests in (("self-check", SELF_CHECK), ("planted faults", "Planted.*")):
            yield name, [*suite, f"--gtest_filter={tests}"], 200
        return
    suite = [str(programs / "gpu_test"), "--gtest_brief=1"]
    yield "backend suite", [*suite, "--gtest_filter=*BackendTest*"], 80
    yield "invariance", [*suite, "--gtest_filter=*Invariance*"], 40
    yield "attention library", [*suite, "--gtest_filter=*GpuAttention*:*RandomMixes*"], 20
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool, tests in SANITIZERS.items():
        flags = ["--tool", tool, "--error-exitcode", "1"]
        yield tool, [sanitizer, *flags, *suite, f"--gtest_filter={tests}"], 60


def run(command: list[str], patience: int) -> tuple[int, str]:
    """In a group of its own, so that a sanitizer that is too slow takes its program with it."""
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )
    try:
        output = process.communicate(timeout=patience)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        output = f"{process.communicate()[0]}\nstopped after {patience} s"
    return process.returncode, output


def stop_when_late(report: Report) -> None:
    """For PyTorch's compiler, which cannot be given a deadline."""

    def stop() -> None:
        report.line("\n".join([f"\nStopped after {BUDGET} s.", *report.failures]))
        os._exit(1)

    timer = threading.Timer(BUDGET + 5, stop)
    timer.daemon = True
    timer.start()


def run_check(name: str, command: list[str], patience: int, report: Report) -> None:
    start = time.monotonic()
    try:
        status, output = run(command, patience)
        passed = status == 0 and "[  PASSED  ] 0 tests" not in output
    except OSError as error:
        output, passed = str(error), False
    report.row(name, "passed" if passed else "FAILED", f"{time.monotonic() - start:.0f}")
    if not passed:
        report.fail(name, output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="where gpu_test is")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--emulated", action="store_true", help="try this script with no GPU")
    options = parser.parse_args()
    if not options.emulated and not torch.cuda.is_available():
        raise SystemExit("gpu-check: PyTorch finds no GPU")

    deadline = time.monotonic() + BUDGET
    report = Report(options.report)
    stop_when_late(report)
    if options.emulated:
        report.line("# The emulator, on the CPU: these times say nothing of a GPU")
        timings = Timings(options.programs / "emulated_gpu_bench", "cpu", SMALL, deadline)
    else:
        report.line(f"# {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        timings = Timings(options.programs / "gpu_bench", "cuda", Sizes(), deadline)

    report.table("Check", "Result", "Seconds")
    for name, command, patience in checks(options.programs, options.emulated):
        run_check(name, command, patience, report)

    report.table(*COLUMNS)
    for group in timings.groups():
        try:
            for row in group():
                report.row(*row)
        except Exception as error:  # PyTorch's compiler raises many kinds.
            report.fail(group.__name__, f"{type(error).__name__}: {error}")
    report.line("\nRatios are of speed, so more is better. The targets are for an H100.")
    for failure in report.failures:
        report.line(failure)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
