"""Clients for the benchmarks of load, light enough to share the server's cores.

All run on one asyncio loop. A request is a coroutine, and cancelling it makes its client leave.
"""

import abc
import asyncio
import enum
import itertools
import json
import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from servers import TIMEOUT, Sardine

CHANNELS = 8


class Ending(enum.Enum):
    ANSWERED = enum.auto()
    REFUSED = enum.auto()
    EXPIRED = enum.auto()


@dataclass
class Request:
    prompts: list[list[int]]  # Only HTTP takes several.
    max_tokens: int
    seed: int
    key: str = ""
    model: str = ""
    n: int = 1
    schema: dict[str, Any] | None = None  # Only for gRPC.
    stream: bool = False
    patience: float = TIMEOUT  # Seconds, until the whole answer.

    @classmethod
    def random(
        cls, rng: random.Random, prompt_tokens: int, max_tokens: int, prompts: int = 1, **more: Any
    ) -> "Request":
        """Its prompts are not in the prefix cache."""
        ids = [rng.choices(range(100, 20_000), k=prompt_tokens) for _ in range(prompts)]
        return cls(ids, max_tokens, rng.getrandbits(31), **more)


@dataclass
class Call:
    """A request, and what has become of it. Times are `time.perf_counter`'s."""

    request: Request
    sent: float = field(default_factory=time.perf_counter)
    # For a gRPC stream, when each message came and how many new tokens it had.
    deltas: list[tuple[float, int]] = field(default_factory=list)
    ended: float = 0
    ending: Ending | None = None

    @property
    def seconds(self) -> float:
        return self.ended - self.sent


class Caller(abc.ABC):
    def __init__(self, server: Sardine) -> None:
        self.server = server
        self.calls: list[Call] = []

    async def send(self, request: Request) -> Call:
        """An error that is no refusal and no timeout is raised."""
        call = Call(request)
        self.calls.append(call)
        call.ending = await self.follow(call)
        call.ended = time.perf_counter()
        return call

    @abc.abstractmethod
    async def follow(self, call: Call) -> Ending: ...

    @abc.abstractmethod
    async def aclose(self) -> None: ...


class Http(Caller):
    """Each request has a connection, which it closes to give up."""

    async def follow(self, call: Call) -> Ending:
        try:
            async with asyncio.timeout(call.request.patience):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.server.http_port)
                try:
                    writer.write(self.encode(call.request))
                    reply = await reader.read()
                finally:
                    writer.close()
        except TimeoutError:
            return Ending.EXPIRED
        if b'"queue_full"' in reply:
            return Ending.REFUSED
        if not reply.startswith(b"HTTP/1.1 200") or b'{"error":' in reply:
            raise RuntimeError(f"a request failed: {reply[-500:]!r}")
        return Ending.ANSWERED

    @staticmethod
    def encode(request: Request) -> bytes:
        fields = {
            "prompt": request.prompts,
            "max_tokens": request.max_tokens,
            "ignore_eos": True,
            "seed": request.seed,
            "n": request.n,
            "stream": request.stream,
        }
        body = json.dumps(fields | ({"model": request.model} if request.model else {}))
        head = ["POST /v1/completions HTTP/1.1", "Host: localhost", "Connection: close"]
        head += [f"Authorization: Bearer {request.key}"] if request.key else []
        return "\r\n".join([*head, f"Content-Length: {len(body)}", "", body]).encode()

    async def aclose(self) -> None:
        """No connection outlives its request."""


class Grpc(Caller):
    """Each request has a deadline."""

    def __init__(self, server: Sardine) -> None:
        super().__init__(server)
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        address = f"127.0.0.1:{server.port}"
        self.channels = [grpc.aio.insecure_channel(address, options) for _ in range(CHANNELS)]
        self.stubs = itertools.cycle([server.stub_class(channel) for channel in self.channels])

    async def follow(self, call: Call) -> Ending:
        try:
            async for delta in self.replies(call.request):
                tokens = sum(len(choice.token_ids) for choice in delta.choices)
                if tokens > 0:
                    call.deltas.append((time.perf_counter(), tokens))
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                return Ending.REFUSED
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                return Ending.EXPIRED
            raise
        return Ending.ANSWERED

    async def replies(self, request: Request) -> AsyncIterator[Any]:
        (prompt,) = request.prompts
        message = self.server.pb.GenerateRequest(
            tokens={"ids": prompt},
            sampling={"seed": request.seed},
            stopping={"max_tokens": request.max_tokens, "ignore_eos": request.schema is None},
            n=request.n,
            model=request.model,
            constraint=request.schema and {"json_schema": json.dumps(request.schema)},
        )
        stub = next(self.stubs)
        method = stub.GenerateStream if request.stream else stub.Generate
        metadata = [("authorization", f"Bearer {request.key}")] if request.key else []
        rpc = method(message, timeout=request.patience, metadata=metadata)
        try:
            if request.stream:
                async for delta in rpc:
                    yield delta
            else:
                yield await rpc
        finally:
            rpc.cancel()

    async def load(self, model: str = "") -> Any:
        asked = self.server.pb.GetLoadRequest(model=model)
        return await next(self.stubs).GetLoad(asked, timeout=TIMEOUT, metadata=self.server.metadata)

    async def aclose(self) -> None:
        for channel in self.channels:
            await channel.close()
