"""Each family and each way of storing it, against transformers on the same files."""

import copy
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import checkpoints
from checkpoints import VOCABULARY, build_model, compare, edit_json, is_norm, random_model, save
from server import PATIENCE, Server, pb

TOLERANCE = 1e-3
PROMPTS = [random.Random(n).choices(range(VOCABULARY), k=n) for n in (1, 12, 70, 201)]
PLAIN_ROPE = {"rope_type": "default", "rope_theta": 10000}
TRAINED = {"rope_theta": 500, "factor": 4, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 8} | TRAINED
YARN = {"rope_type": "yarn"} | TRAINED
MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
WINDOW = {"use_sliding_window": True, "sliding_window": 9}
TWO_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 50000},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300},
}
MULTIPLIERS = {"embedding_multiplier": 3.0, "attention_multiplier": 0.55}
MULTIPLIERS |= {"residual_multiplier": 0.3, "logits_scaling": 0.7}

# A family, its settings, and the type in which it is stored.
CASES = {
    "llama": ("llama", {"num_key_value_heads": 4}, torch.float32),
    "llama-biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 16, "tie_word_embeddings": True},
        torch.bfloat16,
    ),
    "llama-linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 250000}},
        torch.float16,
    ),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "num_key_value_heads": 1}, torch.bfloat16),
    "mistral": ("mistral", {"sliding_window": 9, "head_dim": 20}, torch.bfloat16),
    "mistral-full": ("mistral", {"sliding_window": None}, torch.float16),
    "qwen2": ("qwen2", WINDOW | {"max_window_layers": 1}, torch.bfloat16),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN, "sliding_window": 4}, torch.float32),
    "qwen3": ("qwen3", {"tie_word_embeddings": True}, torch.bfloat16),
    "qwen3-mixed": (
        "qwen3",
        WINDOW | {"layer_types": MIXED, "attention_bias": True, "head_dim": 24},
        torch.float16,
    ),
    "qwen3-yarn": (
        "qwen3",
        {"rope_parameters": YARN | {"beta_fast": 4, "beta_slow": 0.5, "attention_factor": 1.4}},
        torch.float32,
    ),
    "qwen3-yarn-mscale": (
        "qwen3",
        {"rope_parameters": YARN | {"mscale": 3, "mscale_all_dim": 0.5, "truncate": False}},
        torch.float32,
    ),
    "qwen3-moe": ("qwen3_moe", {"norm_topk_prob": True, "head_dim": 16}, torch.bfloat16),
    "qwen3-moe-sparse": (
        "qwen3_moe",
        {"norm_topk_prob": False, "mlp_only_layers": [1], "num_experts_per_tok": 3},
        torch.float32,
    ),
    "gemma2": (
        "gemma2",
        {"sliding_window": 9, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        torch.bfloat16,
    ),
    "gemma3": (
        "gemma3_text",
        {"sliding_window": 9, "layer_types": MIXED, "rope_parameters": TWO_ROPES},
        torch.float32,
    ),
    "phi3": ("phi3", {"sliding_window": 9, "partial_rotary_factor": 0.5}, torch.float16),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0, 1]}, torch.bfloat16),
    "granite": ("granite", MULTIPLIERS | {"tie_word_embeddings": True}, torch.bfloat16),
    "granite-biases": (
        "granite",
        {"residual_multiplier": 2.5, "logits_scaling": 3, "attention_bias": True, "mlp_bias": True},
        torch.float32,
    ),
    "mixtral": ("mixtral", {"sliding_window": 9}, torch.bfloat16),
    "ministral3": ("ministral3", {"rope_parameters": checkpoints.MINISTRAL_ROPE}, torch.bfloat16),
    "gpt-oss": ("gpt_oss", {"sliding_window": 9, "swiglu_limit": 1.5}, torch.bfloat16),
    "gpt-oss-square": (
        "gpt_oss",
        {"intermediate_size": 48, "attention_bias": False, "rope_parameters": checkpoints.OSS_ROPE},
        torch.float32,
    ),
    "olmo2": ("olmo2", {"attention_bias": True}, torch.float16),
    "olmo3": ("olmo3", {"sliding_window": 9, "rope_parameters": TWO_ROPES}, torch.bfloat16),
    "glm4": ("glm4", {"partial_rotary_factor": 0.5}, torch.bfloat16),
    "glm4-moe": (
        "glm4_moe",
        {"use_qk_norm": True, "attention_bias": True, "routed_scaling_factor": 2.5},
        torch.bfloat16,
    ),
    "glm4-moe-groups": (
        "glm4_moe",
        {"n_group": 3, "topk_group": 1, "n_shared_experts": 2, "norm_topk_prob": False}
        | {"first_k_dense_replace": 0},
        torch.float32,
    ),
    "minimax": ("minimax_m2", {}, torch.bfloat16),
    "gemma4": ("gemma4_text", {"sliding_window": 9, "attention_bias": True}, torch.float32),
    "gemma4-small": ("gemma4_text", checkpoints.GEMMA4_SMALL, torch.bfloat16),
    "gemma4-mixture": ("gemma4_text", checkpoints.GEMMA4_MIXTURE, torch.bfloat16),
    "deepseek-v2": (
        "deepseek_v2",
        {"q_lora_rank": None, "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
        torch.bfloat16,
    ),
    "deepseek-v2-groups": (
        "deepseek_v2",
        {"topk_method": "group_limited_greedy", "n_group": 3, "topk_group": 1}
        | {"routed_scaling_factor": 4.0, "first_k_dense_replace": 1},
        torch.float32,
    ),
    "deepseek-v3": (
        "deepseek_v3",
        {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 1.0}, "norm_topk_prob": True},
        torch.bfloat16,
    ),
    "deepseek-v3-halves": (
        "deepseek_v3",
        {"rope_interleave": False, "attention_bias": True, "n_shared_experts": 2},
        torch.float32,
    ),
    "glm4-moe-lite": ("glm4_moe_lite", {"rope_interleave": True}, torch.float16),
    "qwen3.5": ("qwen3_5_text", {"tie_word_embeddings": True}, torch.bfloat16),
    "qwen3.5-biases": (
        "qwen3_5_text",
        {"attention_bias": True, "linear_conv_kernel_dim": 2, "partial_rotary_factor": 0.5},
        torch.float32,
    ),
    "qwen3.5-moe": ("qwen3_5_moe_text", {}, torch.bfloat16),
    "qwen3-next": ("qwen3_next", {"norm_topk_prob": True}, torch.bfloat16),
    "qwen3-next-sparse": (
        "qwen3_next",
        {"norm_topk_prob": False, "mlp_only_layers": [1], "rope_parameters": YARN},
        torch.float32,
    ),
    "lfm2": ("lfm2", {"block_ffn_dim_multiplier": 1.3}, torch.bfloat16),
    "lfm2-biases": (
        "lfm2",
        {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False},
        torch.float16,
    ),
    "lfm2-moe": (
        "lfm2_moe",
        {"norm_topk_prob": True, "routed_scaling_factor": 1.7},
        torch.bfloat16,
    ),
    "lfm2-moe-plain": (
        "lfm2_moe",
        {"norm_topk_prob": False, "use_expert_bias": False},
        torch.float32,
    ),
    "granite-hybrid": ("granitemoehybrid", MULTIPLIERS, torch.bfloat16),
    "granite-hybrid-dense": (
        "granitemoehybrid",
        {"num_local_experts": 0, "num_experts_per_tok": None, "position_embedding_type": "rope"}
        | {"mamba_n_groups": 3, "mamba_proj_bias": True, "mamba_conv_bias": False}
        | {"mamba_expand": 3, "mamba_d_conv": 3, "attention_bias": True},
        torch.float32,
    ),
    "nemotron": (
        "nemotron_h",
        {"routed_scaling_factor": 2.5, "norm_topk_prob": True},
        torch.bfloat16,
    ),
    "nemotron-latent": (
        "nemotron_h",
        {"moe_latent_size": 12, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
        | {"use_bias": True, "mlp_bias": True, "hybrid_override_pattern": "M*E-M"},
        torch.float32,
    ),
    "gpt2": ("gpt2", {"activation_function": "gelu_new"}, torch.float32),
    "gpt2-untied": (
        "gpt2",
        {"tie_word_embeddings": False, "n_inner": 33, "scale_attn_weights": False},
        torch.float16,
    ),
}
# For a setting that a case has, another value, which must give another answer.
OTHER_VALUES = {
    "norm_topk_prob": lambda value: not value,
    "scale_attn_weights": lambda value: not value,
    "num_experts_per_tok": lambda value: value - 1,
    "attn_logit_softcapping": lambda _: None,
    "final_logit_softcapping": lambda _: None,
    "partial_rotary_factor": lambda _: 1.0,
    "query_pre_attn_scalar": lambda _: 16,
    "no_rope_layers": lambda value: [1] * len(value),
    "activation_function": lambda _: "silu",
    "rope_interleave": lambda value: not value,
    "top_k_experts": lambda value: value - 1,
    "topk_method": lambda _: "greedy",
    "swiglu_limit": lambda _: 7.0,
    "rotary_dim": lambda _: 16,
    "routed_scaling_factor": lambda _: 1.0,
    "topk_group": lambda value: value + 1,
    "position_embedding_type": lambda _: None,
    "norm_eps": lambda _: 1e-6,
    "rms_norm_eps": lambda _: 1e-6,
    "layer_norm_epsilon": lambda _: 1e-6,
} | dict.fromkeys(MULTIPLIERS, lambda _: 1.0)


