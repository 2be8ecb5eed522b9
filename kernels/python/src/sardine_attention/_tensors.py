"""Hands tensors to the native module through DLPack, and makes results in their own library.

PyTorch is never imported here. If a tensor of its is given, it has been already.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

DLPACK_CUDA = 2
LEGACY_DEFAULT_STREAM = 1  # DLPack does not take 0 for it.
# NumPy has these through ml_dtypes, and cannot export them.
FOREIGN_TYPES = {"bfloat16": np.uint16, "float8_e4m3fn": np.uint8, "float8_e5m2": np.uint8}
TYPES = {"float32", "float16", "bool", *FOREIGN_TYPES}


def torch_of(tensor: object) -> Any:
    """The module `torch` if the tensor is one of its, and else None."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(tensor, torch.Tensor) else None


def type_name(dtype: Any) -> str:
    """Of a type of PyTorch's or NumPy's, or of a name."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def on_gpu(tensor: Any) -> bool:
    if torch_of(tensor):
        return bool(tensor.is_cuda)
    return not isinstance(tensor, np.ndarray) and tensor.__dlpack_device__()[0] == DLPACK_CUDA


def detached(name: str, tensor: Any) -> Any:
    """The same memory. Another library's tensor becomes NumPy's, unless it is on a GPU."""
    if torch := torch_of(tensor):
        has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
        if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
            raise RuntimeError(
                f"{name} needs a gradient, and Sardine's attention is for inference only; "
                f"call it under torch.no_grad() or torch.inference_mode(), or detach {name}"
            )
        if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
            raise ValueError(f"{name} must be a dense tensor on the CPU or on a CUDA GPU")
        return tensor.detach() if tensor.requires_grad else tensor
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    return tensor if isinstance(tensor, np.ndarray) or on_gpu(tensor) else np.from_dlpack(tensor)


def _strides(tensor: Any) -> Sequence[int]:
    """In elements. Those of another library's tensor are left for the native module to check."""
    if torch_of(tensor):
        return tuple(tensor.stride())
    if isinstance(tensor, np.ndarray):
        return [step // tensor.itemsize for step in tensor.strides]
    return ()


def contiguous(tensor: Any) -> Any:
    if torch_of(tensor):
        return tensor.contiguous()
    return np.require(tensor, requirements=["C", "A"]) if isinstance(tensor, np.ndarray) else tensor


def readable(tensor: Any) -> Any:
    """Queries, keys or values, which are copied only if no kernel can read them where they are."""
    if not (strides := _strides(tensor)):
        return tensor
    aligned = not isinstance(tensor, np.ndarray) or tensor.flags.aligned
    steps = [pair for pair in zip(tensor.shape[:-2], strides, strict=False) if pair[0] > 1]
    gaps = sum(steps[i - 1][1] != steps[i][0] * steps[i][1] for i in range(1, len(steps)))
    in_place = aligned and strides[-1] == 1 and min(strides) >= 0 and gaps <= 1
    return tensor if in_place else contiguous(tensor)


def compact(tensor: Any) -> Any:
    """A dense tensor that broadcasts to the same, so that an expanded one is not written out."""
    if 0 in (strides := _strides(tensor)):
        tensor = tensor[tuple(slice(None if step else 1) for step in strides)]
    return contiguous(tensor)


def on_host(tensor: Any) -> Any:
    return tensor.cpu() if torch_of(tensor) else tensor


def floats(name: str, values: Any) -> NDArray[np.float32]:
    """A few numbers, from a tensor of any type and device or from a list."""
    if torch_of(values):
        values = detached(name, values).float().cpu().numpy()
    try:
        return np.array(values, np.float32, order="C")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be numbers") from None


def integers(values: Any) -> Any:
    """Lists in place of a tensor. The native module checks them."""
    return values.tolist() if hasattr(values, "tolist") else values


def export(name: str, tensor: Any, stream: int | None = None) -> object:
    """What the native module takes for a tensor that has been through `detached`."""
    torch = torch_of(tensor)
    if not torch and not isinstance(tensor, np.ndarray):
        return tensor.__dlpack__(stream=stream or LEGACY_DEFAULT_STREAM)
    if (dtype := type_name(tensor.dtype)) not in TYPES:
        raise TypeError(f"{name} is {dtype}, which is not supported")
    if torch:
        return torch.utils.dlpack.to_dlpack(tensor)
    return (tensor.view(FOREIGN_TYPES[dtype]), dtype) if dtype in FOREIGN_TYPES else tensor


def _numpy_type(name: str) -> np.dtype[Any]:
    if name in FOREIGN_TYPES:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return np.dtype(name)


def empty(like: Any, shape: Sequence[int], dtype: str) -> Any:
    if torch := torch_of(like):
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=like.device)
        if tensor.is_cpu:
            _native.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)  # As NumPy does.
        return tensor
    return np.empty(shape, _numpy_type(dtype))


def beside(like: Any, array: NDArray[Any]) -> Any:
    """The array in the library of `like`, and on its device."""
    torch = torch_of(like)
    return torch.from_numpy(array).to(like.device) if torch else array


def from_bytes(like: Any, data: NDArray[np.uint8], dtype: str, shape: Sequence[int]) -> Any:
    if data.size == 0:
        return empty(like if torch_of(like) else data, shape, dtype)
    torch = torch_of(like)
    own_type = getattr(torch, dtype) if torch else _numpy_type(dtype)
    return beside(like, data).view(own_type).reshape(shape)
