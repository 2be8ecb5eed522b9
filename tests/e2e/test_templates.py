"""Our chat templates against transformers: the same bytes, the same ids and the same refusals."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import template_cases as cases
from paths import BUILD
from template_cases import ARGUMENTS, CHATS, VARIABLES, say

TEMPLATES = {path.stem: path.read_text() for path in Path(__file__).parent.glob("templates/*")}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MARKERS = ["<|open|>", "<|shut|>", "<|body|>", "<|user|>", "<|judge|>", "[ASK]"]


def ask(requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(
        [BUILD / "chat_driver"], input=lines.encode(), capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line.decode()) for line in done.stdout.splitlines()]


def request(template, messages=CHATS[0], arguments=VARIABLES, **flags):
    fields = {"template": template, "tokens": TOKENS, "messages": messages, "arguments": arguments}
    return fields | flags


def render(*args, **fields):
    return ask([request(*args, **fields)])[0]


@pytest.fixture(scope="module")
def reference():
    """A token a byte. Like Llama's, it adds BOS."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    # As in Phi's, a role's token swallows the white space after it.
    markers = [AddedToken(marker, rstrip=marker == "<|user|>") for marker in MARKERS]
    tokenizer.add_special_tokens([*TOKENS.values(), *markers])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 256)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **TOKENS)


def expected(reference, fields, tokenize=False):
    """What transformers gives, or its exception."""
    continued = fields.get("continue_final_message", False)
    try:
        return reference.apply_chat_template(
            fields["messages"],
            chat_template=fields.get("template"),
            tokenize=tokenize,
            return_dict=False,
            add_generation_prompt=fields.get("add_generation_prompt", not continued),
            continue_final_message=continued,
            **fields["arguments"],
        )
    except Exception as error:
        return error


def check(reference, requests):
    """Gives the share of the requests that render. The rest must fail on both sides."""
    rendered = 0
    for fields, answer in zip(requests, ask(requests), strict=True):
        wanted = expected(reference, fields)
        if isinstance(wanted, Exception):
            assert "error" in answer, (fields["template"], wanted, answer)
        else:
            assert answer.get("text") == wanted, (fields["template"], answer)
            rendered += 1
    return rendered / len(requests)


def every_chat():
    endings = [{}, {"add_generation_prompt": False}, {"continue_final_message": True}]
    return [
        {"messages": messages, "arguments": arguments, **ending}
        for messages, arguments, ending in itertools.product(CHATS, ARGUMENTS, endings)
    ]


@pytest.mark.parametrize("name", ["brackets", "headers", "macros", "one_line", "thinking"])
def test_whole_templates(reference, name):
    assert check(reference, [request(TEMPLATES[name], **chat) for chat in every_chat()]) > 0.6


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_written_expressions_and_statements(reference):
    sources = ["{{ (" + line + ") }}" for line in cases.EXPRESSIONS] + cases.STATEMENTS
    requests = [request(source) for source in sources]
    for fields in requests:
        assert isinstance(expected(reference, fields), str), fields["template"]
    check(reference, requests)


def test_random_expressions(reference):
    assert check(reference, [request(source) for source in cases.random_expressions(1, 3000)]) > 0.5


def test_random_white_space(reference):
    assert check(reference, [request(source) for source in cases.random_layouts(1, 1000)]) > 0.95


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "{% for m in messages %}{{ m.role.title() }}={{ m.content.strip() }}{% endfor %}",
            "User=yo",
        ),
        ("{% for x in [1,2,3][::-1] %}{{ x }}{% endfor %}", "321"),
        ("{% set n = namespace() %}{% for x in [4] %}{% set n.x = x %}{% endfor %}{{ n.x }}", "4"),
        ("a{% generation %}b{% endgeneration %}c", "abc"),
        ("  {% if true %}\nA\n  {% endif %}\nB\n", "A\nB"),
        ("\ufeff  {% if true %}\r\nA\r\n  {% endif %}\r\nB\r\n", "A\nB"),
        ("{{ value | tojson }}", '{"z": "a<é", "b": [1, 2]}'),
        ("{{ messages[0] | tojson }}", '{"content": " yo ", "n": 1.0, "role": "user"}'),
    ],
)
def test_what_other_servers_got_wrong(source, text):
    messages = [{"content": " yo ", "n": 1.0, "role": "user", "name": None}]
    assert render(source, messages, {"value": {"z": "a<é", "b": [1, 2]}})["text"] == text


