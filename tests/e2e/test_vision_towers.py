"""Each vision tower's vectors, against those that transformers gives its language model."""

import re
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pictures
from checkpoints import edit_json
from paths import BUILD
from quantized_checkpoints import Fp8
from server import PATIENCE
from vision_models import MODELS, chat_about, inputs_of, save_seeing_model

SIZES = [(61, 45), (9, 130), (200, 23), (5, 5)]
FILES = [pictures.encode(pictures.drawing(*size)) for size in SIZES]
# Of a vector's element, as a share of the largest.
TOLERANCE = 2e-5


def run_driver(folder, files, arithmetic="f32"):
    paths = [folder / f"picture-{i}" for i in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    command = [BUILD / "tower_driver", folder, "48", arithmetic, *paths]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE)


def our_vectors(folder, files, arithmetic="f32"):
    result = run_driver(folder, files, arithmetic)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32)


def their_vectors(model, processor, files):
    """[tokens, depth, hidden], caught on their way into the language model."""
    inputs = inputs_of(processor, chat_about(files))
    inner = model.model
    decoder = getattr(inner, "language_model", None) or inner.text_model
    given = {}
    hook = decoder.register_forward_pre_hook(lambda _, __, kw: given.update(kw), with_kwargs=True)
    with torch.no_grad():
        model(**inputs)
    hook.remove()
    first = given["inputs_embeds"][inputs["input_ids"] == model.config.image_token_id]
    return torch.stack([first, *(given.get("deepstack_visual_embeds") or [])], 1).numpy()


def error_of(ours, theirs):
    return np.abs(ours.reshape(theirs.shape) - theirs).max() / np.abs(theirs).max()


def rename(folder, *changes):
    tensors = load_file(folder / "model.safetensors")
    for old, new in changes:
        assert any(name.startswith(old) for name in tensors), list(tensors)
        tensors = {
            new + name.removeprefix(old) if name.startswith(old) else name: tensor
            for name, tensor in tensors.items()
        }
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("name", MODELS)
def test_vectors_match_transformers(name, tmp_path):
    model, processor = save_seeing_model(name, tmp_path)
    theirs = their_vectors(model, processor, FILES)
    ours = our_vectors(tmp_path, FILES)
    assert error_of(ours, theirs) < TOLERANCE
    assert 0 < error_of(our_vectors(tmp_path, FILES, "int16"), theirs) < 2e-3
    assert 0 < error_of(our_vectors(tmp_path, FILES, "int8"), theirs) < 0.1
    # Under the names that its modules have.
    model.save_pretrained(tmp_path, save_original_format=False)
    assert np.array_equal(our_vectors(tmp_path, FILES), ours)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_a_picture_of_several_chunks(name, tmp_path):
    size = {"shortest_edge": 256, "longest_edge": 700 * 64}
    tower = {"rope_parameters": {"rope_type": "axial", "rope_theta": 300.0}}
    model, processor = save_seeing_model(name, tmp_path, tower=tower, picture={"size": size})
    files = [pictures.encode(pictures.drawing(250, 155))]
    theirs = their_vectors(model, processor, files)
    assert len(theirs) > 512
    assert error_of(our_vectors(tmp_path, files), theirs) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma4-large"])
def test_a_tower_that_is_stored_quantized(name, tmp_path):
    packer = Fp8([128, 128])
    model, processor = save_seeing_model(name, tmp_path)
    tensors = dict(model.state_dict())
    for key, weight in model.state_dict().items():
        if re.search(r"(visual\.blocks|encoder\.layers)\.", key) and weight.dim() == 2:
            parts, meant = packer(tensors.pop(key).clone())
            tensors |= {key.removesuffix("weight") + part: t for part, t in parts.items()}
            weight.copy_(meant)
    save_file(
        {k: t.clone().contiguous() for k, t in tensors.items()}, tmp_path / "model.safetensors"
    )
    edit_json(tmp_path / "config.json", quantization_config=packer.config)
    theirs = their_vectors(model, processor, FILES)
    assert error_of(our_vectors(tmp_path, FILES), theirs) < TOLERANCE


def test_gemma3_under_the_names_that_it_is_published_with(tmp_path):
    model, processor = save_seeing_model("gemma3", tmp_path)
    model.save_pretrained(tmp_path, save_original_format=False)
    rename(
        tmp_path,
        ("model.vision_tower.", "vision_tower.vision_model."),
        ("model.multi_modal_projector.", "multi_modal_projector."),
    )
    assert (
        error_of(our_vectors(tmp_path, FILES), their_vectors(model, processor, FILES)) < TOLERANCE
    )


def test_tensors_that_do_not_fit_the_config_are_named(tmp_path):
    model, _ = save_seeing_model("gemma4-small", tmp_path)
    tower = model.config.vision_config.to_dict()
    for change, message in [
        ({"use_clipped_linears": False}, 'input_max" has no place'),
        ({"num_hidden_layers": 1}, "encoder.layers.1.input_layernorm"),
        ({"standardize": True}, "vision_tower.std_bias is missing"),
        ({"intermediate_size": 28}, "mlp.gate_proj.linear.weight has shape [27, 22]"),
    ]:
        edit_json(tmp_path / "config.json", vision_config=tower | change)
        assert message in run_driver(tmp_path, FILES[:1]).stderr.decode()
