"""`--device cuda`, in a server whose GPU is the emulator."""

import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import checkpoints
from checkpoints import VOCABULARY, random_model, save
from paths import BUILD, ROOT, SARDINE
from server import FREE_PORTS, Server, eventually, pb, run
from test_families import CASES

EMULATED = BUILD / "sardine_emulated"
PROMPTS = [random.Random(n).choices(range(VOCABULARY), k=n) for n in (1, 12, 70, 201)]


def on_gpu(*args, **options):
    return Server(*args, "--device", "cuda", program=EMULATED, **options)


def device_of(server):
    return server.stub.GetModelInfo(pb.GetModelInfoRequest()).backend


def errors(folder, dtype, prompts, choices):
    """Ours and those of transformers in `dtype`, against it in f32, on the listed logprobs."""
    exact = checkpoints.load_reference(folder)
    rounded = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()
    ours, theirs = [], []
    for prompt, choice in zip(prompts, choices, strict=True):
        tokens = torch.tensor([prompt + list(choice.token_ids[:-1])])
        with torch.no_grad():
            want, peer = (
                model(tokens, logits_to_keep=len(choice.token_ids))
                .logits[0]
                .float()
                .log_softmax(-1)
                for model in (exact, rounded)
            )
        for row, drawn in enumerate(choice.logprobs):
            for entry in drawn.top:
                ours.append(entry.logprob - want[row, entry.token_id])
                theirs.append(peer[row, entry.token_id] - want[row, entry.token_id])
    return torch.stack(ours).abs(), torch.stack(theirs).abs()


def assert_within_twice(ours, theirs):
    print(f"largest error {ours.max():.2g}, transformers' {theirs.max():.2g}")
    print(f"mean error {ours.mean():.2g}, transformers' {theirs.mean():.2g}")
    assert ours.max() <= 2 * theirs.max()
    assert ours.mean() <= 2 * theirs.mean()


@pytest.mark.parametrize(
    ("name", "kv_dtype"),
    [("llama", "bf16"), ("llama-biases", "f16"), ("qwen2", "bf16"), ("qwen3-mixed", "f16")],
)
def test_each_family_is_within_twice_the_error_of_transformers(name, kv_dtype, tmp_path):
    family, settings, stored = CASES[name]
    save(random_model(family, **settings).to(stored), tmp_path)
    with on_gpu(tmp_path, "--kv-dtype", kv_dtype, "--max-batch-tokens", 150) as server:
        assert device_of(server).startswith("cuda/emulator")
        choices = [server.generate(prompt, 8, logprobs=20).choices[0] for prompt in PROMPTS]
    dtype = torch.float16 if stored == torch.float16 else torch.bfloat16
    assert_within_twice(*errors(tmp_path, dtype, PROMPTS, choices))


def test_a_real_model_is_within_twice_the_error_of_transformers(smollm):
    prompt = AutoTokenizer.from_pretrained(smollm).encode("The largest city in France is")
    with on_gpu(smollm) as server:
        choice = server.generate(prompt, 3, logprobs=20).choices[0]
    assert "Paris" in choice.text
    assert_within_twice(*errors(smollm, torch.bfloat16, [prompt], [choice]))


def test_packing_never_changes_an_answer(tiny_model):
    def ask(server, index):
        sampling = {"temperature": index % 2, "seed": index, "presence_penalty": index % 3 / 2}
        reply = server.generate(PROMPTS[index], 12, logprobs=5, sampling=sampling, n=2)
        return reply.system_fingerprint, [choice.SerializeToString() for choice in reply.choices]

    with on_gpu(tiny_model, "--max-seqs", 1, "--no-prefix-cache") as server:
        alone = [ask(server, index) for index in range(4)]
    with on_gpu(tiny_model, "--max-batch-tokens", 7) as server, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [server] * 4, range(4))) == alone
        assert server.load().packing.sequences > server.load().packing.steps
    with Server(tiny_model, "--device", "cpu", program=EMULATED) as server:
        assert ask(server, 0)[0] != alone[0][0]