NEST = (
    "{% set ns = namespace(x=[]) %}{% for i in range(99999) %}{% set ns.x = [ns.x] %}{% endfor %}"
)
FAULTS = {
    "a\n{% include 'x' %}": 'line 2: unknown or misplaced tag "include"',
    "a\n\n{{ 1 | nothing }}": 'line 3: unknown filter "nothing"',
    "{% if n %}\n{{ 1 is nothing }}{% endif %}": 'line 2: unknown test "nothing"',
    "\n{% for x in l %}\n\n": "line 2: this block has no endfor",
    "\n{{ 1 +\n }}": 'line 3: expected an expression, not "}}"',
    "\n{{ 'a }}": "line 2: a string is not closed",
    "{% break %}": "line 1: break is outside a loop",
    "\n{{ d.nope.deeper }}": 'line 2: "nope" is undefined',
    "{{ l.append(1) }}": '"append" is undefined',
    "{{ s + 1 }}": "cannot apply + to a string and an integer",
    "{{ raise_exception('No système\\nrole') }}": "line 1: No système role",
    "{{ 2 ** 64 }}": "overflows 64 bits",
    "{{ range(100001) }}": "more than 100000 items",
    "{{ s * 10 ** 15 }}": "more than 64 MiB of text",
    "{% set a = s * 9999 %}{% for i in range(999) %}{{ a }}{% endfor %}": "64 MiB of text",
    "{{ l * 10 ** 15 }}": "more than 256 MiB of memory",
    "{% set a = range(99999) %}{% for i in a %}{% for j in a %}{% endfor %}{% endfor %}": "steps",
    "{% set a = s * 99999 %}{% for i in range(99999) if 'x' in a %}{% endfor %}": "steps",
    "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}": "nested more than 1000 deep",
    "{% set ns = namespace() %}{% set ns.x = [ns] %}{{ ns }}": "nested more than",
    NEST + "{{ ns.x | tojson }}": "nested more than",
    NEST + "{{ ns.x == ns.x[0] }}": "nested more than",
    "{{ " + "(" * 50000 + " }}": "a tag is not closed",
    "{{ " + "[" * 50000 + "]" * 50000 + " }}": "nested more than",
    "{{ " + "not " * 50000 + "1 }}": "nested more than",
    "{{ s" + " | trim" * 50000 + " }}": "nested more than",
    "{% if n %}" * 50000: "nested more than",
}


def test_faults_and_limits_are_named():
    answers = ask([request(source) for source in FAULTS])
    for (source, cause), answer in zip(FAULTS.items(), answers, strict=True):
        assert cause in answer.get("error", ""), source[:100]


def test_damaged_templates_do_no_harm():
    """Each is cut short, or has a piece cut out, at every few bytes."""
    sources = [
        damaged
        for source in TEMPLATES.values()
        for at in range(0, len(source), 5)
        for damaged in (source[:at], source[:at] + source[at + 1 + at % 7 :])
    ]
    answers = ask([request(source, CHATS[6], ARGUMENTS[1]) for source in sources])
    assert all("text" in answer or re.search(r"line \d+: ", answer["error"]) for answer in answers)
    assert len(answers) == len(sources)


def test_a_long_chat_is_within_the_limits(reference):
    messages = [say(["user", "assistant"][i % 2], f"{i} " * 40) for i in range(10_001)]
    requests = [request(source, messages, {}) for source in TEMPLATES.values()]
    assert check(reference, requests) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "no messages"),
        ({"messages": [say("user", "a"), say("", "b")]}, "messages[1] has no role"),
        ({"arguments": [1]}, "must be an object"),
        ({"arguments": {"messages": []}}, 'cannot replace "messages"'),
        ({"arguments": {"bos_token": ""}}, 'cannot replace "bos_token"'),
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both"),
        ({"continue_final_message": True, "messages": [say("user", None)]}, "no content"),
        ({"continue_final_message": True}, "drops or changes"),
    ],
)
def test_a_bad_chat_is_refused_by_name(fields, cause):
    assert cause in render("a", **fields)["error"]


