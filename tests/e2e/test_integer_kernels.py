"""The integer kernels of processors that this one is not, held to the scalar specification."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from paths import ROOT

SOURCES = [
    ROOT / "tests/kernels/integer/integer_check.cc",
    ROOT / "kernels/coding.cc",
    ROOT / "kernels/random_codes.cc",
    ROOT / "kernels/dtype.cc",
    *sorted((ROOT / "kernels/cpu/integer").glob("*.cc")),
]
FLAGS = ["-std=c++20", "-O2", "-ffp-contract=off", f"-I{ROOT}", f"-I{ROOT}/kernels/include"]

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64",
    reason="no hardware: these need x86-64. ctest's integer_check runs NEON natively",
)


def need(found, package):
    if not found:
        pytest.skip(f"{package} is not installed; ./run test installs it")


def build(compiler, flags, folder):
    """Each file by itself, so that ccache can keep it."""
    launcher = ["ccache"] if shutil.which("ccache") else []
    environment = os.environ | {"CCACHE_BASEDIR": str(ROOT)}
    objects = [folder / f"{source.stem}.o" for source in SOURCES]
    for source, output in zip(SOURCES, objects, strict=True):
        command = [*launcher, compiler, *flags, *FLAGS, "-c", source, "-o", output]
        subprocess.run(command, check=True, cwd=ROOT, env=environment)
    subprocess.run([compiler, "-static", *objects, "-o", folder / "check"], check=True)
    return folder / "check"


def verdicts(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def arm_program(tmp_path_factory):
    need(shutil.which("aarch64-linux-gnu-g++"), "g++-aarch64-linux-gnu")
    need(shutil.which("qemu-aarch64"), "qemu-user")
    warnings = ["-Wall", "-Wextra", "-Wno-sign-compare", "-Wno-restrict", "-Werror"]
    return build("aarch64-linux-gnu-g++", warnings, tmp_path_factory.mktemp("arm"))


@pytest.mark.parametrize(
    ("cpu", "kernels"),
    [
        ("max", ["neon_i8mm", "neon_dot", "neon", "portable"]),
        ("neoverse-n1", ["neon_dot", "neon", "portable"]),
        ("cortex-a53", ["neon", "portable"]),
    ],
)
def test_neon_with_and_without_dot_and_matrix_products_under_qemu(arm_program, cpu, kernels):
    assert verdicts("qemu-aarch64", "-cpu", cpu, arm_program) == [f"{k}: ok" for k in kernels]


def test_avx512_vnni_and_amx_as_they_are_emulated(tmp_path):
    need(Path("/usr/include/simde").exists(), "libsimde-dev")
    # SIMDe fuses a multiply-add only where the processor does.
    if not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip("no hardware: the processor lacks AVX2 or FMA")
    flags = [f"-I{ROOT}/tests/kernels/integer/simde", "-mavx2", "-mfma", "-mf16c", "-Wno-psabi"]
    kernels = ["avx512_amx_vnni", "avx512_vnni", "avx512", "avx2_vnni", "avx2", "portable"]
    assert verdicts(build("g++", flags, tmp_path)) == [f"{k}: ok" for k in kernels]
