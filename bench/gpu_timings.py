"""The part of gpu_check.py that times the CUDA backend's kernels, in turn with PyTorch's."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import linear, scaled_dot_product_attention

from gpu_program import Bench
from gpu_sizes import Sizes

Row = tuple[str, str, str, str, str]
COLUMNS: Row = ("Case", "Sardine", "Beside", "Ratio", "Target")


class Timings:
    def __init__(self, bench: Bench, device: str, sizes: Sizes) -> None:
        self.bench = bench
        self.device = device
        self.sizes = sizes
        self.dim = sizes.head_dim

    def ours(self, command: list[object]) -> float:
        return self.bench.seconds(command)[0]["total"]

    def once(self, work: Callable[[], object]) -> float:
        if self.device == "cpu":
            began = time.perf_counter()
            work()
            return time.perf_counter() - began
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def theirs(self, work: Callable[[], object]) -> float:
        """Timed as gpu_bench does: by two events around many calls."""

        def many() -> None:
            for _ in range(self.sizes.repeats):
                work()

        return statistics.median([self.once(many) for _ in range(6)][1:]) / self.sizes.repeats

    def in_a_graph(self, work: Callable[[], object]) -> float:
        """For calls that are too short for Python to keep up with."""
        if self.device == "cpu":
            return self.theirs(work)
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return self.theirs(graph.replay)

    def copy_bandwidth(self) -> float:
        """Counting the bytes that it reads and those that it writes."""
        source = self.random(self.sizes.cold_bytes // 2)
        copy = torch.empty_like(source)
        return 2 * self.sizes.cold_bytes / self.theirs(lambda: copy.copy_(source))

    def in_turn(self, command: list[object], work: Callable[[], object]) -> tuple[float, float]:
        pairs = [(self.ours(command), self.theirs(work)) for _ in range(self.sizes.rounds)]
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
        ours, theirs = size / self.ours(command) / 1e9, self.copy_bandwidth() / 1e9
        return (
            case,
            f"{ours:.4g} GB/s",
            f"{theirs:.4g} GB/s, a copy",
            f"{ours / theirs:.2f}",
            target,
        )

    def visible_flops(self, lengths: list[int]) -> float:
        return sum(2 * n * (n + 1) for n in lengths) * self.sizes.hidden

    def flash_prefills(self) -> Iterator[Row]:
        yield from self.equal_prefills(SDPBackend.FLASH_ATTENTION, "FlashAttention-2", "1.0")

    def cudnn_prefills(self) -> Iterator[Row]:
        backend = SDPBackend.CUDNN_ATTENTION if self.device == "cuda" else SDPBackend.MATH
        yield from self.equal_prefills(backend, "cuDNN", "")

    def equal_prefills(self, backend: SDPBackend, peer: str, target: str) -> Iterator[Row]:
        for length in (self.sizes.length // 8, self.sizes.length):
            lengths = [length] * (self.sizes.tokens // length)
            q, k, v = self.qkv(len(lengths), length)
            work = partial(scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
            with sdpa_kernel(backend):
                seconds = self.in_turn(self.attention("prefill", lengths), work)
            case = f"prefill, {len(lengths)} x {length}"
            yield self.arithmetic(case, self.visible_flops(lengths), seconds, peer, target)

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

    def fp8_products(self) -> Iterator[Row]:
        """The feed-forward's last product with FP8 weights, beside the same in bf16."""
        s = self.sizes
        copies = s.cold_bytes // (s.intermediate * s.hidden) + 1
        for rows in (1, s.streams, s.length // 2):
            shape = [copies * s.repeats, rows, s.intermediate, s.hidden, copies]
            base = self.ours(["product", *shape, 16])
            widened = self.bench.portable().seconds(["fp8", *shape])[0]["total"]
            ours = self.ours(["fp8", *shape])
            for theirs, peer in ((base, "bf16"), (widened, "portable")):
                beside = f"{theirs * 1e3:.3g} ms, {peer}"
                yield (
                    f"fp8, {rows} rows",
                    f"{ours * 1e3:.3g} ms",
                    beside,
                    f"{theirs / ours:.2f}",
                    "",
                )

    def thin_products(self) -> Iterator[Row]:
        s = self.sizes
        cases = [(1, s.hidden, 16), (1, s.intermediate, 16), (s.streams, s.intermediate, 16)]
        for rows, inputs, bits in [*cases, (1, s.intermediate, 8), (1, s.intermediate, 4)]:
            size = inputs * s.hidden // 32 * (64 if bits == 16 else 4 * bits + 2)
            copies = s.cold_bytes // size + 1
            shape = [rows, inputs, s.hidden, copies, bits]
            case = f"product, {rows} x {inputs} x {s.hidden}, {bits} bits"
            yield self.bandwidth(case, size, ["product", copies * s.repeats, *shape], "")

    def adapters(self) -> Iterator[Row]:
        """The feed-forward's first product with adapters of rank 16, beside the same with none."""
        s = self.sizes
        outputs = 2 * s.intermediate
        copies = s.cold_bytes // (2 * outputs * s.hidden) + 1
        for rows, adapters in ((1, 1), (16, 8), (s.length // 2, 1)):
            shape = [copies * s.repeats, rows, s.hidden, outputs, copies, 16]
            commands = ["adapted", *shape, adapters, 16], ["product", *shape]
            ours, base = (one["total"] for one in self.bench.seconds(*commands))
            case = f"adapters, {adapters} among {rows} rows"
            beside = f"{base * 1e3:.3g} ms, with none"
            yield case, f"{ours * 1e3:.3g} ms", beside, f"{base / ours:.2f}", ""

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

    def tiles(self) -> Iterator[Row]:
        """Each candidate tile, as outputs x tokens x depth, beside the one that ships."""
        s = self.sizes
        copies = s.cold_bytes // (2 * s.intermediate * s.hidden) + 1
        counts = (1, 64, s.length // 2)
        shape = [s.intermediate, s.hidden, copies]
        commands = [["tiles", copies * s.repeats, rows, *shape] for rows in counts]
        results = self.bench.seconds(*commands)
        for rows, seconds in zip(counts, results, strict=True):
            shipped = seconds.pop("shipped")
            for name, taken in seconds.items():
                ours, theirs = f"{taken * 1e3:.3g} ms", f"{shipped * 1e3:.3g} ms, as shipped"
                yield f"tile, {rows} rows, {name}", ours, theirs, f"{shipped / taken:.2f}", ""

    def groups(self) -> list[Callable[[], Iterator[Row]]]:
        """Compiling flex attention may take all the time that is left, so it is last."""
        return [
            self.flash_prefills,
            self.decode,
            self.fp8_products,
            self.thin_products,
            self.tiles,
            self.cudnn_prefills,
            self.experts,
            self.adapters,
            self.ragged_prefill,
        ]
