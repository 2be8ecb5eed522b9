"""GGUF files that llama.cpp's tools and the gguf package make, against those and transformers."""

import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

import checkpoints
import llama_cpp_tools
from gguf_models import EMBEDDERS, GENERATORS, RERANKERS, finish, rewrite
from http_calls import call
from quantized_checks import PROMPTS, check_serving, held_weights, reference_scores, refusal, scores
from server import Server, pb
from tokenizer_texts import CODE, EMOJI, PROSE, SCRIPTS, WRITTEN
from vectors import embed, largest_error, rerank

Type = gguf.GGMLQuantizationType
BLOCK_TYPES = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]
TEXTS = ["Packed in tins, since 1820.", "in", "The shoal turns as one. " * 4]


def random_blocks(kind, rows, columns):
    """Any bytes that stand for finite weights, subnormal and negative scales among them."""
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = rows * columns // size
    blocks = np.random.default_rng(1).integers(0, 256, (4 * count, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.quants.dequantize(blocks, kind)).all(-1)
    if kind == Type.MXFP4:
        finite &= blocks[:, 0] != 255  # The package reads E8M0's NaN as a number.
    return blocks[finite][:count].reshape(rows, -1)


@pytest.mark.parametrize("name", [*BLOCK_TYPES, "F32", "F16", "BF16"])
def test_each_type_decodes_to_exactly_what_the_package_gives(name, tmp_path):
    kind = Type[name]
    if name in BLOCK_TYPES:
        stored = random_blocks(kind, 3 * 37, 768)
    else:
        stored = gguf.quants.quantize(np.random.default_rng(1).normal(size=(3 * 37, 768)), kind)
    writer = gguf.GGUFWriter(tmp_path / "file", "llama")
    writer.add_tensor("matrix", stored, raw_dtype=kind)
    writer.add_tensor("stack", stored.reshape(3, 37, -1), raw_dtype=kind)
    finish(writer)
    want = torch.from_numpy(gguf.quants.dequantize(stored, kind))
    got = held_weights(tmp_path / "file", {"matrix": (3 * 37, 768), "stack": (3, 37, 768)})
    assert torch.equal(got["matrix"], want) and torch.equal(got["stack"].flatten(0, 1), want)


@pytest.mark.parametrize("name", GENERATORS)
def test_each_family_gives_the_logprobs_of_the_model_that_was_converted(name, converted):
    reference = checkpoints.load_reference(converted / name)
    with Server(converted / f"{name}.gguf", "--kv-dtype=f32") as server:
        for prompt in PROMPTS:
            assert largest_error(scores(server, prompt), reference_scores(reference, prompt)) < 1e-3


# The folders are held to sentence-transformers in test_encoders.py and test_embeddings.py.
@pytest.mark.parametrize("name", [*EMBEDDERS, *RERANKERS])
def test_each_encoder_answers_as_its_folder_does(name, converted):
    def ask(model):
        with Server(model, "--kv-dtype=f32") as server:
            return rerank(server, TEXTS[0], TEXTS) if name in RERANKERS else embed(server, TEXTS)

    assert largest_error(ask(converted / f"{name}.gguf"), ask(converted / name)) < 1e-5


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_a_real_embedder_in_8_bits(name, tmp_path):
    """The first has WordPiece. The second has XLM-RoBERTa's tokenizer, on the layers of BERT."""
    patterns = [
        "*config.json",
        "modules.json",
        "tokenizer.json",
        "model.safetensors",
        "*.bpe.model",
    ]
    folder = snapshot_download(f"sentence-transformers/{name}", allow_patterns=patterns)
    texts = [*PROSE, *CODE, *SCRIPTS]
    source = folder
    if "multilingual" in name:
        # The converter chooses the tokenizer by the model's class.
        source = tmp_path / "source"
        source.mkdir()
        for file in Path(folder).iterdir():
            if file.name != "config.json":
                (source / file.name).symlink_to(file)
        config = json.loads((Path(folder) / "config.json").read_text())
        config |= {"architectures": ["XLMRobertaModel"], "pad_token_id": None}
        (source / "config.json").write_text(json.dumps(config))
    llama_cpp_tools.convert((source, tmp_path / "q8.gguf", None, ["--outtype", "q8_0"]))
    with Server(folder) as original, Server(tmp_path / "q8.gguf") as server:
        for text in texts:
            asked = pb.TokenizeRequest(text=text)
            assert server.stub.Tokenize(asked).token_ids == original.stub.Tokenize(asked).token_ids
        ours = embed(server, texts)
        assert torch.cosine_similarity(ours, embed(original, texts)).min() > 0.998
        assert torch.allclose(ours.norm(dim=-1), torch.tensor(1.0))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("name", "kind", "main"),
    [
        *(("llama-wide", kind, kind.lower()) for kind in BLOCK_TYPES[:-1]),
        ("llama-wide", "BF16", "bf16"),
        ("qwen3_moe-wide", "Q4_K_M", "q4_k"),
        ("qwen3_moe-wide", "MXFP4_MOE", "mxfp4"),
    ],
)
def test_each_of_llama_quantizes_mixes_is_served(name, kind, main, device, converted, tmp_path):
    file = llama_cpp_tools.quantize(converted / f"{name}.gguf", tmp_path / "model.gguf", kind)
    assert check_serving(file, dequantized(file, converted / name), device) == main


