"""Our tokenizer against the `tokenizers` package: the same ids, and the same text back."""

import itertools
import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, decoders, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tokenizer_checks import ask, check_everything, check_texts, save
from tokenizer_families import FAMILIES, byte_level, with_flagged_tokens
from tokenizer_texts import OLD_CHARACTERS, WRITTEN, noise


@pytest.mark.parametrize(
    ("repo", "eos"), [("HuggingFaceTB/SmolLM2-135M-Instruct", 2), ("openai-community/gpt2", None)]
)
def test_published_tokenizer(repo, eos, tmp_path):
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (tmp_path / name).symlink_to(Path(hf_hub_download(repo, name)))
    assert ask(tmp_path, [])[0]["eos"] == eos
    (tmp_path / "tokenizer_config.json").unlink()  # Its class would build other stages.
    check_everything(tmp_path, 1500)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, tmp_path):
    check_everything(save(FAMILIES[family](), tmp_path), 300)


@pytest.mark.parametrize("family", ["qwen", "uncased", "llama2", "mistral", "metaspace-always"])
def test_added_token_flags(family, tmp_path):
    check_everything(save(with_flagged_tokens(FAMILIES[family]()), tmp_path), 500)


def test_older_spellings(tmp_path):
    """Merges as strings, a model with no type, and Metaspace with add_prefix_space."""
    file = json.loads(FAMILIES["metaspace-always"]().to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    del file["model"]["type"]
    old = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    file |= {"pre_tokenizer": old, "decoder": old}
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    check_everything(tmp_path, 100)


NORMALIZERS = {
    "nfc": norm.NFC(),
    "nfd": norm.NFD(),
    "nfkc": norm.NFKC(),
    "nfkd": norm.NFKD(),
    "recomposed": norm.Sequence([norm.NFD(), norm.NFC()]),
    "lowercase": norm.Lowercase(),
    "strip-accents": norm.StripAccents(),
    "strip-left": norm.Strip(left=True, right=False),
    "strip-right": norm.Strip(left=False, right=True),
    "nmt": norm.Nmt(),
    "bert": norm.BertNormalizer(),
    "bert-cased": norm.BertNormalizer(lowercase=False),
    "bert-accents-only": norm.BertNormalizer(False, False, strip_accents=True, lowercase=False),
    "bert-keeps-accents": norm.BertNormalizer(strip_accents=False),
    "replace-string": norm.Replace("  ", "."),
    "replace-regex": norm.Replace(Regex(r"\s{2,}"), " "),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(name, tmp_path):
    folder = save(byte_level(normalizer=NORMALIZERS[name]), tmp_path)
    check_texts(folder, [*WRITTEN, *noise(3, 200), "".join(OLD_CHARACTERS)])


def check_cuts(pre_tokenizer, folder, texts):
    """Makes every cut show, by marking the start of each word in a vocabulary of bytes."""
    alphabet = {c: i for i, c in enumerate(sorted(pre.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    mark = pre.Metaspace(replacement="Ā", split=False)
    tokenizer.pre_tokenizer = pre.Sequence([pre_tokenizer, spell, mark])
    tokenizer.decoder = decoders.ByteLevel()
    check_texts(save(tokenizer, folder), texts)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


@pytest.mark.parametrize(("behavior", "invert"), list(itertools.product(BEHAVIORS, [False, True])))
def test_split_behavior(behavior, invert, tmp_path):
    for pattern in ["-", "", Regex(r"[\s-]"), Regex("[a-]*")]:
        check_cuts(pre.Split(pattern, behavior, invert), tmp_path, noise(4, 60, ["-", "--"]))


PRE_TOKENIZERS = {
    "digits": pre.Digits(individual_digits=False),
    "each-digit": pre.Digits(individual_digits=True),
    "whitespace": pre.Whitespace(),
    "whitespace-split": pre.WhitespaceSplit(),
    "punctuation": pre.Punctuation(),
    "punctuation-runs": pre.Punctuation("contiguous"),
    "bert": pre.BertPreTokenizer(),
    "delimiter": pre.CharDelimiterSplit("é"),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(name, tmp_path):
    check_cuts(PRE_TOKENIZERS[name], tmp_path, [*WRITTEN, *noise(5, 200), "".join(OLD_CHARACTERS)])


REGEXES = [
    r"\s+",
    r"[^\S\r\n]+",
    r"\w+",
    r"[\w-]+|\W",
    r"\b",
    r"\B.",
    r"\d+|\h|\v",
    r"^.|\s+$",
    r"\A.|.\Z",
    r"(?m:a.)|b.",
    r"(?i)'ll|[sk]|the",
    r"\p{N}{1,3}+|a{2}?b|s{,2}e|{",
    r"\p{Han}+|\p{Hiragana}+|\p{^L}\P{N}",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[\u4e00-\u9fa5\x41-\x{5A}]+|[]\-]|(?<=a)b",
    r"\p{Alpha}+",
    r"[^\P{alnum}a]+|[\W\H-]{2}",
    r"[^[:upper:][:^print:]\d]+",
    r"\p{Uppercase_Letter}\p{lowercase letter}+|\p{Decimal-Number}|\p{Ideographic}+|\p{Emoji}",
]


@pytest.mark.parametrize("regex", REGEXES)
def test_regex_dialect(regex, tmp_path):
    split = pre.Split(Regex(regex), "isolated")
    check_cuts(split, tmp_path, [*WRITTEN, *noise(6, 100), "".join(OLD_CHARACTERS)])


POSIX = "Alnum Alpha ASCII Blank Cntrl Digit Graph Lower Print Punct Space Upper Word XDigit"


@pytest.mark.parametrize("name", [*POSIX.split(), "Any", "Assigned", "NEWLINE", "Posix_Punct"])
def test_named_class(name, tmp_path):
    """In each spelling, it takes the same characters out of a text."""
    spellings = [rf"\p{{{name}}}", rf"[^x\P{{{name.lower()}}}]", rf"\p{{^{name}}}"]
    if name in POSIX.split():
        spellings += [f"[[:{name.lower()}:]]", f"[x[:^{name.lower()}:]]"]
    alphabet = {c: i for i, c in enumerate(sorted(pre.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    text = "".join(OLD_CHARACTERS) + "a1aé\U000e0080"
    for spelling in spellings:
        tokenizer.normalizer = norm.Replace(Regex(spelling), "")
        [answer] = ask(save(tokenizer, tmp_path), [{"encode": text, "special": False}])[1]
        same = answer == {"ids": tokenizer.encode(text).ids}
        assert same, spelling
