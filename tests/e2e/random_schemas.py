"""Seeded random JSON Schemas, in the styles of Pydantic and zod, and values that fit them.

Strings and arrays are nearly all bounded, so that even a small model soon comes to an end.
"""

import datetime
import json
import math
import random
import string
import uuid

NAMES = [
    *["name", "names", "age", "id", "city", "tags", "price", "done", "score", "note", "kind"],
    *["first name", "x", "größe", "名前", 'say "hi"', "a/b", "$type", "properties", ""],
]
WORDS = ["red", "green", "greenish", "blue", "", "N/A", "café", "東京", "🐟", 'a"b', "a\\b", "a\nb"]
CONSTANTS = [*WORDS, 0, 1, 10, -7, 2.5, 1e-07, True, False, None, [], [1, "a"], {"k": [None]}]
CHARACTERS = string.ascii_letters + '    0123456789.,:{}[]"\\/\n\t\x00\x7fé中\u2028🐟'


def _some(rng, alphabet, least, most):
    return "".join(rng.choices(alphabet, k=rng.randint(least, most)))


def _date(rng):
    return (datetime.date(1896, 1, 1) + datetime.timedelta(rng.randrange(80_000))).isoformat()


def _time(rng):
    clock = datetime.time(rng.randrange(24), rng.randrange(60), rng.randrange(60))
    return clock.isoformat() + rng.choice(["", ".5", ".123456"]) + rng.choice(["Z", "+05:30"])


# Each with a way to make a string that it matches, of at most 24 characters.
PATTERNS = {
    r"^[a-z]{2,8}$": lambda rng: _some(rng, string.ascii_lowercase, 2, 8),
    r"^[A-Z]{2}-\d{3}$": lambda rng: f"{_some(rng, 'ABXYZ', 2, 2)}-{rng.randrange(1000):03}",
    r"^#[0-9a-f]{6}$": lambda rng: f"#{rng.randrange(1 << 24):06x}",
    r"^(yes|no|maybe( not)?)$": lambda rng: rng.choice(["yes", "no", "maybe", "maybe not"]),
    r"^\w+@\w+\.(com|org)$": lambda rng: f"{_some(rng, 'ab_9', 1, 6)}@{_some(rng, 'xY', 1, 6)}.org",
    r"^v\d+(\.\d+)*$": lambda rng: "v" + ".".join(_some(rng, "019", 1, 2) for _ in range(3)),
    r"^[^,\n]*$": lambda rng: _some(rng, 'ab "\\é🐟', 0, 12),
    r"^[α-ω]+$": lambda rng: _some(rng, "αβψω", 1, 6),
    r"^(?!no)[a-z]+$": lambda rng: rng.choice(["n", "na", "on"]) + _some(rng, "ab", 0, 4),
    r"^id_": lambda rng: "id_" + _some(rng, CHARACTERS, 0, 8),
    r"\d": lambda rng: _some(rng, CHARACTERS, 0, 4) + "7" + _some(rng, CHARACTERS, 0, 4),
    r"\.txt$": lambda rng: _some(rng, CHARACTERS, 0, 8) + ".txt",
}
FORMATS = {
    "date": _date,
    "time": _time,
    "date-time": lambda rng: f"{_date(rng)}T{_time(rng)}",
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "ipv4": lambda rng: ".".join(str(rng.randrange(256)) for _ in range(4)),
}


