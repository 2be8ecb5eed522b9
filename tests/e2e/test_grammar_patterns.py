"""The grammars of regular expressions, against Python's `re`."""

import itertools
import json
import random
import re

import pytest

from grammar_checks import Driver, smollm_tokenizer
from tokenizer_checks import save
from tokenizer_families import FAMILIES


@pytest.fixture(scope="module")
def driver():
    with Driver(smollm_tokenizer()) as running:
        yield running


def random_pattern(rng, depth=0, lookahead=True):
    """Lookaheads are not repeated, and only the outer groups are, which bounds the automaton."""
    parts = []
    for _ in range(rng.randint(1, 3)):
        times = rng.choice(
            ["", "", "", "?", "*", "+", "*?", "{2}", "{0,3}", "{2,4}", "{2,}", "{0}"]
        )
        style = rng.random()
        if style < 0.1:
            parts.append(rng.choice("^$") if lookahead else "^")
        elif style < 0.2 and lookahead and depth < 2:
            parts.append(f"(?{rng.choice('=!')}{random_pattern(rng, depth + 1)})")
        elif style < 0.45 and depth < 2:
            times = times if depth == 0 else rng.choice(["", "?"])
            once = lookahead and times in ("", "?")
            ways = [random_pattern(rng, depth + 1, once) for _ in range(rng.randint(1, 2))]
            parts.append(f"({'|'.join(ways + [''] * (rng.random() < 0.1))}){times}")
        else:
            parts.append(rng.choice(["a", "b", "é", ".", "[ab]", "[^a]", "[b-ü]"]) + times)
    return "".join(parts)


WORDS = ["".join(word) for n in range(6) for word in itertools.product("abé", repeat=n)]


def test_random_patterns_match_the_whole(driver):
    for seed in range(600):
        pattern = random_pattern(random.Random(seed))
        form = {"regex": f"{pattern}|z"}
        matching = [word for word in WORDS if re.fullmatch(pattern, word)]
        assert driver.passes(form, WORDS) == matching, pattern


def test_random_patterns_in_schemas_match_anywhere(driver):
    for seed in range(600, 900):
        rng = random.Random(seed)
        pattern = random_pattern(rng)
        least = rng.randrange(4)
        most = least + rng.randrange(4)
        rules = {"type": ["string", "null"], "pattern": pattern}
        form = {"schema": rules | {"minLength": least, "maxLength": most}}
        texts = {json.dumps(word, ensure_ascii=seed % 2 == 0): word for word in WORDS}

        def fits(word, pattern=pattern, least=least, most=most):
            return word is None or (least <= len(word) <= most and re.search(pattern, word))

        assert driver.passes(form, list(texts)) == [t for t in texts if fits(texts[t])], form
        assert all(fits(json.loads(text)) for text in driver.outputs(form, 6, seed)), form


EXAMPLES = {
    r"\(\d{3}\) \d{3}-\d{4}": "(555) 010-9999",
    r"[A-Z][a-z]+( [A-Z][a-z]+){1,2}": "Ada King Lovelace",
    r"(?P<year>\d{4})-(?:0[1-9]|1[0-2])": "2031-12",
    r" +\w+\s\S\W\D": "  two\t中 x",
    r"[^\W\d]+[\s\S][^\S\n]": "ab\n ",
    r"[\u4e00-\u9fff]{2,4}[\U0001F400-\U0001F4FF]": "東京🐟",
    r"\x41\u00e9\t\.\\\/\-[\]\-^][\b]": "Aé\t.\\/-]\b",
    r"(?=.*\d)(?=.*[a-z])(?!.*admin).{6,12}": "s3cretive",
    r"\A(?!a$)[a\n]{1,2}\Z": "aa",
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$": "-012.50",
    r"\S{1,64}@\S{1,64}": "a@b@c",
    r"(\w{1,9} ?){1,20}": "some short words",
    r"((?!ab)[a-c]){2,5}": "acbca",
    r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[!?]).{8,64}": "Sardine 4 you!",
    r"": "",
}


@pytest.mark.parametrize("family", [None, "llama2", "unigram-unsplit"])
def test_patterns_as_people_write_them(driver, family, tmp_path):
    def check(driver):
        for pattern, example in EXAMPLES.items():
            assert re.fullmatch(pattern, example)
            assert driver.passes({"regex": pattern}, [example, "\0" * 20]) == [example]
            for text in driver.outputs({"regex": pattern}, 30):
                assert re.fullmatch(pattern, text), (pattern, text)

    if family is None:
        check(driver)
    else:
        with Driver(save(FAMILIES[family](), tmp_path)) as other:
            check(other)


def test_unicode_categories(driver):
    texts = ["É", "é", "中", "7", "٣", " ", "🐟"]
    assert driver.passes({"regex": r"\p{Lu}"}, texts) == ["É"]
    assert driver.passes({"regex": r"[\p{L}\p{Nd}]"}, texts) == texts[:5]
    assert driver.passes({"regex": r"\P{L}"}, texts) == texts[3:]
    # Python takes ٣ for a digit and ECMAScript does not, so it is neither a digit nor not one.
    assert driver.passes({"regex": r"\d|\D"}, texts) == [text for text in texts if text != "٣"]
