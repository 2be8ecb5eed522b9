"""Times Sardine's server and sentence-transformers in turn, on the same texts and threads.

The input is 1,000 runs of 2 + lognormal(3.4, 0.9) words, cut to the model's limit. One client sends
one request at a time, and the peer runs in process. Given all the texts at once, it sorts them by
length to save padding. The last way is the peer's own model with Sardine's attention, on packs of
32 texts. Each ratio is taken within a round, and each cosine is to the peer's vector for the text.
"""

import argparse
import base64
import http.client
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig

from servers import TIMEOUT, Sardine

TEXTS = 1000
REQUEST = 32
Embed = Callable[[list[str]], Any]


def skewed_texts(seed: int) -> list[str]:
    """Each is a run of words from the language reference that comes with Python."""
    reference = " ".join(text for _, text in sorted(topics.items()))
    words = re.findall(r"(?<= )[A-Za-z]+[.,]?(?= )", reference)
    rng = random.Random(seed)
    lengths = [2 + int(rng.lognormvariate(3.4, 0.9)) for _ in range(TEXTS)]
    return [" ".join(words[rng.randrange(len(words) - n) :][:n]) for n in lengths]


def over_http(server: Sardine) -> Embed:
    def embed(texts: list[str]) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=TIMEOUT)
        body = json.dumps({"input": texts, "truncate": True, "encoding_format": "base64"})
        connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
        rows = json.load(connection.getresponse())["data"]
        data = bytearray().join(base64.b64decode(row["embedding"]) for row in rows)
        return torch.frombuffer(data, dtype=torch.float32).view(len(texts), -1)

    return embed


def over_grpc(server: Sardine) -> Embed:
    def embed(texts: list[str]) -> Any:
        request = server.pb.EmbedRequest(inputs=[{"text": text} for text in texts], truncate=True)
        reply = server.stub.Embed(request, timeout=TIMEOUT)
        return torch.tensor([list(embedding.values) for embedding in reply.embeddings])

    return embed


def on_packs(name: str) -> Embed:
    """Only the transformer sees the pack. Its states are padded again for the pooling."""
    import sardine_attention as sa  # Those that import this file do not build it.

    sa.register_with_transformers()
    model = SentenceTransformer(name, device="cpu", model_kwargs={"attn_implementation": "sardine"})
    modules: list[Any] = list(model.eval())

    def embed(texts: list[str]) -> Any:
        batch = model.tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
        pack = sa.Pack.from_attention_mask(batch["attention_mask"])
        ids, positions = pack.unpad(batch["input_ids"])[None], pack.position_ids[None]
        with torch.inference_mode():
            states = modules[0].auto_model(ids, position_ids=positions).last_hidden_state[0]
            features = {"token_embeddings": pack.pad(states), **batch}
            for module in modules[1:]:
                features = module(features)
        return features["sentence_embedding"]

    return embed


def timed(embed: Embed, texts: list[str], size: int) -> tuple[float, Any]:
    """One request at a time."""
    start = time.perf_counter()
    parts = [embed(texts[first : first + size]) for first in range(0, len(texts), size)]
    return time.perf_counter() - start, torch.cat(parts)


def cell(values: list[float], digits: int) -> str:
    median, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=TEXTS, help="at most so many in each round")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model = SentenceTransformer(options.model, device="cpu")

    def peer(texts: list[str]) -> Any:
        return model.encode(texts, batch_size=REQUEST, convert_to_tensor=True)

    with Sardine(options.model, options.threads) as server:
        ways = {
            "sentence-transformers, requests of 32": (peer, REQUEST),
            "Sardine over HTTP, requests of 32": (over_http(server), REQUEST),
            "sentence-transformers, all at once": (peer, TEXTS),
            "Sardine over gRPC, requests of 32": (over_grpc(server), REQUEST),
        }
        # Others number their positions differently, or have attention of their own.
        if AutoConfig.from_pretrained(options.model).model_type == "bert":
            ways["Sardine's attention in PyTorch, requests of 32"] = (
                on_packs(options.model),
                REQUEST,
            )
        cosines = dict.fromkeys(ways, 1.0)
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for seed in range(options.rounds):
            texts = skewed_texts(seed)[: options.texts]
            tokens = sum(map(len, model.tokenizer(texts, truncation=True)["input_ids"]))
            print(f"round {seed + 1} of {options.rounds}: {tokens} tokens", file=sys.stderr)
            first = None
            for name, (embed, size) in ways.items():
                embed(texts[:REQUEST])
                seconds, vectors = timed(embed, texts, size)
                first = vectors if first is None else first
                least = torch.cosine_similarity(vectors.double(), first.double()).min().item()
                cosines[name] = min(cosines[name], least)
                if not least >= 0.9999:
                    raise SystemExit(f"{name} gives other vectors")
                rates[name].append(tokens / seconds)
        print(f"The server's peak memory is {server.peak_bytes() / 2**20:.0f} MiB.\n")

    peers = [rate for name, rate in rates.items() if not name.startswith("Sardine")]
    print("| Median (range) | Tokens/s | To its requests of 32 | To all at once | Least cosine |")
    print("|---" * 5 + "|")
    for name, rate in sorted(rates.items()):
        ratios = [cell([a / b for a, b in zip(rate, other, strict=True)], 2) for other in peers]
        shown = ratios if name.startswith("Sardine") else ["", ""]
        print(f"| {name} | {cell(rate, 0)} | {' | '.join(shown)} | {cosines[name]:.8f} |")


if __name__ == "__main__":
    main()
