"""Small random models of every family, converted by llama.cpp, and ways to edit a GGUF file."""

import io
import json
import string
from pydoc_data.topics import topics

import gguf
import sentencepiece
from transformers import BertTokenizer, GemmaTokenizer, PreTrainedTokenizerFast

import checkpoints
import llama_cpp_tools
from checkpoints import (
    VISION,
    VOCABULARY,
    edit_json,
    random_encoder,
    random_model,
    random_reranker,
    random_vision_model,
)

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
LLAMA3 = {"rope_type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}
TRAINED = {"original_max_position_embeddings": 16, "rope_theta": 500.0}
YARN = {"rope_type": "yarn", "factor": 16.0, "beta_fast": 3.0} | TRAINED
LONG = {"rope_type": "longrope", "short_factor": [1, 1.2, 2], "long_factor": [1.5, 3, 9]}
GEMMA = {"query_pre_attn_scalar": 16, "sliding_window": 9}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
# Rows of whole K blocks.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
EXPERTS = {"norm_topk_prob": True, "num_experts": 4}
WIDE_DELTA_NET = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 64}
WIDE_DELTA_NET |= {"linear_num_value_heads": 8, "linear_value_head_dim": 32}
# Their converters pad the vocabulary to a multiple of 8. Nemotron's wants a width that 64 divides.
NEMOTRON = {"vocab_size": 304, "mamba_num_heads": 8, "mamba_head_dim": 8}
GRANITE_4 = {"vocab_size": 304, "embedding_multiplier": 3.0, "residual_multiplier": 0.4}
NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0}
ATTENDING = {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"}

# By name: the family, its settings, and the converter's flags.
GENERATORS = {
    "llama": ("llama", {"rope_parameters": LLAMA3 | TRAINED}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20}),
    "llama-tied": ("llama", {"tie_word_embeddings": True}),
    "llama-fused": ("llama", {"attention_bias": True}, "--fuse-qkv"),
    "llama-wide": ("llama", WIDE),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen3_moe": ("qwen3_moe", EXPERTS),
    "qwen3_moe-wide": ("qwen3_moe", WIDE | EXPERTS | {"moe_intermediate_size": 256}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    "phi3": ("phi3", {"sliding_window": 9, "original_max_position_embeddings": 256}),
    "phi3-long": (
        "phi3",
        {"original_max_position_embeddings": 16}
        | {"rope_parameters": LONG | TRAINED | {"partial_rotary_factor": 0.5}},
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE}),
    "granite": (
        "granite",
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.4}
        | {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    ),
    "gpt2": ("gpt2", {"n_ctx": 256}),
    "mixtral": ("mixtral", {}),
    "mistral3": ("mistral3", {}),
    "gpt_oss": ("gpt_oss", {}),
    "gpt_oss-wide": ("gpt_oss", WIDE | {"num_experts_per_tok": 5}),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", {"rope_parameters": GEMMA3_ROPE}),
    "glm4": ("glm4", {}),
    "glm4_moe": (
        "glm4_moe",
        {"use_qk_norm": True, "n_shared_experts": 2, "routed_scaling_factor": 2.5},
    ),
    "minimax_m2": ("minimax_m2", {}),
    "gemma4-small": ("gemma4_text", checkpoints.GEMMA4_SMALL),
    "gemma4-mixture": ("gemma4_text", checkpoints.GEMMA4_MIXTURE | {"num_kv_shared_layers": 0}),
    "deepseek_v2": (
        "deepseek_v2",
        {"q_lora_rank": None, "routed_scaling_factor": 2.0, "first_k_dense_replace": 1}
        | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
    ),
    "deepseek_v3": ("deepseek_v3", {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 1}}),
    "glm4_moe_lite": ("glm4_moe_lite", {"first_k_dense_replace": 1}, "--no-mtp"),
    "qwen3_next": ("qwen3_next", {}, "--no-mtp"),
    "qwen3_5": ("qwen3_5", {}),
    "qwen3_5_moe": ("qwen3_5_moe", {}, "--no-mtp"),
    "qwen3_5_moe-fused": ("qwen3_5_moe", {}, "--no-mtp", "--fuse-gate-up-exps", "--fuse-qkv"),
    "qwen3_5-wide": ("qwen3_5_text", WIDE | WIDE_DELTA_NET, "--no-mtp"),
    "qwen3_vl": ("qwen3_vl", {}),
    "qwen3_vl_moe": ("qwen3_vl_moe", {}),
    "qwen2_5_vl": ("qwen2_5_vl", {}),
    "idefics3": ("idefics3", {}),
    "lfm2": ("lfm2", {}),
    "lfm2_moe": ("lfm2_moe", {}),
    "granite-hybrid": ("granitemoehybrid", GRANITE_4 | {"mamba_n_groups": 2}),
    "granite-hybrid-dense": ("granitemoehybrid", GRANITE_4 | NO_EXPERTS),
    "granite-4": ("granitemoehybrid", GRANITE_4 | NO_EXPERTS | ATTENDING),
    "granite-4-experts": ("granitemoehybrid", GRANITE_4 | ATTENDING),
    "nemotron": ("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M-*M"}),
    "nemotron-moe": (
        "nemotron_h",
        NEMOTRON
        | {"hybrid_override_pattern": "ME*E", "routed_scaling_factor": 2.5}
        | {"moe_latent_size": 12, "n_group": 3, "topk_group": 2},
    ),
}
MODERN = {"global_attn_every_n_layers": 3, "num_hidden_layers": 4}
# The converter wants the keys of Nomic's own code.
NOMIC = {"n_positions": 2048, "activation_function": "swiglu", "rotary_emb_fraction": 1.0}
NOMIC |= dict.fromkeys(["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)
NOMIC |= {"prenorm": False, "rotary_emb_interleaved": False, "rotary_emb_scale_base": None}
# By name: the family, its settings, and its pooling.
EMBEDDERS = {
    "roberta": ("roberta", {}, "mean"),
    "modernbert": ("modernbert", MODERN, "cls"),
    "distilbert": ("distilbert", {}, "mean"),
    "nomic_bert": ("nomic_bert", NOMIC, "mean"),
    "gemma-embedder": ("gemma3_text", GEMMA | {"use_bidirectional_attention": True}, "mean"),
    "qwen3-embedder": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}, "lasttoken"),
    "qwen2-mean": ("qwen2", {"tie_word_embeddings": True}, "mean"),
}
RERANKERS = {
    "roberta-reranker": ("roberta", {}),
    "modernbert-reranker": ("modernbert", MODERN | {"classifier_pooling": "mean"}),
}
SPLITS = {"roberta": "roberta-bpe", "modernbert": "modern-bert"}


