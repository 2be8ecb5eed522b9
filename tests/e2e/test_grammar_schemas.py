"""The grammars of JSON Schemas, against the `jsonschema` package."""

import itertools
import json
import random

import pytest
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

from grammar_checks import Driver, smollm_tokenizer
from random_schemas import compact, instance, schema
from tokenizer_checks import save
from tokenizer_families import FAMILIES


@pytest.fixture(scope="module")
def driver():
    with Driver(smollm_tokenizer()) as running:
        yield running


def refuse(name):
    raise ValueError(f"{name} is not JSON")


def fits(validator, text):
    try:
        return validator.is_valid(json.loads(text, parse_constant=refuse))
    except ValueError:
        return False


def damaged(text, rng):
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(["", *'"\\{}[],:-.019ex\n']) + text[at + rng.randrange(2) :]


def check_random_schema(driver, seed):
    form = {"schema": schema(seed)}
    validator = Draft202012Validator(
        form["schema"], format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    for text in driver.outputs(form, 5, seed):
        assert fits(validator, text), (seed, text)

    valid = [compact(instance(form["schema"], i), ascii_only=i == 0) for i in range(4)]
    assert all(fits(validator, text) for text in valid), seed
    assert driver.passes(form, valid) == valid, seed

    rng = random.Random(seed)
    for text in driver.passes(form, [damaged(text, rng) for text in valid * 3]):
        assert fits(validator, text), (seed, text)


def test_random_schemas(driver):
    for seed in range(200):
        check_random_schema(driver, seed)


@pytest.mark.parametrize("family", ["llama2", "gemma", "unigram-unsplit", "some-bytes"])
def test_random_schemas_with_sentencepiece(family, tmp_path):
    with Driver(save(FAMILIES[family](), tmp_path)) as driver:
        for seed in range(200 if family == "llama2" else 40):
            if family != "some-bytes":
                check_random_schema(driver, seed)
                continue
            # What this vocabulary cannot write as it is, it must write as escapes.
            form = {"schema": schema(seed)}
            validator = Draft202012Validator(form["schema"])
            assert all(fits(validator, text) for text in driver.outputs(form, 5, seed)), seed
            escaped = [compact(instance(form["schema"], 0), ascii_only=True)]
            assert driver.passes(form, escaped) == escaped, seed


SCALARS = [None, True, False, 0, 1, 2, 6, -3, 2.5, "", "a", "b", "ab", "abc", "é🐟", "a\n"]
SMALL = [None, 1, 2.5, "a", "b", [], [1], {}, {"a": 1}]
VALUES = [
    *SCALARS,
    *(list(items) for n in range(3) for items in itertools.product(SMALL, repeat=n)),
    *([1] * n for n in range(3, 6)),
    [1, "a", 1],
    [1, "a", "a"],
    [[[]]],
    {},
    *({name: value} for name in ["a", "b", "ab"] for value in SMALL),
    *({"a": a, "b": b} for a in SMALL for b in SMALL),
    {"a": 1, "b": "a", "c": 1},
    {"a": {"a": {"a": 1}}},
]
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
OPEN, CLOSED = {"additionalProperties": True}, {"additionalProperties": False}


def tagged(tag, **more):
    return {"type": "object", "properties": {"a": {"const": tag}, **more}, "required": ["a"]}


KEYWORDS = [
    True,
    {},
    {"type": ["integer", "string", "null"]},
    {"type": "number", "minimum": 1, "exclusiveMaximum": 6},
    {"minimum": 2, "minLength": 2, "minItems": 2},
    {"type": "integer", "multipleOf": 3},
    {"allOf": [{"multipleOf": 2}, {"multipleOf": 3}]},
    {"type": "string", "minLength": 2, "maxLength": 2},
    {"type": "string", "pattern": "b", "maxLength": 2},
    {"allOf": [{"pattern": "^a"}, {"pattern": "b"}, STRING]},
    {"enum": [None, 1, 2.5, "a", [1, "a"], {"a": 1, "b": "a"}]},
    {"enum": [1, 2.5, "a", "abc"], "type": ["integer", "string"], "maxLength": 2},
    {"enum": ["a", "b", "ab"], "pattern": "b"},
    {"allOf": [{"enum": [1, 2, "a", "b"]}, {"enum": [2, 6, "b"]}]},
    {"const": 1.0, "type": "integer"},
    {"const": {"a": [1]}},
    {"items": INTEGER, "minItems": 2, "maxItems": 4},
    {"items": INTEGER, "minItems": 4},
    {"items": False},
    {"maxItems": 0},
    {"prefixItems": [INTEGER, STRING]},
    {"prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
    {"prefixItems": [INTEGER, STRING], "items": INTEGER, "minItems": 3},
    {"prefixItems": [INTEGER, STRING], "maxItems": 1},
    {"allOf": [{"prefixItems": [{"type": "number"}]}, {"items": {"minimum": 2}}]},
    {"type": "array", "items": {"$ref": "#"}},
    {"properties": {"a": INTEGER, "b": STRING}} | CLOSED,
    {"properties": {"a": INTEGER, "b": STRING}, "required": ["b"]} | OPEN,
    {"properties": {"a": INTEGER}, "additionalProperties": STRING},
    {"properties": {"a": False}} | OPEN,
    {"properties": {"a": {"not": {}}, "b": {}}} | CLOSED,
    {"required": ["a"]},
    {"properties": {"a": {"anyOf": [INTEGER, {"$ref": "#"}]}}, "type": "object"} | CLOSED,
    {"propertyNames": {"maxLength": 1}, "additionalProperties": INTEGER},
    {"propertyNames": {"enum": ["b", "ab"]}},
    {"propertyNames": {"pattern": "^a"}, "properties": {"b": {}}} | OPEN,
    {"allOf": [{"properties": {"a": INTEGER}} | OPEN, {"properties": {"b": STRING}} | OPEN]},
    {"allOf": [{"properties": {"a": INTEGER}} | CLOSED, {"properties": {"b": STRING}}]},
    {"properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]} | OPEN,
    {"anyOf": [{"items": INTEGER}, {"items": STRING}], "type": "array"},
    {"oneOf": [INTEGER, STRING, {"type": "array"}]},
    {"oneOf": [{"type": "number", "maximum": 1}, {"type": "number", "exclusiveMinimum": 1}]},
    {"oneOf": [tagged("a", b=INTEGER) | CLOSED, tagged("b", b=STRING) | CLOSED]},
    {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": INTEGER}, "maximum": 1},
    {"prefixItems": [INTEGER, {"$ref": "#/prefixItems/0"}], "items": False},
    {"uniqueItems": False, "minProperties": 0, "title": "T", "x-order": 1, "default": 7},
    {"type": "integer", "readonly": True, "self": {"type": "string"}, "format": "mine"},
    {"properties": {"a": INTEGER}, "unevaluatedProperties": STRING},
    {"prefixItems": [INTEGER], "unevaluatedItems": False},
    {"$ref": "#n", "$defs": {"a": {"$anchor": "n"} | INTEGER}},
    {"$id": "http://x/a/b", "items": {"$ref": "/a/c"}, "$defs": {"c": {"$id": "c"} | INTEGER}},
]
FOURTH = {"$schema": "http://json-schema.org/draft-04/schema#"}
OLDER = [
    (Draft7Validator, {"dependencies": {"a": ["b"], "b": {"properties": {"a": INTEGER}} | OPEN}}),
    (Draft4Validator, FOURTH | {"const": 1, "nullable": True, "type": "string"}),
    (
        Draft4Validator,
        FOURTH | {"items": {"$ref": "#n"} | STRING, "definitions": {"a": {"id": "#n"} | INTEGER}},
    ),
    (Draft7Validator, {"items": [INTEGER, STRING], "additionalItems": INTEGER}),
    (Draft7Validator, {"items": INTEGER, "additionalItems": False}),
    (Draft7Validator, {"$ref": "#/definitions/n", "definitions": {"n": INTEGER}}),
    (Draft4Validator, {"minimum": 1, "exclusiveMinimum": True, "maximum": 6}),
]


@pytest.mark.parametrize(
    ("dialect", "rules"), [(Draft202012Validator, rules) for rules in KEYWORDS] + OLDER, ids=str
)
def test_keywords_let_through_just_what_is_valid(driver, dialect, rules):
    validator = dialect(rules)
    texts = [compact(value) for value in VALUES]
    valid = [text for text in texts if fits(validator, text)]
    assert valid
    assert driver.passes({"schema": rules}, texts) == valid
    for text in driver.outputs({"schema": rules}, 20):
        assert fits(validator, text), text


ENDS = [0, 1, -1, 7, 10, 99, 100, -128, 0.5, -0.25, 0.1, 1e-07, 99.99, 1e16, 2**53 + 1, -(2**63)]


def spellings_near(end):
    """Numbers on both sides of `end`, as Python writes them and otherwise."""
    steps = [0, 1, -1, 0.5, -0.5, 1e-9, -1e-9]
    near = [end + step for step in steps] + [end * factor for factor in [10, 0.1, -1, 1 + 2e-16]]
    forms = ["{!r}", "{:.3f}", "{:e}", "{:.1E}"]
    return [form.format(x) for x in near for form in forms if len(form.format(x)) <= 25]


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_ranges(driver, kind):
    rng = random.Random(kind)
    for _ in range(120):
        low, high = sorted(rng.sample(ENDS, 2))
        ends = [
            (rng.choice(["minimum", "exclusiveMinimum"]), low),
            (rng.choice(["maximum", "exclusiveMaximum"]), high),
        ]
        rules = {"type": [kind, "null"], **dict(rng.sample(ends, rng.choice([1, 2, 2])))}
        validator = Draft202012Validator(rules)
        texts = sorted({*spellings_near(low), *spellings_near(high)})
        passed = driver.passes({"schema": rules}, texts)
        for text in passed + driver.outputs({"schema": rules}, 20):
            assert fits(validator, text), (rules, text)
        for text in set(texts) - set(passed):
            value = json.loads(text)
            written = isinstance(value, int) and -(2**63) <= value < 2**64
            written |= kind == "number" and isinstance(value, float) and value != 0
            assert not (written and text == repr(value) and fits(validator, text)), (rules, text)


def test_only_json_is_let_through(driver):
    good = ["-0.0", "1E+2", '"\\ud83d\\udc1f\\/\\u0041"', '{ "a": [1, 2 ]\n}', "[\n\t 1\n]"]
    bad = [
        *["", " 1", "1 ", "01", "1.", ".5", "+1", "1e", "-", "NaN", "nul", "True", "[1,]", "[,1]"],
        *['{"a"}', '{"a":1,}', "{a:1}", "'a'", '"\\x41"', '"\\u12"', '"\n"', '"\t"', "[1}", "1,2"],
        *['"\\ud83d"', '"\\udc1f"', '"\\ud83d\\u0041"', "[  1]", "[\n\n1]", f"[\n{' ' * 41}1]"],
    ]
    assert driver.passes({"schema": {}}, good + bad) == good


def test_indented_json_is_let_through(driver):
    for seed in range(30):
        value = instance(schema(seed), 0)
        texts = [json.dumps(value, indent=indent) for indent in [None, 2, "\t"]]
        assert driver.passes({"schema": schema(seed)}, texts) == texts, seed
