"""Small random checkpoints, saved by transformers, and comparison with their logprobs."""

import json
import re

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

VOCABULARY = 300
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.05,
    "bos_token_id": None,
    "eos_token_id": 2,
}


# What a family has under other names, or cannot take. None removes a setting.
NO_PADDING = {"pad_token_id": 0}
PLAIN = {"num_key_value_heads": None, "rms_norm_eps": None}
BERT = PLAIN | {"layer_norm_eps": 0.05, "bos_token_id": 0}
GEMMA = NO_PADDING | {"head_dim": 16, "query_pre_attn_scalar": 7}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 24}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 26}
DELTA_NET = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
DELTA_NET |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "head_dim": 16}
DELTA_NET |= {"linear_key_head_dim": 12, "linear_value_head_dim": 20}
DELTA_NETS = ["qwen3_next", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"]
LFM2 = {"layer_types": ["conv", "full_attention", "conv"], "rms_norm_eps": None, "norm_eps": 0.05}
NEMOTRON = {"num_hidden_layers": None, "rms_norm_eps": None, "layer_norm_epsilon": 0.05}
NEMOTRON |= {"hybrid_override_pattern": "M-*ME", "head_dim": 16, "ssm_state_size": 12}
NEMOTRON |= {"mamba_num_heads": 6, "mamba_head_dim": 10, "n_groups": 2, "chunk_size": 16}
NEMOTRON |= {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
NEMOTRON |= {"moe_shared_expert_intermediate_size": 26}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 16.0}
YARN |= {"original_max_position_embeddings": 16}
MINISTRAL_ROPE = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
OSS_ROPE = YARN | {"truncate": False}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 22, "q_lora_rank": 18, "qk_rope_head_dim": 8}
LATENT |= {"qk_nope_head_dim": 10, "v_head_dim": 14, "moe_intermediate_size": 20}
LATENT |= {"n_routed_experts": 6, "num_experts_per_tok": 2}
GROUPS = {"n_group": 3, "topk_group": 2, "first_k_dense_replace": 1}
GEMMA4 = NO_PADDING | {"head_dim": 16, "global_head_dim": 24, "sliding_window": 9}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
GEMMA4 |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": VOCABULARY}
# As the small models have it, and as the mixture does.
GEMMA4_SMALL = {"hidden_size_per_layer_input": 10, "num_kv_shared_layers": 2}
GEMMA4_SMALL |= {"use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
GEMMA4_MIXTURE = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2}
GEMMA4_MIXTURE |= {"moe_intermediate_size": 20, "attention_k_eq_v": True}
GEMMA4_MIXTURE |= {"num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
OWN_SIZES = {
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT | GROUPS,
    "glm4_moe_lite": LATENT,
    "gemma4_text": GEMMA4,
    "mpnet": BERT,
    "nomic_bert": BERT,
    "distilbert": PLAIN | {"intermediate_size": None, "hidden_dim": 70},
    "mixtral": LOCAL_EXPERTS,
    "ministral3": {"head_dim": 16, "rope_parameters": MINISTRAL_ROPE},
    "gpt_oss": LOCAL_EXPERTS | {"head_dim": 16, "sliding_window": 9, "rope_parameters": OSS_ROPE},
    "olmo3": {"layer_types": ["sliding_attention"] * 2 + ["full_attention"], "sliding_window": 9},
    "glm4": NO_PADDING | {"head_dim": 16},
    "glm4_moe": {"head_dim": 16, "n_routed_experts": 6, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 20},
    "minimax_m2": LOCAL_EXPERTS | {"head_dim": 16, "rotary_dim": 6},
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | SHARED | {"intermediate_size": None},
    "qwen3_next": DELTA_NET | SHARED,
    "lfm2": LFM2 | {"block_multiple_of": 7},
    "lfm2_moe": LFM2 | EXPERTS | {"num_dense_layers": 1},
    "nemotron_h": NEMOTRON,
    "granitemoehybrid": {"layer_types": ["mamba", "attention", "mamba"], "mamba_chunk_size": 16}
    | {"mamba_n_heads": 6, "mamba_d_state": 12, "shared_intermediate_size": 26}
    | {"attention_multiplier": 0.4}
    | LOCAL_EXPERTS,
    "phi3": NO_PADDING,
    "smollm3": NO_PADDING,
    "gemma2": GEMMA,
    "gemma3_text": GEMMA,
    "qwen3_moe": EXPERTS,
    "gpt2": PLAIN | {"intermediate_size": None, "layer_norm_epsilon": 0.05},
    "bert": BERT,
    "roberta": BERT | {"type_vocab_size": 1},
    "xlm-roberta": BERT | {"type_vocab_size": 1},
    "modernbert": PLAIN
    | {"norm_eps": 0.05, "local_attention": 8, "global_attn_every_n_layers": 2}
    | {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "sep_token_id": 2},
}


MROPE = {"rope_type": "default", "rope_theta": 5000, "mrope_section": [4, 2, 2]}
QWEN3_VL = {"head_dim": 16, "rope_parameters": MROPE | {"mrope_interleaved": True}}
QWEN3_5 = {"rope_parameters": MROPE | {"mrope_section": [1, 1, 0], "mrope_interleaved": True}}
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2}
TOWER |= {"out_hidden_size": 48}
SIGLIP = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 8}
SIGLIP |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 16}
# By family that sees images: its decoder's, that one's settings, and its tower's.
VISION = {
    "qwen3_5": ("qwen3_5_text", QWEN3_5, TOWER),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN3_5, TOWER),
    "qwen3_vl": ("qwen3", QWEN3_VL, TOWER | {"deepstack_visual_indexes": [0]}),
    "qwen3_vl_moe": ("qwen3_moe", QWEN3_VL, TOWER | {"deepstack_visual_indexes": [0]}),
    "qwen2_5_vl": ("qwen2", {"rope_parameters": MROPE | {"mrope_section": [2, 2, 2]}}, TOWER),
    "idefics3": ("llama", {}, SIGLIP),
    "smolvlm": ("llama", {}, SIGLIP),
    "gemma4": ("gemma4_text", GEMMA4_SMALL, None),
    "kimi_k25": ("deepseek_v3", {"model_type": "kimi_k2"}, SIGLIP | {"patch_size": 2}),
    "mistral3": ("ministral3", {"model_type": "ministral3"}, SIGLIP | {"head_dim": 8}),
}


