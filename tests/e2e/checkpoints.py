"""Small random checkpoints, saved by transformers, and comparison with their logprobs."""

import json
import re

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

VOCABULARY = 300
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.05,
    "bos_token_id": None,
    "eos_token_id": 2,
}


# What a family has under other names, or cannot take. None removes a setting.
NO_PADDING = {"pad_token_id": 0}
PLAIN = {"num_key_value_heads": None, "rms_norm_eps": None}
BERT = PLAIN | {"layer_norm_eps": 0.05, "bos_token_id": 0}
GEMMA = NO_PADDING | {"head_dim": 16, "query_pre_attn_scalar": 7}
OWN_SIZES = {
    "phi3": NO_PADDING,
    "smollm3": NO_PADDING,
    "gemma2": GEMMA,
    "gemma3_text": GEMMA,
    "qwen3_moe": {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 20},
    "gpt2": PLAIN | {"intermediate_size": None, "layer_norm_epsilon": 0.05},
    "bert": BERT,
    "roberta": BERT | {"type_vocab_size": 1},
    "xlm-roberta": BERT | {"type_vocab_size": 1},
    "modernbert": PLAIN
    | {"norm_eps": 0.05, "local_attention": 8, "global_attn_every_n_layers": 2}
    | {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "sep_token_id": 2},
}


def build_model(family, kind=AutoModelForCausalLM, **settings):
    own = OWN_SIZES.get(family, {})
    sizes = {key: value for key, value in (SIZES | own).items() if own.get(key, 0) is not None}
    config = AutoConfig.for_model(family, **json.loads(json.dumps(sizes | settings)))
    return kind.from_config(config, attn_implementation="eager").eval()


def is_norm(name):
    return bool(re.search(r"(norm|ln_.)\.weight$", name, re.IGNORECASE))


def randomize(model, seed=0):
    """Every parameter is random, and large enough that the answer depends on it."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if is_norm(name):
                parameter.copy_(1 + 0.3 * noise)
            else:
                parameter.copy_(noise * (0.5 if "bias" in name else 1.3 / noise.shape[-1] ** 0.5))
    return model


def random_model(family="llama", seed=0, **settings):
    return randomize(build_model(family, **settings), seed)


def random_encoder(family="bert", seed=0, **settings):
    return random_model(family, seed, kind=AutoModel, **settings)


def random_reranker(family="bert", seed=0, **settings):
    settings = {"kind": AutoModelForSequenceClassification, "num_labels": 1} | settings
    return random_model(family, seed, **settings)


def byte_tokenizer(tokens, specials=()):
    alphabet = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = alphabet + [f"w{i}" for i in range(tokens - len(alphabet))]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(specials))
    return tokenizer


def save(model, folder, tokens=VOCABULARY, **options):
    """With a byte-level tokenizer of `tokens` entries."""
    model.save_pretrained(folder, **options)
    byte_tokenizer(tokens).save(str(folder / "tokenizer.json"))
    return folder


def save_with_eos(model, folder):
    """As `save`, but EOS is a token of its own, so that a constraint can ask for any byte."""
    model.save_pretrained(folder)
    byte_tokenizer(VOCABULARY, ["<s>", "<pad>", "</s>"]).save(str(folder / "tokenizer.json"))
    return folder


def save_encoder(model, folder):
    """With a byte-level tokenizer that marks texts and pairs, and that transformers can load."""
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer(VOCABULARY, ["<s>", "<pad>", "</s>"])
    typed = model.config.model_type == "bert"
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>",
        "<s> $A </s> $B:1 </s>:1" if typed else "<s> $A </s> </s> $B </s>",
        [("<s>", 0), ("</s>", 2)],
    )
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * typed
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_input_names=inputs
    ).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", model_input_names=inputs)
    return folder


def load_reference(folder):
    options = {"dtype": torch.float32}
    if AutoConfig.from_pretrained(folder).model_type == "gemma2":
        options["attn_implementation"] = "eager"  # The others leave out the cap on scores.
    return AutoModelForCausalLM.from_pretrained(folder, **options).eval()


def edit_json(path, **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def compare(model, prompt, choice):
    """The largest error in a choice's logprobs, and whether the model's best tokens are its own."""
    tokens = list(choice.token_ids)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    rows = logits.log_softmax(-1)
    errors = [
        abs(entry.logprob - row[entry.token_id].item())
        for row, drawn in zip(rows, choice.logprobs, strict=True)
        for entry in [drawn, *drawn.top]
    ]
    return torch.tensor(errors).max().item(), rows.argmax(-1).tolist() == tokens
