"""The decoders of models that also see images, against transformers on text."""

import json

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import checkpoints
from checkpoints import VISION, compare, edit_json, random_vision_model, save, transpose_experts
from http_calls import call
from server import Server
from test_families import TOLERANCE, assert_matches, choices_from


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("family", VISION)
def test_text_matches_transformers(family, tied, tmp_path):
    save(random_vision_model(family, tied=tied).to(torch.bfloat16), tmp_path)
    assert_matches(checkpoints.load_reference(tmp_path), choices_from(tmp_path))
    with Server(tmp_path) as server:
        assert "is ignored" not in server.log()


@pytest.mark.parametrize("width", [20, 24, 48])
def test_qwen3_vl_with_its_experts_transposed_as_published(width, tmp_path):
    """At the last two widths, one of the stacks is square."""
    model = random_vision_model("qwen3_vl_moe", moe_intermediate_size=width)
    transpose_experts(save(model, tmp_path))
    assert_matches(model, choices_from(tmp_path))


def test_kimi_with_its_layers_named_as_published(tmp_path):
    model = random_vision_model("kimi_k25")
    tensors = load_file(save(model, tmp_path) / "model.safetensors")
    tensors = {name.replace("model.blocks.", "model.layers."): t for name, t in tensors.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    assert_matches(model, choices_from(tmp_path))


def test_qwen2_5_vl_with_a_flat_config_as_published(tmp_path):
    model = random_vision_model("qwen2_5_vl")
    path = save(model, tmp_path) / "config.json"
    config = json.loads(path.read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    path.write_text(json.dumps(text | config))
    scaling = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    edit_json(path, rope_theta=rope["rope_theta"], rope_scaling=scaling)
    assert_matches(model, choices_from(tmp_path))


def test_smolvlm_itself():
    folder = snapshot_download(
        "HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "*.safetensors"]
    )
    prompt = AutoTokenizer.from_pretrained(folder)("User: Name a fish.\nAssistant:").input_ids
    question = "What is the capital of France?"
    with Server(folder, "--kv-dtype", "f32") as server:
        choice = server.generate(prompt, 12, logprobs=20).choices[0]
        for content in (question, [{"type": "text", "text": question}]):
            asked = {"messages": [{"role": "user", "content": content}], "temperature": 0}
            reply = call(server, "/v1/chat/completions", asked | {"max_tokens": 60})[1]
            assert "Paris" in reply["choices"][0]["message"]["content"], reply
            assert reply["choices"][0]["finish_reason"] == "stop"
    error, same_tokens = compare(checkpoints.load_reference(folder), prompt, choice)
    print(f"largest error: {error:.6f}")
    assert error < TOLERANCE and same_tokens
