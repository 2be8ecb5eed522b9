"""`--device cuda`, in a server whose GPU is the emulator."""

import json
import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from transformers import AutoTokenizer

import checkpoints
from checkpoints import VOCABULARY, random_model, save
from paths import BUILD, SARDINE
from server import FREE_PORTS, Server, eventually, pb, run
from test_families import CASES

EMULATED = BUILD / "sardine_emulated"
REAL_TOKENS = int(os.environ.get("REAL_TOKENS", 3))
PROMPTS = [random.Random(n).choices(range(VOCABULARY), k=n) for n in (1, 12, 70, 201)]


def on_gpu(*args, **options):
    return Server(*args, "--device", "cuda", program=EMULATED, **options)


def device_of(server):
    return server.stub.GetModelInfo(pb.GetModelInfoRequest()).backend


def errors(folder, dtype, prompts, choices):
    """Ours and those of transformers in `dtype`, against it in f32, on the listed logprobs."""
    exact = checkpoints.load_reference(folder)
    return errors_of(exact, checkpoints.load_reference(folder, dtype), prompts, choices)


def errors_of(exact, rounded, prompts, choices):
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
    [
        ("llama", "scaled16"),
        ("llama-biases", "f16"),
        ("qwen2", "bf16"),
        ("qwen3-mixed", "scaled16"),
        *((name, "scaled16") for name in ("mixtral", "qwen3.5", "qwen3.5-moe", "qwen3-next")),
        *((name, "scaled16") for name in ("lfm2", "lfm2-moe", "granite-hybrid", "nemotron")),
        *(
            (name, "scaled16")
            for name in ("ministral3", "gpt-oss", "olmo3", "glm4", "glm4-moe", "minimax")
        ),
        *((name, "scaled16") for name in ("gemma4-small", "gemma4-mixture", "deepseek-v3")),
        *((name, "scaled16") for name in ("granite", "olmo2", "glm4-moe-lite")),
        ("deepseek-v2-groups", "bf16"),
    ],
)
def test_each_family_is_within_twice_the_error_of_transformers(name, kv_dtype, tmp_path):
    dtype, prompts = save_case(name, tmp_path)
    with on_gpu(tmp_path, "--kv-dtype", kv_dtype, "--max-batch-tokens", 150) as server:
        assert device_of(server).startswith("cuda/emulator")
        choices = [server.generate(prompt, 8, logprobs=20).choices[0] for prompt in prompts]
    assert_within_twice(*errors(tmp_path, dtype, prompts, choices))


def save_case(name, folder, **changes):
    """Gives the type that a GPU computes it in, and the prompts to try."""
    family, settings, stored = CASES[name]
    settings = settings | changes
    # In 16 bits either side would now and then choose another expert, so every token takes all.
    sizes = checkpoints.sizes_of(family, settings)
    for key in sizes.keys() & {"num_experts", "num_local_experts", "n_routed_experts"}:
        chosen = "top_k_experts" if "top_k_experts" in sizes else "num_experts_per_tok"
        settings = settings | {chosen: sizes[key]}
    if "kv_lora_rank" in sizes:
        settings = settings | {"qk_rope_head_dim": 64, "topk_group": sizes.get("n_group", 1)}
    prompts = PROMPTS[:3] if "kv_lora_rank" in sizes else PROMPTS  # Its kernel is the widest.
    save(random_model(family, **settings).to(stored), folder)
    return torch.float16 if stored == torch.float16 else torch.bfloat16, prompts


def test_a_real_model_gives_the_cpus_tokens_and_the_same_bits_in_company(smollm):
    encode = AutoTokenizer.from_pretrained(smollm).encode
    prompt = encode("The largest city in France is")
    with Server(smollm) as server:
        on_cpu = server.generate(prompt, REAL_TOKENS).choices[0]
    with on_gpu(smollm, "--no-prefix-cache") as server:
        alone = server.generate(prompt, REAL_TOKENS, logprobs=20).choices[0]
        before = server.load().packing
        other = server.stream(encode("Sardines swim"), 1000)
        next(other)
        assert server.generate(prompt, REAL_TOKENS, logprobs=20).choices[0] == alone
        other.cancel()
        after = server.load().packing
    assert after.sequences - before.sequences >= after.steps - before.steps + REAL_TOKENS
    print(repr(alone.text))
    assert "Paris" in alone.text
    assert alone.token_ids == on_cpu.token_ids
    assert_within_twice(*errors(smollm, torch.bfloat16, [prompt], [alone]))


@pytest.mark.parametrize("drafter", ["head", "model"])
def test_a_drafter_changes_no_bit(drafter, tiny_model, tmp_path):
    model = save(random_model("qwen3_5_text"), tmp_path)
    checkpoints.add_qwen_draft_head(model, "model.layers.1.")
    answers = []
    for flags in (
        ["--no-speculation"],
        ["--draft-tokens=2", *(["--draft-model", tiny_model] if drafter == "model" else [])],
    ):
        with on_gpu(model, *flags) as server:
            answers.append(
                server.generate(PROMPTS[1], 10, logprobs=2, sampling={"seed": 1}).choices
            )
            answers.append(server.load().speculation.drafted_tokens > 0)
    assert answers == [answers[0], False, answers[0], True]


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
        ("old-driver", [], "warning", r"driver is for CUDA 11\.8, .* needs driver 5\d\d or later"),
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
        for call in streams:
            with pytest.raises(grpc.RpcError) as error:
                list(call)
            assert error.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "the device has been lost" in error.value.details()
        eventually(lambda: not server.serving())
        with pytest.raises(grpc.RpcError, match=r"UNAVAILABLE.*the device has been lost"):
            server.generate([3])
        eventually(server.idle)
        eventually(lambda: re.search("error.*the device has been lost", server.log()))


def refusal_with_ptx(ptx, model):
    options = {"program": EMULATED, "env": {"EMULATED_GPU_PTX": str(ptx)}}
    refused = run("info", model, "--device", "cuda", **options)
    assert refused.returncode == 1
    return refused.stderr


def test_a_planted_misaligned_store_fails_the_run(tiny_model, tmp_path):
    ptx = (BUILD / "sardine_emulated.ptx").read_text()
    planted, count = re.subn(r"(st\.shared\.v4\.\w+\s+\[%r\d+)\]", r"\1+8]", ptx)
    assert count > 0
    (tmp_path / "planted.ptx").write_text(planted)
    error = refusal_with_ptx(tmp_path / "planted.ptx", tiny_model)
    assert re.search(r"not aligned to 16 bytes, by st\.shared\.v4\.\w+ at \w+\.cuh?:\d+", error)
