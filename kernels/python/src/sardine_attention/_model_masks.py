"""The masks of transformers, kept as rules so that no matrix is made for them.

A model describes its mask as a function of a query's and a key's index, which it composes from the
parts in `transformers.masking_utils`. A mask with any other part is evaluated into a matrix.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from transformers import masking_utils


@dataclass
class Rule:
    causal: bool = False
    left: int | None = None
    right: int | None = None
    documents: torch.Tensor | None = None  # [batch, tokens]. A run of equal ids is a sequence.
    chunk: int | None = None  # Counted from the end of the left padding.
    positions: torch.Tensor | None = None  # If the other rules are in these, and not in indices.

    def add(self, function: Callable[..., Any]) -> bool:
        """Whether the function is made only of parts that are known."""
        if not inspect.isfunction(function) or function.__module__ != masking_utils.__name__:
            return False
        held = inspect.getclosurevars(function).nonlocals
        match function.__qualname__.partition(".")[0], held:
            case "and_masks", {"mask_functions": parts}:
                return all(self.add(part) for part in parts)
            case "remap_positions_for_packed_sequence", {
                "mask_function": inner,
                "position_ids": ids,
            }:
                self.positions = ids
                return self.add(inner)
            case "bidirectional_mask_function", _:
                pass
            case "causal_mask_function", _:
                self.causal = True
            case "sliding_window_overlay", {"sliding_window": int(size)} if self.left is None:
                self.left = size - 1
            case "sliding_window_bidirectional_overlay", {"sliding_window": int(size)} if (
                self.left is None
            ):
                self.left = self.right = size
            case "chunked_overlay", {"chunk_size": int(size)} if self.chunk is None:
                self.chunk = size
            case "packed_sequence_mask_function", {"packed_sequence_mask": ids} if (
                self.documents is None
            ):
                self.documents = ids
            case _:
                return False
        return True

    def holds_for_each_sequence(self, first_key: int) -> bool:
        """Whether it means the same when places count from each sequence's first key."""
        if self.positions is None:
            return self.chunk is None or first_key == 0
        starts = self.positions.diff(prepend=self.positions[:, :1]) != 1
        return self.documents is not None and not (self.chunk and self.positions[starts].any())


class ModelMask:
    """From the arguments that transformers gives to an implementation's mask function."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        # A static cache changes its offset in place.
        offsets = {name: int(arguments.get(name, 0)) for name in ("q_offset", "kv_offset")}
        no_skips = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        self._arguments: dict[str, Any] = arguments | offsets | no_skips
        self.shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
        self.offset = offsets["q_offset"] - offsets["kv_offset"]  # Of the first query.
        rule = Rule()
        known = rule.add(arguments.get("mask_function", masking_utils.causal_mask_function))
        self.rule = rule if known and rule.holds_for_each_sequence(offsets["kv_offset"]) else None
        self.was_read = False

    @cached_property
    def present(self) -> torch.Tensor | None:
        """[batch, keys], false for padding. None if there is none."""
        given, first = self._arguments.get("attention_mask"), self._arguments["kv_offset"]
        if given is None:
            return None
        padded = masking_utils.prepare_padding_mask(given, self.shape[3], first)
        assert padded is not None
        present: torch.Tensor = padded[:, first : first + self.shape[3]].bool()
        return None if present.all() else present.expand(self.shape[0], -1)

    def hides_nothing(self) -> bool:
        if self.rule is None or self.rule.documents is not None or self.present is not None:
            return False
        return not self.rule.causal and self.rule.left is None and self.rule.chunk is None

    @cached_property
    def visible(self) -> torch.Tensor:
        matrix = masking_utils.sdpa_mask(**self._arguments)
        assert matrix is not None
        return matrix

    @cached_property
    def additive(self) -> torch.Tensor:
        """What eager attention is given. The model may go on to change it in place."""
        self.was_read = True
        dtype = self._arguments.get("dtype", torch.float32)
        zeros = torch.zeros(self.visible.shape, dtype=dtype, device=self.visible.device)
        return zeros.masked_fill_(~self.visible, torch.finfo(dtype).min)


def _reads_values(function: Any) -> bool:
    """False for what only asks about a tensor's shape, type or storage, as torch.compile does."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        return function.__self__.__name__ in ("data", "T", "mT", "H", "mH", "real")
    about = ("dim", "size", "numel", "stride", "storage_offset", "untyped_storage", "element_size")
    return not (name in about or (name.startswith(("is_", "_is_")) and name != "is_nonzero"))


class LazyMask(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """Carries a ModelMask through a model. Code that computes with it gets eager attention's mask.

    So a model that changes its mask, or that has attention of its own, still gives right answers.
    """

    mask: ModelMask

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.contiguous:
            return args[0]
        if _reads_values(func):
            args, kwargs = tree_map_only(cls, lambda lazy: lazy.mask.additive, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


def make_mask(**arguments: Any) -> LazyMask:
    mask = ModelMask(arguments)
    one = torch.zeros((), dtype=arguments.get("dtype"), device=arguments.get("device"))
    lazy: LazyMask = one.expand(mask.shape).as_subclass(LazyMask)
    lazy.mask = mask
    return lazy
