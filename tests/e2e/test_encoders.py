"""Each encoder, pooling and head on a small random checkpoint, against sentence-transformers."""

import json
import random

import grpc
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModelForMaskedLM

from checkpoints import (
    GEMMA4_SMALL,
    edit_json,
    random_encoder,
    random_model,
    random_reranker,
    save_encoder,
)
from server import Server, pb, run
from vectors import embed, largest_error, rerank

TOLERANCE = 1e-4
# In int16 these random models' elements, of up to 3, are about as close as in f16.
ARITHMETICS = [("--kv-dtype=f32", TOLERANCE), ("--kv-dtype=scaled16", 5e-3)]
# A byte is a token. RoBERTa gives <pad> no position of its own.
TEXTS = ["".join(random.Random(n).choices("abc dEF.", k=n)) + "x" for n in (0, 13, 14, 62, 200)]
TEXTS += ["", "one <pad> two", " Spaces "]
BIASED = {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "classifier_bias": True}
BOTH_WAYS = {"use_bidirectional_attention": True, "sliding_window": 9}
BOTH_WAYS |= {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}


def pipeline(folder, pooling, *more, **options):
    """Saves the checkpoint in `folder` again, as sentence-transformers does."""
    transformer = modules.Transformer(str(folder))
    stages = [transformer, modules.Pooling(48, pooling), *more]
    SentenceTransformer(modules=stages, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def reference(folder, texts=TEXTS, **options):
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    return model.encode(texts, convert_to_tensor=True, **options)


@pytest.mark.parametrize(
    ("make", "family", "settings", "pooling"),
    [
        (random_encoder, "bert", {}, "mean"),
        (random_encoder, "bert", {"hidden_act": "gelu_new"}, "max"),
        (random_encoder, "roberta", {}, "cls"),
        (random_encoder, "xlm-roberta", {}, "lasttoken"),
        (random_encoder, "modernbert", {}, "mean"),
        (random_encoder, "modernbert", BIASED, "cls"),
        (random_encoder, "mpnet", {}, "mean"),
        (random_encoder, "distilbert", {}, "mean"),
        (random_encoder, "nomic_bert", {}, "mean"),
        (random_encoder, "gemma3_text", BOTH_WAYS, "mean"),
        (random_encoder, "gemma4_text", GEMMA4_SMALL, "mean"),
        (random_encoder, "qwen3", {}, "lasttoken"),
        (random_encoder, "mistral", {"sliding_window": 9}, "mean"),
        (random_model, "llama", {}, "lasttoken"),
    ],
)
def test_embeddings_match_and_have_the_same_bits_alone(make, family, settings, pooling, tmp_path):
    pipeline(save_encoder(make(family, **settings), tmp_path), pooling)
    want = reference(tmp_path)
    for flag, tolerance in ARITHMETICS:
        with Server(tmp_path, flag, "--max-batch-tokens", 16) as server:
            packed = embed(server, TEXTS)
            assert largest_error(packed, want) < tolerance
            assert torch.equal(torch.cat([embed(server, [text]) for text in TEXTS]), packed)
            keeps_keys = family in ("qwen3", "llama")
            assert (server.load().kv_cache.total_pages > 0) == keeps_keys


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {}),
        ("bert", {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}),
        ("roberta", {}),
        ("xlm-roberta", {}),
        ("mpnet", {}),
        ("distilbert", {}),
        ("nomic_bert", {}),
        ("qwen3", {"pad_token_id": 1}),
        ("modernbert", {}),
        ("modernbert", BIASED | {"classifier_pooling": "mean"}),
    ],
)
def test_rerankers_match_and_have_the_same_bits_alone(family, settings, tmp_path):
    save_encoder(random_reranker(family, **settings), tmp_path)
    documents = [text for text in TEXTS if text]
    model = CrossEncoder(str(tmp_path), device="cpu")
    want = model.predict([("which one?", text) for text in documents], convert_to_tensor=True)
    assert want.std() > 10 * TOLERANCE
    with Server(tmp_path) as server:
        packed = rerank(server, "which one?", documents)
        assert largest_error(packed, want) < TOLERANCE
        assert [
            rerank(server, "which one?", [text]).item() for text in documents
        ] == packed.tolist()


def test_a_reranker_as_sentence_transformers_saves_it(tmp_path):
    save_encoder(random_reranker(), tmp_path)
    model = CrossEncoder(str(tmp_path), activation_fn=torch.nn.Identity(), max_length=40)
    model.save(str(tmp_path), create_model_card=False)
    want = model.predict([(TEXTS[3], text) for text in TEXTS[:5]], convert_to_tensor=True)
    with Server(tmp_path) as server:
        assert largest_error(rerank(server, TEXTS[3], TEXTS[:5], truncate=True), want) < TOLERANCE


PAIR_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}{% endfor %}</s>Is it a match?"
)


