"""GGUF files that are cut, corrupt, absurd, or ask for what we lack."""

import resource
import struct

import gguf
import numpy as np
import pytest

from gguf_models import rewrite
from quantized_checks import refusal

Type = gguf.GGMLQuantizationType
ARRAY, STRING, UINT8, UINT32 = 9, 8, 0, 4


def text(value):
    return struct.pack("<Q", len(value)) + value


def header(tensors, keys, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def tensor(name, shape, kind=Type.F32, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the header is cut short"),
        (b"version https://git-lfs", "a Git LFS pointer"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (header(0, 0, version=1), "GGUF version 1 is not supported"),
        (header(0, 0, version=3 << 24), "a big-endian GGUF file is not supported"),
        (header(2**63, 0), f"the header has {2**63} tensors, and there is room for 65536"),
        (header(0, 2**40), f"the header has {2**40} keys"),
        (header(0, 1) + struct.pack("<Q", 2**62), f"key number 0 has a name of {2**62} bytes"),
        (header(0, 1) + key(b"a", STRING, struct.pack("<Q", 2**64 - 1)), 'key "a" is cut short'),
        (
            header(0, 1) + key(b"a", STRING, struct.pack("<Q", 2**30)),
            'key "a" takes the header past',
        ),
        (
            header(0, 1) + key(b"a", STRING, struct.pack("<Q", 2**25)),
            'key "a" takes the header past',
        ),
        (
            header(0, 1) + key(b"a", ARRAY, struct.pack("<IQ", UINT8, 2**31)),
            f'key "a" has {2**31} values',
        ),
        (
            header(0, 1) + key(b"a", ARRAY, struct.pack("<IQ", ARRAY, 1)),
            'key "a" is an array of arrays',
        ),
        (header(0, 1) + key(b"a\n", 77, b""), r'key "a\n" has a value of type 77'),
        (header(0, 2) + key(b"a", UINT8, b"1") * 2, 'key "a" is there twice'),
        (
            header(0, 1) + key(b"general.alignment", UINT32, struct.pack("<I", 24)),
            "general.alignment must be a power of two",
        ),
        (header(1, 0) + tensor(b"t", [1] * 5), 'tensor "t" has 5 dimensions'),
        (header(1, 0) + tensor(b"t", [2**40, 2**40]), f'tensor "t" has a dimension of {2**40}'),
        (header(1, 0) + tensor(b"t", [2**20, 2**20]), 'tensor "t" is cut short: it ends at byte'),
        (header(1, 0) + tensor(b"t", [8], offset=2**64 - 32), 'tensor "t" starts at'),
        (
            header(1, 0) + tensor(b"t", [48], Type.Q4_0),
            'tensor "t" has rows of 48, which Q4_0\'s blocks of 32 do not divide',
        ),
        (
            header(1, 0) + tensor(b"t", [256], Type.IQ2_XS),
            'tensor "t" has type IQ2_XS, which is not supported',
        ),
        (header(1, 0) + tensor(b"t", [256], 200), 'tensor "t" has type number 200'),
        (header(2, 0) + tensor(b"t", [8]) * 2, 'tensor "t" is there twice'),
        (header(2, 0) + tensor(b"s", [16]) + tensor(b"t", [8], offset=32), 'tensor "t" overlaps'),
        (header(0, 0), "general.architecture is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_within_little_memory(content, message, tmp_path):
    """All but the shortest lie in a file of 4 GiB, whose size alone rules nothing out."""
    with (tmp_path / "m.gguf").open("wb") as file:
        file.write(content)
        file.truncate(2**32 if content else 0)
    assert f"m.gguf: {message}" in refusal(tmp_path / "m.gguf", preexec_fn=cap_memory)


def test_the_most_values_that_a_header_may_have_fit_in_that_memory(tmp_path):
    count = 4 << 20
    values = struct.pack("<IQ", STRING, count) + text(b"abcdefg") * count
    (tmp_path / "m.gguf").write_bytes(header(0, 1) + key(b"a", ARRAY, values))
    assert "general.architecture is missing" in refusal(tmp_path / "m.gguf", preexec_fn=cap_memory)


def test_a_file_that_is_cut_anywhere_names_what_is_cut(converted, tmp_path):
    whole = (converted / "llama.gguf").read_bytes()
    for size, subject in [
        (9, "the header"),
        (2000, 'key "tokenizer.ggml.tokens"'),
        (len(whole) // 2, 'tensor "blk.'),
        (len(whole) - 33, 'tensor "'),
    ]:
        (tmp_path / "m.gguf").write_bytes(whole[:size])
        message = refusal(tmp_path / "m.gguf")
        assert f"m.gguf: {subject}" in message and "is cut short" in message


ONES = (np.ones(48, np.float32), Type.F32)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        (
            {"general.architecture": "mamba"},
            {},
            'general.architecture = "mamba" is not supported; the architectures are llama,',
        ),
        ({"general.type": "adapter"}, {}, 'general.type = "adapter" is not supported'),
        ({"llama.block_count": None}, {}, "llama.block_count is missing"),
        ({"llama.block_count": 2**30}, {}, "llama.block_count must be"),
        ({"llama.block_count": 4}, {}, "tensor blk.3.attn_norm.weight is missing"),
        ({"llama.block_count": 2}, {}, 'tensor "blk.2.attn_k.weight" has no place'),
        ({"llama.attention.head_count_kv": 3}, {}, "llama.attention.head_count_kv (3) must divide"),
        ({"llama.attention.head_count": [4, 4, 2]}, {}, "llama.attention.head_count must be"),
        (
            {"llama.attention.layer_norm_rms_epsilon": float("nan")},
            {},
            "llama.attention.layer_norm_rms_epsilon must be a number",
        ),
        (
            {"llama.feed_forward_length": 71},
            {},
            "tensor blk.0.ffn_gate.weight has shape [70, 48], and the model's config implies [71,",
        ),
        ({"llama.expert_count": 8}, {}, "llama.expert_count = 8 is not supported"),
        ({"llama.attention.causal": False}, {}, "llama.attention.causal = false is not supported"),
        (
            {"llama.rope.scaling.type": "dynamic"},
            {},
            'llama.rope.scaling.type = "dynamic" is not supported',
        ),
        ({"llama.pooling_type": 4}, {}, "llama.pooling_type: a reranker must be an encoder"),
        ({"general.sampling.mirostat": 2}, {}, "general.sampling.mirostat = 2 is not supported"),
        ({}, {"blk.1.attn_v.weight": None}, "tensor blk.1.attn_v.weight is missing"),
        ({}, {"blk.1.attn_sinks.weight": ONES}, 'tensor "blk.1.attn_sinks.weight" has no place'),
        ({}, {"dense_2.weight": ONES}, 'tensor "dense_2.weight" has no place'),
        (
            {},
            {"rope_freqs.weight": (np.zeros(6, np.float32), Type.F32)},
            "tensor rope_freqs.weight holds 0",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_we_cannot_serve_is_refused_by_key_or_tensor(
    keys, tensors, message, converted, tmp_path
):
    assert f"m.gguf: {message}" in refusal(
        rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys, tensors)
    )


@pytest.mark.parametrize(
    ("kind", "place", "bad"),
    [(Type.Q8_0, 0, b"\x00\x7e"), (Type.Q4_1, 2, b"\x00\xfc"), (Type.MXFP4, 0, b"\xff")],
)
def test_a_scale_that_is_not_finite_is_refused(kind, place, bad, converted, tmp_path):
    blocks = gguf.quants.quantize(np.ones((256, 256), np.float32), kind)
    blocks[200, place : place + len(bad)] = list(bad)
    file = rewrite(
        converted / "llama-wide.gguf",
        tmp_path / "m.gguf",
        tensors={"blk.1.ffn_up.weight": (blocks, kind)},
    )
    assert "tensor blk.1.ffn_up.weight has a scale that is NaN or infinite, in row 200" in refusal(
        file
    )


def test_a_wrong_path_says_what_to_name(converted, tmp_path):
    assert "no such file" in refusal("models/missing.gguf", cwd=tmp_path)
    (tmp_path / "m.gguf").symlink_to(converted / "llama.gguf")
    assert "name one of its GGUF files, such as" in refusal(tmp_path)
