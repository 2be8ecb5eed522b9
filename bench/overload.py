"""A server with default settings, at several times its capacity, from clients that give up.

Capacity is the rate at which it answers one burst from patient clients. Then, on a new server for
each run, requests arrive at random at a multiple of that rate, whatever becomes of the others. A
gRPC client gives up by its deadline, and an HTTP client by closing its connection. Answers count if
they come while requests are arriving. The last server then gets the patient burst again, and must
serve all of it. The clients share the server's cores.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import resource
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from typing import Any

from callers import Call, Caller, Ending, Grpc, Http, Request
from figures import table
from servers import PROGRAM, Sardine

# The caller, and whether it streams.
PROTOCOLS: dict[str, tuple[type[Grpc | Http], bool]] = {
    "grpc": (Grpc, False),
    "grpc-stream": (Grpc, True),
    "http": (Http, False),
    "http-stream": (Http, True),
}
WARM_UP = 8  # Requests.
HEAD = [
    *("Protocol", "Load", "Answers, % of capacity", "After two timeouts", "Their tokens"),
    *("Answered / refused / expired", "Refusal, ms: median / p99 / most", "Sent late by, ms"),
]


@dataclass
class Sizes:
    """The tokens of a prompt and of an answer."""

    prompt: int
    output: int
    mixed: bool

    def draw(self, rng: random.Random, **more: Any) -> Request:
        def length(mean: int) -> int:
            spread = mean * 3 // 4 if self.mixed else 0
            return rng.randint(mean - spread, mean + spread)

        return Request.random(rng, length(self.prompt), length(self.output), **more)


async def burst(caller: Caller, requests: list[Request]) -> tuple[int, float]:
    """How many were answered, and in how many seconds."""
    start = time.perf_counter()
    calls = await asyncio.gather(*map(caller.send, requests))
    return sum(call.ending == Ending.ANSWERED for call in calls), time.perf_counter() - start


async def offer(caller: Caller, arrivals: list[tuple[float, Request]]) -> tuple[list[Call], float]:
    """Sends each request at its time. Gives the calls, timed from the start, and the worst lag."""
    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        tasks = []
        for due, request in arrivals:
            await asyncio.sleep(start + due - time.perf_counter())
            tasks.append(group.create_task(caller.send(request)))
    calls = [task.result() for task in tasks]
    for call in calls:
        call.sent -= start
        call.ended -= start
    lags = (call.sent - due for call, (due, _) in zip(calls, arrivals, strict=True))
    return calls, max(lags, default=0)


def milliseconds(seconds: list[float]) -> str:
    if not seconds:
        return ""
    cuts = quantiles(seconds * 2, n=100, method="inclusive")  # It takes at least two.
    return " / ".join(f"{1000 * value:.1f}" for value in (cuts[49], cuts[98], max(seconds)))


class Experiment:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.sizes = Sizes(args.prompt_tokens, args.output_tokens, args.mixed)
        self.capacity: float = args.capacity  # Answers a second.

    def server(self) -> Sardine:
        args = self.args
        return Sardine(args.model, args.threads, *args.flags, program=args.program)

    async def patient_burst(self, caller: Caller, count: int, purpose: str) -> tuple[int, float]:
        rng = random.Random(f"{self.args.seed} {purpose}")
        return await burst(caller, [self.sizes.draw(rng) for _ in range(count)])

    async def report_burst(self, caller: Caller, title: str) -> float:
        count = self.args.burst
        answered, seconds = await self.patient_burst(caller, count, title)
        rate = answered / seconds
        print(f"{title}: {answered} of {count} patient clients answered, {rate:.2f} a second.")
        return rate

    def arrivals(self, factor: float, stream: bool) -> list[tuple[float, Request]]:
        rng = random.Random(self.args.seed)
        gaps = (rng.expovariate(factor * self.capacity) for _ in itertools.count())
        times = itertools.takewhile(lambda due: due < self.args.seconds, itertools.accumulate(gaps))
        patience = self.args.give_up
        return [(due, self.sizes.draw(rng, stream=stream, patience=patience)) for due in times]

    def share(self, calls: Sequence[Call], since: float, by_tokens: bool = False) -> str:
        """Of capacity. By tokens, it shows whether only the small requests were answered."""
        until = self.args.seconds
        if since >= until:
            return ""
        answered = [
            call.request
            for call in calls
            if call.ending == Ending.ANSWERED and since <= call.ended < until
        ]
        tokens = sum(len(request.prompts[0]) + request.max_tokens for request in answered)
        count = tokens / (self.sizes.prompt + self.sizes.output) if by_tokens else len(answered)
        return f"{100 * count / (until - since) / self.capacity:.0f}"

    async def overload(self, caller: Caller, protocol: str, factor: float) -> list[str]:
        calls, lag = await offer(caller, self.arrivals(factor, stream=PROTOCOLS[protocol][1]))
        endings = Counter(call.ending for call in calls)
        settled = 2 * self.args.give_up
        return [
            *(protocol, f"{factor:g}×", self.share(calls, 0), self.share(calls, settled)),
            self.share(calls, settled, by_tokens=True),
            " / ".join(str(endings[ending]) for ending in Ending),
            milliseconds([call.seconds for call in calls if call.ending == Ending.REFUSED]),
            f"{1000 * lag:.0f}",
        ]

    async def run(self) -> None:
        if not self.capacity:
            with self.server() as server:
                async with contextlib.aclosing(Http(server)) as caller:
                    await self.patient_burst(caller, WARM_UP, "warm-up")
                    self.capacity = await self.report_burst(caller, "Capacity")
        print(f"\n{table(HEAD, [])}", flush=True)
        runs = list(itertools.product(self.args.protocol, self.args.factor))
        for number, (protocol, factor) in enumerate(runs, 1):
            with self.server() as server:
                async with contextlib.aclosing(PROTOCOLS[protocol][0](server)) as each:
                    await self.patient_burst(each, WARM_UP, "warm-up")
                    row = await self.overload(each, protocol, factor)
                    print(f"| {' | '.join(row)} |", flush=True)
                    if number == len(runs) and self.args.burst > 0:
                        print()
                        await self.report_burst(each, "After the overload")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--program", type=Path, default=PROGRAM, help="the server's binary")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--threads", type=int, default=max(1, len(os.sched_getaffinity(0)) - 1))
    add("--protocol", nargs="+", choices=PROTOCOLS, default=["grpc", "http"])
    add("--factor", nargs="+", type=float, default=[3, 10], help="multiples of capacity")
    add("--seconds", type=float, default=60, help="for which requests arrive, in each run")
    add("--give-up", type=float, default=8, help="the seconds that a client waits")
    add("--prompt-tokens", type=int, default=32)
    add("--output-tokens", type=int, default=32)
    add("--mixed", action="store_true", help="each size is from 1/4 to 7/4 of those")
    add("--burst", type=int, default=128, help="patient clients; may be 0 with --capacity")
    add("--capacity", type=float, default=0, help="answers a second, if it is known")
    add("--seed", type=int, default=0)
    add("flags", nargs="*", help="for the server, after --")
    args = parser.parse_args()
    if args.burst <= 0 and args.capacity <= 0:
        parser.error("without a burst, give --capacity")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(Experiment(args).run())


if __name__ == "__main__":
    main()