def choices_from(folder, *flags):
    with Server(folder, "--kv-dtype", "f32", "--max-batch-tokens", 50, *flags) as server:
        return [server.generate(prompt, 12, logprobs=20).choices[0] for prompt in PROMPTS]


def assert_matches(model, choices):
    for prompt, choice in zip(PROMPTS, choices, strict=True):
        error, same_tokens = compare(model, prompt, choice)
        assert error < TOLERANCE
        assert same_tokens


def without_one_feature(family, settings, model):
    """The model as it would be computed by code that left one thing out."""
    state = model.state_dict()
    kinds = {
        name.split(".", 3)[-1]
        for name in state
        if is_norm(name) or "bias" in name or re.search("sinks|scale$|scalar", name)
    }
    for kind in sorted(kinds):
        changed = copy.deepcopy(model)
        for name, parameter in changed.state_dict().items():
            if name.split(".", 3)[-1] == kind:
                parameter.data.fill_(0 if "bias" in kind or "gemma" in family else 1)
        yield kind, changed

    given = checkpoints.SIZES | checkpoints.OWN_SIZES.get(family, {}) | settings
    changes = [
        {key: other(given[key])}
        for key, other in OTHER_VALUES.items()
        if given.get(key) is not None
    ]
    rope = settings.get("rope_parameters")
    if rope == TWO_ROPES:
        changes += [{"rope_parameters": dict.fromkeys(rope, one)} for one in rope.values()]
    elif rope and "llama_4_scaling_beta" in rope:
        changes.append({"rope_parameters": rope | {"llama_4_scaling_beta": 0.0}})
    elif rope:
        optional = rope.keys() & {
            "beta_fast",
            "beta_slow",
            "attention_factor",
            "mscale",
            "truncate",
        }
        ropes = [{k: v for k, v in rope.items() if k != key} for key in optional]
        ropes += [PLAIN_ROPE | {"rope_theta": rope["rope_theta"]}, rope | {"rope_theta": 10000}]
        changes += [{"rope_parameters": other} for other in ropes]
    if settings.get("sliding_window") == 9:
        changes += [{"sliding_window": 8}, {"sliding_window": 10}]
    if settings.get("use_sliding_window"):
        changes.append({"layer_types": ["sliding_attention"] * 3})
    for change in changes:
        changed = build_model(family, **(settings | change))
        changed.load_state_dict(state)
        yield change, changed


