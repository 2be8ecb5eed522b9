"""Each family's layout, text and pixel values against its processor in transformers."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoProcessor
from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from checkpoints import edit_json
from image_driver import Driver, Refused
from pictures import (
    FAMILIES,
    FORMATS,
    QWENS,
    drawing,
    encode,
    load,
    save_processor,
    token_ids,
)

TILES = {"vision_config": {"image_size": 32, "patch_size": 4}, "scale_factor": 2}
CONFIGS = {
    "idefics3": TILES,
    "smolvlm": {"vision_config": {"image_size": 38, "patch_size": 4}, "scale_factor": 3},
    "gemma3": {"vision_config": {"image_size": 48, "patch_size": 4}, "mm_tokens_per_image": 9},
    "gemma4": {"vision_config": {"patch_size": 4}},
} | {family: {} for family in QWENS}
SIZES = [(1, 1), (200, 1), (2, 399), (96, 96), (64, 33), (80, 112), (42, 70), (640, 480)]


@pytest.fixture
def driver(tmp_path):
    with Driver(tmp_path) as driver:
        yield driver


def save(family, folder, changes=None, **settings):
    parts = json.loads(json.dumps(CONFIGS[family] | (changes or {})))
    config = AutoConfig.for_model(family, **parts, **token_ids(family))
    config.save_pretrained(folder)
    return save_processor(config, folder, **settings)


def edit_settings(folder, **changes):
    path = folder / "processor_config.json"
    edit_json(path, image_processor=json.loads(path.read_text())["image_processor"] | changes)


def seeded_sizes(count, longest):
    draw = random.Random(0)
    return [tuple(round(longest ** draw.random()) for _ in range(2)) for _ in range(count)]


def expected_views(inputs, images, side):
    """As [view][height][width][channel], from whichever form the family's tower takes."""
    values = inputs["pixel_values"].numpy()
    if "image_grid_thw" in inputs:
        (_, rows, columns), merge = inputs["image_grid_thw"][0].tolist(), images.merge_size
        blocks = values.reshape(rows // merge, columns // merge, merge, merge, 3, -1, side, side)
        frame = blocks[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4)
    elif "image_position_ids" in inputs:
        columns, rows = (inputs["image_position_ids"][0].amax(0) + 1).tolist()
        frame = values[0, : rows * columns].reshape(rows, columns, side, side, 3).swapaxes(1, 2)
    else:
        seen = values.shape[-1] // side * side
        return values.reshape(-1, *values.shape[-3:]).transpose(0, 2, 3, 1)[:, :seen, :seen]
    return frame.reshape(1, rows * side, columns * side, 3)


def assert_matches(driver, folder, processor, sizes):
    traits = driver.ask(open=folder)
    assert traits["placeholder"] == processor.image_token
    levels = np.array(traits["levels"], np.float32).reshape(3, 256)
    for seed, size in enumerate(sizes):
        kind = FORMATS[seed % 3]
        mode = ["RGB", "L", "CMYK" if kind == "JPEG" else "RGBA", "RGB"][seed % 4]
        picture = drawing(*size, seed).convert(mode)
        if mode == "RGBA":
            picture.putalpha(picture.getchannel(0))
        file = encode(picture, kind, 6 if seed % 5 == 4 else None)
        inputs = processor(
            images=[load(file)],
            text=[processor.image_token],
            return_tensors="pt",
            return_text_replacement_offsets=True,
        )
        width, height = driver.size(file)
        layout = driver.ask(width=width, height=height)
        assert layout["text"] == inputs["text_replacement_offsets"][0][0]["replacement"], size
        tokens = [rows * columns for _, _, rows, columns in layout["views"]]
        assert sum(tokens) == (inputs["input_ids"] == traits["token"]).sum()
        assert max(tokens) <= traits["most_view_tokens"]

        expected = expected_views(inputs, processor.image_processor, traits["side"])
        for view, pixels, values in zip(layout["views"], driver.cut(file), expected, strict=True):
            assert pixels.shape == (view[0] * traits["side"], view[1] * traits["side"], 3)
            assert view[0] * view[1] <= traits["most_patches"]
            assert np.array_equal(levels[np.arange(3), pixels], values), size


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_transformers(driver, tmp_path, family):
    sizes = SIZES + seeded_sizes(16, 200)
    if family not in QWENS:
        sizes += [(3000, 1), (2, 2500)]
    assert_matches(driver, tmp_path, save(family, tmp_path), sizes)


OTHER_SETTINGS = [
    ("idefics3", {"do_image_splitting": False}),
    ("idefics3", {"size": {"longest_edge": 77}, "resample": 2}),
    ("idefics3", {"size": {"longest_edge": 20}, "do_normalize": False}),
    ("qwen3_vl", {"min_pixels": 50_000, "max_pixels": 60_000, "resample": 1}),
    ("qwen3_vl", {"image_mean": 0.3, "image_std": [0.1, 0.2, 0.7], "rescale_factor": 0.01}),
    ("gemma3", {"do_rescale": False, "resample": 3}),
    ("gemma4", {"max_soft_tokens": 280, "do_normalize": True}),
    ("gemma4", {"do_rescale": False}),
]


@pytest.mark.parametrize(("family", "settings"), OTHER_SETTINGS)
def test_other_settings(driver, tmp_path, family, settings):
    save(family, tmp_path)
    before = driver.ask(open=tmp_path)["settings"]
    edit_settings(tmp_path, **settings)
    assert driver.ask(open=tmp_path)["settings"] != before
    assert_matches(driver, tmp_path, AutoProcessor.from_pretrained(tmp_path), SIZES)


def test_tiles_past_the_longest_side_that_transformers_allows(driver, tmp_path):
    tower = {"vision_config": {"image_size": 128, "patch_size": 64}}
    processor = save("idefics3", tmp_path, tower, size={"longest_edge": 4500})
    assert_matches(driver, tmp_path, processor, [(300, 9), (1, 35)])


@pytest.mark.parametrize(
    ("family", "changes", "own"),
    [
        ("qwen2_5_vl", {}, {}),
        ("qwen2_5_vl", {}, {"size": {"max_pixels": 1}, "min_pixels": 900, "max_pixels": 9000}),
        ("gemma3", {"vision_config": {"patch_size": 14}, "mm_tokens_per_image": 256}, {}),
        ("gemma4", {"vision_config": {}}, {}),
        ("idefics3", {"vision_config": {"image_size": 364, "patch_size": 14}}, {}),
    ],
)
def test_defaults_and_the_older_file(driver, tmp_path, family, changes, own):
    images = save(family, tmp_path, changes).image_processor
    (tmp_path / "processor_config.json").unlink()
    kind = {"image_processor_type": type(images).__name__ + "Fast"}
    edit_json(tmp_path / "preprocessor_config.json", **kind, **own)
    assert_matches(
        driver, tmp_path, AutoProcessor.from_pretrained(tmp_path), [(9, 30), (1400, 800)]
    )


def test_settings_saved_with_the_tokenizer_win(driver, tmp_path):
    save("qwen2_5_vl", tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", max_pixels=8000)
    assert_matches(driver, tmp_path, AutoProcessor.from_pretrained(tmp_path), [(640, 480)])
    assert driver.ask(width=640, height=480)["views"] == [[4, 6, 2, 3]]


def test_smolvlm_itself(driver):
    folder = Path(
        snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json"])
    )
    processor = AutoProcessor.from_pretrained(folder)
    assert_matches(driver, folder, processor, [(640, 480), (333, 2500), (31, 31)])


def test_layouts_at_published_sizes(driver, tmp_path):
    sizes = seeded_sizes(1500, 65535) + [(16 * n, 48) for n in range(1, 40)]
    save("qwen3_vl", tmp_path, size={"shortest_edge": 65536, "longest_edge": 16777216})
    assert driver.ask(open=tmp_path)["most_view_tokens"] == 16384
    for width, height in sizes:
        if max(width, height) > 200 * min(width, height):
            with pytest.raises(Refused, match=f"^is {width} by {height} .* 200 times the other$"):
                driver.ask(width=width, height=height)
            continue
        [[rows, columns, _, _]] = driver.ask(width=width, height=height)["views"]
        assert (16 * rows, 16 * columns) == smart_resize(height, width, 32, 65536, 16777216)

    save("gemma4", tmp_path, {"vision_config": {}}, max_soft_tokens=280)
    driver.ask(open=tmp_path)
    for width, height in sizes:
        [[rows, columns, _, _]] = driver.ask(width=width, height=height)["views"]
        assert (16 * rows, 16 * columns) == get_aspect_ratio_preserving_size(
            height, width, 16, 2520, 3
        )
    with pytest.raises(Refused, match="a side must have from 1 to 65535"):
        driver.ask(width=1, height=65536)


@pytest.mark.parametrize(("family", "least"), [("idefics3", 16), ("qwen3_vl", 1), ("gemma4", 1)])
def test_the_operators_limit_on_tokens(driver, tmp_path, family, least):
    save(family, tmp_path)
    unlimited = driver.ask(open=tmp_path)
    assert driver.ask(open=tmp_path, max_tokens=100_000) == unlimited
    for limit in (1, 3, 20, 45, 80):
        driver.ask(open=tmp_path, max_tokens=limit)
        counts = []
        for width, height in SIZES + seeded_sizes(30, 200):
            views = driver.ask(width=width, height=height)["views"]
            counts.append(sum(rows * columns for _, _, rows, columns in views))
        assert limit // 3 <= max(counts) <= max(limit, least) and min(counts) > 0
        shapes = [view.shape[:2] for view in driver.cut(encode(drawing(width, height)))]
        assert shapes == [(v[0] * unlimited["side"], v[1] * unlimited["side"]) for v in views]


def test_a_model_that_sees_no_pictures_has_no_processor(driver, tmp_path):
    for config in ({"model_type": "gemma4"}, {"model_type": "llava", "vision_config": {}}):
        (tmp_path / "config.json").write_text(json.dumps(config))
        assert driver.ask(open=tmp_path) == {}


REFUSED_SETTINGS = [
    ("gemma3", {"do_pan_and_scan": True}, "do_pan_and_scan is true, which is not supported"),
    ("gemma3", {"size": {"height": 48, "width": 50}}, "size.width is 50, but .* needs 48"),
    ("gemma4", {"do_resize": False}, "do_resize is false, which is not supported"),
    ("gemma4", {"pooling_kernel_size": 2}, "pooling_kernel_size is 2, but .* needs 3"),
    ("gemma4", {"image_processor_type": "Other"}, '"Other", but only Gemma4ImageProcessor'),
    ("idefics3", {"resample": 0}, r"resample is 0, but only 1 \(Lanczos\)"),
    ("idefics3", {"size": {"height": 9, "width": 9}}, "size.longest_edge"),
    ("idefics3", {"size": {"longest_edge": 2000}}, "size gives more than 32 tiles"),
    ("idefics3", {"max_image_size": {"longest_edge": 40}}, "image_seq_len is 16, but .* needs 25"),
    ("idefics3", {"max_image_size": {"longest_edge": 36}}, "scale_factor of 2 does not divide"),
    ("qwen3_vl", {"patch_size": None}, "patch_size is 14 by default, but .* needs 16"),
    ("qwen3_vl", {"do_center_crop": True}, "do_center_crop is true, which is not supported"),
    ("qwen3_vl", {"image_std": [1, 0, 1]}, "image_std give pixel values that are not finite"),
    ("qwen3_vl", {"image_mean": [1, 1]}, "image_mean must have 1 or 3 numbers"),
]


@pytest.mark.parametrize(("family", "settings", "message"), REFUSED_SETTINGS)
def test_a_setting_is_refused_by_name(driver, tmp_path, family, settings, message):
    save(family, tmp_path)
    edit_settings(tmp_path, **settings)
    with pytest.raises(Refused, match=message):
        driver.ask(open=tmp_path)


def test_a_missing_file_is_named(driver, tmp_path):
    save("gemma3", tmp_path / "whole")
    for file, message in [
        ("processor_config.json", "has no preprocessor_config.json, and no processor_config.json"),
        ("tokenizer_config.json", "tokenizer_config.json names no boi_token"),
    ]:
        folder = shutil.copytree(tmp_path / "whole", tmp_path / file)
        (folder / file).unlink()
        with pytest.raises(Refused, match=message):
            driver.ask(open=folder)
