"""Holds `sardine bench` to a scripted server's known delays, and to guidellm on our own server.

The scripted server sends a first token after 200 ms, and 20 more 20 ms apart. The errors include
its own lateness. The two harnesses then take turns on one Sardine with no prefix cache, each with
16 requests from 4 clients, of 200 words in and 32 tokens out.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import peers
from figures import spread, table
from scripted_server import ScriptedServer, tokens
from servers import Sardine, bench

FIRST_MS, GAP_MS, TOKENS = 200, 20, 21
CLIENTS, REQUESTS, PROMPT_WORDS, OUTPUT = 4, 16, 200, 32
WORDS = ["net", "boat", "salt", "tide", "catch", "fleet", "harbour", "morning", "market", "silver"]


def scripted() -> str:
    latency = FIRST_MS + (TOKENS - 1) * GAP_MS
    known = {"ttft_ms": FIRST_MS, "tpot_ms": GAP_MS, "itl_ms": GAP_MS, "latency_ms": latency}
    loads = {
        "1 client": ["--clients=1", "--requests=8"],
        "16 clients": ["--clients=16", "--requests=128"],
        "40 a second": ["--rate=40", "--requests=200"],
        "the same, bursty": ["--rate=40", "--burstiness=0.25", "--requests=200"],
    }
    rows = []
    with ScriptedServer(lambda body: tokens(body, FIRST_MS / 1e3, GAP_MS / 1e3)) as server:
        for name, flags in loads.items():
            run = bench(server.url, f"--output-tokens={TOKENS}", "--warmup=1", *flags)
            errors = [run[key]["mean"] / value - 1 for key, value in known.items()]
            rows.append([name, *(f"{error:+.2%}" for error in errors)])
    return table(["Error of the mean", "TTFT", "TPOT", "ITL", "Latency"], rows)


def ours(url: str, file: Path) -> list[float]:
    flags = [f"--file={file}", f"--clients={CLIENTS}", f"--output-tokens={OUTPUT}", "--warmup=0"]
    run = bench(url, *flags)
    return [run["ttft_ms"]["mean"], run["tpot_ms"]["mean"], run["output_tokens_per_second"]]


def guidellm(url: str, file: Path, model: Path) -> list[float]:
    report = file.with_name("guidellm.json")
    options: dict[str, dict[str, Any]] = {
        "backend": {"kind": "openai_http", "target": url, "request_format": "/v1/completions"},
        "profile": {"kind": "concurrent", "streams": [CLIENTS]},
        "constraint": {"kind": "max_requests", "count": REQUESTS},
        "tokenizer": {"kind": "huggingface_auto", "model": str(model)},
        "data": {"kind": "json_file", "path": str(file)},
        "output": {"kind": "json", "path": str(report)},
    }
    flags = [f"--{name}={json.dumps(value)}" for name, value in options.items()]
    program = peers.python("guidellm-requirements.txt").with_name("guidellm")
    peers.run(program, "run", "--disable-console", *flags)
    metrics = json.loads(report.read_text())["benchmarks"][0]["metrics"]
    if (completed := metrics["request_totals"]["successful"]) != REQUESTS:
        raise SystemExit(f"guidellm completed {completed} requests of {REQUESTS}")
    # Its "inter-token latency" is what vLLM and we call TPOT.
    keys = ["time_to_first_token_ms", "inter_token_latency_ms", "output_tokens_per_second"]
    return [metrics[key]["successful"]["mean"] for key in keys]


def beside_guidellm(model: Path, rounds: int) -> str:
    rng = random.Random(0)
    prompts = [" ".join(rng.choices(WORDS, k=PROMPT_WORDS)) for _ in range(REQUESTS)]
    lines = [json.dumps({"prompt": text, "output_tokens_count": OUTPUT}) for text in prompts]
    flags = ["--no-prefix-cache", "--no-speculation"]
    server = Sardine(str(model), len(os.sched_getaffinity(0)), *flags)
    with tempfile.TemporaryDirectory() as folder, server:
        file = Path(folder, "requests.jsonl")
        file.write_text("\n".join(lines) + "\n")
        bench(server.url, "--requests=1")
        turns = [(ours(server.url, file), guidellm(server.url, file, model)) for _ in range(rounds)]
    rows = []
    for i, name in enumerate(["mean TTFT, ms", "mean TPOT, ms", "output tokens/s"]):
        own, theirs = ([turn[side][i] for turn in turns] for side in (0, 1))
        ratios = [a / b for a, b in zip(own, theirs, strict=True)]
        rows.append([name, spread(own, 1), spread(theirs, 1), spread(ratios, 2)])
    return table(["Median (range)", "sardine bench", "guidellm", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("./run bench harness", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5, help="with guidellm; 0 leaves it out")
    options = parser.parse_args()
    print(scripted(), flush=True)
    if options.rounds > 0:
        print("\n" + beside_guidellm(peers.model_folder(options.model), options.rounds))


if __name__ == "__main__":
    main()
