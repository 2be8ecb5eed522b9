"""Our declarations of NCCL, against the header and the library that come with PyTorch."""

import ctypes
import importlib.metadata
import re
from pathlib import Path

from outside import build_settings, succeed
from paths import ROOT

SOURCE = (ROOT / "kernels/cuda/nccl_library.cc").read_text()
# Each function's name, and the member that holds it.
FUNCTIONS = re.findall(r'find\("(\w+)", nccl\.(\w+)\)', SOURCE)
COMPARISON = """
#include <nccl.h>
#include "kernels/cuda/nccl_library.h"
using sardine::kernels::gpu::Nccl;

template <class Ours> struct Theirs { using Type = Ours; };
template <class Ours> using Real = typename Theirs<Ours>::Type;
template <> struct Theirs<Nccl::Result> { using Type = ncclResult_t; };
template <> struct Theirs<Nccl::Type> { using Type = ncclDataType_t; };
template <> struct Theirs<Nccl::Id> { using Type = ncclUniqueId; };
template <> struct Theirs<Nccl::Communicator> { using Type = ncclComm; };
template <class T> struct Theirs<T*> { using Type = Real<T>*; };
template <class R, class... A> struct Theirs<R(A...)> { using Type = Real<R>(Real<A>...); };

template <class T> constexpr bool kAlike = sizeof(T) == sizeof(Real<T>) &&
    alignof(T) == alignof(Real<T>) && std::is_trivially_copyable_v<T>;
static_assert(kAlike<Nccl::Result> && kAlike<Nccl::Type> && kAlike<Nccl::Id>);
static_assert(int(Nccl::Result::kSuccess) == ncclSuccess && int(Nccl::Type::kUint8) == ncclUint8);
"""


def real_file(name):
    (package,) = (p for p in importlib.metadata.distributions() if "nvidia-nccl" in p.name)
    (file,) = (file for file in package.files if file.match(name))
    return Path(file.locate())


def test_each_function_is_declared_as_in_the_header(tmp_path):
    members = re.findall(r"\(\*(\w+)\)\(", (ROOT / "kernels/cuda/nccl_library.h").read_text())
    assert members and sorted(members) == sorted(member for _, member in FUNCTIONS)
    checks = "".join(
        f"static_assert(std::is_same_v<Real<decltype(Nccl::{member})>, decltype(&{name})>);\n"
        for name, member in FUNCTIONS
    )
    (tmp_path / "compare.cc").write_text(COMPARISON + checks)
    (nvcc,) = (entry.partition("=")[2] for entry in build_settings("CMAKE_CUDA_COMPILER"))
    cuda = Path(nvcc).resolve().parents[1] / "include"
    folders = [real_file("include/nccl.h").parent, ROOT, cuda]
    includes = [f"-I{folder}" for folder in folders]
    succeed("c++", "-std=c++20", "-fsyntax-only", *includes, tmp_path / "compare.cc")


def test_the_library_loads_with_no_gpu_and_has_each_function():
    library = ctypes.CDLL(real_file("lib/libnccl.so.2"))
    assert [name for name, _ in FUNCTIONS if not hasattr(library, name)] == []
    version = ctypes.c_int()
    assert library.ncclGetVersion(ctypes.byref(version)) == 0
    assert version.value >= int(re.search(r"kOldestNccl = (\d+)", SOURCE)[1])
