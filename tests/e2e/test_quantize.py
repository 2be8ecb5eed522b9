"""--quantize and --kv-dtype int8, against transformers."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import pytest
import torch
from tokenizers import Tokenizer
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

import checkpoints
from checkpoints import VOCABULARY, compare, random_model, save
from server import Server, pb


def in_groups(rows, change):
    size = rows.shape[-1]
    return change(pad(rows, (0, -size % 32)).unflatten(-1, (-1, 32))).flatten(-2)[..., :size]


def round_weights(groups):
    scale = (groups.abs().amax(-1, keepdim=True) / 127).bfloat16().float()
    return (groups * (1 / scale)).round().clamp(-127, 127) * scale


def round_inputs(groups):
    sets = groups.unflatten(-1, (2, 8, 2))
    reach = sets.abs().sum((-3, -1)) + sets.sum((-3, -1)).abs()
    scale = reach.amax(-1, keepdim=True) / 252
    return (groups / scale).round() * scale


@torch.no_grad()
def as_documented(model):
    """Rounds as docs/quantization.md says that the CPU does in int8."""
    weights = {model.get_input_embeddings().weight: False}
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            weights[module.weight] = isinstance(module, Conv1D)
            module.register_forward_pre_hook(lambda _, args: in_groups(args[0], round_inputs))
    for weight, transposed in weights.items():
        rows = weight.T if transposed else weight
        rows.copy_(in_groups(rows, round_weights))
    return model


@pytest.mark.parametrize(
    ("family", "tied"), [("llama", False), ("llama", True), ("qwen2", False), ("gpt2", True)]
)
def test_int8_is_what_the_manual_says(family, tied, tmp_path):
    folder = save(random_model(family, tie_word_embeddings=tied), tmp_path)
    prompts = [random.Random(seed).choices(range(VOCABULARY), k=3) for seed in range(12)]
    with Server(folder, "--quantize=int8", "--kv-dtype=f32") as server:
        choices = [server.generate(prompt, 1, logprobs=20).choices[0] for prompt in prompts]

    def matches(model):
        return sum(compare(model, *case)[0] < 1e-3 for case in zip(prompts, choices, strict=True))

    assert matches(checkpoints.load_reference(folder)) == 0
    # An input that lies half-way between two integers may round either way.
    assert matches(as_documented(checkpoints.load_reference(folder))) >= 10


def weight_mib(server):
    return int(re.search(r"memory: weights (\d+) MiB", server.log())[1])


@pytest.fixture(scope="module")
def prose(smollm):
    """From the language reference that comes with Python."""
    text = " ".join(topics["objects"].replace("*", "").split())
    return Tokenizer.from_file(f"{smollm}/tokenizer.json").encode(text).ids[:160]


@pytest.fixture(scope="module")
def exact_logprobs(smollm, prose):
    with torch.no_grad():
        rows = checkpoints.load_reference(smollm)(torch.tensor([prose])).logits[0].log_softmax(-1)
    return rows[range(len(prose) - 1), prose[1:]]


@pytest.mark.parametrize(
    ("weights", "cache", "mib", "mean_error"),
    [("none", "int8", 259, 0.1), ("int8", "scaled16", 137, 0.15), ("int4", "int8", 86, 0.8)],
)
def test_a_real_model(smollm, prose, exact_logprobs, weights, cache, mib, mean_error):
    flags = [smollm, f"--quantize={weights}", f"--kv-dtype={cache}"]
    prompts = [prose[:100], prose[:90] + prose[:20], prose[120:130], prose[:1]]

    def ask(server, prompt):
        sampling = {"temperature": 0.5, "seed": 1}
        return server.generate(prompt, 12, logprobs=5, sampling=sampling).choices

    with Server(*flags, "--no-speculation", "--no-prefix-cache") as server:
        info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
        assert (info.dtype, info.kv_dtype) == (weights.replace("none", "bf16"), cache)
        assert weight_mib(server) == mib
        request = pb.ScoreRequest(inputs=[{"tokens": {"ids": prose}}])
        scored = torch.tensor([t.logprob for t in server.stub.Score(request).scores[0].logprobs])
        error = (scored - exact_logprobs).abs().mean()
        print(f"mean error of a logprob with {weights} weights and a {cache} cache: {error:.2g}")
        assert error < mean_error
        alone = [ask(server, prompt) for prompt in prompts]
    with Server(*flags, "--max-batch-tokens=23", "--threads=1") as s, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [s] * len(prompts), prompts)) == alone


def test_each_setting_has_its_own_fingerprint(tiny_model):
    fingerprints = set()
    for flag in ("--quantize=none", "--quantize=int8", "--quantize=int4", "--kv-dtype=int8"):
        with Server(tiny_model, flag) as server:
            fingerprints.add(server.generate([5], 1).system_fingerprint)
    assert len(fingerprints) == 4


def test_experts_and_encoders_stay_close(tmp_path):
    def vector(folder, *flags):
        with Server(folder, *flags) as server:
            reply = server.stub.Embed(pb.EmbedRequest(inputs=[{"text": "Packed like sardines"}]))
        return torch.tensor(reply.embeddings[0].values)

    for family in ("qwen3_moe", "modernbert", "bert"):
        folder = checkpoints.save_encoder(checkpoints.random_encoder(family), tmp_path / family)
        plain, rounded = vector(folder), vector(folder, "--quantize=int8")
        assert 0 < (rounded - plain).norm() / plain.norm() < 0.1, family
