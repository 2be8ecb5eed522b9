"""What rounding the weights and the cache costs in perplexity, beside llama.cpp's formats.

The text is cut into windows of 512 tokens, and the second half of each is scored. Each change in
perplexity, and the KL divergence, is measured against the same program's 16-bit run. Both programs
also score the same GGUF files, which llama.cpp's own tools make.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import peers
from figures import table
from servers import BUILD

WINDOW = 512
SETTINGS = ["int16/int8", "int8/scaled16", "int8/int8", "int4/scaled16"]
GGUF_TYPES = ["q8_0", "q4_0", "q4_k_m"]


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


def ours(model: str, ids: list[int], files: list[Path]) -> list[dict[str, Any]]:
    """The 16-bit run, each of the settings, and then each file."""
    command = [BUILD / "perplexity", peers.model_folder(model), str(WINDOW), *SETTINGS, *files]
    lines = subprocess.check_output(
        list(map(str, command)), input=" ".join(map(str, ids)), text=True
    )
    return [json.loads(line) for line in lines.splitlines()]


def theirs(gguf: Path, text: str, windows: int) -> float:
    threads = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        flags = ["-m", gguf, "-f", file.name, "-c", WINDOW, "--chunks", windows, "-t", threads]
        log = peers.run(peers.llama_cpp() / "llama-perplexity", *flags, "--no-escape")
    return float(log.split("Final estimate: PPL =")[1].split()[0])


def row(size: int, perplexity: float, base: float) -> list[str]:
    return [f"{size / 2**20:.2f}", f"{perplexity:.3f}", f"{perplexity / base - 1:+.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser("./run bench perplexity", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="in place of the Python tutorial")
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens")
    parser.add_argument("--gguf", nargs="+", type=str.lower, default=GGUF_TYPES, metavar="TYPE")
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
    files = [] if options.no_peer else [peers.gguf(options.model, kind) for kind in options.gguf]
    results = ours(options.model, ids[: options.windows * WINDOW], files)
    rows = []
    for result in results:
        figures = [
            *row(result["bytes"], result["perplexity"], results[0]["perplexity"]),
            f"{result['kl']:.4f}",
        ]
        if (file := Path(result["setting"])) in files:
            peer = theirs(file, text, options.windows)
            rows.append(
                [
                    file.stem.upper(),
                    *figures,
                    f"{peer:.3f} ({result['perplexity'] / peer - 1:+.2%})",
                ]
            )
        else:
            rows.append(["{}, {} cache".format(*result["setting"].split("/")), *figures, ""])
    columns = ["MiB", "Perplexity", "Change", "Mean KL", "llama.cpp (we are)"]
    print(table([Path(options.model).name, *columns], rows))


if __name__ == "__main__":
    main()
