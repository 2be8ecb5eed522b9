"""Schemas that Pydantic writes, against Pydantic itself, and schemas in the style of zod."""

import datetime
import enum
import ipaddress
import json
import re
import uuid
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import UUID4, BaseModel, ConfigDict, EmailStr, Field, FilePath, HttpUrl, TypeAdapter

from grammar_checks import Driver, smollm_tokenizer
from random_schemas import compact


@pytest.fixture(scope="module")
def driver():
    with Driver(smollm_tokenizer()) as running:
        yield running


class Color(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Address(BaseModel):
    model_config = ConfigDict(extra="forbid")
    city: str = Field(min_length=1, max_length=30, description="Where.")
    postcode: str | None = Field(default=None, pattern=r"^\d{5}(-\d{4})?$")


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, lt=150)
    height: float = Field(gt=0, le=2.75)
    color: Color = Color.RED
    homes: list[Address] = Field(min_length=1, max_length=3)
    place: tuple[float, float, str]
    scores: dict[str, Annotated[int, Field(multiple_of=5)]]
    by_color: dict[Color, bool] = Field(default_factory=dict)
    extra: Any = None


class Tree(BaseModel):
    label: Literal["leaf", "node", 3, True]
    children: list["Tree"] = Field(default_factory=list)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    friend: "Pet | None" = None


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Dog.model_rebuild()

PERSON = {
    "name": 'Zoë "Z" 🐟',
    "age": 149,
    "height": 2.75,
    "homes": [{"city": "東京"}, {"city": "Oslo", "postcode": "12345-6789"}],
    "place": [-33.9, 1e-07, ""],
    "scores": {"a": -15, "name": 0},
    "by_color": {"grün": True},
    "extra": [{"x": None}],
}
EXAMPLES = [
    (Person, PERSON),
    (Tree, {"label": "node", "children": [{"label": 3, "children": [{"label": True}]}]}),
    (Pet, {"kind": "puppy", "friend": {"kind": "cat", "lives": 9}}),
    (list[int] | str | None, [1, -2]),
    (datetime.date, "2000-02-29"),
    (datetime.time, "23:59:59.123456+01:00"),
    (datetime.datetime, "1999-12-31T23:59:59Z"),
    (datetime.timedelta, "P3DT4H5S"),
    (uuid.UUID, "12345678-1234-5678-1234-567812345678"),
    (UUID4, "9f1c2b3a-0d4e-4f5a-8b6c-7d8e9f0a1b2c"),
    (ipaddress.IPv4Address, "192.0.2.255"),
    (ipaddress.IPv6Address, "2001:db8::8a2e:370:7334"),
    (set[str], ["a", "é"]),
    (set[int], [1, 10]),
    (frozenset[Color], ["red", "grün"]),
    (dict[Annotated[str, Field(pattern="^x")], int], {"x1": 1}),
]


@pytest.mark.parametrize(("kind", "example"), EXAMPLES, ids=lambda part: str(part)[:30])
def test_pydantic(driver, kind, example):
    adapter = TypeAdapter(kind)
    form = {"schema": adapter.json_schema()}
    written = [adapter.dump_json(adapter.validate_python(example)).decode()]
    assert driver.passes(form, written) == written
    for text in driver.outputs(form, 60):
        adapter.validate_json(text)


@pytest.mark.parametrize(
    ("kind", "example"),
    [
        (HttpUrl, "https://www.example.com:8443/a%20b/c?d=e&f#g"),
        (EmailStr, "first.last+tag@mail.example.com"),
        (FilePath, "/etc/hosts"),
    ],
)
def test_types_for_which_pydantic_asks_more_than_its_schema_does(driver, kind, example):
    texts = [compact(example), "1"]
    assert driver.passes({"schema": TypeAdapter(kind).json_schema()}, texts) == texts[:1]


