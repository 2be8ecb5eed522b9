"""The shapes that gpu_check.py times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """Llama 8B's by default."""

    layers: int = 32
    hidden: int = 4096
    intermediate: int = 14336
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256
    tokens: int = 16384  # Of a prefill.
    length: int = 4096  # Of its longest sequences, of decode's, and the rows of a large product.
    streams: int = 64
    context: int = 512  # Of whole steps, which also run at `length`.
    step_streams: tuple[int, ...] = (1, 8, 64, 256)
    cold_bytes: int = 1 << 29  # Far more than the L2 cache.
    repeats: int = 20
    rounds: int = 2
    # Qwen3-30B-A3B's experts: their count, the chosen, the hidden size and the intermediate one.
    experts: tuple[int, int, int, int] = (128, 8, 2048, 768)

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads


SMALL = Sizes(1, 64, 64, 2, 1, 300, 128, 128, 3, 16, (1, 3, 4), 1 << 14, 1, 1, (4, 2, 32, 16))
