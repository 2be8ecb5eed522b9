"""What rounding the weights and the cache costs in perplexity, beside llama.cpp's formats.

The text is cut into windows of 512 tokens, and the second half of each is scored. Each change in
perplexity, and the KL divergence, is measured against the same program's 16-bit run.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from tokenizers import Tokenizer

import peers
from figures import table
from servers import BUILD

WINDOW = 512
SETTINGS = ["int16/int8", "int8/scaled16", "int8/int8", "int4/scaled16"]


def tutorial() -> str:
    """The paragraphs of prose in the Python tutorial, less their markup."""
    pages = sorted(Path("/usr/share/doc").glob("python3.*/html/_sources/tutorial/*.rst.txt"))
    if not pages:
        raise SystemExit("the Python tutorial is missing: install python3-doc, or give --text")
    paragraphs = []
    for block in "\n\n".join(page.read_text(encoding="utf-8") for page in pages).split("\n\n"):
        if len(block) > 200 and all(re.match(r"[\w(:`'\"]", line) for line in block.splitlines()):
            paragraphs.append(re.sub(r":[\w:]+:(?=`)|[`*]|(?<=:):", "", " ".join(block.split())))
    return "\n\n".join(paragraphs)


def ours(model: str, ids: list[int]) -> list[list[str]]:
    command = [str(BUILD / "perplexity"), str(peers.model_folder(model)), str(WINDOW), *SETTINGS]
    lines = subprocess.check_output(command, input=" ".join(map(str, ids)), text=True)
    results = [json.loads(line) for line in lines.splitlines()]
    rows = []
    for result in results:
        weights, cache = result["setting"].split("/")
        figures = row(result["bytes"], result["perplexity"], results[0]["perplexity"])
        rows.append([f"{weights}, {cache} cache", *figures, f"{result['kl']:.4f}"])
    return rows


def theirs(model: str, text: str, windows: int) -> list[list[str]]:
    rows, results = [], []
    threads = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        for kind in ("f16", "q8_0", "q4_0"):
            gguf = peers.gguf(model, kind)
            flags = ["-m", gguf, "-f", file.name, "-c", WINDOW, "--chunks", windows, "-t", threads]
            log = peers.run(peers.llama_cpp() / "llama-perplexity", *flags, "--no-escape")
            results.append(float(log.split("Final estimate: PPL =")[1].split()[0]))
            figures = row(peers.tensor_bytes(gguf), results[-1], results[0])
            rows.append([f"llama.cpp {kind.upper()}", *figures, ""])
    return rows


def row(size: int, perplexity: float, base: float) -> list[str]:
    return [f"{size / 2**20:.2f}", f"{perplexity:.3f}", f"{perplexity / base - 1:+.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser("./run bench perplexity", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="in place of the Python tutorial")
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens")
    parser.add_argument("--no-peer", action="store_true", help="leave llama.cpp out")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig") if options.text else tutorial()
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    tokenizer = Tokenizer.from_file(str(peers.model_folder(options.model) / "tokenizer.json"))
    ids = tokenizer.encode(text).ids
    if not 1 <= options.windows <= len(ids) // WINDOW:
        parser.error(f"the text fills {len(ids) // WINDOW} windows, not {options.windows}")
    rows = ours(options.model, ids[: options.windows * WINDOW])
    rows += [] if options.no_peer else theirs(options.model, text, options.windows)
    print(table([Path(options.model).name, "MiB", "Perplexity", "Change", "Mean KL"], rows))


if __name__ == "__main__":
    main()