class _Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.definitions = {}
        self.values_left = 9

    def value(self, depth):
        self.values_left -= 1
        kinds = [self.string, self.string, self.integer, self.number, self.listed, self.simple]
        if depth < 3 and self.values_left > 0:
            kinds += [self.object, self.array, self.array, self.union, self.nullable]
            kinds += [self.reference, self.rng.choice([self.tuple, self.tagged, self.recursive])]
            if self.rng.random() < 0.3:
                kinds.append(self.mapping)
        made = self.rng.choice(kinds)(depth + 1)
        return made | {"description": "Ignored."} if self.rng.random() < 0.1 else made

    def string(self, _):
        rng = self.rng
        style = rng.random()
        if style < 0.15:
            return {"type": "string", "format": rng.choice(list(FORMATS))}
        if style < 0.5:
            return {"type": "string", "pattern": rng.choice(list(PATTERNS)), "maxLength": 24}
        least = rng.choice([0, 0, 1, 3])
        bounds = {"minLength": least} if least else {}
        return {"type": "string", **bounds, "maxLength": least + rng.choice([0, 2, 9, 20, 30])}

    def _range(self, low, high):
        rng = self.rng
        ends = [
            (rng.choice(["minimum", "exclusiveMinimum"]), low),
            (rng.choice(["maximum", "exclusiveMaximum"]), high),
        ]
        return dict(end for end in ends if rng.random() < 0.8)

    def integer(self, _):
        rng = self.rng
        low = rng.choice([0, 0, 1, -1, -128, 17, 1900, -(2**53) + 1, rng.randint(-9999, 9999)])
        span = rng.choice([2, 9, 100, 255, 12345, 2**40])
        step = {"multipleOf": rng.choice([2, 5, 7])} if span > 9 and rng.random() < 0.2 else {}
        return {"type": "integer", **self._range(low, low + span), **step}

    def number(self, _):
        low = self.rng.choice([0, 0, -1, 0.5, -273.15, 1e-05, 99])
        return {"type": "number", **self._range(low, low + self.rng.choice([0.25, 1, 180, 1e6]))}

    def listed(self, _):
        rng = self.rng
        return rng.choice(
            [
                {"type": "string", "enum": rng.sample(WORDS, rng.randint(1, 5))},
                {"type": "integer", "enum": rng.sample([0, 1, 10, 100, -1, 404], 3)},
                {"enum": rng.sample(CONSTANTS, rng.randint(2, 6))},
                {"const": rng.choice(CONSTANTS)},
            ]
        )

    def simple(self, _):
        return {"type": self.rng.choice(["boolean", "boolean", "null", ["boolean", "null"]])}

    def object(self, depth, least=0):
        rng = self.rng
        names = rng.sample(NAMES, rng.randint(least, 4 if depth == 0 else 3))
        made = {"type": "object", "properties": {name: self.value(depth) for name in names}}
        share = rng.choice([0.3, 0.7, 1, 1])
        if required := [name for name in names if rng.random() < share]:
            made["required"] = required
        return made | {"additionalProperties": False} if not names or rng.random() < 0.5 else made

    def array(self, depth):
        least = self.rng.choice([0, 0, 1, 2])
        bounds = {"minItems": least} if least else {}
        self.values_left -= 2
        most = self.rng.randint(max(least, 1), 3)
        return {"type": "array", "items": self.value(depth), **bounds, "maxItems": most}

    def tuple(self, depth):
        items = [self.value(depth) for _ in range(self.rng.randint(1, 3))]
        count = len(items)
        return {"type": "array", "prefixItems": items, "minItems": count, "maxItems": count}

    def mapping(self, depth):
        values = self.rng.choice([self.integer, self.simple])(depth)
        return {"type": "object", "propertyNames": {"maxLength": 8}, "additionalProperties": values}

    def union(self, depth):
        return {"anyOf": [self.value(depth) for _ in range(self.rng.randint(2, 3))]}

    def nullable(self, depth):
        inner = self.value(depth)
        plain = isinstance(inner.get("type"), str) and inner["type"] != "null"
        if plain and "enum" not in inner and self.rng.random() < 0.5:
            return inner | {"type": [inner["type"], "null"]}
        return {"anyOf": [inner, {"type": "null"}], "default": None}

    def _define(self, write):
        name = f"Part{len(self.definitions)}"
        pointer = {"$ref": f"#/$defs/{name}"}
        self.definitions[name] = {}
        self.definitions[name] = write(pointer) | {"title": name}
        return pointer

    def reference(self, depth):
        return self._define(lambda _: self.value(depth))

    def tagged(self, depth):
        branches = [
            {
                "type": "object",
                "properties": {"tag": {"const": tag}, "of": self.value(depth)},
                "required": ["tag", "of"],
            }
            for tag in ["cat", "catfish"]
        ]
        return {self.rng.choice(["oneOf", "anyOf"]): branches}

    def recursive(self, depth):
        def node(itself):
            link = self.rng.choice(
                [
                    {"anyOf": [itself, {"type": "null"}]},
                    {"type": "array", "items": itself, "maxItems": self.rng.randint(1, 2)},
                ]
            )
            leaf = self.rng.choice([self.listed, self.simple])(depth)
            properties = {"value": leaf, "next": link}
            return {"type": "object", "properties": properties, "required": ["value", "next"]}

        return self._define(node)