def sizes_of(family, settings):
    own = OWN_SIZES.get(family, {})
    sizes = {key: value for key, value in (SIZES | own).items() if own.get(key, 0) is not None}
    return json.loads(json.dumps(sizes | settings))


def build_model(family, kind=AutoModelForCausalLM, **settings):
    config = AutoConfig.for_model(family, **sizes_of(family, settings))
    return kind.from_config(config, attn_implementation="eager").eval()


def is_norm(name):
    return bool(re.search(r"(norm(_.)?|ln_.)\.weight$", name, re.IGNORECASE))


def randomize(model, seed=0):
    """Every parameter is random, and large enough that the answer depends on it."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if is_norm(name):
                adds_one = "linear_attn" not in name and model.config.model_type in DELTA_NETS
                parameter.copy_((0 if adds_one else 1) + 0.3 * noise)
            elif name.endswith(("router.scale", "per_expert_scale")):
                parameter.copy_(2 + 0.5 * noise)
            elif name.endswith("sinks"):
                parameter.copy_(2 + noise)
            elif name.endswith("A_log"):
                parameter.copy_(noise - 3)  # So that old tokens still count.
            else:
                parameter.copy_(noise * (0.5 if "bias" in name else 1.3 / noise.shape[-1] ** 0.5))
        for name, buffer in model.named_buffers():
            if name.endswith(("expert_bias", "e_score_correction_bias")):
                buffer.copy_(0.2 * torch.randn(buffer.shape, generator=generator))
            elif name.endswith("layer_scalar"):
                buffer.copy_(0.5 + torch.rand(buffer.shape, generator=generator))
    return model


def random_model(family="llama", seed=0, **settings):
    return randomize(build_model(family, **settings), seed)


def random_vision_model(family, seed=0, tied=False, **changes):
    decoder, settings, tower = VISION[family]
    parts = {
        "text_config": sizes_of(decoder, settings | changes),
        "vision_config": tower and dict(tower),
    }
    config = AutoConfig.for_model(family, tie_word_embeddings=tied, **parts)
    config.text_config.tie_word_embeddings = tied
    return randomize(AutoModelForImageTextToText.from_config(config).eval(), seed)


def transpose_experts(folder):
    """As Qwen3-VL is published."""
    tensors = load_file(folder / "model.safetensors")
    stacks = [name for name in tensors if ".mlp.experts." in name]
    assert stacks and all(tensors[name].dim() == 3 for name in stacks)
    tensors |= {name: tensors[name].transpose(1, 2).contiguous() for name in stacks}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def add_qwen_draft_head(folder, layer):
    """With a copy of the layer whose names start so."""
    tensors = load_file(folder / "model.safetensors")
    head = {
        name.replace(layer, "mtp.layers.0."): tensor.clone()
        for name, tensor in tensors.items()
        if name.startswith(layer)
    }
    head["mtp.fc.weight"] = torch.eye(48, 96)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"mtp.{norm}.weight"] = torch.zeros(48)
    save_file(tensors | head, folder / "model.safetensors", {"format": "pt"})


def random_encoder(family="bert", seed=0, **settings):
    return random_model(family, seed, kind=AutoModel, **settings)


def random_reranker(family="bert", seed=0, **settings):
    settings = {"kind": AutoModelForSequenceClassification, "num_labels": 1} | settings
    return random_model(family, seed, **settings)


def byte_tokenizer(tokens, specials=()):
    alphabet = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = alphabet + [f"w{i}" for i in range(tokens - len(alphabet))]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(specials))
    return tokenizer


def save(model, folder, tokens=VOCABULARY, **options):
    """With a byte-level tokenizer of `tokens` entries."""
    model.save_pretrained(folder, **options)
    byte_tokenizer(tokens).save(str(folder / "tokenizer.json"))
    return folder


def save_with_eos(model, folder):
    """As `save`, but EOS is a token of its own, so that a constraint can ask for any byte."""
    model.save_pretrained(folder)
    byte_tokenizer(VOCABULARY, ["<s>", "<pad>", "</s>"]).save(str(folder / "tokenizer.json"))
    return folder


def save_encoder(model, folder):
    """With a byte-level tokenizer that marks texts and pairs, and that transformers can load."""
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer(VOCABULARY, ["<s>", "<pad>", "</s>"])
    typed = model.config.model_type == "bert"
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>",
        "<s> $A </s> $B:1 </s>:1" if typed else "<s> $A </s> </s> $B </s>",
        [("<s>", 0), ("</s>", 2)],
    )
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * typed
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_input_names=inputs
    ).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", model_input_names=inputs)
    return folder


def load_reference(folder, dtype=torch.float32):
    options = {"dtype": dtype}
    family = AutoConfig.from_pretrained(folder).model_type
    if family == "gemma2":
        options["attn_implementation"] = "eager"  # The others leave out the cap on scores.
    if dtype != torch.float32:
        options["experts_implementation"] = "eager"  # The default needs rows of whole 16 bytes.
    kind = AutoModelForImageTextToText if family in VISION else AutoModelForCausalLM
    return kind.from_pretrained(folder, **options).eval()


def edit_json(path, **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def compare(model, prompt, choice):
    """The largest error in a choice's logprobs, and whether the model's best tokens are its own."""
    tokens = list(choice.token_ids)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    rows = logits.log_softmax(-1)
    errors = [
        abs(entry.logprob - row[entry.token_id].item())
        for row, drawn in zip(rows, choice.logprobs, strict=True)
        for entry in [drawn, *drawn.top]
    ]
    return torch.tensor(errors).max().item(), rows.argmax(-1).tolist() == tokens
