"""LoRA adapters against peft, on every kind of layer and of base."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import checkpoints
from adapters import PROJECTIONS, load_adapter, random_adapter
from checkpoints import VOCABULARY, compare, edit_json, random_model, save
from quantized_checks import refusal
from server import PATIENCE, Server, pb
from test_families import TOLERANCE
from test_quantized_checkpoints import write_format
from vectors import embed, largest_error

PROMPTS = [random.Random(n).choices(range(3, VOCABULARY), k=n) for n in (1, 12, 70)]
ATTENTION = PROJECTIONS[:4]
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]

# By family: its settings, and the adapter's modules. Each lays its matrices out in another way.
FAMILIES = {
    "llama": ({"attention_bias": True, "mlp_bias": True}, "all-linear"),
    "phi3": ({}, "all-linear"),
    "glm4": ({"partial_rotary_factor": 0.5}, "all-linear"),
    "gpt2": ({}, ["c_attn", "c_proj", "c_fc"]),
    "granite": ({"residual_multiplier": 0.3, "embedding_multiplier": 3.0}, "all-linear"),
    "gemma4_text": (checkpoints.GEMMA4_SMALL | {"attention_k_eq_v": True}, "all-linear"),
    "qwen3_5_text": ({}, PROJECTIONS + DELTA_NET),
    "qwen3_next": ({}, [*ATTENTION, "in_proj_qkvz", "in_proj_ba", "shared_expert_gate"]),
    "lfm2": ({}, "all-linear"),
    "deepseek_v3": ({}, LATENT),
    "gpt_oss": ({}, ATTENTION),
}


def answers(server, name):
    return [server.generate(prompt, 8, logprobs=20, model=name).choices[0] for prompt in PROMPTS]


def assert_matches(server, name, reference, base=None):
    for prompt, choice in zip(PROMPTS, answers(server, name), strict=True):
        error, same_tokens = compare(reference, prompt, choice)
        assert error < TOLERANCE and same_tokens
        assert base is None or compare(base, prompt, choice)[0] > 20 * TOLERANCE


def scores(server, name, ids):
    request = pb.ScoreRequest(model=name, inputs=[{"tokens": {"ids": ids}}])
    reply = server.stub.Score(request, timeout=PATIENCE)
    return torch.tensor([token.logprob for token in reply.scores[0].logprobs])


@torch.no_grad()
def reference_scores(model, ids):
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def exact(base, *flags, **adapters):
    loras = [f"--lora={name}={folder}" for name, folder in adapters.items()]
    names = ["--served-model-name=base", "--kv-dtype=f32", "--max-batch-tokens=50"]
    return Server(base, *names, *loras, *flags)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A model, and a folder with it in `base` and an adapter in `lora`."""
    model, folder = random_model(), tmp_path_factory.mktemp("llama")
    save(model, folder / "base")
    random_adapter(model, folder / "lora")
    return model, folder


@pytest.fixture
def lora(llama, tmp_path):
    return shutil.copytree(llama[1] / "lora", tmp_path / "lora")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_kind_of_layer_matches_peft(family, tmp_path):
    settings, modules = FAMILIES[family]
    model = random_model(family, **settings)
    more = {"fan_in_fan_out": family == "gpt2"}
    adapted = random_adapter(model, tmp_path / "lora", target_modules=modules, **more)
    with exact(save(model, tmp_path / "base"), tuned=tmp_path / "lora") as server:
        assert_matches(server, "tuned", adapted, model)
        assert_matches(server, "base", model)


def test_each_of_pefts_settings(llama, tmp_path):
    model, folder = llama
    settings = {
        "rslora": {"use_rslora": True, "r": 16},
        "patterns": {
            "rank_pattern": {"q_proj": 2, r"1\.mlp\.(up|down)_proj": 9},
            "alpha_pattern": {"^model.layers.2.self_attn.v_proj": 30, r"layers\.0\..*": 3},
        },
        "one-layer": {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1]},
        "rank-1": {"r": 1, "lora_alpha": 2, "lora_dropout": 0.5},
        "rank-200": {"r": 200, "lora_alpha": 200},
        "bf16": {"dtype": torch.bfloat16},
        "f16": {"dtype": torch.float16, "init_lora_weights": "gaussian"},
    }
    adapted = {
        name: random_adapter(model, tmp_path / name, **own) for name, own in settings.items()
    }
    with exact(folder / "base", **{name: tmp_path / name for name in settings}) as server:
        for name, reference in adapted.items():
            assert_matches(server, name, reference, model)