def dequantized(file, folder):
    """The folder's model, with the weights that transformers reads from the file."""
    model = checkpoints.load_reference(folder)
    read = AutoModelForCausalLM.from_pretrained(
        file.parent, config=model.config, gguf_file=file.name, dtype=torch.float32
    )
    model.load_state_dict(read.state_dict())
    return model


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_quantized_hybrid_is_served(device, converted, tmp_path):
    file = llama_cpp_tools.quantize(converted / "qwen3_5-wide.gguf", tmp_path / "m.gguf", "Q8_0")
    reference = checkpoints.load_reference(converted / "qwen3_5-wide")
    assert check_serving(file, reference, device) == "q8_0"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_clamped_gate_and_its_up_projection_may_differ_in_type(device, converted, tmp_path):
    flags = ["--tensor-type", "ffn_up_exps=f16"]
    file = llama_cpp_tools.quantize(
        converted / "gpt_oss-wide.gguf", tmp_path / "m.gguf", "Q8_0", *flags
    )
    types = {t.name: t.tensor_type for t in gguf.GGUFReader(file).tensors}
    assert types["blk.0.ffn_up_exps.weight"] != types["blk.0.ffn_gate_exps.weight"]
    check_serving(file, checkpoints.load_reference(converted / "gpt_oss-wide"), device)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_gate_and_its_up_projection_may_differ_in_type(device, converted, tmp_path):
    types = {"ffn_gate": "iq4_xs", "ffn_up": "q5_k", "attn_q": "f16", "attn_k": "q3_k"}
    flags = [word for item in types.items() for word in ("--tensor-type", "=".join(item))]
    file = llama_cpp_tools.quantize(
        converted / "llama-wide.gguf", tmp_path / "m.gguf", "Q4_0", *flags
    )
    found = {tensor.tensor_type.name.lower() for tensor in gguf.GGUFReader(file).tensors}
    assert found >= set(types.values())
    check_serving(file, dequantized(file, converted / "llama-wide"), device)


def answer(model):
    with Server(model) as server:
        reply = server.generate(PROMPTS[1], logprobs=3)
    return reply.system_fingerprint, reply.choices


def test_a_split_file_is_the_same_model(converted, tmp_path):
    first, second, *_ = llama_cpp_tools.split(converted / "llama.gguf", tmp_path, 12)
    assert answer(first) == answer(converted / "llama.gguf")
    assert "it is part 2 of 3; name the first" in refusal(second)
    second.rename(tmp_path / "elsewhere")
    assert f"{second}: No such file" in refusal(first)


def test_the_fingerprint_follows_the_metadata_and_the_codes(converted, tmp_path):
    file = llama_cpp_tools.quantize(converted / "llama-wide.gguf", tmp_path / "m.gguf", "Q4_K_M")
    tensor = next(t for t in gguf.GGUFReader(file).tensors if t.name == "blk.1.attn_k.weight")
    codes = tensor.data.copy()
    codes[-1, -1] ^= 1
    others = [
        rewrite(file, tmp_path / "theta.gguf", {"llama.rope.freq_base": 10001.0}),
        rewrite(file, tmp_path / "code.gguf", tensors={tensor.name: (codes, tensor.tensor_type)}),
    ]
    assert len({answer(model)[0] for model in [file, *others]}) == 3
    assert answer(rewrite(file, tmp_path / "copy")) == answer(file)  # Known by its first bytes.


def test_stop_tokens_and_sampling_come_from_the_file(converted, tmp_path):
    with Server(converted / "llama.gguf") as server:
        greedy = list(server.generate(PROMPTS[1], 8).choices[0].token_ids)
    keys = {"tokenizer.ggml.eot_token_id": greedy[3], "general.sampling.top_k": 1}
    with Server(rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys)) as server:
        reply = server.generate(PROMPTS[1], 8, sampling={"seed": 1}, stopping={"ignore_eos": False})
    assert list(reply.choices[0].token_ids) == greedy[: greedy.index(greedy[3]) + 1]


