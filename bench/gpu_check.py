"""Checks the CUDA backend on this machine's GPU, times it beside PyTorch, and writes a report.

The exit status is 1 if a check fails. A tool that is missing or refuses the device is reported as
not run, and a speed target that is missed is only reported.

The report, and up to six files of whole logs beside it, are written as the run goes. Timings have
the shapes of gpu_sizes.py, with random bf16 weights and a scaled16 cache. A step that does not fit
the card is left out.
The parts run in this order, and --only picks some:

  device      The card, the driver, the bandwidth of a copy, the self-check, and the trial of each
              fast path. Later timings do without a path that fails it.
  targets     The main figures beside their targets, with the fast paths and with the portable
              kernels. gpu_targets.py lists them.
  tests       Every GPU test, going on after a crash. The first three failures run again under
              memcheck.
  steps       Whole steps of 1 to 256 streams at 512 and 4,096 keys, and a prefill of 2,048. Each is
              waited for, so beside `targets` they show what overlap gains.
  kernels     Kernels beside PyTorch's, FP8 products, and the candidate tiles of gpu_tiles.cu, each
              of which must give the same bits.
  server      A random 8B model: answers alone and in company, and `sardine bench`.
  group       Four of its layers over two GPUs and NCCL, by shards and by stages, which must give
              the bits of one GPU. With one GPU it is not run.
  sanitizers  compute-sanitizer's memcheck, racecheck and synccheck.
  ncu         Profiles of the three kernels that take the largest shares of a step.

The part `kernels` has these targets too, on an H100:

  Causal prefill, equal lengths  1.0 times PyTorch's FlashAttention-2
  Causal prefill, ragged         1.2 times compiled flex attention
  Decode attention, 64 x 4,096   0.75 of the bandwidth of a copy
"""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

from gpu_program import PATHS, Bench, trial_of
from gpu_report import Report
from gpu_server import check_group, check_server
from gpu_sizes import SMALL, Sizes
from gpu_steps import Steps
from gpu_targets import Targets
from gpu_tests import Tests, tool
from gpu_timings import COLUMNS, Timings

BUDGET = 540  # Seconds for everything, which leaves a minute of ten for starting.
# In the order of their worth. The parts that are to run share the time that is left, by these.
PARTS = {
    "device": 15,
    "targets": 70,
    "tests": 100,
    "steps": 50,
    "kernels": 100,
    "server": 60,
    "group": 45,
    "sanitizers": 70,
    "ncu": 30,
}
LEAST_SECONDS = 30  # For a part. The first program on a cold machine is slow to start.
EMULATED_BYTES = 210_000  # So that the largest of the small steps does not fit.
EMULATED_MACHINE = {"EMULATED_GPU_SM": "90", "EMULATED_GPU_COUNT": "2"}


