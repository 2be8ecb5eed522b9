"""Small tokenizers in the shape of each model family, trained on the test texts."""

import functools
import json
import random
import struct

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tokenizer_texts import WRITTEN, noise

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n]*|{SPACES}"
QWEN = LLAMA3.replace("{1,3}", "")
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}[\r\n/]*|{SPACES}"

SPECIALS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


@functools.cache
def _trained(byte_level):
    """Trained on whole texts, so that merges span words and a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(split=False)
        alphabet = {"limit_alphabet": 150}
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **alphabet)
    tokenizer.train_from_iterator(WRITTEN + noise(0, 400), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(pair) for pair in model["merges"]]


def _assemble(tokens, merges, template, **options):
    vocab = {token: i for i, token in enumerate(dict.fromkeys(SPECIALS + tokens))}
    tokenizer = Tokenizer(models.BPE(vocab, merges, **options))
    tokenizer.add_special_tokens(SPECIALS)
    around = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), around])
    return tokenizer


def byte_level(*splits, normalizer=None, template="$A", prefix_space=False, ignore_merges=False):
    tokens, merges = _trained(byte_level=True)
    # With every merge kept, ignore_merges would seldom make a difference.
    merges = merges[::2] if ignore_merges else merges
    tokenizer = _assemble(tokens, merges, template, ignore_merges=ignore_merges)
    tokenizer.normalizer = normalizer
    spell = pre.ByteLevel(add_prefix_space=prefix_space, use_regex=not splits)
    tokenizer.pre_tokenizer = pre.Sequence([*splits, spell])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def fallback_decoder(strip=1):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence(steps + ([decoders.Strip(" ", left=strip)] if strip else []))


def sentencepiece(normalizer, pre_tokenizer, decoder, fallback=BYTES, **options):
    tokens, merges = _trained(byte_level=False)
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": bool(fallback)} | options
    tokenizer = _assemble(fallback + tokens, merges, "<s> $A", **options)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoder
    return tokenizer


def _finish(model, normalizer, pre_tokenizer, post_processor, decoder):
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = post_processor
    tokenizer.decoder = decoder
    return tokenizer


def word_piece(pre_tokenizer, prefix="##", max_chars=100, cleanup=True):
    words = [token.replace("▁", "") for token in _trained(byte_level=False)[0]]
    words = [word for word in words if word] + ["n't", "'s", "do not", "' a"]
    tokens = SPECIALS + words + [prefix + word for i, word in enumerate(words) if i % 9]
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    model = models.WordPiece(
        vocab,
        unk_token="<unk>",
        continuing_subword_prefix=prefix,
        max_input_chars_per_word=max_chars,
    )
    around = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    decoder = decoders.WordPiece(prefix, cleanup)
    return _finish(model, norm.BertNormalizer(lowercase=False), pre_tokenizer, around, decoder)


def unigram(pre_tokenizer, fallback=()):
    """Scores are 32-bit floats, as SentencePiece's are, so that cuts tie. Some tokens repeat."""
    rng = random.Random(0)
    words = [token for i, token in enumerate(_trained(byte_level=False)[0]) if i % 11]
    words = [word for word in words if word not in SPECIALS]
    scores = [struct.unpack("f", struct.pack("f", -rng.uniform(2, 14)))[0] for _ in range(2000)]
    vocab = [(token, 0.0) for token in [*SPECIALS, *fallback]]
    vocab += zip(words + words[50:55], scores, strict=False)
    model = models.Unigram(vocab, unk_id=0, byte_fallback=bool(fallback))
    around = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    decoder = fallback_decoder() if fallback else decoders.Metaspace()
    return _finish(model, norm.NFKC(), pre_tokenizer, around, decoder)


def isolate(regex):
    return pre.Split(Regex(regex), "isolated")


def metaspace(scheme, normalizer=None, **options):
    steps = pre.Metaspace(prepend_scheme=scheme), decoders.Metaspace(prepend_scheme=scheme)
    return sentencepiece(normalizer, *steps, fallback=[], **options)


def with_flagged_tokens(tokenizer):
    """Adds a token for each mix of flags, and some that overlap."""
    for bits in range(16):
        names = ["single_word", "lstrip", "rstrip", "normalized"]
        flags = {name: bool(bits >> i & 1) for i, name in enumerate(names)}
        special = bits % 3 == 0 and not flags["normalized"]
        tokenizer.add_tokens([AddedToken(f"<T{bits}>", special=special, **flags)])
    overlapping = ["<T1", "<T1>>", "\n\n", "The", "é 中"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in overlapping])
    return tokenizer


MARK_SPACES = norm.Replace(" ", "▁")

FAMILIES = {
    "gpt2-prefix-space": lambda: byte_level(prefix_space=True, template="<s> $A </s> </s>"),
    "llama3": lambda: byte_level(isolate(LLAMA3), template="<s> $A", ignore_merges=True),
    "qwen": lambda: byte_level(isolate(QWEN), normalizer=norm.NFC()),
    "tekken": lambda: byte_level(isolate(TEKKEN), template="<s> $A", ignore_merges=True),
    "uncased": lambda: byte_level(normalizer=norm.Lowercase()),
    "llama2": lambda: sentencepiece(
        norm.Sequence([norm.Prepend("▁"), MARK_SPACES]), None, fallback_decoder()
    ),
    "mistral": lambda: sentencepiece(
        None, pre.Metaspace(prepend_scheme="first", split=False), fallback_decoder()
    ),
    "gemma": lambda: sentencepiece(
        MARK_SPACES, pre.Split(" ", "merged_with_previous"), fallback_decoder(strip=0)
    ),
    "some-bytes": lambda: sentencepiece(MARK_SPACES, None, fallback_decoder(2), BYTES[:0xE0]),
    "metaspace-always": lambda: metaspace("always"),
    "metaspace-never-unfused": lambda: metaspace("never", fuse_unk=False),
    "metaspace-first-stripped": lambda: metaspace("first", norm.Strip()),
    "bert": lambda: word_piece(pre.BertPreTokenizer()),
    "word-piece-short": lambda: word_piece(pre.WhitespaceSplit(), "@", max_chars=6, cleanup=False),
    "word-piece-no-prefix": lambda: word_piece(pre.WhitespaceSplit(), "", max_chars=10**9),
    "unigram": lambda: unigram(pre.Metaspace()),
    "unigram-unsplit": lambda: unigram(pre.Metaspace(split=False), BYTES),
    "unigram-some-bytes": lambda: unigram(None, BYTES[:0xE0]),
    "no-unk-no-decoder": lambda: sentencepiece(None, pre.Whitespace(), None, [], unk_token=None),
}
