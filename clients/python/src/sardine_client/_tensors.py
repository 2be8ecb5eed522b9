"""Between NumPy's arrays and the Tensor message."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# By name, since the last three are those of ml_dtypes, which need not be installed.
_DTYPES = {
    "float32": "DTYPE_F32",
    "float16": "DTYPE_F16",
    "bool": "DTYPE_BOOL",
    "bfloat16": "DTYPE_BF16",
    "float8_e4m3fn": "DTYPE_F8_E4M3",
    "float8_e5m2": "DTYPE_F8_E5M2",
}


def write_tensor(tensor: Any, value: Any) -> None:
    array = np.asarray(value)
    if array.dtype.name not in _DTYPES:
        raise TypeError(f"its dtype is {array.dtype}, and must be one of {', '.join(_DTYPES)}")
    tensor.dtype = _DTYPES[array.dtype.name]
    tensor.shape.extend(array.shape)
    # As integers, whose bytes NumPy can put in order whatever they stand for.
    bits = array.view(f"{array.dtype.byteorder}u{array.itemsize}")
    tensor.data = bits.astype(f"<u{array.itemsize}", copy=False).tobytes()


def read_tensor(tensor: Any) -> NDArray[Any]:
    """An array that can be written to. bf16, which NumPy lacks, is widened exactly to float32."""
    name = tensor.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[tensor.dtype].name
    array: NDArray[Any]
    if name == "DTYPE_BF16":
        array = (np.frombuffer(tensor.data, "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        array = np.frombuffer(tensor.data, {"DTYPE_F32": "<f4", "DTYPE_F16": "<f2"}[name]).copy()
    return array.reshape(tuple(tensor.shape))
