"""LoRA adapters that peft writes, with random weights that change the answer."""

import copy

import torch
from peft import LoraConfig, PeftModel, get_peft_model

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def random_adapter(model, folder, seed=0, strength=0.3, dtype=torch.float32, **settings):
    """Saves one for a copy of `model`, and gives that copy with the adapter in it."""
    settings = {"r": 5, "lora_alpha": 8, "target_modules": "all-linear"} | settings
    adapted = get_peft_model(copy.deepcopy(model), LoraConfig(**settings))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in adapted.named_parameters():
            if "lora_" in name:
                noise = torch.randn(parameter.shape, generator=generator)
                scale = (strength if "lora_B" in name else 1) / noise.shape[-1] ** 0.5
                parameter.data = (noise * scale).to(dtype)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return load_adapter(model, folder)


def load_adapter(model, folder):
    """As peft reads it from the files."""
    return PeftModel.from_pretrained(copy.deepcopy(model), folder).float().eval()
