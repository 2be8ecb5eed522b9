"""The comparison's own arithmetic and plumbing. The peers take too long to build for a test."""

import contextlib
import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import checkpoints
import llama_cpp_tools
from paths import ROOT, SARDINE
from server import Server, pb

sys.path.append(str(ROOT / "bench"))
import compare as comparison
import contenders
import random_gguf
from subjects import Subject
from workloads import WORKLOADS, Shape, Workload


def compare(*flags):
    command = [sys.executable, ROOT / "bench/compare.py", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def saved_turn(**seconds):
    figures = {name: {"seconds": taken} for name, taken in seconds.items()}
    limits = {"fma": 180e9, "int16": 200e9, "int8": 400e9, "read": 26e9}
    work = {"int16": 20e9, "int8": 40e9, "read": 13e9}
    cell = {"model": "m", "bits": 16, "workload": "single", "tokens": 120, "work": work}
    return json.dumps(cell | {"limits": limits, "figures": figures, "settings": {}, "machine": ""})


def test_a_workload_is_the_same_for_a_seed_and_new_for_another():
    shared = WORKLOADS["shared"]
    requests = shared.draw("a", 300)
    assert requests == shared.draw("a", 300)
    assert len({tuple(request["prompt"][:1024]) for request in requests}) == 1
    assert len({tuple(request["prompt"][1024:]) for request in requests}) == 32
    assert requests[0]["prompt"][:16] != shared.draw("b", 300)[0]["prompt"][:16]
    assert max(max(request["prompt"]) for request in requests) < 300


def test_the_limit_counts_the_products_that_pytorch_counts():
    model = checkpoints.random_model()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.tensor([[5]]))
    products = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    one = Workload("one", 1, 1, lambda _: (1, 1))
    shape, requests = Shape.of_llama(model.config.to_dict()), one.draw("a", 300)
    attention = 4 * shape.queries * shape.layers
    wide, narrow = shape.work(one, requests), replace(shape, layer_bits=8).work(one, requests)
    assert (wide.int16, wide.int8, wide.read) == (products + attention, 0, products)
    assert (narrow.int16, narrow.int8) == (attention, products)


def test_the_limit_of_a_deep_decode_reads_the_cache_that_transformers_holds():
    model = checkpoints.random_model()
    shape = Shape.of_llama(model.config.to_dict())
    deep = replace(WORKLOADS["deep"], prefix=50, lengths=lambda _: (3, 5))
    requests = deep.draw("a", 300)
    prompt = requests[0]["prompt"]
    numbers = 0
    with torch.no_grad():
        for step in range(1, deep.tokens(requests) + 1):
            cache = model(torch.tensor([prompt + [5] * step])).past_key_values
            numbers += sum(layer.keys.numel() + layer.values.numel() for layer in cache.layers)
        with FlopCounterMode(display=False) as counter:
            model(torch.tensor([[5]]))
    products = 4 * counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert shape.work(deep, requests).read == products + 2 * numbers
    assert replace(shape, layer_bits=8).work(deep, requests).int8 == products


def test_the_limit_counts_a_shared_prefix_once():
    shape = Shape.of_llama(checkpoints.random_model().config.to_dict())

    def work(requests, prefix):
        workload = Workload("w", 4, requests, lambda _: (110 - prefix, 3), prefix=prefix)
        return shape.work(workload, workload.draw("a", 300))

    assert work(1, 100) == work(1, 0)
    assert work(4, 0).int16 == 4 * work(1, 0).int16
    assert work(4, 100).int16 < work(4, 0).int16 / 2
    assert work(4, 0).read - work(4, 100).read == 2 * 3 * 100 * shape.cache_bytes


def test_a_deep_prefix_is_cached_beforehand_past_the_limit_of_the_config(tmp_path):
    folder = checkpoints.save(checkpoints.random_model(max_position_embeddings=256), tmp_path / "m")
    flags = ["--models", folder, "--peers", "--workloads", "deep", "--bits", 4, "--rounds", 2]
    done = compare(*flags, "--depth", 1024, "--save", tmp_path / "turns")
    assert "| deep at 1024, 4 bits |" in done.stdout, done.stderr
    turns = [json.loads(line) for line in (tmp_path / "turns").read_text().splitlines()]
    assert [turn["figures"]["Sardine"]["cached_tokens"] for turn in turns] == [1024, 1024]
    assert [turn["tokens"] for turn in turns] == [32, 32]
    assert json.loads((folder / "config.json").read_text())["max_position_embeddings"] == 256


@pytest.mark.parametrize(
    ("layers", "flags", "names", "chats"),
    [
        (2, [], "single chat long shared deep", 48),
        (2, ["--quick"], "single chat long shared", 16),
        (10**6, [], "single chat long shared", 16),
        (10**6, ["--no-short", "--depth=9"], "single chat long shared deep at 9", 48),
    ],
)
def test_workloads_follow_the_size_of_the_model(layers, flags, names, chats, model_copy):
    checkpoints.edit_json(model_copy / "config.json", num_hidden_layers=layers)
    options = comparison.make_parser().parse_args(flags)
    workloads = list(comparison.workloads_for(options, Subject(str(model_copy), 16)))
    assert " ".join(workload.name for workload in workloads) == names
    assert workloads[1].requests == chats