@pytest.mark.parametrize("flags", [[], ["--quantize=int8"], ["--quantize=int4"]], ids=str)
def test_no_requests_bits_depend_on_the_adapters_beside_it(flags, llama, tmp_path):
    model, folder = llama
    names = ["base", "a", "b", "c"]
    for seed, name in enumerate(names[1:]):
        modules = PROJECTIONS[2 * seed :]
        random_adapter(model, tmp_path / name, seed, r=3 + 13 * seed, target_modules=modules)

    def ask(server, name, prompt):
        sampling = {"temperature": 0.8, "seed": 1}
        return server.generate(prompt, 40, logprobs=5, sampling=sampling, model=name).choices[0]

    flags = [folder / "base", "--served-model-name=base", *flags]
    alone = {}
    for name in names:
        own = [f"--lora={name}={tmp_path / name}"] * (name != "base")
        with Server(*flags, *own, "--no-prefix-cache", "--threads=1") as server:
            alone[name] = [ask(server, name, prompt) for prompt in PROMPTS]
    assert len({str(choices[-1]) for choices in alone.values()}) == len(names)
    crowd = [(name, index) for index in range(len(PROMPTS)) for name in names] * 2
    loras = [f"--lora={name}={tmp_path / name}" for name in names[1:]]
    with Server(*flags, *loras, "--max-batch-tokens=33") as server, ThreadPoolExecutor(12) as pool:
        got = list(pool.map(lambda each: ask(server, each[0], PROMPTS[each[1]]), crowd))
    assert got == [alone[name][index] for name, index in crowd]


@pytest.mark.parametrize("name", ["awq", "packed4-act-order", "fp8-block", "nvfp4"])
def test_over_weights_that_are_stored_quantized(name, tmp_path):
    """Such a base rounds its inputs to 8 bits, so the bound is the one that it has by itself."""
    model, _ = write_format(name, tmp_path / "base")
    adapted = random_adapter(model, tmp_path / "lora", strength=1)
    ids = PROMPTS[-1]
    with exact(tmp_path / "base", tuned=tmp_path / "lora") as server:
        got = scores(server, "tuned", ids)
    error = (got - reference_scores(adapted, ids)).abs().mean()
    assert error < 0.1
    assert (got - reference_scores(model, ids)).abs().mean() > 10 * error


@pytest.mark.parametrize("name", ["llama", "qwen3", "phi3", "glm4", "gemma3", "granite"])
def test_over_a_gguf_file(name, converted, tmp_path):
    model = checkpoints.load_reference(converted / name)
    adapted = random_adapter(model, tmp_path / "lora")
    with exact(converted / f"{name}.gguf", tuned=tmp_path / "lora") as server:
        assert_matches(server, "tuned", adapted, model)


def test_on_the_language_model_of_one_that_sees_pictures(tmp_path):
    model = checkpoints.random_vision_model("idefics3")
    save(model, tmp_path / "base")
    random_adapter(model, tmp_path / "lora", target_modules=["q_proj", "v_proj"])
    message = refusal(tmp_path / "base", f"--lora=a={tmp_path / 'lora'}")
    assert "vision_model" in message and "takes no adapter" in message

    file = tmp_path / "lora/adapter_model.safetensors"
    tensors = load_file(file)
    for name, tensor in tensors.items():
        tensor *= "vision_model" not in name or "lora_A" in name  # As training on text leaves it.
    save_file(tensors, file)
    with exact(tmp_path / "base", tuned=tmp_path / "lora") as server:
        assert_matches(server, "tuned", load_adapter(model, tmp_path / "lora"), model)


def test_on_an_encoder(tmp_path):
    model = checkpoints.random_encoder()
    folder = checkpoints.save_encoder(model, tmp_path / "base")
    modules = ["query", "value", "intermediate.dense"]
    adapted = random_adapter(model, tmp_path / "lora", target_modules=modules)
    text = "sardines in a tin"
    with torch.no_grad():
        inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
        want = adapted(**inputs).last_hidden_state.mean(1)
    with exact(folder, tuned=tmp_path / "lora") as server:
        got, base = (
            embed(server, [text], model=name, normalize=False) for name in ("tuned", "base")
        )
    assert largest_error(got, want) < TOLERANCE < largest_error(base, want) / 20


