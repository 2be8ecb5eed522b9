"""What nvcc makes of the kernels for Hopper and Blackwell, whichever GPUs this build is for."""

import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import pytest

from paths import BUILD, ROOT

pytestmark = pytest.mark.skipif(
    not (BUILD / "kernels/cuda/libsardine_cuda.a").exists(),
    reason="this build has no CUDA backend",
)

PRODUCTS_AND_ATTENTION = re.compile("matmul|product|low_rank|attention")
GLOBAL_ACCESS = re.compile(
    r"\b(?:ld|st|atom|red)\.(?!param|shared|local)|\bcp\.async\.(?:c[ag]|bulk)"
)


@cache
def commands():
    """The build's command for each source of kernels, less its output and its architectures."""
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.suffix == ".cu" and source.is_relative_to(ROOT / "kernels"):
            words = shlex.split(entry["command"])
            words = words[: words.index("-c")]
            found[source] = [w for w in words if not w.startswith("--generate-code")]
    return found


@cache
def ptx_of(source, architecture):
    with NamedTemporaryFile("r", suffix=".ptx") as out:
        flags = [f"-arch=compute_{architecture}", "-ptx", source, "-o", out.name]
        subprocess.check_call([*commands()[source], *flags], cwd=BUILD)
        return Path(out.name).read_text()


def report_of(source, architecture):
    ptxas = Path(commands()[source][0]).resolve().with_name("ptxas")
    with TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx_of(source, architecture))
        command = [ptxas, f"-arch=sm_{architecture}", "--fmad=false", "-v", "kernels.ptx"]
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


def for_each(function, sources, architecture):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: function(source, architecture), sources))


@pytest.mark.parametrize("architecture", ["90a", "100"])
def test_products_and_attention_spill_no_registers_and_no_wgmma_is_serialized(architecture):
    nvcc = next(iter(commands().values()))[0]
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    if architecture == "100" and "sm_100" not in known:
        pytest.skip("this CUDA Toolkit is older than Blackwell")
    sources = [
        source
        for source in commands()
        if PRODUCTS_AND_ATTENTION.search(source.name)
        and (architecture == "90a" or source.parent.name != "hopper")
    ]
    report = "".join(for_each(report_of, sources, architecture))
    kernels = re.findall(r"Function properties for (\S+)\s+(\d+) bytes stack frame", report)
    for kind in ("AttendKernel", "GeneralKernel", "MatmulKernel"):
        assert any(kind in name for name, _ in kernels), kind
    assert [(name, stack) for name, stack in kernels if stack != "0"] == []
    # Such as "wgmma.mma_async instructions are serialized" and "'setmaxnreg' ignored".
    assert re.findall(r".*(?:Performance Loss|serialized|ignored|\(C75\d\d\)).*", report) == []


def waits_first(code):
    before, wait, _ = code.partition("griddepcontrol.wait")
    # ptxas may move a load of read-only data above the wait. Sines read a table of constants so.
    read_only = "ld.global.nc" in code and "__cudart_i2opi" not in code
    return wait and not GLOBAL_ACCESS.search(before) and not read_only


def test_every_kernel_waits_for_the_one_before_it_before_it_touches_global_memory():
    """The emulator sees the same as it runs, but only in PTX for sm_90 or later."""
    ptx = "".join(for_each(ptx_of, commands(), "90a"))
    kernels = dict(text.split("(", 1) for text in ptx.split(".entry ")[1:])
    assert len(kernels) > len(commands())
    assert [name for name, code in kernels.items() if not waits_first(code)] == []
