"""Each key of config.json and generation_config.json is followed, or refused by name."""

import dataclasses
import json
import math
import shutil

import pytest
import torch
from transformers import AutoConfig, GenerationConfig

import checkpoints
from checkpoints import compare, edit_json, random_encoder, random_model, save, save_encoder
from http_calls import call
from server import Server, run
from test_encoders import TEXTS, reference
from test_families import MIXED, PROMPTS, TOLERANCE, TWO_ROPES, WINDOW, YARN
from vectors import embed, largest_error

ENCODERS = ["bert", "roberta", "xlm-roberta", "modernbert", "mpnet", "distilbert", "nomic_bert"]
DECODERS = ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "phi3", "gemma2"]
DECODERS += ["gemma3_text", "granite", "gpt2", "mixtral", "qwen3_next", "qwen3_5_text"]
DECODERS += ["qwen3_5_moe_text", "lfm2", "lfm2_moe", "granitemoehybrid", "nemotron_h"]
DECODERS += ["ministral3", "gpt_oss", "olmo2", "olmo3", "glm4", "glm4_moe", "minimax_m2"]
DECODERS += ["gemma4_text", "deepseek_v2", "deepseek_v3", "glm4_moe_lite"]
PROMPT = PROMPTS[2]
GEMMA3 = {"sliding_window": 9, "layer_types": MIXED}
OLD_YARN = {key: value for key, value in YARN.items() if key != "rope_type"} | {"type": "yarn"}
LONG = {"rope_type": "longrope", "original_max_position_embeddings": 32}
LONG |= {"short_factor": [1] * 8, "long_factor": [3] * 8}

# test_families.py and test_encoders.py vary these.
VARIED_ELSEWHERE = """
    vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads head_dim
    num_key_value_heads max_position_embeddings rms_norm_eps layer_norm_eps layer_norm_epsilon
    norm_eps tie_word_embeddings rope_parameters original_max_position_embeddings attention_bias
    mlp_bias norm_bias classifier_bias classifier_pooling use_sliding_window max_window_layers
    local_attention moe_intermediate_size num_experts num_experts_per_tok norm_topk_prob
    mlp_only_layers no_rope_layers query_pre_attn_scalar attn_logit_softcapping
    final_logit_softcapping n_positions n_embd n_layer n_head n_inner activation_function
    scale_attn_weights type_vocab_size dtype id2label embedding_multiplier attention_multiplier
    residual_multiplier logits_scaling num_local_experts linear_conv_kernel_dim linear_key_head_dim
    linear_value_head_dim linear_num_key_heads linear_num_value_heads conv_bias conv_L_cache
    shared_expert_intermediate_size block_multiple_of block_ffn_dim_multiplier num_dense_layers
    block_auto_adjust_ff_dim use_expert_bias routed_scaling_factor shared_intermediate_size
    position_embedding_type mamba_n_heads mamba_n_groups mamba_d_state mamba_d_conv mamba_expand
    mamba_conv_bias mamba_proj_bias ssm_state_size mamba_num_heads mamba_head_dim n_groups use_bias
    n_routed_experts moe_shared_expert_intermediate_size moe_latent_size n_group topk_group
    n_shared_experts first_k_dense_replace use_qk_norm swiglu_limit kv_lora_rank q_lora_rank
    qk_rope_head_dim qk_nope_head_dim v_head_dim rope_interleave topk_method attention_k_eq_v
    hidden_size_per_layer_input num_kv_shared_layers enable_moe_block use_double_wide_mlp
    top_k_experts dim n_layers n_heads hidden_dim
"""
RATES = """
    initializer_range initializer_cutoff_factor attention_dropout resid_pdrop embd_pdrop attn_pdrop
    hidden_dropout_prob attention_probs_dropout_prob classifier_dropout embedding_dropout
    mlp_dropout summary_first_dropout router_aux_loss_coef router_jitter_noise hidden_dropout
    time_step_min time_step_max time_step_floor dropout qa_dropout seq_classif_dropout
"""
# Values other than the default, for the keys that only training or another head reads.
INERT = dict.fromkeys(RATES.split(), 0.5)
INERT |= {"use_cache": False, "summary_use_proj": False, "summary_proj_to_labels": False}
INERT |= {"output_router_logits": True, "reorder_and_upcast_attn": True, "decoder_bias": False}
INERT |= {"deterministic_flash_attn": True, "sparse_prediction": True, "output_attentions": False}
INERT |= {"summary_type": "mean", "summary_activation": "tanh", "problem_type": "regression"}
INERT |= {"pretraining_tp": 2, "sparse_pred_ignore_index": 3, "chunk_size_feed_forward": 1}
INERT |= {"bos_token_id": 5, "cls_token_id": 5, "sep_token_id": 5, "label2id": {"a": 0}}
INERT |= {"output_hidden_states": True, "return_dict": True, "transformers_version": "4.1.0"}
INERT |= {"chunk_size": 8, "mamba_chunk_size": 8, "use_mamba_kernels": False, "expand": 5}
INERT |= {"num_logits_to_keep": 2, "mamba_ssm_cache_dtype": "float16", "residual_in_fp32": True}
INERT |= {"rescale_prenorm_residual": False, "moe_shared_expert_overlap": False}
INERT |= {"sinusoidal_pos_embds": True}
INERT |= {"num_mtp_layers": 2, "num_nextn_predict_layers": 1, "mtp_layers_block_type": ["moe"]}