@pytest.mark.parametrize("name", CASES)
def test_matches_transformers_and_would_not_without_any_one_feature(name, tmp_path):
    family, settings, dtype = CASES[name]
    shards = {"max_shard_size": "40KB"} if dtype == torch.bfloat16 else {}
    save(random_model(family, **settings).to(dtype), tmp_path, **shards)
    assert (tmp_path / "model.safetensors.index.json").exists() == bool(shards)
    (tmp_path / "extra.safetensors").write_text("not weights")
    reference = checkpoints.load_reference(tmp_path)
    choices = choices_from(tmp_path)
    assert_matches(reference, choices)
    for feature, lacking in without_one_feature(family, settings, reference):
        assert compare(lacking, PROMPTS[-1], choices[-1])[0] > 10 * TOLERANCE, feature


@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_older_spellings_of_rope(key, tmp_path):
    save(random_model(), tmp_path)
    old = {"rope_theta": 250000, "rope_scaling": {key: "linear", "factor": 2}}
    edit_json(tmp_path / "config.json", rope_parameters=None, torch_dtype="float16", **old)
    assert_matches(checkpoints.load_reference(tmp_path), choices_from(tmp_path))


def test_gemma3_with_the_older_keys_and_a_vision_tower(tmp_path):
    settings = {"sliding_window": 9, "layer_types": MIXED[:2] * 2, "rope_parameters": TWO_ROPES}
    model = random_model("gemma3_text", num_hidden_layers=4, **settings)
    save(model, tmp_path)
    text = json.loads((tmp_path / "config.json").read_text())
    for key in ("layer_types", "rope_parameters", "architectures", "tie_word_embeddings"):
        del text[key]
    text |= {"sliding_window_pattern": 2, "rope_theta": 50000, "rope_local_base_freq": 300}
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    whole = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"]}
    (tmp_path / "config.json").write_text(json.dumps(whole | {"text_config": text}))
    tensors = load_file(tmp_path / "model.safetensors")
    tensors = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
    save_file(tensors | {"vision_tower.weight": torch.ones(3)}, tmp_path / "model.safetensors")
    assert_matches(model, choices_from(tmp_path))


