"""The golden bits hold with another compiler and on another processor, and change only on purpose.

ctest runs tests/arithmetic as this build compiled it.
"""

import json
import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from paths import BUILD, ROOT

GOLDEN = ROOT / "tests/arithmetic/golden.txt"
KEEPER = ROOT / "tests/arithmetic/golden.py"
ARM_LIBRARIES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sardine/arm"
LIBRARIES = ["backend", "base", "cache", "cpu", "files", "formats", "integer", "model", "plan"]
LIBRARIES += ["resize", "tower"]
TARGETS = ["golden_bits", *(f"sardine_{name}" for name in LIBRARIES)]

keeper = runpy.run_path(str(KEEPER))
parse, sealed = keeper["parse"], keeper["sealed"]


def need(found, what):
    if not found:
        pytest.skip(f"{what} is missing; ./run test installs it")
    return found


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)


def rebuild(compiler, flags, libraries, folder):
    """golden_bits, from this build's own commands with another compiler in them."""
    launcher = ["ccache"] if shutil.which("ccache") else []
    environment = os.environ | {"CCACHE_BASEDIR": str(ROOT), "CCACHE_NOHASHDIR": "1"}
    commands, objects = [], []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o") + 1
        if any(f"/{target}.dir/" in words[output] for target in TARGETS):
            words[output] = folder / f"{len(objects)}.o"
            objects.append(words[output])
            commands.append([*launcher, compiler, *words[1:], *flags])
    commands.sort(key=lambda words: "kernel_set.cc" not in str(words))  # The slowest goes first.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        statuses = pool.map(lambda c: subprocess.call(c, cwd=BUILD, env=environment), commands)
        assert set(statuses) == {0}
    subprocess.run([compiler, *objects, *libraries, "-o", folder / "golden_bits"], check=True)
    return folder / "golden_bits"


def sets_that_pass(*command):
    done = run(*command, GOLDEN)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line.removesuffix(": ok") for line in done.stdout.splitlines()]


def test_clang_gives_the_golden_bits(tmp_path):
    compilers = (shutil.which(f"clang++-{version}") for version in (22, 21, 20, 19))
    clang = need(next(filter(None, compilers), None), "clang")
    packages = ["absl_statusor", "absl_hash", "absl_raw_hash_set", "libhwy", "libutf8proc"]
    libraries = subprocess.check_output(["pkg-config", "--libs", *packages], text=True).split()
    program = rebuild(clang, ["-w"], libraries, tmp_path)
    assert len(sets_that_pass(program)) >= 1


@pytest.mark.skipif(
    platform.machine() != "x86_64",
    reason="no hardware: this needs x86-64. ctest's golden_bits runs NEON natively",
)
def test_neon_gives_the_golden_bits_under_qemu(tmp_path):
    compiler = need(shutil.which("aarch64-linux-gnu-g++"), "g++-aarch64-linux-gnu")
    qemu = need(shutil.which("qemu-aarch64"), "qemu-user")
    need((ARM_LIBRARIES / "whole").exists(), ARM_LIBRARIES)
    headers = [f"-isystem{source}" for source in sorted(ARM_LIBRARIES.glob("*-*"))]
    archives = sorted(ARM_LIBRARIES.glob("built/**/*.a"))
    libraries = ["-static", "-Wl,--start-group", *archives, "-Wl,--end-group"]
    program = rebuild(compiler, headers, libraries, tmp_path)
    assert sets_that_pass(qemu, "-cpu", "neoverse-n1", program) == ["neon_dot", "neon"]


def test_one_wrong_hash_fails_on_every_kernel_set(tmp_path):
    bits = parse(GOLDEN.read_text())
    right = bits["llama/f32"]
    (tmp_path / "wrong.txt").write_text(sealed(bits | {"llama/f32": "0" * 16}))
    done = run(BUILD / "golden_bits", tmp_path / "wrong.txt")
    assert done.returncode == 1
    sets = [line.removesuffix(": differs") for line in done.stdout.splitlines()]
    assert sets
    assert done.stderr.splitlines() == [f"{s}: llama/f32 is {right}, not {'0' * 16}" for s in sets]


def test_the_golden_file_is_sealed_and_the_changelog_gives_its_version():
    text, changelog = GOLDEN.read_text(), (ROOT / "CHANGELOG.md").read_text()
    assert keeper["fault_in_seal"](text) is None
    assert keeper["fault_in_changelog"](parse(text), changelog) is None
    assert "restore it" in keeper["fault_in_seal"](re.sub(r"llama/f32 \w+", "llama/f32 0", text))


VERSION = int(parse(GOLDEN.read_text())["version"])
OLD = {"version": VERSION, "a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("old", "new", "flags", "refusal"),
    [
        (OLD, OLD | {"c": "3"}, [], None),
        (OLD, OLD | {"b": "3"}, [], "raise kArithmeticVersion"),
        (OLD | {"c": "3"}, OLD, [], "raise kArithmeticVersion"),
        (OLD, OLD | {"b": "3"}, ["--same-version"], None),
        (OLD, OLD | {"b": "3", "version": VERSION + 1}, [], "CHANGELOG.md"),
        (OLD | {"version": VERSION - 1}, OLD | {"b": "3"}, [], None),
    ],
)
def test_bits_are_rewritten_only_on_purpose(tmp_path, old, new, flags, refusal):
    golden, program = tmp_path / "golden.txt", tmp_path / "program"
    golden.write_text(sealed(old))
    program.write_text(f"#!/bin/sh\ncat <<END\n{sealed(new)}END\n")
    program.chmod(0o755)
    done = run(sys.executable, KEEPER, "--program", program, "--golden", golden, *flags)
    assert done.returncode == (1 if refusal else 0), done.stderr
    assert (refusal or "") in done.stderr
    assert golden.read_text() == sealed(old if refusal else new)
