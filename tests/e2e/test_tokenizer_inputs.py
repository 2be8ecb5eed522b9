"""Pairs, truncation, plain ranges and the encoders' tokenizers, against transformers."""

import base64
import json
import random
import shutil

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

from tokenizer_checks import ask, check_texts, reference_in, run_driver, save
from tokenizer_families import FAMILIES, SPECIALS, byte_level
from tokenizer_texts import FRAGMENTS, OLD_CHARACTERS, WRITTEN, noise

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Cuts of these tie, and the last bit of a score decides.
REPEATS = [f"{lead}{c * n}" for c in "0129.!-=ahoz哈つ" for n in range(2, 14) for lead in ["", "x"]]


def write(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def check_with_transformers(folder, texts):
    reference = AutoTokenizer.from_pretrained(folder)
    rng = random.Random(0)
    requests = [{"encode": text, "special": True} for text in texts]
    expected = [{"ids": ids} for ids in reference(texts).input_ids]
    for _ in range(60):
        first, second, limit = rng.choice(texts), "a" + rng.choice(texts), rng.randint(6, 60)
        cut = {"truncation": True, "max_length": limit}
        pair = reference(first, second, return_token_type_ids=True, **cut)
        request = {"encode": first, "special": True, "max": limit, "truncate": True}
        requests += [request, request | {"second": second}]
        expected += [
            {"ids": reference(first, **cut).input_ids},
            {"ids": pair.input_ids, "zeros": pair.token_type_ids.count(0)},
        ]
    loaded, answers = ask(folder, requests)
    assert loaded["names"] == reference.special_tokens_map
    for request, answer, wanted in zip(requests, answers, expected, strict=True):
        assert answer == wanted, request


@pytest.mark.parametrize(
    "repo",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-cased",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        MULTILINGUAL,
    ],
)
def test_published_model(repo, tmp_path):
    for name in ["tokenizer.json", "tokenizer_config.json", "config.json"]:
        shutil.copy(hf_hub_download(repo, name), tmp_path)
    extra = ["[MASK]", "[sep]", "<mask>", "</s>", "＜/s＞", "<unk>", "\r\n"]
    texts = [*WRITTEN, *REPEATS, *noise(1, 500, extra), "".join(OLD_CHARACTERS)]
    check_with_transformers(tmp_path, texts)