def test_granite_divides_logits_and_not_embeddings_alone_and_in_a_crowd(tmp_path):
    model = random_model("granite", **MULTIPLIERS)
    save(model, tmp_path)

    def ask(server, job):
        kind, prompt = job
        inputs = [{"tokens": {"ids": prompt}}]
        if kind == "embed":
            reply = server.stub.Embed(pb.EmbedRequest(inputs=inputs), timeout=PATIENCE)
            return list(reply.embeddings[0].values)
        if kind == "score":
            reply = server.stub.Score(pb.ScoreRequest(inputs=inputs), timeout=PATIENCE)
            return [entry.logprob for entry in reply.scores[0].logprobs]
        return server.generate(prompt, 40, logprobs=3, sampling={"seed": len(prompt)}).choices[0]

    jobs = [(kind, prompt) for prompt in PROMPTS[1:] for kind in ("generate", "embed", "score")]
    plain = ["--max-seqs", 1, "--no-prefix-cache", "--no-speculation", "--threads", 1]
    with Server(tmp_path, "--kv-dtype", "f32", *plain) as server:
        alone = [ask(server, job) for job in jobs]
    cramped = ["--max-batch-tokens", 23, "--kv-cache-tokens", 400, "--threads", 2]
    with Server(tmp_path, "--kv-dtype", "f32", *cramped) as server, ThreadPoolExecutor(18) as pool:
        assert list(pool.map(lambda job: ask(server, job), jobs * 2)) == alone * 2

    tokens = torch.tensor([PROMPTS[-1]])
    with torch.no_grad():
        vector = model.model(tokens).last_hidden_state[0, -1]
        scores = model(tokens).logits[0, :-1].log_softmax(-1).gather(1, tokens[0, 1:, None])
    assert alone[-2] == pytest.approx(vector.tolist(), abs=TOLERANCE)
    assert alone[-1] == pytest.approx(scores.flatten().tolist(), abs=TOLERANCE)


ONE_OF_EACH = {family: name for name, (family, _, _) in CASES.items()}


