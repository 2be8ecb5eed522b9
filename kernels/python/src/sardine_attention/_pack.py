"""A batch of [rows, width] tokens, and its packed form: the sequences end to end."""

from typing import Any, Self, TypeVar, Unpack

import numpy as np

from . import _native, _tensors
from ._operator import tiles_from
from ._options import Integers, MaskOptions, Tiles, native_arguments

T = TypeVar("T")


class Pack:
    """Make one with a `from_` method, from one row or from a list of rows.

    `width` is by default that of the longest row. Tensors come back in the library and on the
    device of the one that described the pack, and as NumPy's if that was a list.
    """

    def __init__(self, form: str, rows: Integers, width: int = 0) -> None:
        self._like = rows.new_empty(0) if _tensors.torch_of(rows) else None
        rows = _tensors.integers(rows)
        try:
            nested = len(rows) > 0 and np.ndim(_tensors.integers(rows[0])) > 0
            lists = [_tensors.integers(row) for row in rows] if nested else [rows]
            lists = [[int(n) if isinstance(n, bool) else n for n in row] for row in lists]
            self._native = _native.Pack(_native.PackForm[form], lists, width)
        except TypeError:
            raise TypeError(f"{form} and width must be integers of 32 bits") from None

    @classmethod
    def from_lengths(cls, lengths: Integers, width: int = 0) -> Self:
        return cls("lengths", lengths, width)

    @classmethod
    def from_cu_seqlens(cls, cu_seqlens: Integers, width: int = 0) -> Self:
        return cls("cu_seqlens", cu_seqlens, width)

    @classmethod
    def from_document_ids(cls, document_ids: Integers, width: int = 0) -> Self:
        """A run of equal ids is a sequence."""
        return cls("document_ids", document_ids, width)

    @classmethod
    def from_position_ids(cls, position_ids: Integers, width: int = 0) -> Self:
        """Any step other than +1 starts a sequence."""
        return cls("position_ids", position_ids, width)

    @classmethod
    def from_attention_mask(cls, attention_mask: Integers, width: int = 0) -> Self:
        """Zeros are padding, and the rest are document ids."""
        return cls("id_mask", attention_mask, width)

    def _tensor(self, values: Any, dtype: type[np.integer] = np.int64) -> Any:
        return _tensors.beside(self._like, np.array(values, dtype))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the padded batch."""
        return self._native.rows(), self._native.width()

    @property
    def tokens(self) -> int:
        return self._native.cu_seqlens()[-1]

    @property
    def longest(self) -> int:
        return self._native.longest()

    @property
    def cu_seqlens(self) -> Any:
        return self._tensor(self._native.cu_seqlens(), np.int32)

    @property
    def lengths(self) -> Any:
        return self._tensor(np.diff(self._native.cu_seqlens()))

    @property
    def indices(self) -> Any:
        """For each packed token, row * width + column."""
        return self._tensor(self._native.indices())

    @property
    def document_ids(self) -> Any:
        return self._tensor(self._native.document_ids())

    @property
    def position_ids(self) -> Any:
        return self._tensor(self._native.position_ids())

    @property
    def boundaries(self) -> Any:
        """The packed tokens that end a sequence, whose predictions must not be scored."""
        return self._tensor(self._native.boundaries())

    def check_context(self, context: int) -> None:
        """Raises ValueError if a sequence is longer."""
        self._native.check_context(context)

    def _places(self, like: Any) -> tuple[Any, Any]:
        rows, columns = np.divmod(np.array(self._native.indices(), np.int64), self.shape[1])
        return _tensors.beside(like, rows), _tensors.beside(like, columns)

    def unpad(self, padded: T) -> T:
        """From [rows, width, ...] to [tokens, ...], for a tensor of any type."""
        tensor: Any = padded
        if tuple(tensor.shape[:2]) != self.shape:
            raise ValueError(f"padded has the shape {tuple(tensor.shape)}, not {self.shape} first")
        packed: T = tensor[self._places(tensor)]
        return packed

    def pad(self, packed: T) -> T:
        """The other way, with zeros for padding."""
        tensor: Any = packed
        if tuple(tensor.shape[:1]) != (self.tokens,):
            raise ValueError(f"packed has the shape {tuple(tensor.shape)}, not {self.tokens} first")
        shape = (*self.shape, *tensor.shape[1:])
        zeros: Any = (
            tensor.new_zeros(shape) if _tensors.torch_of(tensor) else np.zeros(shape, tensor.dtype)
        )
        zeros[self._places(tensor)] = tensor
        padded: T = zeros
        return padded

    def export_dense(self, dtype: Any = "bool", **mask: Unpack[MaskOptions]) -> Any:
        """The mask as [rows, heads or 1, width, width]. A float type gives 0 and -inf."""
        stored = _native.export_dense(self._native, _rules(mask), _tensors.type_name(dtype))
        return _tensors.from_bytes(self._like, *stored)

    def export_tiles(
        self, block_size: tuple[int, int] = (128, 128), **mask: Unpack[MaskOptions]
    ) -> Tiles:
        """The same matrix as flex attention lists it."""
        return tiles_from(self._like, _native.export_tiles(self._native, _rules(mask), *block_size))


def _rules(mask: MaskOptions) -> dict[str, Any]:
    if others := sorted(mask.keys() - MaskOptions.__optional_keys__):
        raise TypeError(f"{others[0]} is not a rule of a mask")
    return native_arguments(mask)
