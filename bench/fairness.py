"""What one heavy client costs another key, on a server with default settings.

The server has one model twice, as `a` and `b`.

short: a key asks `a` for 4 tokens after 8, alone and then beside each kind of heavy client. Steps
are those that `a` ran from just before the request until just after it.

gaps: a key streams from `a` while another sends one long prompt to `a`, or to `b`.

share: two keys keep many requests of unlike shapes open. A prompt's tokens count when its first
new token comes. The first quarter of the time is left out.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from callers import Call, Caller, Ending, Grpc, Http, Request
from constraints import slow
from figures import spread, table
from servers import PROGRAM, Sardine

LIGHT, HEAVY = "light", "heavy"  # The keys.
LONG_PROMPT = 1100
PAUSE = 0.2  # Seconds, after a refusal and between short requests.


@dataclass
class Load:
    """So many clients of one key, each of which sends a request as soon as its last has ended."""

    clients: int
    prompt_tokens: int
    max_tokens: int
    prompts: int = 1
    n: int = 1
    model: str = "a"
    schema: Callable[[], dict[str, Any] | None] = lambda: None

    def draw(self, rng: random.Random, key: str) -> Request:
        sizes = self.prompt_tokens, self.max_tokens, self.prompts
        return Request.random(
            rng, *sizes, key=key, model=self.model, n=self.n, schema=self.schema(), stream=True
        )


HEAVY_CLIENTS = {
    "n": Load(1, 8, 2000, n=128),
    "prompts": Load(1, 16, 16, prompts=1000),
    "long": Load(4, 3000, 1),
    "schemas": Load(8, 8, 1, schema=slow),
    "model": Load(4, 3000, 1, model="b"),
}
RIVALS = {
    "256 clients and 32": (Load(256, 16, 32), Load(32, 16, 32)),
    "64 clients and 8": (Load(64, 16, 32), Load(8, 16, 32)),
    "long prompts and long answers": (Load(8, 256, 4), Load(32, 8, 128)),
    "n of 128 and single requests": (Load(1, 8, 64, n=128), Load(16, 32, 32)),
}


class Experiment:
    def __init__(self, server: Sardine, args: argparse.Namespace) -> None:
        self.args = args
        self.grpc, self.http = Grpc(server), Http(server)
        self.rng = random.Random(args.seed)

    @contextlib.asynccontextmanager
    async def running(self, load: Load, key: str) -> AsyncIterator[None]:
        caller: Caller = self.http if load.prompts > 1 else self.grpc

        async def client(rng: random.Random) -> None:
            while True:
                if (await caller.send(load.draw(rng, key))).ending != Ending.ANSWERED:
                    await asyncio.sleep(PAUSE)

        async with asyncio.TaskGroup() as group:
            seeds = [self.rng.random() for _ in range(load.clients)]
            tasks = [group.create_task(client(random.Random(seed))) for seed in seeds]
            yield
            for task in tasks:
                task.cancel()

    async def rest(self) -> None:
        """Waits until what was cancelled has gone."""
        for model in "ab":
            while (queue := (await self.grpc.load(model)).queue).waiting + queue.running > 0:
                await asyncio.sleep(PAUSE)
        await asyncio.sleep(1)

    async def short_requests(self) -> list[tuple[Call, int]]:
        """Each with its steps. One that is not answered is the last."""
        results = []
        for _ in range(self.args.rounds):
            request = Load(1, 8, 4).draw(self.rng, LIGHT)
            request.patience = self.args.give_up
            before = (await self.grpc.load("a")).packing.steps
            call = await self.grpc.send(request)
            results.append((call, (await self.grpc.load("a")).packing.steps - before))
            if call.ending != Ending.ANSWERED:
                break
            await asyncio.sleep(PAUSE)
        return results

    async def short(self) -> None:
        def row(name: str, results: list[tuple[Call, int]]) -> list[str]:
            calls, steps = zip(*results, strict=True)
            if (last := calls[-1]).ending != Ending.ANSWERED:
                return [name, f"{last.ending.name.lower()} after {last.seconds:.1f} s", "", "", ""]
            return [
                name,
                spread([call.seconds for call in calls], 2),
                spread([call.seconds / usual for call in calls], 1),
                spread([call.deltas[0][0] - call.sent for call in calls], 2),
                spread(steps),
            ]

        alone = await self.short_requests()
        usual = median(call.seconds for call, _ in alone)
        rows = [row("nobody", alone)]
        for name in self.args.heavy:
            async with self.running(HEAVY_CLIENTS[name], HEAVY):
                await asyncio.sleep(2)
                rows.append(row(name, await self.short_requests()))
            await self.rest()
        print(table(["Beside", "Seconds", "Times alone", "First token, s", "Steps"], rows))

    async def gaps(self) -> None:
        rows = []
        for model in "ab":
            earlier = len(self.grpc.calls)
            async with self.running(Load(1, 8, 4000), LIGHT):
                await asyncio.sleep(2)
                prompt = await self.grpc.send(
                    Load(1, LONG_PROMPT, 1, model=model).draw(self.rng, HEAVY)
                )
                await asyncio.sleep(1)
            times = [moment for moment, _ in self.grpc.calls[earlier].deltas]
            pairs = list(itertools.pairwise(times))
            before = [end - start for start, end in pairs if end < prompt.sent]
            during = [
                end - start for start, end in pairs if end > prompt.sent and start < prompt.ended
            ]
            rows.append([model, spread(before, 2), spread(during, 2), f"{prompt.seconds:.1f}"])
            await self.rest()
        print(table(["A prompt for", "Gaps before, s", "Gaps meanwhile, s", "It took, s"], rows))

    def tokens(self, key: str, since: float, until: float) -> int:
        return sum(
            tokens + (len(call.request.prompts[0]) if index == 0 else 0)
            for call in self.grpc.calls
            if call.request.key == key
            for index, (moment, tokens) in enumerate(call.deltas)
            if since <= moment < until
        )

    async def share(self) -> None:
        rows = []
        for name, (first, second) in RIVALS.items():
            async with self.running(first, HEAVY), self.running(second, LIGHT):
                await asyncio.sleep(self.args.seconds / 4)
                since = time.perf_counter()
                await asyncio.sleep(self.args.seconds * 3 / 4)
                until = time.perf_counter()
            counts = [self.tokens(key, since, until) for key in (HEAVY, LIGHT)]
            shares = " / ".join(f"{100 * count / max(1, sum(counts)):.0f}" for count in counts)
            rows.append([name, shares, f"{sum(counts) / (until - since):.0f}"])
            await self.rest()
        print(table(["Two keys", "% of the tokens", "Tokens/s"], rows))


PARTS = {"short": Experiment.short, "gaps": Experiment.gaps, "share": Experiment.share}


async def measure(server: Sardine, args: argparse.Namespace) -> None:
    experiment = Experiment(server, args)
    async with contextlib.aclosing(experiment.grpc):
        for model in "ab":  # So that each has timed some steps.
            await experiment.grpc.send(Load(1, 64, 16, model=model).draw(experiment.rng, LIGHT))
        for part in args.part:
            await PARTS[part](experiment)
            print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--program", type=Path, default=PROGRAM, help="the server's binary")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--threads", type=int, default=max(1, len(os.sched_getaffinity(0)) - 1))
    add("--part", nargs="+", choices=PARTS, default=list(PARTS))
    add("--heavy", nargs="+", choices=HEAVY_CLIENTS, default=list(HEAVY_CLIENTS))
    add("--rounds", type=int, default=5, help="short requests beside each heavy client")
    add("--give-up", type=float, default=30, help="the seconds that a short request waits")
    add("--seconds", type=float, default=40, help="for which each two keys compete")
    add("--seed", type=int, default=0)
    add("flags", nargs="*", help="for the server, after --")
    args = parser.parse_args()
    with tempfile.NamedTemporaryFile("w") as keys:
        print(LIGHT, HEAVY, sep="\n", file=keys, flush=True)
        flags = [f"b={args.model}", f"--api-key-file={keys.name}", *args.flags]
        server = Sardine(f"a={args.model}", args.threads, *flags, program=args.program, key=LIGHT)
        with server:
            asyncio.run(measure(server, args))


if __name__ == "__main__":
    main()