def save_with_sentencepiece(model, folder):
    """For the families whose converter takes no other tokenizer."""
    model.save_pretrained(folder)
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(
            topics["objects"].lower().translate(dict.fromkeys(range(33, 97))).splitlines()
        ),
        model_writer=trained,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())


def save_with_word_pieces(model, folder):
    model.save_pretrained(folder)
    pieces = [*string.ascii_lowercase, *string.digits, *",."]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *(f"##{p}" for p in pieces)]
    BertTokenizer({token: i for i, token in enumerate(tokens)}).save_pretrained(folder)


def save_as_gemma4(model, folder):
    model.save_pretrained(folder)
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\u2581", "i", "n", "in"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    tokens += [f"w{i}" for i in range(VOCABULARY - len(tokens))]
    GemmaTokenizer({token: i for i, token in enumerate(tokens)}, [("i", "n")]).save_pretrained(
        folder
    )


def save_generator(model, folder):
    model.save_pretrained(folder)
    specials = ["<s>", "<pad>", "</s>"]
    if model.config.model_type.startswith("glm"):  # Its converter looks these up.
        specials += ["<|endoftext|>", "<|user|>", "<|observation|>", "[gMASK]"]
    tokenizer = checkpoints.byte_tokenizer(VOCABULARY, specials)
    names = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    names |= {"pad_token": "<pad>", "unk_token": "<pad>"}  # Or Qwen's class would add its own.
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)
    add_merge(folder)