def test_on_real_weights(smollm, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32).eval()
    adapted = random_adapter(model, tmp_path, strength=0.03, r=16, lora_alpha=32)
    ids = AutoTokenizer.from_pretrained(smollm)("The sardine is a small, oily fish.").input_ids
    want = reference_scores(adapted, ids)
    assert largest_error(reference_scores(model, ids), want) > 0.1
    with exact(smollm, tuned=tmp_path) as server:
        assert largest_error(scores(server, "tuned", ids), want) < TOLERANCE
    with Server(smollm, f"--lora=tuned={tmp_path}") as server:
        assert largest_error(scores(server, "tuned", ids), want) < 0.02


REFUSED = {
    "peft_type": "IA3",
    "use_dora": True,
    "use_qalora": True,
    "use_something_new": True,
    "lora_bias": True,
    "bias": "all",
    "modules_to_save": ["lm_head"],
    "target_parameters": ["mlp.experts.down_proj"],
    "trainable_token_indices": [3],
    "layer_replication": [[0, 2], [1, 3]],
    "alora_invocation_tokens": [7],
    "arrow_config": {"top_k": 3},
    "init_lora_weights": "pissa",
    "r": 513,
    "lora_alpha": "8",
    "rank_pattern": {"(": 4},
}


@pytest.mark.parametrize("key", REFUSED)
def test_a_setting_that_we_lack_is_refused_by_name(key, llama, lora):
    edit_json(lora / "adapter_config.json", **{key: REFUSED[key]})
    message = refusal(llama[1] / "base", f"--lora=a={lora}")
    assert f"adapter_config.json: {key}" in message and 'adapter "a"' in message


Q = "base_model.model.model.layers.1.self_attn.q_proj"
BAD_TENSORS = {
    "lora_B.weight is missing": lambda t: t.pop(f"{Q}.lora_B.weight"),
    "has shape [5, 47]": lambda t: t.update({f"{Q}.lora_A.weight": torch.ones(5, 47)}),
    "has shape [48, 4]": lambda t: t.update({f"{Q}.lora_B.weight": torch.ones(48, 4)}),
    "is not finite": lambda t: t[f"{Q}.lora_B.weight"].fill_(float("nan")),
    'has type "I32"': lambda t: t.update({f"{Q}.lora_B.weight": torch.ones(48, 5).int()}),
    "lora_magnitude_vector": lambda t: t.update({f"{Q}.lora_magnitude_vector": torch.ones(48)}),
    "layers.7": lambda t: t.update({n.replace("s.1", "s.7"): v.clone() for n, v in t.items()}),
    "has no tensors": lambda t: t.clear(),
}


@pytest.mark.parametrize("words", BAD_TENSORS)
def test_a_tensor_that_does_not_fit_is_refused_by_name(words, llama, lora):
    tensors = load_file(lora / "adapter_model.safetensors")
    BAD_TENSORS[words](tensors)
    save_file(tensors, lora / "adapter_model.safetensors")
    assert words in refusal(llama[1] / "base", f"--lora=a={lora}")


@pytest.mark.parametrize("module", ["lm_head", "embed_tokens"])
def test_so_is_an_adapter_on_a_table(module, llama, tmp_path):
    random_adapter(llama[0], tmp_path, target_modules=["q_proj", module])
    assert module in refusal(llama[1] / "base", f"--lora=a={tmp_path}")


def test_another_chat_template_is_refused_unless_the_operator_chooses_one(llama, lora, tmp_path):
    base = shutil.copytree(llama[1] / "base", tmp_path / "base")
    template = "{% for m in messages %}\n{{ m.content }}{% endfor %}"
    (base / "chat_template.jinja").write_text(template)
    (lora / "chat_template.jinja").write_text(template + "!")
    assert "--chat-template" in refusal(base, f"--lora=a={lora}")
    with exact(base, "--chat-template", lora / "chat_template.jinja", a=lora) as server:
        chosen = answers(server, "a")

    (lora / "chat_template.jinja").write_text(f"\ufeff{template}\n", newline="\r\n")
    config = json.dumps(json.loads((lora / "adapter_config.json").read_text()), indent=2)
    (lora / "adapter_config.json").write_text(f"\ufeff{config}\n\n", newline="\r\n")
    with exact(base, a=lora) as server:
        assert answers(server, "a") == chosen