def test_ties_without_a_class(tmp_path):
    """tokenizers reads some scores one bit away from Python, and so cuts "つつつ" otherwise."""
    shutil.copy(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json"), tmp_path)
    check_texts(tmp_path, REPEATS)


NAMES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<unk>"}
NAMES |= {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<unk>"}


@pytest.mark.parametrize(
    ("family", "model_type", "config"),
    [
        ("bert", "bert", {}),
        ("bert", "bert", {"do_lower_case": False, "strip_accents": True}),
        ("bert", "bert", {"tokenize_chinese_chars": False, "truncation_side": "left"}),
        ("bert", "bert", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        ("bert", "modernbert", {"tokenizer_class": "BertTokenizer"}),
        ("qwen", "roberta", {"add_prefix_space": True}),
        ("gpt2-prefix-space", "bert", {"tokenizer_class": "RobertaTokenizerFast"}),
    ],
)
def test_class_rebuilds_the_stages(family, model_type, config, tmp_path):
    save(FAMILIES[family](), tmp_path)
    write(tmp_path, "config.json", {"model_type": model_type})
    write(tmp_path, "tokenizer_config.json", NAMES | config)
    check_with_transformers(tmp_path, [*WRITTEN, *noise(2, 100, SPECIALS)])


@pytest.fixture(scope="module")
def charsmap():
    with open(hf_hub_download(MULTILINGUAL, "tokenizer.json"), encoding="utf-8") as file:
        return base64.b64decode(json.load(file)["normalizer"]["precompiled_charsmap"])


@pytest.mark.parametrize("config", [{}, {"add_prefix_space": False}])
def test_xlm_roberta_keeps_only_the_character_map(config, charsmap, tmp_path):
    vocab = json.loads(FAMILIES["unigram"]().to_str())["model"]["vocab"][3:-5]
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer = Tokenizer(models.Unigram([(t, 0) for t in specials] + [*map(tuple, vocab)], 3))
    tokenizer.normalizer = norm.Sequence([norm.Precompiled(charsmap), norm.Lowercase()])
    tokenizer.pre_tokenizer = pre.Metaspace()
    write(save(tokenizer, tmp_path), "config.json", {"model_type": "xlm-roberta"})
    write(tmp_path, "tokenizer_config.json", config)
    check_with_transformers(tmp_path, [*WRITTEN, *REPEATS, *noise(2, 100, specials)])


@pytest.mark.parametrize("newer", [False, True])
def test_tokens_of_the_config_files(newer, tmp_path):
    tokenizer = FAMILIES["qwen"]()
    size = tokenizer.get_vocab_size()
    tokenizer.enable_truncation(5, direction="left")
    tokenizer.enable_padding(length=50, pad_token="<unk>")
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": {"__type": "AddedToken", "content": "<s>", "special": True},
        "eos_token": "</s>",
        "sep_token": None,
        "pad_token": "<unk>",
        "add_bos_token": True,
        "image_token": "<s>",
        "extra_special_tokens": {"turn": "9"},
    }
    if newer:
        config["added_tokens_decoder"] = {
            "2": {"content": "</s>", "special": True, "normalized": False, "rstrip": True},
            str(size + 1): {"content": "<later>", "special": False, "normalized": True},
            str(size): {"content": "<new>", "special": True, "normalized": False},
        }
    write(save(tokenizer, tmp_path), "tokenizer_config.json", config)
    write(tmp_path, "special_tokens_map.json", {"eos_token": "<s>", "cls_token": "</s>"})
    check_with_transformers(tmp_path, noise(3, 200, [*SPECIALS, "<new>", "<later>"]))


# The character map


def test_character_map_goes_by_grapheme(charsmap, tmp_path):
    rng = random.Random(0)
    bases = "aAeｅªÅ²ﬁ \r\n\0\x01\xa0\u0600ｶか각ᄀ™‼🇵"
    marks = "\u0301\u0323\u0308\u200d\ufe0f\u3099ﾞ\u1161\u11a8\u093e\n🇹"
    clusters = [rng.choice(bases) + "".join(rng.choices(marks, k=i % 3)) for i in range(300)]
    folder = save(byte_level(normalizer=norm.Precompiled(charsmap)), tmp_path)
    check_texts(folder, [*WRITTEN, *clusters, *noise(3, 300, clusters), "".join(OLD_CHARACTERS)])


def test_damaged_character_map_is_refused_or_harmless(charsmap, tmp_path):
    reference = byte_level()
    file = json.loads(reference.to_str())
    request = {"encode": "".join(OLD_CHARACTERS[::7]).replace("\ufffd", ""), "special": False}

    def answers(blob):
        text = blob if isinstance(blob, str) else base64.b64encode(blob).decode()
        normalizer = {"type": "Precompiled", "precompiled_charsmap": text}
        write(tmp_path, "tokenizer.json", file | {"normalizer": normalizer})
        return run_driver(tmp_path, [request])

    refused = {"!": "not base64", b"": "cut short", charsmap[:999]: "cut short"}
    for blob, words in (refused | {charsmap + b"\xff": "not valid UTF-8"}).items():
        assert words in answers(blob)[0]["error"]
    rng = random.Random(0)
    trie_size = int.from_bytes(charsmap[:4], "little")
    for _ in range(10):
        blob = bytearray(charsmap)
        for _ in range(5000):
            blob[rng.randrange(8, trie_size)] = rng.randrange(256)
        text = reference.decode(answers(bytes(blob))[1]["ids"])
        assert text and "\ufffd" not in text


# Pairs and truncation


def templated(pair):
    tokenizer = byte_level()
    specials = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, specials)
    return tokenizer


def bare():
    tokenizer = byte_level()
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


LAYOUTS = {name: FAMILIES[name] for name in ["bert", "unigram", "unigram-unsplit", "llama2"]}
LAYOUTS |= {"bare": bare, "reversed": lambda: templated("<s> $B:0 </s>:1 $A:1")}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pairs_and_truncation(layout, side, tmp_path):
    reference = reference_in(save(LAYOUTS[layout](), tmp_path))
    write(tmp_path, "tokenizer_config.json", {"truncation_side": side})
    rng = random.Random(4)
    texts = WRITTEN + noise(4, 100, SPECIALS)
    requests, expected = [], []
    for i in range(400):
        inputs, special, limit = (
            rng.choices(texts, k=1 + (i % 4 > 0)),
            i % 5 > 0,
            rng.randint(5, 50),
        )
        request = dict(zip(["encode", "second"], inputs, strict=False))
        for truncate in [False, True]:
            reference.no_truncation()
            if truncate:
                reference.enable_truncation(limit, direction=side)
            encoding = reference.encode(*inputs, add_special_tokens=special)
            wanted = {"ids": encoding.ids}
            if len(inputs) == 2:
                wanted["zeros"] = encoding.type_ids.count(0)
            if len(encoding.ids) > limit:
                wanted = {"error": f"the text has more than {limit} tokens"}
            requests.append(request | {"special": special, "max": limit, "truncate": truncate})
            expected.append(wanted)
    for request, answer, wanted in zip(requests, ask(tmp_path, requests)[1], expected, strict=True):
        assert answer == wanted, request


@pytest.mark.parametrize("family", ["bert", "word-piece-no-prefix", "unigram", "llama3", "llama2"])
def test_one_huge_word(family, tmp_path):
    reference = reference_in(save(FAMILIES[family](), tmp_path))
    size = 400 if family == "word-piece-no-prefix" else 20_000  # The reference is slow there.
    for text in ["=" * (size + 1), "ab" * size, "🦑" * size]:
        ids = reference.encode(text, add_special_tokens=False).ids
        request = {"encode": text, "special": False}
        limits = [{"max": len(ids)}, {"max": len(ids) - 1}, {"max": 7, "truncate": True}]
        fits, refused, cut = ask(tmp_path, [request | limit for limit in limits])[1]
        assert fits == {"ids": ids} and "more than" in refused["error"] and cut == {"ids": ids[:7]}


def test_truncation_stops_reading(tmp_path):
    """With no unknown token, this tokenizer fails on reaching the question mark."""
    save(Tokenizer(models.Unigram([("a", -1), ("b", -1), ("aa", -1)], None)), tmp_path)
    request = {"encode": "ab" * 100 + "?", "special": True}
    endless = request | {"encode": "a" * 5000 + "?", "max": 3}
    requests = [request, request | {"max": 3, "truncate": True}, endless]
    whole, cut, refused = ask(tmp_path, requests)[1]
    assert "no token for" in whole["error"] and cut == {"ids": [0, 1, 0]}
    assert "more than 3 tokens" in refused["error"]


def unigram_file(vocab, unk_id=None):
    return {"model": {"type": "Unigram", "vocab": vocab, "unk_id": unk_id}}


@pytest.mark.parametrize(
    ("file", "config", "words"),
    [
        ("$A:1 $B:0", {}, "pair: token types must be 0 and then 1"),
        ("$A:0 $B:1 </s>:2", {}, "pair: token types must be 0 and then 1"),
        ("$A $B $B", {}, "each text exactly once"),
        ("$A $B", {"truncation_side": "middle"}, 'truncation_side "middle" is not supported'),
        ("$A $B", {"split_special_tokens": True}, "split_special_tokens true is not supported"),
        ("$A $B", {"bos_token": 1}, "bos_token must be a string"),
        ("$A $B", {"added_tokens_decoder": {"x": {"content": "y"}}}, "not under an id"),
        (unigram_file([]), {}, "has no tokens"),
        (unigram_file([["a"]]), {}, "vocab[0] must be a token and its score"),
        (unigram_file([["a", "b"]]), {}, "vocab[0][1] must be a number"),
        (unigram_file([["a" * 1025, 0]]), {}, "more than 1024 bytes"),
        (unigram_file([["a", 0]], unk_id=1), {}, "unk_id must be an integer from 0 to 0"),
        (json.loads(Tokenizer(models.WordPiece({"a": 0})).to_str()), {}, "not in the vocabulary"),
    ],
)
def test_refused_at_load(file, config, words, tmp_path):
    file = json.loads(templated(file).to_str()) if isinstance(file, str) else file
    write(tmp_path, "tokenizer.json", file)
    write(tmp_path, "tokenizer_config.json", config)
    assert words in run_driver(tmp_path)[0]["error"]


# Plain ranges


def join(parts):
    """A request for the parts as one text, of which every second is plain."""
    ranges, end = [], 0
    for i, part in enumerate(parts):
        begin, end = end, end + len(part.encode())
        ranges += [{"begin": begin, "end": end}] * (i % 2)
    return {"encode": "".join(parts), "special": False, "plain": ranges}


def with_normalized_specials(tokenizer, normalizer=None):
    tokenizer.normalizer = normalizer or tokenizer.normalizer
    tokenizer.add_special_tokens([AddedToken(t, normalized=True, special=True) for t in SPECIALS])
    return tokenizer


def merging_specials():
    """Its merges, and ignore_merges too, would make "<s>" of its characters."""
    file = json.loads(byte_level(pre.WhitespaceSplit(), ignore_merges=True).to_str())
    file["model"]["vocab"].setdefault("<s", len(file["model"]["vocab"]))
    file["model"]["merges"][:0] = [["<", "s"], ["<s", ">"]]
    return Tokenizer.from_str(json.dumps(file))


SHIFTING = [norm.NFKC(), norm.Lowercase(), norm.Replace(Regex(" {2,}"), " "), norm.Strip()]
PLAIN = {name: FAMILIES[name] for name in ["qwen", "llama2", "mistral", "unigram-unsplit"]} | {
    "merges": merging_specials,
    "word-piece": FAMILIES["word-piece-no-prefix"],
    "normalized": lambda: with_normalized_specials(byte_level(), norm.Sequence(SHIFTING)),
    "normalized-prepend": lambda: with_normalized_specials(FAMILIES["llama2"]()),
}


def without_specials(tokenizer):
    """The same ids, but its special tokens are spelled as no text spells them."""
    text = tokenizer.to_str()
    for token in ["<s>", "</s>"]:
        text = text.replace(json.dumps(token), json.dumps(token.replace("s", "sardine")))
    file = json.loads(text)
    if "merges" in file["model"]:
        vocab, merges = file["model"]["vocab"], file["model"]["merges"]
        file["model"]["merges"] = [merge for merge in merges if "".join(merge) in vocab]
    return Tokenizer.from_str(json.dumps(file))


@pytest.mark.parametrize("name", PLAIN)
def test_plain_ranges(name, tmp_path):
    tokenizer = PLAIN[name]()
    tokenizer.add_tokens(["<tool>"])
    reference = without_specials(reference_in(save(tokenizer, tmp_path)))
    rng = random.Random(5)
    harmless = [*FRAGMENTS, "<tool>", "ﷺ", "İ", "Ａ"]
    template = ["<s>", "</s>\n", "x <s>", ". </s><s>y", "<tool>"]
    if name == "normalized-prepend":  # Its tokens are found only after a space.
        template = [" <s>", "x </s>\n", "<tool>"]
    requests, expected = [], []
    for i in range(300):
        typed = harmless + ["<s>", "</s>", " <s> ", "＜s＞", "<S>"] * (i % 3)
        parts = [
            "".join(rng.choices(typed, k=rng.randint(0, 6))) if k % 2 else rng.choice(template)
            for k in range(rng.randint(2, 7))
        ]
        # In the reference, only the template's own tokens are spelled so as to be recognised.
        marked = [part if k % 2 else part.replace("s>", "sardine>") for k, part in enumerate(parts)]
        requests.append(join(parts))
        expected.append({"ids": reference.encode("".join(marked), add_special_tokens=False).ids})
    for request, answer, wanted in zip(requests, ask(tmp_path, requests)[1], expected, strict=True):
        assert answer == wanted, request


def test_token_across_the_edge_of_a_plain_range(tmp_path):
    save(byte_level(), tmp_path)
    cases = [["<", "s>"], ["", "<s", ">"], ["<", "s", ">"], ["<", "", "s>"]]
    answers = ask(tmp_path, [join(parts) for parts in cases])[1]
    assert [1 in answer["ids"] for answer in answers] == [False, False, False, True]


@pytest.mark.parametrize("ranges", [[(0, 9)], [(1, 0)], [(0, 2)], [(1, 3), (0, 1)]])
def test_bad_plain_ranges(ranges, tmp_path):
    plain = [{"begin": begin, "end": end} for begin, end in ranges]
    request = {"encode": "aéb", "special": False, "plain": plain}
    assert "the plain range" in ask(save(byte_level(), tmp_path), [request])[1][0]["error"]