class Check:
    def __init__(self, options: argparse.Namespace, report: Report) -> None:
        self.report = report
        self.emulated: bool = options.emulated
        self.device = "cpu" if self.emulated else "cuda"
        self.sizes = SMALL if self.emulated else Sizes()
        prefix, suffix = ("emulated_", "_emulated") if self.emulated else ("", "")
        self.sardine: Path = options.programs / f"sardine{suffix}"
        self.bench = Bench(options.programs / f"{prefix}gpu_bench", report, options.paths)
        self.tests = Tests(options.programs / f"{prefix}gpu_test", report)
        self.steps = Steps(self.bench, self.sizes, report)
        self.timings = Timings(self.bench, self.device, self.sizes)
        self.parts: dict[str, Callable[[], None]] = {
            "device": self.describe_device,
            "targets": Targets(self.steps, self.timings, report).measure,
            "tests": lambda: self.tests.run_all(options.tests),
            "steps": lambda: self.steps.time_all(self.free_bytes()),
            "kernels": self.time_kernels,
            "server": lambda: check_server(self.serve(), self.sizes, self.device, report),
            "group": self.check_group,
            "sanitizers": self.tests.run_sanitizers,
            "ncu": self.steps.profile,
        }

    def free_bytes(self) -> int:
        return EMULATED_BYTES if self.emulated else torch.cuda.mem_get_info()[0]

    def serve(self) -> list[str]:
        return [str(self.sardine), "serve", f"--gpu-paths={','.join(self.bench.paths) or 'none'}"]

    def check_group(self) -> None:
        gpus = int(os.environ["EMULATED_GPU_COUNT"]) if self.emulated else torch.cuda.device_count()
        if gpus < 2:
            self.report.line("\nNot run: it needs two GPUs.")
            return
        check_group(self.serve(), self.sizes, self.device, self.report)

    def try_paths(self) -> None:
        """As the server does after a failure: each with those that have passed."""
        offered = self.bench.paths_in_use()
        passed: list[str] = []
        for path in PATHS:
            verdict = "not run: this GPU lacks it, or --paths does"
            if path in offered:
                command = [self.sardine, "gpu-trial", trial_of([*passed, path], self.sizes)]
                outcome = self.report.run("tests", command, share=0.5)
                verdict = "passed" if outcome.status == 0 else "FAILED"
                if outcome.status == 0:
                    passed.append(path)
                else:
                    self.report.fail(f"the trial of {path}", outcome.output or "it crashed")
            self.report.row(f"Trial of {path}", verdict)
        self.bench.paths = passed

    def describe_device(self) -> None:
        self.report.table("What", "Value")
        if not self.emulated and (smi := tool("nvidia-smi")):
            query = "--query-gpu=name,compute_cap,memory.total,driver_version"
            found = self.report.run("timings", [smi, query, "--format=csv,noheader"]).output
            self.report.row("Card, capability, memory and driver", "; ".join(found.splitlines()))
        self.report.row("PyTorch", torch.__version__)
        self.tests.self_check()
        self.report.row("A copy", f"{self.timings.copy_bandwidth() / 1e9:.4g} GB/s")
        self.try_paths()

    def time_kernels(self) -> None:
        self.report.line("\nRatios are of speed, so more is better. The targets are for an H100.")
        self.report.table(*COLUMNS)
        for group in self.timings.groups():
            with self.report.attempt(group.__name__):
                for row in group():
                    self.report.row(*row)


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


def offer_pytorchs_nccl() -> None:
    """To the programs that this one starts, since the system may have none."""
    wheels = [Path(folder, "nvidia/nccl/lib") for folder in sys.path]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(one) for one in wheels if one.is_dir())]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


def some_of(names: list[str]) -> Callable[[str], list[str]]:
    def named(text: str) -> list[str]:
        if unknown := set(text.split(",")) - {*names, "none"}:
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(names)}")
        return [name for name in names if name in text.split(",")]

    return named


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--programs", type=Path, required=True, help="where gpu_test is")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    for flag, names in (("--only", list(PARTS)), ("--paths", PATHS)):
        parser.add_argument(flag, type=some_of(names), default=names, help=",".join(names))
    parser.add_argument("--tests", default="*", help="a GoogleTest filter, for the part `tests`")
    parser.add_argument("--emulated", action="store_true", help="try this script with no GPU")
    options = parser.parse_args()
    if not options.emulated and not torch.cuda.is_available():
        raise SystemExit("gpu-check: PyTorch finds no GPU")

    end = time.monotonic() + BUDGET
    report = Report(options.report)
    stop_when_late(report)
    if options.emulated:
        os.environ.update(EMULATED_MACHINE | dict(os.environ))
        report.line("# The emulator, on the CPU: these times say nothing of a GPU")
    else:
        offer_pytorchs_nccl()
        report.line(f"# {torch.cuda.get_device_name()}")
    check = Check(options, report)
    for i, name in enumerate(options.only):
        start = time.monotonic()
        share = PARTS[name] / sum(PARTS[later] for later in options.only[i:])
        report.deadline = min(end, start + max(LEAST_SECONDS, share * (end - start)))
        report.line(f"\n## {name}")
        with report.attempt(name):
            check.parts[name]()
        torch.cuda.empty_cache()
        report.line(f"\nThis part took {time.monotonic() - start:.0f} s.")
    return finish(report)


if __name__ == "__main__":
    sys.exit(main())
