"""FlashAttention's call for packed sequences."""

from typing import Any, TypeVar

import numpy as np

from . import _tensors
from ._operator import attention
from ._options import Floats, Integers, Options

T = TypeVar("T")


def _lengths(side: str, cu_seqlens: Integers, max_seqlen: int) -> Any:
    offsets = np.array(_tensors.integers(cu_seqlens))
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
        raise TypeError(f"cu_seqlens_{side} must be a list of integers")
    lengths = np.diff(offsets)
    if (longest := lengths.max(initial=0)) > int(max_seqlen):
        raise ValueError(f"max_seqlen_{side} is {max_seqlen}, and a sequence has {longest} tokens")
    return lengths


def flash_attn_varlen_func(
    q: T,
    k: T,
    v: T,
    cu_seqlens_q: Integers,
    cu_seqlens_k: Integers,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Floats | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Integers | None = None,
) -> T:
    """As in FlashAttention 2, also on the CPU and in float32.

    q is [tokens, heads, size]. So are k and v, or with `block_table` they are [pages, page size,
    heads, size]. Masks and ALiBi align the last query with the last key, and a negative side of the
    window has no limit. The result is the same whatever `deterministic` says.
    """
    if dropout_p != 0:
        raise NotImplementedError(f"dropout_p is {dropout_p}, and this call is for inference only")
    if return_attn_probs:
        raise NotImplementedError("return_attn_probs is not supported; see attention_with_lse")
    paged = block_table is not None
    for name, tensor in ("q", q), ("k", k), ("v", v):
        shape = tuple(_tensors.detached(name, tensor).shape)
        if len(shape) != (rank := 4 if paged and name != "q" else 3):
            raise ValueError(f"{name} has the shape {shape}, and must have {rank} dimensions")
    _lengths("q", cu_seqlens_q, max_seqlen_q)
    key_lengths = _lengths("k", cu_seqlens_k, max_seqlen_k)
    left, right = window_size
    options: Options = {
        "cu_seqlens_q": cu_seqlens_q,
        "causal": bool(causal),
        "left": None if left < 0 else left,
        "right": None if right < 0 or causal else right,
        "scale": softmax_scale,
        "softcap": max(softcap, 0.0),
        "alibi_slopes": alibi_slopes,
    }
    if paged:
        options |= {"page_table": block_table, "page_size": shape[1], "key_lengths": key_lengths}
    else:
        options["cu_seqlens_k"] = cu_seqlens_k
    return attention(q, k, v, **options)
