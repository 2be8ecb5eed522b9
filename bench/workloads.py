"""The requests that servers are compared on, and the least time that a machine needs for them."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from peers import model_folder


class Request(TypedDict):
    """A line of a file for `sardine bench`."""

    prompt: list[int]
    max_tokens: int


@dataclass(frozen=True)
class Workload:
    """A closed loop: each client sends the next request when its last one ends."""

    name: str
    clients: int
    requests: int
    lengths: Callable[[random.Random], tuple[int, int]]  # Its own prompt, and its output.
    prefix: int = 0  # Tokens that every prompt starts with.
    repeats: int = 1  # In a round. A short workload needs more.
    counts: str = "output"  # The tokens whose rate is its result.

    def draw(self, seed: str, vocabulary: int) -> list[Request]:
        rng = random.Random(seed)

        def ids(count: int) -> list[int]:
            return [rng.randrange(100, min(30000, vocabulary)) for _ in range(count)]

        prefix = ids(self.prefix)
        lengths = [self.lengths(rng) for _ in range(self.requests)]
        return [Request(prompt=prefix + ids(own), max_tokens=output) for own, output in lengths]

    def shortened(self) -> "Workload":
        """For a large model: a third of the requests, and half of a prompt that stands alone."""
        if self.counts == "prompt":
            return replace(self, lengths=lambda rng: (self.lengths(rng)[0] // 2, 1))
        return replace(self, requests=-(-self.requests // 3))

    def tokens(self, requests: list[Request]) -> int:
        if self.counts == "prompt":
            return sum(len(request["prompt"]) for request in requests)
        return sum(request["max_tokens"] for request in requests)


def _chat_lengths(rng: random.Random) -> tuple[int, int]:
    return min(768, 8 + int(rng.lognormvariate(4.4, 0.9))), rng.randint(16, 128)


WARM_UP = Workload("warm-up", 1, 1, lambda _: (64, 16))
WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("single", 1, 1, lambda _: (32, 128), repeats=3),
        Workload("chat", 16, 48, _chat_lengths),
        Workload("long", 1, 1, lambda _: (4096, 1), counts="prompt"),
        Workload("shared", 16, 32, lambda _: (32, 32), prefix=1024),
    ]
}


@dataclass(frozen=True)
class Limits:
    """Operations a second in f32, int16 and int8, and bytes read a second."""

    fma: float
    int16: float
    int8: float
    read: float


@dataclass(frozen=True)
class Shape:
    """The sizes of a decoder, in weights."""

    vocabulary: int
    layers: int
    attending: int  # Of those layers. The last is one.
    queries: int
    kv: int
    layer: int  # What a token goes through, on average.
    head: int

    @classmethod
    def of_llama(cls, config: dict[str, Any]) -> "Shape":
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        head_dim = config.get("head_dim") or hidden // heads
        layers, vocabulary, queries = (
            config["num_hidden_layers"],
            config["vocab_size"],
            heads * head_dim,
        )
        kv = 2 * hidden * config.get("num_key_value_heads", heads) * head_dim
        layer = kv + hidden * (2 * queries + 3 * config["intermediate_size"])
        return cls(vocabulary, layers, layers, queries, kv, layer, hidden * vocabulary)

    @classmethod
    def of(cls, model: str) -> "Shape":
        path: Path = model_folder(model) / "config.json"
        try:
            return cls.of_llama(json.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, KeyError) as error:
            raise SystemExit(f"{path} is not a Llama-like model's config: {error!r}") from error

    def least_seconds(
        self, workload: Workload, requests: list[Request], bits: float, limits: Limits
    ) -> float:
        """The longer of its arithmetic at the peak, and of reading the weights once a step.

        A shared prefix counts once, and a row with no output needs only the last layer's K and V.
        """
        rows, cells = workload.prefix, workload.prefix * (workload.prefix + 1) // 2
        outputs = output_cells = 0
        for request in requests:
            prompt, output = len(request["prompt"]), request["max_tokens"]
            rows += prompt + output - 1 - workload.prefix
            cells += sum(range(workload.prefix + 1, prompt + output))
            outputs += output
            output_cells += sum(range(prompt, prompt + output))
        products = rows * ((self.layers - 1) * self.layer + self.kv)
        products += outputs * (self.layer - self.kv + self.head)
        attention = 2 * self.queries * ((self.attending - 1) * cells + output_cells)
        peak = limits.int16 if bits > 12 else limits.int8
        arithmetic = 2 * products / peak + 2 * attention / limits.int16
        steps = max(outputs / workload.clients, *(request["max_tokens"] for request in requests))
        reading = steps * (self.layers * self.layer + self.head) * bits / 8 / limits.read
        return max(arithmetic, reading)
