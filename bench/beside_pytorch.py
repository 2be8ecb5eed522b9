"""Times the Python package beside each of PyTorch's own ways to attend over a pack.

Both use every core that the process may (see taskset), in f32, and take turns.

A pack has 8,192 tokens, in lengths drawn from lognormal(5, 1.1). PyTorch's ways are a loop,
compiled flex attention, padding and a dense mask. Its inputs and masks are made beforehand, and its
loop's outputs are not joined. Its best way then takes turns with `flash_attn_varlen_func`, whose
time includes its checks and making its output.
"""

import argparse
import itertools
import os
import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

import sardine_attention as sa

HEADS = 8
SIZE = 64
RUNS = 5  # In a turn, which gives their median.

Way = Callable[[], Any]


def skewed_lengths(tokens: int, seed: int) -> list[int]:
    draws = random.Random(seed)
    lengths: list[int] = []
    while tokens > 0:
        lengths.append(min(tokens, max(1, round(draws.lognormvariate(5, 1.1)))))
        tokens -= lengths[-1]
    return lengths


def sardine(packed: torch.Tensor, lengths: Sequence[int], window: int = 0) -> Way:
    """`packed` is [3, tokens, heads, size]."""
    ends = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    q, k, v = packed
    longest, left = max(lengths), window - 1
    return lambda: sa.flash_attn_varlen_func(
        q, k, v, ends, ends, longest, longest, causal=True, window_size=(left, 0)
    )


def random_pack(*rows: int) -> torch.Tensor:
    return torch.randn(3, *rows, HEADS, SIZE)


def band(length: int, window: int) -> torch.Tensor:
    return torch.ones(length, length, dtype=torch.bool).tril().triu(1 - window)


def pytorch_ways(pack: torch.Tensor, lengths: list[int], window: int) -> dict[str, Way]:
    """Each has its inputs and masks made beforehand, in the layout that it likes best."""
    tokens = sum(lengths)
    packed = pack.transpose(1, 2)[:, None].contiguous()
    apart = [part.contiguous() for part in torch.split(packed, lengths, dim=3)]
    padded = torch.zeros(3, len(lengths), HEADS, max(lengths), SIZE)
    for row, part in enumerate(apart):
        padded[:, row, :, : part.shape[3]] = part[:, 0]

    def options(length: int) -> dict[str, Any]:
        if not 0 < window < length:
            return {"is_causal": True}
        return {"attn_mask": torch.where(band(length, window), 0, -torch.inf)}

    each = [options(length) for length in lengths]
    longest = options(max(lengths))
    ids = torch.repeat_interleave(torch.tensor(lengths))

    def sees(_b: object, _h: object, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return (ids[query] == ids[key]) & (key <= query) & (query - key < (window or tokens))

    places = torch.arange(tokens)
    dense = sees(None, None, places[:, None], places)
    tiles = create_block_mask(sees, None, None, tokens, tokens, device="cpu")
    flex = torch.compile(flex_attention, dynamic=False)
    q, k, v = packed
    return {
        "loop": lambda: [sdpa(*part, **own) for part, own in zip(apart, each, strict=True)],
        "flex": lambda: flex(q, k, v, block_mask=tiles),
        "padding": lambda: sdpa(*padded, **longest),
        "dense": lambda: sdpa(q, k, v, attn_mask=dense),
    }


def turn(way: Way, runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        way()
        seconds.append(time.perf_counter() - start)
    time.sleep(0.25)  # PyTorch's threads spin for a while after their last task.
    return statistics.median(seconds)


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(lengths: list[int], window: int, rounds: int) -> float:
    """Finds PyTorch's best way, which then takes turns with Sardine. Gives the median ratio."""
    pack = random_pack(sum(lengths))
    ways, ours = pytorch_ways(pack, lengths, window), sardine(pack, lengths, window)
    for way in ways.values():
        way()
    torch.testing.assert_close(ours(), torch.cat(ways["loop"](), 2)[0].transpose(0, 1))
    medians = {name: turn(way, 3) for name, way in ways.items()}
    best = min(medians, key=lambda name: medians[name])
    turns = [(turn(ways[best], RUNS), turn(ours, RUNS)) for _ in range(rounds)]
    ratios = [peer / own for peer, own in turns]
    medians[best], own = map(statistics.median, zip(*turns, strict=True))
    medians = {"sardine": own} | medians
    cells = [f"{1e3 * seconds:.1f}" for seconds in medians.values()]
    row(f"window of {window}" if window else "causal", *cells, spread(ratios))
    return statistics.median(ratios)


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def scaling(lengths: list[int], rounds: int) -> None:
    small, large = (sardine(random_pack(n * sum(lengths)), n * lengths) for n in (1, 10))
    # The small pack runs ten times as often, so that both are timed over equal spans.
    ratios = [turn(large, RUNS) / turn(small, 10 * RUNS) for _ in range(rounds)]
    print(f"\nTen times the sequences take {spread(ratios)} times the time.")
    many = 128 * lengths
    q, k, v = random_pack(sum(many))
    ends, out = sa.Pack.from_lengths(many).cu_seqlens, torch.zeros_like(q)
    before = peak_mib()
    seconds = turn(partial(sa.attention, q, k, v, out=out, cu_seqlens_q=ends, causal=True), 1)
    print(
        f"{sum(many)} tokens take {seconds:.1f} s. Beside their {4 * q.nbytes / 2**20:.0f} MiB of",
        f"tensors, peak memory grows by {peak_mib() - before:.1f} MiB.",
    )
    one = sardine(random_pack(1), [1])
    print(f"A call on one token takes {1e6 * turn(one, 1000):.0f} µs.")


def other_masks(lengths: list[int], rounds: int) -> None:
    print("\n| Mask | Useful GFLOP/s |\n|---|---|")
    causal: sa.Options = {"cu_seqlens_q": sa.Pack.from_lengths(lengths).cu_seqlens, "causal": True}
    problems: dict[str, tuple[list[int], sa.Options]] = {
        "causal": ([sum(lengths)], causal),
        "causal with softcap": ([sum(lengths)], causal | {"softcap": 30}),
        "neighborhood of 13x13 in 96x96": ([1, 96, 96], {"neighborhood": [sa.Axis(13)]}),
        "neighborhood of 7x7x7 in 16x24x24": ([1, 16, 24, 24], {"neighborhood": [sa.Axis(7)]}),
    }
    for name, (rows, options) in problems.items():
        q, k, v = random_pack(*rows)
        flops = 4 * sa.explain(q, k, v, **options).visible_cells * HEADS * SIZE
        call = partial(sa.attention, q, k, v, **options)
        row(name, spread([flops / turn(call, RUNS) / 1e9 for _ in range(rounds)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the lengths")
    parser.add_argument("--windows", type=int, nargs="+", default=[0, 128], help="0 is none")
    parser.add_argument("--only-packs", action="store_true", help="leave out Sardine's own tables")
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads. Medians, in ms.\n")
    row("Mask", "Sardine", "Loop", "Flex", "Padding", "Dense", "Best of those over Sardine")
    row(*["---"] * 7)
    packs = [skewed_lengths(8192, seed) for seed in args.seeds]
    with torch.inference_mode():
        for window in args.windows:
            ratios = [compare(lengths, window, args.rounds) for lengths in packs]
            row("their mean", *[""] * 5, f"{statistics.mean(ratios):.3g}")
        print("\nThe packs' sequences and longest:", [(len(pack), max(pack)) for pack in packs])
        if not args.only_packs:
            scaling(packs[0], args.rounds)
            other_masks(packs[0], args.rounds)


if __name__ == "__main__":
    main()
