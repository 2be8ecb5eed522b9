"""Calling the grammar library through grammar_driver."""

import json
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from paths import BUILD

EOS = 2


def smollm_tokenizer():
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).parent


class Driver:
    """A form is {"schema": ...} or {"regex": ...}."""

    def __init__(self, folder):
        self.reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.process = subprocess.Popen(
            [BUILD / "grammar_driver", folder, str(EOS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def ask(self, request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def _answer(self, request):
        answer = self.ask(request)
        assert "error" not in answer, (answer, request)
        return answer

    def passes(self, form, texts):
        """Those of the texts that are let through. How one is tokenized must not matter."""
        verdicts = dict(zip(texts, self._answer(form | {"texts": texts})["verdicts"], strict=True))
        assert [text for text in texts if verdicts[text] == "sometimes"] == [], form
        return [text for text in texts if verdicts[text] == "always"]

    def replays(self, form, texts):
        """As `passes`, but quicker, since each text is tokenized only in the usual way."""
        encoded = self.reference.encode_batch_fast(texts, add_special_tokens=False)
        outputs = [[*each.ids, EOS] for each in encoded]
        allowed = self._answer(form | {"outputs": outputs})["allowed"]
        return [text for text, ids, n in zip(texts, outputs, allowed, strict=True) if n == len(ids)]

    def outputs(self, form, count, seed=0, max_tokens=400):
        """The random outputs that come to an end, as the `tokenizers` package decodes them."""
        walks = self._answer(form | {"walks": count, "seed": seed, "max_tokens": max_tokens})
        assert 2 * len(walks["walks"]) >= count, form
        return [self.reference.decode(ids, skip_special_tokens=False) for ids in walks["walks"]]
