"""Models whose weights are set so that they answer every chat with the same words."""

import itertools

import torch
from transformers import PreTrainedTokenizerFast

import checkpoints

END = "</s>"
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}{{ "\n" }}{% endfor %}
{%- for turn in messages %}
    {{- "<|turn|>" + turn.role + "\n" }}
    {%- if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}
    {{- turn.content }}
    {%- for call in turn.tool_calls %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson }}{{ "}\n</tool_call>" }}
    {%- endfor %}
    {{- "</s>" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|turn|>assistant\n" }}{% endif %}"""


def save_reciter(folder, phrases, **sizes):
    """Each phrase is one token, and is followed by the next.

    Any other token is followed by the first. So is the last, unless it is END.
    """
    inner = checkpoints.byte_tokenizer(checkpoints.VOCABULARY, ["<|turn|>", "<pad>", END])
    inner.add_tokens([phrase for phrase in phrases if phrase != END])
    ids = [inner.token_to_id(phrase) for phrase in phrases]
    model = checkpoints.build_model(
        "llama",
        vocab_size=inner.get_vocab_size(),
        num_hidden_layers=1,
        max_position_embeddings=200_000,
        rms_norm_eps=1e-6,
        **sizes,
    )
    with torch.no_grad():
        # With the layers at zero, the logits follow from the last token alone.
        for weight in model.parameters():
            weight.zero_()
        model.model.norm.weight.fill_(1)
        embeddings, head = model.model.embed_tokens.weight, model.lm_head.weight
        embeddings[:, 0] = 1
        head[ids[0], 0] = 1
        for place, (token, follower) in enumerate(itertools.pairwise(ids), 1):
            embeddings[token] = torch.eye(embeddings.shape[1])[place]
            head[follower, place] = 1 + place / 16  # So that no two are equally likely.
    model.save_pretrained(folder)
    PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=END, chat_template=TEMPLATE
    ).save_pretrained(folder)
    checkpoints.edit_json(folder / "generation_config.json", do_sample=True, top_k=1)
    return folder
