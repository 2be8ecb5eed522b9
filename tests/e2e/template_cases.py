"""Chats and scraps of Jinja for test_templates.py: written ones, and seeded random ones."""

import random

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": 'The tide at a "port" <now> & later, in mètres',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "enum": ["Sète", "Vigo"], "description": "Where"},
                    "hours": {"type": "array", "items": {"type": "number"}, "description": "When"},
                },
                "required": ["port"],
            },
        },
    }
]
CALL = {
    "id": "ab12",
    "type": "function",
    "function": {"name": "tide", "arguments": {"port": "Sète", "hours": [1, 2.5], "all": True}},
}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


CHATS = [
    [say("user", "Morning")],
    [say("system", " Be brief. /quick\n"), say("user", " 魚は？ 🐟\r\n\t"), say("assistant", "")],
    [say("user", "a"), say("assistant", "<muse>\nhm\n</muse>\n\nb "), say("user", "{{ c }}")],
    [say("user", "a"), say("assistant", "<muse>\nhm\n</muse>\n\nb ")],
    [say("user", "a", name=None), say("assistant", "b", reasoning="\nwell\n")],
    [say("user", "one"), say("user", "stop"), say("critic", "two")],
    [
        say("user", "Tide?"),
        say("assistant", None, tool_calls=[CALL]),
        say("tool", '{"m": 2}', tool_call_id="ab12"),
        say("tool", "it's \\ high", tool_call_id="ab12"),
        say("assistant", "High."),
    ],
    [say("user", "Twice"), say("assistant", "", tool_calls=[CALL, CALL])],
]
ARGUMENTS = [
    {},
    {"tools": TOOLS, "enable_thinking": False},
    {"extra_tools": TOOLS, "stock": ["shell", "tide"], "today": "Friday"},
]

VARIABLES = {
    "s": " Héllo, wörld 🐟\n",
    "t": "a,b,,C d",
    "n": 7,
    "f": 2.5,
    "z": None,
    "l": [3, 1, 2, 1],
    "w": ["b", "A", "", "c'd"],
    "d": {"z": "a<é", "b": [1, 2], "items": 0, "pop": 1, "e": {}},
    "r": [{"k": "x", "v": 2}, {"k": "Y", "v": 1, "o": {"p": [5]}}, {"k": "x", "v": 0}],
}

