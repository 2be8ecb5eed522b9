"""Small random checkpoints, saved by transformers, and comparison with their logprobs."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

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


def build_model(family, **settings):
    config = AutoConfig.for_model(family, **json.loads(json.dumps(SIZES | settings)))
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def random_model(family="llama", seed=0, **settings):
    """Every parameter is random, and large enough that the answer depends on it."""
    model = build_model(family, **settings)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if "norm" in name:
                parameter.copy_(1 + 0.3 * noise)
            else:
                parameter.copy_(noise * (0.5 if "bias" in name else 1.3 / noise.shape[-1] ** 0.5))
    return model


def save(model, folder, tokens=VOCABULARY, **options):
    """With a byte-level tokenizer of `tokens` entries."""
    model.save_pretrained(folder, **options)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = alphabet + [f"w{i}" for i in range(tokens - len(alphabet))]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def load_reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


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
