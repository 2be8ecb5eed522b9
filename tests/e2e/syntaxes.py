"""A chat template for each way in which models write calls and thinking.

The markers are our own, so a syntax can only be learnt, and not recognised.
"""

PLAIN = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for turn in messages %}
    {{- "<|turn|>" + turn.role + "\\n" }}
    {%- if turn.reasoning_content %}THOUGHT{% endif %}
    {{- turn.content }}
    {%- for call in turn.tool_calls %}{% set f = call.function %}CALL{% endfor %}
    {{- "</s>" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|turn|>assistant\\n" }}OPENED{% endif %}"""
MEMBERS = "{% for k, v in f.arguments | items %}MEMBER{% endfor %}"
BARE = "{{ v if v is string else v | tojson }}"
FIRST, LAST = "{{ '%s' if loop.first else '%s' }}", "{{ '%s' if loop.last }}"


def plain(
    call, thought="<think>\n{{ turn.reasoning_content }}\n</think>\n\n", opened="", before=""
):
    parts = {"CALL": call, "THOUGHT": thought, "OPENED": opened}
    template = PLAIN
    for name, part in parts.items():
        template = template.replace(name, part.replace("\n", "{{ '\\n' }}"))
    return before + template


def members(member):
    return MEMBERS.replace("MEMBER", member)


QUOTED = """{% macro value(v) %}
{%- if v is string %}<|q|>{{ v }}<|q|>
{%- elif v is mapping %}{{ "{" }}{% for k in v %}{{ k }}:{{ value(v[k]) }}{{ "," if not loop.last }}
    {%- endfor %}{{ "}" }}
{%- elif v is sequence %}[{% for x in v %}{{ value(x) }}{{ "," if not loop.last }}{% endfor %}]
{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}"""

NESTED = """{% macro value(v) %}
{%- if v is string %}{{ v }}
{%- elif v is mapping %}{% for k in v %}~~<{{ k }}>{{ value(v[k]) }}~~</{{ k }}>{% endfor %}
{%- elif v is sequence %}{% for x in v %}~~<item>{{ value(x) }}~~</item>{% endfor %}
{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}"""

CHANNELS = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for turn in messages %}
    {%- if turn.role != "assistant" %}<|from|>{{ turn.role }}<|body|>{{ turn.content }}<|over|>
    {%- continue %}{% endif %}
    {%- if turn.thinking %}<|from|>assistant<|lane|>analysis<|body|>{{ turn.thinking }}<|over|>
    {%- endif %}
    {%- if turn.tool_calls %}{% set f = turn.tool_calls[0].function %}
        {{- "<|from|>assistant to=functions." + f.name + "<|lane|>commentary json<|body|>" }}
        {{- f.arguments | tojson }}</s>
    {%- else %}<|from|>assistant<|lane|>final<|body|>{{ turn.content }}</s>
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|from|>assistant{% endif %}"""

WRAPPED = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for turn in messages %}<|turn|><|{{ turn.role }}|>
    {%- if turn.role != "assistant" %}{{ turn.content }}
    {%- elif turn.tool_calls %}<|PLAN|>{{ turn.reasoning_content }}<|END_PLAN|><|ACT|>[
        {%- for call in turn.tool_calls %}{"n": "{{ loop.index0 }}", "tool": "
            {{- call.function.name }}", "with": {{ call.function.arguments | tojson }}}
            {{- ", " if not loop.last }}
        {%- endfor %}]<|END_ACT|>
    {%- else %}<|SAY|>{{ turn.content }}<|END_SAY|>
    {%- endif %}</s>
{%- endfor %}
{%- if add_generation_prompt %}<|turn|><|assistant|>{% endif %}"""

SYNTAXES = {
    "json": plain("<do>\n{{ f | tojson }}\n</do>"),
    "json_sorted": plain("<do>{{ f | tojson(sort_keys=True) }}</do>"),
    "bare_json": plain("{{ {'name': f.name, 'args': f.arguments} | tojson }}"),
    "json_list": plain(
        FIRST % ("[DO][", ", ") + "{{ {f.name: f.arguments} | tojson }}" + LAST % "]",
        thought="[THINK]{{ turn.reasoning_content }}[/THINK]",
    ),
    "marked_name": plain(
        "<|do|>fn.{{ f.name }}:{{ loop.index0 }}<|id|>{{ call.id }}<|with|>"
        "{{ f.arguments | tojson }}<|done|>"
    ),
    "arguments_as_text": plain("@@{{ f.name + '\\n' + f.arguments }}"),
    "tags": plain(
        "<do>\n<fn={{ f.name }}>\n" + members("<p={{ k }}>\n" + BARE + "\n</p>\n") + "</fn>\n</do>",
        opened="<think>\n",
    ),
    "typed_tags": plain(
        FIRST % ("<calls>", "")
        + '<run name="{{ f.name }}">'
        + members('<p name="{{ k }}" text="{{ (v is string) | tojson }}">' + BARE + "</p>")
        + "</run>"
        + LAST % "</calls>"
    ),
    "key_and_value": plain(
        "<do>{{ f.name }}" + members("<k>{{ k }}</k><v>" + BARE + "</v>") + "</do>",
        thought="<own:think>{{ turn.reasoning_content }}</own:think>",
    ),
    "named_close": plain(
        "<{{ f.name }}>" + members("<p={{ k }}>" + BARE + "</p>") + "</{{ f.name }}>"
    ),
    "nested_tags": plain(
        '~~<run name="{{ f.name }}">{{ value(f.arguments) }}~~</run>', before=NESTED
    ),
    "python": plain(
        FIRST % ("<|do|>[", ", ")
        + "{{ f.name }}("
        + members("{{ k }}={{ ([v] | string)[1:-1] }}{{ ', ' if not loop.last }}")
        + ")"
        + LAST % "]<|done|>"
    ),
    "quoted": plain(
        "<|do>call:{{ f.name }}{{ value(f.arguments) }}<do|>",
        thought="<|lane>thought\n{{ turn.reasoning_content }}\n<lane|>",
        before=QUOTED,
    ),
    "channels": CHANNELS,
    "wrapped": WRAPPED,
}