# One a line. Each must render.
EXPRESSIONS = r"""
none, true, False, 1_000, 0x1F, 0b11, 0o17, 1e3, 1.5e-7, 1e16, 123456789012345.6, 0.0001, -0.0
'a' "b" '\x41\u00e9\U0001F41F\101\q\'\"\\', ['it\'s', "\"'", '\0\x7f\xa0\xad\u2028\t'], (), (1,)
7 // -2, -7 % 3, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 7 / 2, 6 / 3, true + 1, - - n, +true
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, [1, 2] < [1, 3], 'é' > 'z', (1,) == [1], d == d.copy(), u == u
2 ** 53 + 1 > 2.0 ** 53, 2.0 ** 53 < 2 ** 53 + 1, 2.0 ** 63 > 0x7FFFFFFFFFFFFFFF, true == 1.0
1 + 2 * 3 ~ 4 if false else 5, not 1 in l, 'b' not in d, 0 or '' or [], 1 and 'x', -n | abs
s[1], s[-2], s[99], s[2:-3], s[::-2], s[-99:3], s[4:2], l[-1], l[1:], l[5:0:-2], l.0, r.1.o.p.0
d.items() | list, d['items'], d.pop is defined, d['pop'], d.get('q', 1), d.keys() | list, z.a
u, u | length, u | list, u ~ 'a', u | default(1), 'a' in u, u is iterable, u is sequence, not u
s.split(), s.split(None, 1), t.split(',', 2), t.rsplit(',', 1), s.rsplit(None, 1), ''.split(',')
s.strip(), s.lstrip(' Hé'), s.rstrip('\n🐟'), '\x1c a\u3000'.strip(), s.strip('')
s.startswith((' H', 'x')), s.endswith('🐟', 0, -1), s.find('w'), s.rfind('l'), s.count('l')
t.replace(',', '--'), t.replace('', '.', 3), t.partition(','), t.rpartition('?'), t.index('b')
"they're o'k-ish x1y".title(), "they're o'k-ish (a)b" | title, 'ǆß ΑΣ Σ İ'.lower(), 'ßﬁŉ'.upper()
'ǆA'.capitalize(), 'ßa' | capitalize, 'a\r\nb\x0bc\n'.splitlines(), 'a\r\nb'.splitlines(true)
'12'.isdigit(), ''.isalpha(), 'é1'.isalnum(), ' \n'.isspace(), 'A1'.isupper(), 'a' is lower
'é'.center(4, '*'), 'ab'.center(5), 'a'.ljust(3), 'a'.rjust(3, '0'), '-5'.zfill(4), 'a' | center
t.removeprefix('a,'), t.removesuffix('x'), '-'.join(w), l.index(1), l.count(1), 'ab' * 2, 2 * [0]
'{} {}{{}}'.format(1, 'é'), '{1}{0}{x}'.format('a', none, x=l), '{:>4}{:.2f}{:03d}'.format(n, f, n)
'%s|%5s|%-3d|%05.1f|%r|%%|%x' % (l, 'é', n, f, 'a', 255), '%(z)s' % d, '%s-%s' | format(1, 2)
d | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true, sort_keys=true), {1: 1.0} | tojson
d | tojson(separators=(',', ':')), '🐟\x7f\b\x01"' | tojson(true), [[], 1] | tojson(indent='\t')
l | sort, w | sort(reverse=true), w | sort(case_sensitive=true), r | sort(attribute='k,v')
l | unique | list, l | sum, r | sum('v', 1), l | max, w | min, r | max(attribute='v'), [] | max
l | reverse | list, s | reverse, l | batch(3, 0) | list, l | first, s | last, d | first, d | count
r | map(attribute='o.p.0', default=0) | list, w | map('replace', 'b', 'x') | join('|'), l | join
r | selectattr('o') | list, r | rejectattr('v', '>', 1) | join(',', 'k'), l | select('odd') | list
w | reject | list, z | select | list, 'yes' if [] | select else 'no', d | items | list
{'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(true, 'value', true), d.values() | list
'a\n\nb\n' | indent, 'a\n\nb' | indent('>', true, true), s | wordcount, t | int | string
'foo bar baz qux' | truncate(9, leeway=0), 'foo bar baz qux' | truncate(9, true, '…', 0)
' 4_2 ' | int, '4.9' | int, 'x' | int(3), 'ff' | int(base=16), f | int, '1e2' | float, z | float
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), n | round, '' | default('x', true)
'<' + ('<' | safe) + '&', '<' ~ ('<' | safe), '"\'<' | e | e, d | tojson | safe, z | trim
n is number, true is integer, f is float, z is none, d is sequence, n is divisibleby 7, n is in l
z is sameas none, 0 is false, range is callable, 'trim' is filter, n is not ge(8), s is mapping
range(3) | list, range(5, 0, -2) | list, range(9)[2:4] | list, dict(d, a=1), dict([(1, 2)], **d)
{'a': {'b': 1}}, {1: 'a', 1.0: 'b', true: 'c'}, namespace(a=1), range(*[1, 3]) | list, '}}'
""".strip().splitlines()

