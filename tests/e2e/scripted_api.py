"""The HTTP API over a model that prefers to write what it is told to."""

import json
import re
import subprocess
import tempfile

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

import checkpoints
from paths import BUILD

CHAT = "/v1/chat/completions"
EOS = "</s>"
# What a tokenizer may have as one token.
TAG = re.compile(r"<\|[^<>\s]+>|<[^<>\s]+\|>|</?[A-Za-z_:｜▁]+>|\[/?[A-Z_]+\]|｜DSML｜")


class ScriptedApi:
    """`markers` says what the template's tags are: special tokens, added tokens or plain text."""

    def __init__(self, template, markers="special", eos=(EOS,), words=()):
        tags = (
            sorted(set(TAG.findall(template)) - {*eos, "<item>", "</item>"})
            if markers != "text"
            else []
        )
        inner = checkpoints.byte_tokenizer(256 + len(eos), list(eos))
        special = markers == "special"
        inner.add_tokens([AddedToken(tag, special=special, normalized=False) for tag in tags])
        inner.add_tokens([AddedToken(word, special=False, normalized=False) for word in words])
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=inner, eos_token=eos[0], bos_token=eos[0], chat_template=template
        )
        self.eos = self.tokenizer.convert_tokens_to_ids(list(eos))
        self.folder = tempfile.TemporaryDirectory()
        self.tokenizer.save_pretrained(self.folder.name)
        self.driver = subprocess.Popen(
            [BUILD / "script_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.communicate(timeout=60)
        self.folder.cleanup()
        assert self.driver.returncode == 0

    def call(self, target, body, script=""):
        """The status and the text. A script is a text, or pieces that are tokenized apart."""
        pieces = [script] if isinstance(script, str) else script
        ids = [
            i for piece in pieces for i in self.tokenizer.encode(piece, add_special_tokens=False)
        ]
        line = {"folder": self.folder.name, "eos": self.eos, "script": [*ids, self.eos[0]]}
        print(
            json.dumps(line | {"target": target, "body": body}), file=self.driver.stdin, flush=True
        )
        reply = json.loads(self.driver.stdout.readline())
        return reply["status"], reply["body"]

    def ok(self, target, body, script=""):
        status, text = self.call(target, body, script)
        assert status == 200, text
        return json.loads(text)

    def prompt(self, **body):
        return self.ok("/detokenize", {"tokens": self.ok("/tokenize", body)["tokens"]})["prompt"]

    def chat(self, script, **body):
        """(reasoning, content, [(name, arguments)], finish_reason), which a stream must equal."""
        body = {"messages": [{"role": "user", "content": "When?"}], "temperature": 0} | body
        body.setdefault("max_tokens", 2000)
        (choice,) = self.ok(CHAT, body, script)["choices"]
        whole = parts_of([choice["message"]], choice["finish_reason"])
        events = self.call(CHAT, body | {"stream": True}, script)[1].split("\n\n")[:-2]
        chunks = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
        assert parts_of([c["delta"] for c in chunks], chunks[-1]["finish_reason"]) == whole
        return whole


def parts_of(deltas, finish):
    calls = []
    for piece in (piece["function"] for delta in deltas for piece in delta.get("tool_calls", [])):
        if "name" in piece:
            calls.append([piece["name"], ""])
        calls[-1][1] += piece["arguments"]
    reasoning, content = (
        "".join(delta.get(key) or "" for delta in deltas)
        for key in ("reasoning_content", "content")
    )
    return reasoning, content, [(name, loaded(text)) for name, text in calls], finish


def loaded(text):
    try:
        return json.loads(text)
    except ValueError:
        return text
