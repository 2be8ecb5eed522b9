"""Quantized safetensors, against each format's own library and transformers."""

import itertools
import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

import quantized_checkpoints as q
from checkpoints import edit_json
from quantized_checks import PROMPTS, check_serving, held_weights, refusal, scores
from server import Server

FLOAT8 = {"type": "float", "num_bits": 8}
GROUPS = {"strategy": "group", "group_size": 32}
# By name: a function that makes the packer, and what the server calls the format.
FORMATS = {
    "fp8-block": (lambda: q.Fp8([128, 128]), "fp8"),
    "fp8-small-block": (lambda: q.Fp8([40, 48], torch.bfloat16), "fp8"),
    "fp8-power-of-two": (lambda: q.Fp8([32, 32], torch.uint8), "fp8"),
    "fp8-tensor": (lambda: q.Fp8(None), "fp8"),
    "float-tensor": (lambda: q.Compressed("float-quantized", strategy="tensor", **FLOAT8), "fp8"),
    "float-channel": (lambda: q.Compressed("float-quantized", strategy="channel", **FLOAT8), "fp8"),
    "float-group": (
        lambda: q.Compressed("float-quantized", torch.float16, **GROUPS, **FLOAT8),
        "fp8",
    ),
    "float-block": (
        lambda: q.Compressed(
            "float-quantized", strategy="block", block_structure=[64, 64], **FLOAT8
        ),
        "fp8",
    ),
    "int8-channel": (lambda: q.Compressed("int-quantized", strategy="channel"), "int8"),
    "int8-tensor-zero": (
        lambda: q.Compressed("int-quantized", strategy="tensor", symmetric=False),
        "int8",
    ),
    "int8-group-zero": (
        lambda: q.Compressed("int-quantized", torch.float32, **GROUPS, symmetric=False),
        "int8",
    ),
    "packed4": (lambda: q.packed(4, strategy="group", group_size=64), "int4"),
    "packed4-zero": (lambda: q.packed(4, strategy="group", group_size=16, symmetric=False), "int4"),
    "packed4-channel": (lambda: q.packed(4, strategy="channel", symmetric=False), "int4"),
    "packed4-act-order": (lambda: q.ActOrder("pack-quantized", num_bits=4, **GROUPS), "int4"),
    "packed8-zero": (lambda: q.packed(8, **GROUPS, symmetric=False), "int8"),
    "packed3-zero": (lambda: q.packed(3, **GROUPS, symmetric=False), "int3"),
    "packed7": (lambda: q.packed(7, **GROUPS), "int7"),
    "awq": (lambda: q.Awq(64), "awq"),
    "gptq": (lambda: q.Gptq(4, 32), "gptq"),
    "gptq-act-order": (lambda: q.Gptq(4, 32, shuffled=True, symmetric=True), "gptq"),
    "gptq-8-whole-row": (lambda: q.Gptq(8, -1), "gptq"),
    "gptq-2-v2": (lambda: q.Gptq(2, 64, shuffled=True, kind="gptq_v2"), "gptq"),
    "mxfp4": (q.mxfp4, "mxfp4"),
    "nvfp4": (q.nvfp4, "nvfp4"),
    "modelopt": (q.ModelOpt, "nvfp4"),
}


def write_format(name, folder, family="qwen3"):
    packer = FORMATS[name][0]()
    model, views = q.write(
        folder, lambda module: "lm_head" not in module and packer, packer.config, family
    )
    if name == "modelopt":
        edit_json(
            folder / "hf_quant_config.json", quantization={"quant_algo": "NVFP4", "group_size": 16}
        )
    return model, views


def check_weights(folder, views, in_bf16=False):
    held = held_weights(folder, {name: view.shape for name, view in views.items()})
    assert len(held) >= 4
    for name, view in views.items():
        assert torch.equal(held[name].bfloat16().float() if in_bf16 else held[name], view), name


def check_format(name, folder, model, views):
    check_weights(folder, views, in_bf16=name == "nvfp4")
    for device in ("cpu", "cuda"):
        assert check_serving(folder, model, device) == FORMATS[name][1]


@pytest.mark.parametrize("name", [name for name in FORMATS if "gptq" not in name])
def test_each_format_decodes_exactly_and_is_served_on_both_devices(name, tmp_path):
    check_format(name, tmp_path, *write_format(name, tmp_path))