@pytest.mark.parametrize("tied", [False, True])
def test_a_language_model_reranks_by_two_logits_as_qwen3_reranker_does(tied, tmp_path):
    save_encoder(random_model("qwen3", tie_word_embeddings=tied), tmp_path)
    (tmp_path / "chat_template.jinja").write_text(PAIR_TEMPLATE)
    transformer = modules.Transformer(str(tmp_path), transformer_task="text-generation")
    model = CrossEncoder(
        modules=[transformer, LogitScore(17, 42)],
        prompts={"query": "Judge."},
        default_prompt_name="query",
        device="cpu",
    )
    model.max_seq_length = 120
    model.save(str(tmp_path), create_model_card=False)
    model = CrossEncoder(str(tmp_path), device="cpu")
    want = model.predict([("which?", text) for text in TEXTS[:5]], convert_to_tensor=True)
    assert want.std() > 10 * TOLERANCE
    with Server(tmp_path, "--kv-dtype=f32") as server:
        packed = rerank(server, "which?", TEXTS[:5], truncate=True)
        assert largest_error(packed, want) < TOLERANCE
        assert [rerank(server, "which?", [t]).item() for t in TEXTS[:4]] == packed[:4].tolist()
        with pytest.raises(grpc.RpcError, match=r"documents\[4\] with the query has .* 120"):
            rerank(server, "which?", TEXTS[:5])


def test_dense_layers_prompts_lowercasing_and_the_limit_come_from_the_files(tmp_path):
    torch.manual_seed(0)
    last = modules.Dense(20, 7, bias=False, activation_function=torch.nn.Identity())
    pipeline(
        save_encoder(random_encoder(), tmp_path),
        "mean",
        *(modules.Dense(48, 20), last, modules.Normalize()),
        prompts={"query": "Q: ", "passage": "P: "},
        default_prompt_name="passage",
    )
    edit_json(tmp_path / "sentence_bert_config.json", max_seq_length=40, do_lower_case=True)
    (tmp_path / "sentence_bert_config.json").rename(tmp_path / "sentence_roberta_config.json")
    with Server(tmp_path, "--kv-dtype=f32") as server:
        assert largest_error(embed(server, TEXTS, truncate=True), reference(tmp_path)) < TOLERANCE
        got = embed(server, TEXTS, truncate=True, prompt_name="query")
        assert largest_error(got, reference(tmp_path, prompt_name="query")) < TOLERANCE
        with pytest.raises(grpc.RpcError, match=r"inputs\[3\] has 68 tokens.* 40"):
            embed(server, TEXTS)
        info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
        assert (info.dimensions, info.max_input_tokens) == (7, 40)


def test_an_old_checkpoint_for_masked_words_is_pooled_by_the_mean(tmp_path):
    save_encoder(random_model("bert", kind=AutoModelForMaskedLM), tmp_path)
    want = reference(tmp_path)
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(tmp_path / "model.safetensors").items()
    }
    save_file(old, tmp_path / "model.safetensors")
    with Server(tmp_path, "--kv-dtype=f32") as server:
        assert largest_error(embed(server, TEXTS), want) < TOLERANCE
        with pytest.raises(grpc.RpcError) as error:
            server.generate("hello")
        assert error.value.code() == grpc.StatusCode.FAILED_PRECONDITION


def test_an_embedder_that_names_a_class_for_generation_and_has_no_head(tmp_path):
    pipeline(save_encoder(random_encoder("qwen3"), tmp_path), "lasttoken")
    edit_json(tmp_path / "config.json", architectures=["Qwen3ForCausalLM"])
    edit_json(tmp_path / "sentence_bert_config.json", max_seq_length=210)
    with Server(tmp_path, "--kv-dtype", "f32") as server:
        assert "context 210 tokens" in server.log() and "holds less" not in server.log()
        assert largest_error(embed(server, TEXTS), reference(tmp_path)) < TOLERANCE


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = save_encoder(random_encoder(), tmp_path_factory.mktemp("embedder"))
    return pipeline(folder, "mean", modules.Dense(48, 20), prompts={"query": "Q: "})


def module(path, kind):
    return {"path": path, "type": f"sentence_transformers.models.{kind}"}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, '"weightedmean" is not'),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, '"cls+mean" is not'),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt = false is not"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "activation_function"),
        ("2_Dense/config.json", {"out_features": 21}, "linear.bias has shape [20]"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "not one of the"),
        ("sentence_bert_config.json", {"max_seq_length": 0}, "must be at least 1"),
        ("sentence_bert_config.json", {"config_args": {"a": 1}}, "config_args"),
        ("modules.json", [module("", "Transformer")], "must list a Transformer and a Pooling"),
        ("modules.json", [module("", "Transformer"), module("1", "LSTM")], "LSTM"),
        ("modules.json", [module("", "Transformer"), module("../x", "Pooling")], "outside"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, change, message, embedder):
    path = embedder / name
    original = path.read_text()
    changed = change if isinstance(change, list) else json.loads(original) | change
    path.write_text(json.dumps(changed))
    try:
        result = run("info", embedder)
    finally:
        path.write_text(original)
    assert result.returncode == 1
    assert message in result.stderr
