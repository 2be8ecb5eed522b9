"""Checks the CUDA backend on this machine's GPU, times it beside PyTorch, and writes a report.

The exit status is 1 if a check fails. A tool that is missing or refuses the device is reported as
not run, and a speed target that is missed is only reported.

The report, and up to six files of whole logs beside it, are written as the run goes. Timings have
the shapes of gpu_sizes.py, with random bf16 weights and a scaled16 cache. A step that does not fit
the card is left out.
The parts run in this order, and --only picks some:

  device      The card, the driver, the bandwidth of a copy, and the self-check.
  tests       Every GPU test, each in its own process. The first three failures run again under
              memcheck.
  steps       Whole steps of 1 to 256 streams at 512 and 4,096 keys, and a prefill of 2,048.
  kernels     Kernels beside PyTorch's, and the candidate tiles of gpu_tiles.cu, each of which must
              give the same bits.
  server      A random 8B model: answers alone and in company, and `sardine bench`.
  sanitizers  compute-sanitizer's memcheck, racecheck and synccheck.
  ncu         Profiles of the three kernels that take the largest shares of a step.

The targets, on an H100:

  Causal prefill, equal lengths  1.0 times PyTorch's FlashAttention-2
  Causal prefill, ragged         1.2 times compiled flex attention
  Decode attention, 64 x 4,096   0.75 of the bandwidth of a copy
  Products of 4,096 rows         0.6 of cuBLAS
  A whole step of one stream     6.4 ms
"""

import argparse
import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from gpu_report import Report
from gpu_server import check_server
from gpu_sizes import SMALL, Sizes
from gpu_steps import Steps
from gpu_tests import Tests, tool
from gpu_timings import COLUMNS, Timings

BUDGET = 540  # Seconds for everything, which leaves a minute of ten for starting.
# In the order of their worth. The parts that are to run share the time that is left, by these.
PARTS = {
    "device": 10,
    "tests": 90,
    "steps": 60,
    "kernels": 120,
    "server": 60,
    "sanitizers": 80,
    "ncu": 40,
}
LEAST_SECONDS = 30  # For a part. The first program on a cold machine is slow to start.
EMULATED_BYTES = 210_000  # So that the largest of the small steps does not fit.


class Check:
    def __init__(self, options: argparse.Namespace, report: Report) -> None:
        self.report = report
        self.emulated: bool = options.emulated
        self.device = "cpu" if self.emulated else "cuda"
        self.sizes = SMALL if self.emulated else Sizes()
        prefix, suffix = ("emulated_", "_emulated") if self.emulated else ("", "")
        self.sardine: Path = options.programs / f"sardine{suffix}"
        bench = options.programs / f"{prefix}gpu_bench"
        self.tests = Tests(options.programs / f"{prefix}gpu_test", report)
        self.steps = Steps(bench, self.sizes, report)
        self.timings = Timings(bench, self.device, self.sizes, report)
        self.parts: dict[str, Callable[[], None]] = {
            "device": self.describe_device,
            "tests": lambda: self.tests.run_all(options.tests),
            "steps": lambda: self.steps.time_all(self.free_bytes()),
            "kernels": self.time_kernels,
            "server": lambda: check_server(self.sardine, self.sizes, self.device, report),
            "sanitizers": self.tests.run_sanitizers,
            "ncu": self.steps.profile,
        }

    def free_bytes(self) -> int:
        return EMULATED_BYTES if self.emulated else torch.cuda.mem_get_info()[0]

    def describe_device(self) -> None:
        self.report.table("What", "Value")
        if not self.emulated and (smi := tool("nvidia-smi")):
            query = "--query-gpu=name,compute_cap,memory.total,driver_version"
            found = self.report.run("timings", [smi, query, "--format=csv,noheader"]).output
            self.report.row("Card, capability, memory and driver", "; ".join(found.splitlines()))
        self.report.row("PyTorch", torch.__version__)
        self.tests.self_check()
        self.report.row("A copy", f"{self.timings.copy_bandwidth() / 1e9:.4g} GB/s")

    def time_kernels(self) -> None:
        self.report.line("\nRatios are of speed, so more is better. The targets are for an H100.")
        self.report.table(*COLUMNS)
        for group in self.timings.groups():
            with attempt(group.__name__, self.report):
                for row in group():
                    self.report.row(*row)


@contextlib.contextmanager
def attempt(what: str, report: Report) -> Iterator[None]:
    """Whatever goes wrong inside is a failure in the report, and the check goes on."""
    try:
        yield
    except Exception as error:  # PyTorch raises many kinds.
        report.log("timings", traceback.format_exc())
        report.fail(what, f"{type(error).__name__}: {error}".partition("\n")[0])


def finish(report: Report) -> int:
    if report.failures:
        report.line("\n## Failures\n\n" + "\n".join(report.failures))
    return 1 if report.failures else 0


def stop_when_late(report: Report) -> None:
    """For PyTorch, which cannot be given a deadline."""

    def stop() -> None:
        report.fail("gpu-check", f"stopped after {BUDGET} s")
        os._exit(finish(report))

    timer = threading.Timer(BUDGET + 5, stop)
    timer.daemon = True
    timer.start()


def parts_named(text: str) -> list[str]:
    if unknown := set(text.split(",")) - PARTS.keys():
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(PARTS)}")
    return [name for name in PARTS if name in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--programs", type=Path, required=True, help="where gpu_test is")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--only", type=parts_named, default=list(PARTS), help=",".join(PARTS))
    parser.add_argument("--tests", default="*", help="a GoogleTest filter, for the part `tests`")
    parser.add_argument("--emulated", action="store_true", help="try this script with no GPU")
    options = parser.parse_args()
    if not options.emulated and not torch.cuda.is_available():
        raise SystemExit("gpu-check: PyTorch finds no GPU")

    end = time.monotonic() + BUDGET
    report = Report(options.report)
    stop_when_late(report)
    if options.emulated:
        report.line("# The emulator, on the CPU: these times say nothing of a GPU")
    else:
        report.line(f"# {torch.cuda.get_device_name()}")
    check = Check(options, report)
    for i, name in enumerate(options.only):
        start = time.monotonic()
        share = PARTS[name] / sum(PARTS[later] for later in options.only[i:])
        report.deadline = min(end, start + max(LEAST_SECONDS, share * (end - start)))
        report.line(f"\n## {name}")
        with attempt(name, report):
            check.parts[name]()
        torch.cuda.empty_cache()
        report.line(f"\nThis part took {time.monotonic() - start:.0f} s.")
    return finish(report)


if __name__ == "__main__":
    sys.exit(main())
