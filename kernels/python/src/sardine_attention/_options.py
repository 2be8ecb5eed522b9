"""The operator's arguments. They have the names and meanings of those in sardine/attention.h."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from . import _tensors

# A tensor of PyTorch's, of NumPy's, or of any library that has DLPack.
Tensor: TypeAlias = Any
# A list, or a tensor of any such type on any device. It is copied.
Integers: TypeAlias = Any
Floats: TypeAlias = Any


class Axis(NamedTuple):
    """One axis of a neighborhood, as in NATTEN."""

    kernel: int = -1  # The whole axis.
    stride: int = 1
    dilation: int = 1
    causal: bool = False
    extent: int = 0  # Taken from q, which is then [batch, extents..., heads, size].


class Dropout(NamedTuple):
    rate: float
    seed: int = 0
    offset: int = 0


class Tiles(NamedTuple):
    """The arguments of flex attention's `BlockMask.from_kv_blocks`, in their order."""

    kv_num_blocks: Integers
    kv_indices: Integers
    full_kv_num_blocks: Integers | None = None
    full_kv_indices: Integers | None = None
    block_size: tuple[int, int] = (128, 128)


class MaskOptions(TypedDict, total=False):
    """A key is visible if every rule that is given allows it."""

    # True is bottom_right, as in FlashAttention, or offsets if those are given.
    causal: bool | Literal["top_left", "bottom_right", "dont_care", "offsets"] | None
    offsets: Integers | None  # The position of each sequence's first query among its keys.
    left: int | None
    right: int | None
    window: int | None  # For a causal mask: that many keys, counting the query's own.
    chunk: int | None
    sink_tokens: int | None
    dense: Tensor | None  # Booleans that broadcast to [sequences, heads, queries, keys].
    tiles: Tiles | None
    neighborhood: Sequence[Axis] | None


class Options(MaskOptions, total=False):
    cu_seqlens_q: Integers | None
    cu_seqlens_k: Integers | None  # By default those of q.
    key_starts: Integers | None
    key_lengths: Integers | None
    page_table: Integers | None  # [sequences, pages]
    page_size: int | None

    additional_k: Tensor | None
    additional_v: Tensor | None
    scale: float | None  # By default 1 / sqrt(size).
    softcap: float | None
    bias: Tensor | None  # It broadcasts as `dense` does.
    dropout: Dropout | None
    alibi_slopes: Floats | None  # These two broadcast to [sequences, heads].
    sinks: Floats | None
    q_scale: Floats | None  # These three broadcast to [sequences, KV heads].
    k_scale: Floats | None
    v_scale: Floats | None

    output_dtype: Any  # By default q's, and bfloat16 for fp8.
    kernel: str | None
    threads: int | None  # By default PyTorch's number if it is imported, and else one a core.
    stream: int | None  # A CUDA stream's handle. By default PyTorch's current one.


OPERANDS = {"q", "k", "v", "additional_k", "additional_v"}
LISTS = {"cu_seqlens_q", "cu_seqlens_k", "key_starts", "key_lengths", "page_table", "offsets"}
TERMS = {"alibi_slopes", "sinks", "q_scale", "k_scale", "v_scale"}


def _flat(name: str, values: Any) -> Any:
    values = _tensors.integers(values)
    try:
        return np.ravel(values).tolist() if name in ("page_table", "offsets", "tiles") else values
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None


def _tile_fields(tiles: Any) -> tuple[object, ...]:
    if not isinstance(tiles, Tiles):
        raise TypeError(f"tiles must be a Tiles, not {type(tiles).__name__}")
    lists: list[Any] = [[] if part is None else _flat("tiles", part) for part in tiles[:4]]
    return (*tiles.block_size, np.shape(_tensors.integers(tiles.kv_indices)), *lists)


def _converted(name: str, value: Any, stream: int | None) -> object:
    if name in OPERANDS:
        return _tensors.export(name, _tensors.readable(_tensors.detached(name, value)), stream)
    if name in LISTS:
        return _flat(name, value)
    if name in TERMS:
        return _tensors.floats(name, value)
    if name in ("bias", "dense"):
        tensor = _tensors.compact(_tensors.detached(name, value))
        return _tensors.export(name, tensor if name == "bias" else _tensors.on_host(tensor), stream)
    if name == "tiles":
        return _tile_fields(value)
    if name == "output_dtype":
        return _tensors.type_name(value)
    return _tensors.detached(name, value).item() if _tensors.torch_of(value) else value


def native_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    stream = given.get("stream")
    arguments = {
        name: None if value is None else _converted(name, value, stream)
        for name, value in given.items()
        if name != "threads"
    }
    if isinstance(causal := given.get("causal"), bool | np.bool_):
        aligned = "bottom_right" if given.get("offsets") is None else "offsets"
        arguments["causal"] = aligned if causal else None
    return arguments