URIS = ["urn:isbn:0451450523", "mailto:a@b.c", "file:///etc/hosts", "s3://u:p@[::1]:80/a?b#c", "a:"]
FORMATS = {
    "uri": (URIS, ["/a", "a b:c", "http://a/%zz", "http://é", "http://a:b"]),
    "uri-reference": ([*URIS, "", "../a/b:c", "//a", "#b"], ["1:b", "a\\b", "#a#"]),
    "iri": ([*URIS, "http://é/東京"], ["é", "http://a b"]),
    "uri-template": (["/a/{b}{?c,d*}{e:3}"], ["{a", "{}"]),
    "json-pointer": (["", "/a~0/~1/é"], ["a", "/~"]),
    "relative-json-pointer": (["0", "12/a", "1#"], ["/a", "01"]),
    "email": (["root@localhost", "A.b!c@EXAMPLE.test", '"a b"@[127.0.0.1]'], ["a", "a..b@c", "a@"]),
    "date-time": (["2024-02-29t12:00:00.1234567890z"], ["2024-02-29T12:00:00", "2024-02-29"]),
    "ipv6": (["::", "64:ff9b::192.0.2.1", "1:2:3:4:5:6:1.2.3.4"], ["1::2::3", "::1.2.3"]),
    "hostname": (["localhost"], ["a b"]),
    "css-color": (["any thing"], []),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats_are_those_of_their_standards(driver, name):
    rules = {"type": "string", "format": name}
    good, bad = ([compact(text) for text in texts] for texts in FORMATS[name])
    assert driver.passes({"schema": rules}, good + bad) == good
    checker = Draft202012Validator.FORMAT_CHECKER
    assert name in {*checker.checkers, "iri", "css-color"}
    for text in driver.outputs({"schema": rules}, 100):
        checker.check(json.loads(text), name)


def test_dates_are_those_of_the_calendar(driver):
    def exists(year, month, day):
        try:
            return bool(datetime.date(year, month, day))
        except ValueError:
            return False

    years = [0, 1, 1900, 2000, 2023, 2024]
    dates = {
        f'"{year:04}-{month:02}-{day:02}"': exists(year, month, day)
        for year in years
        for month in range(14)
        for day in [0, 1, 28, 29, 30, 31, 32]
    }
    form = {"schema": {"type": "string", "format": "date"}}
    assert driver.passes(form, list(dates)) == [text for text in dates if dates[text]]


def test_hostnames(driver):
    form = {"schema": {"type": "string", "format": "hostname"}}
    texts = ['"a-1.example"', f'"{"a" * 63}"', f'"{"a" * 64}"', '"-a"', '"a..b"', '"a_b"']
    assert driver.passes(form, texts) == texts[:2]
    for text in driver.outputs(form, 30):
        labels = json.loads(text).split(".")
        assert all(re.fullmatch(r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)", label) for label in labels)


SAFE = 2**53 - 1
ZOD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": -SAFE, "maximum": SAFE},
        "email": {
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
            r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
        },
        "code": {"type": "string", "format": "starts_with", "pattern": "^ab.*"},
        "nick": {"type": ["string", "null"]},
        "same": {"$ref": "#/properties/nick"},
        "maybe": {"anyOf": [{"anyOf": [{"not": {}}, {"type": "number"}]}, {"type": "null"}]},
        "pair": {"type": "array", "minItems": 2, "maxItems": 2, "items": [{"const": 1}, {}]},
        "record": {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {"type": "boolean"},
        },
        "parts": {"type": "array", "items": {"$ref": "#"}},
    },
    "required": ["id", "email", "code", "nick"],
    "additionalProperties": False,
}


def test_the_style_of_zod(driver):
    least = {"id": -SAFE, "email": "o'neil@a.example.org", "code": "abc", "nick": None}
    rest = {"same": "", "maybe": 1.5, "pair": [1, []], "record": {"a": True}, "parts": [least]}
    texts = [compact(least), compact(least | rest), compact(least | {"id": SAFE + 1})]
    assert driver.passes({"schema": ZOD}, texts) == texts[:2]
    for text in driver.outputs({"schema": ZOD}, 30, max_tokens=600):
        Draft7Validator(ZOD).validate(json.loads(text))
