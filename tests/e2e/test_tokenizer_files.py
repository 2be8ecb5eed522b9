"""Each setting and file around tokenizer.json is followed as AutoTokenizer does, or is refused."""

import functools
import json
import random
import shutil

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Regex
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

from tokenizer_checks import ask, run_driver
from tokenizer_families import FAMILIES, byte_level
from tokenizer_texts import AWKWARD, CODE, PROSE, SCRIPTS, noise

MARKS = ["<s>", "</s>", "<unk>", "<berth>", "<Quay>", "<quay>", "<|endoftext|>", "[SEP]", "<mask>"]
TEXTS = [*PROSE, *CODE, *SCRIPTS[:3], SCRIPTS[9], *AWKWARD[:10], *noise(7, 40, MARKS)]
TEXTS += ["at</s>at", "at</s> at", " at", "a<berth>", "don ' t  12 , a . b", "a" * 101]
TEXTS += [f"a {mark} b{mark}c" for mark in MARKS]
NAMES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
ENCODER = NAMES | {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<unk>"}


def with_digits():
    return byte_level(pre.Split(Regex(r"\p{N}"), "isolated"), normalizer=norm.Lowercase())


@functools.cache
def tokenizer_json(family):
    file = json.loads((with_digits if family == "digits" else FAMILIES[family])().to_str())
    if file["post_processor"]["type"] == "Sequence":
        # A ByteLevel step anywhere would keep transformers from taking LlamaTokenizer.
        file["post_processor"] = file["post_processor"]["processors"][1]
    return json.dumps(file)


def flagged(content, **flags):
    return {"content": content, "normalized": False, "special": True} | flags


def typed(content, **flags):
    return {"__type": "AddedToken"} | flagged(content, **flags)


def named(name, **settings):
    return NAMES | {"tokenizer_class": name} | settings


def write(folder, files):
    for name, content in files.items():
        data = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(data.encode())
    return folder


def make(folder, family, model_type, config, files=None):
    own = {"tokenizer.json": tokenizer_json(family), "tokenizer_config.json": config}
    return write(folder, own | {"config.json": {"model_type": model_type}} | (files or {}))


def check(folder, texts=TEXTS, reference_folder=None):
    """Ids, pairs, token types, named tokens, size and decoded text."""
    reference = AutoTokenizer.from_pretrained(reference_folder or folder)
    requests, expected = [], []
    for text in texts:
        ids = reference(text).input_ids
        requests += [{"encode": text, "special": True}, {"decode": ids, "skip": False}]
        expected += [{"ids": ids}, {"text": reference.decode(ids)}]
    pair = reference("at sea", "in port", return_token_type_ids=True)
    requests.append({"encode": "at sea", "second": "in port", "special": True})
    expected.append({"ids": pair.input_ids, "zeros": pair.token_type_ids.count(0)})
    loaded, answers = ask(folder, requests)
    for request, answer, wanted in zip(requests, answers, expected, strict=True):
        assert {key: answer.get(key) for key in wanted} == wanted, (request, answer)
    assert loaded["names"] == reference.special_tokens_map
    assert loaded["size"] == max(reference.get_vocab().values()) + 1
    assert loaded["types"] == ("token_type_ids" in reference("at sea", "in port"))


OWN_CODE = {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}
WITH_TYPES = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
NO_TYPES = {"model_input_names": ["input_ids", "attention_mask"]}
CLEAN_UP = {"clean_up_tokenization_spaces": True}
BERTH = {"added_tokens.json": {"<berth>": 9001, "<Quay>": 9000}}
DECODER = {"added_tokens_decoder": {"9": flagged("<berth>", lstrip=True), "8": flagged("<Quay>")}}
NO_EFFECT = {
    "add_bos_token": False,
    "add_eos_token": True,
    "do_lower_case": True,
    "errors": "strict",
}
NO_EFFECT |= {"padding_side": "left", "use_default_system_prompt": True, "from_slow": True}
NO_EFFECT |= {"never_split": ["at"], "do_basic_tokenize": False, "tokenizer_file": "other.json"}
NO_EFFECT |= {"split_special_tokens": False, "init_inputs": [], "fix_mistral_regex": True}


def in_map(**entries):
    return {"special_tokens_map.json": entries}


# The family of tokenizer.json, config.json's model_type, tokenizer_config.json, and other files.
FOLLOWED = {
    # Which class is taken.
    "llama-class": ("llama2", "llama", named("LlamaTokenizer", legacy=False)),
    "llama-fast": ("llama2", "smollm3", named("LlamaTokenizerFast")),
    "no-class": ("llama2", "llama", NAMES | {"legacy": False, "add_prefix_space": False}),
    "plain-class": ("digits", "qwen3", named("PreTrainedTokenizerFast")),
    "python-backend": ("digits", "llama", named("PreTrainedTokenizer")),
    "mistral-distrusts": ("llama2", "mistral", named("LlamaTokenizer", legacy=False)),
    "phi3-distrusts": ("digits", "phi3", named("GPT2Tokenizer")),
    "qwen2-distrusts": ("digits", "qwen2", named("LlamaTokenizerFast")),
    "qwen2-distrusts-plain": ("digits", "qwen2", named("PreTrainedTokenizerFast")),
    "qwen3-trusts": ("digits", "qwen3", named("GPT2Tokenizer")),
    "own-code-ends-distrust": ("digits", "qwen2", named("GPT2Tokenizer") | OWN_CODE),
    "llama-class-on-bytes": ("llama3", "llama", named("LlamaTokenizer")),
    "class-in-config-json": (
        "llama2",
        "llama",
        NAMES,
        {"config.json": {"model_type": "llama", "tokenizer_class": "LlamaTokenizer"}},
    ),
    # What each class builds.
    "legacy": ("mistral", "llama", named("LlamaTokenizer", legacy=True)),
    "legacy-null": ("llama2", "llama", named("LlamaTokenizer", legacy=None, add_prefix_space=None)),
    "llama-no-prefix": ("llama2", "llama", named("LlamaTokenizer", add_prefix_space=False)),
    "llama-no-unknown": ("some-bytes", "llama", {"tokenizer_class": "LlamaTokenizer"}),
    "code-llama": ("llama2", "llama", named("CodeLlamaTokenizer", legacy=True)),
    "code-llama-no-prefix": ("gemma", "llama", named("CodeLlamaTokenizer", add_prefix_space=False)),
    "gemma": ("llama2", "gemma2", NAMES),
    "gemma-defaults": ("gemma", "gemma3_text", {"unk_token": "<unk>"}),
    "gpt2": ("digits", "gpt2", {}),
    "gpt2-prefix": ("llama3", "llama", named("GPT2TokenizerFast", add_prefix_space=True)),
    "gpt-neox": ("llama3", "llama", named("GPTNeoXTokenizer", add_bos_token=True)),
    "qwen": ("llama3", "qwen3_moe", {}),
    "qwen-prefix": ("digits", "qwen3", {"add_prefix_space": True}),
    "roberta": ("llama3", "roberta", {}),
    "bart": ("digits", "roberta", named("BartTokenizer")),
    "bert": ("word-piece-short", "bert", ENCODER),
    "bert-defaults": ("bert", "bert", {"unk_token": "<unk>"}),
    "distilbert": ("bert", "bert", ENCODER | named("DistilBertTokenizer", do_lower_case=False)),
    "electra": ("bert", "roberta", ENCODER | named("ElectraTokenizerFast", strip_accents=False)),
    "xlm-roberta": ("unigram-unsplit", "xlm-roberta", {}),
    "xlm-roberta-null-prefix": ("unigram", "xlm-roberta", {"add_prefix_space": None}),
    # Other settings.
    "types-given": ("bert", "bert", named("PreTrainedTokenizerFast") | WITH_TYPES),
    "types-not-given": ("bert", "bert", ENCODER | NO_TYPES),
    "clean-up-word-piece": ("bert", "bert", ENCODER | CLEAN_UP),
    "clean-up-unigram": ("unigram", "llama", CLEAN_UP),
    "clean-up-spares-bpe": ("qwen", "llama", CLEAN_UP),
    "no-effect-plain": ("llama3", "mistral", NAMES | NO_EFFECT),
    "no-effect-llama": ("llama2", "llama", named("LlamaTokenizer") | NO_EFFECT),
    "no-effect-bert": ("bert", "bert", ENCODER | NO_EFFECT),
    # Added and special tokens.
    "added-tokens-json": ("qwen", "llama", {}, BERTH),
    "added-tokens-json-normalized": ("uncased", "llama", {}, BERTH),
    "added-tokens-json-named": ("uncased", "llama", {"pad_token": "<Quay>"}, BERTH),
    "added-tokens-json-late-list": (
        "uncased",
        "llama",
        {},
        BERTH | in_map(additional_special_tokens=["<Quay>"]),
    ),
    "added-tokens-json-hidden": ("qwen", "llama", {"added_tokens_decoder": {}}, BERTH),
    "decoder": ("qwen", "llama", DECODER),
    "decoder-hides-the-file's": ("qwen", "gpt2", DECODER),
    "qwen-drops-flags": ("qwen", "qwen3", DECODER | {"pad_token": "<berth>"}),
    "new-names": (
        "qwen",
        "llama",
        {"mask_token": "<mask>", "x_token": "<Quay>", "bos_token": "[SEP]"},
    ),
    "name-with-flags": ("qwen", "llama", {"pad_token": typed("<berth>", rstrip=True)}),
    "empty-name": ("qwen", "llama", {"pad_token": ""}),
    "map-with-flags": (
        "uncased",
        "llama",
        {"pad_token": "<berth>"},
        in_map(pad_token=flagged("<Quay>", normalized=True, lstrip=True)),
    ),
    "listed": ("qwen", "llama", {"additional_special_tokens": ["<Quay>", "<berth>"]}),
    "newer-list-wins": (
        "qwen",
        "llama",
        {"additional_special_tokens": ["<Quay>"], "extra_special_tokens": ["<berth>"]},
        in_map(extra_special_tokens=["<mask>"], additional_special_tokens=["[SEP]"]),
    ),
    "listed-in-the-map": ("qwen", "llama", {}, in_map(additional_special_tokens=["<berth>"])),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_setting_is_followed(name, tmp_path):
    check(make(tmp_path, *FOLLOWED[name]))


def test_random_mixes_of_token_settings(tmp_path):
    rng = random.Random(0)
    fresh = ["<berth>", "<Quay>", "<mask>", "[SEP]", "</s>", "at"]

    def token():
        flags = {name: rng.random() < 0.4 for name in ["lstrip", "rstrip", "single_word"]}
        return flagged(rng.choice(fresh), **flags)

    def some(**choices):
        return {key: value for key, value in choices.items() if rng.random() < 0.4}

    def settings(form):
        return some(
            pad_token=rng.choice([None, rng.choice(fresh), form(token())]),
            sep_token=rng.choice(fresh),
            additional_special_tokens=rng.sample(fresh, rng.randint(0, 2)),
            extra_special_tokens=rng.choice([rng.sample(fresh, 1), {"x": rng.choice(fresh)}]),
        )

    bases = [("qwen", "llama", {}), ("qwen", "qwen3", {}), ("qwen", "gpt2", {})]
    bases += [("llama2", "llama", named("LlamaTokenizer")), ("gemma", "gemma2", NAMES)]
    for i in range(40):
        family, model_type, config = rng.choice(bases)
        config = config | settings(lambda entry: {"__type": "AddedToken"} | entry)
        config |= some(added_tokens_decoder={str(rng.randrange(99)): token() for _ in range(2)})
        ids = {content: 9000 + rng.randrange(99) for content in rng.sample(fresh[:4], 2)}
        files = some(**{"added_tokens.json": ids, "special_tokens_map.json": settings(dict)})
        (folder := tmp_path / str(i)).mkdir()
        check(make(folder, family, model_type, config, files), TEXTS[-15:])


def test_padding_names_the_pad_token(tmp_path):
    tokenizer = FAMILIES["qwen"]()
    tokenizer.enable_padding(pad_token="<berth>")
    check(make(tmp_path, "qwen", "llama", {}, {"tokenizer.json": tokenizer.to_str()}))


@pytest.mark.parametrize("version", ["4.57.3", "5.0.0"])
def test_fix_mistral_regex(version, tmp_path):
    file = json.loads(tokenizer_json("llama3"))
    vocabulary = file["model"]["vocab"]
    vocabulary |= {f"filler{i}": i for i in range(len(vocabulary), 100_001)}
    config = {"model_type": "mistral", "transformers_version": version}
    files = {"tokenizer.json": file, "config.json": config}
    check(make(tmp_path, "llama3", "mistral", {"fix_mistral_regex": True}, files))


@pytest.mark.parametrize("listed", [{}, {"chat_control_tokens": ["<Quay>"]}])
def test_a_model_may_ask_for_more_control_tokens(listed, tmp_path):
    config = {"sanitize_control_tokens": True, "chat_template": "{{ messages[0].content }}<berth>"}
    reference = AutoTokenizer.from_pretrained(
        make(tmp_path, "qwen", "llama", config | listed, BERTH)
    )
    tokens = []
    for text in ["<berth>", "<Quay>"]:
        ids = reference.apply_chat_template([{"role": "user", "content": text}], return_dict=False)
        plain = [{"begin": 0, "end": len(text)}]
        request = {"encode": text + "<berth>", "special": False, "plain": plain}
        assert ask(tmp_path, [request])[1] == [{"ids": ids}]
        tokens.append(len(ids) == 2)
    assert tokens == [bool(listed), not listed]


FORCED = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
REFUSED = [
    ({"split_special_tokens": True}, "split_special_tokens"),
    ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, "fast_tokenizer_files"),
    ({"init_inputs": [{"a": 0}]}, "init_inputs"),
    ({"vocab": {"a": 0}}, "vocab"),
    ({"merges": ["a b"]}, "merges"),
    ({"post_processor": {"type": "ByteLevel"}}, "post_processor"),
    ({"gguf_file": "model.gguf"}, "gguf_file"),
    (CLEAN_UP | {FORCED: True}, FORCED),
    (named("T5Tokenizer"), 'tokenizer_class "T5Tokenizer" is not supported'),
    (named("BertTokenizer"), 'tokenizer_class "BertTokenizer" does not fit'),
    (named("GemmaTokenizer"), 'tokenizer_class "GemmaTokenizer" does not fit'),
    (named("OwnTokenizer") | OWN_CODE, "auto_map.AutoTokenizer names a tokenizer in Python"),
    ({"eos_token": "<berth>"}, 'eos_token "<berth>" is not a token'),
    ({"model_input_names": "input_ids"}, "model_input_names"),
]


@pytest.mark.parametrize(("config", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_setting_is_refused_by_name(config, words, tmp_path):
    error = run_driver(make(tmp_path, "qwen", "llama", config))[0]["error"]
    assert f"tokenizer_config.json: {words}" in error


def test_infilling_is_refused(tmp_path):
    make(tmp_path, "llama2", "llama", named("CodeLlamaTokenizer"))
    [answer] = ask(tmp_path, [{"encode": "a<FILL_ME>b", "special": True}])[1]
    assert "fill_token" in answer["error"]


def test_a_class_that_no_file_names_does_not_garble_a_vocabulary_of_another_kind(tmp_path):
    make(tmp_path, "qwen", "gemma2", {})
    ids = FAMILIES["qwen"]().encode(PROSE[0]).ids
    assert ask(tmp_path, [{"encode": PROSE[0], "special": True}])[1] == [{"ids": ids}]


# With no tokenizer.json


def vocabulary_files(family):
    model = json.loads(tokenizer_json(family))["model"]
    if "merges" not in model:
        return {"vocab.txt": "".join(t + "\n" for t in model["vocab"] if t.split() == [t])}
    merges = "".join(" ".join(pair) + "\n" for pair in model["merges"])
    return {"vocab.json": model["vocab"], "merges.txt": "#version: 0.2\n" + merges}


@pytest.mark.parametrize(
    ("family", "model_type", "config", "files"),
    [
        ("bert", "bert", ENCODER, {}),
        ("bert", "bert", ENCODER | {"do_lower_case": False}, BERTH),
        ("qwen", "gpt2", NAMES, BERTH),
        ("qwen", "gpt2", NAMES | {"add_bos_token": True}, {}),
        ("qwen", "qwen2", NAMES | {"add_eos_token": True} | DECODER, {}),
        ("qwen", "roberta", {}, {}),
    ],
)
def test_files_of_a_vocabulary(family, model_type, config, files, tmp_path):
    make(tmp_path, family, model_type, config, vocabulary_files(family) | files)
    (tmp_path / "tokenizer.json").unlink()
    check(tmp_path)


@pytest.mark.parametrize(("family", "model_type"), [("bert", "bert"), ("qwen", "gpt2")])
def test_a_vocabulary_as_windows_saves_it(family, model_type, tmp_path):
    settings = {"config.json": {"model_type": model_type}, "tokenizer_config.json": ENCODER}
    clean = vocabulary_files(family)
    saved = {
        name: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
        for name, text in clean.items()
        if name.endswith(".txt")
    }
    (tmp_path / "clean").mkdir()
    write(tmp_path / "clean", settings | clean)
    check(write(tmp_path, settings | clean | saved), reference_folder=tmp_path / "clean")


def test_every_line_of_a_vocabulary_has_an_id(tmp_path):
    lines = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nat\n\n\u2028\nsea \nat\n##t\na"
    check(write(tmp_path, {"config.json": {"model_type": "bert"}, "vocab.txt": lines}))


def test_published_vocabulary(tmp_path):
    for name in ["vocab.txt", "tokenizer_config.json", "config.json"]:
        shutil.copy(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name), tmp_path)
    check(tmp_path, ["Tides turn at SIX?", "Tidés ebb", *TEXTS])


@pytest.mark.parametrize(
    ("model_type", "files", "words"),
    [
        ("llama", {"tokenizer.model": "x"}, "tokenizer.model is not supported"),
        ("llama", {"vocab.txt": "a\n"}, "vocab.txt is not supported"),
        ("gpt2", {"vocab.json": {"a": 0}}, "merges.txt"),
        ("bert", {"vocab.txt": "a\n"}, '"[UNK]" is not in the vocabulary'),
        ("bert", {"vocab.txt": "\n"}, "vocab.txt: model.vocab has no tokens"),
        ("bert", {"vocab.txt": "[UNK]", "added_tokens.json": {"a": "b"}}, "added_tokens.json: a"),
        ("bert", {}, "tokenizer.json"),
    ],
)
def test_files_that_make_no_tokenizer(model_type, files, words, tmp_path):
    write(tmp_path, {"config.json": {"model_type": model_type}} | files)
    assert words in run_driver(tmp_path)[0]["error"]