def test_what_was_typed_stays_marked_through_every_operation():
    """The request's text is all Q, q and é, and the template's has none of them."""
    operations = r"""
    a + '.' + a; '.' ~ a ~ 1; (a + '.') * 2; ('.' + a + '.')[1:-2]; ('.' + a)[::-1]; ('.' + a)[1]
    (' ' + a + ' .').strip(' .'); (a + '.' + a).split('.') | join('-'); ('.' + a).split('é')
    (a + ' ' + a).rsplit(); ('.' + a).replace('.', a + '-'); a | replace('q', '.'); a.join('...')
    ('ß' + a) | upper; (a + 'İ' + a) | lower; ('. ' + a).title(); (a + '\n' + a) | indent(2)
    o; o | tojson(indent=1); o | dictsort; o.keys() | list; ('.' + a) | list | sort; ('<' + a) | e
    '%s.%5s' % (a, a); (a + '%d') | format(1); '.{}{x}'.format(a, x=o); a | center(9); m(a)
    ('.' + a).partition('q'); (a * 9) | truncate(9); messages[0]; [a, '.'] | map('trim') | max
    """
    messages = [say("user", "Qé", q="q"), say("Q", "q")]
    arguments = {"a": "Qqé", "o": {"q": ["Q", 1]}}
    macro = "{% macro m(x) %}{% set y %}.{{ x }}{% endset %}{{ y }}.{% endmacro %}"
    sources = [*re.split(r"; |\n", operations.strip()), "messages[1]"]
    answers = ask([request(macro + "{{ " + s + " }}", messages, arguments) for s in sources])
    for source, answer in zip(sources, answers, strict=True):
        runs = re.finditer(b"(?:[Qq]|\xc3[\xa9\x89])+", answer["text"].encode())
        assert answer["typed"] == [list(run.span()) for run in runs] != [], source


def save(reference, folder, **config):
    reference.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return str(folder)


def encode(folder, messages=CHATS[0], **fields):
    return ask([{"folder": folder, "messages": messages, **fields}])[0]


def check_ids(folder, chats):
    reference = AutoTokenizer.from_pretrained(folder)
    answers = ask([{"folder": str(folder), **chat} for chat in chats])
    assert any("ids" in answer for answer in answers)
    for chat, answer in zip(chats, answers, strict=True):
        wanted = expected(reference, chat, tokenize=True)
        assert answer.get("ids") == (None if isinstance(wanted, Exception) else wanted), chat


@pytest.mark.parametrize("name", ["headers", "one_line"])
def test_ids_match(reference, name, tmp_path):
    check_ids(save(reference, tmp_path, chat_template=TEMPLATES[name]), every_chat())


def test_smollm_s_own_template(tmp_path):
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (tmp_path / name).symlink_to(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))
    check_ids(tmp_path, [chat for chat in every_chat() if not chat["arguments"]])


def test_a_chat_has_one_bos(reference, tmp_path):
    folder = save(reference, tmp_path, chat_template="{{ bos_token + messages[0].content }}")
    assert encode(folder)["ids"] == reference.encode("Morning")
    assert reference.encode("Morning").count(reference.bos_token_id) == 1


def test_typed_special_tokens_stay_text_unless_allowed(reference, tmp_path):
    source = """{% for m in messages %}{{ '<|' + m.role + '|>' + m.content | trim + m.name }}
    {%- endfor %}{{ note | tojson }}<|shut|>"""
    folder = save(reference, tmp_path, chat_template=source)
    messages = [say("user", "</s> <|op", name="en|>"), say("judge", "", name="[ASK]")]
    chat = {"messages": messages, "arguments": {"note": {"<s>": "<|body|>"}}}
    whole = expected(reference, chat | {"template": source}, tokenize=True)
    assert encode(folder, **chat, allow_special_tokens=True)["ids"] == whole
    ids = encode(folder, **chat)["ids"]
    assert reference.decode(ids) == reference.decode(whole)
    assert [reference.decode([i]) for i in ids if i > 255] == ["<|user|>", "<|shut|>"]


def test_where_the_template_comes_from(reference, tmp_path):
    def text(**config):
        answer = encode(save(reference, tmp_path, **config))
        return answer.get("error") or reference.decode(answer["ids"])

    named = [{"name": "rag", "template": "rag"}, {"name": "default", "template": "named"}]
    assert "has no chat template" in text()
    assert text(chat_template="config") == "config"
    assert text(chat_template=named) == "named"
    assert 'named "default"' in text(chat_template=named[:1])
    assert "cannot be used: line 1" in text(chat_template="{% if %}")
    assert text(chat_template={"default": "keyed"}) == "keyed"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "json"}))
    assert (text(), text(chat_template="config")) == ("json", "config")
    reference.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("file")
    assert reference.decode(encode(str(tmp_path))["ids"]) == "file"
    assert text(chat_template="config") == "file"


@pytest.mark.parametrize(
    "files",
    [
        [],
        ["chat_template.jinja"],
        ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"],
        ["chat_template.jinja", "additional_chat_templates/default.jinja"],
    ],
)
def test_files_hide_the_templates_of_the_config(reference, files, tmp_path):
    named = [{"name": name, "template": name} for name in ["default", "tool_use"]]
    save(reference, tmp_path, chat_template=named)
    (tmp_path / "additional_chat_templates").mkdir()
    for name in files:
        (tmp_path / name).write_text(name)
    arguments = [{}, {"tools": [{"name": "f"}]}]
    check_ids(tmp_path, [{"messages": CHATS[0], "arguments": given} for given in arguments])
