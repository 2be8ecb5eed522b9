"""`sardine batch` beside the server, on the same requests.

Each completion has one of eight preambles of 128 tokens, 4 to 32 tokens more, and an answer of
skewed length. The server gets them from 256 clients, so its steps are full too. Times include
starting, and the answers must be equal.
"""

import argparse
import http.client
import json
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from figures import spread, table
from servers import BUILD, TIMEOUT, Sardine

CLIENTS = 256  # Twice what runs at once, so that the server never waits for one.


def workload(count: int) -> list[dict[str, Any]]:
    """Eight preambles, in no order, each with questions and answers of skewed lengths."""
    rng = random.Random(0)

    def tokens(length: int) -> list[int]:
        return rng.choices(range(100, 20_000), k=length)

    preambles = [tokens(128) for _ in range(8)]
    return [
        {
            "prompt": rng.choice(preambles) + tokens(rng.randint(4, 32)),
            "max_tokens": min(256, 4 + int(rng.expovariate(1 / 24))),
            "ignore_eos": True,
            "seed": seed,
        }
        for seed in range(count)
    ]


def by_server(model: str, threads: int, bodies: list[dict[str, Any]]) -> list[str]:
    def post(body: dict[str, Any]) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=TIMEOUT)
        connection.request("POST", "/v1/completions", json.dumps(body))
        return str(json.load(connection.getresponse())["choices"][0]["text"])

    with Sardine(model, threads) as server, ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(post, bodies))


def by_batch(model: str, threads: int, bodies: list[dict[str, Any]]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        asked.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        command = [BUILD / "sardine", "batch", model, asked, answered, f"--threads={threads}"]
        subprocess.run(list(map(str, command)), check=True, stderr=subprocess.DEVNULL)
        results = map(json.loads, answered.read_bytes().splitlines())
        return [result["response"]["body"]["choices"][0]["text"] for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=400)
    args = parser.parse_args()
    bodies = workload(args.requests)
    served: list[float] = []
    batched: list[float] = []
    for _ in range(args.rounds):
        answers = []
        for way, seconds in ((by_server, served), (by_batch, batched)):
            start = time.perf_counter()
            answers.append(way(args.model, args.threads, bodies))
            seconds.append(time.perf_counter() - start)
        if answers[0] != answers[1]:
            raise SystemExit("the two gave different answers")
    ratios = [ours / theirs for ours, theirs in zip(served, batched, strict=True)]
    row = [spread(served, 1), spread(batched, 1), spread(ratios, 2)]
    print(table(["The server, s", "batch, s", "As fast"], [row]))


if __name__ == "__main__":
    main()
