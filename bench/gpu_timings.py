"""The CUDA backend's kernels and steps, timed in turn with PyTorch's."""

import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import linear, scaled_dot_product_attention

Row = tuple[str, str, str, str, str]
COLUMNS: Row = ("Case", "Sardine", "Beside", "Ratio", "Target")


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
    context: int = 512  # Of whole steps.
    cold_bytes: int = 1 << 29  # Far more than the L2 cache.
    repeats: int = 20
    rounds: int = 2
    # Qwen3-30B-A3B's experts: their count, the chosen, the hidden size and the intermediate one.
    experts: tuple[int, int, int, int] = (128, 8, 2048, 768)


SMALL = Sizes(1, 64, 64, 2, 1, 256, 128, 64, 3, 16, 1 << 14, 1, 1, (4, 2, 32, 16))


class Timings:
    def __init__(self, program: Path, device: str, sizes: Sizes, deadline: float) -> None:
        self.program = program
        self.device = device
        self.sizes = sizes
        self.deadline = deadline
        self.dim = sizes.hidden // sizes.heads

    def ours(self, *commands: list[object]) -> list[float]:
        """Seconds, for each of gpu_bench's commands."""
        lines = "".join(" ".join(map(str, command)) + "\n" for command in commands)
        patience = max(0, self.deadline - time.monotonic())
        run = subprocess.run(
            [self.program], input=lines, capture_output=True, text=True, timeout=patience
        )
        if run.returncode != 0:
            raise RuntimeError(run.stderr.strip() or f"exit status {run.returncode}")
        return [float(line) for line in run.stdout.splitlines()]

    def theirs(self, work: Callable[[], object]) -> float:
        """Timed as gpu_bench does: by the host's clock, around many calls and one wait."""
        seconds = []
        for _ in range(6):
            start = time.perf_counter()
            for _ in range(self.sizes.repeats):
                work()
            if self.device == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds[1:]) / self.sizes.repeats

    def in_turn(self, command: list[object], work: Callable[[], object]) -> tuple[float, float]:
        pairs = [(self.ours(command)[0], self.theirs(work)) for _ in range(self.sizes.rounds)]
        return statistics.median(p[0] for p in pairs), statistics.median(p[1] for p in pairs)

    def random(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device, dtype=torch.bfloat16) * 4 - 2

    def attention(self, kind: str, lengths: list[int]) -> list[object]:
        return [kind, self.sizes.repeats, self.sizes.heads, self.sizes.kv_heads, self.dim, *lengths]

    def qkv(self, batch: int, length: int) -> list[Tensor]:
        heads = (self.sizes.heads, self.sizes.kv_heads, self.sizes.kv_heads)
        return [self.random(batch, count, length, self.dim) for count in heads]

    def arithmetic(
        self, case: str, flops: float, seconds: tuple[float, float], peer: str, target: str
    ) -> Row:
        ours, theirs = (f"{flops / each / 1e12:.3g} TFLOP/s" for each in seconds)
        return case, ours, f"{theirs}, {peer}", f"{seconds[1] / seconds[0]:.2f}", target

    def bandwidth(self, case: str, size: int, command: list[object], target: str) -> Row:
        """Beside a copy, counting the bytes that it reads and those that it writes."""
        source = self.random(self.sizes.cold_bytes // 2)
        copy = torch.empty_like(source)
        seconds = self.in_turn(command, lambda: copy.copy_(source))
        ours, theirs = size / seconds[0] / 1e9, 2 * self.sizes.cold_bytes / seconds[1] / 1e9
        return (
            case,
            f"{ours:.4g} GB/s",
            f"{theirs:.4g} GB/s, a copy",
            f"{ours / theirs:.2f}",
            target,
        )

    def visible_flops(self, lengths: list[int]) -> float:
        return sum(2 * n * (n + 1) for n in lengths) * self.sizes.hidden

    def equal_prefills(self) -> Iterator[Row]:
        for length in (self.sizes.length // 8, self.sizes.length):
            yield self.equal_prefill([length] * (self.sizes.tokens // length))

    def equal_prefill(self, lengths: list[int]) -> Row:
        q, k, v = self.qkv(len(lengths), lengths[0])
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            seconds = self.in_turn(
                self.attention("prefill", lengths),
                lambda: scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            )
        case = f"prefill, {len(lengths)} x {lengths[0]}"
        return self.arithmetic(case, self.visible_flops(lengths), seconds, "flash attention", "1.0")

    def ragged_prefill(self) -> Iterator[Row]:
        rng = random.Random(0)
        lengths: list[int] = []
        while left := self.sizes.tokens - sum(lengths):
            length = 2 + int(self.sizes.length / 16 * rng.lognormvariate(0, 1.1))
            lengths.append(min(left, self.sizes.length, length))
        owner = torch.repeat_interleave(torch.tensor(lengths)).to(self.device)

        def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (owner[query] == owner[key]) & (query >= key)

        mask = create_block_mask(visible, None, None, len(owner), len(owner), self.device)
        flex = torch.compile(flex_attention, disable=self.device != "cuda")
        q, k, v = self.qkv(1, len(owner))
        seconds = self.in_turn(
            self.attention("prefill", lengths),
            lambda: flex(q, k, v, block_mask=mask, enable_gqa=True),
        )
        case = f"prefill, {len(lengths)} ragged sequences"
        yield self.arithmetic(case, self.visible_flops(lengths), seconds, "flex attention", "1.2")

    def decode(self) -> Iterator[Row]:
        lengths = [self.sizes.length] * self.sizes.streams
        size = sum(lengths) * self.sizes.kv_heads * self.dim * 4
        case = f"decode, {len(lengths)} x {lengths[0]}"
        yield self.bandwidth(case, size, self.attention("decode", lengths), "0.75")

    def large_products(self) -> Iterator[Row]:
        yield self.large_product(self.sizes.hidden, 2 * self.sizes.intermediate)
        yield self.large_product(self.sizes.intermediate, self.sizes.hidden)

    def large_product(self, inputs: int, outputs: int) -> Row:
        rows = self.sizes.length
        x, weights = self.random(rows, inputs), self.random(outputs, inputs)
        command: list[object] = ["product", self.sizes.repeats, rows, inputs, outputs, 1, 16]
        seconds = self.in_turn(command, lambda: linear(x, weights))
        case = f"product, {rows} x {inputs} x {outputs}"
        return self.arithmetic(case, 2 * rows * inputs * outputs, seconds, "torch's linear", "0.6")

    def thin_products(self) -> Iterator[Row]:
        s = self.sizes
        cases = [(1, s.hidden, 16), (1, s.intermediate, 16), (s.streams, s.intermediate, 16)]
        for rows, inputs, bits in [*cases, (1, s.intermediate, 8), (1, s.intermediate, 4)]:
            size = inputs * s.hidden // 32 * (64 if bits == 16 else 4 * bits + 2)
            copies = s.cold_bytes // size + 1
            shape = [rows, inputs, s.hidden, copies, bits]
            case = f"product, {rows} x {inputs} x {s.hidden}, {bits} bits"
            yield self.bandwidth(case, size, ["product", copies * s.repeats, *shape], "")

    def experts(self) -> Iterator[Row]:
        """One row is bound by its experts' weights, and many by arithmetic."""
        s = self.sizes
        count, chosen, hidden, intermediate = s.experts
        weights = 3 * hidden * intermediate * chosen
        case = f"through {chosen} of {count}"
        command: list[object] = ["experts", s.repeats, 1, *s.experts]
        yield self.bandwidth(f"experts, 1 row {case}", 2 * weights, command, "")
        rows = s.length // 2
        x, dense = self.random(rows, hidden), self.random(weights // hidden, hidden)
        seconds = self.in_turn(["experts", s.repeats, rows, *s.experts], lambda: linear(x, dense))
        case = f"experts, {rows} rows {case}"
        yield self.arithmetic(case, 2 * rows * weights, seconds, "one dense product", "")

    def steps(self) -> Iterator[Row]:
        s = self.sizes
        pages = s.streams * (s.context // 16 + 1)
        shape = [s.layers, s.hidden, s.intermediate, s.heads, s.kv_heads, s.vocabulary, pages]
        cases = [(1, s.context, 1), (s.streams, s.context, 1), (1, 0, 2 * s.context)]
        seconds = self.ours(["model", *shape], *(["step", *case] for case in cases))[1:]
        for (streams, context, tokens), taken in zip(cases, seconds, strict=True):
            target = "6.4 ms" if streams == tokens == 1 else ""
            case = f"step, {streams} x {tokens} tokens after {context}"
            yield case, f"{taken * 1e3:.3g} ms", "", "", target

    def groups(self) -> list[Callable[[], Iterator[Row]]]:
        return [
            self.equal_prefills,
            self.decode,
            self.large_products,
            self.thin_products,
            self.experts,
            self.steps,
            self.ragged_prefill,
        ]