def test_so_does_each_kind_of_gptq(tmp_path):
    written = {name: write_format(name, tmp_path / name) for name in FORMATS if "gptq" in name}
    q.read_with_llama_cpp({tmp_path / name: model for name, (model, _) in written.items()})
    for name, (model, views) in written.items():
        check_format(name, tmp_path / name, model, views)


@pytest.mark.parametrize(
    "name", ["fp8-block", "awq", "packed4-act-order", "nvfp4", "mxfp4-stacks", "fp8-stacks"]
)
def test_experts(name, tmp_path):
    if name == "mxfp4-stacks":
        model, views = q.write(
            tmp_path, lambda _: None, q.Mxfp4Stacks.config, "qwen3_moe", q.Mxfp4Stacks()
        )
    elif name == "fp8-stacks":
        fp8 = q.Fp8([32, 32])
        model, views = q.write(tmp_path, lambda _: fp8, fp8.config, "qwen3_moe", q.each_expert(fp8))
    else:
        model, views = write_format(name, tmp_path, "qwen3_moe")
    assert any("experts" in module for module in views)
    check_weights(tmp_path, views, in_bf16=name == "nvfp4")
    for device in ("cpu", "cuda"):
        check_serving(tmp_path, model, device)


@pytest.mark.parametrize("name", ["fp8-block", "awq", "packed4-act-order", "nvfp4"])
def test_modules_whose_rows_are_interleaved_by_head(name, tmp_path):
    model, views = write_format(name, tmp_path, "qwen3_next")
    assert any("in_proj_qkvz" in module for module in views)
    assert check_serving(tmp_path, model, "cpu") == FORMATS[name][1]


@pytest.mark.parametrize("name", ["fp8-block", "packed4-act-order"])
def test_latent_attention(name, tmp_path):
    model, views = write_format(name, tmp_path, "deepseek_v3")
    assert any("kv_b_proj" in module for module in views)
    for device in ("cpu", "cuda"):
        assert check_serving(tmp_path, model, device) == FORMATS[name][1]


def test_gpt_oss_in_mxfp4_as_published(tmp_path):
    model, _ = q.write(tmp_path, lambda _: None, q.Mxfp4Stacks.config, "gpt_oss", q.Mxfp4Stacks())
    for device in ("cpu", "cuda"):
        assert check_serving(tmp_path, model, device) == "mxfp4"


@pytest.mark.parametrize("family", ["qwen2", "qwen3_moe", "phi3"])
def test_one_file_may_mix_formats_within_a_layer(family, tmp_path):
    packers = [
        FORMATS[name][0]() for name in ("float-channel", "packed4-zero", "mxfp4", "packed8-zero")
    ]
    turns = itertools.cycle([*packers, None])
    model, views = q.write(tmp_path, lambda _: next(turns), q.compressed_config(*packers), family)
    check_weights(tmp_path, views)
    for device in ("cpu", "cuda"):
        check_serving(tmp_path, model, device)


def edit_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


MODULE = "model.layers.1.mlp.down_proj."


