"""A real Llama checkpoint whose weights are set by hand, so that it plays an agent's part.

Its head is a table from each token to the next. One attention head notices a tool's result anywhere
in the prompt, and then tips the table towards the other branch.
"""

import itertools

import torch
from tokenizers import AddedToken
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import checkpoints

TEMPLATE = r"""
{%- if tools %}{{ '<|turn|>system\nYou have these tools:\n' }}
  {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}{{ '<|end|>\n' }}
{%- endif %}
{%- for message in messages %}{{ '<|turn|>' + message.role + '\n' }}
  {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>\n\n' }}
  {%- endif %}
  {%- if message.role == 'tool' %}<|result|>{{ message.tool_call_id + '\n' }}{% endif %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
  {%- endfor %}{{ '<|end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn|>assistant\n' }}
  {%- if enable_thinking is false %}{{ '<think></think>\n\n' }}{% endif %}
{%- endif %}"""
END, RESULT = "<|end|>", "<|result|>"
SPECIALS = ["<|turn|>", END, RESULT]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]

THOUGHT = "Look it up."
ANSWER = '{"port": "Oban", "hour": 6}'


def call_of(name, *arguments):
    """The tokens of a call, with its arguments in those pieces."""
    *pieces, last = arguments
    opening = f'\n{{"name": "{name}", "arguments": '
    return ["<tool_call>", opening, *pieces, last + "}\n", "</tool_call>"]


def tokenizer_of(pieces=()):
    inner = checkpoints.byte_tokenizer(256 + len(SPECIALS), SPECIALS)
    inner.add_tokens([AddedToken(piece, normalized=False) for piece in [*MARKERS, *pieces]])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, chat_template=TEMPLATE)


def save(folder, reply, after_result=(), context=4096):
    """`reply` is the tokens that follow any prompt. No token may come twice in it.

    Each of `after_result` is a run that takes over from its first token once a tool has answered.
    """
    runs = [["\n", *reply, END], *after_result]
    states = list(dict.fromkeys(itertools.chain(*runs, [RESULT])))
    tokenizer = tokenizer_of([s for s in states if len(s) > 1 and s not in SPECIALS + MARKERS])
    ids = {state: tokenizer.encode(state)[0] for state in states}
    one, other, seen = range(len(states), len(states) + 3)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=context,
        rope_theta=1e9,  # So that the last channel of a head hardly turns.
        bos_token_id=None,
        eos_token_id=ids[END],
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, [one, other]] = 1
    for channel, state in enumerate(states):
        embedding[ids[state], [channel, other]] = torch.tensor([1.0, 0.0])

    attention = model.model.layers[0].self_attn
    attention.q_proj.weight[-1, one] = 8
    attention.k_proj.weight[-1, states.index(RESULT)] = 1
    attention.v_proj.weight[0, states.index(RESULT)] = 1
    attention.o_proj.weight[seen, 0] = 32**-0.5  # It undoes the norm.

    for run in runs:
        for before, after in itertools.pairwise(run):
            head[ids[after], states.index(before)] = 50
    for before, after, *_ in after_result:
        head[ids[after], [states.index(before), seen]] = 32
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_agent(folder, call=None, **options):
    """It thinks and calls `tide`. Given the result, it gives ANSWER, as a call if it must."""
    call = call or call_of("tide", '{"port"', ': "Oban"}')
    final = call_of("final_result", '{"port": "Oban", "ho', 'ur": 6}')
    answer = ['{"port": "Oban", ', '"hour": 6}', END]
    reply = ["<think>", "Look it", " up.", "</think>", "\n\n", *call]
    return save(folder, reply, [["\n", *answer], ["\n\n", *answer], final], **options)


def save_random(folder, **settings):
    """A random model with the same template, whose reply depends on every token of its prompt."""
    tokenizer = tokenizer_of()
    settings = {"max_position_embeddings": 2048, "eos_token_id": tokenizer.eos_token_id} | settings
    checkpoints.random_model(**settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
