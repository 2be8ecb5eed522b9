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
    # The tokens whose rate is its result: "output", "prompt", or "decode" for those after the
    # first. Then the prefix is the same in each turn, and is sent beforehand.
    counts: str = "output"

    def draw(self, seed: str, vocabulary: int) -> list[Request]:
        def ids(rng: random.Random, count: int) -> list[int]:
            return [rng.randrange(100, min(30000, vocabulary)) for _ in range(count)]

        rng = random.Random(seed)
        prefix = ids(random.Random(self.name) if self.counts == "decode" else rng, self.prefix)
        lengths = [self.lengths(rng) for _ in range(self.requests)]
        return [Request(prompt=prefix + ids(rng, own), max_tokens=made) for own, made in lengths]

    def warm_up(self, vocabulary: int) -> list[Request]:
        prefix = self.prefix if self.counts == "decode" else 0
        one = replace(self, requests=1, prefix=prefix, lengths=lambda _: (64, 8))
        return one.draw(f"before {self.name}", vocabulary)

    def shortened(self) -> "Workload":
        """For a large model: a third of the requests, and half of a prompt that stands alone."""
        if self.counts == "prompt":
            return replace(self, lengths=lambda rng: (self.lengths(rng)[0] // 2, 1))
        return replace(self, requests=-(-self.requests // 3), repeats=-(-self.repeats // 3))

    def tokens(self, requests: list[Request]) -> int:
        if self.counts == "prompt":
            return sum(len(request["prompt"]) for request in requests)
        untimed = len(requests) if self.counts == "decode" else 0
        return sum(request["max_tokens"] for request in requests) - untimed


def _chat_lengths(rng: random.Random) -> tuple[int, int]:
    return min(768, 8 + int(rng.lognormvariate(4.4, 0.9))), rng.randint(16, 128)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("single", 1, 1, lambda _: (32, 128), repeats=3),
        Workload("chat", 16, 48, _chat_lengths),
        Workload("long", 1, 1, lambda _: (4096, 1), counts="prompt"),
        Workload("shared", 16, 32, lambda _: (32, 32), prefix=1024),
        Workload("deep", 1, 1, lambda _: (32, 33), prefix=32_000, counts="decode"),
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
class Work:
    """The least that a list of requests takes: operations of each width, and bytes read."""

    int16: float
    int8: float
    read: float

    def arithmetic_seconds(self, limits: Limits) -> float:
        return self.int16 / limits.int16 + self.int8 / limits.int8

    def reading_seconds(self, limits: Limits) -> float:
        return self.read / limits.read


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
    cached: int  # Numbers that a token adds to the KV cache of one layer.
    layer_bits: float = 16  # That a weight takes, with its share of the scales.
    head_bits: float = 16

    @property
    def weights(self) -> int:
        return self.layers * self.layer + self.head

    @property
    def cache_bytes(self) -> int:
        """Of a token, at 16 bits."""
        return 2 * self.attending * self.cached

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
        return cls(
            vocabulary, layers, layers, queries, kv, layer, hidden * vocabulary, kv // hidden
        )

    @classmethod
    def of(cls, model: str) -> "Shape":
        path: Path = model_folder(model) / "config.json"
        try:
            return cls.of_llama(json.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, KeyError) as error:
            raise SystemExit(f"{path} is not a Llama-like model's config: {error!r}") from error

    def work(self, workload: Workload, requests: list[Request]) -> Work:
        """Each step reads the weights, and the cache of each sequence that it decodes.

        A shared prefix is computed once, and read once a step. A row with no output needs only the
        last layer's K and V.
        """
        prefix, decode = workload.prefix, workload.counts == "decode"
        rows, cells = (0, 0) if decode else (prefix, prefix * (prefix + 1) // 2)
        outputs = output_cells = keys_read = steps = 0
        for request in requests:
            prompt = len(request["prompt"])
            end = prompt + request["max_tokens"]
            # Each of its rows is named by the number of keys that it sees.
            computed = range((prompt if decode else prefix) + 1, end)
            sampled = range(prompt + 1 if decode else prompt, end)
            rows, cells = rows + len(computed), cells + sum(computed)
            outputs, output_cells = outputs + len(sampled), output_cells + sum(sampled)
            keys_read += sum(range(prompt + 1 - prefix, end - prefix))
            steps = max(steps, len(sampled))
        steps = max(steps, -(-outputs // workload.clients))
        keys_read += prefix * (steps if decode else steps - 1)
        products = rows * ((self.layers - 1) * self.layer + self.kv)
        products += outputs * (self.layer - self.kv + self.head)
        attention = 2 * self.queries * ((self.attending - 1) * cells + output_cells)
        weight_bits = self.layers * self.layer * self.layer_bits + self.head * self.head_bits
        wide = self.layer_bits > 12
        return Work(
            int16=2 * (attention + (products if wide else 0)),
            int8=0 if wide else 2 * products,
            read=steps * weight_bits / 8 + keys_read * self.cache_bytes,
        )