def test_the_settings_may_be_under_their_older_key(tmp_path):
    _, views = write_format("packed4", tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    edit_json(tmp_path / "config.json", quantization_config=None, compression_config=settings)
    with Server(tmp_path):
        check_weights(tmp_path, views)


def test_a_bias_that_the_model_lacks_must_be_zeros(tmp_path):
    write_format("gptq", tmp_path)
    with Server(tmp_path) as server:
        want = scores(server, PROMPTS[1])
    edit_tensors(tmp_path, lambda all_: all_.update({MODULE + "bias": torch.zeros(128).half()}))
    with Server(tmp_path) as server:
        assert torch.equal(scores(server, PROMPTS[1]), want)
    edit_tensors(tmp_path, lambda all_: all_[MODULE + "bias"][5:6].fill_(1))
    assert f'tensor "{MODULE}bias" has no place' in refusal(tmp_path)


def spoil(value):
    def change(tensor):
        tensor = tensor.clone()
        tensor.view(-1)[-1] = value
        return tensor

    return change


NAN = float("nan")


@pytest.mark.parametrize(
    ("name", "suffix", "change", "message"),
    [
        ("fp8-block", "weight_scale_inv", None, "is missing"),
        ("fp8-block", "weight_scale_inv", spoil(NAN), "has a scale that is NaN or infinite"),
        (
            "fp8-block",
            "weight_scale_inv",
            lambda t: t.repeat(1, 3),
            r"has shape \[1, 6\], which fits no scheme",
        ),
        ("fp8-power-of-two", "weight_scale_inv", spoil(255), "has a scale that is NaN"),
        ("fp8-block", "weight", spoil(NAN), "has a weight that is NaN"),
        ("fp8-block", "weight", lambda t: t.to(torch.float8_e5m2), 'has type "F8_E5M2"'),
        (
            "int8-channel",
            "weight_scale",
            spoil(float("inf")),
            "has a scale that is NaN or infinite",
        ),
        ("packed4", "weight_scale", None, "is missing"),
        (
            "packed4",
            "weight_packed",
            lambda t: t[:, 1:],
            r"has shape \[128, 23\], and .* \[128, 24\]",
        ),
        ("packed4-zero", "weight_zero_point", None, "is missing"),
        ("packed4-act-order", "weight_g_idx", spoil(99), "must put 32 inputs in each of 6 groups"),
        ("awq", "scales", spoil(NAN), "has a scale that is NaN"),
        ("awq", "qzeros", None, "is missing"),
        ("gptq", "g_idx", spoil(-5), "must put 32 inputs in each of 6 groups"),
        ("mxfp4", "weight_scale", spoil(255), "has a scale that is NaN"),
        ("nvfp4", "weight_scale", spoil(NAN), "has a scale that is NaN"),
        ("nvfp4", "weight_global_scale", spoil(0), "is 0, which is no scale"),
        ("modelopt", "weight_scale_2", None, "is missing"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(name, suffix, change, message, tmp_path):
    def edit(tensors):
        tensor = tensors.pop(MODULE + suffix)
        if change:
            tensors[MODULE + suffix] = change(tensor).contiguous()

    write_format(name, tmp_path)
    edit_tensors(tmp_path, edit)
    assert re.search(f"model.safetensors: tensor {MODULE}{suffix} {message}", refusal(tmp_path))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, 'quant_method = "bitsandbytes" is not supported'),
        ("awq", {"version": "gemv"}, 'version = "gemv" is not supported'),
        (
            "awq",
            {"group_size": 48},
            "q_proj.scales: the group size of 48 does not divide its 128 inputs",
        ),
        ("awq", {"group_size": 7}, "group_size = 7 is not supported; it must be a multiple of 16"),
        ("awq", {"group_size": 32}, "q_proj.scales has shape [2, 128], which fits no scheme"),
        ("gptq", {"checkpoint_format": "marlin"}, 'checkpoint_format = "marlin" is not supported'),
        (
            "gptq",
            {"bits": 8},
            "q_proj.qweight has shape [16, 128], and the model's config implies [32, 128]",
        ),
        ("fp8-block", {"fmt": "e5m2"}, 'fmt = "e5m2" is not supported'),
        ("fp8-block", {"weight_block_size": [128]}, "weight_block_size must be two sizes"),
        (
            "fp8-block",
            None,
            'q_proj.weight has type "F8_E4M3", and config.json has no quantization_config',
        ),
        ("packed4", {"transform_config": {"config_groups": {"u": {}}}}, "transform_config = "),
        (
            "packed4",
            {"sparsity_config": {"format": "sparse-24-bitmask"}},
            'format = "sparse-24-bitmask" is not',
        ),
        ("packed4", {"format": "marlin-24"}, 'format = "marlin-24" is not supported'),
        (
            "modelopt",
            {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"},
            'quant_algo = "W4A8_AWQ" is not',
        ),
    ],
)
def test_a_setting_that_we_lack_or_that_does_not_fit_is_refused(name, settings, message, tmp_path):
    write_format(name, tmp_path)
    own = json.loads((tmp_path / "config.json").read_text())["quantization_config"] or {}
    edit_json(tmp_path / "config.json", quantization_config=settings and own | settings)
    assert message in refusal(tmp_path)


def test_a_quantized_checkpoint_is_not_rounded_again(tmp_path):
    write_format("awq", tmp_path)
    assert "quantize is int8, and the model is in awq already" in refusal(
        tmp_path, "--quantize=int8"
    )
