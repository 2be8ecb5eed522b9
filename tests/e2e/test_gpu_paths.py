"""A GPU's fast paths and their trial at start-up, in a server whose GPU is an emulated H100."""

import copy
import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import pytest
import torch

import quantized_checkpoints as q
from server import FREE_PORTS, environment, eventually, run
from test_gpu import (
    EMULATED,
    PROMPTS,
    assert_within_twice,
    device_of,
    errors,
    errors_of,
    on_gpu,
    save_case,
)

HOPPER = {"EMULATED_GPU_SM": "90"}
PLAIN_PATHS = ["hopper-products", "hopper-attention"]


def paths_of(server):
    return device_of(server).split("+")[1:]


def refusals_of(server):
    return re.findall(r"warning.*GPU 0 does without ([\w-]+), .* its trial: (.*)", server.log())


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return "Z", 0
    return state, int(parent)


def children_of(process):
    """With those that have ended and were not waited for."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if state_and_parent(pid)[1] == process.pid]


def answer(server, prompt):
    reply = server.generate(prompt, 6, logprobs=20, sampling={"top_p": 0.9, "seed": 1})
    return reply.system_fingerprint, reply.choices[0]


def alone_and_in_a_crowd(server, prompts):
    """Gives the choices."""
    alone = [answer(server, prompt) for prompt in prompts]
    before = server.load().packing
    with ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(answer, [server] * len(prompts), prompts)) == alone
    after = server.load().packing
    assert after.sequences - before.sequences > after.steps - before.steps
    return [choice for _, choice in alone]


@pytest.mark.parametrize(
    ("name", "kv_dtype", "sizes"),
    [
        ("llama", "scaled16", {"intermediate_size": 600}),  # Its last sum has segments.
        ("llama-biases", "f16", {}),
        ("gpt-oss", "bf16", {}),
        ("gemma4-mixture", "scaled16", {"global_head_dim": 136}),
        ("deepseek-v3", "scaled16", {}),
    ],
)
def test_models_keep_their_bound_and_their_bits_over_the_fast_paths(
    name, kv_dtype, sizes, tmp_path
):
    dtype, prompts = save_case(name, tmp_path, **sizes)
    flags = ["--kv-dtype", kv_dtype, "--max-batch-tokens=150", "--no-prefix-cache"]
    with on_gpu(tmp_path, *flags, env=HOPPER) as server:
        assert (paths_of(server), refusals_of(server)) == (PLAIN_PATHS, [])
        choices = alone_and_in_a_crowd(server, prompts)
    assert_within_twice(*errors(tmp_path, dtype, prompts, choices))


def rounded_to_fp8(_module, inputs):
    """As DeepSeek's checkpoints prescribe: each 128 inputs of a row have a scale."""
    groups = []
    for group in inputs[0].float().split(128, -1):
        scale = group.abs().amax(-1, keepdim=True) / 448
        groups.append((group / scale).to(torch.float8_e4m3fn).float() * scale)
    return torch.cat(groups, -1).to(inputs[0].dtype)


@pytest.fixture(scope="module")
def fp8(tmp_path_factory):
    """The folder, its model in f32, and that in bf16 with FP8 inputs."""
    folder, packer = tmp_path_factory.mktemp("fp8"), q.Fp8([128, 128])
    config = packer.config | {"activation_scheme": "dynamic"}
    exact, views = q.write(folder, lambda name: "lm_head" not in name and packer, config)
    rounded = copy.deepcopy(exact).bfloat16()
    for name in views:
        module = rounded.get_submodule(name.removesuffix(".weight"))
        module.register_forward_pre_hook(rounded_to_fp8)
    return folder, exact, rounded


@pytest.mark.parametrize(
    ("architecture", "paths"), [("90", [*PLAIN_PATHS, "fp8-products"]), ("89", ["fp8-products"])]
)
def test_so_does_an_fp8_checkpoint(architecture, paths, fp8):
    folder, exact, rounded = fp8
    flags = ["--max-batch-tokens=150", "--no-prefix-cache"]
    with on_gpu(folder, *flags, env={"EMULATED_GPU_SM": architecture}) as server:
        assert (paths_of(server), refusals_of(server)) == (paths, [])
        choices = alone_and_in_a_crowd(server, PROMPTS)
    assert_within_twice(*errors_of(exact, rounded, PROMPTS, choices))


