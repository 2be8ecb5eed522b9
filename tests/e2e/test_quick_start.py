"""What ./run serve and ./run build choose to compile. They configure, and compile nothing."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from outside import BUILD_PATIENCE, succeed
from paths import ROOT

# In place of a build, it leaves a server that prints its arguments.
CMAKE = """\
[ "$1" = --build ] || exec {cmake} "$@"
printf '#!/bin/sh\\necho "$@"' >"$2/sardine" && chmod +x "$2/sardine"
"""


class Clone:
    """The checkout's sources, with a build folder and an nvidia-smi of their own."""

    def __init__(self, folder: Path):
        self.root, self.programs = folder / "clone", folder / "bin"
        self.root.mkdir()
        self.programs.mkdir()
        for entry in ROOT.iterdir():
            if not entry.name.startswith("build"):
                (self.root / entry.name).symlink_to(entry)
        self.stand_in("cmake", CMAKE.format(cmake=shutil.which("cmake")))
        self.stand_in("nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9")

    def stand_in(self, program: str, script: str) -> None:
        (self.programs / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / program).chmod(0o755)

    def run(self, *arguments: str, status: int = 0, **variables: str):
        env = {k: v for k, v in os.environ.items() if k not in ("CUDAARCHS", "SARDINE_DEVICE")}
        env |= {"PATH": f"{self.programs}:{env['PATH']}"} | variables
        options = {"capture_output": True, "text": True, "timeout": BUILD_PATIENCE, "env": env}
        result = subprocess.run([self.root / "run", *arguments], **options)
        assert result.returncode == status, result.stderr
        return result

    def compiles(self) -> set[str]:
        commands = succeed("ninja", "-C", self.root / "build", "-t", "commands", "sardine")
        return {line for line in commands.splitlines() if " -c " in line}

    def gpus(self, target: str = "sardine_cuda") -> set[str]:
        """Those that the target is compiled for. By default it is the portable kernels."""
        own = [line for line in self.compiles() if f"/{target}.dir/" in line]
        return set(re.findall(r"sm_(\w+)", " ".join(own)))


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


def test_cuda_is_compiled_where_it_can_be_used_or_is_asked_for(clone):
    first = clone.run("serve", "org/name", "--threads", "1")
    assert first.stdout == "serve org/name --threads 1\n"
    for_cpu = clone.compiles()
    assert re.search(rf"compiling {len(for_cpu)} file.* about \d+ minute", first.stderr)
    assert not any("sm_" in line for line in for_cpu)

    clone.run("build")
    assert clone.gpus() == {"80"}
    assert clone.gpus("sardine_hopper_kernels") == {"90a"}
    assert clone.gpus("sardine_fp8_kernels") == {"89"}
    [stub] = for_cpu - clone.compiles()  # Every other object is kept.
    assert "sardine_no_cuda" in stub

    clone.stand_in("nvidia-smi", "echo 7.5")
    clone.run("serve")
    assert clone.compiles() == for_cpu
    clone.run("serve", SARDINE_DEVICE="cuda")
    assert clone.gpus() == {"80"}

    clone.stand_in("nvidia-smi", "echo 8.9; echo 8.9")
    clone.run("serve", "--device=cpu", SARDINE_DEVICE="cuda")
    assert clone.compiles() == for_cpu
    clone.run("serve")
    assert clone.gpus() == {"89"}

    # What has been built stays, on a machine that does not see the card too.
    (clone.root / "build/kernels/cuda/libsardine_cuda.a").touch()
    clone.stand_in("nvidia-smi", "exit 9")
    clone.run("serve")
    assert clone.gpus() == {"89"}


def test_a_missing_toolkit_is_named(clone):
    clone.stand_in("nvidia-smi", "echo 9.0")
    clone.stand_in("old-nvcc", "echo 'Cuda compilation tools, release 11.8'")
    refused = clone.run("serve", "--device", "cuda", status=1, CUDACXX="old-nvcc")
    assert "--device cuda needs the CUDA Toolkit" in refused.stderr
    assert not (clone.root / "build/sardine").exists()
    assert "for the CPU alone: using the GPU needs the CUDA Toolkit" in clone.run("serve").stderr
