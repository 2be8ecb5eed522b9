"""Times the attention library beside each of PyTorch's ways to attend over a pack.

Both use every core that the process may (see taskset), in f32, and take turns.

A pack has 8,192 tokens, in lengths drawn from lognormal(5, 1.1). PyTorch's ways are a loop,
compiled flex attention, padding and a dense mask. Its inputs and masks are made beforehand, and its
loop's outputs are not joined. Its best way then takes turns with Sardine.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

HEADS = 8
SIZE = 64
RUNS = 5  # In a turn, which gives their median.

Way = Callable[[], object]


def skewed_lengths(tokens: int, seed: int) -> list[int]:
    draws = random.Random(seed)
    lengths: list[int] = []
    while tokens > 0:
        lengths.append(min(tokens, max(1, round(draws.lognormvariate(5, 1.1)))))
        tokens -= lengths[-1]
    return lengths


def sardine(
    program: Path, lengths: Sequence[int], mask: str = "causal", size: int = 0, runs: int = RUNS
) -> dict[str, float]:
    """In a new process, so that its peak memory is this problem's."""
    problem = " ".join(map(str, [mask, size, HEADS, runs, *lengths]))
    return dict(json.loads(subprocess.check_output([program], input=problem, text=True)))


def band(length: int, window: int) -> torch.Tensor:
    return torch.ones(length, length, dtype=torch.bool).tril().triu(1 - window)


def pytorch_ways(lengths: list[int], window: int) -> dict[str, Way]:
    """Each has its inputs and masks made beforehand, in the layout that it likes best."""
    tokens = sum(lengths)
    packed = torch.randn(3, 1, HEADS, tokens, SIZE)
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


def compare(program: Path, lengths: list[int], window: int, rounds: int) -> None:
    """Finds PyTorch's best way, which then takes turns with Sardine."""
    ways = pytorch_ways(lengths, window)
    for way in ways.values():
        way()
    medians = {name: turn(way, 3) for name, way in ways.items()}
    best = min(medians, key=lambda name: medians[name])
    turns = [
        (turn(ways[best], RUNS), sardine(program, lengths, "window", window)["seconds"])
        for _ in range(rounds)
    ]
    ratios = [peer / own for peer, own in turns]
    medians[best], own = map(statistics.median, zip(*turns, strict=True))
    medians = {"sardine": own} | medians
    cells = [f"{1e3 * seconds:.1f}" for seconds in medians.values()]
    row(f"window of {window}" if window else "causal", *cells, spread(ratios))


def scaling(program: Path, lengths: list[int], rounds: int) -> None:
    # The small pack runs ten times as often, so that both are timed over equal spans.
    ratios = [
        sardine(program, 10 * lengths)["seconds"] / sardine(program, lengths, runs=50)["seconds"]
        for _ in range(rounds)
    ]
    print(f"\nTen times the sequences take {spread(ratios)} times the time.")
    many = 128 * lengths
    large = sardine(program, many, runs=1)
    print(
        f"{sum(many)} tokens take {large['seconds']:.1f} s. Beside their",
        f"{large['tensor_bytes'] / 2**20:.0f} MiB of tensors, peak memory grows by",
        f"{large['grown_bytes'] / 2**20:.1f} MiB, and the plan is",
        f"{large['plan_bytes'] / 2**20:.1f} MiB.",
    )
    for count, result in ((len(lengths), sardine(program, lengths)), (len(many), large)):
        each = 1e9 * result["cached_plan_seconds"] / count
        print(f"Checks and a cached plan take {each:.0f} ns for each of {count} sequences.")


def other_masks(program: Path, lengths: list[int], rounds: int) -> None:
    print("\n| Mask | Useful GFLOP/s |\n|---|---|")
    for name, problem in {
        "causal": (lengths, "causal", 0),
        "causal with softcap": (lengths, "softcap", 30),
        "neighborhood of 13x13 in 96x96": ([96, 96], "neighborhood", 13),
        "neighborhood of 7x7x7 in 16x24x24": ([16, 24, 24], "neighborhood", 7),
    }.items():
        results = [sardine(program, *problem) for _ in range(rounds)]
        row(name, spread([one["flops"] / one["seconds"] / 1e9 for one in results]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="where attention_bench is")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the lengths")
    parser.add_argument("--window", type=int, default=128)
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads. Medians, in ms.\n")
    row("Mask", "Sardine", "Loop", "Flex", "Padding", "Dense", "Best of those over Sardine")
    row(*["---"] * 7)
    packs = [skewed_lengths(8192, seed) for seed in args.seeds]
    with torch.inference_mode():
        for window, lengths in itertools.product((0, args.window), packs):
            compare(args.program, lengths, window, args.rounds)
    print("\nThe packs' sequences and longest:", [(len(pack), max(pack)) for pack in packs])
    scaling(args.program, packs[0], args.rounds)
    other_masks(args.program, packs[0], args.rounds)


if __name__ == "__main__":
    main()
