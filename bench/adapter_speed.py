"""Throughput with a mix of adapters, beside the base model's on the same server.

Each of 16 clients sends its next request when its last has ended, and has one of 8 adapters, which
peft writes with rank 16 on all seven projections. `chat` is the workload of `./run compare`, and
`decode` has short prompts and long answers. The two sides take turns, with equal lengths and new
tokens. There is no drafting, since a random adapter changes how often a text repeats itself.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from callers import Grpc, Request
from figures import spread, table
from servers import Sardine
from workloads import WORKLOADS

CLIENTS = 16
Lengths = Callable[[random.Random], tuple[int, int]]
SHAPES: dict[str, tuple[int, Lengths]] = {
    "chat": (WORKLOADS["chat"].requests, WORKLOADS["chat"].lengths),
    "decode": (CLIENTS, lambda _: (16, 128)),
}


def write_adapters(model: str, rank: int, folders: list[Path]) -> None:
    with torch.device("meta"):
        config = AutoConfig.from_pretrained(model)
        base = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        adapted = get_peft_model(base, LoraConfig(r=rank, target_modules="all-linear"))
    for folder in folders:
        weights = {
            name: 0.01 * torch.randn(tensor.shape)
            for name, tensor in adapted.state_dict().items()
            if "lora_" in name
        }
        adapted.save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)


async def tokens_a_second(
    server: Sardine, models: list[str], lengths: list[tuple[int, int]]
) -> float:
    caller, rng, waiting = Grpc(server), random.Random(), list(lengths)

    async def client(model: str) -> None:
        while waiting:
            await caller.send(Request.random(rng, *waiting.pop(), model=model))

    start = time.perf_counter()
    await asyncio.gather(*(client(models[i % len(models)]) for i in range(CLIENTS)))
    seconds = time.perf_counter() - start
    await caller.aclose()
    return sum(output for _, output in lengths) / seconds


def compare(server: Sardine, names: list[str], shape: str, rounds: int) -> list[str]:
    count, draw = SHAPES[shape]
    rng = random.Random(0)
    lengths = [draw(rng) for _ in range(count)]
    asyncio.run(tokens_a_second(server, names, lengths[:CLIENTS]))
    base: list[float] = []
    mixed: list[float] = []
    for _ in range(rounds):
        base.append(asyncio.run(tokens_a_second(server, [""], lengths)))
        mixed.append(asyncio.run(tokens_a_second(server, names, lengths)))
    ratios = [ours / theirs for ours, theirs in zip(mixed, base, strict=True)]
    return [shape, spread(base), spread(mixed), spread(ratios, 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--adapters", type=int, default=8)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--quantize", choices=["int8", "int4"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        names = [f"adapter{i}" for i in range(args.adapters)]
        write_adapters(args.model, args.rank, [Path(folder, name) for name in names])
        flags = ["--no-speculation", *(f"--lora={name}={folder}/{name}" for name in names)]
        flags += [f"--quantize={args.quantize}"] * bool(args.quantize)
        with Sardine(args.model, args.threads, *flags) as server:
            rows = [compare(server, names, shape, args.rounds) for shape in args.workloads]
    print(table(["Workload", "Base, tokens/s", "Adapters, tokens/s", "Ratio"], rows))


if __name__ == "__main__":
    main()
