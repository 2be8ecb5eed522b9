"""Tiny random models that see pictures, each with a processor and a chat template."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import pictures
from checkpoints import GEMMA4_MIXTURE, GEMMA4_SMALL, VISION, randomize, sizes_of

SIGLIP = {"hidden_size": 20, "intermediate_size": 27, "num_hidden_layers": 2}
SIGLIP |= {"num_attention_heads": 2, "layer_norm_eps": 0.05, "patch_size": 4, "image_size": 24}
QWEN = {"hidden_size": 24, "intermediate_size": 27, "depth": 3, "num_heads": 2, "patch_size": 4}
QWEN |= {"out_hidden_size": 48}
QWEN2_5 = QWEN | {"window_size": 24, "fullatt_block_indexes": [1]}
QWEN3_5 = QWEN | {"num_position_embeddings": 49}
QWEN3 = QWEN3_5 | {"deepstack_visual_indexes": [0, 2]}
GEMMA4 = {"hidden_size": 22, "intermediate_size": 27, "num_hidden_layers": 2, "head_dim": 12}
GEMMA4 |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 0.05}
GEMMA4 |= {"patch_size": 4, "position_embedding_size": 220}
GEMMA3_TEXT = {"sliding_window": 7}
GEMMA3_TEXT |= {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
# By name: its family, its decoder's, that one's settings, its tower's, and its own.
MODELS = {
    "idefics3": ("idefics3", "llama", {}, SIGLIP, {"scale_factor": 2}),
    "qwen2_5_vl": ("qwen2_5_vl", *VISION["qwen2_5_vl"][:2], QWEN2_5, {}),
    "qwen3_vl": ("qwen3_vl", *VISION["qwen3_vl"][:2], QWEN3, {}),
    "qwen3_vl_moe": ("qwen3_vl_moe", *VISION["qwen3_vl_moe"][:2], QWEN3, {}),
    "qwen3_5": ("qwen3_5", *VISION["qwen3_5"][:2], QWEN3_5, {}),
    "qwen3_5_moe": ("qwen3_5_moe", *VISION["qwen3_5_moe"][:2], QWEN3_5, {}),
    "gemma3": (
        "gemma3",
        "gemma3_text",
        GEMMA3_TEXT,
        SIGLIP | {"image_size": 40},
        {"mm_tokens_per_image": 25},
    ),
    # As the small models are, and as the large ones.
    "gemma4-small": (
        "gemma4",
        "gemma4_text",
        GEMMA4_SMALL,
        GEMMA4 | {"use_clipped_linears": True},
        {},
    ),
    "gemma4-large": ("gemma4", "gemma4_text", GEMMA4_MIXTURE, GEMMA4 | {"standardize": True}, {}),
}


def random_seeing_model(name, seed=0, tower=None, **text):
    """`tower` and `text` change the settings of its two parts."""
    family, decoder, settings, vision, own = MODELS[name]
    settings = {"max_position_embeddings": 1024} | settings | text
    config = AutoConfig.for_model(
        family,
        text_config=sizes_of(decoder, settings),
        vision_config=vision | (tower or {}),
        **own | pictures.token_ids(family),
    )
    model = randomize(AutoModelForImageTextToText.from_config(config).eval(), seed)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            noise = torch.rand(tensor.shape, generator=generator)
            if key.endswith(("put_min", "put_max")):
                tensor.copy_((0.7 + noise) * (1 if key.endswith("max") else -1))
            elif key.endswith(("std_bias", "std_scale", "ln_q.weight", "norm1.weight")):
                tensor.copy_(0.5 + noise)
            elif key.endswith(("patch_embedding.weight", "patch_embed.proj.weight")):
                tensor.mul_(tensor[0, 0].numel() ** -0.5)  # A kernel has many inputs.
    return model


def save_seeing_model(name, folder, seed=0, tower=None, picture=None, **text):
    """Gives the model and its processor. `picture` changes the settings of the image processor."""
    model = random_seeing_model(name, seed, tower, **text)
    model.save_pretrained(folder)
    return model, pictures.save_processor(model.config, folder, **picture or {})


def chat_about(files, question="What is this?"):
    """The messages of a chat, as OpenAI's API takes them."""
    parts = [{"type": "image_url", "image_url": {"url": pictures.data_url(f)}} for f in files]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}]


def inputs_of(processor, messages):
    """What transformers gives its model for those messages."""

    def own(part):
        if part["type"] == "text":
            return part
        return {"type": "image", "url": part["image_url"]["url"]}

    def parts(content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    messages = [m | {"content": [own(part) for part in parts(m["content"])]} for m in messages]
    return processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
