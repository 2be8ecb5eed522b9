"""The comparison's own arithmetic and plumbing. The peers take too long to build for a test."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import checkpoints
import llama_cpp_tools
from paths import ROOT, SARDINE
from server import Server, pb

sys.path.append(str(ROOT / "bench"))
import random_gguf
from subjects import Subject
from workloads import WORKLOADS, Limits, Shape, Workload


def compare(*flags):
    command = [sys.executable, ROOT / "bench/compare.py", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def saved_turn(**seconds):
    figures = {name: {"seconds": taken} for name, taken in seconds.items()}
    limits = {"fma": 180e9, "int8": 330e9, "read": 26e9}
    cell = {"model": "m", "bits": 16, "workload": "single", "tokens": 120, "least_seconds": 0.5}
    return json.dumps(cell | {"limits": limits, "figures": figures})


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
    free = 1e30
    assert shape.least_seconds(one, requests, 8, Limits(1, free, free, 1)) == products / 2
    attention = 4 * shape.queries * shape.layers
    assert (
        shape.least_seconds(one, requests, 16, Limits(free, 1, free, free)) == products + attention
    )


def test_the_limit_counts_a_shared_prefix_once():
    shape = Shape.of_llama(checkpoints.random_model().config.to_dict())

    def least(requests, prefix):
        workload = Workload("w", 1, requests, lambda _: (110 - prefix, 3), prefix=prefix)
        return shape.least_seconds(workload, workload.draw("a", 300), 16, Limits(1, 1, 1, 1e30))

    assert least(1, 100) == least(1, 0)
    assert least(4, 0) == 4 * least(1, 0)
    assert least(4, 100) < least(4, 0) / 2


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
    shape = Subject.of_file(tmp_path / "m.gguf").sizes()[0]
    with Server(tmp_path / "m.gguf") as server:
        assert (
            len(set(server.generate([5, 6, 7], 8, sampling={"seed": 1}).choices[0].token_ids)) > 1
        )
        stored = server.stub.GetModelInfo(pb.GetModelInfoRequest()).parameters
    idle = 4 * (6 - 2) * 3 * 256 * random_gguf.HIDDEN
    assert shape.attending == 1
    assert shape.layers * shape.layer + shape.head == pytest.approx(stored - idle, rel=0.001)


def test_ratios_are_to_the_better_peer_and_within_a_turn(tmp_path):
    times = [(1, 2, 1.5), (2, 3, 6), (4, 4, 8)]
    lines = [saved_turn(Sardine=ours, Good=good, Bad=bad) for ours, good, bad in times]
    (tmp_path / "turns").write_text("\ufeff" + "\r\n\r\n".join(lines))
    row = "| 60 (30 to 120) | 40 (30 to 60) | 20 (15 to 80) | 1.50 (1.00 to 2.00) | 25% |"
    assert row in compare("--load", tmp_path / "turns").stdout


@pytest.mark.parametrize("line", ["{", "[1]", '{"model": "m"}'])
def test_a_bad_line_is_named(line, tmp_path):
    (tmp_path / "turns").write_text(f"{saved_turn(Sardine=1)}\n{line}\n")
    done = compare("--load", tmp_path / "turns")
    assert done.returncode == 1
    assert f"{tmp_path / 'turns'}:2 is not a saved turn" in done.stderr
