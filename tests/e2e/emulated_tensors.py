"""Gives the Python package tensors in the emulated GPU's memory, as CuPy would give real ones.

It is a program of its own, since PyTorch's CUDA runtime would take the place of the emulator. Its
argument is the native module, in which the emulator is.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest

import sardine_attention as sa

cuda = ctypes.CDLL(sys.argv[1])
pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
UPLOAD, DOWNLOAD = 1, 2
stream = c_void_p()
assert cuda.cudaStreamCreateWithFlags(byref(stream), 1) == 0


class Head(ctypes.Structure):
    """How a DLTensor starts."""

    _fields_ = [("data", c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)]


class OnGpu:
    """Its upload is only queued. The emulator runs nothing in a stream until that is waited for."""

    def __init__(self, array, device=0):
        self.device, self.memory, self.pinned = device, c_void_p(), c_void_p()
        assert cuda.cudaMalloc(byref(self.memory), c_size_t(array.nbytes)) == 0
        assert cuda.cudaMallocHost(byref(self.pinned), c_size_t(array.nbytes)) == 0
        room = (ctypes.c_char * array.nbytes).from_address(self.pinned.value)
        self.view = np.frombuffer(room, array.dtype).reshape(array.shape)
        self.view[:] = array
        self._copy(self.memory, self.pinned, UPLOAD)

    def _copy(self, to, source, kind):
        assert cuda.cudaMemcpyAsync(to, source, c_size_t(self.view.nbytes), kind, stream) == 0

    def __getitem__(self, index):
        part = object.__new__(OnGpu)
        part.__dict__ = self.__dict__ | {"view": self.view[index]}
        return part

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        capsule = self.view.__dlpack__()
        head = Head.from_address(pointer_in(capsule, b"dltensor"))
        head.data += self.memory.value - self.pinned.value
        head.device_type, head.device_id = self.__dlpack_device__()
        return capsule

    def download(self):
        self._copy(self.pinned, self.memory, DOWNLOAD)
        assert cuda.cudaStreamSynchronize(stream) == 0
        return self.view


def main():
    random = np.random.default_rng(0)
    qkv = random.normal(size=(90, 3, 2, 32)).astype(np.float16)
    bias = random.normal(size=(70, 70)).astype(np.float32)
    options = {"cu_seqlens_q": [0, 20, 90], "causal": True}
    for kernel, terms in ("cuda-plain", {}), ("cuda-general", {"bias": bias}):
        packed, out, lse = map(OnGpu, (qkv, np.zeros((90, 2, 32), "e"), np.zeros((90, 2), "f")))
        q, k, v = (packed[:, i] for i in range(3))
        given = options | {name: OnGpu(term) for name, term in terms.items()}
        assert sa.explain(q, k, v, **given).kernel == kernel
        sa.attention_with_lse(q, k, v, out=out, lse=lse, stream=stream.value, **given)
        wanted = sa.attention_with_lse(*qkv.swapaxes(0, 1), **options, **terms)
        np.testing.assert_allclose(out.download(), wanted[0], atol=4e-3, rtol=0)
        np.testing.assert_allclose(lse.download(), wanted[1], atol=1e-4, rtol=0)

    wide = [OnGpu(np.zeros((4, 1, 8), "f")) for _ in range(2)]
    for arguments, result, kind, text in [
        ((q, k, v), None, TypeError, "out is needed"),
        ((q, OnGpu(qkv, device=1)[:, 1], v), out, ValueError, "k is on cuda:1"),
        ((qkv[:, 0], k, v), out, NotImplementedError, "a tensor is in a GPU's memory"),
        ([wide[0]] * 3, wide[1], NotImplementedError, "the inputs are f32"),
    ]:
        with pytest.raises(kind, match=text):
            sa.attention(*arguments, out=result)


main()
