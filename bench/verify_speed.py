"""`sardine verify` beside one stream that generates the same file.

The requests are chats with a short question, and answers of up to 256 tokens, sampled with no seed
given. One stream is `sardine batch --max-seqs 1`, and what it wrote is then verified. Times include
starting. `--schema` makes each answer fit a JSON schema.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from figures import spread, table
from servers import PROGRAM

TOPICS = ["tides", "fishing nets", "lighthouses", "canning", "sea birds", "knots", "salt", "storms"]
TASKS = ["Write an essay about {}.", "Tell a story about {}.", "Explain {} to a child, in detail."]
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "text": {"type": "string", "minLength": 400}},
    "required": ["title", "text"],
}


def workload(count: int, schema: bool) -> list[dict[str, Any]]:
    shape = {"type": "json_schema", "json_schema": {"name": "essay", "schema": SCHEMA}}
    questions = [TASKS[i % len(TASKS)].format(TOPICS[i % len(TOPICS)]) for i in range(count)]
    return [
        {"messages": [{"role": "user", "content": question}], "max_tokens": 256}
        | {"temperature": 0.8, "top_p": 0.95}
        | ({"response_format": shape} if schema else {})
        for question in questions
    ]


def seconds_of(*arguments: object) -> float:
    start = time.perf_counter()
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--schema", action="store_true")
    args = parser.parse_args()
    tokens: list[float] = []
    generated: list[float] = []
    verified: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        bodies = workload(args.requests, args.schema)
        asked.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        common = [args.model, asked, answered, f"--threads={args.threads}"]
        for _ in range(args.rounds):
            answered.unlink(missing_ok=True)
            generated.append(seconds_of("batch", *common, "--max-seqs=1"))
            verified.append(seconds_of("verify", *common))
            results = map(json.loads, answered.read_bytes().splitlines())
            tokens.append(sum(len(result["transcript"]["token_ids"][0]) for result in results))
    ratios = [ours / theirs for ours, theirs in zip(verified, generated, strict=True)]
    row = [spread(tokens), spread(generated, 1), spread(verified, 1), spread(ratios, 2)]
    print(table(["Tokens", "One stream, s", "verify, s", "Share of the time"], [row]))


if __name__ == "__main__":
    main()
