"""The files beside the weights, and the ways to store those, are followed or refused by name."""

import json
import math
import shutil

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

import checkpoints
from checkpoints import edit_json, random_encoder, random_model, save, save_encoder
from mock_hub import MockHub
from server import Server, run
from test_checkpoint_keys import log_of_matching, refusal
from test_encoders import TEXTS, TOLERANCE, module, pipeline, reference
from test_families import MIXED, PROMPTS
from vectors import embed, largest_error, rerank

ADAPTER = {"adapter_config.json": b'{"peft_type": "LORA"}', "adapter_model.safetensors": b""}
MODULE = "sentence_bert_config.json"
WHOLE = "config_sentence_transformers.json"
LOWERCASE = {"do_lower_case": True}
PROMPT = {"prompts": {"query": "Q: "}, "default_prompt_name": "query"}


def add_adapter(folder):
    for name, content in ADAPTER.items():
        (folder / name).write_bytes(content)
    return folder


def test_an_adapter_with_no_base_or_beside_weights_is_refused(model_copy, tmp_path):
    assert "base_model_name_or_path names no model" in refusal(add_adapter(tmp_path))
    assert "adapter_config.json: an adapter is not" in refusal(add_adapter(model_copy))


@pytest.mark.parametrize("case", ["beside the weights", "weights in the cache"])
def test_so_is_one_beside_weights_on_the_hub_before_those_come(case, model_copy, tmp_path):
    with MockHub() as hub:
        hub.publish("org/name", add_adapter(model_copy))
        env = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_ENDPOINT": hub.url}
        settings = [env | {"HF_HUB_OFFLINE": "0"}]
        if case == "weights in the cache":
            where = {"endpoint": hub.url, "cache_dir": env["HF_HUB_CACHE"]}
            snapshot_download("org/name", ignore_patterns="adapter*", **where)
            hub.requests.clear()
            settings.append(env | {"HF_HUB_OFFLINE": "1"})
        for variables in settings:
            result = run("info", "org/name", env=variables)
            assert result.returncode == 1 and "adapter_config.json" in result.stderr
        assert not any(request.path.endswith("safetensors") for request in hub.requests)


def test_experts_in_one_tensor_match_and_have_the_bits_of_separate_ones(tmp_path):
    model = random_model("qwen3_moe", decoder_sparse_step=2, num_hidden_layers=4).to(torch.bfloat16)
    fused = save(model, tmp_path / "fused", save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in load_file(fused / "model.safetensors")
    log_of_matching("qwen3_moe", fused)
    apart = save(model, tmp_path / "apart")
    for flags in (["--dtype", "f16"], ["--quantize", "int4"]):
        with Server(f"a={fused}", f"b={apart}", *flags) as server:
            a, b = (server.generate(PROMPTS[2], logprobs=5, model=name).choices for name in "ab")
        assert a == b


@pytest.mark.parametrize("original", [True, False])
def test_a_gemma3_that_sees_images_has_no_cap_on_its_logits(original, tmp_path):
    text = checkpoints.SIZES | checkpoints.GEMMA | {"sliding_window": 9, "layer_types": MIXED}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = Gemma3Config(
        text_config=text | {"final_logit_softcapping": 2.0},
        vision_config=vision | {"num_attention_heads": 1},
        mm_tokens_per_image=4,
    )
    model = checkpoints.randomize(Gemma3ForConditionalGeneration(config))
    save(model, tmp_path, save_original_format=original)
    assert "final_logit_softcapping is ignored" in log_of_matching("gemma3", tmp_path)
    text = json.loads((tmp_path / "config.json").read_text())["text_config"]
    (tmp_path / "generation_config.json").unlink()
    for key, value in {"per_layer_config": {"0": {}}, "is_causal": False, "num_beams": 2}.items():
        edit_json(tmp_path / "config.json", text_config=text | {key: value})
        assert f"text_config.{key}" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["lm_head.weight", "model.embed_tokens.weight"])
