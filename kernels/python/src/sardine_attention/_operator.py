"""The attention operator. Tensors are [tokens, heads, size], or have more leading dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _engines, _native, _tensors
from ._options import Options, Tiles, native_arguments

T = TypeVar("T")


class Explanation(NamedTuple):
    """Cells and tiles are counted for one head, unless the mask differs among heads."""

    kernel: str  # Empty if all refuse.
    architecture: str
    refusals: dict[str, str]  # By kernel.
    over_limit: str
    tile_queries: int
    tile_keys: int
    full_tiles: int
    partial_tiles: int
    plan_bytes: int
    visible_cells: int
    tile_cells: int  # In the tiles that are not skipped.
    padded_cells: int  # With every sequence padded to the longest.
    dense_cells: int  # With one mask over the whole pack.


def _stream_of(q: Any) -> int | None:
    torch = _tensors.torch_of(q)
    if not torch:
        return None
    if torch.cuda.is_current_stream_capturing():
        raise NotImplementedError("Sardine's attention cannot be captured in a CUDA graph")
    return int(torch.cuda.current_stream(q.device).cuda_stream)


def _output_like(q: Any, v: Any, wanted: Any) -> Any:
    if _tensors.on_gpu(q) and not _tensors.torch_of(q):
        raise TypeError("out is needed for a tensor on a GPU that is not PyTorch's")
    dtype = _tensors.type_name(q.dtype if wanted is None else wanted)
    if wanted is None and dtype.startswith("float8"):
        dtype = "bfloat16"
    if dtype not in _tensors.TYPES:
        raise TypeError(f"output_dtype is {dtype}, which is not supported")
    return _tensors.empty(q, (*q.shape[:-1], *np.shape(v)[-1:]), dtype)


def _export_result(name: str, tensor: Any, stream: int | None) -> object:
    if torch := _tensors.torch_of(tensor):
        torch.autograd.graph.increment_version(tensor)
    return _tensors.export(name, _tensors.detached(name, tensor), stream)


def _attend(q: Any, k: Any, v: Any, out: Any, lse: Any, options: Mapping[str, Any]) -> Any:
    q, v = _tensors.detached("q", q), _tensors.detached("v", v)
    given = {**options, "q": q, "k": k, "v": v}
    if (gpu := _tensors.on_gpu(q)) and given.get("stream") is None:
        given["stream"] = _stream_of(q) or _tensors.LEGACY_DEFAULT_STREAM
    elif not gpu and given.get("stream") is not None:
        raise ValueError("stream is for a GPU, and q is on the CPU")
    arguments = native_arguments(given)
    if out is None:
        out = _output_like(q, v, given.get("output_dtype"))
    stream = given.get("stream")
    _engines.engine(gpu, given.get("threads")).attend(
        arguments,
        _export_result("out", out, stream),
        None if lse is None else _export_result("lse", lse, stream),
    )
    return out


def attention(q: T, k: T, v: T, *, out: T | None = None, **options: Unpack[Options]) -> T:
    """The output has q's shape with v's size last. `out` must be contiguous."""
    result: T = _attend(q, k, v, out, None, options)
    return result


def attention_with_lse(
    q: T, k: T, v: T, *, out: T | None = None, lse: T | None = None, **options: Unpack[Options]
) -> tuple[T, T]:
    """Also gives the logarithm of each softmax's sum, in float32, as [tokens, heads]."""
    like = _tensors.detached("q", q)
    if lse is None and _tensors.on_gpu(like) and not _tensors.torch_of(like):
        raise TypeError("lse is needed for a tensor on a GPU that is not PyTorch's")
    sums: Any = _tensors.empty(like, like.shape[:-1], "float32") if lse is None else lse
    return _attend(q, k, v, out, sums, options), sums


def explain(q: T, k: T, v: T, *, gpu: int | None = None, **options: Unpack[Options]) -> Explanation:
    """What `attention` would do. `gpu` asks about an architecture, such as 90 for sm_90."""
    arguments = native_arguments({**options, "q": q, "k": k, "v": v})
    engine = _engines.engine(_tensors.on_gpu(q), options.get("threads"))
    return Explanation(*engine.explain(arguments, gpu))


def merge(parts: Sequence[tuple[T, T]], output_dtype: Any = None) -> tuple[T, T]:
    """Joins results of `attention_with_lse` over keys that no two share. It runs on the CPU."""

    def export(name: str, tensor: T) -> object:
        return _tensors.export(
            name, _tensors.contiguous(_tensors.on_host(_tensors.detached(name, tensor)))
        )

    exported = [
        (export(f"parts[{i}].output", output), export(f"parts[{i}].lse", lse))
        for i, (output, lse) in enumerate(parts)
    ]
    dtype = None if output_dtype is None else _tensors.type_name(output_dtype)
    output, lse = _native.merge(exported, dtype)
    return _tensors.from_bytes(parts[0][0], *output), _tensors.from_bytes(parts[0][0], *lse)


def alibi_slopes(heads: int) -> NDArray[np.float32]:
    """The slopes of the ALiBi paper."""
    if not 1 <= heads <= 4096:
        raise ValueError(f"heads must be from 1 to 4096, not {heads}")
    return np.array(_native.alibi_slopes(heads), np.float32)


def tiles_from(like: Any, fields: tuple[Any, ...]) -> Tiles:
    queries, keys, shape, *lists = fields
    parts = [
        _tensors.beside(like, np.array(values, np.int32).reshape(shape[: 3 + i % 2]))
        for i, values in enumerate(lists)
    ]
    return Tiles(parts[0], parts[1], parts[2], parts[3], (queries, keys))


def export_dense(q: T, k: T, *, dtype: Any = "bool", **options: Unpack[Options]) -> T:
    """A call's mask as [1, heads or 1, q's rows, k's rows]. A float type gives 0 and -inf."""
    arguments = native_arguments({**options, "q": q, "k": k, "v": k})
    stored = _native.export_dense(None, arguments, _tensors.type_name(dtype))
    dense: T = _tensors.from_bytes(q, *stored)
    return dense


def export_tiles(
    q: T, k: T, *, block_size: tuple[int, int] = (128, 128), **options: Unpack[Options]
) -> Tiles:
    """The same matrix as flex attention lists it."""
    arguments = native_arguments({**options, "q": q, "k": k, "v": k})
    return tiles_from(q, _native.export_tiles(None, arguments, *block_size))