@pytest.mark.parametrize(
    ("mishap", "lost", "cause"),
    [
        ("wrong:HopperProduct", "hopper-products", "linear .* where the portable kernel gives"),
        (
            "wrong:HopperAttention",
            "hopper-attention",
            "attention .* where the portable kernel gives",
        ),
        ("fault:HopperAttention", "hopper-attention", "the GPU failed"),
        ("wrong:dependent", "dependent-launch", "where one multiprocessor with plain launches"),
        ("hang:HopperProduct", "hopper-products", r"it did not end within 2 s \(gpu-trial-timeout"),
    ],
)
def test_a_path_that_fails_its_trial_gives_way_to_the_portable_one(mishap, lost, cause, tiny_model):
    kept = [path for path in PLAIN_PATHS if path != lost]
    flags = []
    if mishap.startswith("hang"):  # No other trial has to end in so short a time.
        flags, kept = ["--gpu-trial-timeout=2", "--gpu-paths", lost], []
    with on_gpu(tiny_model, *flags, env=HOPPER | {"EMULATED_GPU_MISHAP": mishap}) as server:
        ((refused, why),) = refusals_of(server)
        assert refused == lost and re.search(cause, why)
        assert paths_of(server) == kept
        assert children_of(server.process) == []
        got = answer(server, PROMPTS[2])
    with on_gpu(tiny_model, "--gpu-paths", ",".join(kept) or "none", env=HOPPER) as server:
        assert answer(server, PROMPTS[2]) == got


def test_a_failed_fp8_product_leaves_the_other_paths(fp8):
    with on_gpu(fp8[0], env=HOPPER | {"EMULATED_GPU_MISHAP": "fault:RoundInputs"}) as server:
        assert [path for path, _ in refusals_of(server)] == ["fp8-products"]
        assert paths_of(server) == PLAIN_PATHS
        assert len(answer(server, PROMPTS[1])[1].token_ids) == 6


def test_the_fingerprint_has_the_paths_that_change_bits(tiny_model):
    def served(paths, env=HOPPER):
        with on_gpu(tiny_model, "--gpu-paths", paths, env=env) as server:
            return answer(server, PROMPTS[2])

    portable = served("none")
    assert served("dependent-launch,fp8-products") == portable
    assert served("hopper-attention")[0] != portable[0]


def starting_with_a_hang(model):
    """The server, and its trial's process."""
    command = [EMULATED, "serve", model, *FREE_PORTS, "--device=cuda", "--gpu-trial-timeout=600"]
    env = environment(**HOPPER, EMULATED_GPU_MISHAP="hang:HopperProduct")
    server = subprocess.Popen(
        [*command, "--gpu-paths=hopper-products"], env=env, stderr=subprocess.PIPE, text=True
    )
    return server, eventually(lambda: children_of(server))[0]


def test_a_trial_does_not_outlive_its_server(tiny_model):
    server, trial = starting_with_a_hang(tiny_model)
    with server:
        server.kill()
    eventually(lambda: state_and_parent(trial)[0] == "Z")


def test_a_trial_that_crashes_is_a_failure(tiny_model):
    server, trial = starting_with_a_hang(tiny_model)
    with server:
        try:
            os.kill(trial, signal.SIGKILL)
            log = "".join(takewhile(lambda line: "gRPC on" not in line, server.stderr))
            assert server.poll() is None
        finally:
            server.kill()
    assert re.search("without hopper-products, .*: its process was ended by signal 9", log)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"kv": "f32"}, 'kv cannot be "f32"'),
        ({"attentions": [{"group": 0}]}, "group must be"),
        ({"fp8": [{"block": 130, "scales": "f32"}]}, "has no FP8 arithmetic"),
        ({"gpu": 3}, "there is no GPU 3"),
        ({"hopper-products": True}, "lacks such a path"),
    ],
)
def test_a_trial_that_cannot_be_run_says_why(change, error):
    trial = {"gpu": 0, "operands": "bf16", "kv": "f16"} | change
    done = run("gpu-trial", json.dumps(trial), program=EMULATED)
    assert done.returncode == 1 and error in done.stderr