# A family, what goes into its config.json, and the key that a warning must name. None removes a
# key, and NULL sets it to null.
NULL = object()
FOLLOWED = [
    ("llama", {"architectures": ["FSDPLlamaForCausalLM"]}, None),
    ("llama", {"architectures": ["LLaMAForCausalLM"], "hidden_act": "gelu"}, None),
    ("bert", {"architectures": ["FSDPBertModel"]}, None),
    ("llama", {"limits": [0.0, math.inf, -math.inf, math.nan]}, None),
    ("llama", {"transformers_weights": "model.safetensors"}, None),
    ("qwen2", {"rope_scaling": OLD_YARN | {"attn_factor": 0.88}}, "attn_factor"),
    ("qwen2", {"rope_parameters": {"mrope_section": [2, 2, 2]}}, "mrope_section"),
    ("qwen2", {"rope_parameters": {"factor": 4}}, "factor"),
    ("qwen2", {"rope_scaling": OLD_YARN}, "rope_parameters"),
    ("qwen2", {"rope_parameters": YARN | {"truncate": None}}, None),
    ("qwen2", {"rope_parameters": YARN, "original_max_position_embeddings": 16}, None),
    ("qwen3", WINDOW | {"layer_types": None, "max_window_layers": 2}, None),
    ("qwen3", WINDOW | {"layer_types": None, "sliding_window_pattern": 2}, "window_pattern"),
    ("gemma2", GEMMA3 | {"layer_types": None, "sliding_window_pattern": 3}, "window_pattern"),
    ("gemma2", {"hidden_activation": "silu", "hidden_act": "gelu"}, None),
    ("mistral", {"sliding_window": 9, "layer_types": MIXED}, None),
    ("phi3", {"sliding_window": 9, "layer_types": MIXED}, "layer_types"),
    ("qwen3_moe", WINDOW | {"layer_types": MIXED}, "layer_types"),
    ("qwen3_moe", {"decoder_sparse_step": 1, "pad_token_id": 7}, None),
    ("smollm3", {"sliding_window": 9, "layer_types": MIXED}, None),
    (
        "smollm3",
        WINDOW | {"layer_types": None, "no_rope_layers": None, "no_rope_layer_interval": 2},
        None,
    ),
    ("gemma3_text", GEMMA3 | {"rope_parameters": TWO_ROPES, "rope_scaling": {"factor": 2}}, None),
    (
        "gemma3_text",
        GEMMA3 | {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 8}},
        "rope_scaling.type",
    ),
    ("gemma3_text", GEMMA3 | {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
    ("gemma3_text", GEMMA3 | {"rope_scaling": YARN, "original_max_position_embeddings": 8}, None),
    ("gemma3_text", GEMMA3 | {"rope_scaling": LONG}, None),
    ("gpt2", {"num_attention_heads": 2, "num_hidden_layers": 2}, None),
    ("qwen3_5_text", {"layer_types": None, "full_attention_interval": 2}, None),
    ("qwen3_5_text", {"output_gate_type": "swish", "attn_output_gate": True}, None),
    ("qwen3_next", {"rope_parameters": None, "partial_rotary_factor": None}, None),
    ("lfm2", {"layer_types": None, "full_attn_idxs": [1], "tie_embedding": True}, None),
    ("lfm2", {"intermediate_size": 9, "block_ff_dim": 70}, None),
    ("granitemoehybrid", {"mamba_d_head": "auto", "time_step_limit": [0.0, math.inf]}, None),
    ("granitemoehybrid", {"layer_types": ["mamba", "attention", "mamba"]}, None),
    ("nemotron_h", {"layers_block_type": None, "hybrid_override_pattern": "M-*ME"}, None),
    ("nemotron_h", {"mlp_hidden_act": "gelu", "conv_kernel": 9, "mamba_d_conv": 4}, None),
    ("nemotron_h", {"use_conv_bias": False, "mamba_conv_bias": True}, None),
    ("nemotron_h", {"auto_map": {"AutoModel": "model.Own"}}, None),
    ("nemotron_h", {"n_shared_experts": 2}, None),
    ("gpt_oss", {"layer_types": None, "hidden_act": "gelu"}, None),
    ("olmo3", {"rope_parameters": None, "rope_scaling": YARN, "rope_theta": 500000}, None),
    ("olmo3", {"layer_types": None}, None),
    ("minimax_m2", {"rope_parameters": None, "partial_rotary_factor": None}, None),
    ("ministral3", {"sliding_window": 9}, None),
    ("gemma4_text", {"rope_parameters": None}, None),
    ("deepseek_v2", {"n_group": 3, "topk_group": 1, "topk_method": "greedy"}, None),
    ("deepseek_v3", {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}, None),
    ("glm4_moe_lite", {"mlp_layer_types": None, "first_k_dense_replace": 1}, None),
    ("distilbert", {"activation": "relu"}, None),
    ("mpnet", {"pad_token_id": 2}, None),
    ("nomic_bert", {"n_embd": 48, "activation_function": "swiglu", "auto_map": {"A": "b.C"}}, None),
    ("roberta", {"pad_token_id": 2}, None),
    ("modernbert", {"sliding_window": 2, "hidden_activation": "silu"}, None),
    ("modernbert", {"layer_types": None, "global_attn_every_n_layers": 3}, None),
    ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 4}}, None),
    ("modernbert", {"rope_parameters": None, "local_rope_theta": 5, "global_rope_theta": 9}, None),
]

