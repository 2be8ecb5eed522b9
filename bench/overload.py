"""The server at ten times the load that it can serve, with 1,000 connections open.

The server has room for 32 running and 32 waiting requests, of 32 tokens in and 32 out. Its peak is
measured with 64 clients that wait for their answers. Then requests arrive at random at ten times
that rate, while one more client asks for health ten times a second. The clients share the server's
cores.
"""

import abc
import argparse
import asyncio
import json
import os
import random
import re
import resource
import time
from collections import deque
from dataclasses import dataclass, field
from statistics import quantiles
from typing import Any

import grpc

from figures import spread, table
from servers import TIMEOUT, Sardine

CONNECTIONS = 1000
SEQUENCES, QUEUE = 32, 32
PROMPT_TOKENS, OUTPUT_TOKENS = 32, 32
SETTLING = 5  # Seconds, before each measurement.


def prompt() -> list[int]:
    return random.choices(range(100, 20_000), k=PROMPT_TOKENS)


class Connection(abc.ABC):
    @abc.abstractmethod
    async def generate(self) -> bool:
        """False if the server has no room."""

    @abc.abstractmethod
    async def check_health(self) -> None: ...

    @abc.abstractmethod
    async def close(self) -> None: ...


class Http(Connection):
    def __init__(self, server: Sardine) -> None:
        self.port = server.http_port
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(self, path: str, body: Any = None) -> tuple[int, str]:
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self.streams
        method, data = ("GET", "") if body is None else ("POST", json.dumps(body))
        fields = f"Host: localhost\r\nContent-Length: {len(data)}"
        head = f"{method} {path} HTTP/1.1\r\n{fields}\r\n\r\n"
        writer.write((head + data).encode())
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(head.split("content-length:")[1].split()[0])
        return int(head.split()[1]), (await reader.readexactly(length)).decode()

    async def generate(self) -> bool:
        body = {"prompt": prompt(), "max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
        status, text = await self.call("/v1/completions", body)
        assert status in (200, 429), text
        return status == 200

    async def check_health(self) -> None:
        assert (await self.call("/health"))[0] == 200

    async def close(self) -> None:
        if self.streams:
            self.streams[1].close()

    async def tokens_done(self) -> float:
        page = (await self.call("/metrics"))[1]
        series = r"^vllm:(?:prompt|generation)_tokens_total\S* (\S+)"
        return sum(map(float, re.findall(series, page, re.MULTILINE)))


class Grpc(Connection):
    def __init__(self, server: Sardine) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.aio.insecure_channel(f"127.0.0.1:{server.port}", options)
        self.pb = server.pb

    def call(self, name: str, message: bytes) -> Any:
        method: Any = self.channel.unary_unary(f"/{name}")
        return method(message, timeout=TIMEOUT)

    async def generate(self) -> bool:
        stopping = {"max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
        asked = self.pb.GenerateRequest(tokens={"ids": prompt()}, stopping=stopping)
        code = await self.call("sardine.v1.Inference/Generate", asked.SerializeToString()).code()
        assert code in (grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED), code
        return bool(code == grpc.StatusCode.OK)

    async def check_health(self) -> None:
        reply = await self.call("grpc.health.v1.Health/Check", b"")
        assert reply == b"\x08\x01"  # SERVING

    async def close(self) -> None:
        await self.channel.close()


@dataclass
class Figures:
    peak: list[float] = field(default_factory=list)  # Requests a second, as is the next.
    overloaded: list[float] = field(default_factory=list)
    refusals: list[float] = field(default_factory=list)  # Seconds, as is the next.
    health: list[float] = field(default_factory=list)


async def rate_of(server: Sardine, seconds: float) -> float:
    """Requests a second, by the server's count of tokens."""
    await asyncio.sleep(SETTLING)
    scraper = Http(server)
    before, start = await scraper.tokens_done(), time.perf_counter()
    await asyncio.sleep(seconds)
    tokens = await scraper.tokens_done() - before
    await scraper.close()
    return tokens / (PROMPT_TOKENS + OUTPUT_TOKENS) / (time.perf_counter() - start)


async def peak(server: Sardine, kind: type[Http | Grpc], seconds: float) -> float:
    """With as many clients as there is room for, each of which waits for its answer."""

    async def client(connection: Connection) -> None:
        while not rate.done():
            await connection.generate()
        await connection.close()

    rate = asyncio.create_task(rate_of(server, seconds))
    await asyncio.gather(*(client(kind(server)) for _ in range(SEQUENCES + QUEUE)))
    return await rate


async def overload(server: Sardine, kind: type[Http | Grpc], seconds: float, out: Figures) -> None:
    prober, *others = everyone = [kind(server) for _ in range(CONNECTIONS + 1)]
    for connection in everyone:
        await connection.check_health()
    idle = deque(others)

    async def send(connection: Http | Grpc) -> None:
        start = time.perf_counter()
        if not await connection.generate():
            out.refusals.append(time.perf_counter() - start)
        idle.append(connection)

    async def probe() -> None:
        while not rate.done():
            start = time.perf_counter()
            await prober.check_health()
            out.health.append(time.perf_counter() - start)
            await asyncio.sleep(0.1)

    async with asyncio.TaskGroup() as tasks:
        rate = tasks.create_task(rate_of(server, seconds))
        tasks.create_task(probe())
        due = time.perf_counter()
        while not rate.done():
            due += random.expovariate(10 * out.peak[-1])
            await asyncio.sleep(due - time.perf_counter())
            tasks.create_task(send(idle.popleft()))
    out.overloaded.append(rate.result())
    for connection in everyone:
        await connection.close()


def milliseconds(seconds: list[float]) -> str:
    cuts = quantiles(seconds, n=100, method="inclusive")
    return f"{cuts[49] * 1000:.1f} / {cuts[98] * 1000:.1f} / {max(seconds) * 1000:.1f}"


async def measure(server: Sardine, rounds: int, seconds: float) -> None:
    rows = []
    kinds: dict[str, type[Http | Grpc]] = {"HTTP": Http, "gRPC": Grpc}
    for name, kind in kinds.items():
        out = Figures()
        for _ in range(rounds):
            out.peak.append(await peak(server, kind, seconds))
            await overload(server, kind, seconds, out)
        kept = [100 * under / best for under, best in zip(out.overloaded, out.peak, strict=True)]
        rows.append(
            [
                name,
                spread(out.peak, 1),
                spread(kept),
                *map(milliseconds, (out.refusals, out.health)),
            ]
        )
    times = "ms: median / p99 / most"
    print(table(["", "Peak, requests/s", "% kept", f"Refusal, {times}", f"Health, {times}"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement")
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    flags = [f"--max-seqs={SEQUENCES}", f"--max-queue={QUEUE}", "--no-speculation"]
    with Sardine(args.model, args.threads, *flags) as server:
        asyncio.run(measure(server, args.rounds, args.seconds))


if __name__ == "__main__":
    main()