def add_merge(folder):
    """The converter writes no merges if there are none, and llama.cpp needs the key."""
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["in"] = vocabulary.pop("w0")
    tokenizer["model"]["merges"] = [["i", "n"]]
    path.write_text(json.dumps(tokenizer))


def save_encoder(model, folder):
    checkpoints.save_encoder(model, folder)
    names = {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "unk_token": "<pad>"}
    edit_json(folder / "tokenizer_config.json", **names)
    add_merge(folder)
    if model.config.model_type == "modernbert":
        edit_json(folder / "config.json", layer_norm_eps=model.config.norm_eps, **MODERN)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        del tokenizer["post_processor"]["pair"][3]  # As published: one separator between the texts.
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def save_pooling(folder, mode):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in kinds.items()
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    edit_json(folder / "1_Pooling/config.json", pooling_mode=mode)


def respell_as_published(name, folder):
    """The converter reads the published spellings, which transformers does not always save."""
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] == "granitemoehybrid":
        old = {"linear_attention": "mamba", "full_attention": "attention"}
        config["layer_types"] = [old.get(kind, kind) for kind in config["layer_types"]]
    if config["model_type"] == "idefics3":
        config["text_config"]["architectures"] = ["VLlama3ForCausalLM"]
    if config["model_type"] == "nemotron_h":
        del config["layers_block_type"]
        pattern = GENERATORS[name][1]["hybrid_override_pattern"]
        config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        if "E" not in pattern:
            del config["num_experts_per_tok"]
    (folder / "config.json").write_text(json.dumps(config))
    if name == "qwen3_vl_moe":
        checkpoints.transpose_experts(folder)
    if name == "qwen3_5":
        checkpoints.add_qwen_draft_head(folder, "model.language_model.layers.1.")


def make_all(folder):
    jobs = []

    def add(name, family, *flags):
        split = SPLITS.get(family, "gpt-2")
        jobs.append((folder / name, folder / f"{name}.gguf", split, ["--outtype", "f32", *flags]))

    for name, (family, settings, *flags) in GENERATORS.items():
        save = (
            save_with_sentencepiece
            if family in ("phi3", "gemma2", "gemma3_text")
            else save_as_gemma4
            if family == "gemma4_text"
            else save_generator
        )
        model = (
            random_vision_model(family) if family in VISION else random_model(family, **settings)
        )
        save(model, folder / name)
        respell_as_published(name, folder / name)
        add(name, family, *flags)
    for name, (family, settings, pooling) in EMBEDDERS.items():
        model = random_encoder(family, **settings)
        if family in ("distilbert", "nomic_bert"):
            save_with_word_pieces(model, folder / name)
        else:
            save_encoder(model, folder / name)
        save_pooling(folder / name, pooling)
        add(name, family)
    for name, (family, settings) in RERANKERS.items():
        save_encoder(random_reranker(family, **settings), folder / name)
        add(name, family)
    llama_cpp_tools.convert(*jobs)


def rewrite(file, to, keys=None, tensors=None):
    """A copy with other values. None removes one. A tensor is its bytes by row, and its type."""
    reader = gguf.GGUFReader(file)
    writer = gguf.GGUFWriter(to, arch="")
    writer.kv_data[0].clear()
    keys, tensors = dict(keys or {}), dict(tensors or {})
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in keys:
            writer.add_key_value(
                key,
                field.contents(),
                field.types[0],
                field.types[-1] if len(field.types) > 1 else None,
            )
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    own = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for name, tensor in (own | tensors).items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    finish(writer)
    return to


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
