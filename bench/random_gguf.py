"""GGUF files of real shapes with random weights, to time families whose weights are not at hand."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

HIDDEN = 1024
HEADS, KV_HEADS, HEAD_DIM = 8, 2, 256
SCAN_HEADS, SCAN_DIM, TAPS = 16, 128, 4
ATTENTION_PERIOD = 4
Q4_K = gguf.GGMLQuantizationType.Q4_K


@dataclass(frozen=True)
class Qwen35:
    layers: int
    vocabulary: int
    intermediate: int
    experts: int = 0
    chosen: int = 0

    @property
    def architecture(self) -> str:
        return "qwen35moe" if self.experts else "qwen35"


# The first is Qwen3.5-0.8B. The second has its mixers, and 0.55 billion active weights of 4.3.
SHAPES = {
    "qwen3.5-0.8b": Qwen35(layers=24, vocabulary=248320, intermediate=3584),
    "qwen3.5-4b-a0.5b": Qwen35(
        layers=20, vocabulary=65536, intermediate=512, experts=128, chosen=8
    ),
}


def _q4_k(random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Any bytes are valid blocks. Their two scales keep a product near the size of its inputs."""
    size, block_bytes = gguf.GGML_QUANT_SIZES[Q4_K]
    blocks = random.integers(0, 256, (int(np.prod(shape)) // size, block_bytes), dtype=np.uint8)
    scale = 1 / (260 * shape[-1] ** 0.5)
    blocks[:, :4] = np.array([scale, 7.5 * scale], np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def _matrices(model: Qwen35, attends: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    if attends:
        yield "attn_q", (2 * HEADS * HEAD_DIM, HIDDEN)
        yield from ((name, (KV_HEADS * HEAD_DIM, HIDDEN)) for name in ("attn_k", "attn_v"))
        yield "attn_output", (HIDDEN, HEADS * HEAD_DIM)
    else:
        yield "attn_qkv", (3 * SCAN_HEADS * SCAN_DIM, HIDDEN)
        yield "attn_gate", (SCAN_HEADS * SCAN_DIM, HIDDEN)
        yield from ((name, (SCAN_HEADS, HIDDEN)) for name in ("ssm_alpha", "ssm_beta"))
        yield "ssm_out", (HIDDEN, SCAN_HEADS * SCAN_DIM)
    stacks = {"_exps": (model.experts,), "_shexp": ()} if model.experts else {"": ()}
    for suffix, stack in stacks.items():
        yield f"ffn_gate{suffix}", (*stack, model.intermediate, HIDDEN)
        yield f"ffn_up{suffix}", (*stack, model.intermediate, HIDDEN)
        yield f"ffn_down{suffix}", (*stack, HIDDEN, model.intermediate)


def _small_tensors(
    model: Qwen35, attends: bool, random: np.random.Generator
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    yield from ((f"{name}_norm.weight", np.ones(HIDDEN)) for name in ("attn", "post_attention"))
    if attends:
        yield from ((f"attn_{name}_norm.weight", np.ones(HEAD_DIM)) for name in "qk")
    else:
        yield "ssm_conv1d.weight", random.normal(0, 0.5, (3 * SCAN_HEADS * SCAN_DIM, TAPS))
        yield "ssm_a", -random.uniform(0.01, 1, SCAN_HEADS)
        yield "ssm_dt.bias", np.zeros(SCAN_HEADS)
        yield "ssm_norm.weight", np.ones(SCAN_DIM)
    if model.experts:
        yield "ffn_gate_inp.weight", random.normal(0, HIDDEN**-0.5, (model.experts, HIDDEN))
        yield "ffn_gate_inp_shexp.weight", random.normal(0, HIDDEN**-0.5, HIDDEN)


def _describe(model: Qwen35, writer: gguf.GGUFWriter) -> None:
    sizes = {
        "block_count": model.layers,
        "context_length": 262144,
        "embedding_length": HIDDEN,
        "feed_forward_length": model.intermediate,
        "full_attention_interval": ATTENTION_PERIOD,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": HEAD_DIM,
        "attention.value_length": HEAD_DIM,
        "rope.dimension_count": HEAD_DIM // 4,
        "ssm.conv_kernel": TAPS,
        "ssm.state_size": SCAN_DIM,
        "ssm.group_count": SCAN_HEADS,
        "ssm.time_step_rank": SCAN_HEADS,
        "ssm.inner_size": SCAN_HEADS * SCAN_DIM,
    }
    if model.experts:
        sizes |= {"expert_count": model.experts, "expert_used_count": model.chosen}
        sizes["expert_feed_forward_length"] = model.intermediate
        sizes["expert_shared_feed_forward_length"] = model.intermediate
    for key, size in sizes.items():
        writer.add_uint32(f"{model.architecture}.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_sections([11, 11, 10, 0])

    words = (f"w{i}" for i in itertools.count())
    tokens = itertools.chain(["<|im_end|>"], sorted(ByteLevel.alphabet()), words)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(list(itertools.islice(tokens, model.vocabulary)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (model.vocabulary - 1)
    )
    writer.add_token_merges(["w 0"])
    writer.add_eos_token_id(0)


def write(model: Qwen35, path: Path) -> None:
    """Every matrix is in Q4_K, and the head is the embedding."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, model.architecture)
    _describe(model, writer)
    writer.add_tensor(
        "token_embd.weight", _q4_k(random, (model.vocabulary, HIDDEN)), raw_dtype=Q4_K
    )
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    for layer in range(model.layers):
        attends = (layer + 1) % ATTENTION_PERIOD == 0
        for name, shape in _matrices(model, attends):
            writer.add_tensor(f"blk.{layer}.{name}.weight", _q4_k(random, shape), raw_dtype=Q4_K)
        for name, values in _small_tensors(model, attends, random):
            writer.add_tensor(f"blk.{layer}.{name}", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