@pytest.mark.parametrize(
    ("gpu", "flags", "level", "cause"),
    [
        ("absent", [], "info", "the NVIDIA driver shows no GPU"),
        ("wrong", [], "warning", r"self-check of cuda/emulator.* where the reference gives"),
        ("old", [], "warning", r"compute capability 7\.0, and the kernels need 8\.0"),
        ("good", ["--kv-dtype", "f32"], "warning", "kv-dtype is f32"),
        ("good", ["--dtype", "f32"], "warning", "dtype is f32"),
    ],
)
def test_cuda_refuses_to_start_where_auto_says_why_and_uses_the_cpu(
    gpu, flags, level, cause, tiny_model
):
    options = {"program": EMULATED, "env": {"EMULATED_GPU": gpu}}
    refused = run("serve", tiny_model, *FREE_PORTS, "--device", "cuda", *flags, **options)
    assert refused.returncode == 1
    assert re.fullmatch(f"sardine: device is cuda: .*{cause}.*\n", refused.stderr)
    with Server(tiny_model, "--device", "auto", *flags, **options) as server:
        assert re.search(f"{level}.*using the CPU: .*{cause}", server.log())
        assert device_of(server).startswith("cpu/")
        assert len(server.generate([1], 3).choices[0].token_ids) == 3


def test_auto_takes_a_gpu_that_passes(tiny_model):
    info = run("info", tiny_model, "--device", "auto", program=EMULATED)
    assert json.loads(info.stdout)["backend"].startswith("cuda/")


def test_the_real_binary_serves_where_no_gpu_is_visible(tiny_model):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "libcuda" not in subprocess.check_output(["ldd", SARDINE], text=True)
    refused = run("info", tiny_model, "--device", "cuda", env=hidden)
    assert re.match("sardine: device is cuda: .*(NVIDIA driver|no CUDA backend)", refused.stderr)
    with Server(tiny_model, "--device", "auto", env=hidden) as server:
        assert device_of(server).startswith("cpu/")


def test_the_pool_is_a_share_of_the_free_memory(tiny_model):
    def pool_mib(share):
        flags = ["--gpu-memory-share", share]
        with on_gpu(tiny_model, *flags, env={"EMULATED_GPU_MIB": "2048"}) as server:
            return int(re.search(r"KV cache up to (\d+) MiB", server.log())[1])

    assert 2048 - 512 - 10 < pool_mib(1) < 2048 - 512
    assert 1024 - 512 - 10 < pool_mib(0.5) < 1024 - 512
    small = {"program": EMULATED, "env": {"EMULATED_GPU_MIB": "500"}}
    refused = run("info", tiny_model, "--device", "auto", **small)
    assert re.fullmatch("sardine: not enough GPU memory: .*gpu-memory-share.*\n", refused.stderr)
    for share in ("0", "1.5", "nan", "most"):
        refused = run("info", tiny_model, "--gpu-memory-share", share)
        assert "--gpu-memory-share must be a number above 0 and at most 1" in refused.stderr


def test_a_lost_device_fails_the_running_requests_and_health(tiny_model, tmp_path):
    switch = tmp_path / "lost"
    with on_gpu(tiny_model, env={"EMULATED_GPU_LOST_IF_EXISTS": str(switch)}) as server:
        streams = [server.stream([1, 2], 100_000) for _ in range(2)]
        for stream in streams:
            next(stream)
        assert server.serving()
        switch.touch()
        for call in [*streams, server.stream([3])]:
            with pytest.raises(grpc.RpcError) as error:
                list(call)
            assert error.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "the device has been lost" in error.value.details()
        eventually(lambda: not server.serving())
        eventually(server.idle)
        eventually(lambda: re.search("error.*the device has been lost", server.log()))


def gpu_check(programs, report):
    script = [sys.executable, ROOT / "bench/gpu_check.py", "--emulated"]
    done = subprocess.run([*script, "--programs", programs, "--report", report], timeout=600)
    return done.returncode, report.read_text()


def test_gpu_check_reports_each_case(tmp_path):
    status, report = gpu_check(BUILD, tmp_path / "report.md")
    assert status == 0, report
    assert "say nothing of a GPU" in report
    cases = re.findall(r"^\| (\w+), .* \| [\d.e+-]+ (?:TFLOP/s|GB/s|ms) \|", report, re.MULTILINE)
    assert Counter(cases) == {"decode": 1, "experts": 2, "prefill": 3, "product": 7, "step": 3}


def test_gpu_check_fails_and_says_why_when_its_programs_do(tmp_path):
    for name in ("emulated_gpu_test", "emulated_gpu_bench"):
        (tmp_path / name).write_text("#!/bin/sh\necho out of order >&2\nexit 3\n")
        os.chmod(tmp_path / name, 0o755)
    status, report = gpu_check(tmp_path, tmp_path / "report.md")
    assert status == 1
    assert "| self-check | FAILED |" in report
    assert report.count("out of order") == 9