def test_a_well_known_stop_token_ends_a_reply_whatever_its_type(converted, tmp_path):
    file = converted / "gemma3.gguf"
    tokens = gguf.GGUFReader(file).fields["tokenizer.ggml.tokens"].contents()
    tokens[-1] = "<end_of_turn>"
    keys = {"tokenizer.ggml.tokens": tokens, "gemma3.mm.tokens_per_image": 256}
    with Server(rewrite(file, tmp_path / "m.gguf", keys)) as server:
        sampling = {"logit_bias": {len(tokens) - 1: 100}}
        reply = server.generate(PROMPTS[1], 8, sampling=sampling, stopping={"ignore_eos": False})
    assert list(reply.choices[0].token_ids) == [len(tokens) - 1] and not reply.choices[0].text


def test_the_end_of_a_message_does_not_end_a_reply_of_gpt_oss(converted, tmp_path):
    file = converted / "gpt_oss.gguf"
    tokens = gguf.GGUFReader(file).fields["tokenizer.ggml.tokens"].contents()
    tokens[-3:] = ["<|end|>", "<|return|>", "<|call|>"]
    with Server(rewrite(file, tmp_path / "m.gguf", {"tokenizer.ggml.tokens": tokens})) as server:
        for back, length in ((3, 8), (2, 1), (1, 1)):
            sampling = {"logit_bias": {len(tokens) - back: 100}}
            reply = server.generate(
                PROMPTS[1], 8, sampling=sampling, stopping={"ignore_eos": False}
            )
            assert len(reply.choices[0].token_ids) == length


def test_only_unquantized_weights_are_rounded_again(converted, tmp_path):
    with Server(converted / "llama.gguf", "--quantize=int8") as server:
        assert server.stub.GetModelInfo(pb.GetModelInfoRequest()).dtype == "int8"
    file = llama_cpp_tools.quantize(converted / "llama-wide.gguf", tmp_path / "m.gguf", "Q8_0")
    assert "quantize is int4, and the model is in q8_0 already" in refusal(file, "--quantize=int4")


def test_smollm2_in_q4_k_m(smollm, tmp_path):
    """./run bench perplexity holds this file, Q8_0 and Q4_0 to llama.cpp's perplexity."""
    llama_cpp_tools.convert((smollm, tmp_path / "f16.gguf", None, ["--outtype", "f16"]))
    file = llama_cpp_tools.quantize(tmp_path / "f16.gguf", tmp_path / "q4.gguf", "Q4_K_M")
    texts = [
        *WRITTEN,
        " ".join(PROSE + CODE + EMOJI + SCRIPTS),
        "<|im_start|>a<|im_end|> 12<repo_name>",
    ]
    question = {"role": "user", "content": "What is the capital of France?"}
    chats = [
        [question],
        [
            {"role": "system", "content": "Be brief."},
            question,
            {"role": "assistant", "content": "Paris."},
            question,
        ],
    ]
    with Server(file) as server, llama_cpp_tools.serving(file) as post:
        for text in texts:
            ours = server.stub.Tokenize(pb.TokenizeRequest(text=text)).token_ids
            assert ours == post("/tokenize", {"content": text, "add_special": True})["tokens"], text
        for messages in chats:
            prompt = post("/apply-template", {"messages": messages})["prompt"]
            assert (
                call(server, "/tokenize", {"messages": messages})[1]["tokens"]
                == post("/tokenize", {"content": prompt})["tokens"]
            )
        asked = {"messages": chats[0], "temperature": 0, "max_tokens": 100}
        reply = call(server, "/v1/chat/completions", asked)[1]["choices"][0]
        assert "Paris" in reply["message"]["content"] and reply["finish_reason"] == "stop"
        prose = post("/tokenize", {"content": " ".join(topics["objects"].split())})["tokens"][:160]
        got, log = scores(server, prose), server.log()
    error = (got - reference_scores(dequantized(file, smollm), prose)).abs().mean()
    print(f"mean error of a logprob: {error:.2g}")
    assert error < 0.1
    assert int(re.search(r"memory: weights (\d+) MiB", log)[1]) * 2**20 <= 1.1 * file.stat().st_size
    shown = [int(percent) for percent in re.findall(r'loading ".*q4.gguf": +(\d+)% of', log)]
    assert shown == sorted(shown) and len(shown) > 5 and shown[-1] == 100
