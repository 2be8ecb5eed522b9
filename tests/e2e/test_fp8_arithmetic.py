"""FP8 checkpoints on emulated GPUs that have FP8 arithmetic, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.functional import pad

import quantized_checkpoints as q
from quantized_checks import DEVICES, PROMPTS, reference_scores, scores
from server import Server, pb


def rounded_by_torch(_module, inputs):
    (x,) = inputs
    groups = pad(x, (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128))
    scales = groups.abs().amax(-1, keepdim=True) / 448
    codes = (groups / scales).to(torch.float8_e4m3fn)
    return (codes.float() * scales).flatten(-2)[..., : x.shape[-1]]


def write(folder, **settings):
    packer = q.Fp8([128, 128])
    return q.write(folder, lambda name: "lm_head" not in name and packer, packer.config | settings)


def serve(folder, architecture, *flags):
    env = {"EMULATED_GPU_SM": architecture}
    return Server(folder, "--device=cuda", *flags, env=env, **DEVICES["cuda"])


def backend_of(server):
    return server.stub.GetModelInfo(pb.GetModelInfoRequest()).backend


@pytest.mark.parametrize("architecture", ["89", "90"])
def test_it_loses_what_rounding_in_torch_loses_and_keeps_its_bits_in_a_crowd(
    architecture, tmp_path
):
    model, views = write(tmp_path, activation_scheme="dynamic")
    exact = reference_scores(model, PROMPTS[-1])
    for name in views:
        module = model.get_submodule(name.removesuffix(".weight"))
        module.register_forward_pre_hook(rounded_by_torch)
    theirs = (reference_scores(model, PROMPTS[-1]) - exact).abs().mean()

    with serve(tmp_path, architecture, "--no-prefix-cache") as server:
        assert "fp8-products" in backend_of(server)
        alone = [scores(server, prompt) for prompt in PROMPTS]
    ours = (alone[-1] - exact).abs().mean()
    print(f"mean error of a logprob: {ours:.2g}, and {theirs:.2g} in torch")
    assert theirs / 2 < ours < 2 * theirs
    with (
        serve(tmp_path, architecture, "--max-batch-tokens=9") as server,
        ThreadPoolExecutor(len(PROMPTS)) as pool,
    ):
        together = list(pool.map(scores, [server] * len(PROMPTS), PROMPTS))
    assert all(map(torch.equal, together, alone))


def test_a_checkpoint_that_has_only_its_weights_in_fp8_does_without(tmp_path):
    write(tmp_path)
    with serve(tmp_path, "89") as server:
        assert "fp8-products" not in backend_of(server)