# The first key is the one to name.
REFUSED = [
    ("llama", {"architectures": ["LlamaForRewardModel"]}),
    ("llama", {"rms_norm_eps": math.nan}),
    ("llama", {"logit_scale": math.inf}),
    ("llama", {"transformers_weights": "other.safetensors"}),
    ("llama", {"configuration_files": ["config.4.0.0.json"]}),
    ("llama", {"is_encoder_decoder": True}),
    ("llama", {"is_causal": False}),
    ("llama", {"per_layer_config": {"0": {"intermediate_size": 8}}}),
    ("llama", {"quantization_config": {"quant_method": "bitsandbytes"}}),
    ("llama", {"auto_map": {"AutoModel": "model.Own"}}),
    ("llama", {"sliding_window": 9}),
    ("qwen3", {"rope_parameters": {"full_attention": YARN}}),
    ("gemma2", {"use_bidirectional_attention": True}),
    ("granite", {"residual_multiplier": 0}),
    ("granite", {"logits_scaling": -2}),
    ("qwen3_5_text", {"attn_output_gate": False}),
    ("qwen3_5_text", {"output_gate_type": "sigmoid"}),
    ("qwen3_5_text", {"layer_types": MIXED}),
    ("qwen3_5_text", {"linear_key_head_dim": 257}),
    ("qwen3_5_text", {"linear_num_key_heads": 4}),
    ("qwen3_5_moe_text", {"norm_topk_prob": False}),
    ("lfm2", {"conv_L_cache": 9}),
    ("granitemoehybrid", {"time_step_limit": [0.0, 0.5]}),
    ("granitemoehybrid", {"mamba_d_head": 8}),
    ("nemotron_h", {"mamba_hidden_act": "gelu"}),
    ("nemotron_h", {"sliding_window": 9}),
    ("nemotron_h", {"n_group": 4}),
    ("nemotron_h", {"hybrid_override_pattern": "M?", "layers_block_type": None}),
    ("gpt_oss", {"swiglu_alpha": 1.0}),
    ("gpt_oss", {"rope_parameters": None}),
    ("ministral3", {"rope_parameters": YARN}),
    ("minimax_m2", {"scoring_func": "softmax"}),
    ("mixtral", {"num_local_experts": 0}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
    ("gemma4_text", {"use_bidirectional_attention": "all"}),
    ("gemma4_text", {"num_kv_shared_layers": 3}),
    ("gemma4_text", {"per_layer_config": {"1": {"hidden_size": 8}}}),
    ("gemma4_text", {"vocab_size_per_layer_input": 9, "hidden_size_per_layer_input": 4}),
    ("deepseek_v2", {"norm_topk_prob": True}),
    ("deepseek_v2", {"kv_lora_rank": 21}),
    ("deepseek_v3", {"num_key_value_heads": 2}),
    ("deepseek_v3", {"moe_layer_freq": 2}),
    ("deepseek_v3", {"head_dim": 2}),
    ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense", "sparse"]}),
    ("mpnet", {"relative_attention_num_buckets": 64}),
    ("nomic_bert", {"prenorm": True}),
    ("gpt2", {"is_causal": False}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gpt2", {"add_cross_attention": True}),
    ("bert", {"is_decoder": True}),
    ("bert", {"is_causal": True}),
    ("modernbert", {"partial_rotary_factor": 0.5}),
    ("modernbert", {"local_rope_theta": NULL, "rope_parameters": None}),
    ("modernbert", {"classifier_activation": "mish", "num_labels": 1}),
]

GENERATION_FOLLOWED = """
    do_sample temperature top_k top_p min_p repetition_penalty max_new_tokens max_length
    eos_token_id
"""
# These are for speed, for beams or drafts alone, or for what `generate` returns besides tokens.
GENERATION_INERT = """
    early_stopping length_penalty diversity_penalty num_beam_groups use_cache cache_config use_mtp
    max_cache_len renormalize_logits remove_invalid_values output_attentions output_hidden_states
    output_scores output_logits return_dict_in_generate pad_token_id bos_token_id low_memory
    decoder_start_token_id num_assistant_tokens num_assistant_tokens_schedule target_lookbehind
    assistant_confidence_threshold prompt_lookup_num_tokens max_matching_ngram_size compile_config
    assistant_early_exit assistant_lookbehind assistant_ensemble_weight speculation_type
    disable_compile continuous_batching_config prefill_chunk_size transformers_version
"""
GENERATION_REFUSED = {
    "num_beams": 2,
    "num_return_sequences": 2,
    "penalty_alpha": 0.5,
    "dola_layers": "low",
    "guidance_scale": 2,
    "typical_p": 0.5,
    "top_h": 0.5,
    "epsilon_cutoff": 0.1,
    "eta_cutoff": 0.1,
    "no_repeat_ngram_size": 2,
    "encoder_no_repeat_ngram_size": 2,
    "encoder_repetition_penalty": 2,
    "min_length": 5,
    "min_new_tokens": 5,
    "max_time": 1.5,
    "stop_strings": ["."],
    "bad_words_ids": [[5]],
    "force_words_ids": [[5]],
    "constraints": [5],
    "sequence_bias": [[[5], -math.inf]],
    "suppress_tokens": [5],
    "begin_suppress_tokens": [5],
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 0,
    "exponential_decay_length_penalty": [5, 1.5],
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
    "is_assistant": True,
    "cache_implementation": "quantized",
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    new = tmp_path_factory.mktemp
    decoders = {family: save(random_model(family), new(family)) for family in DECODERS}
    return decoders | {each: save_encoder(random_encoder(each), new(each)) for each in ENCODERS}


@pytest.fixture
def edited(originals, tmp_path):
    def edit(family, changes):
        folder = shutil.copytree(originals[family], tmp_path, dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text()) | changes
        kept = {key: value for key, value in config.items() if changes.get(key, 0) is not None}
        (folder / "config.json").write_text(json.dumps(kept, default=lambda _: None))
        return folder

    return edit


def log_of_matching(family, folder):
    with Server(folder, "--kv-dtype", "f32") as server:
        if family in ENCODERS:
            error = largest_error(embed(server, TEXTS[:4]), reference(folder, TEXTS[:4]))
        else:
            choice = server.generate(PROMPT, 4, logprobs=20).choices[0]
            error = compare(checkpoints.load_reference(folder), PROMPT, choice)[0]
        assert error < TOLERANCE
        return server.log()


def refusal(folder):
    result = run("info", folder)
    assert result.returncode == 1
    return result.stderr


def name_of(value):
    return "+".join(value) if isinstance(value, dict) else None


def keys_of(family):
    return {field.name for field in dataclasses.fields(AutoConfig.for_model(family))}


def test_every_key_that_transformers_declares_is_in_a_table():
    known = {*VARIED_ELSEWHERE.split(), *INERT, *GENERATION_FOLLOWED.split()}
    known |= {key for case in FOLLOWED + REFUSED for key in case[1]}
    assert set().union(*map(keys_of, DECODERS + ENCODERS)) - known == set()
    known = {*GENERATION_FOLLOWED.split(), *GENERATION_INERT.split(), *GENERATION_REFUSED}
    assert {key for key in vars(GenerationConfig()) if not key.startswith("_")} - known == set()


@pytest.mark.parametrize("family", DECODERS + ENCODERS)
def test_keys_for_training_change_nothing(family, edited):
    changes = {key: INERT[key] for key in keys_of(family) & INERT.keys()}
    assert "is ignored" not in log_of_matching(family, edited(family, changes))


@pytest.mark.parametrize(("family", "changes", "ignored"), FOLLOWED, ids=name_of)
def test_followed(family, changes, ignored, edited):
    log = log_of_matching(family, edited(family, changes))
    assert ignored is None or f"{ignored} is ignored" in log


@pytest.mark.parametrize(("family", "changes"), REFUSED, ids=name_of)
def test_refused(family, changes, edited):
    if "num_labels" in changes:
        changes = changes | {"architectures": ["ModernBertForSequenceClassification"]}
    assert f"config.json: {next(iter(changes))}" in refusal(edited(family, changes))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"index_topk": 2048}, "it needs sparse attention (index_topk), which Sardine lacks"),
        ({"text_config": {"attention_chunk_size": 8}}, "it needs chunked attention"),
        ({}, "Sardine has no reader for its config and tensors"),
    ],
)
def test_another_type_is_refused_with_what_it_needs_and_the_list(keys, reason, edited):
    message = refusal(edited("llama", keys | {"model_type": "herring"}))
    assert f'model_type = "herring" is not supported: {reason}' in message
    assert "docs/models.md" in message and "deepseek_v3" in message


@pytest.mark.parametrize("key", GENERATION_REFUSED)
def test_a_way_of_decoding_is_refused_in_either_file(key, edited):
    folder = edited("llama", {key: GENERATION_REFUSED[key]})
    shutil.copy(folder / "config.json", folder / "generation_config.json")
    assert f"/generation_config.json: {key}" in refusal(folder)
    (folder / "generation_config.json").unlink()
    assert f"/config.json: {key}" in refusal(folder)


@pytest.mark.parametrize(
    "settings", [{"max_length": 75}, {"max_length": 75, "max_new_tokens": 9}], ids=name_of
)
def test_a_reply_ends_where_that_of_transformers_does(settings, edited):
    folder = edited("llama", {})
    edit_json(folder / "generation_config.json", do_sample=False, unread=math.nan, **settings)
    want = checkpoints.load_reference(folder).generate(torch.tensor([PROMPT]))[0, len(PROMPT) :]
    with Server(folder, "--kv-dtype", "f32") as server:
        assert server.generate(PROMPT, None).choices[0].token_ids == want.tolist()
        assert len(server.generate(PROMPT, 12).choices[0].token_ids) == 12
        assert call(server, "/v1/completions", b'{"prompt": "a", "user": NaN}')[0] == 400
