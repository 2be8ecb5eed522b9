"""Times a classifier in Sardine's server and in transformers in turn, on the same threads.

The input is that of the embedding benchmark, in requests of 32 texts of skewed lengths, one at a
time. The peer runs in process, and pads each request to its longest text. Each ratio is taken
within a round.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from beside_sentence_transformers import REQUEST, skewed_texts
from figures import spread
from servers import TIMEOUT, Sardine

MODELS = ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER"]
Classify = Callable[[list[str]], Any]


def in_transformers(name: str) -> Classify:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    architectures = transformers.AutoConfig.from_pretrained(name).architectures
    model = getattr(transformers, architectures[0]).from_pretrained(name).eval()

    def classify(texts: list[str]) -> Any:
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            scores = model(**inputs).logits.softmax(-1)
        return (scores if scores.dim() == 2 else scores[inputs.attention_mask.bool()]).flatten()

    return classify


def in_sardine(server: Sardine) -> Classify:
    jobs = server.stub.GetModelInfo(server.pb.GetModelInfoRequest(), timeout=TIMEOUT).jobs
    method = server.stub.Classify if "classify" in jobs else server.stub.ClassifyTokens

    def classify(texts: list[str]) -> Any:
        inputs = [{"text": text} for text in texts]
        reply = method(server.pb.ClassifyRequest(inputs=inputs, truncate=True), timeout=TIMEOUT)
        return torch.tensor([score for result in reply.results for score in result.scores])

    return classify


def timed(classify: Classify, texts: list[str]) -> tuple[float, Any]:
    classify(texts[:2])
    start = time.perf_counter()
    parts = [classify(texts[first : first + REQUEST]) for first in range(0, len(texts), REQUEST)]
    return len(texts) / (time.perf_counter() - start), torch.cat(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=128, help="in each round")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| Median (range) | Sardine, texts/s | transformers | Ratio | Largest difference |")
    print("|---|---|---|---|---|")
    for name in options.models:
        peer = in_transformers(name)
        ours, theirs, difference = [], [], 0.0
        with Sardine(name, options.threads) as server:
            for seed in range(options.rounds):
                texts = skewed_texts(seed)[: options.texts]
                (rate, got), (peer_rate, want) = (
                    timed(in_sardine(server), texts),
                    timed(peer, texts),
                )
                ours.append(rate)
                theirs.append(peer_rate)
                difference = max(difference, (got - want).abs().max().item())
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        cells = [spread(ours, 1), spread(theirs, 1), spread(ratios, 2), f"{difference:.5f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