STATEMENTS = [
    "{% for x in 'abc' %}{{ loop.index, loop.revindex, loop.revindex0, loop.length, loop.depth }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle(1, 2) }}{{ loop.changed(x < 'c') }}"
    "{% endfor %}{{ x }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in l %}{% break %}{% else %}c{% endfor %}",
    "{% set x = 0 %}{% for i in l %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% set ns = namespace(on=true) %}{% for i in l if ns.on %}{{ i }}{% set ns.on = i > 1 %}"
    "{% endfor %}",
    "{% for i in l if i > 1 %}{{ loop.last, loop.length }}{% for j in l if j == loop.index %}"
    "{{ loop.index }}{% endfor %}{% endfor %}",
    "{% set it = l | select %}{{ it | first }}{{ it | list }}{{ it | list }}",
    "{% macro m(a, b=a ~ '!') %}{{ a, b, varargs, kwargs, late }}{% set n = 0 %}{% endmacro %}"
    "{% set late = 1 %}{{ m() }}{{ m(1, 2, 3, k=4) }}{{ m(b=1) }}{{ n }}",
    "{% macro m() %}{{ x }}{% endmacro %}{% for x in l %}{{ m() }}.{% endfor %}",
    "{% with a = 1, n = n + 1 %}{{ a + n }}{% endwith %}{{ a }}{{ n }}",
    "{% set a = 'x' ~ n %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b }}",
    "{% set a = l + [0] %}{% set b = a + [a] %}{% set c = a + [2] %}{{ a, b, c, b + b }}",
    "{% set a %}{% set n = 1 %}x{% endset %}{{ a }}{{ n }}",
    "{% if false %}{{ 1 | nothing }}{% elif n: %}a{% else %}b{% endif %}{{ 1 if n else 1 is no }}",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\n{%- raw -%} b {%+ endraw -%} c",
    "a\r\n  {# b #}\r\n{{ 'c\r\nd' }}\r\n\r\n",
]

_ATOMS = [
    *VARIABLES,
    *["u", "none", "true", "0", "1", "2", "-3", "0.5", "''", "'a'", "','", "'k'", "'É ß'", "[]"],
]
# In these, @ stands for another expression.
_OPERATORS = "+ + - * / // ~ ~ == != < >= in and or"
_FILTERS = """length list string trim upper lower title capitalize first last int float abs tojson
tojson(indent=1) sort min sum join(@) default(@) d(@,true) replace(@,@) indent(2) unique|list
reverse|list select|list map('string')|list items|list dictsort round(1) selectattr('k','eq',@)|list
"""
_TESTS = "defined none string number integer mapping iterable sequence true"
_METHODS = """split(@) rsplit(@,@) strip(@) startswith(@) endswith(@,@) find(@,@) rfind(@)
count(@,@,@) replace(@,@) title() partition(@) join(@) center(@) splitlines()"""
_SHAPES = [
    *[f"(@ {op} @)" for op in _OPERATORS.split()],
    *["(n % @)", "(not @)", "(-@)", "(@ if @ else @)", "(@ if @)", "[@, @]", "(@, @)"],
    *["{'k': @, 'a': @}", "@[@]", "@[@]", "s[@:@]", "l[@::@]", "t[:@:@]", "@.k", "@.v"],
    *[f"(@ | {name})" for name in _FILTERS.split()],
    *[f"(@ is {name})" for name in _TESTS.split()],
    *[f"(@ ~ t).{call}" for call in _METHODS.split()],
    "d.get(@, @)",
]


def random_expressions(seed, count):
    """Many are errors, as they must be for us too."""
    rng = random.Random(seed)

    def grow(depth):
        if depth == 0 or rng.random() < 0.25:
            return f"({rng.choice(_ATOMS)})"
        first, *rest = rng.choice(_SHAPES).split("@")
        return first + "".join(grow(depth - 1) + piece for piece in rest)

    return ["{{ " + grow(rng.randint(1, 3)) + " }}" for _ in range(count)]


def random_layouts(seed, count):
    """Tags of each kind, with any signs, amid any white space."""
    rng = random.Random(seed)

    def gap():
        pieces = [" ", " ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "\f", "x", "{ ", "}"]
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    def tag(inside, ends="%%"):
        left, right = rng.choices(["", "", "-", "+"], k=2)
        if right == "+" and (ends == "{}" or inside == "raw"):
            right = ""
        pad = rng.choice(["", " ", "\n "])
        return f"{gap()}{{{ends[0]}{left}{pad}{inside}{pad}{right}{ends[1]}}}{gap()}"

    def block(depth):
        kind = rng.randrange(6 if depth else 2)
        if kind < 2:
            return tag("n", ["{}", "##"][kind])
        opening = ["if n", "for i in 'ab'", "filter upper", "raw"][kind - 2]
        body = "".join(block(0 if kind == 5 else depth - 1) for _ in range(rng.randrange(3)))
        return tag(opening) + body + tag("end" + opening.split()[0])

    return [block(2) + block(1) for _ in range(count)]
