"""Times the first token about a picture in Sardine's server and in transformers, in turn.

Both start from the bytes of a JPEG file that they have not seen, and have the same threads. The
peer runs in process in f32 and in bf16, and each round's ratio is to the faster. A second table has
the gaps between a text stream's tokens, alone and while such a picture is answered.
"""

import argparse
import io
import itertools
import os
import random
import threading
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import transformers
from PIL import Image, ImageFilter

from figures import spread, table
from servers import TIMEOUT, Sardine

QUESTION = "What is in this picture?"
FirstToken = Callable[[bytes], int]


def picture(size: str, seed: int) -> bytes:
    """About as hard to decode as a photograph."""
    width, height = map(int, size.split("x"))
    coarse = (width // 8 + 1, height // 8 + 1)
    noise = random.Random(seed).randbytes(3 * coarse[0] * coarse[1])
    image = Image.frombytes("RGB", coarse, noise).filter(ImageFilter.SMOOTH)
    file = io.BytesIO()
    image.resize((width, height)).save(file, "JPEG", quality=90)
    return file.getvalue()


def in_transformers(name: str, dtype: torch.dtype) -> FirstToken:
    library: Any = transformers
    processor = library.AutoProcessor.from_pretrained(name)
    model = library.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).eval()
    parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    messages = [{"role": "user", "content": parts}]

    def first_token(file: bytes) -> int:
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.open(io.BytesIO(file))], return_tensors="pt")
        with torch.inference_mode():
            return int(model.generate(**inputs, max_new_tokens=1, do_sample=False)[0, -1])

    return first_token


def in_sardine(server: Sardine) -> FirstToken:
    def first_token(file: bytes) -> int:
        message = {"role": "user", "parts": [{"image": file}, {"text": QUESTION}]}
        request = server.pb.GenerateRequest(
            chat={"messages": [message]}, sampling={"temperature": 0}, stopping={"max_tokens": 1}
        )
        return int(server.stub.Generate(request, timeout=TIMEOUT).choices[0].token_ids[0])

    return first_token


def timed(first_token: FirstToken, file: bytes) -> tuple[float, int]:
    start = time.perf_counter()
    token = first_token(file)
    return time.perf_counter() - start, token


def first_tokens(size: str, seeds: range, contenders: list[FirstToken]) -> list[str]:
    """The contenders are Sardine, the peer in f32, and the peer in bf16."""
    rounds = [[timed(each, picture(size, seed)) for each in contenders] for seed in seeds]
    seconds = [[taken for taken, _ in results] for results in rounds]
    ratios = [min(theirs) / ours for ours, *theirs in seconds]
    same = sum(results[0][1] == results[1][1] for results in rounds)
    columns = [spread(column, 2) for column in zip(*seconds, strict=True)]
    return [size, *columns, spread(ratios, 2), f"{same} of {len(rounds)}"]


def gaps(server: Sardine, label: str, beside: Callable[[], object]) -> list[str]:
    request = server.pb.GenerateRequest(
        prompt="Once upon a time",
        sampling={"seed": 1},
        stopping={"max_tokens": 4000, "ignore_eos": True},
    )
    stream = server.stub.GenerateStream(request, timeout=TIMEOUT)
    next(stream)
    times = [time.perf_counter()]
    other = threading.Thread(target=beside)
    other.start()
    for _ in stream:
        times.append(time.perf_counter())
        if not other.is_alive():
            break
    stream.cancel()
    other.join()
    waits = [1000 * (after - before) for before, after in itertools.pairwise(times)]
    return [label, f"{median(waits):.0f}", f"{max(waits):.0f}", f"{times[-1] - times[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", nargs="+", default=["1600x400", "1024x768"])
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    peers = [in_transformers(options.model, dtype) for dtype in (torch.float32, torch.bfloat16)]
    with Sardine(options.model, options.threads) as server:
        ours = in_sardine(server)
        for contender in (ours, *peers):
            contender(picture("1600x400", options.rounds))
        rows = [first_tokens(size, range(options.rounds), [ours, *peers]) for size in options.sizes]
        head = ["Seconds, median (range)", "Sardine", "transformers, f32", "bf16", "Ratio"]
        print(table([*head, "Same token as f32"], rows), end="\n\n")
        file = picture(options.sizes[-1], options.rounds + 1)
        rows = [
            gaps(server, "Alone", lambda: time.sleep(1)),
            gaps(server, f"Beside a picture of {options.sizes[-1]}", lambda: ours(file)),
        ]
        print(table(["A text stream", "Median gap, ms", "Longest", "Over so many seconds"], rows))


if __name__ == "__main__":
    main()
