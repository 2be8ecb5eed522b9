"""Times Sardine and llama.cpp in turn, on the same weights, threads and requests."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import LlamaCpp, Sardine, Server

CLIENTS = 16
LABELS = {
    "decode": "one stream's decode, tokens/s",
    "prefill": "512-token prefill, tokens/s",
    "chat": "chat, output tokens/s",
    "start": "ready after, s",
    "idle": "peak memory when ready, MiB",
    "busy": "peak memory after chat, MiB",
}


def random_prompt(rng: random.Random, length: int) -> list[int]:
    return [rng.randrange(100, 30000) for _ in range(length)]


def arrivals(server: Server, prompt: list[int], tokens: int) -> list[float]:
    """When each token came, in seconds from sending."""
    start = time.perf_counter()
    times: list[float] = []
    for count in server.stream(prompt, tokens):
        times += [time.perf_counter() - start] * count
    if len(times) != tokens:
        raise SystemExit(f"{type(server).__name__} gave {len(times)} tokens of {tokens}")
    return times


def decode(server: Server, rng: random.Random) -> float:
    times = arrivals(server, random_prompt(rng, 32), 128)
    return 127 / (times[-1] - times[0])


def prefill(server: Server, rng: random.Random) -> float:
    return 512 / arrivals(server, random_prompt(rng, 512), 1)[0]


def chat(server: Server, rng: random.Random) -> float:
    """48 requests of mixed lengths, from clients that each send the next when the last ends."""
    lengths = [min(768, 8 + int(rng.lognormvariate(4.4, 0.9))) for _ in range(48)]
    requests = [(random_prompt(rng, length), rng.randint(16, 128)) for length in lengths]
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        tokens = sum(pool.map(lambda request: len(arrivals(server, *request)), requests))
    return tokens / (time.perf_counter() - start)


def measure(
    make: Callable[[int], Server], seed: int, results: defaultdict[str, list[float]]
) -> None:
    """One round. `make` takes the number of clients, since llama.cpp is best sized for them."""
    rng = random.Random(seed)
    with make(1) as server:
        results["start"].append(server.seconds_to_start)
        results["idle"].append(server.peak_bytes() / 2**20)
        arrivals(server, random_prompt(rng, 64), 16)
        for _ in range(3):
            results["decode"].append(decode(server, rng))
            results["prefill"].append(prefill(server, rng))
    with make(CLIENTS) as server:
        arrivals(server, random_prompt(rng, 64), 16)
        results["chat"].append(chat(server, rng))
        results["busy"].append(server.peak_bytes() / 2**20)


def llama_bench(options: argparse.Namespace, results: defaultdict[str, list[float]]) -> None:
    """llama.cpp with no server and no sampling in the way."""
    flags = ["-m", options.gguf, "-t", options.threads, "-fa", "on", "-r", 3, "-o", "json"]
    command = [str(word) for word in [options.programs / "llama-bench", *flags]]
    for test in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)):
        results["prefill" if test["n_prompt"] else "decode"] += test["samples_ts"]


def cell(values: list[float]) -> str:
    if not values:
        return ""
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--gguf", type=Path, required=True, help="the model, converted to F16")
    parser.add_argument("--programs", type=Path, required=True, help="llama.cpp's build/bin")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for path in (options.gguf, options.programs / "llama-server", options.programs / "llama-bench"):
        if not path.is_file():
            parser.error(f"{path} does not exist")

    columns: list[defaultdict[str, list[float]]] = [defaultdict(list) for _ in range(3)]
    ours, theirs, bare = columns
    for seed in range(options.rounds):
        print(f"round {seed + 1} of {options.rounds}", file=sys.stderr)
        measure(lambda _: Sardine(options.model, options.threads), seed, ours)
        measure(
            lambda n: LlamaCpp(options.programs, options.gguf, options.threads, n), seed, theirs
        )
        llama_bench(options, bare)

    print(
        "| Median (range) | Sardine | llama-server | llama-bench | Ratio |\n|---|---|---|---|---|"
    )
    for key, label in LABELS.items():
        peer = max(statistics.median(column[key]) for column in (theirs, bare) if column[key])
        cells = " | ".join(cell(column[key]) for column in columns)
        print(f"| {label} | {cells} | {statistics.median(ours[key]) / peer:.2f} |")


if __name__ == "__main__":
    main()
