"""How far each arithmetic's logprobs are from those of transformers in f32.

Each token of 1,000 is scored after those before it. The prose is from the language reference that
comes with Python, and the code is its difflib. An error is given as its mean and its largest.
"""

import argparse
import difflib
import inspect
import os
import re
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from figures import table
from servers import TIMEOUT, Sardine

TOKENS = 1000
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B")]
MODELS += ["openai-community/gpt2"]
DEFAULT, F16_CACHE = "Default", "f32 with an f16 cache"
ARITHMETICS = {DEFAULT: [], F16_CACHE: ["--dtype=f32", "--kv-dtype=f16"]}


def texts() -> dict[str, str]:
    paragraphs = (" ".join(p.split()) for p in topics["execmodel"].split("\n\n"))
    code = inspect.getsource(difflib.SequenceMatcher)
    return {
        "prose": "\n\n".join(p for p in paragraphs if len(p) > 150),
        "code": re.sub(r'(?s) *""".*?"""\n| *#[^\n]*\n', "", code),
    }


def errors(model: str, threads: int) -> dict[str, dict[str, torch.Tensor]]:
    """By text and by arithmetic, for each token."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = {name: tokenizer(text[:10_000]).input_ids[:TOKENS] for name, text in texts().items()}
    assert all(len(tokens) == TOKENS for tokens in ids.values())
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    wanted = {}
    for name, tokens in ids.items():
        with torch.no_grad():
            logprobs = reference(torch.tensor([tokens])).logits[0].log_softmax(-1)
        wanted[name] = logprobs[range(TOKENS - 1), tokens[1:]]
    del reference

    found: dict[str, dict[str, torch.Tensor]] = {name: {} for name in ids}
    for arithmetic, flags in ARITHMETICS.items():
        with Sardine(model, threads, "--device=cpu", "--kv-cache-tokens=1024", *flags) as server:
            for name, tokens in ids.items():
                request = server.pb.ScoreRequest(inputs=[{"tokens": {"ids": tokens}}])
                scored = server.stub.Score(request, timeout=TIMEOUT).scores[0].logprobs
                got = torch.tensor([token.logprob for token in scored])
                found[name][arithmetic] = (got - wanted[name]).abs()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="folders or hub ids")
    threads = len(os.sched_getaffinity(0))
    rows = []
    for model in parser.parse_args().models:
        for text, found in errors(model, threads).items():
            sizes = {
                name: (float(error.mean()), float(error.max())) for name, error in found.items()
            }
            cells = [f"{mean:.5f}, {largest:.4f}" for mean, largest in sizes.values()]
            ratios = (a / b for a, b in zip(sizes[DEFAULT], sizes[F16_CACHE], strict=True))
            rows.append([model.split("/")[-1], text, *cells, ", ".join(f"{r:.2f}" for r in ratios)])
    print(table(["Model", "Text", *ARITHMETICS, "Ratio"], rows))


if __name__ == "__main__":
    main()
