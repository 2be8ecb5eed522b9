"""Attention over packed sequences, for inference, on PyTorch's and NumPy's tensors."""

from ._engines import CacheStats, cache_stats, clear_cache
from ._flash import flash_attn_varlen_func
from ._operator import (
    Explanation,
    alibi_slopes,
    attention,
    attention_with_lse,
    explain,
    export_dense,
    export_tiles,
    merge,
)
from ._options import Axis, Dropout, MaskOptions, Options, Tiles
from ._pack import Pack

__all__ = [
    "Axis",
    "CacheStats",
    "Dropout",
    "Explanation",
    "MaskOptions",
    "Options",
    "Pack",
    "Tiles",
    "alibi_slopes",
    "attention",
    "attention_with_lse",
    "cache_stats",
    "clear_cache",
    "explain",
    "export_dense",
    "export_tiles",
    "flash_attn_varlen_func",
    "merge",
    "register_with_transformers",
]


def register_with_transformers() -> None:
    """Lets the models of transformers be loaded with `attn_implementation="sardine"`."""
    from ._transformers import register  # Only this needs PyTorch.

    register()