def test_a_tensor_that_the_index_does_not_put_in_its_shard_counts(name, tmp_path):
    save(random_model(tie_word_embeddings=True), tmp_path, max_shard_size="60KB")
    last = max(tmp_path.glob("model-*.safetensors"))
    other = random_model(seed=1).lm_head.weight.data
    save_file(load_file(last) | {name: other}, last, {"format": "pt"})
    log_of_matching("llama", tmp_path)


@pytest.fixture(scope="module")
def saved_embedder(tmp_path_factory):
    return pipeline(save_encoder(random_encoder(), tmp_path_factory.mktemp("embedder")), "mean")


@pytest.fixture
def embedder(saved_embedder, tmp_path):
    return shutil.copytree(saved_embedder, tmp_path / "embedder")


def write(folder, files):
    """None removes a file."""
    for name, content in files.items():
        if content is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    "files",
    [
        *(
            {MODULE: None, f"sentence_{family}_config.json": LOWERCASE}
            for family in ("distilbert", "camembert", "albert", "xlnet")
        ),
        {MODULE: LOWERCASE, "sentence_roberta_config.json": {"do_lower_case": False}},
        {MODULE: {}, "sentence_roberta_config.json": LOWERCASE},
        {MODULE: {"unpad_inputs": False}, WHOLE: PROMPT | {"similarity_fn_name": "dot"}},
        {"modules.json": None, MODULE: LOWERCASE, WHOLE: PROMPT},
    ],
    ids="+".join,
)
def test_an_embedder_follows(files, embedder):
    with Server(write(embedder, files), "--kv-dtype=f32") as server:
        assert largest_error(embed(server, TEXTS), reference(embedder)) < TOLERANCE


def test_a_tokenizer_may_give_infinity_as_its_limit(embedder):
    edit_json(embedder / "tokenizer_config.json", model_max_length=math.inf)
    with Server(embedder, "--kv-dtype=f32") as server:
        assert largest_error(embed(server, TEXTS), reference(embedder)) < TOLERANCE


def text_as(**settings):
    usual = {"method": "forward", "method_output_name": "last_hidden_state"}
    return {"modality_config": {"text": usual | settings}, "module_output_name": "token_embeddings"}


SAME_NAMES = [module("", "Transformer"), module("1_Pooling", "Pooling")]


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        (MODULE, {"transformer_task": "fill-mask"}, "transformer_task"),
        (MODULE, text_as(method_output_name=["hidden_states", 1]), "method_output_name"),
        (MODULE, text_as(method="get_text_features"), "text.method"),
        (MODULE, text_as() | {"module_output_name": "other"}, "module_output_name"),
        (MODULE, {"modality_config": {"message": {"method": "forward"}}}, "message"),
        (MODULE, {"processing_kwargs": {"text": {"max_length": 4}}}, "processing_kwargs"),
        (MODULE, {"query_length": 4}, "query_length"),
        (MODULE, {"document_length": 4}, "document_length"),
        (MODULE, {"query_expansion": {"length": 4}}, "query_expansion"),
        (WHOLE, {"model_type": "SparseEncoder"}, "model_type"),
        (WHOLE, {"truncate_dim": 4}, "truncate_dim"),
        ("modules.json", [each | {"name": "0"} for each in SAME_NAMES], "name"),
    ],
)
def test_an_embedder_refuses(name, content, key, embedder):
    message = refusal(write(embedder, {name: content}))
    assert f"{name}: " in message and f"{key} = " in message


def test_a_reranker_without_modules_has_the_settings_of_config_json_alone(tmp_path):
    save_encoder(checkpoints.random_reranker(), tmp_path)
    write(tmp_path, {WHOLE: PROMPT | {"activation_fn": "torch.nn.modules.linear.Identity"}})
    want = CrossEncoder(str(tmp_path)).predict([("Tide?", TEXTS[1])], convert_to_tensor=True)
    with Server(tmp_path) as server:
        assert largest_error(rerank(server, "Tide?", [TEXTS[1]]), want) < TOLERANCE
        assert "activation_fn is ignored" in server.log()
