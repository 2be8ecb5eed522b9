"""gpu-check's script, on the emulator, and with stand-ins for broken programs and tools."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from itertools import product

from paths import BUILD, ROOT

PROGRAMS = ["emulated_gpu_test", "emulated_gpu_bench", "sardine_emulated"]
# Of its three tests, the second crashes after much output.
SUITE = """
case "$*" in
  *list_tests*) printf 'One.\\n  Before\\n  Crashes\\nAll/Two.\\n  After/bf16  # x = 1\\n' ;;
  *Crashes*) echo first words; seq 5000; kill -ABRT $$ ;;
  *) echo '[  PASSED  ] 1 test.' ;;
esac
"""


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def gpu_check(programs, folder, *flags, **variables):
    """Tools are looked for in `folder` first."""
    command = [sys.executable, ROOT / "bench/gpu_check.py", "--emulated", "--programs", programs]
    env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"} | variables
    done = subprocess.run([*command, "--report", folder / "r.md", *flags], env=env, timeout=600)
    return done.returncode, (folder / "r.md").read_text()


def test_every_part_reports_each_of_its_cases(tmp_path):
    script(tmp_path / "compute-sanitizer", "echo '========= Error: Device not supported.'; exit 1")
    script(tmp_path / "ncu", 'for last; do :; done; exec "$last"')
    status, report = gpu_check(BUILD, tmp_path, "--tests", "*BackendTest.PassesThe*:*OldDriver*")
    assert status == 0, report
    assert "say nothing of a GPU" in report
    parts = ["device", "targets", "tests", "steps", "kernels", "server", "group"]
    parts += ["sanitizers", "ncu"]
    assert re.findall(r"^## (.*)", report, re.MULTILINE) == parts
    assert len(re.findall(r"^\| Trial of .* \| passed \|", report, re.M)) == 4
    number = r"[\d.e+-]+ [\w/ ]+"
    figures = re.findall(rf"^\| ([\w ]+), [^|]*(?:\| {number} ){{3}}\|  \|$", report, re.M)
    assert Counter(figures) == {"step": 3, "causal attention": 3, "product": 12}
    assert report.count("=2` | equal |") == 2
    assert "5 of 5 tests passed" in report
    steps = re.findall(
        r"^\| (?:\d+ streams|prefill of)[^|]*\| [\d.e+]+ \| [\d.e+]+ \|$", report, re.M
    )
    assert (len(steps), report.count("| does not fit | does not fit |")) == (6, 1)
    assert re.search(r"\| prefill of 64 \| `HopperAttentionKernel<.*` \| [\d.]+ \| \d+% \|", report)
    cases = re.findall(r"^\| (\w+), .* \| [\d.e+-]+ (?:TFLOP/s|GB/s|ms) \|", report, re.MULTILINE)
    tiles = re.findall(r"^\| tile, (\d+) rows, ([a-zFP8 ]+) \d+ x", report, re.M)
    assert set(tiles) == set(product(["1", "64"], ["mma", "wgmma", "wgmma in FP8"]))
    assert Counter(case for case in cases if case != "tile") == {
        "adapters": 3,
        "decode": 1,
        "experts": 2,
        "prefill": 5,
        "fp8": 6,
        "product": 5,
        "step": 3,
    }
    assert "Bits alone and in company: equal" in report
    assert len(json.loads((tmp_path / "r-bench.json").read_text())["runs"]) == 2
    assert report.count("| not run: Error: Device not supported. |") == 3
    assert report.count("| see r-ncu.log |") == 3
    assert (tmp_path / "r-ncu.log").read_text().count("--clock-control none") == 3
    assert len(list(tmp_path.glob("r[.-]*"))) <= 8


def test_a_path_that_fails_its_trial_is_left_out_and_one_gpu_is_no_group(tmp_path):
    machine = {"EMULATED_GPU_MISHAP": "fault:HopperAttention", "EMULATED_GPU_COUNT": "1"}
    flags = ["--only=device,targets,group", "--paths=hopper-attention,dependent-launch"]
    status, report = gpu_check(BUILD, tmp_path, *flags, **machine)
    assert status == 1
    assert re.findall(r"^- ([^:]+):", report, re.M) == ["the trial of hopper-attention"]
    assert "The fast paths are: dependent-launch." in report
    assert "Not run: it needs two GPUs." in report


def test_a_crash_stops_no_other_test_and_is_rerun_under_memcheck(tmp_path):
    script(tmp_path / "emulated_gpu_test", SUITE)
    script(tmp_path / "compute-sanitizer", 'echo "Invalid write, with $*"; exit 1')
    status, report = gpu_check(tmp_path, tmp_path, "--only", "tests")
    assert status == 1
    assert "2 of 3 tests passed" in report
    assert "- One.Crashes: status -6" in report
    assert "## steps" not in report
    log = (tmp_path / "r-tests.log").read_text()
    assert "first words" in log and "\n5000\n" in log and "=All/Two.After/bf16\n" in log
    assert re.search(
        "Invalid write.*memcheck.*Crashes", (tmp_path / "r-sanitizers.log").read_text()
    )


def test_it_goes_on_and_says_why_when_its_programs_fail(tmp_path):
    for name in [*PROGRAMS, "compute-sanitizer", "ncu"]:
        script(tmp_path / name, "echo out of order >&2; exit 3")
    status, report = gpu_check(tmp_path, tmp_path)
    assert status == 1
    failed = re.findall(r"^- ([^:]+):", report.partition("## Failures")[2], re.MULTILINE)
    assert {"the self-check", "tests", "steps", "tiles", "server", "racecheck", "ncu"} < set(failed)
    assert "- steps: RuntimeError: out of order" in report
    assert "out of order" in (tmp_path / "r-server.log").read_text()
