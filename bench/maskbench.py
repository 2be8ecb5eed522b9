"""Real JSON Schemas, beside the llguidance package.

FILE holds MaskBench's schemas, one {"name", "schema", "tests": [{"valid", "data"}]} a line, and may
be compressed with xz. Both engines compile each schema and follow each instance token by token, on
one thread. A time is that of taking a token and finding the next mask, over the valid instances
that both let through. Random outputs of ours are then checked by the jsonschema package.
"""

import argparse
import json
import lzma
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import llguidance
import numpy as np
from huggingface_hub import hf_hub_download
from jsonschema import Draft202012Validator
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable
from tokenizers import Tokenizer

from figures import table

DRIVER = Path(__file__).parent.parent / "build" / "grammar_driver"
ORDER, UNDECLARED, OTHER = "order of required keys", "undeclared member", "other"


@dataclass
class Replay:
    """One instance: how many of its tokens were allowed, and the nanoseconds of each mask."""

    allowed: int
    times: list[int]


@dataclass
class Score:
    accepted: int = 0
    valid: int = 0
    invalid_passed: int = 0
    blocked: Counter[str] = field(default_factory=Counter)
    times: list[int] = field(default_factory=list)


class Ours:
    def __init__(self, folder: Path, eos: int) -> None:
        self.eos = eos
        self.process = subprocess.Popen(
            [DRIVER, folder, str(eos)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, request: dict[str, Any]) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def replay(self, schema: Any, outputs: list[list[int]]) -> list[Replay] | str:
        answer = self.ask({"schema": schema, "outputs": outputs})
        if "error" in answer:
            return str(answer["error"])
        times = iter(answer["nanoseconds"])
        return [
            Replay(allowed, [next(times) for token in ids[:allowed] if token != self.eos])
            for ids, allowed in zip(outputs, answer["allowed"], strict=True)
        ]


class Peer:
    def __init__(self, folder: Path, eos: int) -> None:
        self.eos = eos
        text = (folder / "tokenizer.json").read_text()
        self.tokenizer = llguidance.LLTokenizer(text, eos_token=eos)
        self.mask = np.zeros((self.tokenizer.vocab_size + 31) // 32, np.uint32)

    def replay(self, schema: Any, outputs: list[list[int]]) -> list[Replay] | str:
        grammar = json.dumps({"grammars": [{"json_schema": schema}]})
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            return str(matcher.get_error())
        pointer, size = self.mask.ctypes.data, self.mask.nbytes
        replays = []
        for ids in outputs:
            # This keeps what the matcher has learned of the schema, as our cache does.
            matcher.reset()
            matcher.unsafe_compute_mask_ptr(pointer, size)
            replay = Replay(0, [])
            for token in ids:
                if matcher.is_error() or not int(self.mask[token // 32]) >> token % 32 & 1:
                    break
                replay.allowed += 1
                if token != self.eos:
                    start = time.perf_counter_ns()
                    matcher.consume_token(token)
                    matcher.unsafe_compute_mask_ptr(pointer, size)
                    replay.times.append(time.perf_counter_ns() - start)
            replays.append(replay)
        return replays


def validator_of(schema: Any) -> Validator:
    draft = validator_for(schema, Draft202012Validator)
    return draft(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def in_place(schemas: list[Any], root: Any) -> list[dict[str, Any]]:
    """With all the schemas that they apply to the same value."""
    found: dict[int, dict[str, Any]] = {}
    while schemas:
        schema = schemas.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        schemas += [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, [])]
        schemas += [schema.get(key) for key in ("if", "then", "else", "not")]
        schemas += schema.get("dependencies", {}).values()
        if (pointer := schema.get("$ref", "")).startswith("#"):
            target = root
            for step in unquote(pointer).split("/")[1:]:
                target = target[int(step)] if isinstance(target, list) else target.get(step, {})
            schemas.append(target)
    return list(found.values())


def pieces(value: Any, schemas: list[Any], root: Any) -> Iterator[tuple[str, str]]:
    """The value as JSON, in pieces, each with the cause to name if it is blocked."""
    parts = in_place(schemas, root)
    if not value or not isinstance(value, dict | list):
        yield json.dumps(value, ensure_ascii=False), OTHER
    elif isinstance(value, list):
        for i, element in enumerate(value):
            yield ", " if i else "[", OTHER
            items = [part.get("prefixItems", part.get("items")) for part in parts]
            inner = [
                s for each in items for s in (each[i : i + 1] if isinstance(each, list) else [each])
            ]
            yield from pieces(element, inner, root)
        yield "]", OTHER
    else:
        for i, (key, member) in enumerate(value.items()):
            inner = [part["properties"][key] for part in parts if key in part.get("properties", {})]
            for part in parts:
                patterns = part.get("patternProperties", {})
                inner += [each for pattern, each in patterns.items() if re.search(pattern, key)]
            inner = inner or [s for part in parts if (s := part.get("additionalProperties"))]
            required = any(key in part.get("required", []) for part in parts)
            name = json.dumps(key, ensure_ascii=False)
            yield (
                f"{', ' if i else '{'}{name}: ",
                ORDER if required else OTHER if inner else UNDECLARED,
            )
            yield from pieces(member, inner, root)
        yield "}", OTHER


def why_blocked(schema: Any, value: Any, start: int, end: int) -> str:
    """The token that was blocked has the characters from `start` to `end` of the value's JSON."""
    at = 0
    for text, cause in pieces(value, [schema], schema):
        if cause != OTHER and at < end and at + len(text) > start:
            return cause
        at += len(text)
    return OTHER


class Bench:
    def __init__(self, model: str, verbose: bool) -> None:
        folder = Path(hf_hub_download(model, "tokenizer.json")).parent
        config = json.loads(Path(hf_hub_download(model, "tokenizer_config.json")).read_text())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.eos: int = self.tokenizer.get_vocab()[config["eos_token"]]
        self.ours = Ours(folder, self.eos)
        self.engines: dict[str, Ours | Peer] = {
            "Sardine": self.ours,
            "llguidance": Peer(folder, self.eos),
        }
        self.scores = {name: Score() for name in self.engines}
        self.walked: Counter[str] = Counter()
        self.verbose = verbose

    def note(self, *words: object) -> None:
        if self.verbose:
            print(*words, file=sys.stderr)

    def follow(self, case: dict[str, Any]) -> None:
        tests = case["tests"]
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
        encoded = [self.tokenizer.encode(text, add_special_tokens=False) for text in texts]
        outputs = [[*each.ids, self.eos] for each in encoded]
        passed: dict[str, dict[int, list[int]]] = {name: {} for name in self.engines}
        for name, engine in self.engines.items():
            score = self.scores[name]
            replays = engine.replay(case["schema"], outputs)
            if isinstance(replays, str):
                self.note(name, "refuses", case["name"], replays[:200])
                continue
            score.accepted += 1
            for i, (test, replay) in enumerate(zip(tests, replays, strict=True)):
                score.valid += test["valid"]
                passes = replay.allowed == len(outputs[i])
                if passes and test["valid"]:
                    passed[name][i] = replay.times
                elif passes:
                    score.invalid_passed += 1
                    self.note(name, "passes", case["name"], "instance", i)
                elif test["valid"]:
                    start, end = [*encoded[i].offsets, (len(texts[i]),) * 2][replay.allowed]
                    cause = why_blocked(case["schema"], test["data"], start, end)
                    score.blocked[cause] += 1
                    self.note(name, "blocks", case["name"], cause, texts[i][:end][-80:])
        for i in set.intersection(*(set(each) for each in passed.values())):
            for name, times in passed.items():
                self.scores[name].times += times[i]

    def walk(self, case: dict[str, Any], count: int) -> None:
        answer = self.ours.ask({"schema": case["schema"], "walks": count, "max_tokens": 600})
        if "error" in answer:
            self.note("no walks of", case["name"], answer["error"][:200])
        for ids in answer.get("walks", []):
            text = self.tokenizer.decode(ids, skip_special_tokens=False)
            try:
                fault = next(validator_of(case["schema"]).iter_errors(json.loads(text)), None)
            except (re.error, Unresolvable):
                self.walked["that jsonschema cannot check"] += 1
                continue
            self.walked["invalid" if fault else "valid"] += 1
            if fault:
                self.note("invalid output of", case["name"], fault.message[-200:])

    def report(self, schemas: int) -> str:
        rows = [
            [
                name,
                f"{score.accepted / schemas:.1%}",
                str(score.invalid_passed),
                str(score.valid),
                *(str(score.blocked[cause]) for cause in (ORDER, UNDECLARED, OTHER)),
                *(f"{each / 1000:.1f}" for each in np.percentile(score.times, [50, 99])),
            ]
            for name, score in self.scores.items()
        ]
        head = ["Engine", "Accepted", "Invalid let through", "Valid", f"Blocked: {ORDER}"]
        head += [UNDECLARED, OTHER, "Mask: median, µs", "99th percentile"]
        masks = len(self.scores["Sardine"].times)
        walked = ", ".join(f"{count} {kind}" for kind, count in self.walked.items())
        return (
            f"{schemas} schemas, {self.tokenizer.get_vocab_size()} tokens, {masks} masks.\n\n"
            f"{table(head, rows)}\n\nOur random outputs: {walked}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B", help="For its tokenizer.")
    parser.add_argument("--walks", type=int, default=4, help="Random outputs of each schema.")
    parser.add_argument("--verbose", action="store_true", help="Name each refusal and fault.")
    options = parser.parse_args()
    with (lzma.open if options.file.suffix == ".xz" else open)(options.file, "rb") as lines:
        cases = [json.loads(line) for line in lines]
    bench = Bench(options.model, options.verbose)
    for case in cases:
        bench.follow(case)
    for case in cases:
        bench.walk(case, options.walks)
    bench.ours.process.communicate()
    print(bench.report(len(cases)))


if __name__ == "__main__":
    main()
