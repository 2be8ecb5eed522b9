"""Random tangles of negations, conditions and counts, against the `jsonschema` package.

Schemas and values are made of a few names and scalars, so that they often meet.
"""

import itertools
import json
import random

import pytest
from jsonschema import Draft202012Validator

from grammar_checks import Driver, smollm_tokenizer
from random_schemas import compact

NAMES = ["a", "b", "ab", "c"]
SCALARS = [None, True, False, 0, 1, 2, 3, 6, -3, 2.5, 0.75, "", "a", "b", "ab", "ba", "é1"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["a", "^a", "b$", "^[ab]?$", r"\d", "^.$"]


@pytest.fixture(scope="module")
def driver():
    with Driver(smollm_tokenizer()) as running:
        yield running


def value(rng, depth=2):
    kind = rng.randrange(3) if depth > 0 else 0
    if kind == 0:
        return rng.choice(SCALARS)
    inner = [value(rng, depth - rng.choice([1, 2, 2])) for _ in range(rng.randrange(4))]
    return inner if kind == 1 else dict(zip(rng.sample(NAMES, len(inner)), inner, strict=True))


def tangle(rng, depth, focus):
    """Undeclared members are always provided for, since they are not written otherwise."""

    def part(kind=None):
        return tangle(rng, depth - 1, kind or rng.choice(["scalar", "scalar", "scalar", focus]))

    def parts():
        return [part(focus) for _ in range(rng.randint(2, 3))]

    def names(most=2):
        return rng.sample(NAMES, rng.randint(1, most))

    def rest():
        return {"additionalProperties": rng.choice([True, True, False, part()])}

    def count(*keywords):
        return {rng.choice(keywords): rng.randrange(4)}

    keywords = {
        "scalar": [
            lambda: {"type": rng.sample(TYPES, rng.randint(1, 3))},
            lambda: {"enum": rng.sample(SCALARS, rng.randint(1, 5))},
            lambda: {"pattern": rng.choice(PATTERNS)},
            lambda: {"multipleOf": rng.choice([1, 2, 3, 0.5, 2.5])},
            lambda: count("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
            lambda: count("minLength", "maxLength"),
        ],
        "array": [
            lambda: {"items": part()},
            lambda: {"prefixItems": [part() for _ in range(rng.randint(1, 2))]},
            lambda: {"contains": part()} | rng.choice([{}, count("minContains", "maxContains")]),
            lambda: count("minItems", "maxItems"),
            lambda: {"const": [value(rng, 0)]},
        ],
        "object": [
            lambda: {"properties": {name: part() for name in names(3)}} | rest(),
            lambda: {"properties": {name: part() for name in names(1)}} | rest(),
            lambda: {"patternProperties": {rng.choice(PATTERNS): part()}} | rest(),
            lambda: {"propertyNames": part("scalar")},
            lambda: {"required": names()},
            lambda: count("minProperties", "maxProperties"),
            lambda: {"dependentRequired": {rng.choice(NAMES): names()}},
            lambda: {"dependentSchemas": {rng.choice(NAMES): part(focus)}},
            lambda: {"const": {name: value(rng, 0) for name in names()}},
        ],
    }[focus if depth > 0 else "scalar"]
    logic = [
        lambda: {rng.choice(["allOf", "anyOf", "oneOf", "oneOf"]): parts()},
        lambda: {"not": part(focus)},
        lambda: dict(zip(["if", "then", "else"], parts(), strict=False)),
    ]
    made = {}
    for _ in range(rng.randint(1, 2)):
        made |= rng.choice(logic if depth > 1 and rng.random() < 0.55 else keywords)()
    return made


def orders(data):
    """The value with its members in each order."""
    if isinstance(data, list):
        return [list(each) for each in itertools.product(*map(orders, data))]
    if not isinstance(data, dict):
        return [data]
    return [
        dict(zip(keys, each, strict=True))
        for keys in itertools.permutations(data)
        for each in itertools.product(*(orders(data[key]) for key in keys))
    ]


def check(driver, rules, values):
    """Whether the schema is accepted. If so, it lets through just the values that are valid."""
    validator = Draft202012Validator(rules)
    valid = [each for each in values if validator.is_valid(each)]
    answer = driver.ask({"schema": rules, "walks": 4, "max_tokens": 120})
    if "is met by no output" in answer.get("error", ""):
        assert valid == [], rules
        return True
    if answer.get("code") == "UNIMPLEMENTED" and "no token" not in answer["error"]:
        return False
    assert "error" not in answer, (answer, rules)
    for ids in answer["walks"]:
        text = driver.reference.decode(ids, skip_special_tokens=False)
        assert validator.is_valid(json.loads(text)), (rules, text)
    texts = {compact(each): [compact(order) for order in orders(each)] for each in values}
    passed = set(driver.replays({"schema": rules}, [t for each in texts.values() for t in each]))
    for each in values:
        fits = not passed.isdisjoint(texts[compact(each)])
        assert fits == validator.is_valid(each), (json.dumps(rules), each)
    return True


@pytest.mark.parametrize("focus", ["scalar", "array", "object"])
def test_tangles(driver, focus):
    accepted = 0
    for seed in range(120):
        rng = random.Random(f"{focus} {seed}")
        rules = tangle(rng, rng.choice([2, 3, 3]), focus)
        kind = {"scalar": (), "array": list, "object": dict}[focus]
        values = [each for each in (value(rng) for _ in range(150)) if isinstance(each, kind)]
        accepted += check(driver, rules, SCALARS + values)
    assert accepted >= 100


FEW = {"type": "string", "pattern": "^[ab]{0,2}$"}


@pytest.mark.parametrize(
    "items",
    [
        {"type": "string"},
        {"type": "string", "maxLength": 1},
        {"type": "integer", "minimum": 0, "maximum": 3},
        {"type": "number"},
        {"type": ["boolean", "null"]},
        {"enum": ["a", "ab", "é1", "", 1, 2.5, True]},
        {"anyOf": [FEW, {"type": "string", "minLength": 2}, {"type": "integer"}]},
        FEW,
    ],
    ids=str,
)
@pytest.mark.parametrize("counts", [{}, {"minItems": 3}, {"minItems": 7, "maxItems": 9}], ids=str)
def test_unique_items(driver, items, counts):
    rules = {"type": "array", "items": items, "uniqueItems": True} | counts
    rng = random.Random(str(rules))
    fitting = [
        each
        for each in [*SCALARS, 1.0, 25, "aa", "bb", "1"]
        if each != 1.0 or items == {"type": "number"}
    ]
    fitting = [each for each in fitting if Draft202012Validator(items).is_valid(each)]
    values = [rng.choices(fitting, k=rng.randrange(5)) for _ in range(60)]
    values += [rng.sample(fitting, len(fitting))[:size] for size in range(10)]
    assert check(driver, rules, values)


def test_a_name_counts_once(driver):
    rules = {"type": "object", "propertyNames": FEW, "additionalProperties": {"const": 1}}
    for text in driver.outputs({"schema": rules | {"minProperties": 7}}, 10):
        assert len(json.loads(text)) == 7
    assert "is met by no output" in driver.ask({"schema": rules | {"minProperties": 8}})["error"]


def test_a_branch_may_have_the_members_of_another_unless_it_has_a_tag(driver):
    def branch(name, rules):
        return {"type": "object", "properties": {name: rules}, "required": [name]}

    texts = ['{"a":"x","b":null}', '{"a":"x","c":null}']
    other = branch("b", {"type": "integer"})
    assert driver.passes({"schema": {"anyOf": [branch("a", {}), other]}}, texts) == texts[:1]
    assert driver.passes({"schema": {"anyOf": [branch("a", {"const": "x"}), other]}}, texts) == []
