"""What nvcc made of the kernels, read from the binary with NVIDIA's own tools."""

import re
import subprocess
from importlib.metadata import files

import pytest

from paths import BUILD, SARDINE

pytestmark = pytest.mark.skipif(
    not (BUILD / "kernels/cuda/libsardine_cuda.a").exists(),
    reason="this build has no CUDA backend",
)


def tool(name):
    return next(file for file in files(f"nvidia-cuda-{name}") if file.name == name).locate()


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


def test_attention_and_products_use_tensor_cores_ldmatrix_and_async_copies():
    functions = [text.split("\n", 1) for text in cuobjdump("-sass").split("Function : ")[1:]]
    for kernel, variants in (("AttendKernel", 36), ("GeneralKernel", 10), ("MatmulKernel", 20)):
        found = [(name, code) for name, code in functions if kernel in name]
        assert len({name for name, _ in found}) == variants
        for name, code in found:
            for instruction in ("HMMA.16816.F32", "LDSM", "LDGSTS"):
                assert instruction in code, name