@pytest.mark.parametrize("name", sorted({*ONE_OF_EACH.values(), "gemma4-small", "deepseek-v3"}))
def test_a_crowd_changes_no_bit(name, tmp_path):
    family, settings, dtype = CASES[name]
    save(random_model(family, **settings).to(dtype), tmp_path)

    def ask(server, prompt):
        return server.generate(prompt, 40, logprobs=3, sampling={"seed": len(prompt)}, n=2).choices

    with Server(tmp_path, "--max-seqs", 1, "--no-prefix-cache", "--no-speculation") as server:
        alone = [ask(server, prompt) for prompt in PROMPTS]
    cramped = ["--max-batch-tokens", 23, "--kv-cache-tokens", 400]
    with Server(tmp_path, *cramped) as server, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda prompt: ask(server, prompt), PROMPTS * 3)) == alone * 3


def test_gemma4_as_published_with_its_older_keys_and_unused_tensors(tmp_path):
    settings = checkpoints.GEMMA4_SMALL | checkpoints.GEMMA4_MIXTURE
    model = random_model("gemma4_text", **settings)
    config = json.loads((save(model, tmp_path) / "config.json").read_text())
    del config["per_layer_config"]
    config |= {"global_head_dim": 24, "num_global_key_value_heads": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    unused = {
        f"model.layers.2.self_attn.{name}.weight": torch.ones(3)
        for name in ("k_proj", "v_proj", "k_norm")
    }
    save_file(load_file(tmp_path / "model.safetensors") | unused, tmp_path / "model.safetensors")
    assert_matches(model, choices_from(tmp_path))


def test_gpt2_itself():
    name = "openai-community/gpt2"
    text = "The harbour was quiet that morning, and the boats lay close together. " * 70
    ids = AutoTokenizer.from_pretrained(name)(text).input_ids
    with Server(name, "--kv-dtype", "f32") as server:
        assert server.stub.Tokenize(pb.TokenizeRequest(text=text)).token_ids == ids
        reference = checkpoints.load_reference(name)
        for prompt in (ids[:1], ids[:9], (ids * 2)[:1012]):
            choice = server.generate(prompt, 12, logprobs=20).choices[0]
            error, same_tokens = compare(reference, prompt, choice)
            print(f"{len(prompt)} tokens: {error:.6f}")
            assert error < TOLERANCE
            assert same_tokens


@pytest.mark.parametrize("head", ["duplicate", "alone", "different"])
def test_a_tied_checkpoint_with_a_head(head, tmp_path):
    save(random_model(tie_word_embeddings=True), tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    tensors["lm_head.weight"] = embedding.flip(0) if head == "different" else embedding.clone()
    if head == "alone":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    assert_matches(checkpoints.load_reference(tmp_path), choices_from(tmp_path))


@pytest.mark.parametrize(("flag", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_dtype_rounds_the_matrices_as_pytorch_does(flag, dtype, tmp_path):
    model = random_model()
    choices = choices_from(save(model, tmp_path), "--dtype", flag)
    assert compare(model, PROMPTS[-1], choices[-1])[0] > TOLERANCE
    for parameter in model.parameters():
        if parameter.dim() == 2:
            parameter.data = parameter.data.to(dtype).float()
    assert_matches(model, choices)


def test_a_residual_beyond_f16_works_by_default(tmp_path):
    model = random_model()
    model.model.embed_tokens.weight.data *= 1e6
    with Server(save(model.to(torch.bfloat16), tmp_path)) as server:
        choice = server.generate(PROMPTS[2], logprobs=5).choices[0]
    assert compare(checkpoints.load_reference(tmp_path), PROMPTS[2], choice)[0] < 0.05


def test_penalties_match_transformers_and_come_from_the_generation_config(tmp_path):
    save(random_model(), tmp_path)
    edit_json(tmp_path / "generation_config.json", do_sample=False, repetition_penalty=1.8)
    model = checkpoints.load_reference(tmp_path)
    prompt = PROMPTS[2]
    want = model.generate(torch.tensor([prompt]), max_new_tokens=40, min_new_tokens=40)[0, 70:]
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        stopping = {"ignore_eos": False, "min_tokens": 40}
        got, plain = (
            server.generate(prompt, 40, sampling=sampling, stopping=stopping).choices[0].token_ids
            for sampling in ({}, {"repetition_penalty": 1})
        )
    assert got == want.tolist() != plain
