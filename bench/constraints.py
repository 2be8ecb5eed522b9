"""What a constraint costs its own request, and what a slow schema costs the others.

The model writes 128 tokens at temperature 1 with no speculation: freely, in a schema that the
server knows, or in a new one each time. The schema has nested objects with an enum, a pattern and
ranges. The three kinds take turns, and time runs from sending, so compiling counts. Then eight
other clients keep sending new schemas that are slow to compile.
"""

import argparse
import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import grpc

from figures import spread, table
from servers import TIMEOUT, Sardine

TOKENS = 128
SLOW_FIELDS = 20
SLOW_CLIENTS = 8  # More than the server has threads to compile on.
UNIQUE = itertools.count()

Schema = dict[str, Any] | None


def people(mark: object = "") -> Schema:
    """Too long to end within TOKENS. With another mark, the server has not seen it."""
    fields = {
        f"name{mark}": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["skipper", "mate", "cook"]},
        "email": {"anyOf": [{"type": "string", "pattern": r"^\w+@\w+\.\w+$"}, {"type": "null"}]},
        "about": {"type": "string"},
    }
    person = {"type": "object", "properties": fields, "required": list(fields)}
    return {"type": "array", "items": person, "minItems": 20}


def new_people() -> Schema:
    return people(next(UNIQUE))


def slow() -> Schema:
    """Each pattern needs thousands of states."""
    start = next(UNIQUE)
    fields = {
        f"f{i}": {"type": "string", "pattern": f"^{start}_{i}[ab]*a[ab]{{10}}$"}
        for i in range(SLOW_FIELDS)
    }
    return {"type": "object", "properties": fields, "required": list(fields)}


def generate(server: Sardine, schema: Schema, seed: int, tokens: int = TOKENS) -> int:
    asked = server.pb.GenerateRequest(
        chat={"messages": [{"role": "user", "content": "List a boat's crew in JSON."}]},
        sampling={"seed": seed, "temperature": 1},
        stopping={"max_tokens": tokens, "ignore_eos": schema is None},
        constraint=schema and {"json_schema": json.dumps(schema)},
    )
    return sum(
        len(d.choices[0].token_ids) for d in server.stub.GenerateStream(asked, timeout=TIMEOUT)
    )


def speed(server: Sardine, streams: int, schema: Callable[[], Schema]) -> float:
    """Tokens a second, from sending on, so that compiling counts."""
    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        tokens = sum(pool.map(lambda _: generate(server, schema(), next(UNIQUE)), range(streams)))
    return tokens / (time.perf_counter() - start)


def own_cost(server: Sardine, rounds: int) -> None:
    kinds: list[Callable[[], Schema]] = [lambda: None, people, new_people]
    rows = []
    for streams in (1, 16):
        speeds = [[speed(server, streams, kind) for kind in kinds] for _ in range(rounds + 1)][1:]
        shares = [spread([100 * each[i] / each[0] for each in speeds]) for i in (1, 2)]
        rows.append([str(streams), spread([each[0] for each in speeds]), *shares])
    print(table(["Streams", "Free, tokens/s", "A known schema, %", "A new schema each, %"], rows))


def seconds_to_first(server: Sardine, schema: Schema) -> float:
    start = time.perf_counter()
    generate(server, schema, 0, tokens=1)
    return time.perf_counter() - start


def cost_to_others(server: Sardine, rounds: int) -> None:
    def others() -> list[float]:
        firsts = [seconds_to_first(server, kind()) * 1000 for kind in (people, new_people)]
        return [speed(server, 1, lambda: None), *firsts]

    def pester() -> None:
        while not done.is_set():
            try:
                seconds_to_first(server, slow())
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, error

    print(f"\nA slow schema alone takes {seconds_to_first(server, slow()):.2f} s.\n")
    quiet, beside = [], []
    for _ in range(rounds):
        quiet.append(others())
        done = threading.Event()
        with ThreadPoolExecutor(SLOW_CLIENTS) as pool:
            pestering = [pool.submit(pester) for _ in range(SLOW_CLIENTS)]
            beside.append(others())
            done.set()
            for client in pestering:
                client.result()
    rows = [
        [name, *(f"{median(column):.0f}" for column in zip(*figures, strict=True))]
        for name, figures in [("Alone", quiet), ("Beside slow schemas", beside)]
    ]
    head = ["", "A free stream, tokens/s", "First token in a known schema, ms", "In a new one, ms"]
    print(table(head, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    # JSON repeats itself, so speculation would favour it.
    with Sardine(args.model, args.threads, "--no-speculation") as server:
        own_cost(server, args.rounds)
        cost_to_others(server, args.rounds)


if __name__ == "__main__":
    main()
