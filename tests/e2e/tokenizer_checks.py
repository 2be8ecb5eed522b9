"""Calling our tokenizer through tokenizer_driver, and comparing it with a reference."""

import json
import random
import subprocess

from tokenizers import Tokenizer

from paths import BUILD
from tokenizer_families import BYTES
from tokenizer_texts import WRITTEN, noise


def run_driver(folder, requests=()):
    lines = "".join(json.dumps(request) + "\n" for request in [{"load": str(folder)}, *requests])
    done = subprocess.run(
        [BUILD / "tokenizer_driver"], input=lines.encode(), capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line.decode()) for line in done.stdout.splitlines()]


def ask(folder, requests):
    """What loading the folder gives, and the answer to each request."""
    loaded, *answers = run_driver(folder, requests)
    assert "error" not in loaded, loaded
    return loaded, answers


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def reference_in(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def check_texts(folder, texts):
    """Encodes each text, and decodes its ids whole and streamed."""
    reference = reference_in(folder)
    requests, expected = [], []
    for i, text in enumerate(texts):
        special, skip = i % 2 == 0, i % 3 == 0
        ids = reference.encode(text, add_special_tokens=special).ids
        decoded = reference.decode(ids, skip_special_tokens=skip)
        requests += [{"encode": text, "special": special}, {"decode": ids, "skip": skip}]
        expected += [{"ids": ids}, {"text": decoded, "streamed": decoded}]
    loaded, answers = ask(folder, requests)
    assert loaded["size"] == max(reference.get_vocab().values()) + 1
    for request, answer, wanted in zip(requests, answers, expected, strict=True):
        assert answer == wanted, (request, answer, wanted)


def check_random_ids(folder):
    """Ids in any order, some unknown, make broken UTF-8 of every kind."""
    reference = reference_in(folder)
    rng = random.Random(1)
    limits = [300, reference.get_vocab_size() + 20]
    requests = [
        {"decode": [rng.randrange(rng.choice(limits)) for _ in range(i % 12)], "skip": i % 5 < 2}
        for i in range(600)
    ]
    has_fallback = reference.token_to_id(BYTES[0]) is not None
    for request, answer in zip(requests, ask(folder, requests)[1], strict=True):
        text = reference.decode(request["decode"], skip_special_tokens=request["skip"])
        assert answer["text"] == text, request
        # A stream cannot take back the valid start of a run of fallback bytes that goes wrong.
        if not (has_fallback and "\ufffd" in text):
            assert answer["streamed"] == text, request


def check_everything(folder, count):
    added = [token.content for token in reference_in(folder).get_added_tokens_decoder().values()]
    extra = added + [content.lower() for content in added]
    check_texts(folder, [*WRITTEN, " ".join(WRITTEN), *noise(1, count), *noise(2, count, extra)])
    check_random_ids(folder)
