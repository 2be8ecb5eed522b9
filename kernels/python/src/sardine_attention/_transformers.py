"""The attention implementation "sardine" of transformers."""

from typing import Any, TypeAlias

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from ._model_masks import LazyMask, ModelMask, Rule, make_mask
from ._operator import attention
from ._options import Options

# Models leave these to the implementation. The last three are a selection of keys for each query,
# and a sink for each token.
REFUSED = ("output_attentions", "head_mask", "block_table", "indices", "block_indices", "sinks")

# cu_seqlens for the queries and for the keys, over all the batch's rows.
Packing = tuple[torch.Tensor, torch.Tensor]
Mask: TypeAlias = ModelMask | Rule | torch.Tensor


def _offsets_of(starts: torch.Tensor) -> Packing:
    """`starts` is [batch, tokens - 1], for the tokens after each row's first."""
    every = torch.nn.functional.pad(starts, (1, 0), value=True).flatten()
    offsets = torch.nn.functional.pad(every.nonzero().flatten(), (0, 1), value=every.numel())
    return offsets, offsets


def _packing(mask: ModelMask | None, given: dict[str, Any]) -> Packing | None:
    """As the call's own arguments describe it."""
    queries, keys = given.get("cu_seq_lens_q"), given.get("cu_seq_lens_k")
    if queries is not None and keys is not None:
        return torch.as_tensor(queries), torch.as_tensor(keys)
    if queries is not None or keys is not None:
        raise ValueError("cu_seq_lens_q and cu_seq_lens_k must be given together")
    # transformers does not look for a pack if there is a cache, even an empty one, or a mask.
    positions = given.get("position_ids")
    if mask is None or positions is None or mask.offset != 0 or mask.present is not None:
        return None
    batch, _, length, key_length = mask.shape
    if positions.shape not in ((1, length), (batch, length)) or length != key_length:
        return None
    starts = positions.diff() != 1
    restarts = positions[:, 1:] == positions[:, :1]  # Not so in a grid of patches.
    return _offsets_of(starts.expand(batch, -1)) if (starts & restarts).any() else None


def _band(rule: Rule) -> Options:
    right = None if rule.causal else rule.right
    return {"causal": rule.causal, "left": rule.left, "right": right, "chunk": rule.chunk}


def _unpacked(mask: ModelMask, rule: Rule) -> Options | None:
    """Each row is a sequence. Padding at its ends is left out, so it changes no bit."""
    options = _band(rule)
    options["offsets"] = mask.offset
    if mask.present is None:
        return options
    present = mask.present.cpu()
    rows, width = present.shape
    lengths, first = present.sum(1), present.byte().argmax(1)
    places = torch.arange(width) - first[:, None]
    if present.equal((places >= 0) & (places < lengths[:, None])):
        options["key_starts"] = torch.arange(rows) * width + first
        options["key_lengths"] = lengths
        options["offsets"] = mask.offset - first
        return options
    return None if rule.chunk else options | {"dense": present[:, None, None]}


def _same_sequence(packing: Packing, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    ids = []
    for offsets, tensor in zip(packing, (query, key), strict=True):
        places = torch.arange(tensor.shape[0] * tensor.shape[1]).view(tensor.shape[:2])
        if offsets[0] != 0 or offsets[-1] > places.numel() or (offsets.diff() < 0).any():
            raise ValueError(f"cu_seq_lens must rise from 0 to at most {places.numel()}")
        ids.append(torch.bucketize(places, offsets.cpu(), right=True))
    return ids[0][:, None, :, None] == ids[1][:, None, None, :]


def _default_rule(module: torch.nn.Module, given: dict[str, Any]) -> Rule:
    """For a model that makes no mask."""
    causal = given.get("is_causal")
    rule = Rule(causal=bool(getattr(module, "is_causal", True) if causal is None else causal))
    if isinstance(window := given.get("sliding_window"), int):
        rule.left = rule.right = window - 1
    elif window is not None:
        rule.left, rule.right = (None if side < 0 else side for side in window)
    return rule


def _as_rules(mask: ModelMask | Rule, packing: Packing | None) -> Options | None:
    """None if it takes a matrix."""
    rule = mask if isinstance(mask, Rule) else mask.rule
    if rule is None:
        return None
    if packing is None and rule.documents is not None:
        packing = _offsets_of(rule.documents.diff() != 0)
    if packing is None:
        return _band(rule) if isinstance(mask, Rule) else _unpacked(mask, rule)
    if isinstance(mask, ModelMask) and mask.present is not None:
        return None
    return _band(rule) | {"cu_seqlens_q": packing[0], "cu_seqlens_k": packing[1]}


def _as_matrices(mask: Mask, bias: torch.Tensor | None, same: torch.Tensor | None) -> Options:
    """Matrices count from the start of a row, so here each row is one sequence."""
    if isinstance(mask, Rule):
        return _band(mask) | {"dense": same, "bias": bias}
    matrix = mask.visible if isinstance(mask, ModelMask) else mask
    if not isinstance(matrix, torch.Tensor) or matrix.ndim != 4:
        raise NotImplementedError("attention_mask must reach attention as a tensor of rank 4")
    if matrix.dtype != torch.bool:
        return {"dense": same, "bias": matrix if bias is None else bias + matrix}
    return {"dense": matrix if same is None else matrix.cpu() & same, "bias": bias}


def _mask_options(q: torch.Tensor, k: torch.Tensor, mask: Mask, given: dict[str, Any]) -> Options:
    packing = _packing(mask if isinstance(mask, ModelMask) else None, given)
    if isinstance(mask, ModelMask) and mask.was_read:
        mask = mask.additive
    elif isinstance(mask, ModelMask) and mask.shape != (len(q), 1, q.shape[1], k.shape[1]):
        # It was made to broadcast, or is one that other implementations leave out.
        mask = Rule() if mask.hides_nothing() else mask.visible
    bias = given.get("position_bias")
    if bias is None and isinstance(mask, ModelMask | Rule) and (rules := _as_rules(mask, packing)):
        return rules
    return _as_matrices(mask, bias, None if packing is None else _same_sequence(packing, q, k))


def sardine_attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **given: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, size], and gives [batch, tokens, heads, size]."""
    for name in REFUSED:
        if given.get(name) is not None and given[name] is not False:
            raise NotImplementedError(f'{name} needs another attn_implementation than "sardine"')
    if dropout != 0:
        raise NotImplementedError(f"dropout is {dropout}; call the model's eval() for inference")
    # Norms and rotations may leave queries and keys in float32.
    device = query.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else value.dtype
    batch = max(len(query), len(key))  # Learned queries may be shared by a batch.
    q, k, v = (x.to(dtype).transpose(1, 2).expand(batch, -1, -1, -1) for x in (query, key, value))
    mask = attention_mask.mask if isinstance(attention_mask, LazyMask) else attention_mask
    options = _mask_options(q, k, _default_rule(module, given) if mask is None else mask, given)
    options |= {"scale": scaling, "softcap": given.get("softcap"), "sinks": given.get("s_aux")}
    return attention(q, k, v, **options), None


def register() -> None:
    # torch.compile can trace neither, and runs them between its graphs.
    untraced: Any = torch.compiler.disable
    AttentionInterface.register("sardine", untraced(sardine_attention_forward))
    AttentionMaskInterface.register("sardine", untraced(make_mask))