def test_quick_builds_llama_cpp_only_where_that_is_quick(monkeypatch):
    monkeypatch.setattr(comparison.peers, "llama_cpp_is_built", lambda: False)
    assert comparison.default_peers(quick=True, threads=2) == ["openvino"]
    assert "llama.cpp" in comparison.default_peers(quick=True, threads=16)
    assert "llama.cpp" in comparison.default_peers(quick=False, threads=2)


def test_tuning_keeps_each_change_that_gains():
    class Scripted(contenders.Contender):
        name = "scripted"

        def __init__(self):
            pass

        def settings(self, cell):
            return contenders.Settings({"a": 1, "b": 1, "c": 1})

        def alternatives(self, cell):
            return [{"a": 2}, {"b": 2}, {"c": 2}, {"a": 3}]

        @contextlib.contextmanager
        def start(self, cell, settings):
            seconds = {1: 4, 2: 2, 3: 3}[settings["a"]] * settings["b"] / settings["c"]
            yield lambda _, asked: {"seconds": seconds, "output_tokens": asked[0]["max_tokens"]}

    shape = Shape.of_llama(checkpoints.random_model().config.to_dict())
    cell = contenders.Cell(WORKLOADS["single"], shape, [WORKLOADS["single"].draw("a", 300)])
    assert contenders.tune(Scripted(), cell) == {"a": 2, "b": 1, "c": 2}


def test_the_report_says_whether_the_peers_have_bf16():
    zen = "model name\t: Zen\nflags\t\t: avx2 fma\n"
    assert comparison.describe_machine(zen, 2).startswith("2 cores of Zen. The peers have neither")
    assert "(avx512_bf16)" in comparison.describe_machine(zen.replace("fma", "avx512_bf16"), 2)
    assert "(bf16)" in comparison.describe_machine("Features\t: asimd bf16 i8mm\n", 2)


def test_it_runs_saves_and_reports_again(tiny_model, tmp_path):
    saved, plot = tmp_path / "turns.jsonl", tmp_path / "plot.svg"
    flags = ["--models", tiny_model, "--peers", "--workloads", "chat", "--rounds", 1]
    first = compare(*flags, "--save", saved, "--baseline", SARDINE)
    assert first.returncode == 0, first.stderr
    assert "| chat, 16 bits |" in first.stdout and "| chat, 8 bits |" in first.stdout
    assert "| In chat | Model | Sardine | Baseline | Ratio |" in first.stdout
    assert compare("--load", saved, "--plot", plot).stdout == first.stdout
    assert "8 bits" in "".join(ElementTree.parse(plot).getroot().itertext())
    assert "exists already" in compare(*flags, "--save", saved).stderr


def test_it_takes_a_gguf_file(converted, tmp_path):
    file = llama_cpp_tools.quantize(converted / "llama-wide.gguf", tmp_path / "m.gguf", "Q4_K_M")
    done = compare("--models", file, "--peers", "--workloads", "single", "--rounds", 1)
    assert "| single, GGUF |" in done.stdout, done.stderr
    (tmp_path / "cut.gguf").write_bytes(file.read_bytes()[:20])
    assert "cut.gguf is not a Llama-like model" in compare("--models", tmp_path / "cut.gguf").stderr


def test_random_weights_are_served_and_their_active_ones_counted(tmp_path):
    model = random_gguf.Qwen35(layers=4, vocabulary=512, intermediate=256, experts=6, chosen=2)
    random_gguf.write(model, tmp_path / "m.gguf")
    shape = Subject.of_file(tmp_path / "m.gguf").shape()
    with Server(tmp_path / "m.gguf") as server:
        assert (
            len(set(server.generate([5, 6, 7], 8, sampling={"seed": 1}).choices[0].token_ids)) > 1
        )
        stored = server.stub.GetModelInfo(pb.GetModelInfoRequest()).parameters
    idle = 4 * (6 - 2) * 3 * 256 * random_gguf.HIDDEN
    assert shape.attending == 1
    assert shape.weights == pytest.approx(stored - idle, rel=0.001)


def test_ratios_are_to_the_better_peer_and_within_a_turn(tmp_path):
    times = [(1, 2, 1.5), (2, 3, 6), (4, 4, 8)]
    lines = [saved_turn(Sardine=ours, Good=good, Bad=bad) for ours, good, bad in times]
    (tmp_path / "turns").write_text("\ufeff" + "\r\n\r\n".join(lines))
    row = (
        "| 60 (30 to 120) | 40 (30 to 60) | 20 (15 to 80) | 1.50 (1.00 to 2.00) | 25% | 10% | 25% |"
    )
    assert row in compare("--load", tmp_path / "turns").stdout


@pytest.mark.parametrize("line", ["{", "[1]", '{"model": "m"}'])
def test_a_bad_line_is_named(line, tmp_path):
    (tmp_path / "turns").write_text(f"{saved_turn(Sardine=1)}\n{line}\n")
    done = compare("--load", tmp_path / "turns")
    assert done.returncode == 1
    assert f"{tmp_path / 'turns'}:2 is not a saved turn" in done.stderr