def schema(seed):
    """A schema for an object, always the same for one seed."""
    writer = _Writer(seed)
    root = writer.object(0, least=2)
    return {"$defs": writer.definitions} | root if writer.definitions else root


def _bounds(part):
    """The least and the most that a number may be, and whether each end is left out."""
    low = part.get("minimum", part.get("exclusiveMinimum"))
    high = part.get("maximum", part.get("exclusiveMaximum"))
    if low is None:
        low = (0 if high is None else high) - 10**9
    if high is None:
        high = low + 2 * 10**9
    return low, high, "exclusiveMinimum" in part, "exclusiveMaximum" in part


def _integer(part, rng):
    low, high, open_low, open_high = _bounds(part)
    step = part.get("multipleOf", 1)
    first, last = -(-(low + open_low) // step), (high - open_high) // step
    return step * rng.choice([first, last, rng.randint(first, last)])


def _number(part, rng):
    low, high, open_low, open_high = _bounds(part)
    low = math.nextafter(low, math.inf) if open_low else low
    high = math.nextafter(high, -math.inf) if open_high else high
    inside = rng.uniform(low, high)
    # An exponent of three digits is not written.
    choices = [low, high, inside, round(inside, 2), round(inside)]
    return rng.choice([x for x in choices if low <= x <= high and not 0 < abs(x) < 1e-99])


def _string(part, rng):
    if "format" in part:
        return FORMATS[part["format"]](rng)
    if "pattern" in part:
        return PATTERNS[part["pattern"]](rng)
    least, most = part.get("minLength", 0), part["maxLength"]
    return _some(rng, CHARACTERS, rng.choice([least, most]), most)


def _instance(part, root, rng, depth):
    def inner(each):
        return _instance(each, root, rng, depth + 1)

    if "$ref" in part:
        return inner(root["$defs"][part["$ref"].rpartition("/")[2]])
    if "const" in part or "enum" in part:
        return rng.choice(part["enum"]) if "enum" in part else part["const"]
    if branches := part.get("anyOf", part.get("oneOf")):
        return inner(branches[-1] if depth > 12 else rng.choice(branches))
    kind = rng.choice(part["type"]) if isinstance(part["type"], list) else part["type"]
    if kind == "array" and "prefixItems" in part:
        return [inner(item) for item in part["prefixItems"]]
    if kind == "array":
        least = part.get("minItems", 0)
        count = least if depth > 12 else rng.randint(least, part["maxItems"])
        return [inner(part["items"]) for _ in range(count)]
    if kind == "object" and "propertyNames" in part:
        names = [_string(part["propertyNames"], rng) for _ in range(rng.randrange(4))]
        return {name: inner(part["additionalProperties"]) for name in names}
    if kind == "object":
        return {
            name: inner(member)
            for name, member in part["properties"].items()
            if name in part.get("required", ()) or rng.random() < 0.5
        }
    if kind in ("boolean", "null"):
        return rng.random() < 0.5 if kind == "boolean" else None
    return {"integer": _integer, "number": _number, "string": _string}[kind](part, rng)


def instance(root, seed):
    """A value that fits a schema made by `schema`, with members in the schema's order."""
    return _instance(root, root, random.Random(seed), 0)


def compact(value, ascii_only=False):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=ascii_only)
