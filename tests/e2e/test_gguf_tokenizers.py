"""Tokenizers from GGUF metadata, on the real vocabularies and the answers in llama.cpp's source."""

import pytest
import sentencepiece

import llama_cpp_tools
from gguf_models import rewrite
from tokenizer_checks import ask, run_driver
from tokenizer_texts import CODE, PROSE, SCRIPTS, noise

LOSSLESS = ["gpt-2", "llama-bpe", "qwen2", "qwen35", "refact", "starcoder", "command-r", "mpt"]


def vocabulary(name):
    return llama_cpp_tools.source() / f"models/ggml-vocab-{name}.gguf"


@pytest.mark.parametrize(
    "name",
    [*LOSSLESS, "deepseek-coder", "deepseek-llm", "gemma-4", "llama-spm", "phi-3", "bert-bge"],
)
def test_ids_are_those_that_llama_cpp_is_held_to(name):
    file = vocabulary(name)
    separator = "\n__ggml_vocab_test__\n"
    texts = (
        file.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    )
    wanted = [list(map(int, line.split())) for line in file.with_suffix(".gguf.out").open()]
    assert len(texts) > 40
    requests = [{"encode": text, "special": False} for text in texts]
    requests += [{"decode": ids, "skip": False} for ids in wanted]
    answers = ask(file, requests)[1]
    assert [answer["ids"] for answer in answers[: len(texts)]] == wanted
    if name != "bert-bge":
        assert [answer["streamed"] for answer in answers[len(texts) :]] == texts


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("llama-bpe", [128000], []),
        ("llama-spm", [1], []),
        ("qwen2", [], []),
        ("bert-bge", [101], [102]),
        ("nomic-bert-moe", [0], [2]),
    ],
)
def test_special_tokens_are_added_as_the_file_or_its_kind_says(name, before, after):
    bare, marked = ask(
        vocabulary(name), [{"encode": "Hello", "special": s} for s in (False, True)]
    )[1]
    assert marked["ids"] == before + bare["ids"] + after


def test_merging_by_score_is_sentencepieces(converted):
    reference = sentencepiece.SentencePieceProcessor(str(converted / "phi3/tokenizer.model"))
    texts = [
        reference.normalize(text).replace("▁", " ").strip()
        for text in PROSE + CODE + SCRIPTS + noise(1, 300)
    ]
    # The file has no normalizer, so these are the texts that the library's leaves alone.
    texts = [text for text in texts if reference.normalize(text).replace("▁", " ") == " " + text]
    assert len(texts) > 250
    answers = ask(converted / "phi3.gguf", [{"encode": text, "special": False} for text in texts])[
        1
    ]
    assert [answer["ids"] for answer in answers] == reference.encode(texts)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pre": "new-kind"}, 'tokenizer.ggml.pre = "new-kind" is not supported; the names are'),
        ({"pre": None}, "tokenizer.ggml.pre is missing"),
        ({"model": "rwkv"}, 'tokenizer.ggml.model "rwkv" is not supported'),
        ({"merges": None}, "tokenizer.ggml.merges must be an array"),
        ({"merges": ["i nn"]}, 'merges[0] needs "nn"'),
        ({"token_type": [1, 1]}, "token_type must be an array with an entry for each of the 300"),
        ({"eos_token_id": 300}, "tokenizer.ggml.eos_token_id is 300, which is no token"),
        ({"add_bos_token": True, "bos_token_id": None}, "add_bos_token needs a token"),
        ({"suppress_tokens": [5]}, "tokenizer.ggml.suppress_tokens [5] is not supported"),
    ],
)
def test_what_cannot_be_done_is_refused_by_its_key(keys, message, converted, tmp_path):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    file = rewrite(converted / "llama.gguf", tmp_path / "m.gguf", keys)
    assert message in run_driver(file)[0]["error"]
