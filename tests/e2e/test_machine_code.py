"""What nvcc made of the kernels, read from the binary with NVIDIA's own tools."""

import re
import subprocess
from functools import cache
from importlib.metadata import files

import pytest

from paths import BUILD, SARDINE

pytestmark = pytest.mark.skipif(
    not (BUILD / "kernels/cuda/libsardine_cuda.a").exists(),
    reason="this build has no CUDA backend",
)


def tool(name):
    return next(file for file in files(f"nvidia-cuda-{name}") if file.name == name).locate()


@cache
def cuobjdump(flag):
    path = {"NVDISASM_PATH": str(tool("nvdisasm").parent)}
    return subprocess.check_output([tool("cuobjdump"), flag, SARDINE], text=True, env=path)


@pytest.mark.parametrize(
    ("kernel", "dims"),
    [
        ("AttendKernel", (32, 64, 96, 128, 256, 512, 576)),
        ("GeneralKernel", (32, 64, 96, 128, 256)),
        ("HopperAttentionKernel", (64, 128, 256)),
    ],
)
def test_attention_spills_no_registers(kernel, dims):
    """A spill goes to the stack, so a kernel with no stack and no local memory has none."""
    pattern = kernel + r"\w+?ELi(\d+)E\S+:\s+REG:\d+ STACK:(\d+) .*LOCAL:(\d+)"
    kernels = {tuple(map(int, found)) for found in re.findall(pattern, cuobjdump("-res-usage"))}
    assert kernels == {(dim, 0, 0) for dim in dims}


def test_products_adapters_norms_pooling_and_experts_spill_no_registers():
    pattern = r"Function (\S+):\s+REG:\d+ STACK:(\d+) .*LOCAL:(\d+)"
    kernels = re.findall(pattern, cuobjdump("-res-usage"))
    for kernel in [
        "Matmul",
        "HopperProduct",
        "RoundInputs",
        "AddSegments",
        "Reorder",
        "Shrink",
        "Expand",
        "AddNorm",
        "RopeStore",
        "Pool",
        "Route",
        "Group",
        "Spread",
        "Combine",
    ]:
        used = {(stack, local) for name, stack, local in kernels if f"{kernel}Kernel" in name}
        assert used == {("0", "0")}, kernel


@pytest.mark.parametrize(
    ("kernel", "variants", "instructions"),
    [
        ("AttendKernel", 36, ["HMMA.16816.F32", "LDSM", "LDGSTS"]),
        ("GeneralKernel", 10, ["HMMA.16816.F32", "LDSM", "LDGSTS"]),
        ("MatmulKernel(?!.*4FormE2)", 24, ["HMMA.16816.F32", "LDSM", "LDGSTS"]),
        ("MatmulKernel.*4FormE2", 5, ["QMMA.16832|HMMA", "LDSM", "LDGSTS"]),  # In FP8.
        ("HopperProductKernel", 14, ["[HQ]GMMA", "UTMALDG"]),
        ("HopperAttentionKernel", 6, ["HGMMA", "UTMALDG", "USETMAXREG"]),
    ],
)
def test_attention_and_products_use_tensor_cores_and_async_copies(kernel, variants, instructions):
    functions = [text.split("\n", 1) for text in cuobjdump("-sass").split("Function : ")[1:]]
    found = [(name, code) for name, code in functions if re.search(kernel, name)]
    assert len({name for name, _ in found}) == variants
    for name, code in found:
        for instruction in instructions:
            assert re.search(instruction, code), name
